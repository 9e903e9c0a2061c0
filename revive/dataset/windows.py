"""Random windows from the rows that each member may see."""

from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property

import numpy as np
import torch
from torch import Generator, Tensor

from revive.dataset.rows import Rows
from revive.dataset.table import Table
from revive.errors import ReviveError
from revive.task import TRAJECTORY

STATISTICS_ROWS = 32_768
_COPIES, _MOST_COPIES = 4, 2**20  # of weighted rows: for each row on average, and in all


class Split:
    """For each member, the rows that it learns on, or else those that it is validated on.

    `weights`, [N] and at most 1, say how much each row counts. Without them all count alike.
    """

    def __init__(self, table: Table, allowed: np.ndarray, name: str, weights: np.ndarray | None = None) -> None:
        self.table, self.allowed, self.name, self.weights = table, allowed, name, weights
        self.members = len(allowed)
        self._allowed = torch.as_tensor(allowed, device=table.device)
        self._starts: dict[tuple[int, bool], tuple[Tensor, Tensor]] = {}

    @classmethod
    def pair(cls, table: Table, folds: np.ndarray, members: int) -> tuple["Split", "Split"]:
        """The rows that each member learns on, and those that it is validated on."""
        held_out = folds == np.arange(members)[:, None]
        return cls(table, ~held_out, "training"), cls(table, held_out, "held-out")

    @classmethod
    def whole(cls, table: Table, members: int, name: str = "logged") -> "Split":
        """All rows, for every member."""
        return cls(table, np.ones((members, table.logs.rows), bool), name)

    def of_members(self, members: slice) -> "Split":
        return Split(self.table, self.allowed[members], self.name, self.weights)

    def only(self, names: Collection[str]) -> "Split":
        """The same rows, for single steps of these variables; see `Table.only`."""
        part = copy(self)
        part.table = self.table.only(names)
        return part

    def windows(
        self, starts: Tensor, steps: int, past: int = 0, history_rows: Tensor | None = None, any_history: bool = False
    ) -> Rows:
        """The windows that begin at `starts`, [M, B]. They end where their trajectory or this split does.

        `history_rows`, [M, B], shortens the history of each window to that many rows. With `any_history`, it may
        come from outside the split, since reading training rows as history leaks no target.
        """
        table, first = self.table, starts[:, None]
        offsets = torch.arange(-past, steps, device=starts.device)[:, None]
        rows = first + offsets
        inside = (rows >= table.begin[first]) & (rows < table.end[first])
        if history_rows is not None:
            inside &= offsets >= -history_rows[:, None]
        rows = torch.where(inside, rows, first)
        allowed = self._allowed.gather(1, rows.flatten(1)).view_as(rows)
        inside &= allowed | (offsets < 0) if any_history else allowed
        before, after = inside[:, :past].flip(1), inside[:, past:]
        unbroken = torch.cat([before.cummin(1).values.flip(1), after.cummin(1).values], 1)
        return table.gather(rows, unbroken, past)

    def starts(self, steps: int, rollout: bool) -> tuple[Tensor, Tensor]:
        """Each member's possible first rows, [M, S] with padding, and how many it has, [M, 1].

        There is one for each row: the start of the window around it. So rows at a trajectory's ends, which few
        windows cover, are not neglected, and a trajectory shorter than the window is used from its first row.
        Weighted rows are listed in proportion to their weights, so that a step draws as it does without them.
        """
        if (steps, rollout) not in self._starts:
            found = [self._starts_of(allowed, steps, rollout) for allowed in self.allowed]
            padded = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(rows) for rows in found], batch_first=True)
            counts = self.table.tensor([len(rows) for rows in found])[:, None]
            self._starts[steps, rollout] = padded.to(self.table.device), counts
        return self._starts[steps, rollout]

    def evenly_spaced(self, count: int, steps: int, rollout: bool) -> Tensor:
        """At most `count` evenly spaced starts for each member, [M, B]."""
        starts, counts = self.starts(steps, rollout)
        count = min(count, starts.shape[1])
        places = (2 * torch.arange(count, device=starts.device) + 1) * counts // (2 * count)
        return starts.gather(1, places).long()

    def statistics_sample(self) -> Rows:
        """Evenly spaced single rows, enough for means and standard deviations."""
        return self.windows(self.evenly_spaced(STATISTICS_ROWS, 1, rollout=False), 1)

    def _starts_of(self, allowed: np.ndarray, steps: int, rollout: bool) -> np.ndarray:
        borders = np.union1d(np.flatnonzero(np.diff(allowed)) + 1, [0, *self.table.logs.ends])
        rows = np.flatnonzero(allowed)
        if self.weights is not None and len(rows):
            rows = _in_proportion(rows, self.weights[rows])
        segment = np.searchsorted(borders, rows, "right")
        begin, end = borders[segment - 1], borders[segment]
        starts = np.clip(rows - steps // 2, begin, np.maximum(begin, end - steps))
        if rollout:
            complete = self._complete_rows[np.searchsorted(self._complete_rows, starts)]
            # A sensor may be dead throughout one member's rows. Its runs then start from an estimate.
            if (complete < end).any() or len(self._complete_rows) == 1:
                starts = complete[complete < end]
        if not len(starts):
            raise ReviveError(
                f"A member has no {self.name} row in which every state and external is present, so no rollout can "
                "start. Fill the gaps, leave out the column that is mostly missing, or lower model.members."
            )
        return starts.astype(np.int32)

    @cached_property
    def _complete_rows(self) -> np.ndarray:
        return np.append(np.flatnonzero(self.table.can_start()), self.table.logs.rows)


def _in_proportion(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Systematic resampling."""
    count = max(len(rows), min(_COPIES * len(rows), _MOST_COPIES))
    return rows[np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * weights.sum() / count)]


class Sampler:
    """Draws batches of one shape. Workers draw the same batch, and each keeps its own share."""

    def __init__(
        self,
        split: Split,
        generator: Generator,
        *,
        batch: int,
        steps: int,
        past: int = 0,
        rollout: bool = False,
        forget: float = 0.0,
        share: Sequence[int] = (0, 1),
    ) -> None:
        self.split, self.generator, self.steps, self.past, self.forget = split, generator, steps, past, forget
        self.rank, self.workers = share
        self.batch = -(-batch // self.workers) * self.workers
        self.starts, self.counts = split.starts(steps, rollout)

    def draw(self) -> Rows:
        shape = (2, self.split.members, self.batch)
        draws = torch.randint(2**31 - 1, shape, generator=self.generator, device=self.starts.device)
        place, uniform = draws[..., self.rank :: self.workers]
        starts = self.starts.gather(1, place % self.counts).long()
        rows = self.split.windows(starts, self.steps, self.past, self._history_rows(uniform / 2**31))
        if TRAJECTORY not in self.split.table.task.counters:
            return rows
        # New trajectories have no number, so nodes also learn to do without. The low digits are a second draw.
        return self.split.table.unnumbered(rows, uniform % 1000 < 1000 * self.forget)

    def _history_rows(self, uniform: Tensor) -> Tensor | None:
        """Of the windows that forget, half keep no history and half a random part of it."""
        if not (self.past and self.forget):
            return None
        return ((2 * uniform / self.forget - 1).clamp(0, 1) * self.past).ceil()
