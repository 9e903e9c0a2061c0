"""The policy: a network for each action. One set of weights serves all members, whose axis joins the batch."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from revive.control.controller import ControllerSetup, LearnedController
from revive.control.policy.action_space import ActionDistribution, ActionSpace
from revive.control.policy.limits import Limiter, Previous, Range, sort_limits
from revive.control.policy.lookout import Lookout
from revive.dataset import Rows, Values, constant
from revive.model import Acting, Inputs, Linear, NamedModules, State, build_backbone, stores
from revive.task import NetworkShape

_LEAST_STD = 0.02  # normalised; a rare event is not blown up beyond 100 units
_LEAST_VARIANCE = 0.01  # of a direction among standardised inputs, below which it is not stretched further
_FARTHEST = 1e4  # normalised; a wild reading saturates the action, and does not overflow to NaN
_MINOR_COLUMNS = 8
_KEEPER = NetworkShape(width=64)


def fold(tensor: Tensor) -> Tensor:
    """[M, T, B, ...] -> [1, T, M * B, ...]"""
    return tensor.transpose(0, 1).flatten(1, 2)[None]


@stores("mean", "matrix")
class Whitener(nn.Module):
    """Standardises and decorrelates. A controller acts on small differences, such as that between value and target."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(1, width))
        self.matrix = nn.Buffer(torch.eye(width)[None])

    def fit(self, logged: Tensor, minor: int = 0) -> None:
        """To rows, [N, width]. A flat column gets no gain, so a slightly different reading later moves nothing.

        The last `minor` columns are only standardised, and count as a few together. They are many and much alike, and
        their small differences would drown the others.
        """
        logged = logged.double()
        mean, std = logged.mean(0), logged.std(0, correction=0)
        gain = torch.where(std > 1e-6, 1 / std.clamp(min=_LEAST_STD), 0.0)
        standard = ((logged - mean) * gain)[:, : logged.shape[1] - minor]
        variances, directions = torch.linalg.eigh(standard.T @ standard / len(logged))
        self.mean.copy_(mean)
        whitening = (directions * variances.clamp(min=_LEAST_VARIANCE).rsqrt()) @ directions.T
        quiet = math.sqrt(_MINOR_COLUMNS / max(minor, _MINOR_COLUMNS)) * torch.eye(minor).to(whitening)
        self.matrix.copy_(gain[:, None] * torch.block_diag(whitening, quiet))

    def forward(self, cells: Tensor) -> Tensor:
        return (cells - self.mean) @ self.matrix[0]


@stores("backbone", "skip")
class Keeper(nn.Module):
    """Sets the columns that stay with the logged controller. It learns in imitation only, and never explores."""

    def __init__(self, tokens: Inputs, space: ActionSpace, positions: Sequence[int], generator: Generator) -> None:
        super().__init__()
        self.backbone = build_backbone(_KEEPER, 1, tokens, space.outputs, generator, zero_output=True)
        self.skip = Linear(1, tokens.width, space.outputs, generator, zero=True, bias=False)
        self.owned = constant(space.outputs_of(positions))
        self.quiet = constant([0.0] * (space.outputs - space.numbers) + [-10.0] * space.numbers)

    def forward(self, observation: Tensor, outputs: Tensor) -> Tensor:
        return torch.where(self.owned, self.backbone(observation)[0] + self.skip(observation) + self.quiet, outputs)


