"""Chooses the cheapest integrator whose result does not change when its sub-steps are halved."""

from dataclasses import replace
from functools import cache

import numpy as np

from revive.model.physics.equations import Equations
from revive.model.physics.filtering import stepped
from revive.model.physics.integrators import Integrator
from revive.model.physics.system import System

ROUGH = 30.0  # the slack that will do while a fit is still far from its answer
_SUBSTEPS = 1, 2, 4, 8, 16, 32
_OF_CHANGE, _OF_NOISE = 1e-3, 3e-3  # shares of a state's change in a row, and of a column's innovations
_ROUNDING, _RUNAWAY = 3e-8, 300.0  # in scaled states


def choose_integrator(
    equations: Equations, system: System, states: np.ndarray, inputs: np.ndarray, noise: np.ndarray, slack: float = 1.0
) -> tuple[Integrator, float]:
    """For steps from these rows. With it comes its change on halving, as a multiple of the change that is allowed.

    `noise` is the std of each column's innovations. If no integrator is good enough, it is the cheapest near the best.
    """

    @cache
    def result(integrator: Integrator) -> np.ndarray:
        return stepped(equations, replace(system, integrator=integrator), states, inputs)[:, : system.states]

    def error(integrator: Integrator) -> float:
        coarse, fine = result(integrator), result(integrator.halved())
        change = np.abs(fine - states[:, : system.states])
        failed = ~(change < _RUNAWAY) | np.isnan(coarse)  # an unstable method may end alike with any sub-steps
        allowed = _OF_CHANGE * np.where(failed, 0.0, change.clip(max=1)).mean(0)
        allowed[: len(noise)] = np.fmin(allowed[: len(noise)], _OF_NOISE * noise)
        return float((np.where(failed, _RUNAWAY, np.abs(coarse - fine)).mean(0) / (slack * allowed + _ROUNDING)).max())

    ways = [
        Integrator(method=method, substeps=count) for method in ("runge_kutta", "rosenbrock") for count in _SUBSTEPS
    ]
    errors = {}
    for way in sorted(ways, key=lambda each: each.cost(system.states)):
        errors[way] = error(way)
        if errors[way] <= 1:
            return way, errors[way]
    return next((way, each) for way, each in errors.items() if each <= 2 * min(errors.values()))
