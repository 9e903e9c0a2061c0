"""Every setting of `revive optimize`, with its default and its documentation."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from revive.task.settings.learning import RunSettings
from revive.task.settings.shapes import LeastSteps, NetworkShape, Section, Steps

OptimiserName = Literal["gradient", "ppo", "sac", "tuning", "mpc"]
HOTTEST = 100.0
FARTHEST_AHEAD = 2000


class Limit(Section):
    column: str
    """A column's name, or `variable.column` where names repeat."""
    min: float | None = None
    """The lowest value. An action never goes below it. Any other column is penalised there, and counted."""
    max: float | None = None
    """The highest value, likewise."""
    change: float | None = Field(default=None, gt=0)
    """The most that an action may move in one step."""
    off: float | None = None
    """One more value that an action may take, outside `min` to `max`."""
    min_on: LeastSteps | None = Field(default=None, ge=1, le=1_000_000)
    """Once an action has started, it runs for at least this long."""
    min_off: LeastSteps | None = Field(default=None, ge=1, le=1_000_000)
    """Once it has stopped, it stays off for at least this long."""
    starts: int | None = Field(default=None, ge=1, le=100)
    """The most times that it may start within `per`."""
    per: LeastSteps | None = Field(default=None, ge=1, le=1_000_000)
    """The span in which `starts` are counted. It slides with every step."""

    @property
    def is_timed(self) -> bool:
        return bool(self.min_on or self.min_off or self.starts)

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if (self.starts is None) != (self.per is None):
            raise ValueError(f"the limit on {self.column!r} needs both starts and per, as in `starts: 3, per: 1h`")
        if (self.min, self.max, self.change, self.off) == (None,) * 4 and not self.is_timed:
            raise ValueError(
                f"the limit on {self.column!r} needs one of min, max, change, off, min_on, min_off and starts"
            )
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"the limit on {self.column!r} has its min above its max")
        return self


class Reading(Section):
    node: str
    """One of the optimised actions."""
    reads: tuple[str, ...] = Field(min_length=1)
    """The variables that its policy sees."""


class ForecastError(Section):
    column: str
    """A continuous column that is forecast."""
    std: float = Field(gt=0)
    """The error's standard deviation, in the column's units. It grows with the square root of the lead."""
    at: Steps | None = Field(default=None, ge=1)
    """The lead at which it is `std`. By default the forecast's last row."""


class ForecastSettings(Section):
    steps: Steps = Field(default=0, ge=0, le=FARTHEST_AHEAD)
    """How far ahead externals are known. `--forecast` sets it."""
    known: tuple[str, ...] = ()
    """The variables or columns that are forecast. By default all externals but actions and tunable parameters."""
    errors: tuple[ForecastError, ...] = ()
    """Such as `[{column: outside, std: 2, at: 24h}]`. A column that is not listed is known exactly."""

    @model_validator(mode="after")
    def _reaches_ahead(self) -> Self:
        if not self.steps and (self.known or self.errors):
            raise ValueError("say how far ahead externals are known, with --forecast or forecast.steps")
        return self


class ImitationSettings(Section):
    steps: int = Field(default=8000, ge=0)
    """Optimiser steps that fit the policy to the logged actions first. With 0 the search starts from scratch."""
    batch: int = Field(default=256, ge=1)
    """Rows in a step."""
    lr: float = Field(default=5e-3, gt=0)
    """The learning rate. As in every phase, it falls along a cosine to a hundredth of this."""


class SearchSettings(Section):
    steps: int = Field(ge=1)
    """Batches of rollouts."""
    batch: int = Field(ge=1)
    """Rollouts in a batch. The members share them."""
    horizon: Steps = Field(ge=1)
    """Steps in a rollout."""
    lr: float = Field(gt=0)
    """The policy's learning rate."""
    clip: float = Field(default=1.0, gt=0)
    """The largest gradient norm."""
    validations: int = Field(default=20, ge=1)
    """Evaluations on fixed starts, evenly spaced. At each of the `distances`, the best of them is kept."""


