"""Plants whose sensors are too noisy for lagged readings to be a good state."""

import numpy as np
from plants import Plant
from scipy.signal import lfilter

LATENT = {
    "model.candidates": "all",
    "model.memory": "auto",
    "model.most_lags": 2,
    "model.latent_effort": 0.02,
    "model.history": 16,
    "selection.horizon": 8,
}


def lagging(inputs, delay=0, pole=0.9):
    """A first-order lag with a gain of 1, from rest. Row t of the result follows from row t - `delay` of the inputs."""
    return lfilter([0] * delay + [1 - pole], [1, -pole], inputs, axis=0)


def murky(rows=1200, delay=0, noise=0.1, sensors=1):
    """`x` reads a lag of the blind action `u`. Each further sensor reads a multiple of it."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=(rows + 1, 1))
    x = lagging(u, delay + 1) * np.arange(1, sensors + 1) + noise * rng.normal(size=(rows + 1, sensors))
    columns = {"x": [{"type": "continuous"}] * sensors}
    return Plant({"next_x": ["x", "u"]}, {"x": x[:-1], "u": u[:-1], "next_x": x[1:], "index": [rows]}, columns)


MURKY = murky()
