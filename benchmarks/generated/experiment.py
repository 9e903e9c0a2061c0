"""Runs a plant under its logged controller, and writes down what a user would have: logs and a task file."""

import numpy as np
import yaml
from baselines.logs import Arrays
from generated.plant import Plant, Process

SETTLING = 600  # rows before a log starts, so that it does not start at rest


def logs(plant: Plant, seed: int = 0) -> Arrays:
    """`state`, `action` and `next_state`, each [row, column] in the plant's units, and `index`."""
    readings, actions, _ = record(plant, plant.trajectories, plant.rows, np.random.default_rng([seed, 0]))
    readings, actions = in_units(readings, plant.outputs), in_units(actions, plant.inputs)
    nodes = {"state": readings[:, :-1], "action": actions, "next_state": readings[:, 1:]}
    index = plant.rows * np.arange(1, plant.trajectories + 1)
    return {name: rows.reshape(index[-1], -1) for name, rows in nodes.items()} | {"index": index}


def task_text(plant: Plant) -> str:
    """The graph that `revive init` writes, whether or not the loop was closed."""
    graph = {"action": ["state"], "next_state": ["state", "action"]}
    nodes = {"state": plant.outputs, "action": plant.inputs}
    columns = [{name: {"dim": node, "type": "continuous"}} for node, names in nodes.items() for name in names]
    return yaml.safe_dump({"metadata": {"graph": graph, "columns": columns}})


def record(plant: Plant, count: int, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Process]:
    """Readings, [rows + 1, column, B], actions, [rows, column, B], and the plants as they were left."""
    process, pid, steps = Process.at_rest(plant, count), plant.controller, SETTLING + rows
    actions = plant.excitation(rng, (steps, len(plant.inputs), count))
    readings, setpoints = np.zeros((2, steps + 1, len(plant.outputs), count))
    if pid and pid.setpoint:
        setpoints = pid.setpoint(rng, setpoints.shape)
    integral = np.zeros_like(actions[0])
    for now in range(steps):
        if pid:
            error, change = setpoints[now] - readings[now], readings[now] - readings[max(now - 1, 0)]
            integral = np.clip(integral + np.dot(pid.i, error), -1, 1)
            actions[now] += np.dot(pid.p, error) + integral - np.dot(pid.d, change)
        actions[now] = np.clip(actions[now], -1, 1)
        readings[now + 1] = process.step(actions[now], rng.normal(size=process.noise_shape))
    return readings[SETTLING:], actions[SETTLING:], process


def in_units(values: np.ndarray, columns: dict[str, tuple[float, float]]) -> np.ndarray:
    """[T, column, B] near zero, to [B, T, column] in the plant's units."""
    offset, scale = np.array(list(columns.values())).T
    return offset + scale * values.transpose(2, 0, 1)
