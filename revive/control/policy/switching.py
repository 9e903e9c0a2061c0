"""The least times on and off, and the most starts in a span."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from revive.dataset import constant
from revive.model import straight_through


class Timing(NamedTuple):
    """Of one column. Values are in plant units and times in steps, where 0 is no limit."""

    off: float = 0.0
    gap: float = 1.0
    """From `off` to the nearest running value. A reading counts as on from half of that."""
    lowest: float | None = None
    """That running value. A category has none, and one that may not stop keeps its last value."""
    min_on: int = 0
    min_off: int = 0
    starts: int = 0
    per: int = 0


class Switching(nn.Module):
    """Its timers, [..., width], are zeros where nothing is known.

    They hold 1 for each column that is on and -1 for each that is off, then the steps until each may switch, then for
    each of the latest starts the steps until it leaves the span. A column's first known value counts as a switch, since
    nothing says how long it has lasted.
    """

    def __init__(self, timings: Sequence[Timing | None]) -> None:
        super().__init__()
        each = [timing or Timing() for timing in timings]
        self.columns, remembered = len(each), max(1, *(timing.starts for timing in each))
        self.width = self.columns * (2 + remembered)
        self.off = constant([timing.off for timing in each], torch.float64)
        self.half_gap = constant([timing.gap / 2 for timing in each], torch.float64)
        self.lowest = constant([timing.lowest or 0.0 for timing in each], torch.float64)
        self.has_lowest = constant([timing.lowest is not None for timing in each])
        self.min_on = constant([timing.min_on for timing in each], torch.float64)
        self.min_off = constant([timing.min_off for timing in each], torch.float64)
        self.per = constant([timing.per for timing in each], torch.float64)
        # The start that must have left the span before there can be another.
        self.oldest = constant([(1 + max(1, timing.starts)) * len(each) + at for at, timing in enumerate(each)])
        self.longest = constant([max(1, timing.min_on, timing.min_off) for timing in each], torch.float64)

    def forward(self, action: Tensor, previous: Tensor, timers: Tensor | None) -> Tensor:
        """The action, but for any switch that would come too soon."""
        state, wait, queue = self._read(timers)
        on, locked = self._is_on(action), wait > 0.5
        kept = torch.where((state > 0.5) & locked & ~on, torch.where(self.has_lowest, self.lowest, previous), action)
        kept = torch.where((state < -0.5) & (locked | (queue > 0.5)), self.off, kept)
        return straight_through(kept.detach(), action) if action.requires_grad else kept

    def ticked(self, timers: Tensor | None, action: Tensor, known: Tensor, steps: int) -> Tensor:
        """After the plant has had this action for so many steps."""
        count = self.columns
        if timers is None:
            timers = action.new_zeros(*action.shape[:-1], self.width)
        on, recent = self._is_on(action), timers[..., 2 * count :].expand(*action.shape[:-1], -1)
        state = torch.where(known, 2 * on.double() - 1, 0.0)
        switched = known & (state * timers[..., :count] < 0.5)
        wait = torch.where(switched, torch.where(on, self.min_on, self.min_off), timers[..., count : 2 * count])
        pushed = torch.cat([self.per + 0 * wait, recent], -1)[..., :-count]
        recent = torch.where(torch.cat([switched & on] * (self.width // count - 2), -1), pushed, recent)
        return torch.cat([state, (torch.cat([wait, recent], -1) - steps).clamp(min=0)], -1)

    def features(self, timers: Tensor | None) -> Tensor:
        """[..., 2 * columns], from 0 to 1: how long each column must wait to switch, and to start."""
        _, wait, queue = self._read(timers)
        return torch.cat([wait / self.longest, queue / self.per.clamp(min=1)], -1).float()

    def _read(self, timers: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        assert timers is not None
        count = self.columns
        return timers[..., :count], timers[..., count : 2 * count], timers.index_select(-1, self.oldest)

    def _is_on(self, action: Tensor) -> Tensor:
        return (action - self.off).abs() > self.half_gap
