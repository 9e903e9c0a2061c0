"""The loadings of a node's joint noise: from a network's outputs, or in closed form from its errors."""

from collections.abc import Callable

import torch
from torch import Tensor

_FIRST_LOADING = 0.5
_MOST_LOG_GAIN = 7.0  # beyond it, a column's own share of its variance is lost in the rounding of float32


def first_loadings(columns: int, rank: int) -> Tensor:
    """[columns, rank + 1]. One column for each factor, so none correlate.

    Loadings of zero would have no gradient, and equal ones could never take opposite signs.
    """
    return torch.nn.functional.pad(_FIRST_LOADING * torch.eye(columns, rank), (0, 1))


def as_loadings(raw: Tensor) -> Tensor:
    """[..., columns, rank + 1]. The last entry is the log of a gain, so that a correlation near 1 is within reach."""
    return raw[..., :-1] * raw[..., -1:].clamp(max=_MOST_LOG_GAIN).exp()


def fitted_loadings(scores: Tensor, usable: Tensor, mean: Callable[[Tensor, Tensor], Tensor], rank: int) -> Tensor:
    """[M, columns, rank + 1], from normal scores, [M, T, B, columns], by probabilistic PCA (Tipping and Bishop 1999).

    Each pair of columns uses the rows in which both are usable.
    """
    columns = range(scores.shape[-1])
    pairs = [(scores[..., [each]], usable & usable[..., [each]]) for each in columns]
    products = torch.stack([mean(scores * other, both) for other, both in pairs], 1).double()
    squares = torch.stack([mean(scores.square(), both) for _, both in pairs], 1).double()
    correlation = (products / (squares * squares.mT).sqrt().clamp(min=1e-12)).nan_to_num(0.0)
    correlation.diagonal(0, 1, 2).fill_(1)
    variances, axes = torch.linalg.eigh(correlation)
    shared = variances[:, -rank:] - variances[:, :-rank].mean(1, keepdim=True).clamp(min=0)
    loadings = axes[..., -rank:] * shared.clamp(min=0).sqrt()[:, None]
    own = (1 - loadings.square().sum(-1, keepdim=True)).clamp(min=1e-12)
    return torch.cat([loadings, -own.log() / 2], -1).float()