class CriticSettings(SearchSettings):
    gamma: float = Field(default=0.99, ge=0, lt=1)
    """The discount for each step. With a forecast of H steps, the default is at least 1 - 1 / (3 H)."""
    critic: NetworkShape = NetworkShape(width=64)
    """The network that estimates returns."""
    critic_lr: float = Field(default=3e-3, gt=0)
    """The critic's learning rate."""

    @model_validator(mode="after")
    def _critic_is_plain(self) -> Self:
        if self.critic.recurrent or self.critic.normalization == "bn":
            raise ValueError("a critic can be neither recurrent nor batch-normalised")
        return self


class GradientSettings(CriticSettings):
    terminal_value: bool = True
    """Whether a critic values the state in which a rollout ends. Without, the return is a plain sum."""


class PPOSettings(CriticSettings):
    passes: int = Field(default=2, ge=1)
    """Passes over each batch."""
    minibatches: int = Field(default=4, ge=1)
    """Optimiser steps in a pass, each on its part of the batch."""
    epsilon: float = Field(default=0.2, gt=0)
    """How far the likelihood ratio may move from 1."""
    gae_lambda: float = Field(default=0.9, ge=0, le=1)
    """How far returns trust later rewards over the critic."""
    entropy: float = Field(default=0.0, ge=0)
    """The weight of the policy's entropy beside standardised advantages."""


class SACSettings(CriticSettings):
    updates: int = Field(default=20, ge=1)
    """Optimiser steps after each batch of rollouts."""
    update_rows: int = Field(default=256, ge=1)
    """Steps from the replay buffer in each."""
    buffer: int = Field(default=50_000, ge=1, le=10_000_000)
    """The size of the replay buffer, in steps."""
    entropy: float = Field(default=0.05, ge=0)
    """The temperature, in standard deviations of the logged reward."""
    polyak: float = Field(default=0.97, ge=0, lt=1)
    """The decay per update of the target critics' moving average."""
    critics: int = Field(default=2, ge=1, le=16)
    """The lowest of this many critics' estimates counts."""


class TuningSettings(Section):
    trials: int = Field(default=150, ge=1, le=100_000)
    """Sets of parameters to try."""
    batch: int = Field(default=64, ge=1)
    """Rollouts for each trial. They have the verdict's horizon."""


class MPCSettings(Section):
    horizon: Steps | None = Field(default=None, ge=1, le=FARTHEST_AHEAD)
    """Steps in a plan. By default the forecast's, or the plant's settling time up to 64 steps if that is longer."""
    rounds: int = Field(default=1, ge=1, le=100)
    """Times that a decision linearises the simulator and improves the plan. The first after a reset takes one more."""
    probes: int = Field(default=12, ge=2)
    """The plan's steps at which an action's effect is simulated. Between them it is interpolated."""
    gradient_steps: int = Field(default=100, ge=0)
    """Gradient steps in a round."""
    generations: int = Field(default=12, ge=0)
    """Generations of sampled plans in a round, for choices and thresholds."""
    samples: int = Field(default=32, ge=1, le=10_000)
    """Plans in a generation."""
    seconds: float | None = Field(default=None, gt=0)
    """The time after which a deployed planner answers with its best plan so far. Simulations ignore it."""
    simulated_every: Steps | None = Field(default=None, ge=1)
    """In the verdict and in what-ifs, the steps from one plan to the next. By default a 24th of the horizon."""
    rollouts: int = Field(default=12, ge=1)
    """The most rollouts for each member in the verdict, in place of `verdict.rollouts`."""


class VerdictSettings(Section):
    held_out: float = Field(default=0.4, gt=0, lt=1)
    """The share of the logs from which the search takes no start."""
    judges: float = Field(default=0.5, ge=0, lt=1)
    """The share of the members that the search never meets. With 0, no gain is called conclusive."""
    horizon: Steps | None = Field(default=None, ge=1, le=100_000)
    """Steps in a return. By default a whole episode, or four of the plant's slowest time constants."""
    rollouts: int = Field(default=400, ge=1)
    """Rollouts for each member. Where held-out starts are fewer, each is repeated with other noise."""
    temperature: float = Field(default=1.0, ge=0, le=HOTTEST)
    """Multiplies the plant's noise for both controllers. The search does not see it."""


