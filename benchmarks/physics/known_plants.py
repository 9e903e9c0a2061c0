"""Logs with known constants. SciPy integrates them, and their noise is of several kinds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from baselines.logs import Arrays
from physics import laws
from scipy.integrate import odeint
from scipy.signal import lfilter

ROWS = 1000
NOISES = ("none", "kicks", "white", "drift")
"""What moves the plant besides its input: nothing, heavy-tailed jumps, or a push that is new each row or wanders."""


@dataclass(frozen=True)
class Known:
    period: float
    constants: dict[str, float]
    measured: dict[str, tuple[float, float]]
    """Each column's usual value and its usual swing. A controller holds the first."""
    action: tuple[str, float, float]
    """Its name, its usual value and its swing."""
    pushed: tuple[str, float]
    """The state that noise moves, and the std of that in one row."""
    hidden: dict[str, float] = field(default_factory=dict)
    weather: tuple[str, float, float] | None = None
    gain: float = 2.0
    """The controller's, in swings."""
    hold: int = 25


PLANTS = {
    "room": Known(
        600,
        {"air_capacity": 1.5e6, "wall_capacity": 1.2e7, "wall_conductance": 400, "heat_loss": 120},
        {"air": (20, 3)},
        ("heater", 1800, 1200),
        ("air", 0.04),
        {"wall": 20},
        ("outside", 5, 4),
    ),
    "spring": Known(
        0.02,
        {"mass": 2, "damping": 9, "stiffness": 150, "hardening": 4e4},
        {"position": (0, 0.05)},
        ("force", 0, 10),
        ("speed", 0.01),
        {"speed": 0},
        gain=0.5,
    ),
    "tank": Known(5, {"area": 0.3, "orifice": 4e-4}, {"level": (1, 0.3)}, ("inflow", 1.8e-3, 8e-4), ("level", 2e-3)),
    "reactor": Known(
        10,
        {"rate": 0.01, "heat": 12, "exchange": 0.02},
        {"temperature": (330, 8), "concentration": (1, 0.2)},
        ("jacket", 329, 10),
        ("temperature", 0.15),
    ),
    "motor": Known(
        0.02,
        {"torque_constant": 0.05, "inertia": 2e-4, "drag": 2e-6},
        {"speed": (150, 50)},
        ("voltage", 10, 4),
        ("speed", 0.8),
        {"current": 1},
    ),
}


@dataclass(frozen=True)
class Experiment:
    """Any 40 numbers in a row have each plant with each noise, with and without feedback."""

    number: int

    @property
    def name(self) -> str:
        return list(PLANTS)[self.number % 5]

    @property
    def noise(self) -> str:
        return NOISES[self.number // 5 % 4]

    @property
    def feedback(self) -> bool:
        return self.number // 20 % 2 == 1

    @property
    def truth(self) -> dict[str, float]:
        rng = np.random.default_rng([self.number, 0])
        return {name: value * rng.uniform(0.75, 1.33) for name, value in PLANTS[self.name].constants.items()}

    def task(self) -> dict[str, Any]:
        """Every start is off by three to ten times, up or down."""
        plant, rng = PLANTS[self.name], np.random.default_rng([self.number, 1])
        starts = {name: value * rng.uniform(3, 10) ** rng.choice([-1, 1]) for name, value in self.truth.items()}
        variables = {"state": plant.measured, "action": plant.action[:1], "external": (plant.weather or ())[:1]}
        physics = {
            "rates": f"laws.{self.name}",
            "hidden": {name: {"start": start} for name, start in plant.hidden.items()},
            "parameters": {name: {"start": float(start), "min": 0} for name, start in starts.items()},
        }
        metadata = {
            "graph": {"next_state": [name for name, columns in variables.items() if columns]},
            "columns": [
                {column: {"dim": name, "type": "continuous"}} for name in variables for column in variables[name]
            ],
            "data": {"period": f"{plant.period}s"},
            "physics": {"next_state": physics},
        }
        return {"metadata": metadata}

    def logs(self) -> Arrays:
        """Sensors have a noise of 0.5 to 3% of the swing. Every third log lacks a tenth of its readings."""
        plant, rng, truth = PLANTS[self.name], np.random.default_rng([self.number, 2]), self.truth
        names, (usual, swing) = [*plant.measured, *plant.hidden], np.array([*plant.measured.values()], float).T
        state, sensor = np.append(usual, [*plant.hidden.values()]), swing * rng.uniform(0.005, 0.03)
        steps = rng.uniform(-1, 1, ROWS).repeat(rng.integers(plant.hold // 5, 2 * plant.hold, ROWS))[: ROWS + 1]
        weather = np.sin(np.arange(ROWS + 1) / 23) + 0.5 * _wandering(rng)
        pushes = {"white": rng.normal(size=ROWS + 1), "drift": 0.5 * _wandering(rng)}.get(self.noise, 0 * steps)
        pushed, rows = plant.pushed[1] * (np.array(names) == plant.pushed[0]), []

        def rates(values: np.ndarray, _: float, given: dict[str, float], push: float) -> np.ndarray:
            found = getattr(laws, self.name)(dict(zip(names, values, strict=True)) | given, truth)
            return np.array([found[name] for name in names]) + push * pushed / plant.period

        for row in range(ROWS + 1):
            reading = state[: len(usual)] + sensor * rng.normal(size=len(usual))
            error = steps[row] / 2 - (reading[0] - usual[0]) / swing[0]
            move = np.clip(plant.gain * error + steps[row] / 2, -1.5, 1.5) if self.feedback else steps[row]
            given = {
                each[0]: each[1] + each[2] * value
                for each, value in ((plant.action, move), (plant.weather, weather[row]))
                if each
            }
            rows.append([*reading, *given.values()])
            state = odeint(rates, state, [0, plant.period], (given, pushes[row]), rtol=1e-9, atol=1e-11, mxstep=5000)[1]
            state += pushed * rng.laplace(scale=0.7) * (self.noise == "kicks")
        readings, action, external = np.hsplit(np.array(rows), [len(usual), len(usual) + 1])
        readings[rng.random(readings.shape) < 0.1 * (self.number % 3 == 0)] = np.nan
        arrays = {"state": readings[:-1], "next_state": readings[1:], "action": action[:-1], "index": np.array([ROWS])}
        return arrays | ({"external": external[:-1]} if plant.weather else {})


def _wandering(rng: np.random.Generator) -> np.ndarray:
    """Smooth, with a std of 1."""
    signal = lfilter([1], np.poly([0.95, 0.7]), rng.normal(size=ROWS + 201))[200:]
    return signal / signal.std()
