"""The system from which a fit starts, and the sizes of the quantities that the task file gives no size."""

from dataclasses import replace

import numpy as np
import torch

from revive.model.belief import LEAST_VARIANCE
from revive.model.physics.checks import check_start
from revive.model.physics.equations import Equations
from revive.model.physics.filtering import first_guess, stepped
from revive.model.physics.integrators import Integrator
from revive.model.physics.likelihood import Coordinates
from revive.model.physics.records import Records
from revive.model.physics.substeps import ROUGH, choose_integrator
from revive.model.physics.system import System

OFF_BY = 10.0  # times that a start may be too large or too small
_SIZES = 10.0 ** np.arange(-15, 16)
_PROBED_ROWS = 200
_KNEE = 1e-2  # of a constant's start; below this it moves by steps, and above by factors


def first_system(equations: Equations, records: Records) -> System:
    """Raises if the equations give NaN at the starts."""
    physics, slots = equations.physics, equations.scale.slots
    changes = np.ma.masked_invalid(equations.scale.wrap(torch.from_numpy(records.after - records.filled())).numpy())
    moves = np.square(changes).mean(0).filled(1.0).clip(1e3 * LEAST_VARIANCE)
    system = System(
        Integrator(method="rosenbrock", substeps=2),
        constants=np.array([each.start for each in physics.parameters], float),
        centre=np.array([*(slot.midpoint for slot in slots), *(each.start for each in physics.hidden)]),
        spread=np.array([*(slot.half_range for slot in slots), *(abs(each.start) or 1.0 for each in physics.hidden)]),
        decay=np.zeros(0),
        process=np.append(moves / 2, np.full(len(physics.hidden), moves.mean())),
        sensor=moves / 4,
        hidden=np.zeros((equations.features, 0)),
        output=np.zeros((1, len(equations.names))),
    )
    check_start(equations, system, records)
    spread = system.spread.copy()
    for place, each in enumerate(physics.hidden, len(slots)):
        reach = _reach(equations, system, records, "centre", place) or spread[place]
        spread[place] = min(reach, (each.high - each.low) / 2, OFF_BY * abs(each.start) or reach)
    return with_first_integrator(equations, replace(system, spread=spread), records)


def with_first_integrator(equations: Equations, system: System, records: Records) -> System:
    few = records.at_most(_PROBED_ROWS)
    noise = np.full(len(system.sensor), np.inf)
    integrator = choose_integrator(equations, system, first_guess(system, few), few.inputs, noise, ROUGH)[0]
    return replace(system, integrator=integrator)


def coordinates_of(equations: Equations, system: System, records: Records) -> Coordinates:
    parameters = equations.physics.parameters
    low, high = np.array([(each.low, each.high) for each in parameters], float).reshape(-1, 2).T
    knees = _KNEE * np.abs(system.constants)
    for place in np.flatnonzero(knees == 0).tolist():
        reach = _reach(equations, system, records, "constants", place) or 1.0
        knees[place] = 0.1 * min(reach, high[place] - low[place])
    return Coordinates(knees, system.constants, low, high, np.array([not each.fixed for each in parameters], bool))


def _reach(equations: Equations, system: System, records: Records, field: str, place: int) -> float:
    """The least power of ten by which an entry must change to move a column as far as the logs move. 0 if none does."""
    few, columns = records.at_most(_PROBED_ROWS), len(system.sensor)

    def after(change: float) -> np.ndarray:
        entries, states = getattr(system, field).copy(), first_guess(system, few)
        entries[place] += change
        for _ in range(system.states - columns + 1):  # enough for an effect to pass through every hidden state
            states = stepped(equations, replace(system, **{field: entries}), states, few.inputs)
        return states[:, :columns]

    usual, unchanged = np.sqrt(2 * system.process[:columns]), after(0.0)
    for size in _SIZES:
        if max((np.abs(np.nan_to_num(after(sign * size) - unchanged)).mean(0) > usual).any() for sign in (1, -1)):
            return float(size)
    return 0.0
