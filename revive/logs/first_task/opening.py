"""Reads the given tables whole, groups them by their columns, and guesses the shape of each group."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from revive.errors import ReviveError
from revive.logs.first_task.exports import Export
from revive.logs.first_task.guesses import long_tables, quality_columns
from revive.logs.first_task.guesses.episodes import episode_column, is_running_status, may_be_status
from revive.logs.first_task.guesses.time_columns import (
    guess_order_or_unit,
    guess_time_columns,
    names_time,
    own_time_columns,
)
from revive.logs.first_task.guesses.zones import offsets_in
from revive.logs.first_task.selection import Selection, named
from revive.logs.tables.dialects import guess_decimal, guess_header
from revive.logs.tables.formats import reader_for
from revive.logs.tables.readers import Header, RawTable, Reader
from revive.logs.tables.shapes import SplitTable, split_long, split_wide
from revive.logs.tables.timed_table import by_label
from revive.logs.tables.times.timeline import why_repeated
from revive.logs.tables.times.timestamps import read_timestamps
from revive.task import Dialect, Layout, folded


def read_exports(
    sources: Sequence[tuple[str, Any]], given: Layout, flags: Mapping[str, Any], selection: Selection
) -> list[Export]:
    """One export for each group of tables that share most columns, the most finely sampled first.

    `flags` holds what the user set, so that no guess overrules it.
    """
    groups: dict[frozenset[str], dict[Reader, Header]] = {}
    for reader in (reader_for(*source) for source in sources):
        with reader.explaining_errors(given.dialect):
            header = guess_header(reader, given.dialect)
        names = frozenset(folded(name) for name in header.names if name)
        alike = (others for others in groups if _are_alike(names, others))
        groups.setdefault(next(alike, names), {})[reader] = header
    everything = [name for group in groups.values() for header in group.values() for name in header.names if name]
    for flag, name in (
        ("tag", flags.get("tag")),
        ("quality", flags.get("quality")),
        *(("value", each) for each in flags.get("value", ())),
    ):
        if name:
            named(name, everything, f"--{flag}", needed=True)
    exports = [_Group(group, given, flags, selection, alone=len(groups) == 1).export() for group in groups.values()]
    selection.check()
    if not (exports := [export for export in exports if export.names]):
        raise ReviveError(f"{sources[0][0]}: no column is left to predict. Name one with --state.")
    return sorted(exports, key=lambda export: (export.period or 0, -len(export.names)))


def _are_alike(names: frozenset[str], others: frozenset[str]) -> bool:
    """Files of one tag each share their time and quality columns, and nothing else."""
    signals = [name for name in names & others if not (names_time(name) or quality_columns.may_be_quality(name))]
    return names == others or (bool(signals) and 2 * len(names & others) > max(len(names), len(others)))


class _Group:
    """The guesses about tables with the same columns, each of which builds on those before it."""

    def __init__(
        self, headers: dict[Reader, Header], given: Layout, flags: Mapping[str, Any], selection: Selection, alone: bool
    ) -> None:
        self.flags, self.selection = flags, selection
        self.empty, self.idle = list[str](), list[str]()
        first, header = next(iter(headers.items()))
        dialect = header.dialect
        if flags.get("decimal") is None and flags.get("thousands") is None and dialect.sheet is None:
            cells = [cell for each in headers.values() for row in each.sample for cell in row]
            dialect = guess_decimal(dialect, cells, first.name, "Say which with --decimal or --thousands.")
        everywhere = set.intersection(*(set(map(folded, each.names)) for each in headers.values()))
        selection.note(name for each in headers.values() for name in each.names if name)
        self.names = [
            name for name in header.names if name and folded(name) in everywhere and not selection.ignores(name)
        ]
        time = tuple(filter(None, (named(name, self.names, "--time", alone) for name in dialect.time)))
        episode = named(flags["episode"], self.names, "--episode", alone) if flags.get("episode") else None
        episode = episode or episode_column([name for name in self.names if not selection.has_role(name)])
        self.tag, self.quality = (
            named(flags[flag], self.names, flag, needed=False) if flag in flags else None for flag in ("tag", "quality")
        )
        self.values = tuple(
            filter(None, (named(name, self.names, "", needed=False) for name in flags.get("value", ())))
        )
        words = [name for name in (*time, episode, self.tag, *filter(long_tables.names_tags, self.names)) if name]
        self.tables: list[RawTable] = []
        for reader, own in headers.items():
            own = replace(own, dialect=replace(own.dialect, decimal=dialect.decimal))
            self.tables.append(reader.read(own, own.positions(self.names, reader.name), words))
            self.tables[-1].unused = [name for name in self.tables[-1].unused if folded(name) not in everywhere]
        self.layout = replace(given, dialect=replace(dialect, time=time), episode=episode)

    def export(self) -> Export:
        self._find_time()
        self._find_episodes()
        self._find_tags()
        offsets = {key: value for table in self.tables for key, value in offsets_in(table).items()}
        files = self._split_long() if self.layout.dialect.tag else self._split_wide()
        files = [file for file in files if file.parts]
        return Export(
            self.layout, sorted(files, key=lambda file: file.start if file.dated else 0), offsets, self.empty, self.idle
        )

    @property
    def _others(self) -> list[str]:
        """The columns that are neither time nor episode."""
        layout = self.layout
        keys = {*layout.dialect.time, layout.episode, *(name for time in layout.times.values() for name in time)}
        return [name for name in self.names if name not in keys]

    def _set(self, dialect: Dialect) -> None:
        self.layout = replace(self.layout, dialect=dialect)
        for table in self.tables:
            table.dialect = dialect

    def _find_time(self) -> None:
        dialect, first = self.layout.dialect, self.tables[0]
        if not dialect.time:
            times = own_time_columns(first, self.layout.zone)
            time = next(iter(times.values()), None) or guess_time_columns(first)
            dialect = replace(dialect, time=time)
            self.layout = replace(self.layout, times=times)
        self._set(guess_order_or_unit(dialect, self.tables, self.layout, "time_unit" in self.flags))

    def _find_episodes(self) -> None:
        name, dialect = self.layout.episode, self.layout.dialect
        if name is None or "episode" in self.flags or not may_be_status(name):
            return
        for table in self.tables:
            columns = [table.columns[time] for time in dialect.time]
            seconds = read_timestamps(columns, dialect, table.name, self.layout.zone).seconds if columns else None
            if not is_running_status(table, name, seconds):
                return
        self.layout = replace(self.layout, episode=None)

    def _find_tags(self) -> None:
        """A table is not taken for a long one if a flag gives one of its columns a role."""
        layout, others = self.layout, [name for name in self._others if name != self.quality]
        if not layout.dialect.time or layout.times or not others:
            return
        is_given = bool(self.tag or self.values)
        if not is_given and any(map(self.selection.has_role, others)):
            return
        if found := long_tables.guess_tag_and_values(self.tables, others, self.tag, self.values, layout.episode):
            self._set(replace(layout.dialect, tag=found[0], value=found[1]))

    def _with_quality(self, quality: dict[str, str]) -> Layout:
        given = self.flags.get("good")
        good = {
            name: tuple(given or quality_columns.guess_good(self.tables, name))
            for name in dict.fromkeys(quality.values())
        }
        return replace(self.layout, quality=quality, good={name: flags for name, flags in good.items() if flags})

    def _split_long(self) -> list[SplitTable]:
        dialect = self.layout.dialect
        others = [name for name in self._others if name not in (dialect.tag, *dialect.value)]
        quality = self.quality or quality_columns.quality_of_lines(self.tables, others)
        self.idle = [name for name in others if name != quality]
        self.layout = self._with_quality({"*": quality} if quality else {})

        def choose(tags: list[str]) -> dict[str, int]:
            self.selection.note(filter(None, tags))
            return {tag: code for code, tag in enumerate(tags) if tag and self.selection.keeps(tag)}

        files = []
        for table in self.tables:
            spare = {name: table.columns[name] for name in self.idle}
            files.append(split_long(table, choose, self.layout))
            table.unused = []
            if name := long_tables.machine_column(files[-1], table.lines, spare):
                raise ReviveError(
                    f"{table.name}: the readings of one tag take turns in {name!r}. If that says which machine or "
                    "batch they are of, give it to --episode. If it is part of the signal's name, join it to "
                    f"{dialect.tag!r}. Otherwise give it to --ignore."
                )
        return files

    def _split_wide(self) -> list[SplitTable]:
        others = self._others
        if self.quality:
            quality = {name: self.quality for name in others if name != self.quality}
        else:
            quality = quality_columns.quality_by_column(self.tables, others, self.selection.has_role)
        signals = [name for name in others if name not in quality.values() and self.selection.keeps(name)]
        self.layout = self._with_quality({name: quality[name] for name in signals if name in quality})
        if not signals:
            return []
        files = [split_wide(table, signals, self.layout, uneven=True) for table in self.tables]
        for file in files:
            _refuse_repeated_stamps(file, others)
        self.empty = [name for name in signals if not any(name in file.parts for file in files)]
        return files


def _refuse_repeated_stamps(file: SplitTable, names: Collection[str]) -> None:
    for table in file.tables if file.raw.dialect.time else ():
        distinct = sum(len(np.unique(table.seconds[rows])) for rows in by_label(table.episodes, table.labels).values())
        if distinct >= 0.6 * len(table.seconds) or (not table.dated and np.mean(table.steps(1) == 0) < 0.4):
            continue
        if label := next(
            (name for name in names if name in file.raw.columns and long_tables.tells_apart(file.raw, name)), None
        ):
            raise ReviveError(
                f"{file.name}: most stamps occur several times. If {label!r} says which signal a row holds, give it "
                "to --tag, and the column of readings to --value. If it says which machine or batch, give it to "
                "--episode."
            )
        if distinct > 1:
            raise ReviveError(f"{file.name}: {why_repeated(table.seconds, table.dated)}.")
