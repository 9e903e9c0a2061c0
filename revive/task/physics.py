"""A transition's equations as the task file declares them."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Quantity:
    """A parameter or a hidden state, in plant units."""

    name: str
    start: float
    low: float = -math.inf
    high: float = math.inf
    unit: str = ""
    fixed: bool = False


@dataclass(frozen=True)
class Physics:
    rates: str
    """`file.function`"""
    hidden: tuple[Quantity, ...]
    parameters: tuple[Quantity, ...]
    residual: bool
    """Whether a network may learn what the equations miss."""
