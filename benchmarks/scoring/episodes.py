"""Left to itself, does a simulator play out whole episodes as the log does? For tasks with `done` and a reward."""

from collections.abc import Callable

import numpy as np
import torch
from baselines.logs import Arrays, Log, Rollout
from scoring.measures import sliced_distance

PLAYS = 8

Reward = Callable[[dict[str, torch.Tensor]], torch.Tensor]


def episode_figures(rollout: Rollout, log: Log, reward: Reward) -> dict[str, float]:
    def rewards(rows: Arrays) -> np.ndarray:
        flat = {name: torch.as_tensor(values).float().flatten(0, -2) for name, values in rows.items()}
        return reward(flat).numpy().reshape(rows["state"].shape[:-1])

    made, running = _played(rollout, log)
    logged = np.add.reduceat(rewards(log.rows), np.r_[0, log.ends[:-1]])
    simulated = np.where(running, rewards(made), 0).sum(1)
    return {
        "return_gap": float(abs(simulated.mean() - logged.mean()) / logged.std()),
        "length_ratio": float(running.sum(1).mean() * len(log.ends) / log.ends[-1]),
    }


def episode_realism(rollout: Rollout, log: Log) -> float:
    """Realism over whole episodes. Fixed windows hold only the episodes that lasted, and run past `done`."""
    made, running = _played(rollout, log)
    true, table = (
        np.concatenate([rows["state"], rows["action"], rows["next_state"] - rows["state"]], -1)
        for rows in (log.rows, made)
    )
    return sliced_distance(true, np.random.default_rng(0).permutation(table[running])[: len(true)])


def _played(rollout: Rollout, log: Log) -> tuple[Arrays, np.ndarray]:
    """Each episode is sampled from its first row, with its externals. One that outlasts the log's keeps the last."""
    firsts = np.r_[0, log.ends[:-1]]
    at = np.minimum(firsts[:, None] + np.arange((log.ends - firsts).max()), log.ends[:, None] - 1).repeat(PLAYS, 0)
    start, external = log.rows["state"][at[:, 0]], log.rows["external"][at]
    given = {"external": external} if external.shape[-1] else {}
    made = rollout({"state": start}, given, steps=at.shape[1], sample=True, seed=0) | given
    made["state"] = np.concatenate([start[:, None], made["next_state"][:, :-1]], 1)
    ended = made["done"][..., 0] > 0.5
    return made, ended.cumsum(1) == ended
