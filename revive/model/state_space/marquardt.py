"""Fits a system to windows by Levenberg-Marquardt.

The loss is the log of each output's mean square error, so that every output counts whatever its size. Each window's
first state is a free parameter too. Steps bend along the valley by geodesic acceleration (Transtrum and Sethna 2012).
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from revive.model.marquardt import UNPENALISED_STEPS, descend, persistence
from revive.model.state_space.records import Windows
from revive.model.state_space.system import System, Trace

_LEAST_VARIANCE = 1e-12
_FIRST_STATE_PRECISION = 1e-2  # of its prior; the states have a variance near 1
_PROBE = 0.1  # the share of a step at which its curvature is measured
_MOST_BEND = 1.5
_STALL_STEPS, _STALL_GAIN = 8, 2.5e-3  # stop once this many steps take less than this off the log error


class Fit(NamedTuple):
    system: System
    first: np.ndarray
    """[B, order]. Each window's first state."""
    trace: Trace
    steps: int = 0
    """The iterations that it took."""


class Step(NamedTuple):
    weights: np.ndarray
    first: np.ndarray


class Problem:
    def __init__(self, windows: Windows, free: System, filtering: bool, radius: float) -> None:
        """`free` marks the weights to fit. The linear part's poles are held within `radius`."""
        self.windows, self.free, self.filtering, self.radius = windows, free, filtering, radius
        self.chosen, self.counts = free.flat(), windows.counts

    def fit(self, system: System, first: np.ndarray, iterations: int) -> Fit:
        with np.errstate(all="ignore"):  # a step that overflows is only rejected
            return self._descend(self._run(system.within(self.radius), first), iterations)

    def moved(self, fit: Fit, step: Step) -> System:
        flat = fit.system.flat()
        flat[self.chosen] += step.weights
        return fit.system.with_flat(flat)

    def _run(self, system: System, first: np.ndarray) -> Fit:
        return Fit(system, first, system.run(first, self.windows, self.filtering))

    def _descend(self, fit: Fit, iterations: int) -> Fit:
        prior, gains = _prior_precision(fit)[self.chosen], list[float]()
        unpenalised = UNPENALISED_STEPS * (not np.abs(fit.system.dynamics).sum(0).all())
        steps = descend(fit, lambda at: _Linearisation(self, at, prior * (len(gains) >= unpenalised)))
        for local, reached, gain in islice(steps, iterations if np.isfinite(np.square(fit.trace.errors).sum()) else 0):
            gains.append(gain / local.independent.sum())
            fit = reached._replace(steps=len(gains))
            if len(gains) >= unpenalised + _STALL_STEPS and sum(gains[-_STALL_STEPS:]) < _STALL_GAIN:
                break
        return fit

    def attempt(self, local: "_Linearisation", damping: float, scale: np.ndarray) -> Fit | None:
        fit = local.fit
        try:
            solver = _Solver(local, damping, scale)
            velocity = solver.descent()
            probe = Step(*(_PROBE * part for part in velocity))
            errors = self._run(self.moved(fit, probe), fit.first + probe.first).trace.errors
            curvature = 2 / _PROBE * (local.weighted(errors - fit.trace.errors) / _PROBE + local.change(velocity))
            bend = solver.acceleration(curvature, self.moved(fit, velocity))
            if not solver.length(bend) < _MOST_BEND * solver.length(velocity):
                return None
            step = Step(*(straight + bent / 2 for straight, bent in zip(velocity, bend, strict=True)))
            return self._run(self.moved(fit, step).within(self.radius), fit.first + step.first)
        except LinAlgError:
            return None


class _Linearisation:
    """The Gauss-Newton model of the loss around one fit."""

    def __init__(self, problem: Problem, fit: Fit, prior: np.ndarray) -> None:
        self.problem, self.fit, self._prior = problem, fit, prior
        errors, order, weights = fit.trace.errors, fit.system.order, fit.system.flat()[problem.chosen]
        # Errors that persist say less than their number, and so weigh less against the prior.
        scaled = problem.windows.scaled(errors)
        self.independent = problem.counts / persistence(scaled)
        precision = self.independent / (np.square(scaled).sum((0, 1)) + _LEAST_VARIANCE * problem.counts)
        self._weights = problem.windows.scaled(np.sqrt(precision) * fit.trace.counted)
        self._jacobian = fit.system.sensitivities(fit.trace, problem.free, problem.filtering, self._weights)
        rows = self._jacobian.reshape(-1, self._jacobian.shape[-1])
        pull = 2 * prior / (1 + prior * weights**2)
        self.hessian = (rows.T @ rows)[:-order, :-order] + np.diag(pull)
        of_first = (self._jacobian[..., -order:].swapaxes(1, 2) @ self._jacobian).astype(float)
        self.cross, self.first_hessian = of_first[..., :-order], of_first[..., -order:]
        self.first_hessian += _FIRST_STATE_PRECISION * np.eye(order)
        self.poles, slopes = _pole_slopes(fit.system)
        self.slopes = slopes[:, problem.chosen]
        downhill = self.projected(self.weighted(errors))
        self.downhill = Step(downhill.weights - pull * weights, downhill.first - _FIRST_STATE_PRECISION * fit.first)

    def loss(self, fit: Fit) -> float:
        """The negative log posterior. Cauchy priors switch off weights that do little, and leave the others free."""
        squares = np.square(self.problem.windows.scaled(fit.trace.errors))
        variance = squares.sum((0, 1)) / self.problem.counts + _LEAST_VARIANCE
        prior = np.log1p(self._prior * fit.system.flat()[self.problem.chosen] ** 2).sum()
        return (self.independent @ np.log(variance) + _FIRST_STATE_PRECISION * np.square(fit.first).sum()) / 2 + prior

    def attempt(self, damping: float, scale: np.ndarray) -> Fit | None:
        return self.problem.attempt(self, damping, scale)

    def weighted(self, errors: np.ndarray) -> np.ndarray:
        """[T, B, O] to [B, T * O]"""
        return (errors * self._weights).swapaxes(0, 1).reshape(len(self._jacobian), -1)

    def projected(self, residuals: np.ndarray) -> Step:
        both, order = (residuals[:, None].astype(self._jacobian.dtype) @ self._jacobian)[:, 0], self.fit.system.order
        return Step(both[:, :-order].sum(0), both[:, -order:])

    def change(self, step: Step) -> np.ndarray:
        """Of the weighted predictions, to first order."""
        both = np.hstack([np.tile(step.weights, (len(step.first), 1)), step.first])
        return (self._jacobian @ both[..., None].astype(self._jacobian.dtype))[..., 0]


