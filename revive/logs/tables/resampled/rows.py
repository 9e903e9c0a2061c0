"""Evenly spaced rows for tables whose readings come at any times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from revive.errors import ReviveError
from revive.logs.calendar import utc_offsets
from revive.logs.clock import name_times, stamp_text
from revive.logs.findings import Finding, Level, counted
from revive.logs.logs import Logs, Source
from revive.logs.tables.resampled.readings import Readings, on_one_scan, resample, rounding
from revive.logs.tables.resampled.recordings import ReadFile, Recording, recordings
from revive.logs.tables.shapes import SplitTable
from revive.logs.tables.times.timeline import lay_out
from revive.task import Column, Task, format_duration, resampling_rules

MAX_RESAMPLED_CELLS = 2**28

_EVENTS: dict[str, tuple[Level, str, str]] = {
    "fragment": ("warning", "leftover row", "between silences. None of the values there is used."),
    "gap": ("note", "short gap", "just before. Masked rows stand in."),
    "long_gap": (
        "note",
        "silence",
        "of more than `longest_gap` just before. A new trajectory begins, and no value is held into it.",
    ),
}


@dataclass(frozen=True, eq=False)
class _Piece:
    """The rows of one recording that fall in the time of one file."""

    file: ReadFile
    recording: int
    stamps: np.ndarray
    values: np.ndarray
    """[columns, rows]."""


class ResampledRows:
    """The rows, and each column's values in them."""

    def __init__(self, task: Task, tables: Sequence[SplitTable]) -> None:
        assert task.period is not None
        self.task, self.period, self.dated = task, task.period, tables[0].dated
        self.rules = resampling_rules(task)
        held = {name for table in tables for name in table.parts}
        variables = sorted(task.own, key=lambda name: name not in task.states)
        self.columns = [column for name in variables for column in task.columns[name] if column.name in held]
        self.positions = {column.name: at for at, column in enumerate(self.columns)}
        self.actions = {column.name for name in task.actions for column in task.columns[name]}
        states = {column.name for name in task.states for column in task.columns[name]} & held
        self.states = [self.positions[name] for name in states] or list(range(len(self.columns)))
        self.cells, self.stale, self.findings = 0, dict[str, list[np.ndarray]](), list[Finding]()
        tables = sorted(tables, key=lambda table: table.start) if self.dated else tables
        blended = {name for name, how in self.rules.items() if how.rule in ("average", "interpolate")}
        files = [ReadFile.of(table, self.columns, task.data, blended) for table in tables]
        found = enumerate(recordings(files, [self.columns[at].name for at in self.states], task.data))
        pieces = [piece for number, recording in found for piece in self._pieces(recording, number)]
        places = {file: at for at, file in enumerate(files)}
        self._lay_out(sorted(pieces, key=lambda piece: places[piece.file]), tables[0])
        self._report_stale()

    def column(self, column: Column) -> np.ndarray:
        at = self.positions[column.name]
        return self.timeline.spread(np.concatenate([piece.values[at] for piece in self.pieces]))

    def logs(self, values: dict[str, np.ndarray]) -> Logs:
        timeline, begins = self.timeline, self.timeline.rows_from(self.offsets)
        lines = timeline.spread(np.ones(self.offsets[-1], np.int32), np.int32(0))
        sources: dict[ReadFile, Source] = {}
        for piece, begin, end in zip(self.pieces, begins, begins[1:], strict=False):
            if end > begin:
                first = Source(piece.file.table.name, begin, end, piece.file.digest)
                sources[piece.file] = replace(sources.get(piece.file, first), end=end)
        terminal = np.zeros(len(timeline.ends), bool)
        logs = Logs(values, timeline.ends, terminal, tuple(sources.values()), self.period, self.stamps, self.dated)
        return replace(logs, lines=lines, findings=tuple(self.findings), zone=self.task.data.zone, resampled=True)

    def _pieces(self, recording: Recording, number: int) -> list[_Piece]:
        logged = recording.stamps
        signals = {
            name: readings.around(logged[0] - self.period, logged[-1] + self.period)
            for name, readings in recording.signals.items()
        }
        phase, signals = on_one_scan(signals, self.period)
        data = self.task.data
        silent = np.diff(logged) > (data.longest_gap + 1 + data.jitter) * self.period
        breaks = np.flatnonzero(silent | recording.interrupted(logged))
        stamps, stretches = self._grid(logged, breaks, phase, recording.files[0].table.name)
        if not len(stamps):
            return []
        # Whatever changed while the plant was not logged is unknown. An external from another logger goes on.
        ends = Readings((logged[breaks] + logged[breaks + 1]) / 2, np.full(len(breaks), np.nan), np.zeros(len(breaks)))
        for name in signals if len(breaks) else ():
            if name in self.actions or any(name in file.table.parts for file in recording.files):
                signals[name] = Readings.merged([signals[name], ends])
        values, nothing = np.empty((len(self.columns), len(stamps))), Readings.merged([])
        for at, column in enumerate(self.columns):
            how = self.rules[column.name]
            values[at] = resample(signals.get(column.name, nothing), stamps, self.period, how, column)
        known = ~np.isnan(values)
        kept = self._with_states(np.logical_or.reduce(known[self.states]), stretches, stamps, recording) & known.any(0)
        for at, column in enumerate(self.columns):
            self._note_stale(column, signals.get(column.name, nothing), stamps[kept & ~known[at]])
        if not kept.all():
            stamps, values = stamps[kept], values[:, kept]
        files = [file for file in recording.files if self.columns[0].name in file.table.parts] or recording.files
        files = sorted(files, key=lambda file: file.table.stamps[recording.label][0])
        starts = [file.table.stamps[recording.label][0] - rounding(stamps) for file in files[1:]]
        borders = [0, *np.searchsorted(stamps, starts), len(stamps)]
        return [
            _Piece(file, number, stamps[begin:end], values[:, begin:end])
            for file, begin, end in zip(files, borders, borders[1:], strict=False)
            if end > begin
        ]

    def _grid(
        self, logged: np.ndarray, breaks: np.ndarray, phase: float | None, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows' times, and the stretch between silences that each is in. Without a scan they follow the clock."""
        data, slack = self.task.data, rounding(logged)
        starts, stops = logged[np.append(0, breaks + 1)], logged[np.append(breaks, -1)]
        if phase is None:
            phase = -utc_offsets(logged[:1], data.zone)[0] % self.period if data.zone and self.dated else 0.0
        first, last = np.ceil((starts - slack - phase) / self.period), np.floor((stops + slack - phase) / self.period)
        counts = (last - first + 1).astype(np.int64)
        self.cells += int(counts.sum()) * len(self.columns)
        if self.cells > MAX_RESAMPLED_CELLS:
            raise ReviveError(
                f"{name}: rows {format_duration(self.period)} apart would hold more than the limit of "
                f"{MAX_RESAMPLED_CELLS:,} cells. Give a longer `period`, fewer columns or fewer files."
            )
        stretches = np.repeat(np.arange(len(counts)), counts)
        ticks = np.arange(len(stretches)) + (first - counts.cumsum() + counts)[stretches]
        return phase + ticks * self.period, stretches

    def _with_states(
        self, stated: np.ndarray, stretches: np.ndarray, stamps: np.ndarray, recording: Recording
    ) -> np.ndarray:
        """The rows from each stretch's first known state to its last. Other tags may run on long after them."""
        before = np.maximum.accumulate(np.where(stated, stretches, -1))
        after = np.minimum.accumulate(np.where(stated, stretches, len(stretches) + stretches[-1:])[::-1])[::-1]
        inside = (before == stretches) & (after == stretches)
        if len(lost := stamps[~inside]) > self.task.data.longest_gap + 1:
            text = f"{counted(len(lost), 'row')} before the states' first readings or after their last are left out."
            self._report("no_state", "warning", recording.files[0].table.name, lost, text)
        return inside

    def _note_stale(self, column: Column, readings: Readings, blank: np.ndarray) -> None:
        how = self.rules[column.name]
        if how.rule != "blank" and len(blank) and len(readings):
            at, age = readings.latest(blank)
            if len(stale := blank[(at >= 0) & (age > how.max_age) & ~np.isnan(readings.values[at])]):
                self.stale.setdefault(column.name, []).append(stale)

    def _report_stale(self) -> None:
        for name, pieces in self.stale.items():
            times, age = np.concatenate(pieces), format_duration(self.rules[name].max_age or 0)
            text = (
                f"Column {name!r}, {name_times(times, self.dated, self.task.data.zone)}: its last reading is older "
                f"than {age}. If it only did not change, raise its `max_age` under `resample` in the task file."
            )
            self.findings.append(Finding("stale", "note", text, column=name, count=len(times)))

    def _lay_out(self, pieces: list[_Piece], table: SplitTable) -> None:
        sizes = [len(piece.stamps) for piece in pieces]
        self.pieces, self.offsets = pieces, np.cumsum([0, *sizes])
        seconds = np.concatenate([[], *(piece.stamps for piece in pieces)])
        segments = np.repeat([piece.recording for piece in pieces], sizes)
        if len(seconds):
            self.timeline = lay_out((seconds - seconds[0]) / self.period, segments, self.task.data)
        if not len(seconds) or not len(self.timeline.kept):
            ends = table.start, max(each[-1] for each in table.stamps.values())
            span = " to ".join(stamp_text(each, self.dated, self.task.data.zone) for each in ends)
            raise ReviveError(
                f"{table.name}: its readings, from {span}, give no {self.task.data.shortest} rows that are "
                f"{format_duration(self.period)} apart. If those times are wrong, set `time_format` or `time_unit` in "
                "the task file's `data` section. Otherwise check `period`, `longest_gap` and `resample` there."
            )
        self.stamps = self.timeline.stamps(seconds, self.period)
        names = np.array([piece.file.table.name for piece in pieces])
        for kind, (level, noun, text) in _EVENTS.items():
            entries = self.timeline.events.get(kind, self.offsets[:0])
            owners = names[np.searchsorted(self.offsets, entries, "right") - 1]
            for owner in dict.fromkeys(owners.tolist()):
                times = seconds[entries[owners == owner]]
                self._report(kind, level, owner, times, f"{counted(len(times), noun)} {text}")

    def _report(self, kind: str, level: Level, file: str, times: np.ndarray, text: str) -> None:
        place = f"{file}, {name_times(times, self.dated, self.task.data.zone)}"
        self.findings.append(Finding(kind, level, f"{place}: {text}", file, count=len(times)))
