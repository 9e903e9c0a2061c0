"""Local time, and the clock columns that follow from it."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo

import numpy as np

from revive.task import ClockKind

DAY = 86_400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_HOUR = "hours since local midnight, so 06:30 is 6.5"
FORMULAS: dict[ClockKind, str] = {
    "sine": f"sin(2 * pi * h / 24), where h is the {_HOUR}",
    "cosine": f"cos(2 * pi * h / 24), where h is the {_HOUR}",
    "hour": f"the {_HOUR}",
    "weekday": "the local day of the week, from 0 on Monday to 6 on Sunday",
    "holiday": "1 if the local date is one of the holidays, else 0",
    "workday": "1 from Monday to Friday unless the local date is one of the holidays, else 0",
}
"""`clock_column` in words."""


def clock_column(kind: ClockKind, stamps: np.ndarray, zone: tzinfo | None, holidays: Sequence[date]) -> np.ndarray:
    local = stamps if zone is None else stamps + utc_offsets(stamps, zone)
    if kind in ("sine", "cosine", "hour"):
        share = local % DAY / DAY
        return 24 * share if kind == "hour" else (np.sin if kind == "sine" else np.cos)(2 * np.pi * share)
    days = local.round(3) // DAY  # the stamp of a masked row is interpolated, and may fall just short of midnight
    weekday = (days + EPOCH.weekday()) % 7
    holiday = np.isin(days, [(day - EPOCH.date()).days for day in holidays])
    return {"weekday": weekday, "holiday": holiday, "workday": (weekday < 5) & ~holiday}[kind]


def utc_offsets(stamps: np.ndarray, zone: tzinfo) -> np.ndarray:
    """The seconds by which local time is ahead of UTC, at each of these seconds since 1970."""
    days = stamps // DAY * DAY
    offsets = _offsets(days, zone)
    changing = offsets != _offsets(days + DAY, zone)  # only these few days need a look at each minute
    offsets[changing] = _offsets(stamps[changing] // 60 * 60, zone)
    return offsets


def both_readings(local: np.ndarray, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """Local times as seconds since 1970, by the offsets before and after a change of the clocks.

    They are equal, except that the first is lower in the hour that is repeated, and higher in the one that is skipped.
    """
    days = local // DAY * DAY
    offsets = _offsets(days - DAY, zone)
    first, near = local - offsets, offsets != _offsets(days + 2 * DAY, zone)
    second, local = first.copy(), local[near]
    before, after = utc_offsets(local - DAY, zone), utc_offsets(local + DAY, zone)
    old, new = local - before, local - after
    old_holds, new_holds = utc_offsets(old, zone) == before, utc_offsets(new, zone) == after
    first[near], second[near] = np.where(new_holds & ~old_holds, new, old), np.where(old_holds & ~new_holds, old, new)
    return first, second


def _offsets(stamps: np.ndarray, zone: tzinfo) -> np.ndarray:
    runs = np.flatnonzero(np.diff(stamps, prepend=np.nan) != 0)
    distinct, index = np.unique(stamps[runs], return_inverse=True)
    offsets = ((EPOCH + timedelta(seconds=each)).astimezone(zone).utcoffset() for each in distinct.tolist())
    return np.array([(offset or timedelta()).total_seconds() for offset in offsets])[index].repeat(
        np.diff(runs, append=len(stamps))
    )
