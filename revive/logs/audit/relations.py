"""How columns depend on each other: copies, feedback and delays. All of it works on a bounded sample of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DUPLICATE_CORRELATION = 0.99999
DETERMINED_R2 = 0.95
COPY_R2 = 0.99

_MAX_ROWS = 20_000
_MAX_CELLS = 2_000_000
_MIN_ROWS = 30
_BINS = 32
_MOVES_PER_BIN = 4
_FEW_CAUSES = 32
_LEAST_GAIN = 0.002  # of the variance, for one more cause in a mix
_STRETCHES = 6
_LAGS_AT_ONCE = 64
_NEAR_LEADS = 8
_REPEATS = 0.7  # an autocorrelation, after it has been negative
_PEAK_SHARE = 0.5
_NEAR_LAGS = 60
_BEYOND_DOUBT = 0.5  # a partial correlation
_OVER_CHANCE = 1.5
_SIGNIFICANT = 5.0  # standard errors; generous, since residuals of neighbouring rows are seldom independent


class Explanation(NamedTuple):
    share: float = 0.0
    """Of an action's variance."""
    alone: float = 0.0
    """The share that the `closest` cause explains by itself."""
    closest: int = 0
    causes: Sequence[int] = ()
    """Those that count."""


class Delay(NamedTuple):
    lag: int
    correlation: float


