"""The two loops over time. They are compiled: their steps are so small that NumPy's overhead would be all of the cost.

Import this module only where it is used, since Numba is slow to load and a stored simulator does not need it.
"""

import numpy as np
from numba import njit

_NEGLIGIBLE = 1e-12  # a modal form's zeros, after rounding
_ON_LIMIT = 1e-6


@njit(error_model="numpy")
def simulate(
    dynamics: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
    gain: np.ndarray,
    first: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    known: np.ndarray,
    limits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fields of a `Trace`."""
    steps, batch, readings = outputs.shape
    order, (units, width) = len(dynamics), hidden.shape
    features, states = np.ones((steps, batch, width + units)), np.zeros((steps, batch, order))
    errors, counted, state = np.zeros(outputs.shape), np.zeros(outputs.shape, np.bool_), first.copy()
    for t in range(steps):
        for b in range(batch):
            for i in range(width - 1):
                features[t, b, i] = state[b, i] if i < order else inputs[t, b, i - order]
            for unit in range(units):
                total = 0.0
                for i in range(width):
                    total += hidden[unit, i] * features[t, b, i]
                features[t, b, width + unit] = np.tanh(total)
            for row in range(order):
                total = 0.0
                for i in range(width + units):
                    total += dynamics[row, i] * features[t, b, i]
                states[t, b, row] = state[b, row] = total
            for column in range(readings):
                reading, predicted = outputs[t, b, column], output[column, order]
                for i in range(order):
                    predicted += output[column, i] * states[t, b, i]
                below = predicted < reading <= limits[0, column] + _ON_LIMIT
                above = predicted > reading >= limits[1, column] - _ON_LIMIT
                if known[t, b, column] and not (below or above):
                    errors[t, b, column], counted[t, b, column] = reading - predicted, True
                    for row in range(order):
                        state[b, row] += gain[row, column] * (reading - predicted)
    return features, states, errors, counted


@njit(error_model="numpy")
def sensitivities(
    dynamics: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
    gain: np.ndarray,
    places: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    size: int,
    trace: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    weights: np.ndarray,
) -> np.ndarray:
    """[B, T, O, size]. How each prediction, times its `weights`, moves with the system's weights and the first state.

    `places` gives each weight's column, or -1 if it is fixed. The first state has the last columns.
    """
    features, states, errors, counted = trace
    steps, batch, readings = errors.shape
    order, (units, width) = len(dynamics), hidden.shape
    result = np.empty((batch, steps, readings, size))
    # Rows: the state, the hidden units, the next state, and the outputs.
    rows = np.zeros((2 * order + units + readings, size))
    following, read = order + units, 2 * order + units
    for b in range(batch):
        _clear(rows, 0, order)
        for i in range(order):
            rows[i, size - order + i] = 1.0
        for t in range(steps):
            _clear(rows, order, len(rows))
            for unit in range(units):
                slope = 1.0 - features[t, b, width + unit] ** 2
                for i in range(order):
                    _add(rows, order + unit, slope * hidden[unit, i], i)
                for i in range(width):
                    if places[1][unit, i] >= 0:
                        rows[order + unit, places[1][unit, i]] += slope * features[t, b, i]
            for row in range(order):
                for i in range(order + units):
                    _add(rows, following + row, dynamics[row, i if i < order else i - order + width], i)
                for i in range(width + units):
                    if places[0][row, i] >= 0:
                        rows[following + row, places[0][row, i]] += features[t, b, i]
            for column in range(readings):
                for i in range(order + 1):
                    if i < order:
                        _add(rows, read + column, output[column, i], following + i)
                    if places[2][column, i] >= 0:
                        rows[read + column, places[2][column, i]] += states[t, b, i] if i < order else 1.0
                for place in range(size):
                    result[b, t, column, place] = weights[t, b, column] * rows[read + column, place]
            _clear(rows, 0, order)
            for row in range(order):
                _add(rows, row, 1.0, following + row)
                for column in range(readings):
                    if counted[t, b, column]:
                        _add(rows, row, -gain[row, column], read + column)
                        if places[3][row, column] >= 0:
                            rows[row, places[3][row, column]] += errors[t, b, column]
    return result


@njit
def _clear(rows: np.ndarray, first: int, last: int) -> None:
    for row in range(first, last):
        for place in range(rows.shape[1]):
            rows[row, place] = 0.0


@njit
def _add(rows: np.ndarray, target: int, factor: float, source: int) -> None:
    if abs(factor) > _NEGLIGIBLE:
        for place in range(rows.shape[1]):
            rows[target, place] += factor * rows[source, place]
