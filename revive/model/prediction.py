"""What a learned node answers with."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Generator, Tensor

from revive.model.distributions import Distribution


class Prediction(ABC):
    """Of a node's normalised columns, [M, T, B, W]. The defaults suit continuous columns with symmetric noise."""

    @property
    @abstractmethod
    def point(self) -> Tensor:
        """What a rollout without noise carries: the mean of continuous columns, and the mode of the others."""

    @abstractmethod
    def rsample(self, generator: Generator | None) -> Tensor:
        """A reparameterised sample, which passes gradients."""

    def tempered(self, temperature: float) -> "Prediction":
        """With the noise of its numbers multiplied by this. The odds of categories and point masses stay."""
        return _Stretched(self, temperature)

    @property
    def mean(self) -> Tensor:
        return self.point

    @property
    def mode(self) -> Tensor:
        return self.point

    @property
    def agreed(self) -> Tensor:
        """`point`, but in discrete columns all members take the value that is likeliest for them together."""
        return self.point

    @property
    def distribution(self) -> Distribution:
        """Ask only nodes whose `has_likelihood` is true."""
        raise TypeError(f"{type(self).__name__} has no likelihood.")


@dataclass(frozen=True)
class _Stretched(Prediction):
    inner: Prediction
    factor: float

    @property
    def point(self) -> Tensor:
        return self.inner.point

    def rsample(self, generator: Generator | None) -> Tensor:
        return self.point.lerp(self.inner.rsample(generator), self.factor)
