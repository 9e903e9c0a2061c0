"""Columns of several kinds in one node."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from revive.model.distributions.base import Distribution, TensorMap


class Joint(Distribution):
    """Independent parts, side by side along the last axis."""

    def __init__(self, parts: Iterable[Distribution]) -> None:
        self.parts = tuple(parts)

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def mean(self) -> Tensor:
        return self._gather(lambda part: part.mean)

    @property
    def mode(self) -> Tensor:
        return self._gather(lambda part: part.mode)

    @property
    def std(self) -> Tensor:
        return self._gather(lambda part: part.std)

    @property
    def point(self) -> Tensor:
        return self._gather(lambda part: part.point)

    def consensus(self) -> Tensor:
        return self._gather(lambda part: part.consensus())

    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        return self._gather(lambda part: part.rsample(generator))

    def column_log_prob(self, x: Tensor) -> Tensor:
        pieces = x.split([part.width for part in self.parts], -1)
        return _side_by_side([part.column_log_prob(piece) for part, piece in zip(self.parts, pieces, strict=True)])

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def map(self, fn: TensorMap) -> "Joint":
        return Joint(part.map(fn) for part in self.parts)

    def _gather(self, read: Callable[[Distribution], Tensor]) -> Tensor:
        return _side_by_side([read(part) for part in self.parts])


def _side_by_side(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, -1)
