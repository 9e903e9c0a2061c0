"""A generated plant, with the experiment that logs it. It is for scoring only: no learner may read it.

Equations work near zero, with actions from -1 to 1. Arrays here are [column, B], or [T, column, B] over time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from generated.signals import Signal
from numpy.typing import ArrayLike

Equations = Callable[[np.ndarray, np.ndarray, np.ndarray], Sequence[np.ndarray]]
"""(hidden state, action, disturbances) to the next hidden state. The sensors read its first columns."""

DISTURBANCES = 3


@dataclass(frozen=True)
class PID:
    """The logged controller. Each gain is a number, or a matrix of [action, output]."""

    p: ArrayLike
    i: ArrayLike = 0.0
    d: ArrayLike = 0.0
    setpoint: Signal | None = None
    """It is not logged. Without one, the controller holds zero."""


@dataclass(frozen=True, kw_only=True)
class Plant:
    equations: Equations
    order: int
    """The width of the hidden state."""
    outputs: dict[str, tuple[float, float]]
    """Each sensor's offset and scale, which give it its unit."""
    inputs: dict[str, tuple[float, float]]
    """The same for each action."""
    excitation: Signal
    """The logged actions, or what is added to the controller's."""
    rows: int
    """Of each trajectory."""
    trajectories: int = 1
    controller: PID | None = None
    dead_time: int | tuple[int, ...] = 0
    """In rows, for all actions or for each."""
    sensor_noise: float | tuple[float, ...] = 0.0
    sensor_colour: float = 0.0
    """The correlation of the sensor noise from one row to the next."""
    disturbance_colour: float = 0.0
    """The same for the disturbances, whose standard deviation is 1."""
    stability: Literal["stable", "integrating", "unstable"] = "stable"
    horizon: int = 300
    """The length of a scored run."""
    hold: int = 20
    """How long a new action is held, on average."""


@dataclass
class Process:
    """B copies of a plant, running side by side."""

    plant: Plant
    hidden: np.ndarray
    disturbance: np.ndarray
    sensor_error: np.ndarray
    recent_actions: list[np.ndarray] = field(repr=False)  # the newest is last

    @classmethod
    def at_rest(cls, plant: Plant, count: int) -> "Process":
        widths = plant.order, DISTURBANCES, len(plant.outputs), len(plant.inputs)
        *state, action = (np.zeros((width, count)) for width in widths)
        return cls(plant, *state, [action] * (np.max(plant.dead_time) + 1))

    def repeated(self, times: int) -> "Process":
        """A copy with `times` blocks of these B plants."""
        state = (np.tile(part, times) for part in (self.hidden, self.disturbance, self.sensor_error))
        return Process(self.plant, *state, [np.tile(action, times) for action in self.recent_actions])

    @property
    def noise_shape(self) -> tuple[int, int]:
        return DISTURBANCES + len(self.plant.outputs), self.hidden.shape[1]

    def reading(self) -> np.ndarray:
        return self.hidden[: len(self.plant.outputs)] + np.reshape(self.plant.sensor_noise, (-1, 1)) * self.sensor_error

    def step(self, action: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Moves on by one row, and returns the reading. `noise` is standard normal, or zero."""
        plant = self.plant
        self.recent_actions = [*self.recent_actions[1:], action]
        delays = plant.dead_time if isinstance(plant.dead_time, tuple) else [plant.dead_time] * len(action)
        arrived = np.array([self.recent_actions[-1 - delay][column] for column, delay in enumerate(delays)])
        self.disturbance = _coloured(self.disturbance, noise[:DISTURBANCES], plant.disturbance_colour)
        self.sensor_error = _coloured(self.sensor_error, noise[DISTURBANCES:], plant.sensor_colour)
        self.hidden = np.array(plant.equations(self.hidden, arrived, self.disturbance))
        return self.reading()


def _coloured(last: np.ndarray, noise: np.ndarray, colour: float) -> np.ndarray:
    return colour * last + (1 - colour**2) ** 0.5 * noise
