"""The simulator with a reward and starts: where controllers are rolled out and scored."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from revive.control.forecast import externals_of
from revive.control.margin import Margin
from revive.control.policy.limits import sort_limits
from revive.control.reward import Reward
from revive.control.starts import Starts, with_hidden
from revive.control.trips import find_trips
from revive.control.uncertainty import logged_region
from revive.dataset import Rows, Values
from revive.errors import ReviveError
from revive.evaluation.identification import learned_from
from revive.model import Acting, Pick, Prediction, SharedAct, Simulator, pick_sample
from revive.task import ControlSettings

ANCHORS = 512  # logged rows that stand for the region in the search; the verdict looks at more


class Rollout(NamedTuple):
    rows: Rows
    """The windows that gave the starts."""
    values: Values
    running: Tensor
    ended: Tensor
    """True where an episode ends with this step."""
    lost: Tensor
    """True where it does so because it has strayed too far from the logs."""
    reward: Tensor
    """[M, T, B], and zero once the episode has ended."""
    broken: Tensor
    """True where the reward was not finite, and the worst took its place."""
    terms: dict[str, Tensor]


class ModelEnv:
    def __init__(
        self,
        simulator: Simulator,
        starts: Starts,
        reward: Reward,
        actions: Sequence[str],
        settings: ControlSettings,
        tuned: Sequence[str] | None = None,
        extras: Collection[str] = (),
    ) -> None:
        """`tuned` is given when the user's own controller acts. It lists the externals that no network reads."""
        self.simulator, self.starts, self.reward, self.settings = simulator, starts, reward, settings
        self.actions, self.tuned = tuple(actions), tuple(tuned or ())
        if unlogged := [name for name in actions if name not in simulator.observed]:
            raise ReviveError(f"{unlogged[0]!r} was never logged, so nothing is known of what it does. Choose another.")
        self.constraints = sort_limits(simulator.task, simulator.scaling, actions, settings.limits, tuned is None)[1]
        self.logged = (rows := self.logged_rows()).window
        self.logged_rewards = logged = self._logged_rewards(reward.with_previous(rows))
        self.reward_mean, std = float(logged.mean()), float(logged.std(correction=0))
        self.reward_std = std if std > 1e-6 * abs(self.reward_mean) else abs(self.reward_mean) or 1.0
        self.constraint_scales = [1 / self._std(each.variable, each.slot.start) for each in self.constraints]
        self.margin = Margin(simulator, starts, self.actions, settings.margin) if settings.margin else None
        # What the plant does not read cannot take it anywhere new, and answering to a price is the point of a forecast.
        unread = set(simulator.task.externals) - learned_from(simulator, actions) - set(actions)
        ignored = {*self.tuned, *(unread if settings.forecast.steps else extras)}
        self.region = logged_region(simulator, starts.table.logs, self.actions, ignored, ANCHORS)
        self.farthest, self.trips = settings.farthest, tuple(find_trips(simulator, starts.table.logs))
        # Ending must not pay where steps cost, so a lost episode is charged for a typical length too.
        self._lost_reward = float(logged.min().clamp(max=0)) + min(0.0, self.reward_mean) * starts.horizon

    @property
    def searched_members(self) -> int:
        """A search meets this many members, the first ones. The others judge what it finds."""
        members = self.simulator.members
        return max(1, members - math.ceil(members * self.settings.verdict.judges))

    def logged_rows(self) -> Rows:
        """Single rows of the search's part, each with its history."""
        return with_hidden(self.simulator, self.starts.sample(2048, 1, rollout=False))

    def rollout(self, rows: Rows, acting: Acting, pick: Pick, may_stop: bool = False) -> Rollout:
        """A rollout as long as the windows. Where a log ends sooner, its externals keep their last values."""
        simulator, window = self.simulator, rows.window
        set_wholly = [name for name, act in acting.items() if not isinstance(act, SharedAct)]
        given = externals_of(rows, [name for name in simulator.task.externals if name not in set_wholly])
        values = simulator.rollout(simulator.begin(rows), given, rows.steps, pick, acting, may_stop)
        values = self.reward.with_previous(rows, values)
        for trip in self.trips:
            values = trip.applied(values)
        lost = torch.zeros_like(next(iter(values.values()))[..., 0], dtype=torch.bool)
        if (ended := simulator.ended(values)) is None:
            return Rollout(rows, values, ~lost, lost, lost, *self.reward.score(values, ~lost))
        # Far from the logs, a learned `done` misses the endings that were never logged (Kidambi et al. 2020).
        if self.farthest is not None:
            with torch.no_grad():
                start = self.region.distance({name: window.values[name][:, :1] for name in self.region.variables})
                lost = self.region.distance(values) > start + self.farthest
        ended = ended | lost
        running = ended.cumsum(1) == ended
        reward, broken, terms = self.reward.score(values, running & ~lost)
        reward = torch.where(lost & running, self._lost_reward, reward)
        return Rollout(rows, values, running, ended, lost & running, reward, broken, terms)

    def breach_cost(self, rollout: Rollout) -> Tensor:
        """[M, T, B]. What the steps beyond a limit cost, in standard deviations of the logged reward."""
        cost = torch.zeros_like(rollout.reward)
        for constraint, scale in zip(self.constraints, self.constraint_scales, strict=True):
            cost = cost + self.settings.limit_weight * scale * constraint.excess(rollout.values)
        return cost * rollout.running

    def cliff_cost(self, rollout: Rollout) -> Tensor:
        """[M, T, B]. What the reward would lose if the simulator were off by its error, in the reward's units."""
        if self.margin is None:
            return torch.zeros_like(rollout.reward)
        return self.margin(
            self.reward, rollout.values, rollout.reward, rollout.running & ~rollout.broken & ~rollout.lost
        )

    def fixed_noise(self, seed: int) -> Pick:
        """Common random numbers for the plant. The cloned controller draws from a separate stream."""
        plant, clone = (pick_sample(Generator(self.simulator.device).manual_seed(2 * seed + at)) for at in range(2))

        def pick(name: str, prediction: Prediction) -> Tensor:
            return (clone if name in self.actions else plant)(name, prediction)

        return pick

    @torch.no_grad()
    def _logged_rewards(self, values: Values) -> Tensor:
        complete = self.logged.complete(self.logged.values)
        if not complete.any():
            raise ReviveError("No row of the logs holds every variable, so the reward cannot be tried. Fill the gaps.")
        self.reward.fit(values, complete)
        return self.reward(values, complete)[complete].double()

    def _std(self, name: str, place: int) -> float:
        cells = self.simulator.scaling[name].around_mean(self.logged.values[name][self.logged.complete([name])])
        cells = cells[:, place].contiguous()
        return max(float(cells.std(correction=0)), 1e-3)
