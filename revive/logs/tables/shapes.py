"""Long tables, and tables with a time column for each tag, taken apart into tables with one time column each."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from revive.errors import ReviveError
from revive.logs.calendar import both_readings
from revive.logs.tables.cells import Chunks, coded, has_text, numbers_or_text, one_type
from revive.logs.tables.dialects import MAX_COLUMNS
from revive.logs.tables.readers import RawTable
from revive.logs.tables.timed_table import TimedTable, by_label, episodes_of, stamps_of
from revive.logs.tables.times.timestamps import Timestamps
from revive.task import Dialect, Layout, folded

_SLIGHT_DISORDER = 300  # seconds

Choice = Callable[[list[str]], Mapping[str, int]]
"""From a long table's tags to the wanted ones: the name under which each is wanted, and its place in the list."""


@dataclass(eq=False)
class SplitTable:
    """One file, whatever its shape."""

    raw: RawTable
    """With a column for each signal that it holds, and the file's findings."""
    parts: dict[str, TimedTable]
    """The part that holds each signal."""
    stamps: dict[str | None, np.ndarray]
    """The distinct times at which anything was logged, by episode. The key is None without an episode column."""
    dated: bool

    @property
    def name(self) -> str:
        return self.raw.name

    @property
    def tables(self) -> list[TimedTable]:
        return list(dict.fromkeys(self.parts.values()))

    @property
    def start(self) -> float:
        return min((float(seconds[0]) for seconds in self.stamps.values()), default=np.inf)


def split_wide(table: RawTable, names: Collection[str], layout: Layout, uneven: bool) -> SplitTable:
    """`names` are the table's signals. Those with a time column of their own go into parts of their own."""
    by_tag = any(name in table.columns for time in layout.times.values() for name in time)
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in names:
        if by_tag and name not in layout.times:
            raise ReviveError(
                f"{table.name}: it has a time column for each tag, and the task does not say which is that of "
                f"{name!r}. Add it under `times` in the task file's `data` section."
            )
        groups[layout.times[name] if by_tag else table.dialect.time].append(name)
    parts: dict[str, TimedTable] = {}
    for time, members in groups.items():
        if own := _stamped_by(table, time, members, layout) if by_tag else table:
            timed = TimedTable.of(own, layout.episode, layout.zone, uneven)
            parts |= dict.fromkeys(members, replace(timed, blank_fails=by_tag))
    for name in set(names) - parts.keys():
        del table.columns[name]
    tables = list(dict.fromkeys(parts.values()))
    if len({each.dated for each in tables}) > 1:
        raise ReviveError(f"{table.name}: some time columns hold dates, and others do not. Give all the same kind.")
    stamps = _distinct([(each.seconds, each.episodes, each.labels) for each in tables], layout.episode in table.columns)
    return SplitTable(
        table, {name: parts[name] for name in names if name in parts}, stamps, any(each.dated for each in tables)
    )


def _stamped_by(table: RawTable, time: tuple[str, ...], members: list[str], layout: Layout) -> RawTable | None:
    """The lines that one time column fills, if any. Tags differ in their number of readings."""
    for name in time:
        if name not in table.columns:
            raise ReviveError(
                f"{table.name}: there is no column {name!r}, which holds the times of {members[0]!r}. "
                "Add it, or correct `times` in the task file's `data` section."
            )
    extras = [*map(layout.quality_of, members), layout.episode]
    names = dict.fromkeys([*time, *members, *(name for name in extras if name in table.columns)])
    arrays = {name: one_type(table.columns[name], table.dialect) for name in names if name}
    rows = np.flatnonzero(np.any([has_text(arrays[name]) for name in (*time, *members)], axis=0))
    if not len(rows):
        return None
    columns = {name: _piece(array.take(rows)) for name, array in arrays.items()}
    return replace(table, dialect=replace(table.dialect, time=time), columns=columns, lines=table.lines[rows])


