"""One column of a variable's array."""

from dataclasses import dataclass
from typing import Literal

ColumnKind = Literal["continuous", "discrete", "category"]


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind
    low: float | None = None
    """The declared `min`, never one that was taken from data. Likewise `high`."""
    high: float | None = None
    num: int | None = None
    """How many evenly spaced values a discrete column has, ends included."""
    values: tuple[float, ...] = ()
    """The numbers that a category allows, in one-hot order."""
    fit: bool = True
    """False hides the column from the matchers."""
