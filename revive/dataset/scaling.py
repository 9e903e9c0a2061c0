"""Raw units to normalised units and back.

A number's range maps to [-1, 1] and a category becomes one-hot. Normalised columns are regrouped: categories, then
discrete, then continuous, then those that wrap, each in declared order. Raw columns keep the declared order.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from revive.dataset.circle import from_plane, to_plane, wrap_last
from revive.errors import ReviveError
from revive.logs.allowed_values import category_index, extremes, logged_arc, nearest_on_grid, range_in_force
from revive.logs.logs import Logs
from revive.task import Column, Task

Numbers = TypeVar("Numbers", float, np.ndarray, Tensor)

_STORED = ("low", "high", "centre", "half", "logged_low", "logged_high")  # the keys of `_Figures` in run.json
_KINDS_IN_ORDER = ("category", "discrete", "continuous")
_FLAT_ROUNDINGS = 4  # a column that moves by no more roundings of its float type than this is flat


class _Figures(NamedTuple):
    """What is fitted for one column, and all that is saved."""

    low: float
    high: float
    midpoint: float
    half_range: float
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
    midpoint: float
    """raw = midpoint + half_range * normalised. A category has 0 and 1, and uses neither."""
    half_range: float
    logged_low: float
    """The range in the logs. For a column with no data, the range in force. For one that wraps, the shortest arc."""
    logged_high: float

    @property
    def logged_middle(self) -> float:
        return (self.logged_low + self.logged_high) / 2

    def on_logged_arc(self, raw: np.ndarray) -> np.ndarray:
        """Angles moved by whole turns, so that they can be compared with `logged_low` and `logged_high`."""
        if not self.column.wraps:
            return raw
        return raw - (self.high - self.low) * np.floor((raw - self.logged_middle) / (self.high - self.low) + 0.5)

    def normalise(self, raw: Numbers) -> Numbers:
        return (raw - self.midpoint) / self.half_range

    def denormalise(self, normalised: Numbers) -> Numbers:
        return self.midpoint + self.half_range * normalised


@dataclass(frozen=True)
class Scale:
    """The scaling of one variable."""

    columns: tuple[Column, ...]
    width: int
    """The normalised width."""
    slots: tuple[Slot, ...]
    """In normalised order."""
    frames: int = 1
    """How many rows a stack holds."""

    @property
    def raw_slots(self) -> list[Slot]:
        """In declared order."""
        return sorted(self.slots, key=lambda slot: slot.position)

    @property
    def owners(self) -> list[Slot]:
        """The slot of each normalised column."""
        return [slot for slot in self.slots for _ in range(slot.start, slot.stop)]

    @cached_property
    def wrapping(self) -> int:
        """How many columns wrap. They are the last normalised ones."""
        return sum(column.wraps for column in self.columns)

    def wrap(self, values: Tensor) -> Tensor:
        """Normalised values, or their last columns, with each angle brought into its range."""
        return wrap_last(values, self.wrapping)

    def difference(self, first: Tensor, second: Tensor | float) -> Tensor:
        """`first - second`, with angles taken the short way round."""
        return self.wrap(first - second)

    def mean(self, values: Tensor) -> Tensor:
        """Over the first axis, with angles averaged on the circle."""
        if not self.wrapping:
            return values.mean(0)
        angles = from_plane(to_plane(values[..., -self.wrapping :]).mean(0))
        return angles if self.wrapping == self.width else torch.cat([values[..., : -self.wrapping].mean(0), angles], -1)

    def around_mean(self, values: Tensor) -> Tensor:
        """Angles moved by whole turns to lie beside their `mean`, so that plain statistics hold over the first axis."""
        return self.mean(values) + self.difference(values, self.mean(values)) if self.wrapping else values

    def smooth(self, values: Tensor) -> Tensor:
        """Normalised values as a network should read them, without a jump: [..., width] to [..., smoothed.width].

        An angle becomes its sine and cosine, and in a stack also its change from each frame to the next.
        """
        if not self.wrapping:
            return values
        parts = [values[..., : -self.wrapping]] if self.wrapping < self.width else []
        for slot in self._angles:
            angles = values[..., slot.start :: len(self._angles)]
            radians = math.pi * (angles - slot.normalise(slot.logged_middle))
            # On a short arc the cosine is a square, whose weight the logs cannot tell. So it stops where they do.
            parts += [radians.sin(), radians.cos().clamp(min=math.cos(_half_arc(slot)))]
            if self.frames > 1:
                parts.append(wrap_last(angles[..., 1:] - angles[..., :-1], self.frames - 1))
        return torch.cat(parts, -1)

    def smooth_known(self, known: Tensor) -> Tensor:
        """The mask that goes with `smooth`."""
        return ~self.smooth(torch.where(known, 0.0, torch.nan)).isnan() if self.wrapping else known

    @cached_property
    def smoothed(self) -> "Scale":
        """Describes the columns that `smooth` gives."""
        if not self.wrapping:
            return self
        slots = list(self.slots[: -self.wrapping])
        for place, oldest in enumerate(self._angles):
            columns = [slot.column for slot in self.slots[place - self.wrapping :: len(self._angles)]]
            sine, cosine = math.sin(min(_half_arc(oldest), math.pi / 2)), math.cos(_half_arc(oldest))
            for of, low, high in ((columns, -sine, sine), (columns, cosine, 1.0), (columns[1:], -1.0, 1.0)):
                for column in of:
                    start, plain = slots[-1].stop if slots else 0, replace(column, low=None, high=None, wraps=False)
                    slots.append(Slot(plain, len(slots), start, start + 1, low, high, 0.0, 1.0, low, high))
        return Scale(tuple(slot.column for slot in slots), slots[-1].stop, tuple(slots))

    @property
    def _angles(self) -> tuple[Slot, ...]:
        """The slots that wrap, in the oldest frame."""
        return self.slots[-self.wrapping :][: self.wrapping // self.frames]

    def encode(self, raw: np.ndarray) -> np.ndarray:
        """Raw [..., W] to normalised float32 [..., width]. NaN stays NaN, over the whole of a one-hot."""
        raw = _of_width(raw, len(self.columns))
        normalised = np.empty((*raw.shape[:-1], self.width), np.float32)
        for slot in self.slots:
            cells = raw[..., slot.position].astype(np.float64)
            if slot.column.kind == "category":
                normalised[..., slot.start : slot.stop] = _one_hot(cells, slot.column)
            else:
                numbers = slot.normalise(cells)
                normalised[..., slot.start] = _wrapped(numbers) if slot.column.wraps else numbers
        return normalised

    def decode(self, normalised: np.ndarray) -> np.ndarray:
        """Normalised [..., width] to raw float64 [..., W], with discrete and category columns on allowed values."""
        normalised = _of_width(normalised, self.width)
        raw = np.empty((*normalised.shape[:-1], len(self.columns)), np.float64)
        for slot in self.slots:
            raw[..., slot.position] = _decode_slot(normalised[..., slot.start : slot.stop].astype(np.float64), slot)
        return raw


def constant(values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A buffer that follows its module to a device, and is not stored."""
    return nn.Buffer(torch.as_tensor(values, dtype=dtype), persistent=False)


