"""The user's rates as one step of a system, and its derivatives. Tensors are float64 [M, copies, B, W]."""

import math

import torch
from torch import Tensor, nn

from revive.dataset import Slot, TensorScale, constant, wrap_last
from revive.model.nodes.base import NodeSetup
from revive.model.nodes.filtered import driving_inputs
from revive.model.physics.calls import NamedRates
from revive.model.physics.integrators import Flow
from revive.model.physics.system import System

NUDGE = 1e-4  # of a scaled state or input, for a finite difference
FURTHEST = 1e3  # a scaled state ends here, so that a runaway cannot overflow


class Equations(nn.Module):
    def __init__(self, setup: NodeSetup) -> None:
        super().__init__()
        task, physics = setup.task, setup.node.physics
        assert physics
        assert task.period
        self.physics, self.function, self.period = physics, NamedRates(setup, physics), task.period
        self.reading, self.scale, self.names = task.base(setup.name), setup.scaling[setup.name], self.function.states
        self.driving = driving_inputs(setup)
        self.widths = [setup.scaling[name].width for name in self.driving]
        self.input_scales = nn.ModuleList(TensorScale(setup.scaling[name]) for name in self.driving)
        slots = [slot for name in self.driving for slot in setup.scaling[name].raw_slots]
        self.grains = constant([_grain(slot) for slot in slots], torch.float64)
        columns = [slot.column for slot in self.scale.slots]
        ranges = [(None, None) if column.wraps else (column.low, column.high) for column in columns]
        ranges += [(each.low, each.high) for each in physics.hidden]
        self.low = constant([-math.inf if low is None else low for low, _ in ranges], torch.float64)
        self.high = constant([math.inf if high is None else high for _, high in ranges], torch.float64)
        self.wraps = constant([column.wraps for column in columns] + [False] * len(physics.hidden))
        self._bounded = bool(self.low.isfinite().any() or self.high.isfinite().any())

    @property
    def features(self) -> int:
        return len(self.names) + self.scale.wrapping + sum(self.widths) + 1

    def bounds(self, system: System) -> tuple[Tensor, Tensor]:
        """Of the scaled state, disturbances included."""
        low, high = ((end - system.centre) / system.spread for end in (self.low, self.high))
        free = torch.full_like(system.decay, FURTHEST)
        return torch.cat([low.clamp(min=-FURTHEST), -free], -1), torch.cat([high.clamp(max=FURTHEST), free], -1)

    def step(self, system: System, state: Tensor, inputs: Tensor) -> Tensor:
        """Angles go on from where they are, without wrapping."""
        own, disturbance = state[..., : system.states], state[..., system.states :]
        wrapped = torch.where(self.wraps, wrap_last(own, system.states), own) if self.scale.wrapping else own
        before = (system.centre + system.spread * wrapped).movedim(-1, 0).contiguous()
        flow = self.flow(system, inputs, disturbance)
        change = system.integrator(flow, flow.bounded(before), self.period) - before
        after = own + change.movedim(0, -1) / system.spread
        if system.units:
            after = after + self.activations(system, self.seen(own, inputs)) @ system.output
        return torch.cat([after, system.decay * disturbance], -1).clamp(*self.bounds(system))

    def linearised(self, system: System, state: Tensor, inputs: Tensor, of_inputs: bool) -> tuple[Tensor, Tensor]:
        """The step, and on the copies' axis its slope in each state and then, if asked, in each input.

        Finite differences take a kink or a square root at zero, where automatic ones give NaN, and can be exported.
        """
        order, count = system.order, system.order + of_inputs * inputs.shape[-1]
        nudges = torch.where(state + NUDGE > self.bounds(system)[1], -1, 1).double() * NUDGE
        chosen = torch.eye(count + 1, dtype=state.dtype, device=state.device)[:, None, 1:]
        state = state + chosen[..., :order] * nudges
        if of_inputs:
            nudges = torch.cat([nudges, torch.full_like(inputs, NUDGE)], -1)
            inputs = inputs + chosen[..., order:] * NUDGE
        after = self.step(system, state, inputs.expand(-1, count + 1, -1, -1))
        slopes = (after[:, 1:] - after[:, :1]) / nudges.transpose(1, 3)
        return after[:, :1], torch.where(slopes.isnan(), 0.0, slopes)

    def seen(self, state: Tensor, inputs: Tensor) -> Tensor:
        """What the residual network reads. An angle enters as its sine and cosine."""
        if wrapping := self.scale.wrapping:
            angles = math.pi * state[..., self.scale.width - wrapping : self.scale.width]
            state = torch.cat([torch.where(self.wraps, (math.pi * state).sin(), state), angles.cos()], -1)
        return torch.cat([state, inputs, torch.ones_like(state[..., :1])], -1)

    @staticmethod
    def activations(system: System, seen: Tensor) -> Tensor:
        return torch.cat([(seen @ system.hidden).tanh(), seen[..., -1:]], -1)

    def flow(self, system: System, inputs: Tensor, disturbance: Tensor) -> Flow:
        """In plant units, with the states on the first axis."""
        parts = zip(self.input_scales, inputs.split(self.widths, -1) if self.driving else (), strict=True)
        decoded = torch.cat([inputs[..., :0], *(scale.decode(part) for scale, part in parts)], -1)  # type: ignore[operator]
        raw = (
            ((decoded / self.grains).round() * self.grains).movedim(-1, 0).contiguous().unbind(0)
            if self.driving
            else ()
        )
        pushed = (disturbance * (system.spread / self.period)).unbind(-1) if disturbance.shape[-1] else None
        low, high = (end.view(-1, 1, 1, 1) for end in (self.low, self.high))
        nudge = NUDGE * system.spread.expand(*inputs.shape[:-1], -1).movedim(-1, 0)
        given: dict[int, list[list[Tensor]]] = {}

        def rates(state: Tensor) -> Tensor:
            cells = state.unbind(0)
            if state.dim() not in given:  # all that the function gets has one shape
                given[state.dim()] = [
                    [each.expand_as(cells[0]) for each in part] for part in (raw, system.constants.unbind(-1))
                ]
            driving, constants = given[state.dim()]
            found = self.function([*cells, *driving], constants)
            return torch.stack([rate + push for rate, push in zip(found, pushed, strict=True)] if pushed else found)

        return Flow(
            rates,
            lambda state: state.clamp(low, high) if self._bounded else state,
            lambda state: torch.where(state + nudge > high, -nudge, nudge),
        )


def _grain(slot: Slot) -> float:
    """Inputs are rounded to this power of two. It undoes the rounding of their scaling, so that `gear == 3` holds."""
    return 2.0 ** (-80 if slot.column.kind == "category" else math.ceil(math.log2(slot.half_range)) - 23)
