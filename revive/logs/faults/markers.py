"""Judges the codes in one column of the logs: which are surely markers, and which only may be."""

from collections.abc import Iterator, Mapping

import numpy as np

from revive.logs.cell_checks import ColumnPlace
from revive.logs.faults.codes import FEW_LEVELS, among, codes_in, codes_shared, is_code
from revive.logs.findings import Finding

_USUAL_STEPS = 0.95  # the quantile of a column's steps that a leap passes
_BY_CHANCE = 0.01

Known = Mapping[float, ColumnPlace]
"""Markers, each with the first column in which it was declared or masked."""


def own_markers(place: ColumnPlace) -> np.ndarray:
    """The cells with a code that stands well apart from the column's many readings."""
    if not _codes_at_ends(place):
        return np.zeros(place.logs.rows, bool)
    levels = _levels(place)
    codes = codes_in(levels)
    return among(place.cells, _undeclared(place, codes) if len(levels) - len(codes) >= FEW_LEVELS else [])


def shared_markers(place: ColumnPlace, known: Known) -> np.ndarray:
    """The cells with another column's marker. A column of nothing else is left for the audit to call constant."""
    if not (held := among(place.cells, known)).any():
        return held
    levels = _levels(place)
    codes = codes_shared(levels, known)
    return among(place.cells, _undeclared(place, codes) if len(codes) < len(levels) else [])


def source_of(code: float, known: Known) -> ColumnPlace | None:
    return next((place for each, place in known.items() if among(np.array([code]), [each])[0]), None)


def doubts(place: ColumnPlace, known: Known, is_action: bool) -> Iterator[Finding]:
    """Names the codes that were kept, if anything but their spelling speaks against them."""
    cells = place.cells
    suspects = sorted({*np.unique(cells[among(cells, known)]).tolist(), *_codes_at_ends(place)})
    if not suspects or len(levels := _levels(place)) == 1:
        return
    apart = _undeclared(place, codes_shared(levels, suspects))
    for code in suspects:
        held, source = cells == code, source_of(code, known)
        unusual = code in apart or (source and _undeclared(place, [code]) and code and _leaps_to(place, held))
        if unusual or (source and _fail_together(place, held, source)):
            yield from _named(place, held, source, is_action)


def fix_for_marker(place: ColumnPlace) -> str:
    return "list it under `missing` in the task file's `data`" if place.logs.lines is not None else "store NaN"


def _named(place: ColumnPlace, held: np.ndarray, source: ColumnPlace | None, is_action: bool) -> Iterator[Finding]:
    why = f"marks a failed reading in {source.column.name!r}" if source else "looks like the marker of a failed reading"
    kept = "since an action is never masked" if is_action else "since it may be real here"
    text = f"{place.cells[held][0]:.7g} {why}. It is kept, {kept}. If it is a marker, {fix_for_marker(place)}."
    return place.findings("marker", held, lambda rows: text)


def _levels(place: ColumnPlace) -> np.ndarray:
    return np.unique(place.cells[~np.isnan(place.cells)])


def _codes_at_ends(place: ColumnPlace) -> list[float]:
    ends = float(np.fmin.reduce(place.cells)), float(np.fmax.reduce(place.cells))
    return [each for each in ends if is_code(each)]


def _undeclared(place: ColumnPlace, codes: list[float]) -> list[float]:
    """A number between a declared `min` and `max` is one that the user expects."""
    low, high = place.column.low, place.column.high
    return [each for each in codes if low is None or high is None or not low <= each <= high]


def _leaps_to(place: ColumnPlace, held: np.ndarray) -> bool:
    """A column that really passes 999 gets there by its usual steps."""
    steps = np.abs(np.diff(place.cells))
    moves, crosses = (steps > 0) & place.logs.follows[1:], held[1:] != held[:-1]
    usual, own = steps[moves & ~crosses], steps[moves & crosses]
    return len(usual) >= FEW_LEVELS and len(own) > 0 and bool(np.median(own) > np.quantile(usual, _USUAL_STEPS))


def _fail_together(place: ColumnPlace, held: np.ndarray, source: ColumnPlace) -> bool:
    """Whether the column mostly holds the code just when the other has no reading."""
    blank = np.isnan(place.logs.values[source.variable][:, source.position]) & ~np.isnan(place.cells)
    both = held & blank
    occasions = np.count_nonzero(np.diff(both, prepend=False) & both)
    return bool(2 * both.sum() > held.sum() and 2 * both.sum() > blank.sum() and blank.mean() ** occasions < _BY_CHANCE)
