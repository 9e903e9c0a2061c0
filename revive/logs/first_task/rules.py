"""For readings at any times: a period, a rule and a longest age for each column, and the longest silence."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from revive.logs.calendar import DAY
from revive.logs.first_task.pace import Pace
from revive.task import MAX_GAP_ROWS, Layout, shorten

_ROUND_TIMES = np.array(
    [
        *(digit * 10.0**power for power in range(-6, 1) for digit in (1, 2, 5)),
        *(count * unit for unit in (1, 60) for count in (10, 15, 20, 30)),
        *(60 * minutes for minutes in (1, 2, 5)),
        *(3600 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24)),
    ]
)
_SETPOINT = {"sp", "setpoint", "setpt", "set", "soll", "sollwert", "target"}
_LAB = {"lab", "laboratory", "lims", "assay"}
_SPARSE = 10  # periods between readings, from which a line between them says little
_EVEN, _UNBROKEN = 0.8, 0.98
_LAB_ROUND = 2 * 3600
_OUTAGE = 4  # times as long as any shorter silence


@dataclass(frozen=True)
class Signal:
    name: str
    role: str
    continuous: bool
    pace: Pace | None


def plain(step: float) -> float:
    """Rounded by up to 1%: 1 s, not 1.0015 s."""
    near = [round(step / unit) * unit for unit in (3600, 60)] + [float(f"{step:.{n}g}") for n in (1, 2, 3)]
    return float(next(each for each in near if abs(each / step - 1) <= 0.01))


def _rounded_up(seconds: float) -> float:
    return float(min(_ROUND_TIMES[seconds <= _ROUND_TIMES], default=np.ceil(seconds / DAY) * DAY))


class Rules:
    def __init__(self, signals: Collection[Signal], own_stamps: bool) -> None:
        """With `own_stamps`, no tag is written because another one moved."""
        self.signals = signals
        # A historian compresses all its sensors or none, while an action is often logged on change beside scans.
        self.on_change = any(each.pace and each.pace.on_change and each.role != "action" for each in signals)
        drifts = {each.pace.drifts for each in signals if each.pace and each.continuous and each.role != "action"}
        self.swinging_door = own_stamps and True in drifts and False not in drifts

    def is_scanned(self, signal: Signal) -> bool:
        """Whether it is written at every scan, so that a longer wait means a lost reading, and not an unchanged one."""
        pace = signal.pace
        if pace is None or pace.on_change or pace.evenness < _EVEN:
            return False
        if self.on_change:
            return pace.repeats and pace.evenness > _UNBROKEN
        return pace.repeats or pace.filled or signal.role != "action"

    def period(self) -> float | None:
        """That of the states, for it is their changes that are learned. Of files at several rates, the slowest."""
        states = [each for each in self.signals if each.role == "state"]
        steps = [plain(each.pace.slowest) for each in states if each.pace and self.is_scanned(each)]
        if others := [each.pace.steps for each in states if each.pace and not self.is_scanned(each)]:
            pooled = np.concatenate(others)
            median = np.median(pooled)
            nearest = (
                _ROUND_TIMES[np.abs(np.log(_ROUND_TIMES / median)).argmin()] if median < DAY else median // DAY * DAY
            )
            steps += [_scan_behind(pooled) or float(nearest)] * len(others)
        return float(np.quantile(steps, 0.5, method="lower")) if steps else None

    def of(self, signal: Signal, period: float, outages: np.ndarray) -> tuple[str, float]:
        """The column's rule, and its longest age."""
        pace, scanned = signal.pace, self.is_scanned(signal)
        if pace is None:
            return "hold", _rounded_up(max(DAY, 2 * period))
        rule = self._rule(signal, pace, scanned, period)
        if scanned:
            return rule, 1.5 * plain(max(pace.slowest, float(np.quantile(pace.steps, 0.95, method="lower"))))
        # An operator may leave a setting alone for weeks, while a sensor that falls silent for long has failed.
        is_set = signal.role == "action" or not signal.continuous or _words(signal) & _SETPOINT
        return rule, _rounded_up(2 * (pace.longest if is_set else pace.recurring(outages)))

    def _rule(self, signal: Signal, pace: Pace, scanned: bool, period: float) -> str:
        if signal.role != "state" or not signal.continuous or _words(signal) & _SETPOINT:
            return "hold"
        step = pace.slowest if scanned else float(np.median(pace.steps))
        # Beside sensors that are logged on change, only a round of hours marks a column as sampled.
        sampled = (
            scanned or not (self.on_change or self.swinging_door) or (pace.evenness >= _EVEN and step >= _LAB_ROUND)
        )
        if step > period and (_words(signal) & _LAB or (step >= _SPARSE * period and sampled)):
            return "blank"
        if (pace.fastest if scanned else step) <= 0.55 * period:
            return "average"
        if scanned or (self.swinging_door and pace.evenness < _EVEN):
            return "interpolate"
        return "hold" if self.on_change or _scan_behind(pace.steps) else "interpolate"

    def longest_gap(self, stamps: Sequence[np.ndarray], period: float) -> int:
        """In rows. `stamps` are the times at which anything was logged. An outage stands apart from a quiet spell."""
        silences = np.sort(np.concatenate([np.diff(each) for each in stamps]))
        if not len(silences):
            return Layout.longest_gap
        states = [each for each in self.signals if each.role == "state" and each.pace]
        if states and all(map(self.is_scanned, states)):
            longest = 1.5 * min(each.pace.slowest for each in states if each.pace)
        else:
            longer = silences[len(silences) // 2 :].clip(min=period)
            breaks = np.flatnonzero(longer[1:] > _OUTAGE * longer[:-1])
            longest = _rounded_up(2 * longer[breaks[0] if len(breaks) else -1])
        return int(np.clip(np.ceil(longest / period), Layout.longest_gap, MAX_GAP_ROWS))


def _words(signal: Signal) -> set[str]:
    return set(shorten(signal.name).split("_"))


def _scan_behind(steps: np.ndarray) -> float | None:
    """The period of the scan from which readings were dropped, if the steps are its multiples and many are single."""
    short = np.quantile(steps, 0.1, method="lower")
    step = plain(float(np.median(steps[np.abs(steps / short - 1) < 0.2])))
    near = steps[steps < 20 * step] / step
    return step if np.mean(np.abs(near - near.round()) < 0.1) > 0.9 else None
