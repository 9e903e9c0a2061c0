"""From records to a fitted system: the linear start, its hidden units, and its innovation model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, TypeVar

import numpy as np
from scipy.linalg import LinAlgError, solve_discrete_are

from revive.model.state_space.first_states import with_first_states
from revive.model.state_space.marquardt import Fit, Problem
from revive.model.state_space.records import Records, Windows
from revive.model.state_space.system import System, Trace, modal_basis, white_basis
from revive.model.threads import side_by_side

Result = TypeVar("Result")
Criterion = Literal["simulation", "prediction"]
"""The error that is minimised: of a free run, or of a single step. Only the second is unbiased under feedback."""

_SLOWER = 10  # a nonlinear system's linear part may forget this many times more slowly than the linear fit
_LEAST_STEPS = 1000  # in a window of the fit, since slow poles hide behind the free first states of short ones
_ROWS, _ROWS_PER_STATE = 8000, 500  # in one fit, whichever is more
_OUTPUTS = 3  # with more than these, each row says more and costs more, so a fit takes fewer
_HISTORY = 300
_GAIN_ITERATIONS = 12
_MOST_BYTES = 5e8  # of a Jacobian


class Identified(NamedTuple):
    """A system whose states have a mean of 0 and a covariance of 1 over the logs, with all that its filter needs."""

    system: System
    jacobian: np.ndarray
    covariance: np.ndarray
    """Of the innovations."""


@dataclass
class Budget:
    """Work is counted, not timed, so that a seed gives the same result on any machine. A unit is some CPU second."""

    left: float

    @staticmethod
    def cost(windows: Windows, system: System, weights: int) -> float:
        """Of one iteration."""
        steps, batch, outputs = windows.outputs.shape
        each_weight = system.precision.itemsize * (5e-11 * (system.order * 6 + 20) + 5e-12 * outputs * (weights + 200))
        each_row = 2e-6 + weights * each_weight
        return 5e-3 + steps * batch * each_row + 4e-11 * weights**3


@dataclass(frozen=True)
class Estimate:
    """One member's system, while it is being fitted."""

    fit: Fit
    windows: Windows
    criterion: Criterion
    radius: float

    @classmethod
    def begin(cls, system: System, windows: Windows, criterion: Criterion, radius: float) -> Self:
        system, filtering = system.within(radius), criterion == "prediction"
        if filtering and not _filter_is_stable(system):
            system = system._replace(gain=_kalman_gain(system.linear_part, system, np.ones(system.order), 1.0))
        return cls(with_first_states(system, windows, filtering), windows, criterion, radius)

    @property
    def weights(self) -> int:
        return int(self._free().flat().sum())

    @property
    def jacobian_bytes(self) -> int:
        return self.weights * self.windows.outputs.size * self.fit.system.precision.itemsize

    @property
    def cost(self) -> float:
        """Of one iteration. It is infinite if the Jacobian would take too much memory."""
        return np.inf if self.jacobian_bytes > _MOST_BYTES else Budget.cost(self.windows, self.fit.system, self.weights)

    @property
    def error(self) -> float:
        """The mean log error on its own windows."""
        return _log_error(self.fit.trace, self.windows)

    def error_from_history(self, windows: Windows) -> float:
        """That of simulations whose first states are fitted to their first rows alone."""
        first = with_first_states(self.fit.system, windows.beginning(_HISTORY), False).first
        return _log_error(self.fit.system.run(first, windows, False), windows)

    def by(self, criterion: Criterion, budget: Budget) -> Self:
        """The same system, to be fitted by this criterion from now on."""
        if criterion == self.criterion:
            return self
        if criterion == "prediction":
            return replace(self, fit=self._with_gain(budget), criterion=criterion)
        return replace(self, fit=with_first_states(self.fit.system, self.windows, False), criterion=criterion)

    def improved(self, iterations: int, budget: Budget) -> Self:
        start = self._rebased(modal=self.fit.system.large)
        problem = Problem(self.windows, self._free(), self.criterion == "prediction", self.radius)
        fit = problem.fit(start.system, start.first, iterations)
        budget.left -= (fit.steps + 2) * self.cost
        return replace(self, fit=fit)

    def grown(self, units: int, rng: np.random.Generator) -> Self:
        fit, radius = self._rebased(modal=False), self.radius
        if not fit.system.units and radius == 1:
            # Hidden units could hold a state in the logged range that would drift for ever outside it.
            radius = 1 - (1 - min(fit.system.radius, 1.0)) / _SLOWER
        return replace(self, fit=fit._replace(system=fit.system.grown(units, rng)), radius=radius)

    def moved_to(self, windows: Windows) -> Self:
        """The same system on other windows."""
        if np.array_equal(windows.inputs, self.windows.inputs):
            trace = self.fit.system.run(self.fit.first, windows, self.criterion == "prediction")
            return replace(self, fit=self.fit._replace(trace=trace), windows=windows)
        fit = with_first_states(self.fit.system, windows, self.criterion == "prediction")
        return replace(self, fit=fit, windows=windows)

    def identified(self, budget: Budget) -> Identified:
        fit = self._with_gain(budget)
        return Identified(fit.system, fit.system.mean_jacobian(fit.trace), _covariance(fit, self.windows, self.weights))

    def _with_gain(self, budget: Budget) -> Fit:
        """After a fit by simulation, the gain alone is fitted by prediction error."""
        fit = self._rebased(modal=False)
        if self.criterion == "prediction":
            return fit
        free = System(*(np.full(part.shape, part is fit.system.gain) for part in fit.system))
        start = self._with_first_gain(fit, fit.system.mean_jacobian(fit.trace))
        fit = Problem(self.windows, free, filtering=True, radius=np.inf).fit(start, fit.first, _GAIN_ITERATIONS)
        budget.left -= (fit.steps + 2) * Budget.cost(self.windows, fit.system, fit.system.gain.size)
        return fit

    def _with_first_gain(self, fit: Fit, jacobian: np.ndarray) -> System:
        """The best of a few Kalman gains, from one that ignores the readings to one that trusts them."""
        system, trace = fit.system, fit.trace
        change = np.square(trace.states - trace.features[..., : system.order]).mean((0, 1))
        gains = [0 * system.gain, *(_kalman_gain(jacobian, system, change, noise) for noise in (1e2, 1.0, 1e-2, 1e-4))]

        def error(tried: System) -> float:
            with np.errstate(all="ignore"):
                squares = np.square(tried.run(fit.first, self.windows, True).errors).sum((0, 1))
            return float(np.nan_to_num(np.log(squares + 1e-20).sum(), nan=np.inf))

        return min((system._replace(gain=gain) for gain in gains), key=error)

    def _free(self) -> System:
        system = self.fit.system
        free = System(*(np.ones(part.shape, bool) for part in system))
        free.gain[:] = self.criterion == "prediction"
        if system.large:
            places = np.arange(system.order)
            free.dynamics[:, : system.order] = np.abs(places[:, None] - places) <= 1
        return free

    def _rebased(self, modal: bool) -> Fit:
        """In well-scaled coordinates, unless the run has diverged."""
        system, first, trace, _ = self.fit
        states = trace.states[self.windows.known.any(-1)]
        if not np.abs(states).max() < 1e6:
            return self.fit
        basis, origin = modal_basis(system, states) if modal else white_basis(states), states.mean(0)
        if np.linalg.cond(basis) > 1e9:
            return self.fit
        rebased, first = system.in_basis(basis, origin), np.linalg.solve(basis, (first - origin).T).T
        return Fit(rebased, first, rebased.run(first, self.windows, self.criterion == "prediction"))


