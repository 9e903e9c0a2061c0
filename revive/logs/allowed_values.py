"""The values that a column may take: its range, its categories or its grid."""

import math
from collections.abc import Sequence

import numpy as np

from revive.task import Column


def extremes(arrays: Sequence[np.ndarray]) -> list[float]:
    """The minimum and maximum of each array, ignoring NaN. An array of only NaN adds nothing."""
    found = [float(extreme.reduce(cells)) for cells in arrays for extreme in (np.fmin, np.fmax)]
    return [value for value in found if not math.isnan(value)]


def logged_arc(column: Column, arrays: Sequence[np.ndarray]) -> list[float]:
    """For a column that wraps, the ends of the shortest arc that holds all cells. It may end beyond `max`."""
    low, high = range_in_force(column, ())
    cells = np.concatenate([np.empty(0), *arrays])
    angles = np.unique((cells[~np.isnan(cells)] - low) % (high - low))
    if not len(angles):
        return []
    gaps = np.diff(angles, prepend=angles[-1] - (high - low))
    first = low + float(angles[gaps.argmax()])
    return [first, first + max(0.0, high - low - float(gaps.max()))]


def around_mean(cells: np.ndarray, column: Column, axis: int = 0) -> np.ndarray:
    """Angles moved by whole turns to lie beside their circular mean, so that plain statistics hold along this axis."""
    if column.period is None:
        return cells
    low, per_radian = range_in_force(column, ())[0], column.period / (2 * np.pi)
    direction = np.nansum(np.exp(1j * (cells - low) / per_radian), axis, keepdims=True)
    mean = low + (np.angle(direction) * per_radian) % column.period
    return mean + column.short_way(cells - mean)


def range_in_force(column: Column, seen: Sequence[float]) -> tuple[float, float]:
    """Each bound as declared, or else as seen. With no data, the range is 2 wide, so that scaling is by 1."""
    if column.kind == "category":
        return float(min(column.values)), float(max(column.values))
    low, high = column.low, column.high
    if low is None and high is None:
        return (min(seen), max(seen)) if seen else (-1.0, 1.0)
    if low is None:
        assert high is not None
        low = min(*seen, high) if seen else high - 2
    if high is None:
        high = max(*seen, low) if seen else low + 2
    return float(low), float(high)


def category_index(cells: np.ndarray, column: Column) -> np.ndarray:
    """Each cell's index among the category's values, allowing for float32 rounding; -1 if it is NaN or not listed."""
    values = np.array(column.values, np.float64)
    order = np.argsort(values)
    rising = values[order]
    index = order[np.searchsorted((rising[1:] + rising[:-1]) / 2, cells)]
    tolerance = np.minimum(1e-6 * np.abs(values), 0.01 * np.diff(rising).min(initial=np.inf))
    listed = (np.abs(cells - values[index]) <= tolerance[index]) | (cells == values.astype(np.float32)[index])
    return np.where(listed, index, -1)


def nearest_on_grid(cells: np.ndarray, low: float, high: float, num: int) -> np.ndarray:
    """The nearest of `num` evenly spaced values from `low` to `high`. NaN stays NaN."""
    step = np.rint((cells - low) / ((high - low) or 1.0) * (num - 1)).clip(0, num - 1)
    return np.where(step == num - 1, high, low + step * (high - low) / (num - 1))
