"""Distances between two sets of rows, from their projections on a few directions."""

import torch
from torch import Tensor

_LEAST_VARIANCE = 1e-4  # of standardised rows. Narrower directions, such as the sum of a one-hot, are not stretched.


def sliced_distance(first: Tensor, second: Tensor, valid: Tensor, directions: Tensor) -> Tensor:
    """[M]. The sliced 1-Wasserstein distance (Rabin et al. 2011) between two sets of rows, [M, N, F]."""
    # Rows that are not valid sort to the end on both sides, where they cancel.
    one, other = (torch.where(valid[:, None], (rows @ directions).mT, 1e30).sort(-1).values for rows in (first, second))
    return (one - other).abs().sum(-1).mean(-1) / valid.sum(1).clamp(min=1)


def energy_distance(first: Tensor, second: Tensor, masks: tuple[Tensor, Tensor], directions: Tensor) -> Tensor:
    """Between the rows, [N, F], that each mask keeps: the mean along the directions (Székely and Rizzo 2013).

    It is twice what the first set loses in energy score as a forecast of the second, so no hedge lowers it. On a line
    it is twice the integral of the squared gap between the two distribution functions, which one sort gives.
    """
    shares = torch.cat([sign * mask / mask.sum().clamp(min=1) for sign, mask in zip((1, -1), masks, strict=True)])
    places, order = (torch.where(shares[:, None] != 0, torch.cat([first, second]), 0.0) @ directions).T.sort()
    return 2 * (shares[order].cumsum(1)[:, :-1].square() * places.diff()).sum(1).mean()


def whitened(directions: Tensor, rows: Tensor) -> Tensor:
    """Unit directions, [F, D], as they lie once these standardised rows, [N, F], are whitened (ZCA).

    Plain ones all but miss a combination of columns that hardly varies, such as the gap between two pressures.
    """
    variances, axes = torch.linalg.eigh((rows.T @ rows).double().cpu() / max(len(rows), 1))
    return ((axes * (variances.clamp(min=0) + _LEAST_VARIANCE).rsqrt()) @ axes.T).to(directions) @ directions
