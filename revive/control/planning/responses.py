"""The simulator linearised around a plan, so that other plans cost one matrix product each."""

from collections.abc import Callable, Collection, Mapping

import torch
from torch import Tensor

from revive.control.planning.space import PlanSpace
from revive.dataset import Scale, Values

Simulate = Callable[[Tensor], Values]
"""From plans, [N, C, D, W], to their rollouts, [M, T, N * C, W]."""


class Responses:
    """Each member's impulse responses, by finite differences from one batch of rollouts.

    They need no gradient of the simulator, and hold for a switch or a choice as for a number. Only some decisions are
    probed. One between them gets its neighbours' responses, interpolated and moved in time.
    """

    def __init__(
        self,
        space: PlanSpace,
        scaling: Mapping[str, Scale],
        simulate: Simulate,
        plan: Tensor,
        probes: int,
        given: Collection[str],
    ) -> None:
        """Around `plan`, [N, D, W]. No plan moves the `given` variables."""
        self._space, self._plan, self._scaling, count = space, plan, scaling, len(plan)
        probed = torch.linspace(0, space.decisions - 1, min(probes, space.decisions)).round().long().to(plan.device)
        changes, sizes = _changes(space, plan[:, probed])
        at = (probed[:, None] == torch.arange(space.decisions, device=plan.device))[:, None, :, None]
        others = (plan[:, None, None] + at * changes[:, :, :, None]).flatten(1, 2)
        rollouts = simulate(torch.cat([plan[:, None], others], 1))
        values = {name: cells.unflatten(2, (count, -1)) for name, cells in rollouts.items()}
        self.nominal = {name: cells[:, :, :, 0] for name, cells in values.items()}
        """The plan's own rollout, [M, T, N, W]."""
        self._moved = [name for name in values if name not in given] or list(space.scaling)
        gaps = [scaling[name].difference(values[name][:, :, :, 1:], values[name][:, :, :, :1]) for name in self._moved]
        self._widths = [each.shape[-1] for each in gaps]
        slopes = torch.cat(gaps, -1).nan_to_num(0, 0, 0).unflatten(3, (len(probed), -1)) / sizes[..., None]
        slopes = slopes.permute(2, 3, 1, 4, 0, 5).flatten(1, 2)  # [N, probes * T, free, M, outputs]
        matrix = sum(weight[..., None, None, None] * slopes[:, index] for index, weight in _neighbours(space, probed))
        assert isinstance(matrix, Tensor)
        self._matrix = matrix.permute(0, 1, 3, 4, 2, 5).flatten(3).flatten(1, 2)  # [N, D * free, M * T * outputs]

    def __call__(self, plans: Tensor) -> Values:
        """As `Simulate`."""
        space, (count, candidates) = self._space, plans.shape[:2]
        members = len(next(iter(self.nominal.values())))
        moves = (plans - self._plan[:, None])[..., space.free].flatten(2) @ self._matrix
        moves = moves.view(count * candidates, members, space.steps, -1).permute(1, 2, 0, 3)
        values = {name: cells.repeat_interleave(candidates, 2) for name, cells in self.nominal.items()}
        for name, move in zip(self._moved, moves.split(self._widths, -1), strict=True):
            values[name] = self._scaling[name].wrap(values[name] + move)
        for (name, cells), free in zip(
            space.by_step(plans, members).items(), space.free.split(space.widths), strict=True
        ):
            values[name] = torch.where(free, cells, values[name])
        return values


def _changes(space: PlanSpace, decisions: Tensor) -> tuple[Tensor, Tensor]:
    """For each probed decision and free place, what is added to it, [N, P, free, W], and how much that is."""
    one_hot = torch.eye(len(space.free), device=decisions.device)
    steps = torch.where(decisions < (space.low + space.high) / 2, space.probe, -space.probe)
    switched = one_hot - space.together * decisions[:, :, None]
    changes = torch.where(space.numeric[:, None], one_hot * steps[..., None], switched)
    return changes[:, :, space.free], torch.where(space.numeric, steps, 1.0)[..., space.free]


def _neighbours(space: PlanSpace, probed: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For the probes before and after each decision: the step that stands for each step, and its weight. [D, T]"""
    decisions, steps = torch.arange(space.decisions, device=probed.device), space.steps
    lags = torch.arange(steps, device=probed.device) - space.held * decisions[:, None]
    before = torch.searchsorted(probed, decisions, right=True) - 1
    after = (before + 1).clamp(max=len(probed) - 1)
    share = ((decisions - probed[before]) / (probed[after] - probed[before]).clamp(min=1))[:, None]
    early, late = (space.held * probed[each][:, None] + lags for each in (before, after))
    share = share * (late < steps)  # the later probe's rollout ends sooner
    return [
        (probe[:, None] * steps + step.clamp(0, steps - 1), weight * (lags >= 0))
        for probe, step, weight in ((before, early, 1 - share), (after, late, share))
    ]
