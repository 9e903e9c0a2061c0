"""Raw units to normalised units and back.

A number's range maps to [-1, 1] and a category becomes one-hot. Normalised columns are regrouped: categories, then
discrete, then continuous, each in declared order. Raw columns keep the declared order.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from revive.data.logs import Logs
from revive.errors import ReviveError
from revive.task.columns import Column
from revive.task.graph import Task

_KINDS_IN_ORDER = ("category", "discrete", "continuous")
_FLAT_ROUNDINGS = 4  # a column that moves by no more roundings of its float type than this is flat


class _Figures(NamedTuple):
    """What is fitted for one column, and all that is saved."""

    low: float
    high: float
    centre: float
    half: float
    logged_low: float
    logged_high: float


@dataclass(frozen=True)
class Slot:
    """One raw column, and the normalised columns `start:stop` that it becomes. All figures are in raw units."""

    column: Column
    position: int
    """Its index among the raw columns."""
    start: int
    stop: int
    low: float
    """The range in force: each bound as declared, or else as logged."""
    high: float
    centre: float
    """raw = centre + half * normalised. A category has centre 0 and half 1, and uses neither."""
    half: float
    logged_low: float
    """The range in the logs. For a column with no data, the range in force."""
    logged_high: float


@dataclass(frozen=True)
class Scale:
    """The scaling of one variable."""

    columns: tuple[Column, ...]
    width: int
    """The normalised width."""
    slots: tuple[Slot, ...]
    """In normalised order."""

    def encode(self, raw: np.ndarray) -> np.ndarray:
        """Raw [..., W] to normalised float32 [..., width]. NaN stays NaN, over the whole of a one-hot."""
        raw = _of_width(raw, len(self.columns))
        normalised = np.empty((*raw.shape[:-1], self.width), np.float32)
        for slot in self.slots:
            cells = raw[..., slot.position].astype(np.float64)
            if slot.column.kind == "category":
                normalised[..., slot.start : slot.stop] = _one_hot(cells, slot.column)
            else:
                normalised[..., slot.start] = (cells - slot.centre) / slot.half
        return normalised

    def decode(self, normalised: np.ndarray) -> np.ndarray:
        """Normalised [..., width] to raw float64 [..., W], with discrete and category columns on allowed values."""
        normalised = _of_width(normalised, self.width)
        raw = np.empty((*normalised.shape[:-1], len(self.columns)), np.float64)
        for slot in self.slots:
            raw[..., slot.position] = _decode_slot(normalised[..., slot.start : slot.stop].astype(np.float64), slot)
        return raw


class TensorScale(nn.Module):
    """A `Scale` for tensors: differentiable, with no rounding, and never waiting for the host.

    Results have the dtype of the argument, so a caller that needs float64 for a large offset passes float64.
    """

    source: Tensor  # [width] the raw column behind each normalised one
    one_hot: Tensor  # [width]
    above: Tensor  # [width] a category's place is hot when above < raw <= up_to
    up_to: Tensor
    centre: Tensor  # [width]
    half_range: Tensor
    places: Tensor  # [W, P] each raw column is offset + the sum of gain * normalised[places]
    gain: Tensor
    offset: Tensor  # [W]

    def __init__(self, scale: Scale) -> None:
        super().__init__()
        self.has_categories = any(column.kind == "category" for column in scale.columns)
        for name, table in (_encoding_tables(scale) | _decoding_tables(scale)).items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)

    def encode(self, raw: Tensor) -> Tensor:
        """Raw [..., W] to normalised [..., width]. A category takes its nearest value and has a gradient of zero."""
        cells = raw.index_select(-1, self.source)
        numbers = (cells - self.centre.to(raw.dtype)) / self.half_range.to(raw.dtype)
        if not self.has_categories:
            return numbers
        hot = (cells > self.above) & (cells <= self.up_to)
        return torch.where(self.one_hot, hot.to(raw.dtype) + 0 * cells, numbers)  # the product carries NaN along

    def decode(self, normalised: Tensor) -> Tensor:
        """Normalised [..., width] to raw [..., W]. A category is its values weighted by its one-hot."""
        terms = normalised.index_select(-1, self.places.flatten()).unflatten(-1, self.places.shape)
        return self.offset.to(normalised.dtype) + (terms * self.gain.to(normalised.dtype)).sum(-1)


def fit_scaling(task: Task, logs: Logs) -> dict[str, Scale]:
    """A scale for every variable. `next_x` shares that of `x`, fitted on both; a stack repeats its source's figures."""

    def fitted(name: str) -> list[_Figures]:
        arrays = [array for other, array in logs.values.items() if task.base(other) == name]
        return [
            _fit_column(column, [array[:, position] for array in arrays])
            for position, column in enumerate(task.columns[name])
        ]

    return _scaling(task, fitted)


