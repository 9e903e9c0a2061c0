"""The limits that actions always keep, and the constraints on other columns, which are penalised."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softsign

from revive.control.columns import find_column
from revive.control.policy.switching import Switching, Timing
from revive.control.units import PlantUnits, spacing_of
from revive.dataset import Scale, Slot, constant, wrap_last
from revive.errors import ReviveError
from revive.model import straight_through
from revive.task import Limit, Task

_SLACK = 1e-6  # of a grid's spacing, for limits that were meant to lie on the grid


@dataclass(frozen=True)
class Range:
    """What one column of an action may do, in plant units."""

    low: float
    high: float
    change: float | None = None
    off: float | None = None
    whole_turn: bool = False
    """True for an angle that may take any value."""
    timing: Timing | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return (self.low, self.high) if self.off is None else (min(self.low, self.off), max(self.high, self.off))


class Previous(NamedTuple):
    """What the limits need to know of an action's past."""

    action: Tensor
    """Float64 in plant units, [..., W]."""
    known: Tensor
    """[..., 1]. False before the first action."""
    timers: Tensor | None = None
    """As `Switching` keeps them, with `action` counted. None if no column has a timing."""

    def at(self, *place: slice | None) -> "Previous":
        return Previous(self.action[place], self.known[place], None if self.timers is None else self.timers[place])


@dataclass(frozen=True)
class StateConstraint:
    """A limit on a column that no controller sets directly."""

    variable: str
    slot: Slot
    limit: Limit

    @property
    def text(self) -> str:
        low, high = self.limit.min, self.limit.max
        sides = [f"{word} {bound:g}" for word, bound in (("at least", low), ("at most", high)) if bound is not None]
        return f"{self.limit.column} {' and '.join(sides)}"

    def excess(self, values: Mapping[str, Tensor]) -> Tensor:
        """How far each row is beyond the limit, in normalised units."""
        cells, slot = values[self.variable][..., self.slot.start], self.slot
        low, high = (None if end is None else slot.normalise(end) for end in (self.limit.min, self.limit.max))
        if slot.column.wraps:
            low, high = -1.0 if low is None else low, 1.0 if high is None else high
            middle = (low + high) / 2
            cells = middle + wrap_last(cells[..., None] - middle, 1)[..., 0]
        return (cells - cells.clamp(low, high)).abs()


def sort_limits(
    task: Task, scaling: Mapping[str, Scale], actions: Collection[str], limits: Sequence[Limit], enforced: bool = True
) -> tuple[dict[str, list[Range]], list[StateConstraint]]:
    """The range of each column of each action, in raw order, and the constraints.

    Limits are not `enforced` on the user's own controller, so there all are constraints.
    """
    placed: dict[tuple[str, int], Limit] = {}
    for limit in limits:
        variable, position = find_column(task, limit.column, "limits")
        if (variable, position) in placed:
            raise ReviveError(f"limits: {limit.column!r} has two entries. Join them into one.")
        if task.columns[variable][position].kind == "category" and not (
            limit.is_timed and (limit.min, limit.max, limit.change) == (None,) * 3
        ):
            raise ReviveError(f"limits: {limit.column!r} is a category, whose values have no order to limit.")
        if variable in task.externals and variable not in actions:
            raise ReviveError(f"limits: {limit.column!r} is external, so no controller can keep it within a limit.")
        placed[variable, position] = limit
    ranges = {
        name: [_range(slot, placed.pop((name, slot.position), None)) for slot in scaling[name].raw_slots]
        for name in (actions if enforced else ())
    }
    return ranges, [_constraint(task, scaling, *place, limit) for place, limit in placed.items()]


