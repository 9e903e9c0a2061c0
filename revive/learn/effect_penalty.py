"""Holds the simulator to the effects that the task file declares."""

from collections.abc import Collection

import torch
from torch import Tensor

from revive.dataset import Rows
from revive.learn.context import Context
from revive.model import STD_FLOOR, Probe, Simulator

MARGIN = 0.05  # the least slope, in typical changes per half range of the cause; with 0, half of the rows would fail
_SCALE_ROWS = 4096


class EffectPenalty:
    """Holds the simulator to an effect that the task file declares."""

    def __init__(self, probe: Probe, context: Context) -> None:
        self.probe, self.workers, self.weight = probe, context.workers, context.settings.cloning.effect_weight
        self.unit = self._typical_change(context)

    def __call__(self, rows: Rows) -> Tensor:
        """[M]. A hinge on the slope, at the logged cause and anywhere in and beyond its range."""
        terms = []
        for anywhere in (False, True):
            slope, usable = self.probe.slopes(rows, anywhere)
            terms.append(self.workers.mean((MARGIN - slope / self.unit).relu(), usable))
        return self.weight * torch.stack(terms).mean(0)

    def _typical_change(self, context: Context) -> Tensor:
        """[M, 1, 1]. How much the affected column moves from one row to the next."""
        name, column = self.probe.effect.node, self.probe.column
        rows = context.training.windows(context.training.evenly_spaced(_SCALE_ROWS, 2, rollout=False), 2)
        if name not in rows.values:
            return torch.ones(1, 1, 1, device=context.device)
        change = self.probe.simulator.scaling[name].wrap(rows.values[name].diff(dim=1))[..., column]
        known = rows.known[name][..., column].all(1, keepdim=True)
        size = ((change * known).square().sum(2, keepdim=True) / known.sum(2, keepdim=True).clamp(min=1)).sqrt()
        return torch.where(size > STD_FLOOR, size, 1.0)


def effect_penalties(simulator: Simulator, context: Context, networks: Collection[str]) -> list[EffectPenalty]:
    """Those of the effects that pass through any of these nodes."""
    if not context.settings.cloning.effect_weight:
        return []
    probes = [Probe(simulator, effect) for effect in simulator.task.effects]
    return [EffectPenalty(probe, context) for probe in probes if probe.path.intersection(networks)]
