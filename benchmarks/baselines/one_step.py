"""ARX with one lag and no noise, for the tasks whose runs start without a history. It also clones the controller."""

import numpy as np
from baselines.logs import Arrays, Log, Rollout

GRAPH = {"action": ("state", "external"), "next_state": ("state", "external", "action"), "done": ("next_state",)}


def fit(log: Log) -> Rollout:
    def terms(values: Arrays, node: str) -> np.ndarray:
        return np.hstack([*(values[name] for name in GRAPH[node]), np.ones((len(values["state"]), 1))])

    weights = {node: np.linalg.lstsq(terms(log.rows, node), log.rows[node])[0] for node in GRAPH if node in log.rows}
    low, high = log.rows["action"].min(0), log.rows["action"].max(0)

    def rollout(start: Arrays, given: Arrays, steps: int, **_: object) -> Arrays:
        state, rows = start["state"], []
        for step in range(steps):
            values = {"state": state, "external": state[:, :0]} | {name: given[name][:, step] for name in given}
            for node in weights:
                if node not in given:
                    values[node] = terms(values, node) @ weights[node]
                    if node == "action":
                        values[node] = np.clip(values[node], low, high)
            state = values["next_state"]
            rows.append(values)
        return {node: np.stack([row[node] for row in rows], 1) for node in weights}

    return rollout
