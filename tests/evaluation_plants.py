"""Small plants whose answers are known, and runs on them that take a moment."""

import numpy as np
import yaml

import revive

NUMBER = {"type": "continuous"}
NOISE = 0.1
LEAST_SQUARES_ONLY = {
    "model": {"members": 2, "memory": "none", "mixture": 1},
    "transition": {"width": 8, "depth": 1},
    "policy": {"width": 8, "depth": 1},
    "cloning": {"steps": 0},
    "free_run": {"steps": 0},
    "adversarial": {"rounds": 0},
    "selection": {"horizon": 10},
}


def record(seed=0, trajectories=20, rows=60, gain=1.0, pole=0.8, noise=NOISE, act=None):
    """x' = pole * x + gain * u + noise. By default u is chosen blindly."""
    rng = np.random.default_rng(seed)
    x, u = np.zeros((2, trajectories, rows + 1, 1))
    x[:, 0] = rng.normal(size=(trajectories, 1))
    for t in range(rows):
        u[:, t] = act(x[:, t], rng) if act else rng.uniform(-1, 1, (trajectories, 1))
        x[:, t + 1] = pole * x[:, t] + gain * u[:, t] + noise * rng.normal(size=(trajectories, 1))
    arrays = {"x": x[:, :-1], "u": u[:, :-1], "next_x": x[:, 1:]}
    return {name: array.reshape(-1, 1) for name, array in arrays.items()} | {
        "index": rows * np.arange(1, trajectories + 1)
    }


def train(folder, data=None, graph=None, columns=None, settings=(), val=None, **sections):
    """`columns` maps a column's name to its entry."""
    columns = columns or {"level": {"dim": "x", **NUMBER}, "pump": {"dim": "u", **NUMBER}}
    metadata = {"graph": graph or {"u": ["x"], "next_x": ["x", "u"]}, "columns": [{k: v} for k, v in columns.items()]}
    if "data_section" in sections:
        metadata["data"] = sections.pop("data_section")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.yaml").write_text(yaml.safe_dump({"metadata": metadata | sections}))
    options = {"config": LEAST_SQUARES_ONLY, "overrides": dict(settings), "device": "cpu", "quiet": True}
    return revive.train(folder / "task.yaml", record() if data is None else data, folder / "run", val, **options)


def linear_run(tmp_path_factory):
    """Shared between test modules, which must not change it."""
    folder = tmp_path_factory.getbasetemp() / "evaluated_linear_plant"
    if not (folder / "run").exists():
        train(folder, effects=["pump raises level"], data_section={"period": "30min"})
    return folder / "run"


def saved(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
    return path
