"""The actions whose effect the logs cannot identify."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from revive.evaluation.mirroring import contradicted, mirrored
from revive.logs.audit.relations import DETERMINED_R2, determined_share, sample_rows
from revive.logs.logs import Logs
from revive.model import Simulator

_MOST_ACTIONS = 200


class Unidentified(NamedTuple):
    reasons: dict[tuple[str, int], str]
    """By variable and position."""
    only_declared: list[tuple[str, int]]
    """The columns that would be among those, but for a declared effect."""


def unidentified(simulator: Simulator, logs: Logs, actions: Sequence[str]) -> Unidentified:
    """Equations in a network's place stand in for the logs."""
    declared = {(effect.cause, effect.cause_column) for effect in simulator.task.effects}
    logged = [name for name in actions if name in logs.values]
    found = dict(mirrored(simulator, logs, logged))
    found |= dict(each for name in logged for each in _faults(simulator, logs, name, actions))
    reasons = {place: reason for place, reason in found.items() if place not in declared}
    reasons |= dict(contradicted(simulator, logs, logged))
    return Unidentified(dict(sorted(reasons.items())), sorted(found.keys() - reasons.keys()))


def learned_from(simulator: Simulator, actions: Sequence[str]) -> set[str]:
    """What is read by the learned nodes that stay when these actions are set. A controller's own inputs may not be."""
    return read_by(simulator, [name for name in simulator.task.networks if name not in actions], actions)


def read_by(simulator: Simulator, nodes: Sequence[str], actions: Sequence[str]) -> set[str]:
    return {name for node in nodes for name in _signals(simulator, node, actions)}


def _faults(
    simulator: Simulator, logs: Logs, action: str, actions: Sequence[str]
) -> Iterator[tuple[tuple[str, int], str]]:
    task = simulator.task
    learned = [name for name in task.networks if name not in (*actions, "done") and not task.nodes[name].physics]
    # A setpoint that only the controller reads moves the action and nothing else, and so identifies it.
    read = [_signals(simulator, name, actions) for name in learned]
    rivals = {name for signals in read if action in signals for name in signals}
    if not rivals:
        return
    names = [action, *(name for name in task.own if name in rivals - {action} and name in logs.values)]
    rows = sample_rows(logs.rows, sum(logs.values[name].shape[1] for name in names))
    cells = np.hstack([logs.values[name][rows] for name in names]).astype(np.float64)
    for position, logged in enumerate(logs.values[action].T[:_MOST_ACTIONS]):
        if not np.fmax.reduce(logged) > np.fmin.reduce(logged):
            yield (action, position), "it never moved in the logs"
        elif (share := determined_share(cells[:, position], np.delete(cells, position, 1))) > DETERMINED_R2:
            yield (action, position), f"the plant's other inputs explain {share:.1%} of its variance"


def _signals(simulator: Simulator, node: str, actions: Sequence[str]) -> set[str]:
    """What a node reads, traced back through stacks, functions and hidden nodes, but not through these actions."""
    task, found, waiting = simulator.task, set(), list(simulator.task.signals(node))
    stops = {*actions, *(name for name in task.networks if name in simulator.observed)}
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            if name in task.stacks:
                waiting.append(task.stacks[name].source)
            elif name in task.nodes and name not in stops:
                waiting += task.signals(name)
    return {name for name in found if name in stops or name not in (*task.nodes, *task.stacks)}