class Limiter(nn.Module):
    """Makes a wanted action an allowed one, in plant units.

    Switching between `off` and the nearest running value is always allowed, whatever `change` is.
    """

    def __init__(self, scale: Scale, ranges: Sequence[Range]) -> None:
        super().__init__()
        self.units = PlantUnits(scale)
        self.limits_change = any(each.change is not None for each in ranges)
        self.has_off = any(each.off is not None for each in ranges)
        self.low = constant([each.low for each in ranges], torch.float64)
        self.high = constant([each.high for each in ranges], torch.float64)
        self.change = constant([each.change or 1.0 for each in ranges], torch.float64)
        self.off = constant([each.off or 0.0 for each in ranges], torch.float64)
        self.slowed = constant([each.change is not None for each in ranges])
        self.switches = constant([each.off is not None for each in ranges])
        self.has_angles, slots = bool(scale.wrapping), scale.raw_slots
        self.wraps = constant([slot.column.wraps for slot in slots])
        self.period = constant([slot.column.period or 1.0 for slot in slots], torch.float64)
        self.middle = constant([sum(each.ends) / 2 for each in ranges], torch.float64)
        self.whole_turn = constant([each.whole_turn for each in ranges])
        timings = [each.timing for each in ranges]
        self.switching = Switching(timings) if any(timings) else None

    @property
    def needs_past(self) -> bool:
        return self.limits_change or self.switching is not None

    def allowed(self, wanted: Tensor, previous: Previous) -> Tensor:
        """Within all limits, those on times and starts included."""
        action = self(wanted, previous.action, previous.known)
        return action if self.switching is None else self.switching(action, previous.action, previous.timers)

    def after(self, timers: Tensor | None, action: Tensor, known: Tensor | None = None, steps: int = 1) -> Previous:
        """The past, once the plant has had this action for so many more steps. No `timers` stand for no history."""
        known = torch.ones_like(action[..., :1], dtype=torch.bool) if known is None else known
        return Previous(action, known, self.switching.ticked(timers, action, known, steps) if self.switching else None)

    def forward(self, wanted: Tensor, previous: Tensor, known: Tensor) -> Tensor:
        """Float64 [..., W]. `known`, [..., 1], is false where there was no previous action."""
        if not self.has_angles:
            return self._limited(wanted, previous, known)
        wanted = self._nearest(wanted, self.middle)
        # Only an angle that may take any value can go the short way. Otherwise that way may be out of bounds.
        previous = self._nearest(previous, torch.where(self.whole_turn, wanted, self.middle))
        return self._nearest(self._limited(wanted, previous, known), self.units.offset)

    def _nearest(self, raw: Tensor, to: Tensor) -> Tensor:
        """With each angle moved by whole turns."""
        return raw - self.wraps * self.period * ((raw - to).detach() / self.period + 0.5).floor()

    def _limited(self, wanted: Tensor, previous: Tensor, known: Tensor) -> Tensor:
        slowed, action = self.slowed & known, wanted
        if self.limits_change:
            reached = wanted.clamp(previous - self.change, previous + self.change)
            # A hard limit would pass no gradient to a policy that asks for too much.
            eased = previous + self.change * softsign((wanted - previous) / self.change)
            action = torch.where(slowed, straight_through(reached.detach(), eased), wanted)
        if self.has_angles:
            action = torch.where(self.whole_turn, self._nearest(action, self.middle), action)
        action = (self.units.on_grid(action) if self.units.has_grids else action).clamp(self.low, self.high)
        if not self.has_off:
            return action
        edge = self.off.clamp(self.low, self.high)
        wants_off = (wanted - self.off).abs() < (wanted - wanted.clamp(self.low, self.high)).abs()
        may_switch = (previous - self.off).abs() <= torch.maximum(self.change, (edge - self.off).abs()) * (1 + _SLACK)
        off = self.switches & wants_off & (may_switch | ~slowed)
        return straight_through(torch.where(off, self.off, action).detach(), torch.where(wants_off, wanted, action))


def _range(slot: Slot, limit: Limit | None) -> Range:
    limit = limit or Limit.model_construct(column=slot.column.name)
    span = _span(slot, limit)
    return replace(span, timing=_timing(slot, span, limit)) if limit.is_timed else span