class _Solver:
    """The damped normal equations. First states are removed by their Schur complement, and poles are constrained."""

    def __init__(self, local: _Linearisation, damping: float, scale: np.ndarray) -> None:
        self._local, self._scale = local, scale
        diagonal = local.first_hessian * np.eye(local.fit.system.order)
        self._first_inverse = np.linalg.inv(local.first_hessian + (damping + 1e-9) * diagonal)
        self._coupling = self._first_inverse @ local.cross
        removed = local.cross.reshape(-1, len(scale)).T @ self._coupling.reshape(-1, len(scale))
        self._factor = cho_factor(local.hessian - removed + np.diag(damping * scale), check_finite=False)
        self._poles, self._slopes, self._held = local.poles, local.slopes, np.zeros(len(local.poles), bool)

    def descent(self) -> Step:
        """Poles that the step would take beyond the radius end on it: an active set."""
        step = free = self._solve(self._local.downhill)
        excess = np.abs(self._poles) - self._local.problem.radius
        while (crossing := (excess + self._slopes @ step.weights > 0) & ~self._held & self._slopes.any(1)).any():
            self._held |= crossing
            step = self._constrained(free, excess[self._held])
        return step

    def acceleration(self, curvature: np.ndarray, stepped: System) -> Step:
        free = self._solve(self._local.projected(curvature))
        if not self._held.any():
            return free
        poles = np.linalg.eigvals(stepped.linear_part)
        nearest = poles[np.abs(poles - self._poles[self._held, None]).argmin(1)]
        return self._constrained(free, 2 * (np.abs(nearest) - self._local.problem.radius))

    def length(self, step: Step) -> float:
        first_scale = self._local.first_hessian.diagonal(axis1=1, axis2=2)
        return float(np.sqrt(self._scale @ step.weights**2 + (first_scale * step.first**2).sum()))

    def _solve(self, right: Step) -> Step:
        reduced = right.weights - np.einsum("bnp,bn->p", self._coupling, right.first)
        weights = cho_solve(self._factor, reduced, check_finite=False)
        return Step(weights, (self._first_inverse @ right.first[..., None])[..., 0] - self._coupling @ weights)

    def _constrained(self, step: Step, excess: np.ndarray) -> Step:
        """The nearest step that shrinks each held pole by its excess."""
        slopes = self._slopes[self._held]
        directions = cho_solve(self._factor, slopes.T, check_finite=False)
        coupled = slopes @ directions
        correction = directions @ np.linalg.solve(
            coupled * (1 + 1e-10 * np.eye(len(slopes))), excess + slopes @ step.weights
        )
        return Step(step.weights - correction, step.first + self._coupling @ correction)


def _pole_slopes(system: System) -> tuple[np.ndarray, np.ndarray]:
    """One pole of each conjugate pair, and how its size moves with each weight."""
    poles, modes = np.linalg.eig(system.linear_part)
    slopes = np.exp(-1j * np.angle(poles))[:, None, None] * np.linalg.pinv(modes)[:, :, None] * modes.T[:, None]
    padded = np.pad(slopes.real, ((0, 0), (0, 0), (0, system.dynamics.shape[1] - system.order))).reshape(len(poles), -1)
    flat = np.pad(padded, ((0, 0), (0, len(system.flat()) - system.dynamics.size)))
    return poles[poles.imag >= 0], flat[poles.imag >= 0]


def _prior_precision(fit: Fit) -> np.ndarray:
    """Only the hidden units have a prior. What they add to a state is measured against that state's usual change."""
    system = fit.system
    change = np.square(fit.trace.states - fit.trace.features[..., : system.order]).mean((0, 1))
    dynamics = np.zeros_like(system.dynamics)
    dynamics[:, system.hidden.shape[1] :] = 1 / (change[:, None] + _LEAST_VARIANCE)
    return System(dynamics, np.ones_like(system.hidden), 0 * system.output, 0 * system.gain).flat()
