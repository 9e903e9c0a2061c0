"""Nodes that are computed, not learned: expert functions, `x + delta_x`, and stacks of frames."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from revive.dataset import Scale, TensorScale, Values, constant
from revive.errors import ReviveError
from revive.model.frames import Stacker
from revive.model.head import declared_bounds
from revive.tape import keep_off_tape
from revive.task import Expert, Node


class FunctionNode(nn.Module):
    def __init__(self, node: Node, expert: Expert, scaling: Mapping[str, Scale]) -> None:
        super().__init__()
        self.name, self.inputs, self.expert = node.name, node.inputs, expert
        self.columns = len(scaling[node.name].columns)
        self.input_scales = nn.ModuleList(TensorScale(scaling[name]) for name in node.inputs)
        self.output_scale = TensorScale(scaling[node.name])
        # Counted here and raised between steps, because a step may not wait for the host.
        self.faults = constant(torch.zeros((), dtype=torch.long))

    def forward(self, values: Values, real: Tensor | None = None) -> Tensor:
        """`real`, [M, T, B, 1], is false for rows with unknown inputs, where a NaN is not the function's fault."""
        keep_off_tape()
        first = values[self.inputs[0]]
        scales = zip(self.inputs, self.input_scales, strict=True)
        raw = {name: scale.decode(values[name].flatten(0, -2)) for name, scale in scales}  # type: ignore[operator]
        data = raw if self.expert.wants_torch else {name: value.detach().cpu().numpy() for name, value in raw.items()}
        result = self._checked(self.expert(data), first)
        finite = result.isfinite()
        self.faults += (~finite if real is None else ~finite & real.flatten(0, -2)).sum()
        return self.output_scale.encode(torch.where(finite, result, 0.0)).unflatten(0, first.shape[:-1])

    def raise_faults(self) -> None:
        if faults := int(self.faults):
            self.faults.zero_()
            raise ReviveError(
                f"{self.expert.where} returned NaN or infinity for {faults} simulated value(s) of {self.name!r}. "
                "Simulated inputs can lie outside the logged range: clamp them inside the function."
            )

    def _checked(self, result: object, like: Tensor) -> Tensor:
        expected = (math.prod(like.shape[:-1]), self.columns)
        shape = tuple(getattr(result, "shape", ()))
        if shape != expected and (self.columns, shape) != (1, expected[:1]):
            raise ReviveError(f"{self.expert.where} must return an array of shape {expected}, but gave {shape}.")
        if isinstance(result, np.ndarray):
            result = result.copy()  # torch takes neither reversed nor read-only views
        return torch.as_tensor(result, device=like.device).to(like.dtype).reshape(expected)


class SumNode(nn.Module):
    """The sum is taken in normalised units, where a large offset costs no precision."""

    def __init__(self, node: Node, state: str, scaling: Mapping[str, Scale]) -> None:
        super().__init__()
        self.inputs, self.state = node.inputs, state
        self.delta = next(name for name in node.inputs if name != state)
        self.scale, slots = scaling[state], scaling[state].slots
        by_position = {slot.position: slot for slot in scaling[self.delta].slots}
        deltas = [by_position[slot.position] for slot in slots]
        self.discrete = any(slot.column.kind == "discrete" for slot in slots)
        self.gain = constant([delta.half_range / slot.half_range for slot, delta in zip(slots, deltas, strict=True)])
        self.offset = constant([delta.midpoint / slot.half_range for slot, delta in zip(slots, deltas, strict=True)])
        self.places = constant([delta.start for delta in deltas])
        self.low = constant([-1.0 if slot.column.num else declared_bounds(slot)[0] for slot in slots])
        self.high = constant([1.0 if slot.column.num else declared_bounds(slot)[1] for slot in slots])
        self.steps = constant([((slot.column.num or 1) - 1) / 2 for slot in slots])

    def forward(self, values: Values) -> Tensor:
        change = torch.addcmul(self.offset, values[self.delta][..., self.places], self.gain)
        total = self.scale.wrap(values[self.state] + change).clamp(self.low, self.high)
        if not self.discrete:
            return total
        on_grid = ((total + 1) * self.steps).round() / self.steps.clamp(min=0.5) - 1
        return total + ((on_grid - total) * (self.steps > 0)).detach()


class ShiftNode(nn.Module):
    def __init__(self, node: Node, stacker: Stacker) -> None:
        super().__init__()
        self.inputs, self.stacker = node.inputs, stacker
        self.frame = next(name for name in node.inputs if name != stacker.stack.name)

    def forward(self, values: Values) -> Tensor:
        stack = self.stacker.stack
        return self.stacker.push(values[stack.name], self.stacker.due(values) if stack.cut else values[self.frame])
