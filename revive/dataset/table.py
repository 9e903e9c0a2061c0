"""The logs as one normalised table on the device. Windows and stacks are index gathers from it."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from revive.dataset.rows import Rows, Values
from revive.dataset.scaling import Scale, frame_order
from revive.logs.logs import Logs
from revive.task import STEP, TRAJECTORY, Stack, Task

UNKNOWN = -1
"""The number of a trajectory that is not among the training logs."""


class Table:
    def __init__(self, task: Task, logs: Logs, scaling: Mapping[str, Scale], device: torch.device | str = "cpu"):
        logs = with_counters(task, logs)
        self.task, self.logs, self.scaling, self.device = task, logs, scaling, torch.device(device)
        self.widths = {name: scaling[name].width for name in logs.values}
        # One more row, all missing, stands for every place outside a trajectory.
        self.cells = torch.full((logs.rows + 1, sum(self.widths.values())), torch.nan)
        for name, cells in self._split(self.cells[:-1]).items():
            cells.copy_(torch.from_numpy(scaling[name].encode(logs.values[name])))
        self.cells = self.cells.to(device)
        self.begin = self.tensor(np.repeat(logs.begins, logs.ends - logs.begins))
        self.end = self.tensor(np.repeat(logs.ends, logs.ends - logs.begins))
        self.stacks = [stack for stack in task.stacks.values() if stack.source in logs.values]
        self._orders = {s.name: self.tensor(frame_order(scaling[s.name], scaling[s.source])) for s in self.stacks}
        self._unknown = scaling[TRAJECTORY].encode(np.array([UNKNOWN])).item() if TRAJECTORY in task.counters else None

    @property
    def observed(self) -> frozenset[str]:
        """The variables that windows hold. All others are hidden."""
        stacked = [name for stack in self.stacks for name in (stack.name, f"next_{stack.name}")]
        return frozenset(name for name in (*self.widths, *stacked) if name in self.task.columns)

    def only(self, names: Collection[str]) -> "Table":
        """For gathering these variables. Where they are a small part of the table, its windows leave out the rest."""
        stacks = [stack for stack in self.stacks if stack.name in names or f"next_{stack.name}" in names]
        sources = [each.source for each in stacks]
        kept = {*names, *self.task.counters, *sources, *(f"next_{name}" for name in sources)}
        columns = {name: cells for name, cells in self._split(self.cells).items() if name in kept}
        if not 0 < 2 * sum(self.widths[name] for name in columns) < self.cells.shape[1]:
            return self
        part = copy(self)
        part.widths, part.stacks = {name: self.widths[name] for name in columns}, stacks
        part.cells = torch.cat(list(columns.values()), -1)
        return part

    def tensor(self, indices: np.ndarray | list[int]) -> Tensor:
        return torch.as_tensor(np.asarray(indices, np.int64), device=self.device)

    def gather(self, rows: Tensor, valid: Tensor, past: int = 0) -> Rows:
        """The given rows, [M, T, B]. Where `valid` is false nothing is read."""
        values = self._split(self._read(rows, valid))
        for stack in self.stacks:
            values |= self._stack(stack, rows, valid)
        return Rows.from_gaps(values, valid, past)

    def unnumbered(self, rows: Rows, windows: Tensor) -> Rows:
        """The rows, with the windows marked in [M, B] as if they came from an unknown trajectory."""
        assert self._unknown is not None
        number = rows.values[TRAJECTORY].masked_fill(windows[:, None, :, None], self._unknown)
        return replace(rows, values=rows.values | {TRAJECTORY: number})

    def can_start(self) -> np.ndarray:
        """[N]. True for the rows in which no leaf is missing."""
        leaves = [name for name in (*self.task.states, *self.task.externals) if name in self.observed]
        chunks = torch.arange(self.logs.rows, device=self.device).view(1, 1, -1).split(65_536, -1)
        complete = [self.gather(rows, rows >= 0).complete(leaves).flatten() for rows in chunks]
        return torch.cat(complete).cpu().numpy()

    def _split(self, cells: Tensor) -> Values:
        return dict(zip(self.widths, cells.split(list(self.widths.values()), -1), strict=True))

    def _read(self, rows: Tensor, valid: Tensor) -> Tensor:
        index = torch.where(valid, rows, self.logs.rows)
        return self.cells.index_select(0, index.flatten()).unflatten(0, index.shape)

    def _stack(self, stack: Stack, rows: Tensor, valid: Tensor) -> Values:
        """`ts_x`, padded with its trajectory's first frame, and `next_ts_x` if the graph has it."""
        begin, end = self.begin[rows], self.end[rows]
        newest = rows - stack.delay
        frames = [
            self._split(self._read(torch.maximum(newest - age, begin), valid))[stack.source]
            for age in reversed(range(stack.frames))
        ]
        order = self._orders[stack.name]
        values = {stack.name: torch.cat(frames, -1)[..., order]}
        if stack.carried:
            if not stack.delay and f"next_{stack.source}" in self.widths:
                appended = self._split(self._read(rows, valid))[f"next_{stack.source}"]
            else:
                due = torch.maximum(newest + 1, begin)
                appended = self._split(self._read(due, valid & (due < end)))[stack.source]
            values[f"next_{stack.name}"] = torch.cat([*frames[1:], appended], -1)[..., order]
        return values


def with_counters(task: Task, logs: Logs, training_rows: int = 0) -> Logs:
    """Counts wherever the logs do not. Only the trajectories of the first `training_rows` rows get a number."""
    if not task.counters:
        return logs
    rows = np.arange(logs.rows)
    numbers = np.searchsorted(logs.ends, rows, "right")
    counts = {STEP: rows - logs.begins[numbers], TRAJECTORY: np.where(rows < training_rows, numbers, UNKNOWN)}
    values = dict(logs.values)
    for name in task.counters:
        counted = counts[name][:, None].astype(np.float32)
        values[name] = np.where(np.isnan(values[name]), counted, values[name]) if name in values else counted
    return replace(logs, values=values)
