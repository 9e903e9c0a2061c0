"""Local stamps as instants. Where the clocks change, the order of the rows says which offset a stamp has."""

from datetime import tzinfo

import numpy as np

from revive.errors import ReviveError
from revive.logs.calendar import both_readings
from revive.logs.clock import stamp_text
from revive.logs.findings import counted, name_rows
from revive.logs.tables.readers import RawTable
from revive.logs.tables.times.timeline import usual_step

_OTHER_CLOCK = (
    "If the logger ignores summer time, add its offset to the stamps, or give that as `zone`, as in UTC+01:00."
)


def to_instants(
    table: RawTable,
    order: np.ndarray,
    stamps: np.ndarray,
    local: np.ndarray,
    episodes: np.ndarray,
    zone: tzinfo,
    uneven: bool = False,
) -> np.ndarray:
    """Seconds since 1970 for the table's rows in `order`, or NaN where that cannot be told.

    The other arrays are in that order too. `local` marks the stamps that have no offset of their own.
    A reading of an `uneven` table may stand for hours, so in doubt it gets the later time, and is not lost.
    """
    old, new = (np.where(local, reading, stamps) for reading in both_readings(stamps, zone))
    instants, doubtful = old.copy(), np.flatnonzero(old != new)
    if not len(doubtful):
        return instants
    step = usual_step(stamps) or 1.0
    regular = not uneven or (len(stamps) > 3 and np.mean(np.abs(np.diff(stamps) / step - 1) < 0.4) > 0.8)
    for run in np.split(doubtful, np.flatnonzero((np.diff(doubtful) > 1) | (np.diff(episodes[doubtful]) != 0)) + 1):
        before, after = (
            old[at] if 0 <= at < len(old) and episodes[at] == episodes[run[0]] else np.nan
            for at in (run[0] - 1, run[-1] + 1)
        )
        change = _rows_before_change(np.r_[before, old[run], after], np.r_[before, new[run], after], step)
        # Steps of any length prove nothing, unless the stamps turn back.
        if change is not None and (regular or old[run[0]] > new[run[0]] or (np.diff(stamps[run]) <= 0).any()):
            instants[run[change:]] = new[run[change:]]
            continue
        instants[run] = np.nan
        lines, time = np.sort(table.lines[order[run]]), stamp_text(stamps[run[0]], dated=True, labelled=False)
        place = f"{table.name}, {name_rows(lines, 'line')}"
        if old[run[0]] > new[run[0]]:
            raise ReviveError(
                f"{place}: {time} does not exist in {zone}, where the clocks go forward then. {_OTHER_CLOCK} "
                "If the export only fills that hour, remove those lines."
            )
        twice = f"{time} comes twice in {zone}, as the clocks go back, and the rows do not show which is meant."
        if uneven:
            instants[run] = new[run]
            table.report("repeated_hour", "warning", f"{twice} The later time is taken.", lines)
            continue
        if np.isnan(instants).all():
            raise ReviveError(f"{place}: {twice} Join the table to the one before it, or add offsets to its stamps.")
        unused = f"None of the values in {counted(len(lines), 'line')} is used."
        table.report("repeated_hour", "warning", f"{twice} {unused} {_OTHER_CLOCK}", lines)
    return instants


def _rows_before_change(old: np.ndarray, new: np.ndarray, step: float) -> int | None:
    """How many doubtful rows have the old offset, if one number gives the most regular steps and none backwards.

    Both readings begin and end with a neighbour that is beyond doubt, or with NaN.
    """
    early, late, across = (_faults(each / step) for each in (np.diff(old), np.diff(new), new[1:] - old[:-1]))
    faults = np.r_[0, early[:-1].cumsum()] + across + np.r_[late[:0:-1].cumsum()[::-1], 0]
    best = np.flatnonzero(faults == faults.min())
    # With rows a day apart, either offset will do.
    either = faults.min() == 0 and not np.isnan(old[[0, -1]]).all()
    return int(best[-1]) if np.isfinite(faults.min()) and (len(best) == 1 or either) else None


def _faults(steps: np.ndarray) -> np.ndarray:
    """A gap is likelier than a stamp that repeats, and time never goes back."""
    return np.select([steps < 0, steps < 0.5, steps >= 1.5], [np.inf, 2, 1], 0)
