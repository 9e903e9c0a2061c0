"""A conditional diffusion model (Ho et al. 2020) of one row: one-hots, and then numbers of unit variance.

At the angle a, a row x is noised to `cos a · x + sin a · noise`. An angle that is uniform up to a right one is the
cosine schedule (Nichol and Dhariwal 2021). A category is a corner of a simplex, and the estimate of it is a point
inside (Han et al. 2023). The network also sees its own earlier estimate (Chen et al. 2023).
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from revive.dataset import constant
from revive.model.backbones import Inputs, build_backbone
from revive.model.layers import log_softmax, softmax
from revive.model.stored_keys import stores
from revive.task import NetworkShape

_CORNER = 2.0  # the size of a noised one-hot, at which categories emerge about when numbers do
_LEAST_ANGLE = 0.002
_FREQUENCIES = 0.25, 0.5, 1.0, 2.0  # at which the network sees the log of the signal-to-noise ratio


class Condition(NamedTuple):
    features: Tensor
    logits: Tensor
    """Of each category on its own."""
    known: Tensor
    """1 for the cells that take part."""


@stores("backbone")
class Diffusion(nn.Module):
    """With the zero outputs that it starts from, numbers are standard normal and categories follow their logits."""

    def __init__(
        self,
        shape: NetworkShape,
        members: int,
        features: int,
        categories: Sequence[int],
        width: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.categories, self.first_numeric = list(categories), sum(categories)
        inputs = Inputs.of([], extra=features + 3 * width + 2 * len(_FREQUENCIES))
        self.backbone = build_backbone(shape, members, inputs, width, generator, zero_output=True)
        self.frequencies = constant(_FREQUENCIES)

    def loss(self, clean: Tensor, condition: Condition, generator: Generator | None) -> Tensor:
        """For each cell: a one-hot's cross-entropy, and a number's squared error of velocity (Salimans and Ho 2022)."""
        first, noise = self.first_numeric, torch.randn(clean.shape, generator=generator, device=clean.device)
        uniform = torch.rand((2, *clean.shape[:-1], 1), generator=generator, device=clean.device)
        angle = (uniform[0] * math.pi / 2).clamp(min=_LEAST_ANGLE)
        signal = torch.cat([_CORNER * clean[..., :first], clean[..., first:]], -1)
        noised = angle.cos() * signal + angle.sin() * noise
        with torch.no_grad():
            earlier = self._estimate(noised, angle, torch.zeros_like(noised), condition)[0] * (uniform[1] < 0.5)
        outputs = self._estimate(noised, angle, earlier, condition)[1]
        velocity = angle.cos() * noise - angle.sin() * signal
        return torch.cat([-(clean * outputs)[..., :first], (outputs - velocity)[..., first:].square()], -1)

    def sample(self, condition: Condition, steps: int, generator: Generator | None) -> Tensor:
        """Probabilities and numbers, by Adams-Bashforth steps along the probability flow (Song et al. 2021)."""
        noised = torch.randn(condition.known.shape, generator=generator, device=condition.known.device)
        estimate, before = torch.zeros_like(noised), None
        angles = [math.pi / 2 * (1 - step / steps) ** 2 for step in range(steps + 1)]
        for angle, following in pairwise(angles):
            estimate = self._estimate(noised, noised.new_full((), angle), estimate.detach(), condition)[0]
            slope = velocity = (math.cos(angle) * noised - estimate) / math.sin(angle)
            if before is not None:
                slope = velocity + (velocity - before[0]) * ((angle - following) / before[1] / 2)
            noised, before = noised - (angle - following) * slope, (velocity, angle - following)
        return torch.cat([estimate[..., : self.first_numeric] / _CORNER, estimate[..., self.first_numeric :]], -1)

    def _estimate(self, noised: Tensor, angle: Tensor, earlier: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        """The clean row, and the log-probabilities and velocities from which it comes."""
        first, known, cos, sin = self.first_numeric, condition.known, angle.cos(), angle.sin()
        phases = ((cos / sin).clamp(min=0.01).log() * self.frequencies).expand(*noised.shape[:-1], -1)
        seen = [condition.features, noised * known, earlier * known, 1 - known, phases.sin(), phases.cos()]
        outputs = self.backbone(torch.cat(seen, -1))[0]
        numbers = (cos * noised - sin * outputs)[..., first:]
        if not first:
            return numbers, outputs
        # Bayes' rule gives each category's odds from its own cells, so the network learns only what the others add.
        logits = outputs[..., :first] + condition.logits + _CORNER * cos / sin.square() * noised[..., :first]
        parts = logits.split(self.categories, -1)
        estimate = torch.cat([*(_CORNER * softmax(each) for each in parts), numbers], -1)
        return estimate, torch.cat([*map(log_softmax, parts), outputs[..., first:]], -1)
