"""Finds the failed readings of one column. Masking a real event does harm too, so every rule asks for a wide margin."""

from typing import NamedTuple

import numpy as np

from revive.logs.faults.codes import LEAST_CODE, is_code
from revive.logs.wrapping import short_way

_SAMPLE = 100_000
_MOST_FAULTY = 0.2  # of a column's cells; beyond that they are what the column does

_ABSURD_SPANS = 100  # distance from all other cells, in widths of their range
_ABSURD_ANYWHERE = 1e9
_MOST_CODES = 3
_LEAST_LEVELS = 20

_LEAST_STEPS = 30
_LEAST_JUMP = 12  # in median steps
_MARGIN = 4  # a jump is this many times as large as the column's ordinary steps ever get
_SPIKE_ROWS = 2
_DROPOUT_ROWS = 20
_NEIGHBOURS = 6
_HELD = 0.3  # the share of rows without a step from which a column is a staircase


class Excursions(NamedTuple):
    """Runs of cells that a column jumped into and straight back from."""

    starts: np.ndarray
    stops: np.ndarray
    signs: np.ndarray
    """1 for a jump up, and -1 for a jump down."""

    def cells(self) -> np.ndarray:
        return np.array([at for run in zip(self.starts, self.stops, strict=True) for at in range(*run)], np.int64)


