"""Cells that are missing, impossible or suspect, reported by file, column and row."""

from dataclasses import dataclass

import numpy as np
from loguru import logger

from revive.data.logs import Logs
from revive.data.scaling import Slot, category_index, fit_scaling, nearest_on_grid
from revive.errors import ReviveError
from revive.task.columns import Column
from revive.task.graph import Task

MAX_MAGNITUDE = 1e19  # a little further, and a square overflows float32

_SPIKE_SPREADS = 100
_SPIKE_SAMPLE = 10_000
_ROUNDING = 1e-6
_SHOWN_ROWS = 5


@dataclass(frozen=True)
class ColumnPlace:
    """One column of one source, which names itself in messages."""

    source: str
    variable: str
    position: int
    column: Column

    def __str__(self) -> str:
        return f"{self.source}, column {self.column.name!r} ({self.variable}[:, {self.position}])"

    def at(self, faulty: np.ndarray) -> str:
        return f"{self}, {name_rows(np.flatnonzero(faulty))}"


def name_rows(rows: np.ndarray) -> str:
    more = f" and {len(rows) - _SHOWN_ROWS:,} more" if len(rows) > _SHOWN_ROWS else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_SHOWN_ROWS]))}{more}"


def column_places(task: Task, source: str, name: str) -> list[ColumnPlace]:
    return [ColumnPlace(source, name, position, column) for position, column in enumerate(task.columns[name])]


def check_cells(task: Task, source: str, name: str, array: np.ndarray, *, logged: bool) -> None:
    """Gaps and spikes are reported only where they were `logged`, not again in what is computed from them."""
    for place in column_places(task, source, name):
        cells = array[:, place.position].astype(np.float64)
        _check_magnitude(cells, place)
        if place.column.kind == "category":
            _check_category(cells, place)
        else:
            _check_bounds(cells, place)
        if logged:
            _check_gaps(cells, place)
            _check_spikes(cells, place)


def check_whole(task: Task, logs: Logs) -> None:
    """The checks that need all sources together."""
    for name in (name for name in (*task.states, *task.externals) if name in logs.values):
        for place in column_places(task, ", ".join(source.name for source in logs.sources), name):
            if np.isnan(logs.values[name][:, place.position]).all():
                raise ReviveError(f"{place}: every cell is missing. Fill the column, or remove it from the task.")
    gridded = [name for name in logs.values if any(column.kind == "discrete" for column in task.columns[name])]
    scaling = fit_scaling(task, logs) if gridded else {}
    for name in (name for name in gridded if task.base(name) == name):
        for slot in (slot for slot in scaling[name].slots if slot.column.kind == "discrete"):
            for source in logs.sources:
                cells = logs.values[name][source.begin : source.end, slot.position].astype(np.float64)
                _check_grid(cells, slot, ColumnPlace(source.name, name, slot.position, slot.column))


def _check_magnitude(cells: np.ndarray, place: ColumnPlace) -> None:
    if (absurd := np.abs(cells) > MAX_MAGNITUDE).any():
        raise ReviveError(
            f"{place.at(absurd)}: {cells[absurd][0]:g} is beyond the limit of {MAX_MAGNITUDE:g} either side of zero. "
            "If it marks a failed reading, store NaN. If it is real, use a larger unit."
        )


def _check_category(cells: np.ndarray, place: ColumnPlace) -> None:
    if (unlisted := (category_index(cells, place.column) < 0) & ~np.isnan(cells)).any():
        allowed = ", ".join(f"{value:.9g}" for value in place.column.values)
        raise ReviveError(
            f"{place.at(unlisted)}: {cells[unlisted][0]:.9g} is not one of the category's values ({allowed}). "
            "Add it to `values` in the task file, or store NaN."
        )


def _check_bounds(cells: np.ndarray, place: ColumnPlace) -> None:
    for key, bound, sign in (("min", place.column.low, -1), ("max", place.column.high, 1)):
        if bound is not None and (beyond := sign * (cells - bound) > _ROUNDING * abs(bound)).any():
            logger.warning(
                f"{place.at(beyond)}: {cells[beyond][0]:.7g} is beyond the declared {key} of {bound:.7g}. It is kept, "
                f"but a learned value never passes its bounds. Change `{key}` if the plant really goes there."
            )


def _check_gaps(cells: np.ndarray, place: ColumnPlace) -> None:
    if (missing := np.isnan(cells)).any():
        logger.warning(f"{place.at(missing)}: missing (NaN). Such cells are masked, never filled.")


def _check_spikes(cells: np.ndarray, place: ColumnPlace) -> None:
    """One code such as -9999 would squeeze the real signal into a sliver of the normalised range."""
    column = place.column
    sample = cells[:: len(cells) // _SPIKE_SAMPLE + 1]
    if column.kind == "category" or None not in (column.low, column.high) or np.isnan(sample).all():
        return
    low, high = np.nanquantile(sample, [0.02, 0.98])
    reach = _SPIKE_SPREADS * (high - low)
    if reach > 0 and (spikes := (cells < low - reach) | (cells > high + reach)).any():
        logger.warning(
            f"{place.at(spikes)}: {cells[spikes][0]:.7g} is far from the usual {low:.7g} to {high:.7g}. "
            "If it marks a failed reading, store NaN. If it is real, declare the column's `min` and `max`."
        )


def _check_grid(cells: np.ndarray, slot: Slot, place: ColumnPlace) -> None:
    num = slot.column.num
    assert num is not None
    tolerance = 0.01 * (slot.high - slot.low) / (num - 1) + _ROUNDING * max(abs(slot.low), abs(slot.high))
    inside = (cells > slot.low) & (cells < slot.high)
    if (astray := inside & (np.abs(cells - nearest_on_grid(cells, slot.low, slot.high, num)) > tolerance)).any():
        logger.warning(
            f"{place.at(astray)}: {cells[astray][0]:.7g} is not among the {num} evenly spaced values from "
            f"{slot.low:.7g} to {slot.high:.7g}. Correct `min`, `max` and `num`, or make the column continuous."
        )