def scaling_to_json(scaling: Mapping[str, Scale]) -> dict[str, list[dict[str, Any]]]:
    """Each variable's columns in raw order, with their figures."""
    return {
        name: [
            {"column": slot.column.name} | {key: getattr(slot, key) for key in _Figures._fields}
            for slot in _in_raw_order(scale)
        ]
        for name, scale in scaling.items()
    }


def scaling_from_json(task: Task, payload: Any) -> dict[str, Scale]:
    def saved(name: str) -> list[_Figures]:
        columns = task.columns[name]
        entries = payload.get(name) if isinstance(payload, Mapping) else None
        if not isinstance(entries, list) or len(entries) != len(columns):
            raise _damaged(f"does not hold the {len(columns)} column(s) of {name!r}")
        return [_saved_figures(entry, name, column) for entry, column in zip(entries, columns, strict=True)]

    return _scaling(task, saved)


def frame_order(stack_scale: Scale, source_scale: Scale) -> list[int]:
    """The order for which normalised ts_x == cat(normalised frames of x, oldest first)[..., order]."""
    within_frame = _in_raw_order(source_scale)
    order: list[int] = []
    for slot in stack_scale.slots:
        frame, position = divmod(slot.position, len(within_frame))
        offset = frame * source_scale.width
        order += range(offset + within_frame[position].start, offset + within_frame[position].stop)
    return order


def category_index(cells: np.ndarray, column: Column) -> np.ndarray:
    """Each cell's place among the category's values, allowing for float32 rounding; -1 if it is NaN or not listed."""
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


def _scaling(task: Task, figures_of: Callable[[str], list[_Figures]]) -> dict[str, Scale]:
    stacks = task.stacks
    bases = dict.fromkeys(task.base(name) for name in task.columns)
    figures = {name: figures_of(name) for name in bases if name not in stacks}
    figures |= {name: figures[task.base(stack.source)] * stack.frames for name, stack in stacks.items()}
    scales = {name: _lay_out(task.columns[name], figures[name]) for name in bases}
    return {name: scales[task.base(name)] for name in task.columns}


def _lay_out(columns: Sequence[Column], figures: Sequence[_Figures]) -> Scale:
    slots: list[Slot] = []
    start = 0
    for position in sorted(range(len(columns)), key=lambda index: _KINDS_IN_ORDER.index(columns[index].kind)):
        column = columns[position]
        stop = start + (len(column.values) if column.kind == "category" else 1)
        slots.append(Slot(column, position, start, stop, *figures[position]))
        start = stop
    return Scale(tuple(columns), start, tuple(slots))


def _fit_column(column: Column, logged: Sequence[np.ndarray]) -> _Figures:
    seen = [float(extreme.reduce(cells)) for cells in logged for extreme in (np.fmin, np.fmax)]
    seen = [value for value in seen if not math.isnan(value)]
    low, high = _range_in_force(column, seen)
    logged_low, logged_high = (min(seen), max(seen)) if seen else (low, high)
    if column.kind == "category":
        return _Figures(low, high, 0.0, 1.0, logged_low, logged_high)
    rounding = max((float(np.finfo(cells.dtype).eps) for cells in logged), default=0.0)
    flat = high - low <= _FLAT_ROUNDINGS * rounding * max(abs(low), abs(high))
    return _Figures(low, high, (low + high) / 2, 1.0 if flat else (high - low) / 2, logged_low, logged_high)


