"""Plants that are linear but for their noise, and the means to draw that noise from a simulator."""

import numpy as np
from plants import NUMBER, Plant, train

from revive.serve.simulator import Environment

LEARNING = {
    "model.candidates": "all",
    "model.mixture": 3,
    "transition": {"width": 32, "depth": 1},
    "cloning": {"batch": 128, "validate_every": 100, "validation_rows": 1024},
    "cloning.steps": 600,
    "cloning.lr": 0.02,
    "adversarial.rounds": 0,
}


def driven_by(noise, rows=3000, keep=0.5, column=NUMBER, read=lambda x, rng: x):
    """next_x = keep x + 0.3 u + noise(u, rng), which is [rows, W]. A `column` with a `min` holds the state there."""
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, (rows, 1))
    pushes = 0.3 * u + noise(u, rng)
    x = np.zeros_like(pushes)
    for row in range(1, rows):
        x[row] = np.maximum(keep * x[row - 1] + pushes[row - 1], column.get("min", -np.inf))
    arrays = {"x": read(x, rng), "u": u, "index": [rows]}
    return Plant({"next_x": ["x", "u"]}, arrays, {"x": [column] * x.shape[1]})


def shared(u, rng, width=2):
    return 0.2 * rng.normal(size=u.shape) + 0.01 * rng.normal(size=(len(u), width))


def learned(plant, settings=None):
    learner = plant.learner(LEARNING | (settings or {}))
    train(learner)
    return learner.simulator


def one_step(simulator, x=0.0, u=0.0, count=4000, **options):
    """[count, W] samples of next_x."""
    start = {"x": np.full((count, len(simulator.task.columns["x"])), x)}
    given = {"u": np.full((count, 1, 1), u)}
    return Environment(simulator).rollout(start, given, sample=True, seed=0, **options)["next_x"][:, 0]
