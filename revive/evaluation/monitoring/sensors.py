"""Finds the cells in which a column stopped behaving like the sensor that it was in training."""

from typing import Literal, NamedTuple

import numpy as np

from revive.logs.allowed_values import category_index
from revive.logs.cell_checks import MAX_MAGNITUDE, ColumnPlace
from revive.logs.faults.codes import is_spelled_like_code

Symptom = Literal["blank", "marker", "stuck", "jumps"]

LEAST_CELLS = 3  # fewer bad readings are masked, and are no failure
_ABSURD_SPANS, _FAR_SPANS = 100, 10  # beyond the logged range, in widths of that range
_LEAST_LEVELS = 20  # a column with fewer is a setting or a switch
_LEAST_BLANKS, _LEAST_STUCK, _LEAST_STILL = 5, 10, 4  # rows on end
_LONGER, _RATHER_LONGER = 3, 1.5  # times as long as in training
_RECURRING = 3
_MORE_BLANKS = 0.1
_JUMP_STEPS, _JUMP_SPANS = 4, 0.25  # times the largest step in training, and its range
_BURST = 20  # rows between the jumps of one failure
_REACH = 8  # rows between an action and its effect


class Runs(NamedTuple):
    begins: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, follows: np.ndarray | bool = True) -> "Runs":
        """Of equal cells. Each NaN is a run of its own."""
        begins = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]) | ~np.asarray(follows))
        return cls(begins, np.diff(begins, append=len(cells)))

    def cells(self, chosen: np.ndarray) -> np.ndarray:
        return np.repeat(chosen, self.lengths)