class ControlSettings(Section):
    optimiser: Literal["auto"] | OptimiserName = "auto"
    """`auto` takes `mpc` with a forecast, `tuning` for `tunable` parameters, `gradient` if accurate, else `ppo`."""
    forecast: ForecastSettings = ForecastSettings()
    caution: float = Field(default=1.0, ge=0)
    """The weight of the penalties on the members' disagreement and on leaving the logs. 0 drops all caution."""
    distances: tuple[PositiveFloat, ...] = Field(default=(0.15, 0.4, 1.0, 4.0), max_length=16)
    """How far each attempt may go from the clone, above 0, in standard deviations. `[]` is one free attempt."""
    margin: float = Field(default=1.0, ge=0)
    """The margin to keep from a cliff in the reward, as a multiple of the simulator's error."""
    farthest: float | None = Field(default=2.5, gt=0)
    """Where `done` exists, an episode ends once it is this many radii farther from the logs than its start."""
    keep_unidentified: bool = True
    """Whether an action whose effect the logs cannot identify stays with the logged controller."""
    limits: tuple[Limit, ...] = ()
    """Such as `[{column: valve, change: 5}, {column: flame, off: 0, min: 30}, {column: level, max: 8}]`."""
    limit_weight: float = Field(default=10.0, ge=0)
    """The cost of a state that is one standard deviation beyond its limit, in standard deviations of the reward."""
    action_steps: Steps = Field(default=1, ge=1, le=10_000)
    """Each action is held for this many steps."""
    inputs: tuple[Reading, ...] = ()
    """Such as `[{node: action, reads: [state]}]`. By default a node's inputs, and for an external all other leaves."""
    policy: NetworkShape = NetworkShape(width=64)
    """The policy's network."""
    imitation: ImitationSettings = ImitationSettings()
    gradient: GradientSettings = GradientSettings(steps=1200, batch=128, horizon=32, lr=1e-2)
    ppo: PPOSettings = PPOSettings(steps=600, batch=256, horizon=40, lr=2e-3)
    sac: SACSettings = SACSettings(steps=400, batch=64, horizon=20, lr=2e-3)
    tuning: TuningSettings = TuningSettings()
    mpc: MPCSettings = MPCSettings()
    verdict: VerdictSettings = VerdictSettings()
    run: RunSettings = RunSettings()

    def looking_ahead(self, forecast_steps: int) -> Self:
        """The defaults for a forecast. A discount that fades within it would make it pay to put everything off."""
        sections = {name: section for name, section in self if isinstance(section, CriticSettings)}
        least = round(1 - 1 / (3 * max(forecast_steps, 1)), 5)
        raised = {name: each.model_copy(update={"gamma": max(each.gamma, least)}) for name, each in sections.items()}
        usual = self.gradient
        horizon = max(usual.horizon, min(forecast_steps, 2 * usual.horizon))
        longer = {"horizon": horizon, "batch": usual.batch * usual.horizon // horizon}
        return self.model_copy(update=raised | {"gradient": raised["gradient"].model_copy(update=longer)})

    @property
    def plans(self) -> bool:
        """Whether the result is a planner."""
        return self.optimiser == "mpc" or (self.optimiser == "auto" and self.forecast.steps > 0)

    @property
    def attempts(self) -> tuple[float, ...]:
        """The distances from which judges choose, nearest first. None without caution, or a clone to start from."""
        return tuple(sorted(set(self.distances))) if self.caution and self.imitation.steps else ()

    @model_validator(mode="after")
    def _network_suits_the_optimiser(self) -> Self:
        if self.policy.normalization == "bn":
            raise ValueError("a policy acts on one row at a time, so set policy.normalization to ln or none")
        if self.optimiser == "sac" and self.policy.recurrent:
            raise ValueError("SAC replays single steps, so a recurrent policy.backbone needs ppo or gradient")
        if self.plans and (self.policy.recurrent or self.inputs):
            raise ValueError("a planner reads everything and has the simulator's memory: leave out inputs and any gru")
        if self.optimiser == "tuning" and self.forecast.steps:
            raise ValueError("tuning keeps your controller as it is, so it cannot use a forecast")
        return self
