"""Distances between two sets of rows, from their projections on a few directions."""

import numpy as np
import torch
from torch import Tensor

_LEAST_VARIANCE = 1e-4  # of standardised rows. Narrower directions, such as the sum of a one-hot, are not stretched.
_FAR = 1e30
_DIRECTIONS_AT_ONCE = 8

# On a CPU, NumPy sorts some twenty times as fast as torch. As an operator it can be watched and taped like any other.
torch.library.define("revive::sorted", "(Tensor values) -> Tensor")
torch.library.impl("revive::sorted", "cpu", lambda values: torch.from_numpy(np.sort(values.numpy())))
torch.library.impl("revive::sorted", "default", lambda values: values.sort().values)
_sorted = torch.ops.revive.sorted


def sliced_distance(first: Tensor, second: Tensor, valid: Tensor, directions: Tensor) -> Tensor:
    """[M]. The sliced 1-Wasserstein distance (Rabin et al. 2011) between two sets of rows, [M, N, F]."""
    # Rows that are not valid sort to the end on both sides, where they cancel.
    one, other = (_sorted(torch.where(valid[:, None], (rows @ directions).mT, _FAR)) for rows in (first, second))
    return (one - other).abs().sum(-1).mean(-1) / valid.sum(1).clamp(min=1)


def energy_distance(first: Tensor, second: Tensor, masks: tuple[Tensor, Tensor], directions: Tensor) -> Tensor:
    """Between the rows, [N, F], that each mask keeps: the mean along the directions (Székely and Rizzo 2013).

    It is twice what the first set loses in energy score as a forecast of the second, so no hedge lowers it.
    """
    counts = [mask.sum().clamp(min=1).double() for mask in masks]
    within, across = [], []
    for some in directions.split(_DIRECTIONS_AT_ONCE, 1):
        # Rows that are left out sort to the end, beyond the count.
        lines = [torch.where(mask, some.T @ rows.T, _FAR) for rows, mask in zip((first, second), masks, strict=True)]
        sums = [_summed_gaps(*pair) for pair in zip(lines, counts, strict=True)]
        within.append(sums[0] / counts[0].square() + sums[1] / counts[1].square())
        across.append(_summed_gaps(torch.cat(lines, 1), counts[0] + counts[1]) - sums[0] - sums[1])
    return 2 * (torch.cat(across) / (counts[0] * counts[1]) - torch.cat(within)).mean().float()


def _summed_gaps(lines: Tensor, count: Tensor) -> Tensor:
    """[D]. Over all pairs among the lowest `count` points of each line, [D, N]. It is float64, as such sums cancel."""
    ranks = torch.arange(lines.shape[1], device=lines.device)
    return _sorted(lines).double() @ torch.where(ranks < count, 2 * ranks + 1 - count, 0.0)


def whitened(directions: Tensor, rows: Tensor) -> Tensor:
    """Unit directions, [F, D], as they lie once these standardised rows, [N, F], are whitened (ZCA).

    Plain ones all but miss a combination of columns that hardly varies, such as the gap between two pressures.
    """
    variances, axes = torch.linalg.eigh((rows.T @ rows).double().cpu() / max(len(rows), 1))
    return ((axes * (variances.clamp(min=0) + _LEAST_VARIANCE).rsqrt()) @ axes.T).to(directions) @ directions
