"""GRU (Cho et al. 2014) and LSTM (Hochreiter and Schmidhuber 1997) networks, as member-batched products.

torch's fused cells have no member axis, and lack the second derivative that a gradient penalty needs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from revive.model.backbones.base import Backbone, BackboneSetup, Dense, Inputs
from revive.model.backbones.dense import MLP
from revive.model.layers import Linear, build_norm, cast
from revive.model.stored_keys import stores

Memory = Sequence[Tensor]
"""A layer's state as tensors of [M, B, width]. The first is also its output."""


def _by_step(rows: Tensor, steps: int) -> Sequence[Tensor]:
    """[M, T * B, W] -> T of [M, B, W]"""
    return (rows,) if steps == 1 else rows.chunk(steps, 1)


@stores("input_gates", "input_candidate", "hidden_gates", "hidden_candidate")
class RecurrentLayer(nn.Module):
    """One layer in one direction. Products run in the type of the inputs, and the rest in that of the memory."""

    gates: int
    memory_parts: int

    def __init__(self, members: int, inputs: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.input_gates = Linear(members, inputs, self.gates * width, generator)
        self.input_candidate = Linear(members, inputs, width, generator)
        self.hidden_gates = Linear(members, width, self.gates * width, generator, bias=False)
        self.hidden_candidate = Linear(members, width, width, generator, bias=False)
        assert self.input_gates.bias is not None
        self.input_gates.bias.detach()[..., :width] += 1  # the first gate keeps the memory, and starts mostly open

    def forward(
        self, rows: Tensor, memory: Memory, valid: Sequence[Tensor] | None, order: range
    ) -> tuple[Tensor, Memory]:
        """Visits the steps of [M, T * B, I] in `order`. Returns [M, T * B, width] and the last memory."""
        steps, full = len(order), memory[0].dtype
        gates, candidates = _by_step(self.input_gates(rows), steps), _by_step(self.input_candidate(rows), steps)
        gate_weight = cast(self.hidden_gates.weight, rows.dtype)
        candidate_weight = cast(self.hidden_candidate.weight, rows.dtype)
        outputs = [memory[0]] * steps
        for step in order:
            hidden = cast(memory[0], rows.dtype)
            opened = cast(torch.baddbmm(gates[step], hidden, gate_weight), full).sigmoid().chunk(self.gates, -1)
            recalled = cast(torch.bmm(hidden, candidate_weight), full)
            updated = self._update(memory, opened, candidates[step], recalled)
            if valid is not None:
                updated = [torch.where(valid[step], new, old) for new, old in zip(updated, memory, strict=True)]
            memory, outputs[step] = updated, updated[0]
        return outputs[0] if steps == 1 else torch.cat(outputs, 1), memory

    def _update(self, memory: Memory, gates: Sequence[Tensor], given: Tensor, recalled: Tensor) -> Memory:
        """`given` and `recalled` are what the input and the last output add to the candidate memory."""
        raise NotImplementedError


class GRU(RecurrentLayer):
    gates = 2
    memory_parts = 1

    def _update(self, memory: Memory, gates: Sequence[Tensor], given: Tensor, recalled: Tensor) -> Memory:
        keep, reset = gates
        return (torch.lerp(torch.addcmul(given, reset, recalled).tanh(), memory[0], keep),)


class LSTM(RecurrentLayer):
    gates = 3
    memory_parts = 2

    def _update(self, memory: Memory, gates: Sequence[Tensor], given: Tensor, recalled: Tensor) -> Memory:
        keep, write, read = gates
        content = torch.addcmul(keep * memory[1], write, (given + recalled).tanh())
        return read * content.tanh(), content


@stores("embed", "forwards", "backwards", "norm")
class Recurrent(Backbone):
    """A dense layer, `depth` recurrent layers and a linear head.

    The state holds the forward direction only: the backward one starts blank at the last step of each call.
    """

    recurrent = True

    def __init__(self, setup: BackboneSetup) -> None:
        super().__init__()
        shape, members, generator, bidirectional = setup.shape, setup.members, setup.generator, setup.bidirectional
        kind = GRU if shape.backbone.endswith("gru") else LSTM
        self.width, self.memory_parts = shape.width, kind.memory_parts
        joined = shape.width * (2 if bidirectional else 1)
        widths = [shape.width] + [joined] * (shape.depth - 1)
        self.embed = Dense(setup, setup.inputs.width)
        self.forwards = nn.ModuleList(kind(members, width, shape.width, generator) for width in widths)
        self.backwards = (
            nn.ModuleList(kind(members, width, shape.width, generator) for width in widths) if bidirectional else None
        )
        self.norm = build_norm(shape.normalization, members, joined)
        self.head = setup.head(joined)

    def blank_state(self, batch: int) -> Tensor:
        weight = self.head.weight
        return weight.new_zeros(len(weight), batch, len(self.forwards) * self.memory_parts * self.width)

    def forward(self, x: Tensor, state: Tensor | None = None, valid: Tensor | None = None) -> tuple[Tensor, Tensor]:
        _, steps, batch, _ = x.shape
        state = self.blank_state(batch) if state is None else state
        if steps == 0:
            return x.new_zeros(*x.shape[:-1], self.head.weight.shape[-1]), state
        rows, state = self._run_layers(self.embed(x.flatten(1, 2), valid), state, valid, range(steps))
        return self._answer(rows if self.norm is None else self.norm(rows, valid), x), state

    def _run_layers(self, rows: Tensor, state: Tensor, valid: Tensor | None, order: range) -> tuple[Tensor, Tensor]:
        step_valid = None if valid is None else valid.unsqueeze(-1).unbind(1)
        before = (state,) if state.shape[-1] == self.width else state.split(self.width, -1)
        after: list[Tensor] = []
        for index, layer in enumerate(self.forwards):
            seen = self._lowered(rows)
            rows, memory = layer(seen, before[len(after) : len(after) + self.memory_parts], step_valid, order)
            after += memory
            if self.backwards is not None:
                blank = [torch.zeros_like(part) for part in memory]
                rows = torch.cat([rows, self.backwards[index](seen, blank, step_valid, order[::-1])[0]], -1)
        return rows, after[0] if len(after) == 1 else torch.cat(after, -1)


@stores("context", "reader")
class Contextual(Backbone):
    """A recurrent layer sums up the past as a context, and dense layers read that beside the present inputs."""

    recurrent = True

    def __init__(self, setup: BackboneSetup) -> None:
        super().__init__()
        one_layer, width = setup.shape.model_copy(update={"depth": 1}), setup.shape.width
        self.context = Recurrent(setup._replace(shape=one_layer, outputs=width, zero_output=False))
        self.reader = MLP(setup._replace(inputs=Inputs(setup.inputs.width + width, (), ())))

    @property
    def head(self) -> Linear:  # type: ignore[override]
        return self.reader.head

    def blank_state(self, batch: int) -> Tensor:
        return self.context.blank_state(batch)

    def forward(self, x: Tensor, state: Tensor | None = None, valid: Tensor | None = None) -> tuple[Tensor, Tensor]:
        context, after = self.context(x, state, valid)
        return self.reader(torch.cat([x, context], -1), None, valid)[0], after
