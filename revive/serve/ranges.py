"""How far a reading may lie from the logs: a little and be familiar, or a long way and still be a reading."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from loguru import logger
from numpy.typing import ArrayLike
from torch import Tensor, nn

from revive.control.controller import ControllerSetup
from revive.control.forecast import Forecast
from revive.dataset import Scale, Slot, constant
from revive.logs.faults.codes import USUAL_CODES
from revive.serve.inputs import Arrays
from revive.task import Task

LARGEST = float(np.finfo(np.float32).max)
_FAMILIAR = 0.1  # the share of a logged range by which an input may leave it without a warning
_WILD_RANGES, _WILD_SIZES = 10.0, 3.0


def familiar_range(slot: Slot) -> tuple[float, float]:
    low, high = slot.logged_low, slot.logged_high
    margin = _FAMILIAR * (high - low) + 1e-6 * max(abs(low), abs(high))
    return low - margin, high + margin


def plausible_range(slot: Slot, least_ranges: float = 0.0) -> tuple[float, float]:
    """Beyond it a reading is wild.

    The column's size counts besides its range, since one that hardly moved in the logs may well move later.
    """
    if math.isclose(slot.low, slot.high, rel_tol=1e-6):
        return -LARGEST, LARGEST
    ranges, size = max(_WILD_RANGES, least_ranges), max(abs(slot.low), abs(slot.high))
    reach = ranges * (slot.high - slot.low) + _WILD_SIZES * size
    return max(slot.low - reach, -LARGEST), min(slot.high + reach, LARGEST)


def fault_codes(task: Task, slot: Slot, within: tuple[float, float]) -> list[float]:
    """What loggers write for a failed sensor, if it lies `within` this range and a whole one outside the logs."""
    codes, span = {*USUAL_CODES, *task.data.codes_of(slot.column.name)}, slot.high - slot.low
    distant = [float(each) for each in codes if not slot.low - span <= each <= slot.high + span]
    return sorted(each for each in distant if within[0] <= each <= within[1])


class Plausible(nn.Module):
    """True for each cell of a variable, in plant units, that is neither wild nor a fault code. A counter is neither."""

    def __init__(self, task: Task, name: str, scale: Scale, least_ranges: float = 0.0) -> None:
        super().__init__()
        counts, slots = name in task.counters, scale.raw_slots
        ends = [plausible_range(slot, math.inf if counts else least_ranges) for slot in slots]
        self.low, self.high = (constant(side, torch.float64) for side in zip(*ends, strict=True))
        self.codes = padded([] if counts else [fault_codes(task, *pair) for pair in zip(slots, ends, strict=True)])

    def forward(self, raw: Tensor) -> Tensor:
        inside = (raw.double() >= self.low) & (raw.double() <= self.high)
        return inside if self.codes is None else inside & ~(single(raw)[..., None] == self.codes).any(-1)


def single(cells: Tensor) -> Tensor:
    """Rounded to float32. Every threshold and reading is, so that Python and ONNX decide alike."""
    return cells.float().double()


def thresholds(numbers: ArrayLike) -> Tensor:
    return constant(np.clip(numbers, -LARGEST, LARGEST).astype(np.float32), torch.float64)


def padded(lists: Sequence[Sequence[float]]) -> Tensor | None:
    """[C, longest], filled with NaN, which equals nothing."""
    longest = max(map(len, lists), default=0)
    return thresholds([[*each, *[np.nan] * (longest - len(each))] for each in lists]) if longest else None


def unfamiliar(argument: str, arrays: Arrays, scaling: Mapping[str, Scale]) -> dict[tuple[str, int], str]:
    """A sentence for each column that leaves its familiar range, by variable and position."""
    sentences = {}
    for name, array in arrays.items():
        for slot in scaling[name].slots:
            cells, (low, high) = array[..., slot.position], familiar_range(slot)
            beyond = np.fmax(np.maximum(low - slot.on_logged_arc(cells), slot.on_logged_arc(cells) - high), 0)
            if beyond.any():
                sentences[name, slot.position] = (
                    f"{argument}[{name!r}] has {slot.column.name} = {cells.flat[beyond.argmax()]:.6g}, but the "
                    f"logs cover only {slot.logged_low:.6g} to {slot.logged_high:.6g}."
                )
    return sentences


class RangeWarnings:
    """Warns when a column leaves its familiar range, and not again until it has been back: a plant runs for months."""

    def __init__(self, setup: ControllerSetup) -> None:
        self._scaling, self._counters = setup.scaling, setup.task.counters
        self._outside: set[tuple[str, int]] = set()

    def check(self, present: Arrays, ahead: Arrays | None = None, forecast: Forecast | None = None) -> None:
        known = forecast.places if forecast else ()
        found = {at: text for at, text in unfamiliar("forecast", ahead or {}, self._scaling).items() if at in known}
        readings = {name: array for name, array in present.items() if name not in self._counters}
        found |= unfamiliar("values", readings, self._scaling)
        for place, sentence in found.items():
            if place not in self._outside:
                logger.warning(f"{sentence} The policy is guessing there.")
        self._outside = set(found)
