"""What a simulator is scored on. docs/accuracy.md explains each measure."""

from collections.abc import Callable

import numpy as np
from baselines.logs import Arrays, Log
from scoring.plants import Step

STEPS, WINDOWS = 100, 1000

Simulate = Callable[[np.ndarray, np.ndarray, np.ndarray | None], Arrays]
"""(state [B, S], external [B, T, E], action [B, T, A] or None) to `action` and `next_state`, each [B, T, W].
Given actions, it returns its best prediction. Given None, it samples every node."""


def replay(simulate: Simulate, log: Log) -> float:
    rows = log.windows(STEPS, WINDOWS)
    made = simulate(rows["state"][:, 0], rows["external"], rows["action"])
    return _relative_error(made["next_state"], rows["next_state"], log)


def what_if(simulate: Simulate, log: Log, plant: Step) -> float:
    rng, rows, repeats = np.random.default_rng(0), log.windows(STEPS, WINDOWS), 64
    count, _, width = rows["action"].shape
    action = rng.uniform(-1, 1, (count, STEPS // 10, width)).repeat(10, axis=1).astype(np.float32)
    state, true = rows["state"][:, 0].repeat(repeats, 0), []
    for step in range(STEPS):
        state = plant(state, rows["external"][:, step].repeat(repeats, 0), action[:, step].repeat(repeats, 0), rng)
        true.append(state.reshape(count, repeats, -1).mean(1))
    return _relative_error(
        simulate(rows["state"][:, 0], rows["external"], action)["next_state"], np.stack(true, 1), log
    )


def realism(simulate: Simulate, log: Log) -> float:
    rows = log.windows(STEPS, WINDOWS)
    return sliced_distance(_table(rows, rows), _table(rows, simulate(rows["state"][:, 0], rows["external"], None)))


def sliced_distance(true: np.ndarray, made: np.ndarray) -> float:
    """The sliced Wasserstein distance between two tables of one size, in the stds of the first."""
    directions = np.random.default_rng(0).normal(size=(true.shape[1], 64))
    directions = directions / np.linalg.norm(directions, axis=0) / _spread(true)[:, None]
    return float(np.abs(np.sort(true @ directions, axis=0) - np.sort(made @ directions, axis=0)).mean())


def energy(simulate: Simulate, log: Log) -> float:
    """The energy score of the same rows, each against the logged one of its own step, from two runs a window."""
    rows = {name: np.concatenate([cells, cells]) for name, cells in log.windows(STEPS, WINDOWS).items()}
    true = _table(rows, rows)
    made = _table(rows, simulate(rows["state"][:, 0], rows["external"], None))
    miss, apart = (made - true) / _spread(true), (made - np.roll(made, len(made) // 2, 0)) / _spread(true)
    return float((np.linalg.norm(miss, axis=1) - np.linalg.norm(apart, axis=1) / 2).mean())


def _table(rows: Arrays, run: Arrays) -> np.ndarray:
    state = np.concatenate([rows["state"][:, :1], run["next_state"][:, :-1]], axis=1)
    cells = np.concatenate([state, run["action"], run["next_state"] - state], axis=-1)
    return cells.reshape(-1, cells.shape[-1])


def _relative_error(predicted: np.ndarray, true: np.ndarray, log: Log) -> float:
    return float(np.sqrt(np.mean(((predicted - true) / _spread(log.rows["state"])) ** 2)))


def _spread(values: np.ndarray) -> np.ndarray:
    std = values.std(0)
    return np.where(std > 1e-6, std, 1.0)
