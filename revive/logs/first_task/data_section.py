"""The `data` section that `init` proposes, and what it says of each guess."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from revive.errors import ReviveError
from revive.logs.first_task.exports import Export
from revive.logs.first_task.guesses.zones import guess_zone
from revive.logs.first_task.rules import Rules, Signal
from revive.logs.tables.assembly import mixed_clocks
from revive.task import Dialect, Layout, Marker, format_duration

_NAMED = 6
_FEW_GAPS = 0.05  # of the steps
_RULES = {
    "hold": "Held from one reading to the next",
    "average": "Averaged over the period before each row",
    "interpolate": "Interpolated between readings",
    "blank": "Left blank between readings, as lab values are",
}


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, list(names)[:_NAMED])) + more


def shown(marker: Marker) -> str:
    return repr(marker) if isinstance(marker, str) else f"{marker:.15g}"


def _duration(seconds: float) -> str:
    return format_duration(seconds).replace(" ", "")


class DataSection:
    """`exports` are those with a column that is kept, and begin with the one that holds the first state."""

    def __init__(
        self, exports: Sequence[Export], signals: Mapping[str, Signal], given: Layout, zone: str | None
    ) -> None:
        self.exports, self.main, self.signals = exports, exports[0], signals
        self.keys, self.guesses, self.rules = (
            _dialect_keys(self.main.dialect),
            list[str](),
            Rules(signals.values(), self.main.layout.resamples),
        )
        self.period, self.resamples = given.period, False
        if written := [f"{key} {value!r}" for key, value in self.keys.items() if key not in ("time", "tag", "value")]:
            self.guesses.append(f"The files are read with {', '.join(written)}.")
        self._shapes()
        self._time()
        if self.main.dated:
            self._zone(zone)
        elif zone:
            raise ReviveError(
                f"--zone: {self.main.name} has no dates. Name their column with --time, or drop the flag."
            )
        if episode := self.main.layout.episode:
            self.keys["episode"] = episode
            self.guesses.append(f"A new value in {episode!r} starts a new trajectory.")
        for export in exports[1:]:
            self.guesses.append(f"{export.name} has other columns, so it is a second table and joins by time.")
            if export.dialect != self.main.dialect:
                self.keys.setdefault("joined", []).append(_dialect_keys(export.dialect))
        self._quality()
        if self.resamples:
            self._resampling()

    def _kept(self, export: Export) -> list[str]:
        return [name for name in export.names if name in self.signals]

    def _shapes(self) -> None:
        for export in self.exports:
            if export.dialect.tag:
                self.guesses.append(
                    f"{export.name} has a row for each reading: {export.dialect.tag!r} names the signal, and "
                    f"{' or '.join(map(repr, export.dialect.value))} is its value."
                    + (f" Not read: {listed(export.idle)}." if export.idle else "")
                )
            elif export.layout.times:
                self.guesses.append(f"{export.name} has a time column for each tag, and each tag is read by its own.")
        if any(export.layout.times for export in self.exports):
            self.keys["times"] = {
                name: _one_or_two(export.layout.times.get(name, export.dialect.time))
                for export in self.exports
                for name in self._kept(export)
            }

    def _time(self) -> None:
        main, given = self.main, self.period
        if not main.dialect.time:
            self.guesses.append(
                "No time column was found, so each row is taken to follow the one above. --time names one."
            )
            self.keys |= {"period": _duration(given)} if given else {}
            return
        if main.period is None:
            raise ReviveError(
                f"The stamps in {main.dialect.time[-1]!r} never advance. Name the right column with --time."
            )
        gaps = main.gaps
        self.resamples = any(map(self._needs_resampling, self.exports))
        if given and gaps > _FEW_GAPS and not self.resamples:
            self.resamples = self.rules.on_change = True
        self.period = given or (self.resamples and self.rules.period()) or main.period
        self.keys["period"] = period = _duration(self.period)
        start = f"Time is {' and '.join(map(repr, main.dialect.time))}: {'dates' if main.dated else 'elapsed time'}"
        if self.resamples:
            self.guesses.append(f"{start}. Readings are brought to rows {period} apart. --period sets another.")
            return
        self.guesses.append(f"{start}, usually {period} apart.")
        if gaps > _FEW_GAPS:
            self.guesses.append(
                f"{gaps:.0%} of the steps are gaps, which are masked. If a row is written only when a value moves, "
                f"add --period {period} to have the values held."
            )

    def _needs_resampling(self, export: Export) -> bool:
        period = export.period
        if not export.is_even((self.period or period) if export is self.main else period):
            return True
        for signal in (self.signals[name] for name in self._kept(export)):
            pace = signal.pace
            sparse_action = (
                pace and period and signal.role == "action" and np.mean(pace.steps > 1.5 * period) > export.gaps + 0.3
            )
            # A slower table of states is of samples, such as a lab's, which must not pass for a reading in each row.
            is_slow = signal.role == "state" and (period or 0) > 1.5 * (self.main.period or 0)
            if is_slow or (pace and (pace.on_change or sparse_action)):
                return True
        return False

    def _zone(self, given: str | None) -> None:
        files = [file for export in self.exports for file in export.files]
        if given:
            self.keys["zone"] = given
            return
        if problem := mixed_clocks(files):
            raise ReviveError(
                f"{problem} Only the plant's time zone can relate them. Give it with --zone, such as Europe/Berlin or "
                "America/New_York. If the stamps without an offset are UTC, give --zone UTC."
            )
        zone, reason = guess_zone([export.offsets for export in self.exports])
        self.keys |= {"zone": zone} if zone else {}
        self.guesses.append(
            reason
            or "Which time zone is the plant in? Give it with --zone, such as Europe/Berlin, so that times are local "
            "and summer time is no gap. Until then they are taken as UTC."
        )

    def _quality(self) -> None:
        quality = {name: export.layout.quality_of(name) for export in self.exports for name in self._kept(export)}
        flagged = {name: column for name, column in quality.items() if column}
        if not flagged:
            return
        columns = list(dict.fromkeys(flagged.values()))
        self.keys["quality"] = columns[0] if len(columns) == 1 and flagged == quality and len(quality) > 1 else flagged
        good = {name: list(flags) for export in self.exports for name, flags in export.layout.good.items()}
        good = {name: flags for name, flags in good.items() if name in columns}
        alike = len(good) == len(columns) and all(flags == good[columns[0]] for flags in good.values())
        self.keys |= {"good": good[columns[0]] if alike else good} if good else {}
        self.guesses.append(f"Quality flags in {listed(columns)} mask the readings that are not good.")
        for flags in dict.fromkeys(map(tuple, good.values())):
            names = listed([name for name in good if tuple(good[name]) == flags])
            self.guesses.append(
                f"In {names}, {' or '.join(map(shown, flags))} is taken to mean good. --good names others."
            )

    def _resampling(self) -> None:
        period = self.period
        assert period is not None
        stamps: dict[Any, list[np.ndarray]] = defaultdict(list)
        for file in (file for export in self.exports for file in export.files):
            if any(name in self.signals and self.signals[name].role == "state" for name in file.parts):
                for label, seconds in file.stamps.items():
                    stamps[label if file.dated else (file, label)].append(seconds)
        logged = [np.unique(np.concatenate(each)) for each in stamps.values()]
        gap = self.rules.longest_gap(logged, period)
        outages = np.sort(np.concatenate([each[:-1][np.diff(each) > (gap + 1) * period] for each in logged]))
        self.keys["longest_gap"] = _duration(gap * period)
        rules = {name: self.rules.of(signal, period, outages) for name, signal in self.signals.items()}
        self.keys["resample"] = {name: {"rule": rule, "max_age": _duration(age)} for name, (rule, age) in rules.items()}
        for rule, text in _RULES.items():
            if names := [name for name in rules if rules[name][0] == rule]:
                self.guesses.append(f"{text}: {listed(names)}.")
        if any(
            rules[name][0] == "hold" and each.role == "state" and each.continuous for name, each in self.signals.items()
        ):
            self.guesses.append(
                "If the historian keeps only the corners of a trend (swinging door), interpolate the states."
            )
        self.guesses.append(f"A silence of all tags for more than {self.keys['longest_gap']} ends a trajectory.")


def _one_or_two(time: tuple[str, ...]) -> str | list[str]:
    return list(time) if len(time) > 1 else time[0]


def _dialect_keys(dialect: Dialect) -> dict[str, Any]:
    keys = {key: value for key, value in vars(dialect).items() if value and value != getattr(Dialect, key)}
    if "time_unit" in keys:
        keys["time_unit"] = format_duration(dialect.time_unit)
    return keys | {key: _one_or_two(keys[key]) for key in ("time", "value") if key in keys}
