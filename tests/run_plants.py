"""A tiny noisy plant under feedback, and the means to train on it in a moment."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import yaml

import revive

TINY = {
    "model": {"members": 2, "candidates": "network", "most_lags": 2},
    "transition": {"width": 8, "depth": 1},
    "policy": {"width": 8, "depth": 1},
    "cloning": {"steps": 6, "batch": 32, "validate_every": 2, "validation_rows": 64},
    "free_run": {"steps": 4, "batch": 4, "horizon": 4, "validate_every": 2, "validation_windows": 4},
    "adversarial": {
        "rounds": 6,
        "warm_up": 1,
        "batch": 4,
        "horizon": 3,
        "matcher": {"width": 8, "depth": 1},
        "value": {"width": 8, "depth": 1},
    },
    "selection": {"horizon": 4, "quick_every": 1, "quick_windows": 4, "full_every": 3, "full_windows": 8},
    "run": {"checkpoints": 3},
}
LOSSES = """
from weighting import WEIGHT

def fit(kwargs):
    error = kwargs["node_dist"].mode - kwargs["expert_data"][kwargs["node_name"]]
    return WEIGHT * error.square().mean()
"""
RULES = """
import random
import numpy as np
import torch

TARGET = torch.rand(())

def get_reward(data, graph):
    return -(data["u"] - TARGET).abs() * (torch.rand(()) + np.random.rand() + random.random())
"""


def record(seed=0, trajectories=8, rows=30):
    rng = np.random.default_rng(seed)
    x, u = np.zeros((2, trajectories, rows, 1))
    x[:, 0] = rng.normal(size=(trajectories, 1))
    for t in range(rows):
        u[:, t] = -0.3 * x[:, t] + rng.normal(size=(trajectories, 1))
        if t + 1 < rows:
            x[:, t + 1] = 0.8 * x[:, t] + np.sin(u[:, t]) + 0.05 * rng.normal(size=(trajectories, 1))
    return {"x": x.reshape(-1, 1), "u": u.reshape(-1, 1), "index": rows * np.arange(1, trajectories + 1)}


@dataclass
class Plant:
    """The user's files. With `user_code` there is an expert function, a loss with a sibling, and a random rule."""

    folder: Path
    user_code: bool = False

    def __post_init__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.task, self.data, self.config = (self.folder / name for name in ("task.yaml", "logs.npz", "tiny.yaml"))
        self.code = {role: self.folder / f"{role}.py" for role in ("losses", "rules") if self.user_code}
        metadata = {"graph": {"u": ["x"], "next_x": ["x", "u"]}}
        if self.user_code:
            metadata["graph"]["cost"] = ["u"]
            metadata["expert_functions"] = {"cost": {"node_function": "tariff.cost"}}
            metadata["nodes"] = {"u": {"loss_type": "user_module.fit"}}
            files = {"tariff": "def cost(data):\n    return 2 * data['u']\n", "weighting": "WEIGHT = 2\n"}
            for name, text in (files | {"losses": LOSSES, "rules": RULES}).items():
                (self.folder / f"{name}.py").write_text(text)
        names = ["x", "u", "cost"][: 2 + self.user_code]
        metadata["columns"] = [{f"{name}0": {"dim": name, "type": "continuous"}} for name in names]
        self.task.write_text(yaml.safe_dump({"metadata": metadata}))
        self.config.write_text(yaml.safe_dump(TINY))
        np.savez(self.data, **record())

    def train(self, out, **changes):
        arguments = {"data": self.data, "config": self.config, "device": "cpu", "quiet": True} | self.code
        return revive.train(self.task, out=out, **arguments | changes)

    def command(self, out, *more, name="train"):
        options = {"data": self.data, "config": self.config, "device": "cpu", "out": out} | self.code
        return [name, str(self.task), *(f"--{key}={value}" for key, value in options.items()), *map(str, more)]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def metrics(run):
    """Without the clock."""
    return [json.loads(line) | {"seconds": None} for line in (run / "metrics.jsonl").read_text().splitlines()]


def weights(run):
    return {name: array.tobytes() for name, array in safetensors.numpy.load_file(run / "weights.safetensors").items()}


def contents(folder):
    """Every file's bytes and its time of writing."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def rollout(run):
    return revive.load(run).rollout({"x": [[0.5], [-1.0]]}, steps=5)["next_x"]
