"""How a system's predictions move with its weights, by forward sensitivities."""

import numpy as np

from revive.model.state_space.system import System, Trace


def sensitivities(system: System, trace: Trace, free: System, filtering: bool) -> np.ndarray:
    """[B, T, outputs, P + order], by the P weights that `free` marks, in flat order, and then by the first state.

    They only set the direction of a step, so float32 is enough.
    """
    order, (steps, batch, outputs), width = system.order, trace.errors.shape, system.hidden.shape[1]
    ends = np.cumsum([part.sum() for part in free])
    dynamics, _, output, gain = (
        (*np.nonzero(part), np.arange(end - part.sum(), end)) for part, end in zip(free, ends, strict=True)
    )
    slopes = system.slopes(trace)
    jacobians = (system.linear_part + slopes @ system.hidden[:, :order]).astype(np.float32)
    slopes, features = slopes.astype(np.float32), trace.features.astype(np.float32)
    reading = system.output[:, :order].astype(np.float32)
    corrections = (system.gain * trace.counted[:, :, None]).astype(np.float32)
    # Each of these weights acts on one row, in proportion to one feature.
    by_dynamics, by_gain = features[..., dynamics[1]], trace.errors[..., gain[1]].astype(np.float32)
    size = ends[-1] + order
    result = np.zeros((batch, steps, outputs, size), np.float32)
    result[:, :, output[0], output[2]] = np.insert(trace.states, order, 1.0, -1)[..., output[1]].swapaxes(0, 1)
    state = np.tile(np.eye(order, size, ends[-1], np.float32), (batch, 1, 1))
    for step in range(steps):
        state = jacobians[step] @ state
        state[:, dynamics[0], dynamics[2]] += by_dynamics[step]
        if ends[1] > ends[0]:  # the hidden weights are all free or all fixed
            by_hidden = slopes[step, ..., None] * features[step, :, None, None, :width]
            state[..., ends[0] : ends[1]] += by_hidden.reshape(batch, order, -1)
        result[:, step] += reading @ state
        if filtering:
            state -= corrections[step] @ result[:, step]
            state[:, gain[0], gain[2]] += by_gain[step]
    return result
