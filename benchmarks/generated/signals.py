"""What the experiments drive their plants with."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

Signal = Callable[[np.random.Generator, tuple[int, int, int]], np.ndarray]
"""Draws an array of the given shape, [T, column, B]."""


def levels(size: float, hold: float) -> Signal:
    """Uniform levels within `size` of zero, each held for `hold` rows on average."""

    def draw(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
        changes = (rng.random(shape) < 1 / hold).cumsum(0)
        return np.take_along_axis(rng.uniform(-size, size, shape), changes - changes[0], 0)

    return draw


def binary(size: float, hold: float) -> Signal:
    return lambda rng, shape: size * np.sign(levels(1, hold)(rng, shape))


def smooth(std: float, colour: float) -> Signal:
    """Gaussian noise through a first-order filter."""
    return lambda rng, shape: lfilter([std * (1 - colour**2) ** 0.5], [1, -colour], rng.normal(size=shape), axis=0)


def multisine(std: float, shortest_period: float) -> Signal:
    """Equal sines with random phases, at every frequency up to that of `shortest_period`."""

    def draw(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
        spectrum = np.exp(2j * np.pi * rng.random((int(shape[0] / shortest_period), *shape[1:])))
        spectrum[0] = 0
        wave = np.fft.irfft(spectrum, shape[0], axis=0)
        return std * wave / wave.std(0)

    return draw


def doublets(size: float, hold: int) -> Signal:
    """Each level is followed by its opposite, so an integrator comes back."""

    def draw(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
        first = rng.uniform(-size, size, (shape[0] // (2 * hold) + 1, *shape[1:]))
        return np.stack([first, -first], 1).reshape(-1, *shape[1:]).repeat(hold, 0)[: shape[0]]

    return draw
