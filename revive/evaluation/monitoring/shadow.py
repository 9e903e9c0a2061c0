"""Plays a policy beside the logs. It reads what was logged, and the plant is taken to have got the logged actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Any, Protocol

import numpy as np

from revive.dataset import with_counters
from revive.errors import ReviveError
from revive.evaluation.monitoring.screening import Screened
from revive.evaluation.spreadsheet import as_cell, as_text, csv_of
from revive.evaluation.targets import Target, targets_of
from revive.logs.blanks import forward_filled
from revive.logs.clock import stamp_cell
from revive.logs.logs import Logs
from revive.model import Simulator

Arrays = dict[str, np.ndarray]

_MOST_TOGETHER = 64  # trajectories


class Adviser(Protocol):
    """What `revive.load_policy` returns. Behind a guard it also has a `status` and an `input_status`."""

    @property
    def inputs(self) -> Sequence[str]: ...
    @property
    def actions(self) -> Sequence[str]: ...
    def reset(self) -> None: ...
    def infer(self, values: Any, forecast: Any = None, applied: Any = None) -> np.ndarray | Arrays: ...


@dataclass(frozen=True)
class Shadow:
    logs: Logs
    targets: list[Target]
    advice: np.ndarray
    """[N, targets], in raw units."""
    statuses: list[IntFlag] | None
    """The guard's, at each row."""
    causes: dict[str, np.ndarray]
    """For each column that the guard watches, the rows in which it objected, bool [N]."""

    def logged(self, target: Target) -> np.ndarray:
        return self.logs.values[target.variable][:, target.slot.position]

    def as_csv(self) -> bytes:
        logs, rows = self.logs, range(self.logs.rows)
        columns = [("row", [str(row) for row in rows])]
        if logs.stamps is not None:
            times = ["" if np.isnan(each) else as_text(stamp_cell(each, logs, True)) for each in logs.stamps.tolist()]
            columns.append(("time", times))
        for target, advice in zip(self.targets, self.advice.T, strict=True):
            for end, cells in (("logged", self.logged(target)), ("advised", advice)):
                columns.append((f"{target.name} {end}", [as_cell(each, target.slot.column) for each in cells]))
        if self.statuses is not None:
            columns.append(("guard status", [str(int(each)) for each in self.statuses]))
            columns.append(("guard", [", ".join(str(flag.name).lower() for flag in each) for each in self.statuses]))
        return csv_of(columns)


def play(policy: Adviser, simulator: Simulator, screened: Screened, flags: type[IntFlag] | None) -> Shadow:
    """`flags` name a guard's statuses. A guard gets the readings as they came. All else gets the last good ones."""
    logs, task = screened.logs, simulator.task
    own = {name: cells for name, cells in screened.as_read.values.items() if name in task.own}
    held = {name: _held(simulator, logs, name) for name in logs.values}
    known = logs.values | own if flags else held
    readings = with_counters(task, replace(logs, values=known))
    inputs = {name: _input(simulator, readings, name) for name in policy.inputs}
    applied = {name: _input(simulator, readings, name) for name in policy.actions}
    applied |= {name: known[name] for name in task.measurements if name in known and name not in applied}
    targets, leads = targets_of(simulator, policy.actions), np.arange(1, getattr(policy, "forecast_steps", 0) + 1)
    advice, status, causes = np.empty((logs.rows, len(targets))), np.zeros(logs.rows, int), Arrays()
    for begins, length in _batches(logs):
        policy.reset()
        for step in range(length):
            rows, ahead = begins + step, begins[:, None] + (step + leads).clip(max=length - 1)
            forecast = {name: held[name][ahead] for name in getattr(policy, "forecasts", ())}
            answer = policy.infer(_at(inputs, rows), forecast, _at(applied, rows - 1) if step else None)
            advice[rows] = np.hstack(list(answer.values())) if isinstance(answer, dict) else answer
            status[rows] = getattr(policy, "status", 0)
            for name, column in getattr(policy, "input_status", {}).items():
                causes.setdefault(name, np.zeros(logs.rows, bool))[rows] = column > 0
    return Shadow(logs, targets, advice, [flags(each) for each in status.tolist()] if flags else None, causes)


def _input(simulator: Simulator, logs: Logs, name: str) -> np.ndarray:
    """`existing_x` is the existing controller's output, and so the logged `x`."""
    if (stack := simulator.task.stacks.get(name)) and stack.source in logs.values:
        return logs.stacked(stack)
    for source in (name, name.removeprefix("existing_")):
        if source in logs.values:
            return logs.values[source]
    raise ReviveError(
        f"{logs.sources[0].name}: it lacks {name!r}, which the policy needs. Add it, or leave out --policy."
    )


def _held(simulator: Simulator, logs: Logs, name: str) -> np.ndarray:
    """Each blank takes the last reading before it, or else a value from the middle of the training logs."""
    cells, scale = forward_filled(logs.values[name]), simulator.scaling[name]
    return np.where(np.isnan(cells), scale.decode(np.zeros((1, scale.width))), cells)


def _batches(logs: Logs) -> list[tuple[np.ndarray, int]]:
    """The first rows of trajectories that are equally long, and that length."""
    lengths = logs.ends - logs.begins
    groups = {int(length): logs.begins[lengths == length] for length in np.unique(lengths)}
    return [
        (begins[at : at + _MOST_TOGETHER], length)
        for length, begins in groups.items()
        for at in range(0, len(begins), _MOST_TOGETHER)
    ]


def _at(arrays: Mapping[str, np.ndarray], rows: np.ndarray) -> Arrays:
    return {name: cells[rows] for name, cells in arrays.items()}
