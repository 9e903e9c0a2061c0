"""What every distribution offers, and the arithmetic that several share."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

TensorMap = Callable[[Tensor], Tensor]


class Distribution(ABC):
    """Over values of [..., width].

    Constructors compute nothing, since a rollout builds one at every step. Nor is anything cached: a result kept from
    under `no_grad` would silently cut a later gradient.
    """

    @property
    @abstractmethod
    def width(self) -> int:
        """The length of a value's last axis."""

    @property
    @abstractmethod
    def mean(self) -> Tensor: ...

    @property
    @abstractmethod
    def mode(self) -> Tensor:
        """The likeliest value, with a straight-through gradient where it is discrete."""

    @property
    @abstractmethod
    def std(self) -> Tensor: ...

    @property
    def point(self) -> Tensor:
        """What a deterministic rollout carries: the mean of continuous columns and the mode of the others."""
        return self.mean

    def consensus(self) -> Tensor:
        """One value for all members, without their leading axis.

        It is the mean of their means for continuous columns, and the likeliest value under their averaged
        probabilities for the others.
        """
        return self.mean.mean(0)

    @abstractmethod
    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        """A sample that passes gradient to the parameters, straight-through where it is discrete."""

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        with torch.no_grad():
            return self.rsample(generator)

    def sample_with_logprob(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """A sample, which passes no gradient, and its log-probability, which does."""
        x = self.sample(generator)
        return x, self.log_prob(x)

    @abstractmethod
    def column_log_prob(self, x: Tensor) -> Tensor:
        """[..., width] -> [..., columns], where a whole one-hot is one column. Each is taken on its own."""

    def dependence(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        """[...]. What the log-probability of the `known` cells together has over the sum of their own."""
        return torch.zeros_like(x[..., 0])

    def log_prob(self, x: Tensor) -> Tensor:
        """[..., width] -> [...]"""
        return self.column_log_prob(x).sum(-1) + self.dependence(x)

    @abstractmethod
    def entropy(self) -> Tensor:
        """The expectation of `-log_prob`, [...]."""

    @abstractmethod
    def map(self, fn: TensorMap) -> "Distribution":
        """The same kind of distribution with `fn` applied to each batched parameter.

        Parameters differ in their trailing axes, so `fn` should address the leading ones only.
        """


def straight_through(value: Tensor, surrogate: Tensor) -> Tensor:
    """Exactly `value`, with the gradient of `surrogate` added to its own (Bengio et al. 2013)."""
    return value + (surrogate - surrogate.detach()) if surrogate.requires_grad else value


def uniform_like(x: Tensor, generator: torch.Generator | None) -> Tensor:
    return torch.rand(x.shape, generator=generator, dtype=x.dtype, device=x.device)


def draw_index(probabilities: Tensor, generator: torch.Generator | None) -> Tensor:
    """[..., K] -> [..., 1]: a sampled index, by the Gumbel-max trick. `torch.multinomial` waits for the host."""
    return (probabilities.detach() / uniform_like(probabilities, generator).log_()).argmin(-1, keepdim=True)


def entropy_term(mass: Tensor) -> Tensor:
    """`-mass * log(mass)`, with a finite gradient at zero."""
    return -mass * mass.clamp(min=1e-30).log()


def safe_sqrt(variance: Tensor) -> Tensor:
    """The square root, with a finite gradient at zero."""
    return variance.clamp(min=1e-20).sqrt()
