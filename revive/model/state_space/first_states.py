"""Finds the state in which each window begins, for a system that stays as it is."""

import numpy as np

from revive.model.state_space.marquardt import Fit
from revive.model.state_space.records import Windows
from revive.model.state_space.system import System

_LENGTHS, _ITERATIONS = 8, 3  # at each length
_SHARES = 0.0, 1.0, 0.3, 0.1  # of a step; a sharp nonlinearity makes a whole one overshoot
_FURTHEST = 10  # the states have a variance near 1


def with_first_states(system: System, windows: Windows, filtering: bool) -> Fit:
    """By Gauss-Newton with a line search. It begins on a few rows, over which the system is near linear."""
    whole, batch = windows.inputs.shape[:2]
    first = np.zeros((batch, system.order))
    lengths = np.geomspace(min(whole, 4 * system.order), whole, _LENGTHS).round().astype(int).repeat(_ITERATIONS)
    with np.errstate(all="ignore"):
        for steps in lengths if system.units else [whole]:
            part = windows.beginning(steps)
            step = _step(system, first, part, filtering)
            tried = np.stack([(first + share * step).clip(-_FURTHEST, _FURTHEST) for share in _SHARES])
            squares = [np.square(system.run(each, part, filtering).errors).sum((0, 2)) for each in tried]
            first = tried[np.nan_to_num(squares, nan=np.inf).argmin(0), np.arange(batch)]
    return Fit(system, first, system.run(first, windows, filtering))


def _step(system: System, first: np.ndarray, windows: Windows, filtering: bool) -> np.ndarray:
    trace, fixed = system.run(first, windows, filtering), system.with_flat(np.zeros(len(system.flat()), bool))
    jacobian = np.nan_to_num(system.sensitivities(trace, fixed, filtering, trace.counted).astype(float)).clip(-1e6, 1e6)
    errors = np.nan_to_num(trace.errors).clip(-1e6, 1e6).swapaxes(0, 1).reshape(len(first), -1, 1)
    doubt = np.square(errors).mean(1, keepdims=True) + 1e-12  # weighs a prior of 0, give or take 1
    hessian = jacobian.swapaxes(1, 2) @ jacobian + doubt * np.eye(system.order)
    return (np.linalg.pinv(hessian) @ (jacobian.swapaxes(1, 2) @ errors - doubt * first[..., None]))[..., 0]
