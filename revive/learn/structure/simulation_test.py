"""The test that every candidate for a node takes: free runs that are scored on held-out rows.

All other logged nodes come from the log. An input that reacts to the node is corrected by a linear model of that
reaction, for how far the run is from the log. So only the part that owes nothing to the plant's noise is replayed.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from revive.dataset import Rows, Scale, Split, Table, Values, logged_range
from revive.learn.structure.feedback import find_reaction
from revive.model import STD_FLOOR, Prediction, Simulator, State
from revive.task import Settings, Task

_BLOCKS = 16  # of held-out rows, whose differences give the standard error
_LEAST_HORIZON, _MOST_HORIZON = 2.5, 20  # times `selection.horizon`
_CORRELATION_TIMES = 8
_SHORTEST = 4
_CELLS_PER_STEP = 600  # windows times their horizon, for each step of `selection.horizon`
_LEAST_WINDOWS = 32
_LEAST_RUNS = 8  # of the full horizon, that the logs must have room for
_MOST_ROWS, _COMPARED_ROWS = 1_000_000, 20_000


class Errors(NamedTuple):
    squares: np.ndarray
    """[horizons, blocks, columns]. Sums of squared errors, from the first step up to each horizon."""
    counts: np.ndarray

    @property
    def score(self) -> float:
        """The mean log error, so that every horizon and every column counts whatever its size."""
        counts = self.counts.sum(1)
        return float(np.log(self.squares.sum(1)[counts > 0] / counts[counts > 0]).mean() / 2) if counts.any() else 0.0

    def standard_error(self, other: "Errors") -> float:
        """Of the difference between two scores, by the delta method over blocks."""
        shares = [each.squares / each.squares.sum(1, keepdims=True).clip(1e-300) for each in (self, other)]
        influence = (shares[0] - shares[1]).sum((0, 2)) / max(1, np.count_nonzero(self.counts.sum(1))) / 2
        return float(np.sqrt(np.square(influence).sum() * _BLOCKS / (_BLOCKS - 1)))


def scored_by(task: Task, name: str) -> str:
    """The variable in which a node's errors add up: the state that it is the change of, or else itself."""
    return next((each for each, node in task.nodes.items() if node.kind == "sum" and name in node.inputs), name)


