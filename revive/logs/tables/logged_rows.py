"""Rows for tables with a line for each step: files that follow on join up, and second tables join by time."""

import hashlib

import numpy as np

from revive.errors import ReviveError
from revive.logs.blanks import hashable
from revive.logs.findings import Level, counted
from revive.logs.logs import Logs, Source
from revive.logs.tables.timed_table import TimedTable
from revive.logs.tables.times.timeline import lay_out, repeated, usual_step
from revive.task import Column, Task

_ONE_SCAN = 0.05  # of a period: stamps this close were made together
_EVENTS: dict[str, tuple[Level, str, str]] = {
    "duplicate_stamp": ("warning", "line", "with duplicate stamps. None of the values there is used."),
    "fragment": ("warning", "leftover line", "between breaks in time. None of the values there is used."),
    "gap": ("note", "short gap", "just before. Masked rows stand in."),
    "long_gap": ("note", "long gap", "just before. A new trajectory begins."),
    "jump": ("warning", "jump", "of the clock, backwards or off the period. A new trajectory begins."),
}


class LoggedRows:
    """The rows that the main tables make, and how each column is put onto them."""

    def __init__(self, task: Task, tables: list[TimedTable], second: list[TimedTable]) -> None:
        self.task, self.second, self.timed = task, second, bool(task.data.dialect.time)
        self.period = task.period if self.timed and task.period else 1.0
        for table in tables if self.timed else ():
            table.check_period(self.period, task.data.jitter)
        self.tables = sorted(tables, key=lambda table: table.seconds[0]) if tables[0].dated else tables
        self.offsets = np.cumsum([0, *(len(table.order) for table in self.tables)])
        seconds = np.concatenate([table.seconds for table in self.tables])
        self.timeline = lay_out((seconds - seconds[0]) / self.period, self._segments(), task.data)
        self._report()
        if not len(self.timeline.kept):
            raise ReviveError(
                f"{tables[0].name}: no {task.data.shortest} rows follow each other within one episode. "
                "Check `time`, `period` and `episode` in the task file's `data` section."
            )
        self.stamps = self.timeline.stamps(seconds, self.period)
        self.digests = [hashlib.sha256(np.ascontiguousarray(table.seconds).data) for table in self.tables]
        self.joins: dict[tuple[int, ...], np.ndarray] = {}

    def column(self, column: Column) -> np.ndarray:
        if column.name not in self.tables[0].raw.columns:
            return self._second_column(column)
        return self.timeline.spread(self._main_column(column))

    def logs(self, values: dict[str, np.ndarray]) -> Logs:
        timeline, begins = self.timeline, self.timeline.rows_from(self.offsets)
        lines = timeline.spread(np.concatenate([each.raw.lines[each.order] for each in self.tables]), np.int32(0))
        sources = tuple(
            Source(table.name, begin, end, digest.hexdigest())
            for table, begin, end, digest in zip(self.tables, begins, begins[1:], self.digests, strict=False)
            if end > begin
        )
        stamps, terminal = self.stamps if self.timed else None, np.zeros(len(timeline.ends), bool)
        return Logs(values, timeline.ends, terminal, sources, self.task.period, stamps, self.tables[0].dated, lines)

    def _segments(self) -> np.ndarray:
        """Each line's segment. A new one begins with each episode, and each file that cannot continue the last."""
        begins = [np.diff(table.episodes, prepend=-1) != 0 for table in self.tables]
        overlapping = self._overlapping()
        for at, (before, table) in enumerate(zip(self.tables, self.tables[1:], strict=False), start=1):
            same_episode = before.labels[before.episodes[-1]] == table.labels[table.episodes[0]]
            goes_on = table.dated or table.seconds[0] > before.seconds[-1]
            begins[at][0] = not (self.timed and same_episode and goes_on) or bool({at - 1, at} & overlapping)
        return np.concatenate(begins).cumsum(dtype=np.int32)

    def _overlapping(self) -> set[int]:
        """The tables whose times overlap. They may be of different plants, so none is joined to another."""
        found: set[int] = set()
        latest, until = 0, -np.inf
        for at, table in enumerate(self.tables if self.tables[0].dated else ()):
            if table.seconds[0] < until - self.period / 2:
                found |= {latest, at}
                if self.task.data.episode is None:
                    text = f"its times overlap those of {self.tables[latest].name}, so neither joins other files."
                    table.raw.report("overlap", "warning", text)
            if table.seconds.max() > until:
                latest, until = at, table.seconds.max()
        return found

    def _report(self) -> None:
        for kind, entries in self.timeline.events.items():
            pieces = np.split(entries, np.searchsorted(entries, self.offsets[1:-1]))
            for table, offset, piece in zip(self.tables, self.offsets, pieces, strict=False):
                _report(table, kind, piece - offset)

    def _main_column(self, column: Column) -> np.ndarray:
        pieces = [table.take(column, self.task.data) for table in self.tables]
        for digest, piece in zip(self.digests, pieces, strict=True):
            digest.update(hashable(piece).data)
        return np.concatenate(pieces)

    def _second_column(self, column: Column) -> np.ndarray:
        holders = tuple(at for at, each in enumerate(self.second) if column.name in each.raw.columns)
        if holders not in self.joins:
            self.joins[holders] = self._as_of([self.second[at] for at in holders])
        values = [self.second[at].take(column, self.task.data) for at in holders]
        return np.concatenate([*values, [np.nan]])[self.joins[holders]]

    def _as_of(self, tables: list[TimedTable]) -> np.ndarray:
        """An as-of join: for each row, the second tables' latest line at or before it, or -1 if that is stale."""
        seconds = np.concatenate([table.seconds for table in tables])
        order = np.argsort(seconds, kind="stable")
        duplicate = np.zeros(len(seconds), bool)
        duplicate[order] = repeated(seconds[order], 0.0)
        borders = np.cumsum([len(table.order) for table in tables])[:-1]
        for table, piece in zip(tables, np.split(duplicate, borders), strict=True):
            _report(table, "duplicate_stamp", np.flatnonzero(piece))
        step = usual_step(seconds[order]) or self.period
        slack = self.task.data.jitter * min(step, self.period)
        latest = np.searchsorted(seconds[order], self.stamps + slack, "right") - 1
        lags = seconds[order[latest]] - self.stamps
        near = lags[np.abs(lags) <= slack]
        # The slack is for jitter, which goes both ways. A table that is always late would be read from the future.
        if len(near) and np.quantile(near, 0.1) > _ONE_SCAN * self.period:
            slack = 0.0
            latest = np.searchsorted(seconds[order], self.stamps, "right") - 1
        found = order[latest]
        # A reading holds until the next one, or for just one step if a gap follows it.
        no_gap = np.diff(seconds[order], append=np.inf) < 1.5 * step
        fresh = no_gap[latest] | (self.stamps - seconds[found] < max(step, self.period) - slack)
        return np.where((latest >= 0) & ~duplicate[found] & fresh, found, -1)


def _report(table: TimedTable, kind: str, entries: np.ndarray) -> None:
    level, noun, text = _EVENTS[kind]
    if len(entries):
        lines = np.sort(table.raw.lines[table.order[entries]])
        table.raw.report(kind, level, f"{counted(len(entries), noun)} {text}", lines)