def split_long(table: RawTable, choose: Choice, layout: Layout) -> SplitTable:
    """A part for each wanted tag. The stamps of all tags are parsed together, and all show that the logger ran."""
    dialect = table.dialect
    assert dialect.tag is not None
    stamps, episodes = stamps_of(table, layout.zone), episodes_of(table, layout.episode)
    codes, tags = _tags(table, stamps)
    for name in dialect.time:  # their text is most of the file
        table.columns.pop(name, None)
    pa.default_memory_pool().release_unused()
    if len(tags) > MAX_COLUMNS:
        raise ReviveError(f"{table.name}: it has more than the limit of {MAX_COLUMNS:,} tags. Export fewer.")
    codes = np.where(np.isnan(stamps.seconds), len(tags), codes).astype(np.uint16)  # which sort in linear time
    order, borders = np.argsort(codes, kind="stable"), np.append(0, np.bincount(codes, minlength=len(tags)).cumsum())
    tags = [tag if end > begin else "" for tag, begin, end in zip(tags, borders, borders[1:], strict=False)]
    chosen, parts = choose(tags), {}
    flags = {name for name in map(layout.quality_of, chosen) if name and name in table.columns}
    arrays = {name: one_type(table.columns.pop(name), dialect) for name in flags}
    readings = _first_filled([table.columns.pop(name) for name in dialect.value], dialect)
    direction = _direction(stamps.seconds)
    if direction < 0:
        table.report("reversed", "note", "the newest row comes first, so it is read from the bottom.")
    instants = _beyond_doubt(table, stamps, direction, layout)
    if layout.zone is not None and stamps.dated:  # the others are left to the order within their tag
        known = ~np.isnan(instants)
        stamps = replace(stamps, seconds=np.where(known, instants, stamps.seconds), absolute=known)
    for name, code in chosen.items():
        rows = order[borders[code] : borders[code + 1]][:: direction or 1]
        columns = {flag: _piece(arrays[flag].take(rows)) for flag in flags if flag == layout.quality_of(name)}
        (values,) = _piece(readings.take(rows))
        columns[name] = [numbers_or_text(values, dialect) if pa.types.is_string(values.type) else values]
        own = replace(table, columns=columns, lines=table.lines[rows])
        timed = TimedTable.ordered(own, stamps.at(rows), episodes[0][rows], episodes[1], layout.zone, uneven=True)
        parts[name] = replace(timed, blank_fails=True)
    table.columns = {name: [] for name in (*chosen, *flags, *table.columns.keys() & {layout.episode}) if name}
    taken = set(chosen.values())
    table.unused = [tag for code, tag in enumerate(tags) if tag and code not in taken]
    wanted = {folded(name): name for name in chosen}
    for tag in (tag for tag in table.unused if folded(tag) in wanted):
        text = f"the tag {tag!r} is not read. If it is {wanted[folded(tag)]!r}, spell it in one way throughout."
        table.report("similar_tag", "warning", text)
    times = [(each.seconds, each.episodes, each.labels) for each in parts.values()]
    times.append((instants, *episodes))
    return SplitTable(table, parts, _distinct(times, layout.episode in table.columns), stamps.dated)


def _tags(table: RawTable, stamps: Timestamps) -> tuple[np.ndarray, list[str]]:
    """A blank repeats the tag above only where tags head their blocks. Otherwise its line is of no tag."""
    cells = table.columns.pop(str(table.dialect.tag))
    codes, tags = coded(cells)
    blank = (codes == tags.index("")) & ~np.isnan(stamps.seconds) if "" in tags else np.zeros(1, bool)
    if blank.mean() > 0.5:
        return coded(cells, fill=True)
    if blank.any():
        table.report("fragment", "warning", "no tag is named. None of the values there is used.", table.lines[blank])
    return codes, tags


def _direction(seconds: np.ndarray) -> int:
    """1 if time nearly always goes forward from line to line, -1 if backward, and 0 if the lines are in no order."""
    steps = np.diff(seconds)
    forward, backward = np.sum(steps > 0), np.sum(steps < 0)
    return 1 if forward >= 3 * backward else -1 if backward >= 3 * forward else 0


def _first_filled(columns: list[Chunks], dialect: Dialect) -> pa.Array:
    """Some historians have a value column for each type."""
    if len(columns) == 1:
        return one_type(columns[0], dialect)
    blank = pa.array([None], pa.string())  # which makes each column text
    texts = [one_type([blank, *chunks], dialect)[1:] for chunks in columns]
    return pc.coalesce(*(pc.if_else(has_text(text), text, None) for text in texts))


def _beyond_doubt(table: RawTable, stamps: Timestamps, direction: int, layout: Layout) -> np.ndarray:
    """As instants. Where the clocks change they are NaN, unless the lines go through the repeated hour twice."""
    if layout.zone is None or not stamps.dated or np.all(stamps.absolute):
        return stamps.seconds
    local = np.flatnonzero(~np.isnan(stamps.seconds) & ~np.asarray(stamps.absolute))[:: direction or 1]
    old, new = both_readings(stamps.seconds[local], layout.zone)
    instants = stamps.seconds.copy()
    instants[local] = np.where(old == new, old, np.nan)
    doubtful = np.flatnonzero(old < new)
    if len(doubtful) and not direction:
        instants[local[doubtful]] = new[doubtful]
        text = f"an hour comes twice in {layout.zone}, and lines in no order do not show which is meant."
        table.report("repeated_hour", "warning", f"{text} The later time is taken.", table.lines[local[doubtful]])
        return instants
    for run in np.split(doubtful, np.flatnonzero(np.diff(doubtful) > 1) + 1):
        steps = np.diff(old[run])
        if len(back := np.flatnonzero(steps < -_SLIGHT_DISORDER)) == 1 and np.sum(steps < 0) <= np.sum(steps > 0):
            instants[local[run]] = np.where(np.arange(len(run)) <= back[0], old[run], new[run])
    return instants


def _distinct(sets: Sequence[tuple[np.ndarray, np.ndarray, list[str]]], labelled: bool) -> dict[str | None, np.ndarray]:
    """Each set has times, their episodes and the episodes' labels."""
    pieces: dict[str | None, list[np.ndarray]] = defaultdict(list)
    for seconds, codes, labels in sets:
        for label, rows in by_label(codes, labels).items():
            pieces[label if labelled else None].append(seconds[rows])
    distinct = {label: np.unique(np.concatenate(each)) for label, each in pieces.items()}
    return {label: each[~np.isnan(each)] for label, each in distinct.items() if not np.isnan(each[0])}


def _piece(array: pa.Array) -> Chunks:
    return [array.cast(pa.string()) if pa.types.is_large_string(array.type) else array]
