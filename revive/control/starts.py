"""The logged windows from which rollouts take their first state, their history and their externals."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from revive.control.forecast import ONLY_NOW, Around, SplitInTime
from revive.control.horizon import ENOUGH_STARTS, has_episodes, typical_length
from revive.dataset import Rows, Split, Table, assign_folds
from revive.errors import ReviveError
from revive.logs.logs import Logs
from revive.model import Simulator
from revive.task import VerdictSettings

_SPLITS, _COMPARED_ROWS = 64, 20_000


def history_rows(simulator: Simulator) -> int:
    """At least one, for the action before the start."""
    return max(simulator.past, 1)


def same_for_all(
    table: Table, allowed: np.ndarray, simulator: Simulator, name: str, around: Around = ONLY_NOW
) -> Split:
    allowed = np.tile(allowed, (simulator.members, 1))
    if around.forecast and around.forecast.steps:
        return SplitInTime(table, allowed, name, around.forecast, around.behind)
    return Split(table, allowed, name)


class Windows(NamedTuple):
    rows: Rows
    """All starts, repeated in turn."""
    distinct: int
    """How many of them differ."""
    whole: bool
    """False if windows outlast their logs, so that there is no logged return to set beside them."""
    independent: float
    """How many starts they are worth, which is fewer where windows overlap."""
    firsts: tuple[int, ...] = ()
    """The row of the logs at which each distinct one begins."""


class Starts:
    """The logs in two parts. A policy is found and chosen from one, and gets its verdict from the other."""

    def __init__(
        self, simulator: Simulator, logs: Logs, settings: VerdictSettings, seed: int, around: Around = ONLY_NOW
    ) -> None:
        self.table, self.past, self.around = logged_table(simulator, logs), history_rows(simulator), around
        self._held_out = _representative(logs, simulator.task.own, settings.held_out, np.random.default_rng(seed))
        begins, ends = _stretches(logs, self._held_out)
        self.horizon = settings.horizon or typical_length(ends - begins, np.isin(ends, logs.ends[logs.terminal]))
        """Of the search's own comparisons. The verdict's may be longer."""
        self._deal(simulator)

    def of(self, simulator: Simulator) -> "Starts":
        """The same, for a simulator with another number of members."""
        other = copy(self)
        other._deal(simulator)
        return other

    def tiles(self, part: Split, steps: int, rollouts: int) -> Windows:
        """Windows that lie within this part and do not overlap, repeated to fill `rollouts`."""
        logs = self.table.logs
        begins, ends = _stretches(logs, part.allowed[0])
        stretch, firsts = _every(steps, begins, ends)
        usable = self.table.can_start()[firsts]
        whole = usable & (np.isin(ends, logs.ends[logs.terminal])[stretch] | (firsts + steps <= ends[stretch]))
        if usable.any():
            return self._windows(part, firsts[whole if whole.any() else usable], steps, rollouts, bool(whole.any()))
        firsts = np.unique(part.evenly_spaced(len(firsts), steps, True)[0].cpu().numpy())
        return self._windows(part, firsts, steps, rollouts, False)

    def onward(self, part: Split, steps: int, rollouts: int) -> Windows:
        """As `tiles`, but where those are too few, windows may overlap and run on beyond the part."""
        tiles, logs = self.tiles(part, steps, rollouts), self.table.logs
        if tiles.whole and tiles.distinct >= min(ENOUGH_STARTS, rollouts):
            return tiles
        begins, ends = _stretches(logs, part.allowed[0])
        firsts = _every(min(steps, -(-int((ends - begins).sum()) // (2 * ENOUGH_STARTS))), begins, ends)[1]
        trajectory = np.searchsorted(logs.ends, firsts, "right")
        whole = self.table.can_start()[firsts] & (logs.terminal[trajectory] | (firsts + steps <= logs.ends[trajectory]))
        if whole.sum() <= tiles.distinct * tiles.whole or has_episodes(logs):
            return tiles
        windows = self._windows(self.everywhere, firsts[whole], steps, rollouts, True)
        covered = steps + np.diff(firsts[whole]).clip(max=steps).sum()
        return windows._replace(independent=min(windows.distinct, float(covered / steps)))

    def sample(self, count: int, steps: int, rollout: bool = True) -> Rows:
        """Evenly spaced windows of the search's part."""
        return self.search.windows(self.search.evenly_spaced(count, steps, rollout), steps, self.past)

    def _deal(self, simulator: Simulator) -> None:
        self.search = same_for_all(self.table, ~self._held_out, simulator, "training", self.around)
        self.held_out = same_for_all(self.table, self._held_out, simulator, "held-out", self.around)
        self.everywhere = same_for_all(self.table, np.ones_like(self._held_out), simulator, "logged", self.around)

    def _windows(self, split: Split, firsts: np.ndarray, steps: int, rollouts: int, whole: bool) -> Windows:
        count = min(rollouts, len(firsts))
        chosen = firsts[(2 * np.arange(count) + 1) * len(firsts) // (2 * count)]
        repeated = self.table.tensor(np.tile(chosen, rollouts // count)).expand(split.members, -1)
        return Windows(split.windows(repeated, steps, self.past), count, whole, count, tuple(chosen.tolist()))


def with_hidden(simulator: Simulator, rows: Rows) -> Rows:
    with torch.no_grad():
        filled = simulator.fill(rows, simulator.hidden)
    return replace(rows, values=filled.values, known=filled.known)


def logged_table(simulator: Simulator, logs: Logs) -> Table:
    """With exactly the variables that the simulator learned from."""
    values = {name: array for name, array in logs.values.items() if name in simulator.observed}
    table = Table(simulator.task, replace(logs, values=values), simulator.scaling, simulator.device)
    if missing := simulator.observed - table.observed:
        raise ReviveError(f"The data lacks {min(missing)!r}, which the simulator learned from. Add it.")
    return table


def spaced_rows(simulator: Simulator, table: Table, count: int) -> Rows:
    """Evenly spaced single rows, with their hidden nodes and the row before each."""
    index = table.tensor(np.linspace(0, table.logs.rows - 1, count)).expand(simulator.members, -1)
    return with_hidden(
        simulator, same_for_all(table, np.ones(table.logs.rows, bool), simulator, "logged").windows(index, 1, 1)
    )


def _representative(logs: Logs, names: Collection[str], share: float, rng: np.random.Generator) -> np.ndarray:
    """Held-out rows, bool [N]: of several random choices, the one whose columns' means are nearest to the logs'.

    A few dozen trajectories that happen to be easy or hard would move an estimate by more than the simulator's error.
    """
    rows = rng.integers(logs.rows, size=_COMPARED_ROWS) if logs.rows > _COMPARED_ROWS else np.arange(logs.rows)
    cells = np.ma.masked_invalid(np.hstack([logs.values[name][rows] for name in names if name in logs.values]))
    cells = (cells - cells.mean(0, np.float64)).filled(0)
    seeds = rng.integers(2**62, size=min(_SPLITS, 2 * len(logs.ends)))

    def held_out(seed: int) -> np.ndarray:
        return assign_folds(logs, 2, np.random.default_rng(seed), share) == 0

    errors = np.square([held_out(seed)[rows] @ cells for seed in seeds])
    return held_out(seeds[(errors / np.maximum(errors.mean(0), 1e-300)).sum(1).argmin()])


def _stretches(logs: Logs, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The begin and end of each unbroken run of allowed rows."""
    borders = np.union1d(np.flatnonzero(np.diff(allowed)) + 1, [0, *logs.ends])
    kept = allowed[borders[:-1]]
    return borders[:-1][kept], borders[1:][kept]


def _every(stride: int, begins: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows this far apart within each stretch: the number of each one's stretch, and its own."""
    counts = -(-(ends - begins) // stride)
    stretch = np.repeat(np.arange(len(begins)), counts)
    return stretch, begins[stretch] + (np.arange(counts.sum()) - (counts.cumsum() - counts)[stretch]) * stride