def _timing(slot: Slot, span: Range, limit: Limit) -> Timing:
    """Unless `off` says otherwise, a category is off at 0 and a discrete column at its lowest value."""
    column, where = slot.column, f"limits: {limit.column!r}"
    times = limit.min_on or 0, limit.min_off or 0, limit.starts or 0, limit.per or 0
    if column.kind == "category":
        off = limit.off or 0.0
        if off not in column.values or len(column.values) < 2:
            shown = ", ".join(
                f"{value:g}" + f" for {column.show(value)}" * bool(column.labels) for value in column.values
            )
            raise ReviveError(f"{where} needs `off`, the one of its values that means off: {shown}.")
        return Timing(off, min(abs(value - off) for value in column.values if value != off), None, *times)
    if span.off is not None:
        edge = min(max(span.off, span.low), span.high)
        return Timing(span.off, abs(edge - span.off), edge, *times)
    if not spacing_of(slot) or not 0 <= slot.low == span.low < span.high:
        raise ReviveError(f"{where} must say what on and off are, such as with `off: 0, min: 30`.")
    return Timing(span.low, spacing_of(slot), span.low + spacing_of(slot), *times)


def _span(slot: Slot, limit: Limit) -> Range:
    column, where = slot.column, f"limits: {limit.column!r}"
    if column.kind == "category":
        return Range(slot.low, slot.high)
    if column.period and (limit.min, limit.max, limit.off) == (None, None, None):
        # A policy's output cannot pass the ends of its range, so they lie opposite the logged angles.
        half = column.period / 2
        return Range(slot.logged_middle - half, slot.logged_middle + half, limit.change, whole_turn=True)
    floor = slot.low if column.low is not None or column.num else -math.inf
    ceiling = slot.high if column.high is not None or column.num else math.inf
    if column.period and limit.min is not None and limit.max is not None:  # as from -10 to 10, through north
        floor, ceiling = limit.max - column.period, limit.min + column.period
    for value in (limit.min, limit.max, limit.off):
        if value is not None and not floor <= value <= ceiling:
            raise ReviveError(f"{where} cannot reach {value:g}: the task allows {floor:g} to {ceiling:g}.")
    low, high = slot.low if limit.min is None else limit.min, slot.high if limit.max is None else limit.max
    if low > high:
        raise ReviveError(f"{where} was logged from {slot.low:g} to {slot.high:g} only. Give both min and max.")
    if limit.off is not None and low <= limit.off <= high:
        raise ReviveError(f"{where} is off at {limit.off:g}. Give the min or max at which it runs, such as `min: 30`.")
    if spacing_of(slot):
        return _on_grid(slot, Range(low, high, limit.change, limit.off), where)
    return Range(*_within_float32(low, high), limit.change, limit.off)


def _on_grid(slot: Slot, asked: Range, where: str) -> Range:
    spacing = spacing_of(slot)
    first = math.ceil((asked.low - slot.low) / spacing - _SLACK)
    last = math.floor((asked.high - slot.low) / spacing + _SLACK)
    change = None if asked.change is None else math.floor(asked.change / spacing + _SLACK) * spacing
    off_grid = asked.off is not None and abs(math.remainder(asked.off - slot.low, spacing)) > _SLACK * spacing
    if first > last or change == 0 or off_grid:
        raise ReviveError(
            f"{where} moves from {slot.low:g} in steps of {spacing:g}, and this limit falls between them."
        )
    return Range(slot.low + first * spacing, min(slot.low + last * spacing, slot.high), change, asked.off)


def _within_float32(low: float, high: float) -> tuple[float, float]:
    """The ends moved inward, so that an action rounded to float32 still lies between them."""
    single_low, single_high = np.float32(low), np.float32(high)
    inner_low = float(single_low if float(single_low) >= low else np.nextafter(single_low, np.float32(np.inf)))
    inner_high = float(single_high if float(single_high) <= high else np.nextafter(single_high, np.float32(-np.inf)))
    return (inner_low, inner_high) if inner_low <= inner_high else (low, high)


def _constraint(
    task: Task, scaling: Mapping[str, Scale], variable: str, position: int, limit: Limit
) -> StateConstraint:
    if limit.change is not None or limit.off is not None or limit.is_timed:
        raise ReviveError(
            f"limits: {limit.column!r} can have only min and max. `change`, `off`, times and starts are built into a "
            "new policy, so they apply to its actions alone, and not to your own controller."
        )
    result = f"next_{variable}" if variable in task.states else variable
    return StateConstraint(result, scaling[variable].raw_slots[position], limit)
