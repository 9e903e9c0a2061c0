"""Skewed, multimodal and zero-inflated noise: for each column, K censored normals and A point masses, or atoms."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from revive.model.distributions.base import (
    Distribution,
    TensorMap,
    draw_index,
    entropy_term,
    safe_sqrt,
    straight_through,
)
from revive.model.distributions.normal import ROOT_TWO, TOLERANCE, Bounds, Normal, standard_cdf, standard_log_density
from revive.model.layers import log_softmax, softmax

ENTROPY_POINTS = 24
ENTROPY_REACH = 5.0
_BISECTIONS = 10
_LEAST_TAIL = 1e-7  # which float32 can still tell from 1
_NARROWEST = 1e-3  # of a mass's interval of scores


class Atoms(NamedTuple):
    """Each column's point masses, [W, A]. The active ones are distinct, and lie on or between the bounds."""

    values: Tensor
    active: Tensor


class Mixture(Distribution):
    """`loc`, `scale` and `logits` are [..., W, K], and `atom_logits` [..., W, A]. One softmax spans all K + A."""

    def __init__(
        self,
        loc: Tensor,
        scale: Tensor,
        logits: Tensor,
        bounds: Bounds | None = None,
        atoms: Atoms | None = None,
        atom_logits: Tensor | None = None,
    ) -> None:
        if (atoms is None) != (atom_logits is None):
            raise ValueError("A mixture takes its atoms and their logits together.")
        if not loc.shape == scale.shape == logits.shape:
            loc, scale, logits = torch.broadcast_tensors(loc, scale, logits)
        self.loc, self.scale, self.logits = loc, scale, logits
        self.bounds, self.atoms, self.atom_logits = bounds, atoms, atom_logits

    @property
    def width(self) -> int:
        return self.loc.shape[-2]

    @property
    def mean(self) -> Tensor:
        return (softmax(self._all_logits()) * self._with_atoms(self._components().mean)).sum(-1)

    @property
    def mode(self) -> Tensor:
        """The mode of the heaviest component or atom. A mass and a density cannot be compared by height."""
        weights = softmax(self._all_logits())
        return self._pick(self._components().mode, weights, weights.argmax(-1, keepdim=True))

    @property
    def std(self) -> Tensor:
        components, weights = self._components(), softmax(self._all_logits())
        means = self._with_atoms(components.mean)
        between = weights * (means - (weights * means).sum(-1, keepdim=True)).square()
        within = weights[..., : components.width] * components.std.square()
        return safe_sqrt(between.sum(-1) + within.sum(-1))

    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        weights = softmax(self._all_logits())
        return self._pick(self._components().rsample(generator), weights, draw_index(weights, generator))

    @property
    def has_masses(self) -> bool:
        return self.bounds is not None or self.atoms is not None

    def quantile(self, scores: Tensor) -> Tensor:
        """As for `Normal`. The exact gradient is huge between modes, so it has that of a shift and a stretch."""
        with torch.no_grad():
            x = self._quantile(scores)
        if not (torch.is_grad_enabled() and any(each.requires_grad for each in (self.loc, self.logits, scores))):
            return x
        mean, std = self.mean, self.std
        return straight_through(x, mean + std * straight_through(((x - mean) / std).detach(), scores))

    def normal_scores(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """As for `Normal`."""
        weights, none = softmax(self._all_logits()), torch.zeros_like(x, dtype=torch.bool)
        x, on_low, on_high = (x, none, none) if self.bounds is None else self.bounds.snap(x)
        z = (x[..., None] - self.loc) / self.scale
        tails = [standard_cdf(z) * ~on_low[..., None], standard_cdf(-z) * ~on_high[..., None]]
        on_mass = on_low | on_high
        if self.atoms is not None:
            past = (x[..., None] - self.atoms.values).expand(*z.shape[:-1], -1)
            tails = [torch.cat((tail, side * past > TOLERANCE), -1) for tail, side in zip(tails, (1, -1), strict=True)]
            on_mass = on_mass | self._hits(self.atoms, x[..., None]).any(-1)
        low, high = _probit((weights * tails[0]).sum(-1)), -_probit((weights * tails[1]).sum(-1))
        exact = torch.where(low < 0, low, high)
        return torch.where(on_mass, low, exact), torch.where(on_mass, high.maximum(low + _NARROWEST), exact)

    def column_log_prob(self, x: Tensor) -> Tensor:
        """The log of a mass on bounds and atoms, and of a density elsewhere."""
        components, x = self._components(), x.unsqueeze(-1)
        terms = components.column_log_prob(x)
        if self.atoms is not None:
            if components.bounds is None:
                hit = between = self._hits(self.atoms, x)
            else:
                x, on_low, on_high = components.bounds.snap(x)
                hit = self._hits(self.atoms, x)
                between = hit & ~(on_low | on_high)
            # On an atom, a density adds no probability, but a censored tail's mass does.
            terms = terms.masked_fill(between.any(-1, keepdim=True), -math.inf)
            terms = torch.cat((terms, hit.to(terms.dtype).log().expand(*terms.shape[:-1], -1)), -1)
        return (log_softmax(self._all_logits()) + terms).logsumexp(-1)

    def entropy(self) -> Tensor:
        """Exact for the masses. The density's share has no closed form, and is integrated numerically."""
        components, log_weights = self._components(), log_softmax(self._all_logits())
        low, high = components.standard_bounds()
        smooth = self._density_entropy(log_weights[..., : components.width], low, high)
        return (smooth + self._mass_entropy(log_weights.exp(), low, high)).sum(-1)

    def map(self, fn: TensorMap) -> "Mixture":
        atom_logits = None if self.atom_logits is None else fn(self.atom_logits)
        return Mixture(fn(self.loc), fn(self.scale), fn(self.logits), self.bounds, self.atoms, atom_logits)

    def _quantile(self, scores: Tensor) -> Tensor:
        weights, count = softmax(self._all_logits()), self.loc.shape[-1]
        smooth, masses = weights[..., :count], weights[..., count:]
        if self.atoms is None:
            x = _smooth_quantile(self.loc, self.scale, smooth, scores)
        else:
            at, share = torch.where(self.atoms.active, self.atoms.values, 0.0), standard_cdf(scores)[..., None]
            below = standard_cdf((at[..., None] - self.loc[..., None, :]) / self.scale[..., None, :])
            below = torch.cat((below, (at[:, None] <= at[..., None]).expand(*below.shape[:-1], -1)), -1)
            ends = (weights[..., None, :] * below).sum(-1)  # the cumulative probability at each atom
            hit, total = (ends - masses <= share) & (share < ends), smooth.sum(-1).clamp(min=1e-30)
            left = (share[..., 0] - (masses * (ends <= share)).sum(-1)) / total
            x = _smooth_quantile(self.loc, self.scale, smooth / total[..., None], _probit(left))
            x = torch.where(hit.any(-1), torch.where(hit, at, -math.inf).amax(-1), x)
        return x if self.bounds is None else x.clamp(self.bounds.low, self.bounds.high)

    def _components(self) -> Normal:
        bounds = self.bounds and Bounds(self.bounds.low.unsqueeze(-1), self.bounds.high.unsqueeze(-1))
        return Normal(self.loc, self.scale, bounds)

    def _all_logits(self) -> Tensor:
        if self.atoms is None or self.atom_logits is None:
            return self.logits
        return torch.cat((self.logits, torch.where(self.atoms.active, self.atom_logits, -math.inf)), -1)

    def _with_atoms(self, values: Tensor) -> Tensor:
        """A value for each component, [..., W, K] -> one for each component and atom, [..., W, K + A]."""
        if self.atoms is None:
            return values
        finite = torch.where(self.atoms.active, self.atoms.values, 0.0)  # an unused atom may name an infinite bound
        return torch.cat((values, finite.expand(*values.shape[:-1], -1)), -1)

    def _pick(self, values: Tensor, weights: Tensor, index: Tensor) -> Tensor:
        """The chosen component's value or atom. The weights get the gradient of the values' weighted mean."""
        values = self._with_atoms(values)
        chosen = values.gather(-1, index).squeeze(-1)
        return straight_through(chosen, (weights * values.detach()).sum(-1)) if weights.requires_grad else chosen

    @staticmethod
    def _hits(atoms: Atoms, x: Tensor) -> Tensor:
        return atoms.active & ((x - atoms.values).abs() <= TOLERANCE)

    def _mass_entropy(self, weights: Tensor, low: Tensor, high: Tensor) -> Tensor:
        components = self._components()
        component_weights, atom_weights = weights[..., : components.width], weights[..., components.width :]
        below, above = ((component_weights * standard_cdf(z)).sum(-1) for z in (low, -high))
        if self.atoms is not None and components.bounds is not None:
            _, on_low, on_high = components.bounds.snap(self.atoms.values)
            below, above = below + (atom_weights * on_low).sum(-1), above + (atom_weights * on_high).sum(-1)
            atom_weights = atom_weights * ~(on_low | on_high)
        return entropy_term(below) + entropy_term(above) + entropy_term(atom_weights).sum(-1)

    def _density_entropy(self, log_weights: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Each component's expectation of -log density between the bounds, by the midpoint rule in its own units."""
        inside = standard_cdf(high) - standard_cdf(low)
        start, end = (z.clamp(-ENTROPY_REACH, ENTROPY_REACH) for z in (low, high))
        midpoints = (torch.arange(ENTROPY_POINTS, dtype=low.dtype, device=low.device) + 0.5) / ENTROPY_POINTS
        z = torch.lerp(start, end, midpoints.view(-1, *[1] * low.ndim))  # [points, ..., W, K]
        offsets = self.loc.unsqueeze(-1) - self.loc.unsqueeze(-2) + (self.scale * z).unsqueeze(-1)  # from every part
        log_heights = (log_weights - self.scale.log()).unsqueeze(-2)
        log_density = (log_heights + standard_log_density(offsets / self.scale.unsqueeze(-2))).logsumexp(-1)
        expected = (standard_log_density(z).softmax(0) * log_density).sum(0)
        return -(log_weights.exp() * inside * expected).sum(-1)


def _probit(share: Tensor) -> Tensor:
    return torch.special.ndtri(share.clamp(_LEAST_TAIL, 1 - _LEAST_TAIL))


def _smooth_quantile(loc: Tensor, scale: Tensor, weights: Tensor, scores: Tensor) -> Tensor:
    """It lies between the components' own quantiles. Bisection closes in on it, and a step of Newton's ends."""
    loc, scale, weights = (each.movedim(-1, 0).contiguous() for each in (loc, scale, weights))
    low, high = torch.addcmul(loc, scale, scores).aminmax(dim=0)
    if len(loc) == 1:
        return low
    x, reach = (low + high) / 2, (high - low) / 2
    slope, wanted = 1 / (scale * ROOT_TWO), torch.erf(scores / ROOT_TWO)
    for halving in range(1, _BISECTIONS + 1):
        excess = (weights * ((x - loc) * slope).erf_()).sum(0).sub_(wanted)
        x = torch.addcmul(x, reach, excess.sign_(), value=-(0.5**halving))
    z, reach = (x - loc) * slope, reach * 0.5**_BISECTIONS
    density = (weights * slope * (-z * z).exp()).sum(0) * (2 / math.sqrt(math.pi))
    return x - (((weights * z.erf()).sum(0) - wanted) / density.clamp(min=1e-30)).clamp(-reach, reach)