def _range_in_force(column: Column, seen: Sequence[float]) -> tuple[float, float]:
    """With no data, an undeclared bound is placed so that the column keeps its own units."""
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


def _saved_figures(entry: Any, name: str, column: Column) -> _Figures:
    for key in _Figures._fields:
        value = entry.get(key) if isinstance(entry, Mapping) else None
        if not isinstance(value, int | float) or not math.isfinite(value) or (key == "half" and value <= 0):
            raise _damaged(f"has no usable {key!r} for column {column.name!r} of {name!r}")
    return _Figures(*(float(entry[key]) for key in _Figures._fields))


def _damaged(fault: str) -> ReviveError:
    return ReviveError(f"The saved scaling {fault}. The run folder is damaged: restore it from a copy, or train again.")


def _in_raw_order(scale: Scale) -> list[Slot]:
    return sorted(scale.slots, key=lambda slot: slot.position)


def _of_width(array: np.ndarray, width: int) -> np.ndarray:
    array = np.asarray(array)
    if array.shape[-1:] != (width,):
        raise ReviveError(f"Expected an array with {width} column(s) on its last axis, but its shape is {array.shape}.")
    return array


def _one_hot(cells: np.ndarray, column: Column) -> np.ndarray:
    index, missing = category_index(cells, column), np.isnan(cells)
    unlisted = cells[(index < 0) & ~missing]
    if unlisted.size:
        raise ReviveError(
            f"Column {column.name!r} is a category with the values {list(column.values)}, but got {unlisted[0]:.9g}. "
            "Use one of those values."
        )
    hot = index[..., None] == np.arange(len(column.values))
    return np.where(missing[..., None], np.float32(np.nan), hot)


def _decode_slot(normalised: np.ndarray, slot: Slot) -> np.ndarray:
    if slot.column.kind == "category":
        likeliest = np.array(slot.column.values, np.float64)[normalised.argmax(-1)]
        return np.where(np.isnan(normalised).any(-1), np.nan, likeliest)
    raw = slot.centre + slot.half * normalised[..., 0]
    if slot.column.kind == "discrete":
        assert slot.column.num is not None
        return nearest_on_grid(raw, slot.low, slot.high, slot.column.num)
    return raw


def _encoding_tables(scale: Scale) -> dict[str, np.ndarray]:
    owners = [slot for slot in scale.slots for _ in range(slot.start, slot.stop)]
    above, up_to = np.full(scale.width, -np.inf), np.full(scale.width, np.inf)
    for slot in scale.slots:
        if slot.column.kind == "category":
            rising = np.sort(np.array(slot.column.values, np.float64))
            places = slot.start + np.argsort(slot.column.values)
            above[places[1:]] = up_to[places[:-1]] = (rising[1:] + rising[:-1]) / 2
    return {
        "source": np.array([slot.position for slot in owners], np.int64),
        "one_hot": np.array([slot.column.kind == "category" for slot in owners]),
        "above": above,
        "up_to": up_to,
        "centre": np.array([slot.centre for slot in owners]),
        "half_range": np.array([slot.half for slot in owners]),
    }


def _decoding_tables(scale: Scale) -> dict[str, np.ndarray]:
    """A padded gather in place of a matrix product, in which one NaN would spoil every column."""
    slots = _in_raw_order(scale)
    padded = np.arange(max(slot.stop - slot.start for slot in slots))
    places = np.array([np.minimum(slot.start + padded, slot.stop - 1) for slot in slots], np.int64)
    gain = np.zeros(places.shape)
    for slot in slots:
        is_category = slot.column.kind == "category"
        gain[slot.position, : slot.stop - slot.start] = slot.column.values if is_category else slot.half
    return {"places": places, "gain": gain, "offset": np.array([slot.centre for slot in slots])}
