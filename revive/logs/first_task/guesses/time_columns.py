"""Which columns hold time, and how it is written."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa

from revive.errors import ReviveError
from revive.logs.tables.cells import Cells, Chunks, as_text
from revive.logs.tables.dialects import CLOCK, DATE, mostly
from revive.logs.tables.readers import RawTable
from revive.logs.tables.times.timeline import usual_step
from revive.logs.tables.times.timestamps import AmbiguousDates, read_timestamps
from revive.task import Dialect, Layout, folded, shorten

_PLAINLY_TIME = {"time", "timestamp", "elapsed", "sec", "secs", "seconds", "minutes", "hours", "zeit"}
_TIME_WORDS = _PLAINLY_TIME | {"t", "temps"}
_DATE_WORDS = _TIME_WORDS | {"date", "datetime", "datum", "ts", "epoch", "unix", "stamp", "zeitstempel"}
_UNITS = {"ms": 1e-3, "min": 60.0, "minutes": 60.0, "h": 3600.0, "hours": 3600.0, "hr": 3600.0, "days": 86_400.0}
_UNITS |= {"us": 1e-6, "ns": 1e-9}
_DIGITS = {14: "%Y%m%d%H%M%S", 12: "%Y%m%d%H%M", 10: "%Y%m%d%H", 8: "%Y%m%d"}
_SAMPLE = 200


def guess_time_columns(table: RawTable) -> tuple[str, ...]:
    samples = {name: some_cells(chunks) for name, chunks in table.columns.items()}
    dates, clocks = ([name for name in samples if mostly(pattern, samples[name])] for pattern in (DATE, CLOCK))
    if dates:
        date = max(dates, key=lambda name: len(set(samples[name])))
        return (date, clocks[0]) if clocks and len(set(samples[clocks[0]])) > len(set(samples[date])) else (date,)
    counting = (name for name in table.columns if name not in clocks and _counts_time(name, table))
    return next(((name,) for name in counting), tuple(clocks[:1]))


def names_time(name: str) -> bool:
    return set(shorten(name).split("_")) <= _DATE_WORDS - {"t", "temps"}


def _counts_time(name: str, table: RawTable) -> bool:
    words = set(shorten(name).split("_"))
    if not words & _DATE_WORDS:
        return False
    if pa.types.is_duration(table.columns[name][0].type):
        return bool(words & _TIME_WORDS)
    numbers = Cells(table.columns[name][:1], table.dialect).numbers[:100_000]
    numbers = numbers[~np.isnan(numbers)]
    steps = np.diff(numbers)[np.diff(numbers) != 0][:1000]
    if not len(steps) or max(np.mean(steps > 0), np.mean(steps < 0)) <= 0.75:
        return False
    if _as_date(table.dialect, numbers) or words <= _PLAINLY_TIME:
        return True
    # Most steps must be of one size. This tells time from a rising temperature that is also called T.
    return bool(words & _TIME_WORDS and np.mean(np.abs(steps / np.median(np.abs(steps)) - np.sign(steps)) < 0.4) > 0.75)


def some_cells(chunks: Chunks) -> list[str]:
    """The first cells, and some from further down, since the tags of a long table share their first stamp."""
    with contextlib.suppress(ValueError, NotImplementedError):
        rows = np.linspace(0, len(chunks[0]) - 1, min(len(chunks[0]), _SAMPLE)).astype(np.int64)
        sample = chunks[0].take(np.union1d(rows, np.arange(len(rows))))
        return [cell for cell in as_text([sample]).to_pylist() if cell]
    return []


def own_time_columns(table: RawTable, zone: tzinfo | None) -> dict[str, tuple[str, ...]]:
    """For a table with a time column for each tag, the time of every other column. Otherwise it is empty."""
    names, times = list(table.columns), _times_in(table)
    spans = {name: time for time in times for name in time}
    values = [name for name in names if name not in spans]
    if len(times) < 2 or not values:
        return {}
    named = {_stem(time[0]): time for time in times}
    own, latest = {}, None
    # Each time column stands before its tags, unless the table begins with a tag and ends with a time.
    for name in names[:: -1 if names[0] in values and names[-1] in spans else 1]:
        latest = spans.get(name, latest)
        if name in values:
            own[name] = named.get(_stem(name), latest or times[0])
    used = list(dict.fromkeys(own.values()))
    stems, headers = set(map(_stem, values)), {re.sub(r"[.: ]*\d+$", "", time[0]) for time in used}
    # One tag may go by a plain 'Time', beside others that are named after theirs.
    by_name = len(headers) == 1 or sum(_stem(time[0]) not in stems for time in used) <= (
        1 if _stem(used[0][0]) == "" else 0
    )
    in_pairs = names[0] in spans or names[-1] in spans
    return own if len(used) > 1 and (by_name or in_pairs) and _keep_own_times(table, used, by_name, zone) else {}


def _times_in(table: RawTable) -> list[tuple[str, ...]]:
    times: list[tuple[str, ...]] = []
    names = list(table.columns)
    for before, name in zip(["", *names], names, strict=False):
        cells = some_cells(table.columns[name])
        if mostly(CLOCK, cells) and times[-1:] == [(before,)] and mostly(DATE, some_cells(table.columns[before])):
            times[-1] = (before, name)
        elif mostly(DATE, cells) or mostly(CLOCK, cells) or _counts_time(name, table):
            times.append((name,))
    return times


def _stem(name: str) -> str:
    """The tag in a name such as 'Valve time'. It is empty for 'Timestamp.1'."""
    words = shorten(re.sub(r"^Unnamed: \d+$", "time", name)).split("_")
    rest = [word for word in words if word not in _DATE_WORDS - {"t"} and word != "value"]
    return "" if len(rest) < len(words) and all(map(str.isdigit, rest)) else folded("".join(rest))


def _keep_own_times(table: RawTable, times: list[tuple[str, ...]], by_name: bool, zone: tzinfo | None) -> bool:
    """False if the further columns repeat the first, in another zone perhaps, or tell of something else."""
    (first, dated), *others = (_rough_stamps(table, time, zone) for time in times)
    step, differ = usual_step(first) or 1.0, False
    for seconds, own_dated in others:
        known = seconds[~np.isnan(seconds)]
        if own_dated != dated or not (dated or by_name) or not (by_name or len(np.unique(known)) > 0.9 * len(known)):
            return False
        apart, blank = seconds - first, np.isnan(seconds) != np.isnan(first)
        apart = apart[~np.isnan(apart)]
        if by_name:
            differ |= bool((np.abs(apart) > 0.1 * step).any() or blank.sum() > 3)
        else:  # the time at which a row ended, or was stored, keeps pace with the first
            is_shorter = blank.sum() > 3 and blank[-blank.sum() :].all()
            spread = np.ptp(np.quantile(apart, [0.1, 0.9])) if len(apart) else 0
            differ |= bool(is_shorter or (spread > 3 * step and spread != 3600))
    return differ


def _rough_stamps(table: RawTable, time: tuple[str, ...], zone: tzinfo | None) -> tuple[np.ndarray, bool]:
    """In some order of day and month, if the cells leave that open."""
    columns, where = [table.columns[name] for name in time], f"{table.name}, column {time[0]!r}"
    try:
        stamps = read_timestamps(columns, table.dialect, where, zone)
    except AmbiguousDates:
        stamps = read_timestamps(columns, replace(table.dialect, date_order="dmy"), where, zone)
    return stamps.seconds, stamps.dated


def guess_order_or_unit(dialect: Dialect, tables: Sequence[RawTable], layout: Layout, has_unit: bool) -> Dialect:
    """Adds the date order, or how numbers stand for time. One file that shows the order settles it for all."""
    if not dialect.time or dialect.date_order:
        return dialect
    ambiguity = None
    for table, time in (
        (table, time) for time in dict.fromkeys([dialect.time, *layout.times.values()]) for table in tables
    ):
        where = f"{table.name}, column {time[0]!r}"
        try:
            stamps = read_timestamps([table.columns[name] for name in time], dialect, where, layout.zone)
        except AmbiguousDates as error:
            ambiguity = ambiguity or error
            continue
        if not stamps.dated and not has_unit:
            chunks = table.columns[time[0]]
            if mostly(CLOCK, some_cells(chunks)) or pa.types.is_duration(chunks[0].type):
                return dialect
            return _guess_unit(dialect, stamps.seconds[np.isfinite(stamps.seconds)], where)
        if stamps.order:
            return replace(dialect, date_order=stamps.order)
    if ambiguity:
        raise ambiguity
    return dialect


def _guess_unit(dialect: Dialect, numbers: np.ndarray, where: str) -> Dialect:
    """A column of numbers holds seconds, unless its name gives a unit or its size shows a date."""
    units = [_UNITS[word] for word in shorten(dialect.time[0], keep_unit=True).split("_") if word in _UNITS]
    usual, step = np.median(numbers) if len(numbers) else 0, usual_step(numbers) or 1
    # A clock that counts microseconds from zero is soon as large as Unix time.
    if (dated := _as_date(dialect, numbers)) and not (units and usual * units[0] < 1e9 and units[0] < 1e-3):
        return dated
    if not units and 30_000 < usual < 60_000 and step < 0.5:
        raise ReviveError(
            f"{where}: {numbers[0]:.10g} could be a spreadsheet's date, or elapsed seconds. "
            "Say which with --time-format spreadsheet or --time-unit 1s."
        )
    return replace(dialect, time_unit=units[0] if units else 1.0)


def _as_date(dialect: Dialect, numbers: np.ndarray) -> Dialect | None:
    """The dialect in which the numbers are dates: as digits such as 20240313000500, or as Unix time."""
    usual = np.median(numbers) if len(numbers) else 0
    digits = f"{usual:.0f}"
    if len(digits) in _DIGITS and "1970" <= digits[:4] < "2100" and (numbers == numbers.round()).all():
        sample = [f"{each:.0f}" for each in np.append(numbers[:_SAMPLE], numbers[:: len(numbers) // _SAMPLE + 1])]
        if pd.to_datetime(sample, format=_DIGITS[len(digits)], errors="coerce").notna().mean() > 0.95:
            return replace(dialect, time_format=_DIGITS[len(digits)])
    unit = next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if 1e9 < usual * unit < 3e9), None)
    return replace(dialect, time_format="unix", time_unit=unit) if unit else None