class SimulationTest:
    def __init__(self, name: str, held_out: Split, scaling: Mapping[str, Scale], settings: Settings) -> None:
        table, task = held_out.table, held_out.table.task
        self.name, self.scored, self._table = name, scored_by(task, name), table
        self.imposed = [each for each in task.networks if each in table.observed and each != name]
        self._given = [*task.externals, *self.imposed]
        inputs = [each for each in self._given if each in table.widths and each != "done"]
        self._reaction = find_reaction(table, inputs, [name] if name != "done" else [])
        stack = task.stacks.get(task.base(self.scored))
        timed = stack.source if stack else self.scored  # the logs hold a stack only as its frames
        self.horizon = steps = _horizon(table, timed, scaling[timed], settings.selection.horizon)
        self._horizons = np.ceil([_SHORTEST, (_SHORTEST * steps) ** 0.5, steps / 2, steps]).astype(int)
        windows = _CELLS_PER_STEP * settings.selection.horizon // (self.horizon * held_out.members)
        self._starts = _starts(held_out, max(_LEAST_WINDOWS, windows), self.horizon, settings.model.history)
        self._everywhere = Split(table, np.ones_like(held_out.allowed), "logged")
        rank = held_out.allowed.cumsum().reshape(held_out.allowed.shape) - 1
        blocks = table.tensor(np.where(held_out.allowed, rank * _BLOCKS // held_out.allowed.sum(), -1))
        rows = self._starts[:, None] + torch.arange(self.horizon, device=table.device)[:, None]
        self._blocks = blocks.gather(1, rows.clamp(max=table.logs.rows - 1).flatten(1)).view_as(rows)

    @torch.no_grad()
    def __call__(self, simulator: Simulator) -> Errors:
        past = max(node.past for name, node in simulator.networks.items() if name not in self.imposed)
        rows = self._everywhere.windows(self._starts, self.horizon, past)
        window, scale = rows.window, simulator.scaling[self.scored]
        error = scale.difference(self._run(simulator, rows), window.values[self.scored]).double()
        known = window.known[self.scored] & (self._blocks >= 0)[..., None]
        squares = torch.where(known, error.nan_to_num(1e3, 1e3, 1e3).square() + STD_FLOOR**2, 0.0)
        return Errors(self._summed(squares), self._summed(known.double()))

    def _run(self, simulator: Simulator, rows: Rows) -> Tensor:
        """[M, T, B, W]. Of a category it gives the probabilities, whose squared error is the Brier score."""
        window, reaction = rows.window, self._reaction
        logged = {name: window.held(name) for name in self._given}
        state, trace, means = simulator.begin(rows), [], {}
        frame = sum(simulator.scaling[name].width for name in reaction.variables)
        earlier = window.valid.new_zeros(simulator.members, 1, rows.batch, reaction.lags * frame).float()
        ends = {
            name: [end.to(earlier.device) for end in logged_range(simulator.scaling[name])] for name in reaction.weights
        }

        def pick(name: str, prediction: Prediction) -> Tensor:
            categories = simulator.scaling[name].slots[0].column.kind != "continuous"
            means.update({name: prediction.mean} if categories else {})
            return prediction.point

        def deviations(values: Values, step: int, before: str | None) -> Tensor:
            names = reaction.variables[: reaction.variables.index(before) if before else None]
            parts = [
                simulator.scaling[name].difference(values[name], window.values[name][:, step, None])
                * window.known[name][:, step, None]
                for name in names
            ]
            joined = torch.cat([earlier[..., :0], *parts], -1)
            return torch.cat([torch.nn.functional.pad(joined, (0, frame - joined.shape[-1])), earlier], -1)

        def react(name: str, step: int, values: Values, _: State) -> Tensor:
            return (logged[name][:, step, None] + deviations(values, step, name) @ reaction.weights[name]).clamp(
                *ends[name]
            )

        for step in range(rows.steps):
            given = {name: cells[:, step, None] for name, cells in logged.items() if name not in reaction.weights}
            values, state = simulator.step(
                state, given, pick, {name: partial(react, name, step) for name in reaction.weights}
            )
            trace.append(means.get(self.scored, values[self.scored]))
            if reaction.weights:
                earlier = deviations(values, step, None)[..., :-frame]
        return torch.cat(trace, 1)

    def _summed(self, cells: Tensor) -> np.ndarray:
        blocks, cells = self._blocks.clamp(min=0).cpu(), cells.cpu()  # on a GPU these sums would differ between runs
        sums = [
            cells.new_zeros(_BLOCKS, cells.shape[-1]).index_add(
                0, blocks[:, :steps].flatten(), cells[:, :steps].flatten(0, 2)
            )
            for steps in self._horizons
        ]
        return torch.stack(sums).numpy()


def correlation_time(values: np.ndarray, ends: Sequence[int] | np.ndarray) -> float:
    """The rows in which the typical column of [N, W] loses half of its autocorrelation, within trajectories."""
    rows, times = np.arange(0, len(values), 1 + len(values) // _COMPARED_ROWS), []
    end = np.asarray(ends)[np.searchsorted(ends, rows, "right")]
    for column in values.T:
        variance, apart = np.ma.masked_invalid(column[rows]).var(), 1
        while len(inside := rows[rows + 2 * apart < end]):
            change = np.ma.masked_invalid(column[inside + apart] - column[inside])
            if change.count() and np.square(change).mean() >= variance:
                break
            apart *= 2
        times.append(apart)
    return float(np.median(times))


def _horizon(table: Table, name: str, scale: Scale, asked: int) -> int:
    """Long enough for a slow plant to drift, and no longer than most trajectories."""
    logs = table.logs
    some = slice(0, _MOST_ROWS)
    cells = scale.smooth(torch.from_numpy(scale.encode(logs.values[name][some]))).numpy()
    slow = min(_CORRELATION_TIMES * correlation_time(cells, logs.ends.clip(max=len(cells))), logs.rows / _LEAST_RUNS)
    lengths = logs.ends - logs.begins
    usual = np.median(np.repeat(lengths, lengths))
    return int(max(1, min(np.clip(slow, _LEAST_HORIZON * asked, _MOST_HORIZON * asked), usual)))


def _starts(held_out: Split, count: int, horizon: int, history: int) -> Tensor:
    """[M, B]. Half are held-out rows. The others lie before one, so that runs are long even where folds are short."""
    table, rows = held_out.table, held_out.evenly_spaced(count, 1, rollout=False)
    places = torch.arange(rows.shape[1], device=rows.device)
    back = ((places * 0.618034) % 1 * horizon * (places % 2)).long()
    begin, end = table.begin[rows], table.end[rows]
    return torch.maximum(rows - back, begin + ((end - begin) // 8).clamp(max=history))
