"""Columns of several kinds in one node."""

from collections.abc import Callable, Iterable
from functools import reduce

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
        pieces = zip(self.parts, self._split(x), strict=True)
        return _side_by_side([part.column_log_prob(piece) for part, piece in pieces])

    def dependence(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        known = torch.ones_like(x, dtype=torch.bool) if known is None else known
        pieces = zip(self.parts, self._split(x), self._split(known), strict=True)
        return reduce(torch.add, (part.dependence(*cells) for part, *cells in pieces))

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def map(self, fn: TensorMap) -> "Joint":
        return Joint(part.map(fn) for part in self.parts)

    def _split(self, cells: Tensor) -> tuple[Tensor, ...]:
        return cells.split([part.width for part in self.parts], -1)

    def _gather(self, read: Callable[[Distribution], Tensor]) -> Tensor:
        return _side_by_side([read(part) for part in self.parts])


def _side_by_side(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, -1)
