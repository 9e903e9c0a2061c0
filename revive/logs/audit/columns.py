"""The audit of one column by itself: missing, constant, stuck and outlying cells."""

from collections.abc import Iterator, Sequence

import numpy as np

from revive.logs.audit.standstills import stuck
from revive.logs.cell_checks import ColumnPlace
from revive.logs.faults.codes import far_off, is_code
from revive.logs.faults.markers import fix_for_marker
from revive.logs.findings import Finding, counted
from revive.logs.wrapping import guess_turn

_SAMPLE = 10_000
_OUTLIER_RANGES = 10  # distance from the middle 96% of a column, in widths of that range
_RARELY = 0.02
_FEW_MOVES = 3


def audit_column(
    place: ColumnPlace, cells: np.ndarray, is_action: bool, commands: Sequence[ColumnPlace]
) -> Iterator[Finding]:
    """`commands` are the columns that may give this one a reason to stand still."""
    missing = np.isnan(cells)
    logged, faults = place.logs.logged, place.logs.faults.get(place.variable)
    if faults is not None:  # they have findings of their own
        logged = logged & ~faults[:, place.position]
    yield from place.findings(
        "missing",
        missing & logged,
        lambda rows: f"missing in {counted(len(rows), 'row')}. Such cells are masked, never filled.",
    )
    present = cells[~missing]
    if not len(present):
        return
    if present.min() == present.max():
        consequence = "its effect cannot be learned" if is_action else "nothing can be learned from it"
        kind = "idle_action" if is_action else "constant"
        absent = " That looks like the marker of an absent sensor." if is_code(float(present[0])) else ""
        yield place.finding(kind, "warning", f"always {place.column.show(present[0])}, so {consequence}.{absent}")
        return
    if is_action:
        yield from _idle(place, present)
    if place.column.kind == "continuous":
        found = [*_outlying(place, cells, present), *_wrapping(place, cells)]
        if not is_action and not place.column.clock:
            found += stuck(place, cells, commands)
        yield from _once(found, [each for each in place.logs.findings if each.kind == "marker"])


def _once(found: list[Finding], earlier: list[Finding]) -> Iterator[Finding]:
    """A code that lasts is a marker, an outlier and stuck. The first says most."""
    named = {(each.file, each.column, each.row, each.count) for each in earlier}
    for each in found:
        if (cells := (each.file, each.column, each.row, each.count)) not in named or each.row is None:
            named.add(cells)
            yield each


def _idle(place: ColumnPlace, present: np.ndarray) -> Iterator[Finding]:
    usual = np.quantile(present[:: len(present) // _SAMPLE + 1], 0.5, method="lower")
    moves, elsewhere = np.count_nonzero(np.diff(present)), np.mean(present != usual)
    low, high = place.column.low, place.column.high
    if elsewhere < _RARELY:
        rows = counted(int(np.count_nonzero(present != usual)), "row")
        how = f"it is {place.column.show(usual)} in all but {rows}"
    elif moves < _FEW_MOVES:
        how = f"it moves only {'once' if moves == 1 else 'twice'}"
    elif low is not None and high is not None and np.ptp(present) < _RARELY * (high - low):
        how = f"it stays between {present.min():.7g} and {present.max():.7g}, of {low:.7g} to {high:.7g}"
    else:
        return
    yield place.finding("idle_action", "warning", f"hardly varies: {how}. Its effect can hardly be learned.")


def _wrapping(place: ColumnPlace, cells: np.ndarray) -> Iterator[Finding]:
    if not (place.column.wraps or place.column.clock) and (turn := guess_turn(cells, place.logs.follows)):
        yield place.finding("wraps", "warning", f"{turn.evidence}. If it is an angle, declare `{turn.declaration}`.")


def _outlying(place: ColumnPlace, cells: np.ndarray, present: np.ndarray) -> Iterator[Finding]:
    """One code such as -9999 would squeeze the real signal into a sliver of the normalised range."""
    if None not in (place.column.low, place.column.high):
        return
    levels, counts = np.unique(present, return_counts=True)
    codes = [each for each in far_off(levels) if counts[np.searchsorted(levels, each)] > 1]
    others = present[~np.isin(present, codes)]  # a code that comes often would pass for usual
    sample = others[:: len(others) // _SAMPLE + 1]
    low, high = float(np.quantile(sample, 0.02, method="higher")), float(np.quantile(sample, 0.98, method="lower"))
    margin = _OUTLIER_RANGES * (high - low) or np.inf
    yield from place.findings(
        "outlier",
        (cells < low - margin) | (cells > high + margin) | np.isin(cells, codes),
        lambda rows: (
            f"{cells[rows[0]]:.7g} is far from the usual {low:.7g} to {high:.7g}. If it marks a failed reading, "
            f"{fix_for_marker(place)}. If it is real, declare the column's `min` and `max`."
        ),
    )
