"""The true systems behind the simulated logs. They are for scoring only: no learner may read them."""

from collections.abc import Callable

import numpy as np

Step = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def dmsd(state: np.ndarray, external: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """NeoRL-2's two masses between three springs. The state is two positions and two speeds."""
    position, speed = state[:, :2], state[:, 2:]
    coupling = np.array([[-2.0, 1.0], [1.0, -2.0]])
    force = (2.0 * position + 4.0 * speed) @ coupling + 30.0 * np.clip(action, -1, 1)
    return np.hstack([position + 0.2 * speed, speed + 0.2 * force / 20.0])


def coldroom(state: np.ndarray, external: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A cold store. Warm deliveries come at random through the open door, and are not logged."""
    (air, goods, coil), (outdoor, door) = state.T, external.T
    power = (np.clip(action[:, 0], -1, 1) + 1) / 2
    delivery = (rng.random(len(air)) < 0.25 * door) * rng.uniform(1.0, 2.0, len(air))
    leak = (0.008 + 0.05 * door) * (outdoor - air)
    cooling = 3.4 * power**0.7 * (1 - 0.015 * (outdoor - 20))
    moved = [
        air + leak + 0.06 * (goods - air) + 0.05 * (coil - air),
        goods + 0.02 * (air - goods) + delivery,
        coil + 0.2 * (air - coil) - cooling,
    ]
    return np.stack(moved, axis=1) + rng.normal(0, [0.03, 0.01, 0.08], state.shape)


PLANTS: dict[str, Step] = {"dmsd": dmsd, "coldroom": coldroom}
