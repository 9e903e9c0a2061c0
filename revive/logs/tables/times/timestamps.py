"""A table's time column as seconds. pyarrow parses ISO dates, and pandas all others."""

import contextlib
import re
from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from revive.errors import ReviveError
from revive.logs.tables.cells import Cells, Chunks, as_text
from revive.logs.tables.dialects import guess_time_format
from revive.logs.tables.times.zone_names import named_offsets, names_zones, without_names
from revive.task import DATE_ORDERS, EPOCHS, Dialect

_MAX_FORMATS = 6
_MAX_EXAMPLES = 30
_SPREADSHEET_DAYS_TO_1970 = 25_569
_ELAPSED = r"^(\d+ days?,? )?\d+:\d\d:\d\d([.,]\d+)?$"


@dataclass(frozen=True, eq=False)
class Timestamps:
    seconds: np.ndarray
    """NaN where there is no readable stamp."""
    dated: bool
    """Whether the seconds count from 1970-01-01. Otherwise they are elapsed time."""
    order: str | None = None
    """The date order that the text showed, if only one fits."""
    absolute: np.ndarray | bool = False
    """Which stamps have a UTC offset, or are Unix time. The others are what a clock at the plant showed."""

    def at(self, rows: np.ndarray) -> "Timestamps":
        absolute = np.broadcast_to(self.absolute, self.seconds.shape)[rows]
        return replace(self, seconds=self.seconds[rows], absolute=absolute)


class AmbiguousDates(ReviveError):
    """The dates can be read in more than one order of day, month and year."""


def read_timestamps(columns: list[Chunks], dialect: Dialect, where: str, zone: tzinfo | None = None) -> Timestamps:
    kind = columns[0][0].type
    if len(columns) == 1 and (pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind)):
        absolute = pa.types.is_timestamp(kind) and kind.tz is not None
        return Timestamps(_seconds(pa.chunked_array(columns[0])), not pa.types.is_duration(kind), absolute=absolute)
    if dialect.time_format in EPOCHS:
        numbers = Cells(columns[0], dialect).numbers
        if dialect.time_format == "unix":
            return Timestamps(numbers * dialect.time_unit, dated=True, absolute=True)
        return Timestamps(((numbers - _SPREADSHEET_DAYS_TO_1970) * 86_400).round(3), dated=True)
    if len(columns) == 1 and not dialect.time_format and _starts_with_numbers(columns[0], dialect):
        return Timestamps(Cells(columns[0], dialect).numbers * dialect.time_unit, dated=False)
    text = as_text([_whole(chunk) for chunk in columns[0]])
    if len(columns) == 2:
        day = pc.replace_substring_regex(text, r"[T ]00:00:00(\.0+)?$", "")  # a spreadsheet's date has a time too
        text = pc.binary_join_element_wise(day, as_text(columns[1]), " ")
    pattern = dialect.time_format
    if (not pattern or (zone and pattern.endswith(" %Z"))) and names_zones(text):
        text, codes, names = without_names(text)
        local = _parse_text(text, replace(dialect, time_format=pattern and pattern.removesuffix(" %Z")), where)
        offsets = named_offsets(local.seconds, codes, names, zone, where)
        absolute = local.absolute | ~np.isnan(offsets)
        return replace(local, seconds=local.seconds - np.nan_to_num(offsets), absolute=absolute)
    return _parse_text(text, dialect, where)


def _whole(chunk: pa.Array) -> pa.Array:
    """Stamps such as 20240313000500 may have been read as floats, whose text has an exponent."""
    with contextlib.suppress(pa.ArrowInvalid):
        return chunk.cast(pa.int64()) if pa.types.is_floating(chunk.type) else chunk
    return chunk


