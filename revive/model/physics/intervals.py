"""Each constant's 95% interval, and what the logs leave open.

The width is the larger of the likelihood's own and that of a jackknife over blocks of rows (Künsch 1989), which does
not trust the noise model. A wide interval is not symmetric, and is read from the profile likelihood (Raue et al. 2009).
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.stats import norm, t

from revive.model.constants import Constant
from revive.model.physics.filtering import Run
from revive.model.physics.likelihood import Coordinates, Linearisation, Part, deviance, improved

_QUANTILE = 0.975
_BLOCKS, _BLOCK_MEMORIES = (6, 24), 5  # a block is this many times as long as the errors persist
_NARROW = 0.1  # of a value; up to this half-width the likelihood is as good as normal
_FACTOR, _FAR = 4.0, 30.0  # a profile moves by this factor at most, and is flat if it has not risen this far out
_POINTS, _ITERATIONS, _CLOSE = 10, (4, 20), 0.1
_WORK, _OVERHEAD_ROWS = 3e7, 3000  # for all profiles: some minutes
_TANGLED, _RELATED = 3.0, 0.3  # how many times the others widen a constant's interval, and a correlation


def estimates(run: Run, coordinates: Coordinates, parts: Collection[Part]) -> list[Constant]:
    values, fitted = run.system.constants, np.flatnonzero(coordinates.fitted)
    ends, groups = np.stack([values, values], 1), dict[int, list[int]]()
    if len(fitted):
        local = Linearisation(run, coordinates, parts)
        covariance, count = _inverse(local.hessian), len(fitted)
        std = np.sqrt(covariance.diagonal()[:count])
        widths = np.maximum(norm.ppf(_QUANTILE) * std, _jackknife_widths(local)[:count])
        system, rows = run.system, max(len(run.known), _OVERHEAD_ROWS)
        profiles = _WORK // (rows * len(covariance) * system.order * system.integrator.cost(system.states))
        for column, place in enumerate(fitted.tolist()):
            half = widths[column] * np.hypot(values[place], coordinates.knee[place])
            ends[place] += -half, half
            if half <= _NARROW * abs(values[place]):
                continue
            if (profiles := profiles - 1) < 0:  # too costly, so it must hold on a linear and on a logarithmic scale
                logs = coordinates.of_constants(values)[place] + np.array([-1, 1]) * widths[column]
                ends[place] = np.sort([*ends[place], *coordinates.knee[place] * np.sinh(logs.clip(-50, 50))])[[0, -1]]
            else:
                profile = _Profile(local, parts, place, covariance[column] / covariance[column, column])
                ends[place] = [profile.end(side * half, widths[column] / std[column]) for side in (-1, 1)]
        ends = ends.clip(coordinates.low[:, None], coordinates.high[:, None])
        wide = (np.diff(ends)[:, 0] > np.abs(values))[fitted]
        groups = _confounded(covariance[:count, :count], wide, fitted)
    parameters = run.equations.physics.parameters
    return [
        Constant(
            name=each.name,
            value=values[place],
            low=None,
            high=None,
            confounded_with=tuple(parameters[other].name for other in groups.get(place, ())),
        ).within(*ends[place])
        for place, each in enumerate(parameters)
    ]


def _inverse(hessian: np.ndarray) -> np.ndarray:
    """Noise that the logs say nothing on gets a wide prior."""
    identity, size = np.eye(len(hessian)), np.sqrt(hessian.diagonal() + 1e-4)
    sizes = np.outer(size, size)
    return np.linalg.inv((hessian + 1e-4 * identity) / sizes + 1e-13 * identity) / sizes


def _jackknife_widths(local: Linearisation) -> np.ndarray:
    """Half-widths. One Gauss-Newton step stands for the fit without each block."""
    rows = len(local.residuals)
    blocks = int(np.clip(rows * local.weights.min() / _BLOCK_MEMORIES, *_BLOCKS))
    mean, steps = np.einsum("ncp,nc->p", local.jacobian, local.residuals) / blocks, []
    for block in np.array_split(np.arange(rows), blocks):
        jacobian, residuals = local.jacobian[block], local.residuals[block]
        flat = jacobian.reshape(-1, len(mean))
        steps.append(_inverse(local.hessian - flat.T @ flat) @ (residuals.ravel() @ flat - mean))
    return t.ppf(_QUANTILE, blocks - 1) * np.sqrt((blocks - 1) * np.var(steps, 0))


def _confounded(covariance: np.ndarray, wide: np.ndarray, places: np.ndarray) -> dict[int, list[int]]:
    """Each wide constant that would be much narrower if the others were known, and those that share its fate."""
    std = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(std, std)
    tangled = wide & (_inverse(correlation).diagonal() > _TANGLED**2)
    labels = connected_components((np.abs(correlation) > _RELATED) & np.outer(tangled, tangled))[1]
    return {
        place: [other for other in places[labels == label] if other != place]
        for place, label in zip(places, labels, strict=True)
    }


class _Profile:
    """The best fit as one constant is moved away from its estimate."""

    def __init__(self, local: Linearisation, parts: Collection[Part], place: int, following: np.ndarray) -> None:
        """`following` says how the free coordinates move with this one, to first order."""
        coordinates = local.coordinates
        self._local, self._parts, self._place = local, parts, place
        self._held = replace(coordinates, fitted=coordinates.fitted & (np.arange(len(coordinates.fitted)) != place))
        self._following = np.zeros(len(local.free))
        self._following[local.free] = following * (local.kinds == "constants")

    def end(self, half: float, level: float) -> float:
        """Where the root of the deviance has risen by `level`, on the side of `half`, which is a guess of how far."""
        run, place, coordinates = self._local.run, self._place, self._local.coordinates
        value, bound = run.system.constants[place], (coordinates.high if half > 0 else coordinates.low)[place]
        size = max(abs(value), abs(coordinates.start[place]), coordinates.knee[place])
        inner, outer, wanted = (value, 0.0), None, value + half
        for _ in range(_POINTS):
            if not outer:  # in small steps, so that the other constants can follow
                if abs(inner[0]) > _FAR * size and inner[1] < level / 2:
                    return bound
                reach = _FACTOR * max(abs(inner[0]), size)
                wanted = np.clip(wanted, max(-reach, coordinates.low[place]), min(reach, coordinates.high[place]))
                if abs(inner[0]) > size / _FAR and wanted / inner[0] < 1 / _FACTOR:
                    wanted = inner[0] / _FACTOR
            tried, root = self._at(run, wanted, level)
            if abs(root / level - 1) < _CLOSE:
                return value + (wanted - value) * level / root
            if root > level:
                outer = wanted, root
            elif wanted == bound:
                return bound
            else:
                inner, run = (wanted, root), tried
            if outer:
                share = np.clip((level - inner[1]) / (outer[1] - inner[1]), 0.2, 0.9)
                wanted = inner[0] + share * (outer[0] - inner[0])
            else:
                wanted = value + (inner[0] - value) * 1.05 * level / max(root, 1e-3)
        return outer[0] if outer else bound

    def _at(self, run: Run, value: float, level: float) -> tuple[Run, float]:
        """The best fit with this value, and the root of its rise in deviance."""
        coordinates, place, local = self._local.coordinates, self._place, self._local
        now = run.system.constants
        distance = np.arcsinh(value / coordinates.knee[place]) - coordinates.of_constants(now)[place]
        # A ridge is straight in the constants if they add up, and in their logarithms if they multiply.
        slopes = self._following[: len(now)] * np.hypot(local.run.system.constants, coordinates.knee)
        added = (now + (value - now[place]) * slopes / slopes[place]).clip(coordinates.low, coordinates.high)
        guesses = coordinates.moved(run.system, distance * self._following).constants, added, now
        with np.errstate(all="ignore"):
            starts = (run.changed(constants=np.where(np.arange(len(now)) == place, value, each)) for each in guesses)
            best = min(starts, key=deviance)
            for iterations in _ITERATIONS:  # a fit that stops early would make the interval too narrow
                best, converged = improved(best, self._held, self._parts, iterations)
                root = float(np.sqrt(max(deviance(best, local.weights) - deviance(local.run, local.weights), 0.0)))
                if converged or root < level:
                    break
        return best, root
