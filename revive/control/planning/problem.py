"""One decision's task: from a state and a forecast, improve a plan."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Generator, Tensor

from revive.control.planning.improvers import ascended, best_of, evolved, mutated
from revive.control.planning.objective import Objective
from revive.control.planning.responses import Responses, Simulate
from revive.control.planning.space import Past, PlanSpace
from revive.control.policy.network import Policy
from revive.control.resolved import PlanShape
from revive.dataset import Values
from revive.model import State, pick_point

_BLENDS = (0.5, 0.2)  # shorter steps toward the new plan, for a plant that is far from linear


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Problem:
    """For N plants side by side."""

    space: PlanSpace
    objective: Objective
    shape: PlanShape
    clone: Policy
    distance: float
    """How far a plan may be from what the clone would do along it, as in `Anchor`."""
    state: State
    externals: Values
    """[T, N, W], from this step on."""
    past: Past
    before: Values
    """[N, W]. The last step's actions and externals, or NaN."""
    deadline: float = float("inf")

    def part(self, plants: slice) -> "Problem":
        return replace(
            self,
            state=self.state.map(lambda cells: cells[..., plants, :]),
            externals={name: cells[:, plants] for name, cells in self.externals.items()},
            past={name: each.at(plants) for name, each in self.past.items()},
            before={name: cells[plants] for name, cells in self.before.items()},
        )

    def cloned(self, steps: int) -> Values:
        """The members' rollouts under the clone, [M, steps, N, W]."""
        return self._rollout(1, {}, dict.fromkeys(self.space.scaling), steps)

    def simulate(self, plans: Tensor, steps: int | None = None) -> Values:
        """From plans, [N, C, D, W], to their rollouts, [M, T, N * C, W]. The clone sets the columns that it keeps."""
        space = self.space
        actions = space.by_step(plans, self.objective.simulator.members)
        free = dict(zip(actions, space.free.split(space.widths), strict=True))
        shared = {name: (free[name], actions.pop(name)) for name in free if not free[name].all()}
        return self._rollout(plans.shape[1], actions, shared, steps or space.steps)

    def improved(self, plan: Tensor, generator: Generator) -> tuple[Tensor, Values]:
        """One round of a real-time iteration (Diehl et al. 2005): a plan, [N, D, W], and its rollout, [M, T, N, W].

        The reward is optimised as it is, in the linearised simulator. The simulator itself then chooses between the
        result, steps toward it and the old plan. So no round makes a plan worse.
        """
        space, settings, began = self.space, self.objective.settings.mpc, time.monotonic()
        given = self.externals.keys() | {name for name, free in self._free.items() if free}
        responses = Responses(space, self.objective.simulator.scaling, self.simulate, plan, settings.probes, given)
        stop = self.deadline - 1.5 * (time.monotonic() - began)  # leaves time for the last rollouts
        usual = self._usual(responses.nominal)
        score = partial(self._score, responses, usual)

        def late() -> bool:
            return time.monotonic() > stop

        new = plan
        if self.shape.gradients:
            reach = torch.minimum(space.high - space.low, 4 * self.distance * self._logged_std)
            new = ascended(space, score, plan, space.joined(self.before), reach, settings.gradient_steps, late)
        if self.shape.samples:
            starts = torch.cat([plan[:, None], space.allowed(new[:, None], self.past, diffusing=True)], 1)
            new = evolved(space, score, starts, self.past, settings.generations, settings.samples, generator, late)
        plans = torch.stack([plan, new, *(plan.lerp(new, share) for share in _BLENDS)], 1)
        if self.shape.samples:  # for what a linear model cannot see, such as a threshold in the plant
            plans = torch.cat([plans, mutated(space, new, -(-settings.samples // 2), generator)], 1)
        plans = space.allowed(plans, self.past)
        rollouts = self.simulate(plans)
        worth = self._score(lambda _: rollouts, usual, plans)
        chosen = worth.argmax(1) + plans.shape[1] * torch.arange(len(plans), device=plans.device)
        return best_of(plans, worth)[0], {name: cells[:, :, chosen] for name, cells in rollouts.items()}

    @property
    def _free(self) -> dict[str, bool]:
        masks = zip(self.space.scaling, self.space.free.split(self.space.widths), strict=True)
        return {name: bool(free.all()) for name, free in masks}

    def _score(self, simulate: Simulate, usual: Tensor, plans: Tensor, rough: bool = False) -> Tensor:
        count, space = plans.shape[1], self.space
        before = {name: self.before[name].repeat_interleave(count, 0) for name in self.objective.reward.previous}
        worth = self.objective(simulate(plans), before, rough).view(-1, count)
        gaps = ((plans - usual[:, None]) / self._logged_std)[..., space.free]
        columns = (1 / space.together.sum(1))[space.free].sum()
        distance = (gaps.square().sum(-1).mean(-1) / columns + 1e-8).sqrt()
        return worth - space.steps * (distance / self.distance - 1).relu().square()

    @property
    def _logged_std(self) -> Tensor:
        spaces = [actor.action_space for actor in self.clone.actors]
        return torch.cat([1 + (each.logged_std[0] - 1) @ each.placing[sum(each.sizes) :] for each in spaces])

    def _usual(self, values: Values) -> Tensor:
        """[N, D, W]. What the clone would do at each decision of these rollouts."""
        values = {name: cells[:, :: self.space.held] for name, cells in values.items()}
        actions = {actor.name: actor.likeliest(values) for actor in self.clone.actors}
        return self.space.joined(actions).mean(0).transpose(0, 1)

    def _rollout(
        self, count: int, actions: Values, shared: Mapping[str, tuple[Tensor, Tensor] | None], steps: int
    ) -> Values:
        simulator, actors = self.objective.simulator, {actor.name: actor for actor in self.clone.actors}
        given = {name: cells.repeat_interleave(count, 1) for name, cells in self.externals.items()}
        given = {name: cells.expand(simulator.members, -1, -1, -1) for name, cells in given.items()} | actions
        turns = {name: iter(range(steps)) for name in shared}

        def act(name: str, values: Values, state: State) -> Tensor:
            usual, planned = actors[name].likeliest(values), shared[name]
            return usual if planned is None else torch.where(planned[0], planned[1][:, next(turns[name]), None], usual)

        def check() -> None:
            if time.monotonic() > self.deadline:
                raise OutOfTime

        state = self.state.map(lambda cells: cells.repeat_interleave(count, -2))
        given = {name: cells[:, :steps] for name, cells in given.items()}
        acting = {name: partial(act, name) for name in shared}
        return simulator.rollout(state, given, steps, pick_point, acting, check=check)
