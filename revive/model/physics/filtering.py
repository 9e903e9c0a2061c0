"""The extended Kalman filter over whole logs, with the equations evaluated at all rows at once.

A call of the user's function costs about the same for one row as for thousands. So the equations are linearised at a
guess of every row's state, a compiled linear filter gives a better guess, and this is repeated until nothing moves:
Newton's method on the recursion (Lim et al. 2024).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from revive.model.physics.equations import FURTHEST, Equations
from revive.model.physics.records import Records
from revive.model.physics.system import System

_SETTLED = 1e-6  # scaled
_PRIOR_VARIANCE = 4.0  # of a scaled state that has not been read
_CELLS = 2**17  # in one call of the equations


class Linear(NamedTuple):
    points: np.ndarray
    """[N, order]"""
    values: np.ndarray
    slopes: np.ndarray
    """[N, order and any inputs, order]"""
    broken: np.ndarray
    """[N]. True where the equations gave NaN. There the state is held."""


class Trace(NamedTuple):
    starts: np.ndarray
    errors: np.ndarray
    variances: np.ndarray
    gains: np.ndarray


@dataclass(frozen=True)
class Run:
    equations: Equations
    records: Records
    system: System
    linear: Linear
    trace: Trace
    settled: bool

    @classmethod
    def of(cls, equations: Equations, records: Records, system: System, guess: np.ndarray, sweeps: int) -> "Run":
        """`guess` has a state for each row. At a stretch's first row it is also the centre of the prior."""
        guess = np.where(records.first[:, None] & (np.arange(system.order) >= system.states), 0.0, guess)
        linear = linearise(equations, records, system, guess)
        while True:
            trace, sweeps = filtered(equations, records, system, linear), sweeps - 1
            moved = ~(np.abs(trace.starts - linear.points) <= _SETTLED).all(1)
            if not (sweeps and moved.any() and np.isfinite(trace.starts).all()):
                return cls(equations, records, system, linear, trace, not moved.any())
            for whole, part in zip(linear, linearise(equations, records, system, trace.starts, moved), strict=True):
                whole[moved] = part

    @classmethod
    def cold(cls, equations: Equations, records: Records, system: System) -> "Run":
        return cls.of(equations, records, system, first_guess(system, records), sweeps=200)

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.records.after)

    def again(self, system: System, sweeps: int = 200) -> "Run":
        """With another system, whose states are scaled alike. Disturbances may come or go."""
        guess = np.pad(self.trace.starts, ((0, 0), (0, system.order)))[:, : system.order]
        return self.of(self.equations, self.records, system, np.nan_to_num(guess), sweeps)

    def changed(self, **fields: object) -> "Run":
        return self.again(replace(self.system, **fields))  # type: ignore[arg-type]

    def recentred(self, share: float) -> "Run":
        """With the hidden states' priors moved by this share towards what their whole stretch says of them.

        The filter is exact only near its estimate, so a prior far from a stretch's start would bias the constants.
        """
        from revive.model.physics.kernels import first_slopes

        trace, first, hidden = self.trace, self.records.first, slice(len(self.system.sensor), self.system.states)
        slopes = first_slopes(first, self.linear.slopes, trace.gains, trace.errors / trace.variances)
        guess = trace.starts.copy()
        guess[first, hidden] += share * np.nan_to_num(_PRIOR_VARIANCE * slopes[first, hidden]).clip(-3, 3)
        return self.of(self.equations, self.records, self.system, guess, sweeps=50)

    def on(self, records: Records) -> "Run":
        places = np.searchsorted(self.records.rows, records.rows).clip(max=len(self.records.rows) - 1)
        if (self.records.rows[places] == records.rows).all():
            return self.of(self.equations, records, self.system, self.trace.starts[places], sweeps=200)
        return self.cold(self.equations, records, self.system)


def first_guess(system: System, records: Records) -> np.ndarray:
    """The readings, with every hidden state at its centre."""
    return np.pad(records.filled(), ((0, 0), (0, system.order - len(system.sensor))))


def with_decay(linear: Linear, system: System) -> Linear:
    """For a system that differs only in its disturbances' decay, which needs no call of the equations."""
    values, slopes, pushes = linear.values.copy(), linear.slopes.copy(), np.arange(system.states, system.order)
    values[:, pushes], slopes[:, pushes, pushes] = system.decay * linear.points[:, pushes], system.decay
    return linear._replace(values=values, slopes=slopes)


def linearise(
    equations: Equations, records: Records, system: System, states: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> Linear:
    points, tensors, of_inputs = states[rows].copy(), system.map(torch.from_numpy), bool(records.doubt.any())
    pieces = _pieces(points, records.inputs[rows], _CELLS // (system.order + 1) // system.states)
    with torch.inference_mode():
        found = [equations.linearised(tensors, state, inputs, of_inputs) for state, inputs in pieces]
    values, slopes = (torch.cat(parts, 2)[0].transpose(0, 1).contiguous().numpy() for parts in zip(*found, strict=True))
    values, broken = values[:, 0], np.isnan(values).any((1, 2))
    values[broken], slopes[broken] = points[broken], np.eye(*slopes.shape[1:])
    return Linear(points, np.ascontiguousarray(values), slopes.clip(-FURTHEST, FURTHEST), broken)


def filtered(equations: Equations, records: Records, system: System, linear: Linear) -> Trace:
    from revive.model.physics.kernels import kalman

    low, high = (end.numpy() for end in equations.bounds(system.map(torch.from_numpy)))
    prior = np.append(np.full(system.states, _PRIOR_VARIANCE), system.disturbance_variances)
    logged = records.first, records.before, records.doubt, records.after
    noise = np.ascontiguousarray(system.process), np.ascontiguousarray(system.sensor), prior
    return Trace(*kalman(linear[:3], logged, noise, (low, high, equations.wraps.numpy())))


def stepped(equations: Equations, system: System, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """One step from each of these rows."""
    pieces = _pieces(states, inputs, _CELLS // system.states)
    with torch.inference_mode():
        return torch.cat([equations.step(system.map(torch.from_numpy), *piece) for piece in pieces], 2)[0, 0].numpy()


def _pieces(states: np.ndarray, inputs: np.ndarray, rows: int) -> Iterator[tuple[torch.Tensor, ...]]:
    """Both as the equations take them, this many rows at a time."""
    return zip(*(torch.from_numpy(each)[None, None].split(rows, 2) for each in (states, inputs)), strict=True)