@stores("action_space", "whitener", "backbone", "skip", "keeper", "lookout")
class Actor(nn.Module):
    """The policy of one action. Its tensors are folded, [1, T, N, W]."""

    def __init__(self, setup: ControllerSetup, name: str, ranges: Sequence[Range], generator: Generator) -> None:
        super().__init__()
        scaling, inputs, shape = setup.scaling, setup.actions[name], setup.settings.policy
        self.name, self.inputs, self.columns = name, tuple(inputs), len(ranges)
        self.action_space, self.limiter = ActionSpace(scaling[name], ranges), Limiter(scaling[name], ranges)
        narrowed = any(ranges[slot.position].ends != (slot.low, slot.high) for slot in self.action_space.chosen)
        self.limited = narrowed or self.limiter.needs_past or self.limiter.has_off
        """Whether the action space alone would let an action break a limit."""
        self.sees_previous = self.limiter.needs_past or name in setup.resolved.previous
        self._scaling, lookout = scaling, Lookout(setup, name) if setup.settings.forecast.steps else None
        around = lookout.width if lookout else 0
        self.whitener = Whitener(sum(scaling[each].smoothed.width for each in inputs) + around)
        previous = (scaling[name].smoothed.width + 1) * self.sees_previous
        timers = 2 * self.columns * (self.limiter.switching is not None)
        self.tokens = Inputs.of([scaling[each].smoothed for each in inputs], around + previous + timers)
        self.backbone = build_backbone(shape, 1, self.tokens, self.action_space.outputs, generator, zero_output=True)
        self.skip = Linear(1, self.tokens.width, self.action_space.outputs, generator, zero=True, bias=False)
        kept = [position for variable, position in setup.kept if variable == name]
        self.keeper = Keeper(self.tokens, self.action_space, kept, generator) if kept else None
        self.free_columns, self.lookout = self.columns - len(kept), lookout

    def fit(self, rows: Rows) -> None:
        """Takes its statistics from logged rows."""
        if self.lookout:
            self.lookout.fit(rows)
        complete = rows.window.complete((*self.inputs, self.name))
        self.whitener.fit(self.logged(rows)[complete], self.lookout.width if self.lookout else 0)
        self.action_space.fit(rows.window.values[self.name][complete])

    def logged(self, rows: Rows) -> Tensor:
        """What `observe` takes, for each logged row of these windows."""
        present = self.joined(rows.window.values)
        return torch.cat([present, self.lookout.logged(rows)], -1) if self.lookout else present

    def joined(self, values: Values) -> Tensor:
        return torch.cat([self._scaling[name].smooth(values[name]) for name in self.inputs], -1)

    def observe(self, cells: Tensor, previous: Previous) -> Tensor:
        """The network's inputs. The previous action is one of them where the limits or the reward depend on it."""
        observation = self.whitener(cells.clamp(-_FARTHEST, _FARTHEST))
        if not self.sees_previous:
            return observation
        before = torch.where(previous.known, self._scaling[self.name].smooth(self.encoded(previous.action)), 0.0)
        timers = [self.limiter.switching.features(previous.timers)] if self.limiter.switching else []
        return torch.cat([observation, before, (~previous.known).float(), *timers], -1)

    def encoded(self, action: Tensor) -> Tensor:
        return self.limiter.units.encode(action).float()

    def forward(self, observation: Tensor, recurrent: Tensor | None = None) -> tuple[ActionDistribution, Tensor | None]:
        outputs, recurrent = self.backbone(observation, recurrent)
        outputs = outputs + self.skip(observation)
        outputs = outputs if self.keeper is None else self.keeper(observation, outputs)
        return self.action_space.distribution(outputs), recurrent

    def likeliest(self, values: Values) -> Tensor:
        """The normalised action for each row of [..., W], if it needs no past and no forecast."""
        cells = self.joined(values)
        observation = self.whitener(cells.reshape(1, 1, -1, cells.shape[-1]).clamp(-_FARTHEST, _FARTHEST))
        return self.action_space.action(self(observation)[0].mode).view(*cells.shape[:-1], -1)

    def allowed(self, draw: Tensor, previous: Previous, inward: bool = False) -> Tensor:
        """The action in plant units, within all its limits."""
        return self.limiter.allowed(self.wanted(draw, inward), previous)

    def wanted(self, draw: Tensor, inward: bool = False) -> Tensor:
        return self.limiter.units.decode(self.action_space.action(draw, inward).double())

    def logged_before(self, rows: Rows, steps: int) -> Previous:
        """The logged action before each of the window's first steps. The rows need history."""
        earlier = slice(rows.past - 1, rows.past - 1 + steps)
        action = self.limiter.units.decode(fold(rows.values[self.name][:, earlier]).double())
        return self.limiter.after(None, action, fold(rows.complete([self.name])[:, earlier])[..., None])


@stores(actor_modules="actors")
class Policy(LearnedController):
    name = "the new policy"

    def __init__(self, setup: ControllerSetup, generator: Generator) -> None:
        super().__init__(setup, generator)
        task, scaling, actions, settings, *_ = setup
        self.actions, self.scaling, self.action_steps = actions, scaling, settings.action_steps
        ranges = sort_limits(task, scaling, actions, settings.limits)[0]
        self.actors = [Actor(setup, name, ranges[name], generator) for name in actions]
        self.actor_modules = NamedModules({actor.name: actor for actor in self.actors})
        self.eval()

    def fit(self, logged: Rows) -> None:
        for actor in self.actors:
            actor.fit(logged)

    def acting(self, rows: Rows) -> Acting:
        """Its likeliest actions, for one rollout from these windows."""
        return {actor.name: PolicyRunner(actor, rows, self.action_steps) for actor in self.actors}


class PolicyRunner:
    """One actor through one rollout. It records the observation and the draw of each decision."""

    def __init__(
        self, actor: Actor, rows: Rows, action_steps: int, noise: Generator | None = None, inward: bool = False
    ) -> None:
        """With `noise` it explores. Without, it takes the likeliest action."""
        self.actor, self.action_steps, self.noise, self.inward = actor, action_steps, noise, inward
        self.observations: list[Tensor] = []
        self.draws: list[Tensor] = []
        self._previous, self._steps = actor.logged_before(rows, 1), 0
        self._recurrent: Tensor | None = None
        if actor.lookout:
            self._rows, self._traces = rows, actor.lookout.before(rows)
            last = slice(rows.past - 1, rows.past)
            self._action, self._acted = rows.values[actor.name][:, last], rows.complete([actor.name])[:, last, :, None]

    def __call__(self, values: Values, state: State) -> Tensor:
        lookout = self.actor.lookout
        if lookout and lookout.trace_width:
            self._traces = lookout.traced(self._traces, values, self._action, self._acted | (self._steps > 0))
        if self._steps % self.action_steps == 0:
            cells = self.actor.joined(values)
            if lookout:
                ahead = lookout.ahead(lookout.forecast.issued(self._rows, self._steps))
                cells = torch.cat([cells, ahead, self._traces], -1)
            self._action = self._decide(cells.view(1, 1, -1, cells.shape[-1])).view(*cells.shape[:-1], -1)
        self._steps += 1
        return self._action

    def _decide(self, cells: Tensor) -> Tensor:
        actor = self.actor
        self.observations.append(actor.observe(cells, self._previous))
        distribution, self._recurrent = actor(self.observations[-1], self._recurrent)
        self.draws.append(distribution.mode if self.noise is None else distribution.sample(self.noise))
        if not (actor.limited or actor.sees_previous):
            return actor.action_space.action(self.draws[-1], self.inward)
        allowed = actor.allowed(self.draws[-1], self._previous, self.inward)
        self._previous = actor.limiter.after(self._previous.timers, allowed, steps=self.action_steps)
        return actor.encoded(allowed)
