"""A heat store under a changing price, where all the saving is in looking ahead."""

import json

import control_plants
import numpy as np

import revive

AHEAD = 8
NUMBER = {"type": "continuous"}
SIMULATOR = control_plants.SIMULATOR | {
    "model": {"members": 2, "mixture": 1, "point_masses": False, "latent_effort": 0, "candidates": "network"},
    "transition": {"width": 8, "depth": 1},
    "policy": {"width": 8, "depth": 1},
}
REWARD = """\
def get_reward(data):
    return -data["price"] * data["heat"] - 4 * (1 - data["next_store"]).clamp(min=0)
"""


def world(steps, seed, count=1):
    rng = np.random.default_rng(seed)
    price = rng.choice([0.1, 1.0], (count, steps // 3 + 1, 1)).repeat(3, 1)[:, :steps]
    return {"price": price, "load": rng.uniform(0.2, 0.4, (count, steps, 1))}


def play(control, steps=40, seed=1, count=6):
    """next_store = 0.95 store + the last step's heat - load. `control` gets the values and the forecast."""
    known, store, before, rows = world(steps + AHEAD, seed, count), np.full((count, 1), 1.5), 0.35, []
    for t in range(steps):
        now = {name: cells[:, t] for name, cells in known.items()} | {"store": store}
        heat = np.clip(control(now, {name: cells[:, t + 1 : t + 1 + AHEAD] for name, cells in known.items()}), 0, 1)
        store, before = 0.95 * store + before - now["load"], heat
        rows.append(now | {"heat": heat, "next_store": store})
    return {name: np.stack([row[name] for row in rows], 1) for name in rows[0]}


def cost(played):
    return float((played["price"] * played["heat"] + 4 * (1 - played["next_store"]).clip(min=0)).mean())


def steady(values, forecast):
    return values["load"] + 0.06 + 0.3 * (1.2 - values["store"])


def logs():
    rng = np.random.default_rng(0)
    played = play(lambda now, _: 0.4 + 0.15 * (1.8 - now["store"]) + rng.normal(0, 0.45), 1200, seed=0, count=1)
    return {name: cells[0] for name, cells in played.items()} | {"index": [1200]}


def train(folder, spare=()):
    """The graph knows nothing of the price. `spare` are more entries under `columns`."""
    columns = [{name: {"dim": name, **NUMBER}} for name in ("store", "load")]
    columns += [{"heat": {"dim": "heat", "min": 0, "max": 1, **NUMBER}}, *spare]
    metadata = {
        "graph": {"heat": ["store"], "next_store": ["store", "load", "heat"]},
        "columns": columns,
        "nodes": {"next_store": {"memory": {"lags": 1}}, "heat": {"memory": "none"}},
        "data": {"period": "30min"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.yaml").write_text(json.dumps({"metadata": metadata}))
    (folder / "reward.py").write_text(REWARD)
    return revive.train(folder / "task.yaml", logs(), folder / "run", config=SIMULATOR, quiet=True)