def for_each(estimates: Sequence[Estimate], work: Callable[[Estimate, Budget], Result], budget: Budget) -> list[Result]:
    """Side by side. The work is charged in the estimates' order, so no result depends on which thread ends first."""
    spent = [Budget(0.0) for _ in estimates]
    size = max((each.jacobian_bytes for each in estimates), default=0)
    results = side_by_side(lambda at: work(estimates[at], spent[at]), range(len(estimates)), size)
    budget.left += sum(each.left for each in spent)
    return results


def fitting_windows(records: Records, horizon: int, order: int, times: float = 1.0, turn: float = 0.0) -> Windows:
    """Long enough to show slow errors, and at least a few, however slow the plant. Each `turn`, 0 to 1, has others."""
    steps = max(horizon, _LEAST_STEPS)
    rows = max(_ROWS, _ROWS_PER_STATE * order) * np.clip(_OUTPUTS / records.outputs.shape[1], 0.25, 1)
    least = 6 * min(steps, int(np.diff(records.ends, prepend=0).max()))
    return records.windows(steps, max(int(times * rows), least), (0.5 + turn) % 1)


def _log_error(trace: Trace, windows: Windows) -> float:
    with np.errstate(all="ignore"):
        squares = np.square(windows.scaled(trace.errors)).sum((0, 1)) / windows.counts
    return float(np.nan_to_num(np.log(squares + 1e-12).mean() / 2, nan=np.inf))


def _covariance(fit: Fit, windows: Windows, weights: int) -> np.ndarray:
    """Of the innovations, enlarged for the weights that were fitted to them (Akaike's final prediction error)."""
    parts = windows.scaled(fit.trace.errors), fit.trace.counted * windows.weights
    errors, counted = (part.reshape(-1, part.shape[-1]) for part in parts)
    scaled = np.nan_to_num(errors).clip(-1e3, 1e3) / np.sqrt(counted.sum(0).clip(1))
    share = min(0.5, weights / max(counted.sum(), 1))
    return scaled.T @ scaled * (1 + share) / (1 - share)


def _filter_is_stable(system: System) -> bool:
    closed = system.linear_part - system.gain @ system.output[:, :-1] @ system.linear_part
    return bool(np.abs(np.linalg.eigvals(closed)).max() < 1)


def _kalman_gain(jacobian: np.ndarray, system: System, disturbance: np.ndarray, noise: float) -> np.ndarray:
    """The steady gain, if each state has this variance of `disturbance` and the sensors `noise` times its effect."""
    reading, process = system.output[:, :-1], np.diag(disturbance + 1e-14)
    sensors = np.diag(noise * (reading @ process @ reading.T).diagonal() + 1e-14)
    try:
        prior = solve_discrete_are(jacobian.T, reading.T, process, sensors)
    except (LinAlgError, ValueError):  # a mode on the unit circle that no sensor sees
        return np.zeros_like(system.gain)
    return np.linalg.solve(reading @ prior @ reading.T + sensors, reading @ prior).T
