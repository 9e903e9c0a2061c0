"""The readings of several files, gathered into recordings: one for each episode of each plant."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from revive.errors import ReviveError
from revive.logs.blanks import hashable
from revive.logs.clock import stamp_text
from revive.logs.faults.detection import absurd
from revive.logs.findings import Finding, counted, name_rows
from revive.logs.tables.resampled.readings import Readings
from revive.logs.tables.shapes import SplitTable
from revive.logs.tables.timed_table import by_label
from revive.logs.tables.times.timeline import why_repeated
from revive.task import Column, Layout

_MOST_CONFLICTS = 0.2  # of a signal's readings
_FEW_CONFLICTS = 3
_AGREEMENT = 0.9

Label = str | None


@dataclass(eq=False)
class ReadFile:
    table: SplitTable
    readings: dict[Label, dict[str, Readings]]
    """By episode and column."""
    digest: str
    turns: np.ndarray
    """When each episode took over, if they follow one another."""

    @classmethod
    def of(cls, table: SplitTable, columns: Sequence[Column], layout: Layout, blended: Collection[str]) -> "ReadFile":
        """`blended` names the columns that will be averaged or interpolated."""
        readings: dict[Label, dict[str, Readings]] = defaultdict(dict)
        digest = hashlib.sha256()
        for column in (column for column in columns if column.name in table.parts):
            for label, own in _readings(table, column, layout, column.name in blended):
                readings[label][column.name] = own
                for array in (own.seconds, own.values):
                    digest.update(hashable(array).data)
        return cls(table, dict(readings), digest.hexdigest(), _turns(table, layout))


@dataclass(frozen=True, eq=False)
class Recording:
    files: list[ReadFile]
    """Those that hold a state, and so say when the plant was logged."""
    label: Label
    signals: dict[str, Readings]

    @property
    def stamps(self) -> np.ndarray:
        return np.unique(np.concatenate([file.table.stamps[self.label] for file in self.files]))

    def interrupted(self, stamps: np.ndarray) -> np.ndarray:
        """For each step between its stamps, whether another episode ran in it, as when a recipe comes round again."""
        found = np.zeros(len(stamps) - 1, bool)
        for file in self.files:
            found |= np.searchsorted(file.turns, stamps[1:]) > np.searchsorted(file.turns, stamps[:-1], "right")
        return found


def _turns(table: SplitTable, layout: Layout) -> np.ndarray:
    """Empty if the episodes run side by side, like machines."""
    seconds = np.concatenate([[], *table.stamps.values()])
    if len(table.stamps) < 2 or layout.period is None:
        return seconds[:0]
    order = np.argsort(seconds, kind="stable")
    labels = np.repeat(np.arange(len(table.stamps)), [len(each) for each in table.stamps.values()])[order]
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    starts, stops = seconds[order[firsts]], seconds[order[np.append(firsts[1:], len(order)) - 1]]
    return starts if np.mean(stops - starts >= layout.period) > _AGREEMENT else seconds[:0]


def _readings(table: SplitTable, column: Column, layout: Layout, is_blended: bool) -> Iterator[tuple[Label, Readings]]:
    part = table.parts[column.name]
    rows, values = part.readings(column, layout)
    lines, seconds = part.raw.lines[part.order[rows]], part.seconds[rows]

    def warn(kind: str, at: np.ndarray, text: str) -> None:
        place = f"{table.name}, column {column.name!r}, {name_rows(np.sort(at), 'line')}"
        finding = Finding(kind, "warning", f"{place}: {text}", table.name, column.name, int(at.min()), len(at))
        table.raw.findings.append(finding)

    # Blended with their neighbours, codes such as -9999 would pass for readings.
    if is_blended and (codes := absurd(values)).any():
        warn("absurd", lines[codes], f"{values[codes][0]:.7g} is far beyond all other readings, so it is not used.")
        values[codes] = np.nan
    overruled = [lines[:0]]
    for label, own in by_label(part.episodes[rows], part.labels).items():
        readings, replaced = _one_at_each_time(Readings.of(seconds[own], values[own]))
        if replaced.sum() > max(_FEW_CONFLICTS, _MOST_CONFLICTS * len(replaced)):
            raise ReviveError(f"{table.name}, column {column.name!r}: {why_repeated(seconds[own], table.dated)}.")
        overruled.append(lines[own][np.argsort(seconds[own], kind="stable")][replaced])
        yield (None if None in table.stamps else label), Readings.of(readings.seconds, readings.values)
    if len(at := np.concatenate(overruled)):
        warn("duplicate_stamp", at, f"{counted(len(at), 'reading')} with the stamp of another. The later one counts.")


def _one_at_each_time(readings: Readings) -> tuple[Readings, np.ndarray]:
    """The last reading of each stamp, and a mask of those that a different value replaced."""
    last = np.diff(readings.seconds, append=np.inf) > 0
    values, following = readings.values, np.append(readings.values[1:], np.nan)
    return readings[last], ~last & ~np.isclose(values, following, rtol=0, atol=0, equal_nan=True)


def recordings(files: Sequence[ReadFile], states: Collection[str], layout: Layout) -> Iterator[Recording]:
    """Files are pooled, unless they disagree on a signal. Those may be of different plants, so each stands alone."""
    rivals = _rivals(files, states, layout)
    disputed = {name for file in rivals for name in file.table.parts}
    shared = [file for file in files if rivals and not disputed & file.table.parts.keys()]
    rest = [file for file in files if file not in rivals and file not in shared]
    for own in sorted(filter(None, [*([file] for file in rivals), rest]), key=lambda own: files.index(own[0])):
        leading: dict[Label, list[ReadFile]] = defaultdict(list)
        for file in (file for file in own if file.table.parts.keys() & states):
            for label in file.table.stamps:
                leading[label].append(file)
        pooled = _pooled([*own, *shared])
        for label in (label for label in leading if label is not None or layout.episode is None):
            yield Recording(leading[label], label, pooled.get(None, {}) | pooled.get(label, {}))


def _pooled(files: Sequence[ReadFile]) -> dict[Label, dict[str, Readings]]:
    pooled: dict[Label, dict[str, Readings]] = defaultdict(dict)
    for (label, name), holders in _holders(files).items():
        parts = [readings for _, readings in holders]
        pooled[label][name] = parts[0] if len(parts) == 1 else _one_at_each_time(Readings.merged(parts))[0]
    return pooled


def _holders(files: Sequence[ReadFile]) -> dict[tuple[Label, str], list[tuple[ReadFile, Readings]]]:
    holders = defaultdict(list)
    for file in files:
        for label, signals in file.readings.items():
            for name, readings in signals.items():
                holders[label, name].append((file, readings))
    return {key: sorted(each, key=lambda pair: pair[1].seconds[0]) for key, each in holders.items()}


def _rivals(files: Sequence[ReadFile], states: Collection[str], layout: Layout) -> list[ReadFile]:
    assert layout.period is not None
    rivals: set[ReadFile] = set()
    for (_, name), ((earlier, furthest), *others) in _holders(files).items():
        for file, readings in others:
            if not {earlier, file} <= rivals and _disagree(furthest, readings, layout.period):
                since = stamp_text(readings.seconds[0], file.table.dated, layout.zone)
                text = f"it disagrees with {earlier.table.name} on {name!r}, from {since} on"
                if not all(each.table.parts.keys() & states for each in (earlier, file)):
                    raise ReviveError(f"{file.table.name}: {text}. Give just one of the two.")
                if file.table.dated and layout.episode is None:
                    file.table.raw.report("overlap", "warning", f"{text}, so neither joins other files.")
                rivals |= {earlier, file}
            if readings.seconds[-1] > furthest.seconds[-1]:
                earlier, furthest = file, readings
    return [file for file in files if file in rivals]


def _disagree(first: Readings, second: Readings, period: float) -> bool:
    """Exports of one plant often overlap. The one with fewer readings then repeats the other's."""
    begin, end = second.seconds[0], min(first.seconds[-1], second.seconds[-1])
    if end - begin < period / 2:
        return False
    for one, other in ((first, second), (second, first)):
        inside = (one.seconds >= begin) & (one.seconds <= end)
        same = np.isclose(other.held(one.seconds[inside], np.inf), one.values[inside], rtol=1e-6, equal_nan=True)
        if same.sum() >= _AGREEMENT * len(same):
            return False
    return True
