"""Columns whose noise is shared: a Gaussian copula (Sklar 1959) whose correlation is low rank plus diagonal.

Each column keeps its own distribution. With normal columns the whole is a multivariate normal, and with bounds a
multivariate Tobit model.
"""

import math

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from revive.model.distributions.base import Distribution, TensorMap
from revive.model.distributions.mixture import Mixture
from revive.model.distributions.normal import FAR, REACH, Normal, standard_cdf, standard_log_cdf

_MOST_MASSES = 4  # in a row; any further cells on a bound or an atom count as independent
_POINTS = 16
_LATTICE = 1, 7, 5  # steps through those points, one for each mass but the last


class Copula(Distribution):
    """A column's normal score is `(loadings · u + e) / √(1 + |loadings|²)`, for standard normal factors `u` and `e`.

    `loadings` is [..., W, rank].
    """

    def __init__(self, marginals: Normal | Mixture, loadings: Tensor) -> None:
        self.marginals, self.loadings = marginals, loadings

    @property
    def width(self) -> int:
        return self.marginals.width

    @property
    def mean(self) -> Tensor:
        return self.marginals.mean

    @property
    def mode(self) -> Tensor:
        return self.marginals.mode

    @property
    def std(self) -> Tensor:
        return self.marginals.std

    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        loadings, (*batch, width, rank) = self.loadings, self.loadings.shape
        noise = torch.randn(*batch, width + rank, generator=generator, dtype=loadings.dtype, device=loadings.device)
        shared = (loadings * noise[..., None, width:]).sum(-1)
        return self.marginals.quantile((shared + noise[..., :width]) / _norms(loadings))

    def column_log_prob(self, x: Tensor) -> Tensor:
        return self.marginals.column_log_prob(x)

    def dependence(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        """By Woodbury's identity, so only [rank, rank] matrices are factorised. Their condition calls for float64."""
        low, high = (end.double() for end in self.marginals.normal_scores(x))
        loadings = self.loadings.double().expand(*low.shape, -1)
        known = torch.ones_like(low, dtype=torch.bool) if known is None else known
        exact, on_mass = known & (low == high), known & (low < high)
        seen, scores = loadings * exact[..., None], low * exact
        norms, root = _norms(seen), _root_of_one_plus(seen.mT @ seen)
        scaled = (scores * norms)[..., None]
        factors = solve_triangular(root.mT, solve_triangular(root, seen.mT @ scaled, upper=False), upper=True)
        squares = (scaled - seen @ factors).square().sum((-2, -1)) + factors.square().sum((-2, -1))
        density = (scores.square().sum(-1) - squares) / 2 - _half_log_det(root, norms)
        if self.marginals.has_masses:
            density = density + _dependence_of_masses(low, high, on_mass, loadings, factors, root)
        return density.to(x.dtype)

    def entropy(self) -> Tensor:
        """Exact unless columns have mass on bounds or atoms."""
        loadings = self.loadings.double()
        shared = _half_log_det(_root_of_one_plus(loadings.mT @ loadings), _norms(loadings))
        return self.marginals.entropy() + shared.to(self.loadings.dtype)

    def map(self, fn: TensorMap) -> "Copula":
        return Copula(self.marginals.map(fn), fn(self.loadings))


def _dependence_of_masses(
    low: Tensor, high: Tensor, on_mass: Tensor, loadings: Tensor, factors: Tensor, root: Tensor
) -> Tensor:
    """Given the exact cells, which say that the factors have the mean `factors` and the precision `root rootᵀ`."""
    active, places = on_mass.to(low.dtype).topk(min(_MOST_MASSES, low.shape[-1]), -1)
    low, high = (torch.where(active > 0, end.gather(-1, places), far) for end, far in ((low, -FAR), (high, FAR)))
    loadings = loadings.take_along_dim(places[..., None], -2) * active[..., None]
    norms, centre = _norms(loadings), (loadings @ factors)[..., 0]
    spread = solve_triangular(root, loadings.mT, upper=False)
    together = _log_box(low * norms - centre, high * norms - centre, _root_of_one_plus(spread.mT @ spread))
    return together - _log_interval(low, high).sum(-1)


def _log_box(low: Tensor, high: Tensor, root: Tensor) -> Tensor:
    """The log-probability of a box under a centred normal with this Cholesky root, on a lattice (Genz 1992)."""
    points = torch.arange(_POINTS, dtype=low.dtype, device=low.device).view(-1, *[1] * (low.ndim - 1))
    shift, total = torch.zeros_like(low), torch.zeros_like(points)
    for place in range(low.shape[-1]):
        ends = [(end[..., place] - shift[..., place]) / root[..., place, place] for end in (low, high)]
        total = total + _log_interval(*ends)
        if place + 1 < low.shape[-1]:
            share = ((points * _LATTICE[place]) % _POINTS + 0.5) / _POINTS
            shift = shift + _truncated_quantile(ends[0], ends[1], share)[..., None] * root[..., place]
    return total.logsumexp(0) - math.log(_POINTS)


def _mirrored(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The interval or its mirror image, whichever lies in the lower tail, where probabilities keep their digits."""
    flip = low + high > 0
    return torch.where(flip, -high, low), torch.where(flip, -low, high), flip


def _log_interval(low: Tensor, high: Tensor) -> Tensor:
    below, up_to = map(standard_log_cdf, _mirrored(low, high)[:2])
    return up_to + (-torch.expm1((below - up_to).clamp(max=-1e-12))).log()


def _truncated_quantile(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    low, high, flip = _mirrored(low, high)
    beyond = (high + REACH).clamp(max=0)  # further out, the tail's shape hardly changes
    ends = standard_cdf(low - beyond), standard_cdf(high - beyond)
    quantile = torch.special.ndtri(torch.lerp(*ends, torch.where(flip, 1 - share, share))) + beyond
    return torch.where(flip, -quantile, quantile)


def _norms(loadings: Tensor) -> Tensor:
    return (1 + loadings.square().sum(-1)).sqrt()


def _root_of_one_plus(gram: Tensor) -> Tensor:
    """Unlike `cholesky`, this does not wait for the host."""
    return cholesky_ex(gram + torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)).L


def _half_log_det(root: Tensor, norms: Tensor) -> Tensor:
    """Of the correlation matrix."""
    return root.diagonal(0, -2, -1).log().sum(-1) - norms.log().sum(-1)
