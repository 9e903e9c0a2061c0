"""A true tank to find controllers for, and quick ways to learn it."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import revive

QUICK = Path(__file__).parents[1] / "configs" / "quick-policy.yaml"
STEPS = 20
SIMULATOR = {
    "model": {"members": 2, "candidates": "network", "memory": "none", "mixture": 1, "point_masses": False},
    "transition": {"width": 16, "depth": 1},
    "policy": {"width": 16, "depth": 1},
    "cloning": {"steps": 60, "batch": 128, "validate_every": 30, "validation_rows": 256, "ema_decay": 0},
    "free_run": {"steps": 0},
    "adversarial": {"rounds": 0},
    "selection": {"horizon": 5},
    "run": {"checkpoints": 1},
}
NUMBER = {"type": "continuous"}
VALVES = {
    "continuous": NUMBER | {"min": 0, "max": 100},
    "category": {"type": "category", "values": [0, 100, 50]},
}


def reward(data):
    return -(abs(data["next_level"] - 3.0))[:, 0]


def sluggish(level, demand, rng):
    return 30 + 4 * (3 - level) + rng.normal(0, 20, level.shape)


@dataclass(frozen=True)
class Tank:
    """next_level = 0.7 level + 0.02 valve - 0.3 demand + noise. A level of 3 needs a valve of about 60."""

    valve: str = "continuous"
    graph: dict = field(
        default_factory=lambda: {"valve": ["level", "demand"], "next_level": ["level", "demand", "valve"]}
    )
    columns: dict = field(default_factory=dict)
    sections: dict = field(default_factory=dict)

    def play(self, control, count=60, seed=0):
        """Each variable, [count, STEPS, 1]."""
        rng, rows = np.random.default_rng(seed), []
        level, demand = rng.uniform(0, 4, (count, 1)), rng.uniform(0.5, 1.5, (count, 1))
        for _ in range(STEPS):
            valve = np.clip(control(level, demand, rng), 0, 100)
            valve = (valve / 50).round() * 50 if self.valve == "category" else valve
            after = 0.7 * level + 0.02 * valve - 0.3 * demand + rng.normal(0, 0.03, level.shape)
            rows.append((level, demand, valve, after))
            level, demand = after, np.clip(demand + rng.normal(0, 0.1, level.shape), 0.5, 1.5)
        return dict(zip(("level", "demand", "valve", "next_level"), np.array(rows).transpose(1, 2, 0, 3), strict=True))

    def logs(self, control=sluggish, count=60):
        played = self.play(control, count)
        return {name: cells.reshape(-1, 1) for name, cells in played.items()} | {
            "index": STEPS * np.arange(1, count + 1)
        }

    def true_return(self, control, score=reward):
        played = self.play(control, 200, seed=1)
        return score({name: cells.reshape(-1, 1) for name, cells in played.items()}).sum() / 200

    def train(self, folder, logs=None, overrides=()):
        columns = {"level": [NUMBER], "demand": [NUMBER], "valve": [VALVES[self.valve]]} | self.columns
        listed = [
            {keys.get("name", name): {"dim": name} | {key: keys[key] for key in keys if key != "name"}}
            for name, entries in columns.items()
            for keys in entries
        ]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "task.yaml").write_text(
            json.dumps({"metadata": {"graph": self.graph, "columns": listed, **self.sections}})
        )
        return revive.train(
            folder / "task.yaml", logs or self.logs(), folder / "run", config=SIMULATOR, overrides=overrides, quiet=True
        )


def deployed(run):
    """The run's policy, as a controller for `Tank.play`."""
    policy = revive.load_policy(run)
    return lambda level, demand, rng: policy.infer({"level": level, "demand": demand})


def optimize(run, settings=None, score=reward, **arguments):
    """Returns the verdict."""
    folder = revive.optimize(run, score, config=QUICK, overrides=settings or {}, quiet=True, **arguments)
    return json.loads((folder / "verdict.json").read_text())


def copied(run, folder):
    return Path(shutil.copytree(run, folder / "run"))
