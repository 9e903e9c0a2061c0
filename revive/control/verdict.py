"""What a controller is estimated to earn, beside the old one and beside what was really logged: `verdict.json`."""

import math
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from revive.task import Section

FORMAT = 1
Cause = Literal["unidentified", "outside_logs", "clamped", "cliff", "not_finite", "no_judge"]


class Estimate(Section):
    mean: float
    low: float | None
    """The ends of a 95% interval. A single start gives none."""
    high: float | None
    members: tuple[float, ...] = ()

    @classmethod
    def of(
        cls, returns: np.ndarray, first_judge: int = 0, independent: float = math.inf, error: float = 0
    ) -> "Estimate":
        """From [members, starts]. The mean is that of the judges, and the interval is widened by `error`.

        The members share their errors, so their std is not divided by their number.
        """
        (members, starts), judged, each = returns.shape, returns[first_judge:].mean(0), returns.mean(1)
        mean, listed = float(judged.mean()), tuple(each.tolist()) if members > 1 else ()
        if starts < 2:
            return cls(mean=mean, low=None, high=None, members=listed)
        worth = max(2.0, min(starts, independent))
        of_starts = stdtrit(worth - 1, 0.975) * judged.std(ddof=1) / math.sqrt(worth)
        reach = math.hypot(of_starts, 1.96 * each.std(ddof=1) if members > 1 else 0.0) + error
        return cls(mean=mean, low=mean - reach, high=mean + reach, members=listed)

    @property
    def has_sign(self) -> bool:
        """Whether the interval and every member lie on one side of zero."""
        ends = (self.low or 0.0, self.high or 0.0, *self.members)
        return min(ends) > 0 or max(ends) < 0

    @property
    def is_gain(self) -> bool:
        return self.has_sign and self.mean > 0

    @property
    def interval(self) -> str:
        return "" if self.low is None or self.high is None else f"{figure(self.low)} to {figure(self.high)}"

    def __str__(self) -> str:
        return figure(self.mean) + (f" ({self.interval})" if self.interval else "")


class Outcome(Section):
    name: str
    returns: Estimate
    outside_logs: float
    """The share of steps whose state and action were never logged together."""
    clamped: float
    """The share of steps on which the simulator's safety clamp acted."""
    limits: dict[str, float]
    """For each limit on a state, the share of steps that break it."""
    lost: float = 0.0
    """The share of episodes that were ended for straying too far from the logs."""
    not_finite: float = 0.0
    """The share of steps on which the reward was NaN or infinite, and the worst reward took its place."""


class Term(Section):
    """One of the reward's named terms, summed as a return is."""

    name: str
    unit: str
    new: Estimate
    old: Estimate
    change: Estimate
    logged: Estimate | None
    not_finite: float
    """The larger of the two controllers' shares of steps on which it was NaN or infinite. They count as 0."""


class Doubt(Section):
    cause: Cause
    text: str
    """The cause and the remedy."""


class Attempt(Section):
    """One of a search's policies, as the judges saw it from the search's starts. Broken limits count against it."""

    distance: float
    """As in the setting `distances`. For tuned parameters, the share of the way from the logged ones to the best."""
    gain: Estimate
    pessimistic: Estimate
    confirmed: bool
    """Whether it surely beats the old controller."""
    beats_clone: bool
    """Whether it surely beats the policy that the search began with."""
    kept: bool
    doubts: tuple[Doubt, ...]


class Verdict(Section):
    format: int = FORMAT
    horizon: int
    starts: int
    first_rows: tuple[int, ...] = ()
    """The row of the logs at which each start lies."""
    forecast: Literal["none", "perfect", "imperfect"] = "none"
    """What the new controller was taken to know of the externals ahead."""
    judges: int = 0
    """The members that give the estimates. They are the last ones."""
    temperature: float = 1.0
    """What the plant's noise was multiplied by, except for `bias`."""
    new: Outcome
    old: Outcome
    gain: Estimate
    pessimistic: Estimate | None = None
    """The gain, with all that is doubtful valued pessimistically."""
    logged: Estimate | None
    bias: Estimate | None
    """The old controller's simulated return less the logged one, from all starts."""
    conclusive: bool
    """Whether the gain has a sure sign, which no doubt takes away."""
    doubts: tuple[Doubt, ...] = ()
    """What an otherwise sure gain rests on."""
    unidentified: tuple[str, ...] = ()
    """The action's columns whose effect the logs cannot identify."""
    terms: tuple[Term, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    cloned: bool = False
    """True if no attempt was confirmed, so that the result is the controller that the search began with."""
    sentences: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the sentences that `export` repeats."""


def figure(value: float) -> str:
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e7 else f"{value:.4g}"
