"""The loops over time, for equations that have been linearised at every row. Import them only where used."""

import numpy as np

from revive.model.compiling import compiled

_TRUSTED = 2.0  # a linearisation is followed for this far, in scaled states


@compiled
def kalman(
    linear: tuple[np.ndarray, np.ndarray, np.ndarray],
    records: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    noise: tuple[np.ndarray, np.ndarray, np.ndarray],
    limits: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's first state, and its innovations, their variances and their gains. A blank has 0, 1 and 0.

    A stretch begins around its first point of linearisation, with the variances `prior`.
    """
    (points, values, slopes), (first, before, doubt, after) = linear, records
    (process, sensor, prior), (low, high, wraps) = noise, limits
    (rows, order), columns = points.shape, after.shape[1]
    starts, gains = np.empty((rows, order)), np.zeros((rows, columns, order))
    errors, variances = np.zeros((rows, columns)), np.ones((rows, columns))
    mean, away, gain = np.zeros(order), np.zeros(order), np.zeros(order)
    covariance, half = np.zeros((order, order)), np.zeros((order, order))
    for t in range(rows):
        if first[t]:
            for i in range(order):
                mean[i] = points[t, i]
                for j in range(order):
                    covariance[i, j] = prior[i] if i == j else 0.0
                if i < columns and not np.isnan(before[t, i]):
                    mean[i], covariance[i, i] = before[t, i], sensor[i]
        for i in range(order):
            starts[t, i] = min(max(mean[i], low[i]), high[i])
            away[i] = starts[t, i] - points[t, i]
            if i < columns and wraps[i]:
                starts[t, i], away[i] = _short_way(starts[t, i]), _short_way(away[i])
            away[i] = min(max(away[i], -_TRUSTED), _TRUSTED)
        for i in range(order):
            mean[i] = values[t, i]
            for j in range(order):
                mean[i] += slopes[t, j, i] * away[j]
                half[i, j] = 0.0
                for k in range(order):
                    half[i, j] += slopes[t, k, i] * covariance[k, j]
        for i in range(order):
            for j in range(i + 1):
                total = process[i] if i == j else 0.0
                for k in range(order):
                    total += half[i, k] * slopes[t, k, j]
                for k in range(order, slopes.shape[1]):
                    total += slopes[t, k, i] * slopes[t, k, j] * doubt[t, k - order] ** 2
                covariance[i, j] = covariance[j, i] = total
        for column in range(columns):
            if np.isnan(after[t, column]):
                continue
            error, variance = after[t, column] - mean[column], max(covariance[column, column], 0.0) + sensor[column]
            errors[t, column], variances[t, column] = _short_way(error) if wraps[column] else error, variance
            for i in range(order):
                gains[t, column, i] = gain[i] = covariance[i, column] / variance
                mean[i] += gain[i] * errors[t, column]
            for i in range(order):
                for j in range(order):
                    covariance[i, j] -= gain[i] * gain[j] * variance
            for i in range(order):  # the same, without the cancellation
                covariance[i, column] = covariance[column, i] = gain[i] * sensor[column]
    return starts, errors, variances, gains


@compiled
def sensitivities(first: np.ndarray, slopes: np.ndarray, gains: np.ndarray, direct: np.ndarray) -> np.ndarray:
    """[N, columns, P]. How each prediction moves with P weights, whose `direct` effects are [N, states, P]."""
    (rows, columns, order), (states, size) = gains.shape, direct.shape[1:]
    result, state, following = np.empty((rows, columns, size)), np.zeros((order, size)), np.zeros((order, size))
    for t in range(rows):
        for i in range(order):
            for place in range(size):
                following[i, place] = direct[t, i, place] if i < states else 0.0
            for j in range(0 if first[t] else order):
                for place in range(size):
                    following[i, place] += slopes[t, j, i] * state[j, place]
        state, following = following, state
        for column in range(columns):
            for place in range(size):
                result[t, column, place] = state[column, place]
            for i in range(order):
                for place in range(size):
                    state[i, place] -= gains[t, column, i] * result[t, column, place]
    return result


@compiled
def first_slopes(first: np.ndarray, slopes: np.ndarray, gains: np.ndarray, surprises: np.ndarray) -> np.ndarray:
    """[N, order]. At each stretch's first row, the slope of its log-likelihood in its first state: a smoother's pass.

    `surprises` are the innovations over their variances.
    """
    rows, columns, order = gains.shape
    result, later = np.zeros((rows, order)), np.zeros(order)
    for t in range(rows - 1, -1, -1):
        for column in range(columns - 1, -1, -1):
            total = surprises[t, column]
            for i in range(order):
                total -= gains[t, column, i] * later[i]
            later[column] += total
        for j in range(order):
            for i in range(order):
                result[t, j] += slopes[t, j, i] * later[i]
        for j in range(order):
            later[j] = 0.0 if first[t] else result[t, j]
    return result


@compiled
def _short_way(difference: float) -> float:
    return difference - 2 * np.floor((difference + 1) / 2)