class TensorScale(nn.Module):
    """A `Scale` for tensors: differentiable, with no rounding, and never waiting for the host.

    Results have the dtype of the argument, so a caller that needs float64 for a large offset passes float64.
    """

    def __init__(self, scale: Scale) -> None:
        super().__init__()
        self.has_categories = any(column.kind == "category" for column in scale.columns)
        self.wrapping = scale.wrapping
        owners = scale.owners
        self.source = constant([slot.position for slot in owners])  # [width] the raw column behind each
        self.one_hot = constant([slot.column.kind == "category" for slot in owners])
        self.above, self.up_to = map(constant, _category_edges(scale))
        self.midpoint = constant([slot.midpoint for slot in owners], torch.float64)
        self.half_range = constant([slot.half_range for slot in owners], torch.float64)
        self.places, self.gain = map(constant, _decoding_terms(scale))
        self.offset = constant([slot.midpoint for slot in scale.raw_slots], torch.float64)

    def encode(self, raw: Tensor) -> Tensor:
        """Raw [..., W] to normalised [..., width]. A category takes its nearest value and has a gradient of zero."""
        cells = raw.index_select(-1, self.source)
        numbers = wrap_last((cells - self.midpoint.to(raw.dtype)) / self.half_range.to(raw.dtype), self.wrapping)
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

    def entry(slot: Slot) -> dict[str, Any]:
        figures = (getattr(slot, field) for field in _Figures._fields)
        return {"column": slot.column.name} | dict(zip(_STORED, figures, strict=True))

    return {name: [entry(slot) for slot in scale.raw_slots] for name, scale in scaling.items()}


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
    within_frame = source_scale.raw_slots
    order: list[int] = []
    for slot in stack_scale.slots:
        frame, position = divmod(slot.position, len(within_frame))
        offset = frame * source_scale.width
        order += range(offset + within_frame[position].start, offset + within_frame[position].stop)
    return order


