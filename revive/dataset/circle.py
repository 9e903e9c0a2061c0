"""Arithmetic for normalised columns that wrap. A whole turn is 2, and -1 is the same angle as 1."""

import math

import torch
from torch import Tensor


def wrap_last(values: Tensor, count: int) -> Tensor:
    """With the last `count` columns moved by whole turns into [-1, 1). That takes a difference the short way round."""
    if not count:
        return values
    if count < values.shape[-1]:
        return torch.cat([values[..., :-count], wrap_last(values[..., -count:], count)], -1)
    return values - 2 * ((values.detach() + 1) / 2).floor()


def to_plane(angles: Tensor) -> Tensor:
    """[..., K] -> [..., 2 K]: the sines, then the cosines."""
    radians = math.pi * angles
    return torch.cat([radians.sin(), radians.cos()], -1)


def from_plane(vectors: Tensor) -> Tensor:
    """The inverse of `to_plane`, for vectors of any length."""
    angles = torch.atan2(*vectors.chunk(2, -1)) / math.pi
    return wrap_last(angles, angles.shape[-1])
