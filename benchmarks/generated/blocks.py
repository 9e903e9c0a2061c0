"""Linear parts for the plants' equations. Both are exact for an input that is held over the row."""

import math
from functools import cache

import numpy as np
from scipy.linalg import expm


def lag(value: np.ndarray, target: np.ndarray, rows: float) -> np.ndarray:
    """A first-order lag with a time constant of `rows`."""
    return target + (value - target) * math.exp(-1 / rows)


def mode(position: np.ndarray, speed: np.ndarray, target: np.ndarray, period: float, damping: float) -> np.ndarray:
    """The next position and speed of a mass on a spring, which comes to rest at `target`."""
    return _mode_matrix(period, damping) @ np.array([position, speed, target])


@cache
def _mode_matrix(period: float, damping: float) -> np.ndarray:
    return expm(2 * math.pi / period * np.array([[0, 1, 0], [-1, -2 * damping, 1], [0, 0, 0]]))[:2]
