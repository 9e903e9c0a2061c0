"""Two ways to a better plan: gradient steps for numbers, and sampling for choices and thresholds."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Generator, Tensor

from revive.control.planning.space import Past, PlanSpace

_FIRST_STEP, _LAST_STEP = 0.2, 0.002
_MOMENTUM, _DECAY = 0.7, 0.95
_SWEEPS = 3
_PROMISING, _UNSCREENED = 4, 2  # the children that get a full score; caution may favour one that looks no better


class Score(Protocol):
    def __call__(self, plans: Tensor, rough: bool = False) -> Tensor:
        """From plans, [N, C, D, W], to what each is worth, [N, C]."""


def best_of(plans: Tensor, worth: Tensor) -> tuple[Tensor, Tensor]:
    """For each plant, its best plan, [N, D, W], and what that is worth. The first of equals wins."""
    best = worth.argmax(1)
    everyone = torch.arange(len(plans), device=plans.device)
    return plans[everyone, best], worth[everyone, best]


def ascended(
    space: PlanSpace, score: Score, plan: Tensor, first: Tensor, reach: Tensor, steps: int, late: Callable[[], bool]
) -> Tensor:
    """Projected Adam (Kingma and Ba 2015), in which a grid or a switch may take any value between its ends.

    `first`, [N, W], is the action before the plan, or NaN. Steps are shares of `reach`, [W]. Limits on change hold
    only roughly.
    """
    moving, slowed = space.free & space.numeric, space.change.isfinite() & ~space.stepped
    best, highest = plan, plan.new_full((len(plan),), -torch.inf)
    mean, square, any_slowed = torch.zeros_like(plan), torch.zeros_like(plan), bool(slowed.any())
    for step in range(1, steps + 1):
        if late():
            break
        with torch.enable_grad():
            worth = score((plan := plan.detach().requires_grad_())[:, None])[:, 0]
            if not worth.requires_grad:
                break
            gradient = torch.autograd.grad(worth.sum(), plan)[0].nan_to_num(0, 0, 0)
        plan, worth = plan.detach(), worth.detach()
        best, highest = torch.where((worth > highest)[:, None, None], plan, best), torch.maximum(worth, highest)
        mean, square = mean.lerp(gradient, 1 - _MOMENTUM), square.lerp(gradient.square(), 1 - _DECAY)
        # Decisions that a limit ties together share one scale, or the projection would lead to a wrong optimum.
        scale = (torch.where(slowed, square.mean(1, keepdim=True), square) / (1 - _DECAY**step)).sqrt() + 1e-12
        size = (_LAST_STEP + _FIRST_STEP * (1 - step / steps) ** 1.5) * moving * reach
        plan = (plan + size * mean / (1 - _MOMENTUM**step) / scale).clamp(space.low, space.high)
        if any_slowed:
            plan = _slowed(plan, first, torch.where(slowed, space.change, torch.inf))
    return best


def _slowed(plan: Tensor, first: Tensor, change: Tensor) -> Tensor:
    """Alternating projections: neighbours that are too far apart move toward each other, odd pairs and then even."""
    plan = plan.clone()
    for sweep in range(2 * _SWEEPS):
        plan[:, 0] = torch.where(first.isnan(), plan[:, 0], plan[:, 0].clamp(first - change, first + change))
        left, right = plan[:, sweep % 2 : -1 : 2], plan[:, sweep % 2 + 1 :: 2]
        excess = ((right - left) - (right - left).clamp(-change, change)) / 2
        left += excess
        right -= excess
    return plan


def evolved(
    space: PlanSpace,
    score: Score,
    plans: Tensor,
    past: Past,
    generations: int,
    samples: int,
    generator: Generator,
    late: Callable[[], bool],
) -> Tensor:
    """A (1 + λ) evolution strategy (Beyer and Schwefel 2002) from the best of these allowed plans, [N, C, D, W]."""
    best, highest = best_of(plans, score(plans))
    for _ in range(generations):
        if late():
            break
        children = space.allowed(mutated(space, best, samples, generator), past)
        if samples > _PROMISING + _UNSCREENED:
            promising = _UNSCREENED + score(children[:, _UNSCREENED:], rough=True).topk(_PROMISING).indices
            children = torch.cat([children[:, :_UNSCREENED], children.take_along_dim(promising[..., None, None], 1)], 1)
        best, highest = best_of(
            torch.cat([best[:, None], children], 1), torch.cat([highest[:, None], score(children)], 1)
        )
    return best


def mutated(space: PlanSpace, plan: Tensor, count: int, generator: Generator) -> Tensor:
    """[N, count, D, W]. Half get a second change, which can make up for the first. All plants get the same draws."""
    once = _changed(space, plan[:, None].expand(-1, count, -1, -1), generator)
    return torch.cat([once[:, : count // 2], _changed(space, once[:, count // 2 :], generator)], 1)


def _changed(space: PlanSpace, plans: Tensor, generator: Generator) -> Tensor:
    """One stretch of one column is set to a value, is nudged, or is moved in time. Early, short ones are likelier."""
    count, decisions, width = plans.shape[1:]
    start, length, kind, size, shift, column = torch.rand(6, count, 1, 1, generator=generator).to(plans.device)
    level, nudge = torch.rand(2, count, 1, width, generator=generator).to(plans.device)
    step, first = torch.arange(decisions, device=plans.device)[:, None], (start.square() * decisions).floor()
    places = space.free.nonzero()[:, 0]
    inside = (step >= first) & (step < first + (length * math.log(decisions + 1)).exp().floor())
    inside = inside & space.together[places[(column[..., 0] * len(places)).long()]]
    span = space.high - space.low
    # A third of the levels lie on each end. A category takes the value with the highest draw.
    levels = torch.where(space.numeric, space.low + span * (3 * level - 1).clamp(0, 1), level)
    nudged = (plans + span * 0.02**size * (2 * nudge - 1)).clamp(space.low, space.high)
    by = ((shift - 0.5).sign() * (size * math.log(decisions / 4 + 2)).exp()).long()
    moved = plans.gather(2, (step + by).clamp(0, decisions - 1).expand_as(plans))
    nudges = (kind > 0.7) & space.numeric & ~space.stepped
    return torch.where(inside, torch.where(kind < 0.3, moved, torch.where(nudges, nudged, levels)), plans)
