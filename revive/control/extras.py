"""Externals that only the reward reads, such as a price. They join a trained simulator, whose nodes ignore them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from loguru import logger

from revive.control.columns import column_labels
from revive.control.reward import keys_read
from revive.dataset import Scale, scaling_from_json, scaling_to_json
from revive.errors import ReviveError
from revive.logs.calendar import DAY
from revive.logs.clock import row_text
from revive.logs.logs import Logs
from revive.model import Simulator
from revive.task import Task, UserFunction, spare_columns, with_externals

Extras = Mapping[str, list[dict[str, Any]]]
"""Each one's scaling, as it is stored."""
_MOST = 64
_LONGEST_GAP = 24  # rows, or a day if that is more


def extras_read(reward: UserFunction, task: Task) -> list[str]:
    """What the reward asks for and the graph lacks: a variable that the task file declares, or else a column."""
    labels = column_labels(with_externals(task, spare_columns(task)))
    owners, names = {label: name for (name, _), label in labels.items()}, list[str]()
    while (key := keys_read(reward, with_externals(task, names))[1]) and len(names) < _MOST:
        names.append(key if key in owners.values() else owners.get(key, key))
    return list(dict.fromkeys(names))


def extended(task: Task, scaling: Mapping[str, Scale], extras: Extras) -> tuple[Task, dict[str, Scale]]:
    if not extras:
        return task, dict(scaling)
    task = with_externals(task, extras)
    return task, scaling_from_json(task, scaling_to_json(scaling) | dict(extras))


def with_extras(simulator: Simulator, extras: Extras) -> Simulator:
    if extras.keys() <= simulator.scaling.keys():
        return simulator
    return simulator.for_task(*extended(simulator.task, simulator.scaling, extras))


def with_gaps_held(logs: Logs, names: Collection[str], strict: bool = True) -> Logs:
    """A short gap in an extra keeps the value before it, as a tariff does. If `strict`, a long one is refused."""
    values, rows = dict(logs.values), np.arange(logs.rows)
    longest, begins = max(_LONGEST_GAP, DAY / (logs.period or DAY)), np.repeat(logs.begins, logs.ends - logs.begins)
    for name in names:
        blank = np.isnan(values[name])
        gaps = np.flatnonzero(np.diff(blank.any(1), prepend=False, append=False)).reshape(-1, 2)
        if not len(gaps):
            continue
        first, end = gaps[np.diff(gaps).argmax()].tolist()
        stretch = f"from {row_text(first, logs)} to {row_text(end - 1, logs)}"
        if strict and end - first > longest:
            raise ReviveError(f"{name!r} is missing {stretch}. Fill that in, or leave those rows out of the logs.")
        logger.warning(
            f"{name!r} is missing in {blank.any(1).sum():,} of {logs.rows:,} rows, for longest {stretch}. "
            "There it keeps its last value."
        )
        latest = np.maximum.accumulate(np.where(blank, begins[:, None], rows[:, None]))
        values[name] = np.take_along_axis(values[name], latest, 0)
    return replace(logs, values=values)


def padded(logs: Logs, simulator: Simulator) -> Logs:
    """The logs that the simulator learned from, with a constant for each of the extras."""
    scales = {name: simulator.scaling[name] for name in simulator.task.externals if name not in logs.values}
    constants = {name: scale.decode(np.zeros((logs.rows, scale.width))) for name, scale in scales.items()}
    return replace(logs, values=logs.values | constants) if constants else logs
