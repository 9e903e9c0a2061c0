"""The iteration of Levenberg-Marquardt (Marquardt 1963), by which latent states and equations are fitted."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np

UNPENALISED_STEPS = 8  # new hidden units have no effect yet, so a prior alone would pull them to zero
_TRIES = 12

Fitted = TypeVar("Fitted")


class Linearisation(Protocol):
    """The Gauss-Newton model of a loss around one fit."""

    hessian: np.ndarray

    def loss(self, fit: Any) -> float: ...

    def attempt(self, damping: float, scale: np.ndarray) -> Any:
        """The fit after a step with `damping * scale` added to the Hessian's diagonal, or None if there is none."""


Local = TypeVar("Local", bound=Linearisation)


def descend(fit: Fitted, linearise: Callable[[Fitted], Local]) -> Iterator[tuple[Local, Fitted, float]]:
    """Each step's linearisation, the fit that it reaches, and what it takes off the loss. It ends when none helps."""
    damping, scale = 1e-2, np.zeros(1)
    while True:
        local = linearise(fit)
        scale = np.maximum(0.9 * scale, local.hessian.diagonal() + 1e-6)
        for _ in range(_TRIES):
            tried = local.attempt(damping, scale)
            if tried and (gain := local.loss(fit) - local.loss(tried)) > 0:
                break
            damping *= 3
        else:
            return
        fit, damping = tried, max(damping / 4, 1e-12)
        yield local, fit, gain


def persistence(errors: np.ndarray) -> np.ndarray:
    """[O]. The integrated autocorrelation time of [T, B, O], summed up to the first lag without correlation."""
    steps = len(errors)
    covariance = np.fft.irfft(np.abs(np.fft.rfft(errors, 2 * steps, 0)) ** 2, axis=0)[:steps].sum(1)
    correlation = covariance / covariance[0].clip(1e-300)
    return (2 * (correlation * np.cumprod(correlation > 0.05, 0)).sum(0) - 1).clip(1)
