"""A Kalman filter's estimate of a node's state, and its update by readings (Kalman 1960)."""

from typing import NamedTuple

from torch import Tensor

LEAST_VARIANCE = 1e-13  # normalised; about the rounding of a reading in float32


class Belief(NamedTuple):
    """A joint normal of the state and the outputs. It is float64, as its variances may span 13 orders of magnitude."""

    mean: Tensor
    """[M, 1, B, order + outputs]"""
    covariance: Tensor
    """[M, 1, B, (order + outputs)²]"""

    def outputs(self, order: int) -> tuple[Tensor, Tensor]:
        """Their mean and their std, in float32."""
        size = self.mean.shape[-1]
        variance = self.covariance[..., order * (size + 1) :: size + 1]
        return self.mean[..., order:].float(), variance.clamp(min=LEAST_VARIANCE).sqrt().float()

    def updated(self, innovations: Tensor, known: Tensor | None) -> "Belief":
        """One output after the other, which needs no inverse and passes over those that are not `known`."""
        mean, size = self.mean, self.mean.shape[-1]
        order, covariance = size - innovations.shape[-1], self.covariance.unflatten(-1, (size, size))
        readings = mean[..., order:] + innovations
        for output, place in enumerate(range(order, size)):
            column = covariance[..., place]
            gain = column / column[..., place : place + 1].clamp(min=LEAST_VARIANCE)
            gain = gain if known is None else gain * known[..., output : output + 1]
            mean = mean + gain * (readings[..., output : output + 1] - mean[..., place : place + 1])
            covariance = covariance - gain[..., None] * column[..., None, :]
        return Belief(mean, covariance.flatten(-2))