def absurd(cells: np.ndarray) -> np.ndarray:
    """Which cells lie far beyond all others, and are either huge or a code such as -9999, however long it lasts."""
    found, present = np.zeros(len(cells), bool), cells[~np.isnan(cells)].astype(np.float64)
    if not len(present) or max(-present.min(), present.max()) < LEAST_CODE:
        return found
    centre = np.median(present[:: len(present) // _SAMPLE + 1])
    distances, first = np.abs(present - centre), int((1 - _MOST_FAULTY) * len(present))
    outer = np.sort(np.partition(distances, first - 1)[first - 1 :]) if first else distances[:0]
    for gap in np.flatnonzero((outer[:-1] > 0) & (outer[1:] / _ABSURD_SPANS > 2 * outer[:-1])):
        far = distances > outer[gap]
        values = np.unique(present[far])
        modest = np.abs(values[np.abs(values) < _ABSURD_ANYWHERE])
        coded = len(modest) <= _MOST_CODES and modest.min(initial=np.inf) >= LEAST_CODE
        # A setpoint with a few levels may well have a distant one.
        if not len(modest) or (coded and len(np.unique(present[~far][:_SAMPLE])) >= _LEAST_LEVELS):
            found[~np.isnan(cells)] = far
            break
    return found


def find_excursions(values: np.ndarray, joined: np.ndarray, period: float | None) -> Excursions | None:
    """Spikes and dropouts among `values`, [N], none of them NaN. `joined`, [N - 1], is false between trajectories.

    They count only if they stand apart from all else that the column does. Heavy-tailed noise, contacts and real steps
    have jumps of every size, or jumps that do not come back, and so leave no such gap.
    """
    steps = np.where(joined, short_way(np.diff(values), period), 0.0)
    sizes = np.abs(steps)
    moves = sizes[sizes > 0]
    if len(moves) < _LEAST_STEPS:
        return None
    threshold, largest = _LEAST_JUMP * float(np.median(moves[:: len(moves) // _SAMPLE + 1])), moves.max()
    if threshold >= largest or _rests_on_one_value(values):
        return None
    while threshold < largest:
        large = np.flatnonzero(sizes > threshold / _MARGIN)
        if len(large) <= 2 * np.count_nonzero(sizes[large] > threshold):
            found = _excursions(values, steps, joined, threshold, period)
            explained = np.isin(large, np.concatenate([found.starts - 1, found.stops - 1, found.cells()]))
            if len(found.starts) and 2 * np.count_nonzero(~explained) <= len(found.starts):
                return found if (found.stops - found.starts).sum() <= _MOST_FAULTY * len(values) else None
        threshold *= 2**0.25
    return None


def _rests_on_one_value(values: np.ndarray) -> bool:
    """Such a column, like rain or a door, consists of pulses."""
    sample = values[:: len(values) // _SAMPLE + 1]
    return bool(np.mean(sample == np.median(sample)) > 0.5)


def _excursions(
    values: np.ndarray, steps: np.ndarray, joined: np.ndarray, threshold: float, period: float | None
) -> Excursions:
    jumps, ordinary = np.flatnonzero(np.abs(steps) > threshold).tolist(), threshold / _MARGIN
    runs: dict[int, tuple[int, float]] = {}
    resumes, fixed = 0, _may_be_fixed(values, steps, np.array(jumps, np.int64) + 1)
    for place, jump in enumerate(jumps):
        if jump < resumes:
            continue
        for back in jumps[place + 1 : place + 1 + _SPIKE_ROWS]:
            start, stop, rows = jump + 1, back + 1, back - jump
            if rows > _DROPOUT_ROWS or not joined[jump:stop].all():
                break
            # A real pulse that lasts has noise on it, and a failed sensor repeats one number.
            brief = rows <= _SPIKE_ROWS or (fixed[place] and (values[start:stop] == values[start]).all())
            missed = abs(short_way(values[stop] - values[jump], period))
            height = min(abs(steps[jump]), abs(steps[back]))
            returns = missed <= np.clip((rows + 1) * ordinary, height / 10, height / 2)
            if brief and returns and _is_the_odd_one_out(values, start, stop, period):
                runs[start], resumes = (stop, np.sign(steps[jump])), stop
                break
    runs |= _runs_of_codes(values, steps, joined, values[list(runs)], ordinary)
    starts = sorted(runs)
    stops, signs = ([runs[start][part] for start in starts] for part in (0, 1))
    return Excursions(np.array(starts, np.int64), np.array(stops, np.int64), np.array(signs))


def _may_be_fixed(values: np.ndarray, steps: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Which of the jumps may lead to a failed sensor's number.

    A column that is logged only when it changes shows no noise on a real pulse either. There the number must be zero,
    look like a code, or be one that the column jumps to again.
    """
    if np.mean(steps == 0) < _HELD:
        return np.ones(len(starts), bool)
    levels, level, visits = np.unique(values[starts], return_inverse=True, return_counts=True)
    return np.asarray((visits > 1) | [not each or is_code(each) for each in levels.tolist()])[level]


def _is_the_odd_one_out(values: np.ndarray, start: int, stop: int, period: float | None) -> bool:
    """Good cells between two failed ones are an excursion too, but they resemble the cells further away."""
    reach = stop - start + _NEIGHBOURS
    around = values[max(start - reach, 0) : stop + reach]
    inside, outside = (np.median(np.abs(short_way(around - values[at], period))) for at in (start, stop))
    return bool(inside > outside)


def _runs_of_codes(
    values: np.ndarray, steps: np.ndarray, joined: np.ndarray, codes: np.ndarray, ordinary: float
) -> dict[int, tuple[int, float]]:
    """A number that failed once needs less proof elsewhere: at a trajectory's end, or close to the true value."""
    at = np.flatnonzero(np.isin(values, codes))
    if not len(at):
        return {}
    goes_on = (np.diff(at) == 1) & (np.diff(values[at]) == 0) & joined[at[:-1]]
    runs = {}
    for start, last in zip(at[np.append(True, ~goes_on)], at[np.append(~goes_on, True)], strict=True):
        sides = [sign * steps[side] for side, sign in ((start - 1, 1), (last, -1)) if 0 <= side < len(steps)]
        sides = [side for side in sides if side]  # a step between trajectories is zero
        if sides and last - start < _DROPOUT_ROWS and min(map(abs, sides)) > ordinary:
            runs[start] = last + 1, np.sign(sides[0])
    return runs