def _parse_text(text: pa.ChunkedArray, dialect: Dialect, where: str) -> Timestamps:
    if dialect.time_format:
        try:
            seconds = _parse_with_format(text, dialect.time_format)
            return Timestamps(seconds, dated=True, absolute=_has_offset(dialect.time_format))
        except (ValueError, re.error) as error:
            raise ReviveError(f"{where}: `time_format` is not a valid pattern ({error}). Correct it.") from None
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:100].cast(kind)  # a cast that fails still goes through every cell
            return Timestamps(_seconds(text.cast(kind)), dated=True, absolute=kind.tz is not None)
    if pc.any(pc.match_substring_regex(text[:100], _ELAPSED)).as_py():
        text = pc.replace_substring(pc.if_else(pc.match_substring_regex(text, _ELAPSED), text, None), ",", ".")
        return Timestamps(pd.to_timedelta(text.to_pandas(), errors="coerce").dt.total_seconds().to_numpy(), dated=False)
    # In a long table many rows share a stamp, and pandas is slow.
    codes, distinct = _distinct(text)
    return _parse_dates(distinct, dialect, where).at(codes)


def _distinct(text: pa.ChunkedArray) -> tuple[np.ndarray, pa.ChunkedArray]:
    """Each cell as an index in the texts of the column's runs."""
    begins = np.append(True, pc.not_equal(text[1:], text[:-1]).fill_null(True).to_numpy())
    return begins.cumsum() - 1, text if begins.all() else text.filter(begins)


def _starts_with_numbers(chunks: Chunks, dialect: Dialect) -> bool:
    start = Cells([chunks[0].drop_null()[:100]], dialect)
    return bool(2 * np.isfinite(start.numbers).sum() > len(start.numbers))


def _seconds(times: pa.ChunkedArray) -> np.ndarray:
    array = times.to_numpy()
    return (array - np.datetime64(0, "s") if array.dtype.kind == "M" else array) / np.timedelta64(1, "s")


def _parse_dates(text: pa.ChunkedArray, dialect: Dialect, where: str) -> Timestamps:
    if dialect.date_order:
        return _parse_in_order(text, dialect.date_order)
    parsed = {order: _parse_in_order(text, order) for order in DATE_ORDERS}
    readings = {order: stamps.seconds for order, stamps in parsed.items()}
    counts = {order: np.isfinite(seconds).sum() for order, seconds in readings.items()}
    order, *tied = (order for order in readings if counts[order] == max(counts.values()))
    conflicts = [each for each in tied if not np.array_equal(readings[each], readings[order], equal_nan=True)]
    if conflicts:
        example = text[int(np.argmax(np.abs(readings[order] - readings[conflicts[0]]) > 0))].as_py()
        raise AmbiguousDates(
            f"{where}: {example!r} could be {' or '.join([order, *conflicts])} (day, month, year). Say which with "
            "`revive init --date-order`, or as `date_order` in the task file's `data` section."
        )
    # 3/3/2024 reads alike in two orders, so it does not settle the order for other files.
    return replace(parsed[order], order=None if tied else order)


def _parse_in_order(text: pa.ChunkedArray, order: str) -> Timestamps:
    """A column may mix formats, as when midnight has no time, so the first unread cell supplies the next format."""
    seconds, unread = np.full(len(text), np.nan), pc.is_valid(text).to_numpy().copy()
    absolute, used = np.zeros(len(text), bool), set[str]()
    for _ in range(_MAX_EXAMPLES):
        if not unread.any() or len(used) == _MAX_FORMATS:
            break
        first = int(unread.argmax())
        pattern = guess_time_format(text[first].as_py()[:100], order)
        if pattern and pattern not in used:
            used.add(pattern)
            seconds[unread] = _parse_with_format(text.filter(unread), pattern)
            absolute[unread] = _has_offset(pattern)
            unread &= np.isnan(seconds)
        unread &= pc.not_equal(text, text[first]).fill_null(False).to_numpy()
    return Timestamps(seconds, True, order, absolute)


def _has_offset(pattern: str) -> bool:
    return bool(re.search(r"%z|Z$|%Z|UTC|GMT|\+00:?00$", pattern))


def _parse_with_format(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    times = pd.to_datetime(text.to_pandas(), format=pattern, errors="coerce", utc=True)
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
