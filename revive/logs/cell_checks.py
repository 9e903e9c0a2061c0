"""Cells that are impossible or break a declaration, reported by file, column and row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from loguru import logger

from revive.errors import ReviveError
from revive.logs.allowed_values import category_index, extremes, nearest_on_grid, range_in_force
from revive.logs.clock import name_times
from revive.logs.findings import Finding, Level, name_rows
from revive.logs.logs import Logs, Source
from revive.task import Column, Task

MAX_MAGNITUDE = 1e19  # a little further, and a square overflows float32

_ROUNDING = 1e-6
_MAX_FILES_NAMED = 50


@dataclass(frozen=True)
class ColumnPlace:
    """One column of the logs. `str` gives its name for messages."""

    logs: Logs
    variable: str
    position: int
    column: Column

    @property
    def cells(self) -> np.ndarray:
        return self.logs.values[self.variable][:, self.position]

    def __str__(self) -> str:
        where = "" if self.logs.lines is not None else f" ({self.variable}[:, {self.position}])"
        return f"column {self.column.name!r}{where}"

    def at(self, faulty: np.ndarray) -> str:
        """For a message: the first source with faulty rows, this column, and those rows."""
        source, rows = next(by_source(self.logs, np.flatnonzero(faulty)))
        return f"{source.name}, {self}, {_as_in_file(self.logs, source, rows)[0]}"

    def finding(self, kind: str, level: Level, text: str) -> Finding:
        """A finding about the column as a whole."""
        return Finding(kind, level, f"Column {self.column.name!r}: {text}", column=self.column.name)

    def findings(self, kind: str, faulty: np.ndarray, describe: Callable[[np.ndarray], str]) -> Iterator[Finding]:
        """A warning for each source with faulty rows."""
        affected = list(by_source(self.logs, np.flatnonzero(faulty)))
        for source, rows in affected[:_MAX_FILES_NAMED]:
            where, first = _as_in_file(self.logs, source, rows)
            text = f"{source.name}, {self}, {where}: {describe(rows)}"
            yield Finding(kind, "warning", text, source.name, self.column.name, first, len(rows))
        if len(affected) > _MAX_FILES_NAMED:
            yield self.finding(kind, "warning", f"{kind} in {len(affected) - _MAX_FILES_NAMED:,} more files.")


def by_source(logs: Logs, rows: np.ndarray) -> Iterator[tuple[Source, np.ndarray]]:
    pieces = np.split(rows, np.searchsorted(rows, [source.end for source in logs.sources[:-1]]))
    return ((source, piece) for source, piece in zip(logs.sources, pieces, strict=True) if len(piece))


def locate(logs: Logs, rows: np.ndarray) -> str:
    source, rows = next(by_source(logs, rows))
    return f"{source.name}, {_as_in_file(logs, source, rows)[0]}"


def _as_in_file(logs: Logs, source: Source, rows: np.ndarray) -> tuple[str, int]:
    """The rows in words, and the first one's number. A resampled row has no one line, so it is named by its time."""
    if logs.lines is None or logs.lines[source.begin] < 0:
        return name_rows(rows - source.begin), int(rows[0] - source.begin)
    if logs.resampled and logs.stamps is not None:
        return name_times(logs.stamps[rows], logs.dated, logs.zone), int(rows[0] - source.begin)
    return name_rows(logs.lines[rows], "line"), int(logs.lines[rows[0]])


def column_places(task: Task, logs: Logs, name: str) -> list[ColumnPlace]:
    return [ColumnPlace(logs, name, position, column) for position, column in enumerate(task.columns[name])]


def check_cells(task: Task, logs: Logs, name: str) -> None:
    for place in column_places(task, logs, name):
        cells = place.cells.astype(np.float64)
        _check_magnitude(cells, place)
        if place.column.kind == "category":
            _check_category(cells, place)


def check_whole(task: Task, logs: Logs) -> None:
    """The checks that need all sources together, or that must wait until failed readings are masked."""
    for name in (name for name in (*task.states, *task.externals) if name in logs.values):
        for place in column_places(task, logs, name):
            if np.isnan(place.cells).all():
                files = ", ".join(source.name for source in logs.sources[:5])
                raise ReviveError(
                    f"{files}, {place}: every cell is missing. Fill the column, or remove it from the task."
                )
    for name in logs.values:
        for place in column_places(task, logs, name):
            bounded = (place.column.low, place.column.high) != (None, None)
            if bounded and place.column.kind != "category" and not place.column.wraps:
                _check_bounds(_own_cells(task, place), place)
    for name in (name for name in logs.values if task.base(name) == name):
        for place in (place for place in column_places(task, logs, name) if place.column.kind == "discrete"):
            shared = [array[:, place.position] for other, array in logs.values.items() if task.base(other) == name]
            _check_grid(place.cells.astype(np.float64), *range_in_force(place.column, extremes(shared)), place)


def _own_cells(task: Task, place: ColumnPlace) -> np.ndarray:
    """In float64. Of `next_x`, only those that the following row of `x` does not repeat."""
    cells, state = place.cells.astype(np.float64), task.base(place.variable)
    if state != place.variable:
        cells[:-1][cells[:-1] == place.logs.values[state][1:, place.position]] = np.nan
    return cells


def _check_magnitude(cells: np.ndarray, place: ColumnPlace) -> None:
    if (huge := np.abs(cells) > MAX_MAGNITUDE).any():
        raise ReviveError(
            f"{place.at(huge)}: {cells[huge][0]:g} is beyond the limit of {MAX_MAGNITUDE:g} either side of zero. "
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


def _check_grid(cells: np.ndarray, low: float, high: float, place: ColumnPlace) -> None:
    num = place.column.num
    assert num is not None
    tolerance = 0.01 * (high - low) / (num - 1) + _ROUNDING * max(abs(low), abs(high))
    inside = (cells > low) & (cells < high)
    if (off_grid := inside & (np.abs(cells - nearest_on_grid(cells, low, high, num)) > tolerance)).any():
        logger.warning(
            f"{place.at(off_grid)}: {cells[off_grid][0]:.7g} is not among the {num} evenly spaced values from "
            f"{low:.7g} to {high:.7g}. Correct `min`, `max` and `num`, or make the column continuous."
        )
