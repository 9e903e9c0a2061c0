"""The error of a free run over a whole record, and the split of a training log on which baselines choose by it."""

import numpy as np
from baselines.logs import Arrays, Log, Rollout


def record_error(rollout: Rollout, record: Arrays, warm_up: int) -> float:
    """The root mean square error, pooled over outputs. The model sees `warm_up` outputs, and then only the inputs."""
    now = warm_up - 1
    history = {node: record[node][None, :now] for node in ("state", "action")}
    start, given = {"state": record["state"][None, now]}, {"action": record["action"][None, now:]}
    with np.errstate(all="ignore"):
        error = rollout(start, given, history=history)["next_state"][0] - record["next_state"][now:]
        rmse = float(np.sqrt(np.mean(error**2)))
    return rmse if np.isfinite(rmse) else np.inf


def split(log: Log, warm_up: int) -> tuple[list[Arrays], list[Arrays]]:
    """Records to fit, and records to choose on: the last fifth of each, or of their number if they are short."""
    records = log.records()
    cuts = [len(record["state"]) * 4 // 5 for record in records]
    if len(records) >= 5 and min(cuts) < 16 * warm_up:
        return records[: len(records) * 4 // 5], records[len(records) * 4 // 5 :]
    early, late = [], []
    for record, cut in zip(records, cuts, strict=True):
        early.append({node: rows[:cut] for node, rows in record.items()})
        late.append({node: rows[cut : cut + 3000] for node, rows in record.items()})
    return early, late[:3]


def pieces(record: Arrays, length: int) -> list[Arrays]:
    begins = range(0, len(record["state"]) - length + 1, length)
    return [{node: rows[begin : begin + length] for node, rows in record.items()} for begin in begins]
