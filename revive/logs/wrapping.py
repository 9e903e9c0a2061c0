"""Columns that come round, such as a heading: recognising one, and measuring its changes the short way."""

import math
from typing import NamedTuple

import numpy as np

from revive.task import Column

_LEAST_MOVES = 10
_ROUNDING = 1e-3  # of a turn: a logger writes pi as 3.142


class Turn(NamedTuple):
    low: float
    high: float

    @property
    def evidence(self) -> str:
        return f"it jumps between {self.low:.4g} and {self.high:.4g} as if they were the same value"

    @property
    def declaration(self) -> str:
        return f"wraps: true, min: {self.low:.10g}, max: {self.high:.10g}"


_TURNS = (Turn(0, 360), Turn(-180, 180), Turn(0, 2 * math.pi), Turn(-math.pi, math.pi))


def short_way(changes: np.ndarray, period: float | None) -> np.ndarray:
    return changes if period is None else changes - period * np.round(changes / period)


def period_of(column: Column, cells: np.ndarray, follows: np.ndarray) -> float | None:
    """One turn of the column: as declared, or else as its cells suggest."""
    turn = None if column.wraps else guess_turn(cells, follows)
    return turn.high - turn.low if turn else column.period


def guess_turn(cells: np.ndarray, follows: np.ndarray) -> Turn | None:
    """The range of degrees or radians across whose ends the column moves as it does anywhere else.

    `follows` is false for each row that starts a trajectory. Other ranges are not tried, since a level that is reset
    after each batch also falls by its whole range.
    """
    present = cells[~np.isnan(cells)]
    if len(present) <= _LEAST_MOVES:
        return None
    least, most = float(present.min()), float(present.max())
    for turn in _TURNS:
        period = turn.high - turn.low
        inside = turn.low - _ROUNDING * period <= least and most <= turn.high + _ROUNDING * period
        # Whole numbers from 0 to 6 are days of the week or modes, and no radians.
        if inside and most - least > period / 2 and (period == 360 or (present != present.round()).any()):
            trajectory = np.cumsum(~follows)[~np.isnan(cells)]
            same = np.diff(trajectory) == 0
            if _comes_round(present[:-1][same], present[1:][same], period):
                return turn
    return None


def _comes_round(before: np.ndarray, after: np.ndarray, period: float) -> bool:
    steps = np.abs(after - before)
    across = steps > period / 2
    ordinary = steps[~across & (steps > 0)]
    if not across.any() or len(ordinary) < max(_LEAST_MOVES, across.sum() / 2):
        return False
    # A reading of about 355 that drops out to 0 jumps in the same way, but never moves on from there.
    middle = (max(before.max(), after.max()) + min(before.min(), after.min())) / 2
    if min(len(np.unique(after[after < middle])), len(np.unique(after[after > middle]))) < 2:
        return False
    crossing = float(np.median(period - steps[across]))
    return crossing <= min(period / 6, 2 * float(np.quantile(ordinary, 0.9)))
