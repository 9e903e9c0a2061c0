"""Ordered discrete columns: a logistic variable rounded to the nearest allowed value.

This is the discretised logistic distribution of PixelCNN++ (Salimans et al. 2017).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from revive.model.distributions.base import (
    Distribution,
    TensorMap,
    entropy_term,
    safe_sqrt,
    straight_through,
    uniform_like,
)


class DiscreteLogistic(Distribution):
    """Column w has `num[w]` evenly spaced values on [-1, 1], and the two ends take the tails.

    `most` is the largest `num`. Only the mean, std, entropy and consensus visit every value.
    """

    def __init__(self, loc: Tensor, scale: Tensor, num: Tensor, most: int) -> None:
        if loc.shape != scale.shape:
            loc, scale = torch.broadcast_tensors(loc, scale)
        self.loc, self.scale = loc, scale
        self.num, self.most = num, most

    @property
    def width(self) -> int:
        return self.loc.shape[-1]

    @property
    def mean(self) -> Tensor:
        values, masses = self._table()
        return (values * masses).sum(0)

    @property
    def mode(self) -> Tensor:
        """The value nearest to `loc`, unless its tail makes the nearer end likelier."""
        grid = self._grid()
        with torch.no_grad():
            nearest, end = grid.index(self.loc), grid.last * (self.loc > 0)
            at_nearest, at_end = self._log_mass(grid, torch.stack((nearest, end))).unbind()
        return grid.passing_gradient(torch.where(at_end > at_nearest, end, nearest), self.loc)

    @property
    def std(self) -> Tensor:
        values, masses = self._table()
        return safe_sqrt(((values - (values * masses).sum(0)).square() * masses).sum(0))

    point = mode

    def consensus(self) -> Tensor:
        _, masses = self._table()
        return self._grid().value(masses.mean(1).argmax(0))

    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        grid = self._grid()
        latent = torch.addcmul(self.loc, self.scale, uniform_like(self.loc, generator).logit(1e-7))
        return grid.passing_gradient(grid.index(latent), latent)

    def column_log_prob(self, x: Tensor) -> Tensor:
        grid = self._grid()
        return self._log_mass(grid, grid.index(x))

    def entropy(self) -> Tensor:
        return entropy_term(self._table()[1]).sum((0, -1))

    def map(self, fn: TensorMap) -> "DiscreteLogistic":
        return DiscreteLogistic(fn(self.loc), fn(self.scale), self.num, self.most)

    def _grid(self) -> "Grid":
        return Grid(self.num.to(self.loc.dtype))

    def _log_mass(self, grid: "Grid", index: Tensor) -> Tensor:
        """sigmoid(b) - sigmoid(a) = sigmoid(b) * sigmoid(-a) * (1 - exp(a - b)), whose logs cannot cancel."""
        centre, half = (grid.value(index) - self.loc) / self.scale, (grid.density * self.scale).reciprocal() * 0.5
        has_upper, has_lower = index < grid.last, index > 0
        upper, lower = F.logsigmoid(centre + half) * has_upper, F.logsigmoid(half - centre) * has_lower
        return torch.addcmul(upper + lower, (-torch.expm1(-2 * half)).log(), has_upper & has_lower)

    def _table(self) -> tuple[Tensor, Tensor]:
        """Every value and its mass, along a new first axis of length `most`."""
        grid = self._grid()
        index = torch.arange(self.most, dtype=self.loc.dtype, device=self.loc.device).view(-1, *[1] * self.loc.ndim)
        return grid.value(index), self._log_mass(grid, index).exp() * (index <= grid.last)


class Grid:
    """Converts between values on [-1, 1] and their indices, which are held as floats."""

    def __init__(self, num: Tensor) -> None:
        self.last = num - 1
        self.density = self.last.clamp(min=1) * 0.5  # values for each unit of length

    def index(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.density, x.detach(), self.density).round().relu().minimum(self.last)

    def value(self, index: Tensor) -> Tensor:
        return (index - self.density) / self.density

    def passing_gradient(self, index: Tensor, latent: Tensor) -> Tensor:
        """The indexed value with the gradient of `latent`, until that is half a step beyond an end."""
        if not latent.requires_grad:
            return self.value(index)
        edge = 1 + 0.5 / self.density
        return straight_through(self.value(index), latent.clamp(-edge, edge))