def _scaling(task: Task, figures_of: Callable[[str], list[_Figures]]) -> dict[str, Scale]:
    stacks = task.stacks
    bases = dict.fromkeys(task.base(name) for name in task.columns)
    figures = {name: figures_of(name) for name in bases if name not in stacks}
    figures |= {name: figures[task.base(stack.source)] * stack.frames for name, stack in stacks.items()}
    scales = {name: _lay_out(task.columns[name], figures[name]) for name in bases}
    scales |= {name: replace(scales[name], frames=stack.frames) for name, stack in stacks.items()}
    return {name: scales[task.base(name)] for name in task.columns}


def _lay_out(columns: Sequence[Column], figures: Sequence[_Figures]) -> Scale:
    slots: list[Slot] = []
    start = 0
    groups = [(_KINDS_IN_ORDER.index(column.kind), column.wraps) for column in columns]
    for position in sorted(range(len(columns)), key=groups.__getitem__):
        column = columns[position]
        stop = start + (len(column.values) if column.kind == "category" else 1)
        slots.append(Slot(column, position, start, stop, *figures[position]))
        start = stop
    return Scale(tuple(columns), start, tuple(slots))


def _fit_column(column: Column, logged: Sequence[np.ndarray]) -> _Figures:
    seen = logged_arc(column, logged) if column.wraps else extremes(logged)
    low, high = range_in_force(column, seen)
    logged_low, logged_high = (min(seen), max(seen)) if seen else (low, high)
    if column.kind == "category":
        return _Figures(low, high, 0.0, 1.0, logged_low, logged_high)
    rounding = max((float(np.finfo(cells.dtype).eps) for cells in logged), default=0.0)
    flat = not column.wraps and high - low <= _FLAT_ROUNDINGS * rounding * max(abs(low), abs(high))
    return _Figures(low, high, (low + high) / 2, 1.0 if flat else (high - low) / 2, logged_low, logged_high)


def _saved_figures(entry: Any, name: str, column: Column) -> _Figures:
    for key in _STORED:
        value = entry.get(key) if isinstance(entry, Mapping) else None
        if not isinstance(value, int | float) or not math.isfinite(value) or (key == "half" and value <= 0):
            raise _damaged(f"has no usable {key!r} for column {column.name!r} of {name!r}")
    return _Figures(*(float(entry[key]) for key in _STORED))


def _damaged(fault: str) -> ReviveError:
    return ReviveError(f"The saved scaling {fault}. The run folder is damaged: restore it from a copy, or train again.")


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
    raw = slot.denormalise(_wrapped(normalised[..., 0]) if slot.column.wraps else normalised[..., 0])
    if slot.column.kind == "discrete":
        assert slot.column.num is not None
        return nearest_on_grid(raw, slot.low, slot.high, slot.column.num)
    return raw


def _wrapped(normalised: np.ndarray) -> np.ndarray:
    return normalised - 2 * np.floor((normalised + 1) / 2)


def _half_arc(slot: Slot) -> float:
    """Half of the logged arc, in radians."""
    return math.pi * (slot.logged_high - slot.logged_low) / (slot.high - slot.low)


def _category_edges(scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """[width] each. A category's place is hot when above < raw <= up_to."""
    above, up_to = np.full(scale.width, -np.inf), np.full(scale.width, np.inf)
    for slot in scale.slots:
        if slot.column.kind == "category":
            rising = np.sort(np.array(slot.column.values, np.float64))
            places = slot.start + np.argsort(slot.column.values)
            above[places[1:]] = up_to[places[:-1]] = (rising[1:] + rising[:-1]) / 2
    return above, up_to


def _decoding_terms(scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """[W, P] each: raw = offset + sum(gain * normalised[places]). In a matrix product one NaN would spoil all."""
    slots = scale.raw_slots
    padded = np.arange(max(slot.stop - slot.start for slot in slots))
    places = np.array([np.minimum(slot.start + padded, slot.stop - 1) for slot in slots], np.int64)
    gain = np.zeros(places.shape)
    for slot in slots:
        is_category = slot.column.kind == "category"
        gain[slot.position, : slot.stop - slot.start] = slot.column.values if is_category else slot.half_range
    return places, gain
