"""The given tables, read whole and grouped by their columns, each group with its time column."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from revive.errors import ReviveError, suggest
from revive.logs.tables.cells import Cells, Chunks, as_text
from revive.logs.tables.dialects import guess_decimal, guess_header
from revive.logs.tables.formats import reader_for
from revive.logs.tables.readers import Header, RawTable, Reader
from revive.logs.tables.timed_table import TimedTable
from revive.logs.tables.timeline import usual_step
from revive.logs.tables.timestamps import AmbiguousDates, read_timestamps
from revive.task import Dialect, folded, shorten, without_unit

DATE = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- /][^\W\d]{3,9}[- /]\d{2,4}|[^\W\d]{3,9} \d\d?,? \d{4})(?![.\d]).*"
)
CLOCK = re.compile(r"(\d+ days?,? )?\d+:\d\d?(:[\d.,]+)?( ?[AaPp][Mm])?")

_TIME_WORDS = {"t", "time", "timestamp", "elapsed", "sec", "secs", "seconds", "minutes", "hours", "zeit", "temps"}
_UNITS = {"ms": 1e-3, "min": 60.0, "minutes": 60.0, "h": 3600.0, "hours": 3600.0, "hr": 3600.0, "days": 86_400.0}
_EPISODE = re.compile(r"(episode|batch|run|trial|experiment|trajectory|traj)(_?(id|no|nr|number))?")


@dataclass(eq=False)
class Export:
    """Tables with the same columns."""

    dialect: Dialect
    episode: str | None
    tables: list[TimedTable]

    @property
    def names(self) -> list[str]:
        return [name for name in self.tables[0].raw.columns if name not in (*self.dialect.time, self.episode)]

    @property
    def period(self) -> float | None:
        """The usual step, rounded by up to 1%: 1 s, not 1.0015 s."""
        if not self.dialect.time:
            return None
        step = usual_step(np.concatenate([np.append(table.seconds, np.nan) for table in self.tables]))
        if step is None:
            return None
        plain = [round(step / unit) * unit for unit in (3600, 60)] + [float(f"{step:.{n}g}") for n in (1, 2, 3)]
        return float(next(each for each in plain if abs(each / step - 1) <= 0.01))

    @property
    def repeats_stamps(self) -> bool:
        """Whether a table has several rows for most of its dates, and no episode column to tell them apart."""
        dated = [] if self.episode else [each.seconds for each in self.tables if each.dated]
        return any(len(np.unique(seconds)) < 0.6 * len(seconds) for seconds in dated)

    def cells(self, name: str) -> tuple[Cells, np.ndarray]:
        """The column over all tables, and its usable rows in the order of time."""
        offsets = np.cumsum([0, *(len(each.raw.lines) for each in self.tables)])
        chunks = [chunk for each in self.tables for chunk in each.raw.columns[name]]
        order = [each.order + offset for each, offset in zip(self.tables, offsets, strict=False)]
        return Cells(chunks, self.dialect), np.concatenate(order)

    def locate(self, row: int) -> str:
        for each in self.tables:
            if row < len(each.raw.lines):
                break
            row -= len(each.raw.lines)
        return f"{each.name}, line {each.raw.lines[row]}"


def read_exports(
    sources: Sequence[tuple[str, Any]], given: Dialect, flags: Mapping[str, Any], ignored: Collection[str]
) -> list[Export]:
    """One export for each group of tables that share most columns, the most finely sampled first.

    `flags` holds what the user set, so that no guess overrules it.
    """
    groups: dict[frozenset[str], dict[Reader, Header]] = {}
    for reader in (reader_for(*source) for source in sources):
        with reader.explaining_errors(given):
            header = guess_header(reader, given)
        names = frozenset(folded(name) for name in header.names if name)
        alike = (others for others in groups if 2 * len(names & others) > max(len(names), len(others)))
        groups.setdefault(next(alike, names), {})[reader] = header
    all_names = [name for group in groups.values() for header in group.values() for name in header.names]
    for name in ignored:
        _named(name, all_names, "--ignore", needed=True)
    exports = [_read_group(group, flags, ignored, alone=len(groups) == 1) for group in groups.values()]
    return sorted(exports, key=lambda export: (export.period or 0, -len(export.names)))


def _read_group(group: dict[Reader, Header], flags: Mapping[str, Any], ignored: Collection[str], alone: bool) -> Export:
    first, header = next(iter(group.items()))
    dialect = header.dialect
    if flags.get("decimal") is None and flags.get("thousands") is None and dialect.sheet is None:
        cells = [cell for each in group.values() for row in each.sample for cell in row]
        dialect = guess_decimal(dialect, cells, first.name, "Say which with --decimal or --thousands.")
    everywhere = set.intersection(*(set(map(folded, each.names)) for each in group.values()))
    spellings = {name: _spellings(name) for name in header.names if folded(name) in everywhere}
    names = [name for name in spellings if name and not spellings[name] & set(map(folded, ignored))]
    time = [_named(name, names, "--time", alone) for name in dialect.time]
    episode = _named(flags["episode"], names, "--episode", alone) if flags.get("episode") else _episode_column(names)
    tables = []
    for reader, own in group.items():
        own = replace(own, dialect=replace(own.dialect, decimal=dialect.decimal))
        tables.append(reader.read(own, own.positions(names, reader.name), [name for name in (*time, episode) if name]))
        tables[-1].unused = [name for name in tables[-1].unused if folded(name) not in everywhere]
    dialect = replace(dialect, time=tuple(filter(None, time)) or _guess_time_columns(tables[0]))
    dialect = _guess_order_or_unit(dialect, tables, flags)
    for table in tables:
        table.dialect = dialect
    timed = [TimedTable.of(table, episode) for table in tables]
    return Export(dialect, episode, sorted(timed, key=lambda each: each.seconds[0]) if timed[0].dated else timed)


def _spellings(name: str) -> set[str]:
    return {folded(name), folded(shorten(name)), folded(without_unit(name))}


def _named(name: str, names: Sequence[str], flag: str, needed: bool) -> str | None:
    found = next((each for each in names if folded(name) in _spellings(each)), None)
    if found is None and needed:
        raise ReviveError(f"{flag}: no column is called {name!r}. {suggest(name, dict.fromkeys(names))}")
    return found


def _episode_column(names: Sequence[str]) -> str | None:
    return next((name for name in names if _EPISODE.fullmatch(shorten(name))), None)


def _guess_time_columns(table: RawTable) -> tuple[str, ...]:
    starts = {name: _first_cells(chunks) for name, chunks in table.columns.items()}
    dates, clocks = ([name for name in starts if mostly(pattern, starts[name])] for pattern in (DATE, CLOCK))
    if dates:
        date = max(dates, key=lambda name: len(set(starts[name])))
        return (date, clocks[0]) if clocks and len(set(starts[clocks[0]])) > len(set(starts[date])) else (date,)
    for name in table.columns:
        if _TIME_WORDS.intersection(shorten(name).split("_")) and name not in clocks:
            if str(table.columns[name][0].type).startswith("duration"):
                return (name,)
            steps = np.diff(Cells(table.columns[name][:1], table.dialect).numbers[:1000])
            if len(steps) and max(np.mean(steps > 0), np.mean(steps < 0)) > 0.75 and _is_even(steps):
                return (name,)
    return tuple(clocks[:1])


def _is_even(steps: np.ndarray) -> bool:
    """Whether most steps are of one size. This tells time from a rising temperature that is also called T."""
    with np.errstate(all="ignore"):
        return bool(np.mean(np.abs(steps / np.nanmedian(steps) - 1) < 0.4) > 0.75)


def _first_cells(chunks: Chunks) -> list[str]:
    with contextlib.suppress(ValueError, NotImplementedError):
        return [cell for cell in as_text([chunks[0][:200]]).to_pylist() if cell]
    return []


def mostly(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell[:60])) for cell in cells) > len(cells)


def _guess_order_or_unit(dialect: Dialect, tables: Sequence[RawTable], flags: Mapping[str, Any]) -> Dialect:
    """Adds the date order, or the unit of elapsed time. One file that shows the order settles it for all."""
    if not dialect.time or dialect.date_order:
        return dialect
    ambiguity = None
    for table in tables:
        where = f"{table.name}, column {dialect.time[0]!r}"
        try:
            stamps = read_timestamps([table.columns[name] for name in dialect.time], dialect, where)
        except AmbiguousDates as error:
            ambiguity = ambiguity or error
            continue
        if not stamps.dated and flags.get("time_unit") is None:
            is_text = mostly(CLOCK, _first_cells(table.columns[dialect.time[0]]))
            return dialect if is_text else _guess_unit(dialect, stamps.seconds[np.isfinite(stamps.seconds)], where)
        if stamps.order:
            return replace(dialect, date_order=stamps.order)
    if ambiguity:
        raise ambiguity
    return dialect


def _guess_unit(dialect: Dialect, numbers: np.ndarray, where: str) -> Dialect:
    """A column of numbers holds seconds, unless its name gives a unit or its size shows a date."""
    units = [_UNITS[word] for word in shorten(dialect.time[0], keep_unit=True).split("_") if word in _UNITS]
    usual, step = np.median(numbers) if len(numbers) else 0, usual_step(numbers) or 1
    for unit in (1.0, 1e-3):
        if 1e9 < usual * unit < 3e9:
            return replace(dialect, time_format="unix", time_unit=unit)
    if not units and 30_000 < usual < 60_000 and step < 0.5:
        raise ReviveError(
            f"{where}: {numbers[0]:.10g} could be a spreadsheet's date, or elapsed seconds. "
            "Say which with --time-format spreadsheet or --time-unit 1s."
        )
    return replace(dialect, time_unit=units[0] if units else 1.0)
