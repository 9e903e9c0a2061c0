"""Noise on a circle."""

import torch
from torch import Tensor

from revive.dataset import wrap_last
from revive.model.distributions.base import Distribution, TensorMap


class Wrapped(Distribution):
    """`inner`, with its last `count` columns wrapped.

    Of the values that stand for one angle, only that nearest to the mean adds to its likelihood. The others are
    negligible unless the std is more than a sixth of a turn.
    """

    def __init__(self, inner: Distribution, count: int) -> None:
        self.inner, self.count = inner, count

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def mean(self) -> Tensor:
        return wrap_last(self.inner.mean, self.count)

    @property
    def mode(self) -> Tensor:
        return wrap_last(self.inner.mode, self.count)

    @property
    def std(self) -> Tensor:
        return self.inner.std

    def consensus(self) -> Tensor:
        means = self.inner.mean
        return wrap_last(means[0] + wrap_last(means - means[0], self.count).mean(0), self.count)

    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        return wrap_last(self.inner.rsample(generator), self.count)

    def column_log_prob(self, x: Tensor) -> Tensor:
        return self.inner.column_log_prob(self._nearest(x))

    def dependence(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        return self.inner.dependence(self._nearest(x), known)

    def entropy(self) -> Tensor:
        return self.inner.entropy()

    def map(self, fn: TensorMap) -> "Wrapped":
        return Wrapped(self.inner.map(fn), self.count)

    def _nearest(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            apart = x - self.inner.mean
            whole_turns = (wrap_last(apart, self.count) - apart).round()
        return x + whole_turns