class Sensor:
    """One column of new logs, beside the same column in the run's sample."""

    def __init__(self, place: ColumnPlace, trained: ColumnPlace) -> None:
        self._place, self._trained, self._column = place, trained, place.column
        self._cells, self._old = place.cells.astype(np.float64), trained.cells.astype(np.float64)
        self._levels = np.unique(self._old[np.isfinite(self._old)])
        self._span = float(np.ptp(self._levels)) if len(self._levels) else 0.0
        self._old_steps = np.nan_to_num(step_sizes(trained, self._old))
        self.is_analogue = self._column.kind == "continuous" and len(self._levels) >= _LEAST_LEVELS

    def blanks(self) -> np.ndarray:
        """Blanks that last far longer, or come far more often, than in training. Rows that are absent do not count."""
        logged = self._place.logs.logged
        blank, found = np.isnan(self._cells[logged]), np.zeros(len(logged), bool)
        old, new = Runs.of(np.isnan(self._old)), Runs.of(blank)
        gaps = old.lengths[np.isnan(self._old[old.begins])]
        usual = np.quantile(gaps, 0.9, method="lower") if len(gaps) >= _RECURRING else 0
        lasting = new.cells(new.lengths >= max(_LEAST_BLANKS, _LONGER * usual)) & blank
        share = np.isnan(self._old).mean()
        often = (blank & ~lasting).sum() > max(2 * _LEAST_BLANKS, (2 * share + _MORE_BLANKS) * len(blank))
        found[logged] = blank if often else lasting
        return found

    def markers(self) -> np.ndarray:
        """Numbers that no working sensor gives."""
        cells, found = self._cells, np.abs(self._cells) > MAX_MAGNITUDE
        if self._column.kind == "category":
            return found | ((category_index(cells, self._column) < 0) & ~np.isnan(cells))
        if not len(self._levels):
            return found
        beyond = np.maximum(self._levels[0] - cells, cells - self._levels[-1])
        runs = Runs.of(cells)
        # A column that really goes so far keeps moving there, and one that passes 999 gets there step by step.
        steps = np.nan_to_num(step_sizes(self._place, cells), nan=np.inf)
        leaps = runs.cells(steps[runs.begins] > self._old_steps.max()) & (beyond > self._span / 2)
        codes = [value for value in np.unique(cells[leaps & ~found]) if is_spelled_like_code(value)]
        found |= np.isin(cells, codes)
        if self.is_analogue:
            found |= beyond > _ABSURD_SPANS * self._span
            found |= leaps & (beyond > _FAR_SPANS * self._span) & runs.cells(runs.lengths >= LEAST_CELLS)
        return found

    def standstills(self) -> tuple[np.ndarray, np.ndarray]:
        """Where it is stuck, and where it stands still for unusually long but may have a reason to."""
        cells, moves = self._cells, self._old_steps[self._old_steps > 0]
        # A setpoint or a price holds and then leaps. A coarse sensor holds too, but moves by its smallest step.
        holds = 2 * len(moves) < np.isfinite(self._old).sum()
        old, new = Runs.of(self._old, self._trained.logs.follows), Runs.of(cells, self._place.logs.follows)
        rests = self._resting_levels(old)
        lengths = old.lengths[~np.isin(self._old[old.begins], rests) & np.isfinite(self._old[old.begins])]
        if not (self.is_analogue and len(moves) and len(lengths)) or (
            holds and np.median(lengths) > 1 and np.median(moves) > 2.5 * np.quantile(moves, 0.05)
        ):
            return np.zeros(len(cells), bool), np.zeros(len(cells), bool)
        resting = np.isin(cells[new.begins].astype(np.float32), rests.astype(np.float32))
        steps = np.nan_to_num(step_sizes(self._place, cells), nan=np.inf)
        settled = np.maximum(steps[new.begins], steps[new.begins - 1]) < np.median(moves) / 100  # if it has no noise
        stuck = (new.lengths >= max(_LEAST_STUCK, _LONGER * lengths.max())) & ~resting & ~settled
        usual = _RATHER_LONGER * np.where(resting, old.lengths.max(), lengths.max())
        return new.cells(stuck), new.cells((new.lengths >= np.maximum(_LEAST_STILL, usual)) & ~stuck)

    def jumps(self, masked: np.ndarray, provoked: np.ndarray | None) -> np.ndarray:
        """Bursts of steps far larger than any in training, among the cells that are not `masked`.

        A reading of the plant has `provoked`: the rows in which an action leapt. What follows those is real. Any other
        jump fails it even alone, whereas an external may well step to a new level.
        """
        found, logs = np.zeros(len(masked), bool), self._place.logs
        if not self.is_analogue:
            return found
        steps = step_sizes(self._place, np.where(masked, np.nan, self._cells))
        at = np.flatnonzero(steps > max(_JUMP_STEPS * self._old_steps.max(), _JUMP_SPANS * self._span))
        since = None
        for burst in np.split(at, np.flatnonzero(np.diff(at) > _BURST) + 1) if len(at) else ():
            first, end = burst[0], logs.ends[np.searchsorted(logs.ends, burst[0], "right")]
            if since is not None and first < since:  # it jumps back
                found[burst[-1] : since], since = False, None
            elif provoked is not None and provoked[max(first - _REACH, 0) : first].any():
                continue
            elif len(burst) > 1:
                found[first : burst[-1]] = True
            elif provoked is not None:
                found[first:end], since = True, end
        return found & ~masked & ~np.isnan(self._cells)

    def leaps(self) -> np.ndarray:
        """Steps beyond any in training."""
        return np.asarray(step_sizes(self._place, self._cells) > self._old_steps.max())

    def _resting_levels(self, runs: Runs) -> np.ndarray:
        """Its bounds, and the levels at which it kept resting in training, like sunshine at night or a shut valve."""
        long = runs.lengths >= max(_LEAST_STILL, _LONGER * np.median(runs.lengths))
        levels, visits = np.unique(self._old[runs.begins[long]], return_counts=True)
        at_end = np.isin(levels, self._levels[[0, -1]]) if len(self._levels) else False
        rows = np.array([np.count_nonzero(self._old == level) for level in levels[:1000]])
        often = (visits >= _RECURRING) & (np.resize(rows, len(levels)) > 0.1 * len(self._old))
        bounds = [bound for bound in (self._column.low, self._column.high) if bound is not None]
        return np.append(levels[at_end | often], [] if self._column.wraps else bounds)


def step_sizes(place: ColumnPlace, cells: np.ndarray) -> np.ndarray:
    """From the last known cell into each one. NaN for a blank, and for the first of a trajectory."""
    known, sizes = np.flatnonzero(np.isfinite(cells)), np.full(len(cells), np.nan)
    near = (np.diff(np.searchsorted(place.logs.ends, known, "right")) == 0) & (np.diff(known) <= LEAST_CELLS)
    sizes[known[1:][near]] = np.abs(place.column.short_way(np.diff(cells[known])))[near]
    return sizes
