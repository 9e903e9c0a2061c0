"""Whether a column follows the week.

The evidence is each part of the day's change to the next day. That holds no daily pattern, and hardly any drift.
"""

import numpy as np
from scipy.special import fdtrc

from revive.logs.calendar import DAY, EPOCH

_PARTS = 6  # of a day
_FEWEST_WEEKDAYS = 4
_LEAST_GAIN = 0.1  # of the held-out squared error
_LEAST_SIZE = 0.05  # of the column's standard deviation
_CHANCE = 0.002  # of a false alarm in any column, for each pattern and stretch
_STRETCH = 3  # weeks
# The regressors of each weekday's change, from Monday's. A weekend has fewer to fit, and so shows in shorter logs.
_NO_PATTERN = np.ones((7, 1))
_PATTERNS = (np.eye(7), np.column_stack([_NO_PATTERN, [0, 0, 0, 0, -1, 0, 1]]))


def can_show_weeks(stamps: np.ndarray, period: float) -> bool:
    """Rows seven hours apart meet each time of day once a week, so a daily pattern would pass for a weekly one."""
    in_step_with_days = period <= 600 or DAY % period == 0
    return in_step_with_days and len(np.unique(np.round((stamps - stamps[0]) / period))) * period >= 13.9 * DAY


def weekly_gain(stamps: np.ndarray, values: np.ndarray, columns: int) -> float:
    """The share of the error in held-out weeks that the weekday removes, or 0 if chance could explain it.

    `columns` is how many are tried, since each is one more chance of a false alarm.
    """
    present = np.isfinite(values)
    if not present.any():
        return 0.0
    values = values[present].clip(*np.quantile(values[present], [0.005, 0.995]))
    changes, least = _changes(stamps[present], values), _LEAST_SIZE * values.std()
    changes = changes[np.isfinite(changes).any((1, 2))]
    # A shutdown, as at Christmas, can hide the pattern of all other weeks.
    stretches = [changes[at : at + _STRETCH] for at in range(len(changes) - _STRETCH + 1)]
    trials = [(changes, _CHANCE), *((each, _CHANCE / len(stretches)) for each in stretches)]
    return max(_gain(weeks, pattern, chance / columns, least) for weeks, chance in trials for pattern in _PATTERNS)


def _changes(stamps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[weeks, weekdays, parts], and NaN where either day has no reading."""
    parts = ((stamps + EPOCH.weekday() * DAY) // (DAY / _PARTS)).astype(np.int64)
    parts -= parts.min() // (7 * _PARTS) * 7 * _PARTS
    size = (parts.max() // (7 * _PARTS) + 1) * 7 * _PARTS
    counts = np.bincount(parts, minlength=size)
    means = (np.bincount(parts, values, size) / np.where(counts, counts, np.nan)).reshape(-1, _PARTS)
    return np.diff(means, axis=0, append=np.nan).reshape(-1, 7, _PARTS)


def _gain(changes: np.ndarray, pattern: np.ndarray, chance: float, least: float) -> float:
    known = np.isfinite(changes)
    known &= known.sum(0) > 1  # a week can be held out only if another is left
    weekdays = known.any((0, 2))
    between = np.linalg.matrix_rank(pattern * weekdays[:, None]) - 1
    if weekdays.sum() < _FEWEST_WEEKDAYS or not between:
        return 0.0
    (plain, plain_held_out), (weekly, weekly_held_out) = (_errors(changes, known, of) for of in (_NO_PATTERN, pattern))
    explained, left = (plain**2).sum() - (weekly**2).sum(), (weekly**2).sum()
    if explained <= known.sum() * least**2:
        return 0.0
    within = known.any(2).sum() - between - 1
    ratio = explained / between / max(left / within, 1e-12 * explained)
    # An F test. Parts of a day that move together count as one.
    # Neighbouring changes share a day, so each counts as less than one.
    spread = np.einsum("wdp,wdq->pq", plain, plain)
    worth = 0.75 * np.trace(spread) ** 2 / (spread**2).sum()
    significant = fdtrc(worth * between, worth * within, ratio) < chance
    before, after = ((errors**2).sum((1, 2))[known.any((1, 2))] for errors in (plain_held_out, weekly_held_out))
    gain = 1 - after.sum() / before.sum()
    return float(gain) if significant and gain >= _LEAST_GAIN and np.mean(after < before) > 0.5 else 0.0


def _errors(changes: np.ndarray, known: np.ndarray, pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The errors of least squares for each part of the day: fitted on all weeks, and on the other weeks only."""
    changes = np.where(known, changes, 0)
    grams, sums = np.einsum("wdp,di,dj->wpij", known, pattern, pattern), np.einsum("wdp,di->wpi", changes, pattern)

    def errors(gram: np.ndarray, total: np.ndarray) -> np.ndarray:
        return known * (changes - np.einsum("wpij,wpj,di->wdp", np.linalg.pinv(gram, hermitian=True), total, pattern))

    gram, total = grams.sum(0, keepdims=True), sums.sum(0, keepdims=True)
    return errors(gram, total), errors(gram - grams, total - sums)
