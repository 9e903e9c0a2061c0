"""When a column's readings come: at each scan, or only when the value has changed."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import mannwhitneyu

_SAMPLE = 100_000
_CHANCE = 1e-4  # of taking one scanned column for one that is logged on change
_MOSTLY = 0.8
_LONG = 1.6  # usual steps
_RECURS = 3
_APART = 5  # times as long as a wait that recurs, a wait is a failure
_WAITS = 1000
_AT_END = 0.02  # of the range


@dataclass(frozen=True, eq=False)
class Pace:
    steps: np.ndarray
    """A sample of the times between readings, in seconds."""
    slowest: float
    fastest: float
    """The usual step in the file where it is longest, and shortest."""
    evenness: float
    """The share of the steps that are of their file's usual length."""
    filled: bool
    """Whether those steps also fill most of the time."""
    repeats: bool
    """Whether it is often written again without having changed."""
    on_change: bool
    """Whether the values show that a reading was logged because it differed from the last."""
    drifts: bool | None
    """Whether long waits end in changes of any size, which under a deadband are never small. None if unclear."""
    longest: float
    """The longest wait for a reading, or for the end of the logs."""
    rest: float
    """The longest such wait at an end of the column's range, where a valve is shut or the sun is down."""
    waits: np.ndarray
    """When the longest of the other waits began and ended, [K, 2], the longest first."""

    def recurring(self, outages: np.ndarray) -> float:
        """The longest wait that is no failure. `outages` are the sorted times at which all tags fell silent."""
        begins, ends = self.waits.T
        own = (ends - begins)[np.searchsorted(outages, begins) == np.searchsorted(outages, ends)]
        recurs = own[: min(_RECURS, (len(own) + 1) // 2)].min(initial=np.inf)
        return max(self.rest, float(np.median(self.steps)), float(own[own <= _APART * recurs].max(initial=0)))


def pace_of(seconds: np.ndarray, values: np.ndarray, files: np.ndarray, runs: np.ndarray, end: float) -> Pace | None:
    """Of readings in order, none NaN. A step counts within one value of `runs`. It is None if there is no step."""
    waits = np.diff(seconds)
    real = (np.diff(runs) == 0) & (waits > 0)
    steps, changes, files = waits[real], np.abs(np.diff(values))[real], files[1:][real]
    if not len(steps):
        return None
    parts = np.split(steps, np.flatnonzero(np.diff(files)) + 1)
    medians, sizes = np.array([np.quantile(part, 0.5, method="lower") for part in parts]), [len(part) for part in parts]
    relative = steps / np.repeat(medians, sizes)
    usual, order = np.abs(relative - 1) <= 0.4, np.argsort(-steps, kind="stable")
    rates = medians[np.array(sizes) >= min(10, max(sizes))]
    # Outages are no evidence either way, so a few are left out.
    filled = steps[usual].sum() >= _MOSTLY * steps[order[min(_RECURS, (len(steps) + 1) // 2) - 1 :]].sum()
    at_end = np.minimum(values - values.min(), values.max() - values) <= _AT_END * np.ptp(values)
    rests, tail = at_end[:-1][real], end - float(seconds[-1])
    others = order[~rests[order]][:_WAITS]
    return Pace(
        steps=steps[:: len(steps) // _SAMPLE + 1].copy(),
        slowest=float(rates.max()),
        fastest=float(rates.min()),
        evenness=float(usual.mean()),
        filled=bool(filled),
        repeats=bool(np.mean(changes[usual] == 0) > 0.1),
        on_change=_logged_on_change(values[: _SAMPLE + 1], real[:_SAMPLE], relative[:_SAMPLE]),
        drifts=_drifts(changes[(relative >= _LONG) & (steps < 0.98 * steps.max())]),  # the longest may be heartbeats
        longest=max(float(steps.max()), tail),
        rest=float(steps[rests].max(initial=tail if at_end[-1] else 0)),
        waits=np.column_stack([seconds[:-1][real][others], seconds[1:][real][others]]),
    )


def _drifts(changes: np.ndarray) -> bool | None:
    if len(changes) < 20:
        return None
    small = np.mean(changes < 0.4 * np.median(changes))
    return True if small > 0.1 else False if small < 0.05 else None


def _logged_on_change(values: np.ndarray, real: np.ndarray, relative: np.ndarray) -> bool:
    """Rows that were merely lost leave small changes between the others, and larger changes across the gaps."""
    signed = np.diff(values)[real]
    changes, relative = np.abs(signed), relative[: len(signed)]
    short, long = relative <= 1.2, relative >= _LONG
    if long.mean() < 0.05 or not short.any():
        return False
    gaps = relative[long].round()
    if np.median(gaps) > 2 and np.mean(gaps == np.median(gaps)) > _MOSTLY:  # such as weekends
        return False
    # A deadband: the chance of no small change among so many is slight. A ramp has none either, but goes on in gaps.
    least, usual = changes[short].min(), np.median(changes[short])
    like_the_rest = np.mean(changes[long] >= least / 2) > 0.7 and np.median(changes[long]) < 1.5 * usual
    is_sequence = 2 < len(np.unique(values[:1000])) < 8  # its phases follow each other at every row
    if least > 0 and like_the_rest and not is_sequence and (1 - 0.5 * least / usual) ** short.sum() < _CHANCE:
        return True
    over_two = np.abs(signed[:-1] + signed[1:])[short[:-1] & short[1:]][::2]
    if min(len(over_two), long.sum()) < 10 or changes[long].mean() >= 0.8 * over_two.mean():
        return False
    return bool(mannwhitneyu(changes[long], over_two, alternative="less").pvalue < _CHANCE)
