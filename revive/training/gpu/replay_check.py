"""Compares a graph's first replay with the eager step, both from the same state.

A GPU's sums vary in their order, so the two need not agree exactly. A step changes its state only a little, so a
difference is measured against that change and not against the state.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from revive.training.gpu.footprint import Footprint
from revive.training.phase import Metrics, Step


class _Tolerance(NamedTuple):
    of_change: float
    of_value: float


_FLOAT32, _HALF = _Tolerance(0.02, 1e-3), _Tolerance(0.2, 2e-2)
_ROUNDING = 1e-6
# Relative and absolute. PPO's loss is near 0, and its ratios magnify the rounding of a node with little noise.
_METRICS, _HALF_METRICS = (0.01, 0.002), (0.05, 0.01)
# Adam moves a weight as far for a gradient that is only rounding error as for a real one. A tensor may have a few such
# entries, and a few tensors have no others, such as a bias before a batch norm. Adam's moments show no such noise.
_WEIGHTS = _Tolerance(0.3, _ROUNDING)
_NOISY_WEIGHTS = 0.2  # the share of all weights that may lie in such tensors


class _State(NamedTuple):
    """Copies on the host, where they take no memory from the capture."""

    tensors: list[Tensor]
    generators: list[Tensor]


class ReplayCheck:
    """Takes the step eagerly, and leaves its `metrics` and its state whatever a replay then does.

    That comes before the capture, so that the step's memory and the graph's are not needed at once.
    """

    def __init__(self, step: Step, footprint: Footprint, generators: Sequence[torch.Generator]) -> None:
        written = footprint.written
        self._tensors = [torch.empty(0, dtype=kind, device=each.device).set_(each) for each, kind in written.items()]
        self._are_weights = [each in footprint.weights for each in written]
        self._generators = [*generators, *footprint.generators.values()]
        self._tolerance = _HALF if footprint.half_precision else _FLOAT32
        self._metric_tolerance = _HALF_METRICS if footprint.half_precision else _METRICS
        self._before = self._state()
        self.metrics = step()
        self._after, self._expected = self._state(), _on_host(self.metrics)

    def difference(self, replay: Step) -> str | None:
        """What the replay gets wrong, if anything."""
        self._restore(self._before)
        try:
            metrics, state = _on_host(replay()), self._state()
        finally:
            self._restore(self._after)
        return self._in_metrics(metrics) or self._in_generators(state) or self._in_tensors(state)

    def _state(self) -> _State:
        tensors = [tensor.to("cpu", copy=True) for tensor in self._tensors]
        return _State(tensors, [generator.get_state() for generator in self._generators])

    def _restore(self, state: _State) -> None:
        for tensor, values in zip(self._tensors, state.tensors, strict=True):
            tensor.copy_(values)
        for generator, values in zip(self._generators, state.generators, strict=True):
            generator.set_state(values)

    def _in_metrics(self, metrics: Metrics) -> str | None:
        if metrics.keys() != self._expected.keys():
            return "which metrics it gives"
        for name, expected in self._expected.items():
            rtol, atol = self._metric_tolerance if expected.is_floating_point() else (0, 0)
            found = metrics[name]
            if found.shape != expected.shape or not found.double().allclose(expected.double(), rtol, atol, True):
                return f"the metric {name}"
        return None

    def _in_generators(self, state: _State) -> str | None:
        return None if all(map(torch.equal, state.generators, self._after.generators)) else "its random numbers"

    def _in_tensors(self, state: _State) -> str | None:
        weights = noisy = 0
        tensors = zip(self._are_weights, self._before.tensors, self._after.tensors, state.tensors, strict=True)
        for is_weight, before, expected, found in tensors:
            weights += len(found) if is_weight else 0
            if _same(found, expected).all():
                continue
            if _plainly_wrong(before, expected, found):
                return "the weights" if is_weight else "the state that it keeps"
            if not _near(before, expected, found, _WEIGHTS if is_weight else self._tolerance):
                if not is_weight:
                    return "the state that it keeps"
                noisy += len(found)
        return "the weights" if noisy > _NOISY_WEIGHTS * weights else None


def _on_host(metrics: Metrics) -> Metrics:
    return {name: value.detach().to("cpu", copy=True) for name, value in metrics.items()}


def _same(first: Tensor, second: Tensor) -> Tensor:
    return (first == second) | (first.isnan() & second.isnan())


def _plainly_wrong(before: Tensor, expected: Tensor, found: Tensor) -> bool:
    """Whether no rounding explains that they differ: in a count, in what is not finite, or by a missing update."""
    if not expected.is_floating_point():
        return True
    if not (_same(found, expected) | (found.isfinite() & expected.isfinite())).all():
        return True
    return bool(_same(found, before).all()) and not _near(before, expected, found, _Tolerance(0, _ROUNDING))


def _near(before: Tensor, expected: Tensor, found: Tensor, tolerance: _Tolerance) -> bool:
    """Only entries that changed count, or a large buffer would hide a wrong row."""
    changed = expected.isfinite() & ((expected != before) | (found != before))
    before, expected, found = (each[changed].double() for each in (before, expected, found))
    change = expected - before.nan_to_num(0, 0, 0)
    allowed = tolerance.of_change * change.norm() + tolerance.of_value * expected.norm()
    return bool((found - expected).norm() <= allowed + _ROUNDING)
