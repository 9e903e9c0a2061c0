"""Where the candidates' held-out runs begin, how long they are, and how their errors add up to a score."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from revive.dataset import Rows, Scale, Split, Table
from revive.model import STD_FLOOR
from revive.task import Settings

_BLOCKS = 16  # of held-out rows, whose differences give the standard error
_LEAST_HORIZON, _MOST_HORIZON = 2.5, 20  # times `selection.horizon`
_CORRELATION_TIMES = 8
_SHORTEST = 4
_CELLS_PER_STEP = 600  # windows times their horizon, for each step of `selection.horizon`
_LEAST_WINDOWS = 32
_LEAST_RUNS = 8  # of the full horizon, that the logs must have room for
_MOST_ROWS, _COMPARED_ROWS = 1_000_000, 20_000


class Errors(NamedTuple):
    sums: np.ndarray
    """[horizons, blocks, columns]. Of errors to the `power`, from the first step up to each horizon."""
    counts: np.ndarray
    power: int = 2

    @property
    def score(self) -> float:
        """The mean log error, so that every horizon and every column counts whatever its size."""
        counts = self.counts.sum(1)
        means = self.sums.sum(1)[counts > 0] / counts[counts > 0]
        return float(np.log(means).mean() / self.power) if counts.any() else 0.0

    @property
    def first_steps(self) -> "Errors":
        return Errors(self.sums[:1], self.counts[:1], self.power)

    def standard_error(self, other: "Errors", groups: int = _BLOCKS) -> float:
        """Of the difference between two scores, by the delta method over blocks, or over `groups` of adjacent ones."""
        shares = [each.sums / each.sums.sum(1, keepdims=True).clip(1e-300) for each in (self, other)]
        influence = (shares[0] - shares[1]).sum((0, 2)) / max(1, np.count_nonzero(self.counts.sum(1))) / self.power
        return float(np.sqrt(np.square(influence.reshape(groups, -1).sum(1)).sum() * groups / (groups - 1)))


class HeldOutRuns:
    def __init__(
        self, held_out: Split, horizons: Sequence[int], windows: int, history: int, early: bool = True, lead_in: int = 0
    ) -> None:
        """Each member gets this many `windows`, as long as the last of the `horizons`. Some may begin `early`.

        None begins within the `lead_in` of its trajectory, as far as half of that allows.
        """
        table, steps = held_out.table, horizons[-1]
        self._horizons, self.horizon = horizons, steps
        starts = _starts(held_out, max(_LEAST_WINDOWS, windows), steps if early else 0, history, lead_in)
        self._starts = _with_known_inputs(table, starts, steps)
        self._everywhere = Split.whole(table, held_out.members)
        rank = held_out.allowed.cumsum().reshape(held_out.allowed.shape) - 1
        blocks = table.tensor(np.where(held_out.allowed, rank * _BLOCKS // held_out.allowed.sum(), -1))
        rows = self._starts[:, None] + torch.arange(steps, device=table.device)[:, None]
        self._blocks = blocks.gather(1, rows.clamp(max=table.logs.rows - 1).flatten(1)).view_as(rows)

    @classmethod
    def long(
        cls, scored: Sequence[str], held_out: Split, scaling: Mapping[str, Scale], settings: Settings, lead_in: int = 0
    ) -> Self:
        """Long enough for the slowest of the `scored` variables."""
        table, task, asked = held_out.table, held_out.table.task, settings.selection.horizon
        # The logs hold a stack only as its frames.
        timed = [task.stacks[task.base(each)].source if task.base(each) in task.stacks else each for each in scored]
        steps = max(_horizon(table, each, scaling[each], asked) for each in timed)
        horizons = [ceil(each) for each in (_SHORTEST, (_SHORTEST * steps) ** 0.5, steps / 2, steps)]
        windows = _CELLS_PER_STEP * asked // (steps * held_out.members)
        return cls(held_out, horizons, windows, settings.model.history, lead_in=lead_in)

    def rows(self, past: int) -> Rows:
        return self._everywhere.windows(self._starts, self.horizon, past)

    def errors(self, error: Tensor, known: Tensor, power: int) -> Errors:
        """Both are [M, T, B, columns]. Only the held-out cells count."""
        known = known & (self._blocks >= 0)[..., None]
        cells = torch.where(known, error.double().nan_to_num(1e3, 1e3, 1e3).abs() ** power + STD_FLOOR**power, 0.0)
        return Errors(self._summed(cells), self._summed(known.double()), power)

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


def _starts(held_out: Split, count: int, horizon: int, history: int, lead_in: int) -> Tensor:
    """[M, B]. Half are held-out rows. The others lie before one, so that runs are long even where folds are short."""
    table, rows = held_out.table, held_out.evenly_spaced(count, 1, rollout=False)
    places = torch.arange(rows.shape[1], device=rows.device)
    back = ((places * 0.618034) % 1 * horizon * (places % 2)).long()
    begin, length = table.begin[rows], table.end[rows] - table.begin[rows]
    return torch.maximum(rows - back, begin + (lead_in + (length // 8).clamp(max=history)).minimum(length // 2))


def _with_known_inputs(table: Table, starts: Tensor, steps: int) -> Tensor:
    """Each start, or the next row within a run's length that has all inputs."""
    # A later blank keeps the input before it. One at the start has none, and all candidates would get a false value.
    driven = table.tensor(_driven_rows(table))
    later = driven[torch.searchsorted(driven, starts)]
    return torch.where((later < table.end[starts]) & (later <= starts + steps), later, starts)


def _driven_rows(table: Table) -> np.ndarray:
    """The rows in which every logged action and external is known, and then the number of rows."""
    logs, known = table.logs, np.ones(table.logs.rows + 1, bool)
    for name in logs.values.keys() & {*table.task.actions, *table.task.externals}:
        known[:-1] &= ~np.isnan(logs.values[name]).any(1)
    return np.flatnonzero(known)
