"""The tasks of the accuracy benchmark, and the figures that each is scored by."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from baselines.free_run import record_error
from baselines.logs import Arrays, Log, Rollout
from scoring import measures
from scoring.episodes import episode_figures
from scoring.plants import PLANTS

Figures = dict[str, float]


@dataclass(frozen=True)
class Measured:
    warm_up: int
    """The outputs of a test record that a model may see."""
    unit: str
    factor: float = 1.0
    """From the log's unit to `unit`."""
    groups: tuple[str, ...] = ("rmse",)
    """The test records fall into these equal groups, in order. Each gets the mean of its records' errors."""


MEASURED = {
    "emps": Measured(20, "mm"),
    "wiener_hammerstein": Measured(50, "mV"),
    "mirror": Measured(100, "µm", groups=("low amplitude", "middle amplitude", "high amplitude")),
    "exchanger": Measured(20, "°C"),
    "glass_furnace": Measured(20, "standardised"),
    "tanks": Measured(50, "V"),
    "silverbox": Measured(50, "mV", 1000.0, ("record 1", "record 2", "record 3")),
}
EPISODIC = ("rocket", "hopper")
WINDOWED = ("dmsd", "coldroom", "cheetah")
OTHER_CONTROLLER = ("dmsd", "cheetah")  # in their test logs, so realism is scored on the training logs
TASKS = (*MEASURED, *EPISODIC, *WINDOWED)


def score(rollout: Rollout, data: Path) -> Figures:
    """`data` is the task's folder, and has its name."""
    if task := MEASURED.get(data.name):
        errors = [record_error(rollout, record, task.warm_up) for record in Log.read(data, "test").records()]
        means = task.factor * np.reshape(errors, (len(task.groups), -1)).mean(1)
        return {f"{group}, {task.unit}": float(mean) for group, mean in zip(task.groups, means, strict=True)}
    if data.name in EPISODIC:
        return episode_figures(rollout, Log.read(data), runpy.run_path(str(data / "reward.py"))["get_reward"])
    return score_windows(simulate_with(rollout), data)


def simulate_with(rollout: Rollout) -> measures.Simulate:
    def simulate(state: np.ndarray, external: np.ndarray, action: np.ndarray | None) -> Arrays:
        given = {"external": external} if external.shape[-1] else {}
        given |= {} if action is None else {"action": action}
        return rollout({"state": state}, given, steps=external.shape[1], sample=action is None, seed=0)

    return simulate


def score_windows(simulate: measures.Simulate, data: Path) -> Figures:
    test = Log.read(data, "test")
    figures = {"replay": measures.replay(simulate, test)}
    if data.name in PLANTS:
        figures["what_if"] = measures.what_if(simulate, test, PLANTS[data.name])
    return figures | {"realism": measures.realism(simulate, Log.read(data) if data.name in OTHER_CONTROLLER else test)}
