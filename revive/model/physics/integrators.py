"""Fixed sub-steps, since an exported file and a recorded GPU graph cannot branch. States are on the first axis."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from revive.task import Section

# ROS34PW2 of Rang and Angermann 2005: of third order even with an inexact Jacobian, and L-stable.
_GAMMA = 0.435866521508459
_STAGES = (), (0.871733043016918,), (0.8445706001536942, -0.11299064236484185), (0.0, 0.0, 1.0)
_COUPLINGS = (
    (),
    (-0.871733043016918,),
    (-0.9033805701304408, 0.054180672388095326),
    (0.24212380706095346, -1.2232505839045147, 0.5452602553351021),
)
_WEIGHTS = 0.24212380706095346, -1.2232505839045147, 1.5452602553351021, _GAMMA


class Flow(NamedTuple):
    """The equations under one row's inputs."""

    rates: Callable[[Tensor], Tensor]
    bounded: Callable[[Tensor], Tensor]
    nudges: Callable[[Tensor], Tensor]
    """A small step in each state, which stays within its bounds."""


class Integrator(Section):
    method: Literal["runge_kutta", "rosenbrock"]
    substeps: int

    def cost(self, states: int) -> int:
        """In calls of the rates."""
        return self.substeps * (4 if self.method == "runge_kutta" else 10 + 2 * states)

    def halved(self) -> "Integrator":
        return Integrator(method=self.method, substeps=2 * self.substeps)

    def __call__(self, flow: Flow, state: Tensor, seconds: float) -> Tensor:
        substep = _runge_kutta if self.method == "runge_kutta" else _rosenbrock
        for _ in range(self.substeps):
            state = flow.bounded(substep(flow, state, seconds / self.substeps))
        return state


def _runge_kutta(flow: Flow, state: Tensor, seconds: float) -> Tensor:
    """The classical method of fourth order."""
    slopes = [flow.rates(state)]
    for share in (0.5, 0.5, 1.0):
        slopes.append(flow.rates(flow.bounded(state + share * seconds * slopes[-1])))
    return state + seconds / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])


def _rosenbrock(flow: Flow, state: Tensor, seconds: float) -> Tensor:
    count, nudges = state.shape[0], flow.nudges(state)
    identity = torch.eye(count, dtype=state.dtype, device=state.device).view(count, count, *[1] * (state.dim() - 1))
    first = flow.rates(state)
    jacobian = seconds * (flow.rates(state[:, None] + identity * nudges) - first[:, None]) / nudges
    jacobian = torch.where(jacobian.isnan(), 0.0, jacobian)
    inverse, steps = _inverse(identity - _GAMMA * jacobian, identity), list[Tensor]()
    for stage, coupling in zip(_STAGES, _COUPLINGS, strict=True):
        change = seconds * (flow.rates(flow.bounded(state + _mixed(stage, steps))) if steps else first)
        change = change + (jacobian * _mixed(coupling, steps)).sum(1) if steps else change
        steps.append((inverse * change).sum(1))
    return state + _mixed(_WEIGHTS, steps)


def _mixed(weights: tuple[float, ...], steps: list[Tensor]) -> Tensor:
    first, *others = (weight * step for weight, step in zip(weights, steps, strict=True) if weight)
    return sum(others, first)


def _inverse(matrix: Tensor, identity: Tensor) -> Tensor:
    """By Gauss-Jordan elimination, as ONNX has no inverse. The diagonal of a decaying system needs no pivoting."""
    both = torch.cat([matrix, identity.expand_as(matrix)], 1)
    for place in range(matrix.shape[0]):
        both = both - (both[:, place] - identity[:, place])[:, None] * (both[place] / both[place, place])
    return both[:, matrix.shape[0] :]
