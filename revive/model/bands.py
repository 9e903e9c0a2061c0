"""How much the 90% band of sampled runs is widened, by horizon, so that it holds on rows that a member has not seen."""

import numpy as np
from pydantic import Field

from revive.dataset import Slot
from revive.task import Section


class Bands(Section):
    horizons: tuple[int, ...] = ()
    """Steps, from 1."""
    factors: dict[str, tuple[tuple[float, ...], ...]] = Field(default_factory=dict)
    """For each variable, and each of its columns as declared, a factor at each horizon."""

    def widened(self, name: str, slot: Slot, middle: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """In plant units. `middle` is [steps, ...] from the first step on, and `ends` is [2, steps, ...].

        An end stays within the column's bounds, and stays where it is if that is an end of the logged range.
        """
        if name not in self.factors:
            return ends
        factor = np.interp(np.arange(len(middle)) + 1, self.horizons, self.factors[name][slot.position])
        moved = ends + (factor.reshape(-1, *[1] * (middle.ndim - 1)) - 1) * (ends - middle)
        if slot.column.wraps:
            return moved
        held = np.abs(ends[..., None] - [slot.logged_low, slot.logged_high]).min(-1) <= 1e-6 * slot.half_range
        return np.where(held, ends, np.clip(moved, slot.column.low, slot.column.high))
