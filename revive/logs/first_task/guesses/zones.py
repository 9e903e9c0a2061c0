"""The plant's time zone, as far as the stamps' own offsets show it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa

from revive.logs.calendar import utc_offsets
from revive.logs.tables.cells import as_text
from revive.logs.tables.readers import RawTable
from revive.logs.tables.times.timestamps import read_timestamps

_OFFSET = re.compile(r".*:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])? ?(?:([-+])(\d\d):?(\d\d)?|Z|UTC)")
_SAMPLE = 2000
# Many zones keep the same clock. These are tried first, as most users will know them.
_WELL_KNOWN = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
)

Offsets = dict[float | str, float]
"""The offset in seconds at some instants. A table that stores its zone's name has that as a key."""


def offsets_in(table: RawTable) -> Offsets:
    if not table.dialect.time:
        return {}
    columns = [table.columns[name] for name in table.dialect.time]
    if pa.types.is_timestamp(kind := columns[0][0].type):
        return {kind.tz: 0} if kind.tz else {}
    rows = np.linspace(0, len(table.lines) - 1, min(len(table.lines), _SAMPLE)).astype(np.int64)
    texts = [as_text(chunks).take(rows) for chunks in columns]
    found = [_OFFSET.fullmatch(cell[:100]) if cell else None for cell in texts[-1].to_pylist()]
    if not any(found):
        return {}
    marked = pa.array([match is not None for match in found])
    dialect = replace(table.dialect, date_order=table.dialect.date_order or "ymd")
    seconds = read_timestamps([text.filter(marked).chunks for text in texts], dialect, table.name).seconds
    signs = (match.groups("0") for match in found if match)
    offsets = [(-1 if sign == "-" else 1) * (3600.0 * int(hours) + 60 * int(minutes)) for sign, hours, minutes in signs]
    return {instant: offset for instant, offset in zip(seconds.tolist(), offsets, strict=True) if not np.isnan(instant)}


def guess_zone(tables: Sequence[Offsets]) -> tuple[str | None, str]:
    """The zone, if the tables name it or their offsets show it, and what to tell the user."""
    ask = "If the plant keeps another time, give its zone with --zone, such as Europe/Berlin."
    for name in (key for offsets in tables for key in offsets if isinstance(key, str)):
        if name in available_timezones() and "UTC" not in name:
            return name, f"The zone is {name}, as the table says."
        if re.fullmatch(r"[-+]\d\d:\d\d", name) and name[1:] != "00:00":
            return f"UTC{name}", f"The zone is UTC{name}, as the table says. {ask}"
    pairs = [(key, offset) for offsets in tables if any(offsets.values()) for key, offset in offsets.items()]
    if not pairs:
        return None, ""
    instants, offsets = np.array(pairs, np.float64).T
    if len(set(offsets)) == 1:
        name = str(timezone(timedelta(seconds=offsets[0])))
        return (
            name,
            f"The zone is {name}, as in the stamps. If the plant has summer time, give --zone, as in Europe/Berlin.",
        )
    # The first and last stamp of each offset, and a few between, are enough to try hundreds of zones on.
    order = np.argsort(instants)
    changes = np.flatnonzero(np.diff(offsets[order]))[:100]
    rows = order[np.unique(np.r_[changes, changes + 1, np.linspace(0, len(order) - 1, 20).astype(np.int64)])]
    for name in (*_WELL_KNOWN, *sorted(each for each in available_timezones() if "/" in each)):
        if np.array_equal(utc_offsets(instants[rows], ZoneInfo(name)), offsets[rows]):
            return name, f"The zone is {name}, whose clocks change as the stamps' offsets do. --zone names another."
    return None, ""
