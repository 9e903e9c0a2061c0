"""The two loops over time. They are compiled: their steps are so small that NumPy's overhead would be all of the cost.

Import this module only where it is used, since Numba is slow to load and a stored simulator does not need it.
"""

import numpy as np

from revive.model.compiling import compiled

_ON_LIMIT = 1e-6


@compiled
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
                features[t, b, width + unit] = 1.0 - 2.0 / (np.exp(2.0 * total) + 1.0)  # tanh, at a third of the cost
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


@compiled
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
    # The loops index cell by cell, since Numba counts references to a slice, which costs more than its arithmetic.
    features, states, errors, counted = trace
    of_dynamics, of_hidden, of_output, of_gain = places
    steps, batch, readings = errors.shape
    order, (units, width) = len(dynamics), hidden.shape
    kind = weights.dtype
    result, read = np.empty((batch, steps, readings, size), kind), np.empty((readings, size), kind)
    state, following = np.empty((order, size), kind), np.empty((order, size), kind)
    jacobian, reading, slopes = np.empty((order, order), kind), output[:, :order].copy(), np.empty((order, units), kind)
    for b in range(batch):
        for row in range(order):
            for place in range(size):
                state[row, place] = place == size - order + row
        for t in range(steps):
            for row in range(order):
                for i in range(order):
                    jacobian[row, i] = dynamics[row, i]
                for unit in range(units):
                    slopes[row, unit] = dynamics[row, width + unit] * (1.0 - features[t, b, width + unit] ** 2)
                    for i in range(order):
                        jacobian[row, i] += slopes[row, unit] * hidden[unit, i]
            np.dot(jacobian, state, following)
            state, following = following, state
            for row in range(order):
                for i in range(width + units):
                    if of_dynamics[row, i] >= 0:
                        state[row, of_dynamics[row, i]] += features[t, b, i]
                for unit in range(units):
                    first = of_hidden[unit, 0]
                    if first >= 0:  # a unit's weights are all free or all fixed
                        for i in range(width):
                            state[row, np.uintp(first + i)] += slopes[row, unit] * features[t, b, i]
            np.dot(reading, state, read)
            for column in range(readings):
                for i in range(order + 1):
                    factor = states[t, b, i] if i < order else 1.0
                    if of_output[column, i] >= 0:
                        read[column, of_output[column, i]] += factor
                weight = weights[t, b, column]
                for place in range(size):
                    result[b, t, column, place] = weight * read[column, place]
                if not counted[t, b, column]:
                    continue
                for row in range(order):
                    share = gain[row, column]
                    if share != 0:
                        for place in range(size):
                            state[row, place] -= share * read[column, place]
                    if of_gain[row, column] >= 0:
                        state[row, of_gain[row, column]] += errors[t, b, column]
    return result
