"""One signal's readings, made at any times, as a value for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from revive.logs.blanks import forward_filled
from revive.task import Column, Resampling

_SCAN = 0.05  # of a period: how far the stamps of one scan lie from their usual place
_MOSTLY, _EVEN = 0.9, 0.8


@dataclass(frozen=True, eq=False)
class Readings:
    seconds: np.ndarray
    """In rising order."""
    values: np.ndarray
    """NaN for a failed reading, which ends the one before it."""
    steps: np.ndarray
    """The time between readings in the file that each came from, or 0 if they are not evenly spaced there."""

    @classmethod
    def of(cls, seconds: np.ndarray, values: np.ndarray) -> "Readings":
        order = np.argsort(seconds, kind="stable")
        steps = np.diff(seconds[order])
        step = np.median(steps) if len(steps) else 0.0
        step = step if np.sum(np.abs(steps - step) <= 0.4 * step) >= _EVEN * len(steps) else 0.0
        return cls(seconds[order], values[order], np.broadcast_to(step, len(seconds)))

    @classmethod
    def merged(cls, parts: Sequence["Readings"]) -> "Readings":
        if len(parts) == 1:
            return parts[0]
        fields = (np.concatenate([[], *(getattr(part, name) for part in parts)]) for name in cls.__annotations__)
        whole = cls(*fields)
        return whole[np.argsort(whole.seconds, kind="stable")]

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, rows: np.ndarray | slice) -> "Readings":
        return Readings(self.seconds[rows], self.values[rows], self.steps[rows])

    def around(self, first: float, last: float) -> "Readings":
        """Those between two times, and one more on each side."""
        begin, end = np.searchsorted(self.seconds, first), np.searchsorted(self.seconds, last, "right")
        return self[max(begin - 1, 0) : end + 1]

    def latest(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of the last reading at or before each time, and its age. That is infinite if there is none."""
        at = np.searchsorted(self.seconds, times + rounding(times), "right") - 1
        return at, times - np.append(self.seconds, -np.inf)[at]

    def held(self, times: np.ndarray, max_age: float) -> np.ndarray:
        at, age = self.latest(times)
        return np.where(age <= max_age + rounding(times), np.append(self.values, np.nan)[at], np.nan)


def rounding(times: np.ndarray) -> float:
    """How far apart two spellings of one of these times may be. They are in rising order."""
    return 4 * float(np.spacing(max(abs(times[0]), abs(times[-1])))) if len(times) else 0.0


def resample(readings: Readings, times: np.ndarray, period: float, how: Resampling, column: Column) -> np.ndarray:
    """`times` rise, and are at least a period apart. Only `interpolate` reads anything after a row's time."""
    assert how.max_age is not None
    if how.rule == "hold" or not len(readings):
        return readings.held(times, how.max_age)
    if how.rule == "blank":
        return readings.held(times, min(how.max_age, period * (1 - 1e-6) - 2 * rounding(times)))
    blend = _averaged if how.rule == "average" else _interpolated
    base, change = blend(readings, times, period, how.max_age, column)
    if column.period is None or column.low is None:
        return base + change
    return np.where(change == 0, base, (base + change - column.low) % column.period + column.low)


def _interpolated(
    readings: Readings, times: np.ndarray, period: float, max_age: float, column: Column
) -> tuple[np.ndarray, np.ndarray]:
    at, age = readings.latest(times)
    span = np.append(np.diff(readings.seconds), np.inf)[at]
    rise = np.append(column.short_way(np.diff(readings.values)), np.nan)[at]
    with np.errstate(invalid="ignore"):
        change = np.where(span <= max_age + rounding(times), rise * age / span, np.nan)
    return readings.values[at], np.where(age <= rounding(times), 0.0, change)


def _averaged(
    readings: Readings, times: np.ndarray, period: float, max_age: float, column: Column
) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the period that ends at each row, with each reading weighted by how long it stood.

    Of evenly spaced readings the latest counts for one step, so that they get their plain mean. The mean is taken of
    differences from that reading, which keeps a constant exact and takes an angle the short way.
    """
    at, _ = readings.latest(times)
    base, now = forward_filled(readings.values)[at], readings.held(times, max_age)
    last = np.minimum(readings.steps[at], period)
    starts = times - period + last
    expiries = readings.seconds[np.diff(readings.seconds, append=np.inf) > max_age] + max_age
    edges = np.unique(np.concatenate([starts, times, readings.seconds, expiries]))
    middles, widths = edges[:-1] + np.diff(edges) / 2, np.diff(edges)
    rows, values = np.minimum(np.searchsorted(times, middles), len(times) - 1), readings.held(middles, max_age)
    used = (middles > starts[rows]) & (middles < times[rows]) & (widths > rounding(times)) & ~np.isnan(values)
    known = np.flatnonzero(~np.isnan(now))
    rows, values, widths = (
        np.append(inside[used], at_row[known])
        for inside, at_row in ((rows, np.arange(len(times))), (values, now), (widths, last))
    )
    total = np.bincount(rows, widths * column.short_way(values - base[rows]), len(times))
    weights = np.bincount(rows, widths, len(times))
    return base, np.divide(total, weights, out=now - base, where=weights > 0)


def scan_phase(readings: Readings, period: float) -> float | None:
    """Where in the period the readings fall, if nearly all keep to one place. It is that of the latest among them."""
    if len(readings) < 3 or np.median(np.diff(readings.seconds)) < _MOSTLY * period:
        return None
    phases = readings.seconds % period
    centre = np.angle(np.exp(2j * np.pi * phases / period).mean()) / (2 * np.pi)
    lags = (phases / period - centre + 0.5) % 1 - 0.5
    near = np.abs(lags) <= _SCAN
    return float(phases[near][lags[near].argmax()]) if near.mean() >= _MOSTLY else None


def on_one_scan(signals: dict[str, Readings], period: float) -> tuple[float | None, dict[str, Readings]]:
    """Where in the period the rows should fall, if any signal keeps to a place, and the signals to read them from.

    A historian stamps the tags of one scan a moment apart. Rows fall just after the last of them, where the readings
    are freshest and none is from the future, and the scan's readings count as made at that time.
    """
    found = {name: phase for name, each in signals.items() if (phase := scan_phase(each, period)) is not None}
    if not found:
        return None, signals
    phases, place = np.unique(list(found.values()), return_inverse=True)
    weights = np.bincount(place, [len(signals[name]) for name in found])
    # The readings' total age at each phase, but for a constant: those that come later wait for the next row.
    ages = phases * weights.sum() + period * (weights.sum() - weights.cumsum())
    best, moved = float(phases[ages.argmin()]), dict(signals)
    for name in found:
        seconds = signals[name].seconds
        early = (best - seconds % period) % period
        moved[name] = replace(
            signals[name], seconds=np.maximum.accumulate(seconds + np.where(early <= 2 * _SCAN * period, early, 0))
        )
    return best, moved
