"""One table, with its usable lines in the order of time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
from loguru import logger

from revive.errors import ReviveError, suggest
from revive.logs.findings import Finding, counted, name_rows
from revive.logs.tables.cells import Cells, as_text, coded, number_advice
from revive.logs.tables.quality import bad_rows, plainly_bad
from revive.logs.tables.readers import RawTable
from revive.logs.tables.times.summer_time import to_instants
from revive.logs.tables.times.timeline import usual_step, why_repeated
from revive.logs.tables.times.timestamps import Timestamps, read_timestamps
from revive.task import Column, Layout, format_duration

_MAX_UNSTAMPED_SHARE = 0.02
_FEW_UNSTAMPED = 3
_YEAR_3000 = 3.25e10


@dataclass(eq=False)
class TimedTable:
    raw: RawTable
    order: np.ndarray
    """The indices of the usable rows, in the order of time."""
    seconds: np.ndarray
    """Each usable row's time. Without a time column it is the row's number, counting torn lines too."""
    dated: bool
    episodes: np.ndarray
    """Each usable row's episode, as an index in `labels`."""
    labels: list[str]
    clocks: frozenset[bool] = frozenset()
    """Holds True if any date has an offset or is Unix time, and False if any has none."""
    lenient: bool = False
    """Whether a word that means nothing is read as a blank, and not refused."""
    blank_fails: bool = False
    """Whether a blank beside a stamp is a failed reading, as where each line is of one signal. Otherwise it is none."""

    @property
    def name(self) -> str:
        return self.raw.name

    @classmethod
    def of(cls, table: RawTable, episode: str | None, zone: tzinfo | None = None, uneven: bool = False) -> "TimedTable":
        episodes, labels = episodes_of(table, episode)
        if table.dialect.time:
            return cls.ordered(table, stamps_of(table, zone), episodes, labels, zone, uneven)
        order = np.arange(len(table.lines))
        row_numbers = order + np.searchsorted(table.torn, table.lines)
        return cls(table, order, row_numbers.astype(np.float64), False, episodes, labels)

    @classmethod
    def ordered(
        cls,
        table: RawTable,
        stamps: Timestamps,
        episodes: np.ndarray,
        labels: list[str],
        zone: tzinfo | None,
        uneven: bool,
    ) -> "TimedTable":
        order = np.flatnonzero(~np.isnan(stamps.seconds))
        if len(labels) > 1:  # the rows of several machines may be interleaved
            order = order[np.argsort(episodes[order], kind="stable")]
        steps = np.diff(stamps.seconds[order])[np.diff(episodes[order]) == 0]
        if (steps < 0).sum() > max(1, 9 * (steps > 0).sum()):
            order = order[::-1]
            table.report("reversed", "note", "the newest row comes first, so it is read from the bottom.")
        seconds, local = stamps.seconds[order], ~np.broadcast_to(stamps.absolute, stamps.seconds.shape)[order]
        clocks = frozenset({not local.any(), not local.all()} if stamps.dated else ())
        if zone is not None and stamps.dated and local.any():
            seconds = to_instants(table, order, seconds, local, episodes[order], zone, uneven)
            order, seconds = order[~np.isnan(seconds)], seconds[~np.isnan(seconds)]
        return cls(table, order, seconds, stamps.dated, episodes[order], labels, clocks)

    def steps(self, period: float) -> np.ndarray:
        """From each row to the next of its episode, in periods."""
        return np.diff(self.seconds)[np.diff(self.episodes) == 0] / period

    def keeps_to(self, period: float, jitter: float) -> bool:
        steps = self.steps(period)
        single = steps[np.abs(steps - 1) <= jitter]
        return len(steps) < 3 or (
            3 * len(single) >= len(steps) and abs(single.mean() - 1) < 0.05 + jitter / len(single)
        )

    def check_period(self, period: float, jitter: float) -> None:
        """Refuses logs sampled at another rate, which would make the plant seem faster or slower than it is."""
        if self.keeps_to(period, jitter):
            return
        usual = usual_step(self.seconds)
        resample = "add `resample: hold` to the task file's `data` section, or let `revive init --period` write rules"
        if usual is None or 2 * np.mean(self.steps(period) > 0) <= 1.2:
            problem = why_repeated(self.seconds, self.dated)
        elif self.keeps_to(usual, jitter):
            problem = f"they are usually {format_duration(usual)} apart. Correct `period`, or {resample}"
        else:
            problem = f"they come at uneven times. To bring them to that period, {resample}"
        raise ReviveError(f"{self.name}: its stamps do not follow the period of {format_duration(period)}: {problem}.")

    def take(self, column: Column, layout: Layout) -> np.ndarray:
        """The column's value in each usable row. Its cells are then released, which halves the peak of memory."""
        cells = Cells(self.raw.columns.pop(column.name), self.raw.dialect)
        cells.erase(self._flagged(column.name, layout))
        return self._values(cells, column, layout)

    def readings(self, column: Column, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """As `take`, but only the usable rows that hold a reading, good or failed, with their indices."""
        cells, bad = Cells(self.raw.columns.pop(column.name), self.raw.dialect), self._flagged(column.name, layout)
        present = self.blank_fails | bad | ~np.isnan(cells.resolve((), column.labels)[0])
        cells.erase(bad)
        rows = np.flatnonzero(present[self.order])
        return rows, self._values(cells, column, layout)[rows]

    def _flagged(self, name: str, layout: Layout) -> np.ndarray:
        """The lines in which the column's quality flag is not good."""
        table, quality = self.raw, layout.quality_of(name)
        if quality is None or quality not in table.columns:
            return np.zeros(len(table.lines), bool)
        bad, flags = bad_rows(table.columns[quality], layout.good_in(quality))
        if len(lines := np.sort(table.lines[self.order[bad[self.order]]])):
            text = (
                f"{table.name}, column {name!r}, {name_rows(lines, 'line')}: {quality!r} flags "
                f"{counted(len(lines), 'reading')} as {' or '.join(repr(flag[:40]) for flag in flags[:3])}. "
                "Such readings are masked."
            )
            if bad.all() and not any(map(plainly_bad, flags)):
                text += " If that flag is good, list it under `good` in the task file's `data` section."
                logger.warning(text)  # an error may follow before any finding is shown
            table.findings.append(Finding("quality", "note", text, table.name, name, int(lines[0]), len(lines)))
        return bad

    def _values(self, cells: Cells, column: Column, layout: Layout) -> np.ndarray:
        table = self.raw
        values, unknown = cells.resolve(layout.markers_of(column.name), column.labels)
        if len(rows := np.sort(self.order[unknown[self.order]])):
            place = f"{table.name}, column {column.name!r}, {name_rows(table.lines[rows], 'line')}"
            text = cells.show(rows[0])
            message = f"{place}: {_why_unknown(text, column, table)}"
            if not self.lenient or (not column.labels and number_advice(text, table.dialect)):
                raise ReviveError(message)
            values[unknown], line = np.nan, int(table.lines[rows[0]])
            table.findings.append(Finding("unreadable", "warning", message, table.name, column.name, line, len(rows)))
        return values[self.order]


def _why_unknown(text: str, column: Column, table: RawTable) -> str:
    marker = "If it means no reading, list it under `missing` in the task file's `data` section."
    if column.labels:
        return f"{text!r} is not among the column's `values`. {suggest(text, column.labels)} {marker}"
    if advice := number_advice(text, table.dialect):
        return f"{text!r} is a number in another spelling. In the task file's `data` section, set {advice}."
    return f"{text!r} is not a number. {marker} If it is a state, make the column a category and list its `values`."


def episodes_of(table: RawTable, name: str | None) -> tuple[np.ndarray, list[str]]:
    if name is None or name not in table.columns:
        return np.zeros(len(table.lines), np.int32), [""]
    return coded(table.columns[name], fill=True)


def by_label(codes: np.ndarray, labels: Sequence[str]) -> dict[str, np.ndarray | slice]:
    """The rows of each label that has any."""
    if len(labels) == 1:
        return {labels[0]: slice(None)} if len(codes) else {}
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return {labels[codes[rows[0]]]: rows for rows in groups if len(rows)}


def stamps_of(table: RawTable, zone: tzinfo | None) -> Timestamps:
    """Each line's stamp. The lines that have none are reported."""
    where = f"{table.name}, column {table.dialect.time[0]!r}"
    stamps = read_timestamps([table.columns[name] for name in table.dialect.time], table.dialect, where, zone)
    readable = np.abs(stamps.seconds) < (_YEAR_3000 if stamps.dated else np.inf)
    _report_unstamped(table, ~readable, where)
    return stamps if readable.all() else replace(stamps, seconds=np.where(readable, stamps.seconds, np.nan))


def _report_unstamped(table: RawTable, unstamped: np.ndarray, where: str) -> None:
    lines = table.lines[unstamped]
    if not len(lines):
        return
    if len(lines) > max(_FEW_UNSTAMPED, _MAX_UNSTAMPED_SHARE * len(unstamped)) or 2 * len(lines) > len(unstamped):
        cells = (as_text(table.columns[name])[int(unstamped.argmax())].as_py() for name in table.dialect.time)
        text = " ".join(cell or "" for cell in cells)[:60]
        advice = number_advice(text, table.dialect) or "`date_order` or `time_format`"
        order = f" in the order {table.dialect.date_order}" if table.dialect.date_order else ""
        raise ReviveError(
            f"{where}, {name_rows(lines, 'line')}: {text!r} is neither a date{order} nor elapsed time. "
            f"Correct it, or set {advice} in the task file's `data` section, or with the flags of `revive init`."
        )
    text = f"{counted(len(lines), 'leftover line')} with no readable stamp. None of the values there is used."
    table.report("fragment", "warning", text, lines)
