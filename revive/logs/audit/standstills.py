"""Tells a stuck sensor from a column that has a reason to stand still."""

from collections.abc import Iterator, Sequence

import numpy as np

from revive.logs.cell_checks import ColumnPlace
from revive.logs.findings import Finding, counted

_LEAST_ROWS = 30
_LONGER = 10  # times the column's usual rest
_SLOWED = 3  # rows on one value
_SETTLED = 30  # times the rest before
_VISITS = 3
_NEAR_END = 0.02  # of the column's range
_SETTLING = 32  # rows between a command's last move and the rest of what it drives
_EARLY, _LATE = 2, 8  # rows by which a column may move off before and after its command


class _Rests:
    """A column as runs of one value. Each blank is a run of its own."""

    def __init__(self, cells: np.ndarray) -> None:
        self.begins = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
        self.lengths = np.diff(self.begins, append=len(cells))
        self.ends, self.levels = self.begins + self.lengths, cells[self.begins]


def stuck(place: ColumnPlace, cells: np.ndarray, commands: Sequence[ColumnPlace]) -> Iterator[Finding]:
    """Long runs of one value. A coarse sensor repeats values too, so long means long beside its other runs."""
    rests = _Rests(cells)
    if rests.lengths.max() < _LEAST_ROWS:
        return
    usual = int(np.quantile(rests.lengths[~np.isnan(rests.levels)], 0.95, method="lower"))
    steps = np.abs(np.diff(rests.levels, prepend=np.nan, append=np.nan))
    side = _side(place, rests)
    homely = _recurs(rests, side) | _runs_into_limit(place, rests, steps, side)
    suspect = (rests.lengths >= max(_LEAST_ROWS, _LONGER * usual)) & ~homely
    # A slow drift also gives long runs, but enters and leaves them by the sensor's smallest step.
    large = steps > 2.5 * steps[steps > 0].min(initial=np.inf)
    suspect &= large[:-1] | large[1:] | (rests.lengths >= _LONGER**2 * usual)
    # A column that settles, or that is logged only when it changes, has slowed down before its last small step.
    previous = np.append(0, rests.lengths[:-1])
    settled = ~large[:-1] & (previous >= _SLOWED) & (rests.lengths <= _SETTLED * previous)
    habits = np.sort(rests.lengths[settled & ~homely])[::-1][_VISITS - 1 :]
    suspect &= ~settled & (rests.lengths > 2 * habits.max(initial=0))
    for command in commands:
        if len(at := np.flatnonzero(suspect)):
            suspect[at] = ~_commanded(rests.begins[at], rests.ends[at], side[at] != 0, command)
    yield from place.findings(
        "stuck",
        np.repeat(suspect, rests.lengths),
        lambda rows: (
            f"stuck at {cells[rows[0]]:.7g}, though it otherwise moves within {counted(usual, 'row')}. "
            "If the sensor had failed, blank those cells."
        ),
    )


def _side(place: ColumnPlace, rests: _Rests) -> np.ndarray:
    """-1 for a run at the bottom of the column's range, 1 for one at the top, and otherwise 0."""
    if place.column.wraps:
        return np.zeros(len(rests.levels), int)
    low, high = np.nanmin(rests.levels), np.nanmax(rests.levels)
    bottom, top = np.nanquantile(rests.levels, [0.01, 0.99])  # so that one outlier hardly widens the ends
    near = np.clip(_NEAR_END * (high - low) / 2, _NEAR_END * (top - bottom), 5 * _NEAR_END * (top - bottom))
    at_low = (rests.levels <= low + near) | (np.abs(rests.levels) <= near) & (bottom >= -near)
    return np.where(at_low, -1, (rests.levels >= high - near).astype(int))


def _recurs(rests: _Rests, side: np.ndarray) -> np.ndarray:
    """Levels at which the column keeps resting, like sunshine at night. A shut valve reads a little differently each
    time, so each end of the range counts as one level."""
    long = rests.lengths >= _LEAST_ROWS
    levels, visits = np.unique(rests.levels[long], return_counts=True)
    sides = [each for each in (-1, 1) if np.count_nonzero(side[long] == each) >= _VISITS]
    return np.isin(rests.levels, levels[visits >= _VISITS]) | np.isin(side, sides)


def _runs_into_limit(place: ColumnPlace, rests: _Rests, steps: np.ndarray, side: np.ndarray) -> np.ndarray:
    """A room empties and a tank fills up by their usual steps, whereas a sensor that fails to an end leaps there."""
    leaps = steps > np.nanquantile(steps, 0.99) if np.isfinite(steps).any() else np.zeros(len(steps), bool)
    limit = np.isin(rests.levels, [each or 0 for each in (0, place.column.low, place.column.high)])
    # One that freezes while it climbs is at the top of its range too, but is never seen to leave it.
    return np.asarray((side != 0) & ~leaps[:-1] & ~leaps[1:] & (limit | ~np.isnan(steps[1:])))


def _commanded(begins: np.ndarray, ends: np.ndarray, at_end: np.ndarray, command: ColumnPlace) -> np.ndarray:
    """Standstills within a rest of the command that end with it, or that follow it to an end of the column's range.

    A controller that is misled by a stuck sensor comes to rest only afterwards. A logger that hangs stops both in the
    same row, and at an ordinary reading.
    """
    rests = _Rests(command.cells)
    at = np.searchsorted(rests.begins, begins + _EARLY * at_end, "right") - 1
    delay, overrun = begins - rests.begins[at], ends - rests.ends[at]
    follows = (delay > 0) | at_end | np.isin(begins, command.logs.begins)
    released = (overrun >= -_EARLY) & (ends < command.logs.rows)
    driven = at_end & (delay <= _SETTLING) & (at > 0)
    return np.asarray(follows & (overrun <= _LATE) & (released | driven))
