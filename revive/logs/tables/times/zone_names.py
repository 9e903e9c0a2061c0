"""Stamps that end in the short name of a zone, such as CEST. Only the plant's zone says what such a name means."""

import re
from datetime import datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from revive.errors import ReviveError
from revive.logs.calendar import DAY, EPOCH
from revive.logs.tables.cells import coded

_NAMED = r"^(?P<stamp>.*:\d\d(?:[.,]\d+)?(?: ?[AP]M)?) \(?(?P<name>[A-Z]{3,5})\)?$"
_UNIVERSAL = ("UTC", "GMT")
_GERMAN = {"MEZ": "CET", "MESZ": "CEST"}


def names_zones(text: pa.ChunkedArray) -> bool:
    """Whether the first or last stamps end in a name. UTC alone is part of the common spellings."""
    ends = [*text[:100].to_pylist(), *text[max(0, len(text) - 100) :].to_pylist()]
    matches = (re.fullmatch(_NAMED, cell[:100]) for cell in ends if cell)
    return any(match and match["name"] != "UTC" for match in matches)


def without_names(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray, list[str]]:
    """The bare stamps, and each one's name as an index in a list. A stamp with none has the name ''."""
    parts = pc.extract_regex(text, _NAMED)
    return pc.coalesce(pc.struct_field(parts, "stamp"), text), *coded(pc.struct_field(parts, "name").chunks)


def named_offsets(
    local: np.ndarray, codes: np.ndarray, names: list[str], zone: tzinfo | None, where: str
) -> np.ndarray:
    """The seconds by which each stamp is ahead of UTC, or NaN if it has no name."""
    offsets = np.full(len(local), np.nan)
    regional = [name for name in names if name and name not in _UNIVERSAL]
    for code, name in enumerate(names):
        rows = np.flatnonzero((codes == code) & ~np.isnan(local))
        if name in _UNIVERSAL:
            offsets[rows] = 0
        elif name and len(rows):
            offsets[rows] = _offset(name, float(np.median(local[rows])), zone, len(regional) == 1, where)
    return offsets


def _offset(name: str, stamp: float, zone: tzinfo | None, alone: bool, where: str) -> float:
    fix = "with `revive init --zone`, or as `zone` in the task file's `data` section"
    if zone is None:
        raise ReviveError(
            f"{where}: its stamps end in {name}, and such names mean different times in different countries. "
            f"Give the plant's time zone, such as Europe/Berlin or America/Chicago, {fix}."
        )
    moments: list[datetime] = [
        (EPOCH + timedelta(seconds=stamp + days * DAY)).astimezone(zone) for days in (-180, -90, 90, 180, 0)
    ]
    known = {str(each.tzname()): (each.utcoffset() or timedelta()).total_seconds() for each in moments}
    if (english := _GERMAN.get(name, name)) in known:
        return known[english]
    if alone and len(known) == 1 and not min(known).isalpha():  # such as Asia/Singapore, which is listed as +08
        return min(known.values())
    raise ReviveError(
        f"{where}: its stamps end in {name}, but the times of {zone} are called {' and '.join(sorted(known))}. "
        f"Give the zone that {name} belongs to, or its offset as in UTC+08:00, {fix}."
    )