def sample_rows(rows: int, width: int) -> np.ndarray:
    """Sorted row numbers. They are drawn at random, because a fixed stride could alias with a cycle of the plant."""
    count = min(_MAX_ROWS, max(_MAX_CELLS // max(width, 1), 500))
    return np.arange(rows) if rows <= count else np.unique(np.random.default_rng(0).integers(rows, size=count))


def standardise(table: np.ndarray) -> np.ndarray:
    """[N, W] with zero mean and unit standard deviation. Missing cells and flat columns become zero."""
    known = ~np.isnan(table)
    count = np.maximum(known.sum(0), 1)
    centred = np.where(known, table - np.nansum(table, 0, np.float64) / count, 0.0)
    std = np.sqrt(np.square(centred).sum(0) / count)
    moves = np.fmax.reduce(table, 0, initial=-np.inf) > np.fmin.reduce(table, 0, initial=np.inf)
    return centred * np.divide(1, std, out=np.zeros_like(std), where=moves)


def correlations(table: np.ndarray) -> np.ndarray:
    """Pearson correlations, [W, W], each over the rows where both columns are present."""
    known, values = (~np.isnan(table)).astype(np.float64), standardise(table)
    count = np.maximum(known.T @ known, 1)
    mean = values.T @ known / count
    variance = np.square(values).T @ known / count - np.square(mean)
    usable = (count >= _MIN_ROWS) & (variance > 1e-9) & (variance.T > 1e-9)
    scale = np.sqrt(np.where(usable, variance * variance.T, np.inf))
    return (values.T @ values / count - mean * mean.T) / scale


def explained_by(cause: np.ndarray, effect: np.ndarray) -> float:
    """The best R² of three fits of the effect to the cause: a line, one step, and the means of quantile bins."""
    both = ~np.isnan(cause) & ~np.isnan(effect)
    cause, effect = standardise(np.stack([cause[both], effect[both]], 1)).T
    if len(cause) < _MIN_ROWS or not effect.any():
        return 0.0
    ordered = effect[np.argsort(cause)]
    levels = np.sort(cause)
    # One step, at the best threshold.
    below = np.arange(1, len(cause))
    switch = (np.square(ordered.cumsum()[:-1]) / (below * below[::-1]))[np.diff(levels) > 0].max(initial=0)
    # Few bins for a cause that seldom moves, or any other piecewise-constant signal would seem to follow from it.
    count = min(_BINS, len(levels) // 10, int(np.count_nonzero(np.diff(cause))) // _MOVES_PER_BIN)
    edges = np.unique(levels[np.linspace(0, len(levels) - 1, count).astype(int)])
    bins = np.searchsorted(edges, cause)
    binned = (np.square(np.bincount(bins, effect)) / np.maximum(np.bincount(bins), 1)).sum() / len(cause)
    return float(max(np.mean(cause * effect) ** 2, switch, binned))


def copies(action: np.ndarray, column: np.ndarray) -> bool:
    """Whether the column only restates the action: in other units, or as a lamp that is on while the action is."""
    pair = np.stack([action, column], 1)
    if abs(correlations(pair)[0, 1]) > DUPLICATE_CORRELATION:
        return True
    # A continuous reading that follows the action closely may be a fast state, or the input of its controller.
    return len(np.unique(column[~np.isnan(column)])) <= 2 and explained_by(action, column) > COPY_R2


def may_copy(action: np.ndarray, table: np.ndarray) -> np.ndarray:
    """A quick test that spares `copies` most columns of a wide table, [N, W]."""
    low, high = np.fmin.reduce(table, 0), np.fmax.reduce(table, 0)
    two_valued = (low < high) & ~((table > low) & (table < high)).any(0)
    return np.asarray(two_valued | (np.abs(_correlations_with(action, table)) > COPY_R2))


def determined_share(action: np.ndarray, causes: np.ndarray) -> float:
    """How much of the action's variance follows from one of the causes, [N, W], or from their best linear mix."""
    return explain(action, causes).share


def explain(action: np.ndarray, causes: np.ndarray) -> Explanation:
    known, width = ~np.isnan(action), causes.shape[1]
    action, causes = action[known], causes[known]
    if not width or len(action) < 10 * min(width, _FEW_CAUSES):
        return Explanation()
    if width <= _FEW_CAUSES:
        filled, likely = standardise(causes), list(range(width))
        mix, chosen = filled @ (_pseudo_inverse(filled) @ (action - action.mean())), likely
    else:
        likely = np.argsort(-np.abs(_correlations_with(action, causes)))[:_FEW_CAUSES].tolist()
        mix, chosen = _held_out_mix(action, causes), best_mix(action, causes)[1]
    alone, closest = max((explained_by(causes[:, at], action), at) for at in likely)
    return Explanation(max(alone, explained_by(mix, action)), alone, closest, chosen)


def best_mix(target: np.ndarray, causes: np.ndarray) -> tuple[float, list[int]]:
    """Forward selection: the R² of a few of the causes, [N, W], and which they are."""
    known = ~np.isnan(target)
    target, rest = target[known], standardise(causes[known])
    residual, chosen = standardise(target[:, None])[:, 0], list[int]()
    # A signal that seldom moves shows few situations, and as many causes would fit any of them.
    most = min(_FEW_CAUSES, rest.shape[1], len(target) // 10, np.count_nonzero(np.diff(target)) // _MOVES_PER_BIN)
    for _ in range(most):
        sizes = np.einsum("nw,nw->w", rest, rest)
        gains = np.square(residual @ rest) / np.maximum(sizes, 1e-6 * len(target))
        if gains[best := int(gains.argmax())] < _LEAST_GAIN * len(target):
            break
        chosen.append(best)
        unit = rest[:, best] / np.sqrt(sizes[best])
        residual -= unit * (unit @ residual)
        rest -= np.outer(unit, unit @ rest)
    return (1 - float(np.mean(np.square(residual))) if chosen else 0.0), chosen


def _held_out_mix(action: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Hundreds of slow signals fit any other slow one, so each stretch is predicted from the other stretches."""
    filled, mix = standardise(causes), np.zeros(len(action))
    odd = np.arange(len(action)) * _STRETCHES // len(action) % 2 == 1
    for rows in (odd, ~odd):
        inputs = np.column_stack([np.ones(len(action)), filled[:, best_mix(action[rows], causes[rows])[1]]])
        mix[~rows] = inputs[~rows] @ (_pseudo_inverse(inputs[rows]) @ action[rows])
    return mix


def _correlations_with(cells: np.ndarray, table: np.ndarray) -> np.ndarray:
    """One row of `correlations`, [W]."""
    known = ~np.isnan(cells)
    own, values = standardise(cells[known, None])[:, 0], standardise(table[known])
    present = (~np.isnan(table[known])).astype(np.float64)
    count = np.maximum(present.sum(0), 1)
    variance = np.square(own) @ present / count - np.square(own @ present / count)
    return np.asarray(own @ values / count / np.sqrt(np.where(variance > 1e-9, variance, np.inf)))


def delays(
    changes: np.ndarray, baseline: np.ndarray, action: np.ndarray, rows: np.ndarray, max_lag: int
) -> list[Delay | None]:
    """For each state, the action's lag with the largest partial correlation to its change, or None.

    `changes` is [N, S]. `baseline`, [N, W], is regressed out first. They are at `rows` of the whole column `action`.
    """
    dof = len(changes) - baseline.shape[1]
    if dof < _MIN_ROWS:
        return [None] * changes.shape[1]
    baseline = standardise(baseline)
    projection = _pseudo_inverse(baseline)

    def unexplained(table: np.ndarray) -> np.ndarray:
        residuals = standardise(table)
        residuals -= baseline @ (projection @ residuals)
        norms = np.linalg.norm(residuals, axis=0)
        return residuals / np.where(norms > 1e-4 * np.sqrt(len(residuals)), norms, np.inf)

    def correlated(lags: np.ndarray) -> np.ndarray:
        blocks = np.array_split(lags, len(lags) // _LAGS_AT_ONCE + 1)
        return np.concatenate([effects @ unexplained(action.take(rows[:, None] - b, mode="clip")) for b in blocks], 1)

    effects = unexplained(changes).T
    partial = correlated(np.arange(max_lag + 1))
    far = partial[:, _NEAR_LAGS:]
    strongest = np.abs(far).max(1, initial=0)
    doubtful = (strongest < _BEYOND_DOUBT) & (strongest * np.sqrt(dof) > _SIGNIFICANT)
    if doubtful.any():
        # Slow cycles correlate at long lags, and as much with actions that lie as far ahead, which cannot be causes.
        chance = np.abs(correlated(-np.arange(_NEAR_LAGS, max_lag + 1))).max(1)
        far[doubtful & (strongest < _OVER_CHANCE * chance)] = 0
    if far.any() and _repeats(action, rows, max_lag):
        # On a timetable, yesterday's actions foretell the next ones, and so all that moves in the same row as those.
        far[strongest < _OVER_CHANCE * np.abs(correlated(-np.arange(1, _NEAR_LEADS + 1))).max(1)] = 0
    return [
        Delay(lag, float(row[lag])) if abs(row[lag]) * np.sqrt(dof) > _SIGNIFICANT else None
        for row, lag in zip(partial, map(_first_peak, np.abs(partial)), strict=True)
    ]


def _repeats(action: np.ndarray, rows: np.ndarray, max_lag: int) -> bool:
    rows = rows[:: len(rows) // 1000 + 1]
    lagged = standardise(action.take(rows[:, None] - np.arange(max_lag + 1), mode="clip"))
    alike = lagged[:, 0] @ lagged / len(rows)
    return bool(((alike > _REPEATS) & (np.minimum.accumulate(alike) < 0)).any())


def _first_peak(strengths: np.ndarray) -> int:
    """A daily cycle correlates again hours later, so the first peak counts unless a later one is far higher."""
    first = int((strengths >= _PEAK_SHARE * strengths.max()).argmax())
    length = np.append(strengths[first:] >= _PEAK_SHARE * strengths[first], False).argmin()
    return first + int(strengths[first : first + length].argmax())


def _pseudo_inverse(inputs: np.ndarray) -> np.ndarray:
    """[W, N]. Times any targets, it gives their least-squares weights."""
    return np.linalg.solve(inputs.T @ inputs + 1e-9 * len(inputs) * np.eye(inputs.shape[1]), inputs.T)
