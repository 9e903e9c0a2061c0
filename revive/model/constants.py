"""What a fit has found for a parameter of the user's equations."""

import math

from revive.task import Section


class Constant(Section):
    name: str
    value: float
    low: float | None
    """The ends of its 95% interval. None where it has no end, since JSON has no infinity."""
    high: float | None
    confounded_with: tuple[str, ...] = ()

    @property
    def interval(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    def within(self, low: float, high: float) -> "Constant":
        """With this interval."""
        ends = {name: float(end) if math.isfinite(end) else None for name, end in (("low", low), ("high", high))}
        return self.model_copy(update=ends)

    def holding(self, other: "Constant") -> "Constant":
        ends = *self.interval, *other.interval
        return self.within(min(ends), max(ends))
