"""Plants with an angle in degrees."""

from dataclasses import replace

import numpy as np
from plants import MIXED, PLANTS, Plant

DEGREES = {"type": "continuous", "min": 0, "max": 360, "wraps": True}
STEERED = {"next_x": ["x", "u"]}


def apart(first, second):
    return np.abs((np.asarray(first) - second + 180) % 360 - 180)


def levels(rng, rows, size):
    return np.repeat(rng.uniform(-size, size, rows), rng.integers(5, 30, rows))[:rows, None]


def ship(rows=600, noise=0.05, graph=STEERED):
    """The heading `x` turns by `u` degrees a step. The compass `y` reads it 100 degrees too high."""
    rng = np.random.default_rng(0)
    u = levels(rng, rows, 8) + 2
    x = np.cumsum(np.vstack([[180], u + rng.normal(0, noise, u.shape)]), 0)[:-1] % 360
    arrays = {"x": x, "u": u, "y": (x + 100 + rng.normal(0, noise, x.shape)) % 360, "index": np.array([rows])}
    used = {*graph, *(name for inputs in graph.values() for name in inputs)}
    return Plant(graph, arrays, {name: [DEGREES] for name in used & {"x", "y"}})


def swing(torque, angle=0.0, speed=0.0):
    """[steps + 1, 1]. A pendulum's angle from the bottom. A torque above 1 keeps it spinning."""
    angles = [angle]
    for now in np.ravel(torque):
        speed += 2 * (now - np.sin(np.radians(angles[-1]))) - 0.1 * speed
        angles.append(angles[-1] + speed)
    return np.array(angles)[:, None] % 360


def pendulum(rows=1200):
    """Its speed is not logged."""
    u = levels(np.random.default_rng(0), rows, 2)
    return Plant(STEERED, {"x": swing(u)[:-1], "u": u, "index": np.array([rows])}, {"x": [DEGREES]})


def wrapping(kind):
    """One of `PLANTS`, in which the state, the action and the external all come round."""
    plant, turn = PLANTS[kind], {"type": "continuous", "min": -0.7, "max": 0.8, "wraps": True}
    used = {name.removeprefix("ts_") for node, inputs in plant.graph.items() for name in (node, *inputs)}
    columns = {name: [turn] for name in used & {"x", "u", "e", "h"}}
    if "u" in plant.columns:
        columns["u"] = [turn, *MIXED[1:]]
    return replace(plant, columns=columns)
