"""A node whose state is a Kalman filter's belief, and which takes the logged values as readings of it."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from revive.dataset import Rows, Values
from revive.model.belief import Belief
from revive.model.head import HeadPrediction
from revive.model.nodes.base import NodeSetup, NodeStructure
from revive.model.nodes.parametric import ParametricNode


class FilterState(NamedTuple):
    belief: Belief
    line: Tensor
    """[M, longest delay + 1, B, inputs]. The inputs, newest first."""
    seen: Tensor
    """[M, 1, B, inputs]. The rows since an input was first known, up to `most_seen`."""


def driving_inputs(setup: NodeSetup) -> list[str]:
    """A transition's own state is no input of its system, but a reading of its outputs."""
    return [name for name in setup.node.inputs if name != setup.task.base(setup.name)]


class FilteredNode(ParametricNode):
    recurrent = True
    learns_mean = False
    delays: Tensor
    """The dead time of each input. A node without inputs gets one that is always zero, so that no tensor is empty."""
    longest_delay = 0

    def __init__(self, setup: NodeSetup, structure: NodeStructure, generator: Generator) -> None:
        super().__init__(setup, structure, generator)
        self._driving, self._reading = driving_inputs(setup), setup.task.base(self.name)

    @property
    def most_seen(self) -> int:
        """Beyond the longest delay, if the node is to know for how long a stand-in acts in place of an input."""
        return 1

    @abstractmethod
    def _prior(self, batch: int) -> Belief: ...

    @abstractmethod
    def _inputs(self, values: Values) -> Tensor:
        """The driving inputs side by side. There is at least one."""

    @abstractmethod
    def _predicted(self, belief: Belief, inputs: Tensor, simulated: bool) -> Belief: ...

    def _doubted(self, belief: Belief, unknown: Tensor) -> Belief:
        """After a step in which stand-ins acted for the `unknown` inputs, [M, 1, B, inputs]."""
        return belief

    @abstractmethod
    def _prediction(self, state: Tensor, inputs: Tensor, mean: Tensor, std: Tensor) -> HeadPrediction: ...

    def initial_state(self, history: Rows) -> FilterState:
        return self._through(history)[0]

    def expected_state(self, state: FilterState) -> Tensor:
        mean = state.belief.mean[..., -self.head.numeric :].float()
        return self.setup.scaling[self.name].wrap(
            mean.clamp(self.head.low, self.head.high) if self.head.bounded else mean
        )

    def forward(self, values: Values, state: FilterState) -> tuple[HeadPrediction, FilterState]:
        if self._reading != self.name:
            state = self._read(state, values[self._reading], None)
        inputs = self._inputs(values) if self._driving else torch.zeros_like(state.seen)
        state, step = self._advanced(state, inputs, None)
        return self._prediction(*step), state

    def update_state(self, values: Values, state: FilterState) -> FilterState:
        return self._read(state, values[self.name], None) if self._reading == self.name else state

    def teacher_forced(self, rows: Rows) -> HeadPrediction:
        steps = self._through(rows)[1][rows.past :]
        return self._prediction(*(torch.cat(parts, 1) for parts in zip(*steps, strict=True)))

    def _through(self, rows: Rows) -> tuple[FilterState, list[tuple[Tensor, ...]]]:
        """The state after all the rows, and for each the arguments of `_prediction`."""
        prior, steps = self._prior(rows.batch), list[tuple[Tensor, ...]]()
        line = self.head.low.new_zeros(len(prior.mean), self.longest_delay + 1, rows.batch, len(self.delays))
        state = FilterState(prior, line, line[:, :1])
        if not rows.valid.shape[1]:
            return state, steps
        gaps = {name: torch.where(rows.known[name], rows.values[name], torch.nan) for name in self._driving}
        inputs = (self._inputs(gaps) if gaps else torch.zeros_like(state.seen)).expand(*rows.valid.shape, -1)
        known, inputs = ~inputs.isnan() & rows.valid[..., None], inputs.nan_to_num(0.0)
        for row in (slice(step, step + 1) for step in range(rows.valid.shape[1])):
            if self._reading != self.name:
                state = self._read(state, rows.values[self._reading][:, row], rows.known[self._reading][:, row])
            state, step = self._advanced(state, inputs[:, row], known[:, row])
            steps.append(step)
            if self._reading == self.name and self.name in rows.values:
                state = self._read(state, rows.values[self.name][:, row], rows.known[self.name][:, row])
            begun = rows.valid[:, row, :, None]
            state = state._replace(
                belief=Belief(*(torch.where(begun, *pair) for pair in zip(state.belief, prior, strict=True)))
            )
        return state, steps

    def _advanced(
        self, state: FilterState, inputs: Tensor, known: Tensor | None
    ) -> tuple[FilterState, tuple[Tensor, ...]]:
        """A missing input keeps its last value, and the first known one stands for all before it."""
        seen = (state.seen + 1).clamp(max=self.most_seen)
        if known is not None:
            inputs, seen = torch.where(known, inputs, state.line[:, :1]), seen * (known | (state.seen > 0.5))
        line = acting = inputs
        if self.longest_delay:
            line = torch.where(state.seen > 0.5, torch.cat([inputs, state.line[:, :-1]], 1), inputs)
            acting = line.gather(1, self.delays.expand_as(inputs))
        belief = self._predicted(state.belief, acting if self._driving else acting[..., :0], known is None)
        if self.most_seen > 1:
            belief = self._doubted(belief, seen <= self.delays)
        order = belief.mean.shape[-1] - self.head.numeric
        return FilterState(belief, line, seen), (belief.mean[..., :order].float(), acting, *belief.outputs(order))

    def _read(self, state: FilterState, reading: Tensor, known: Tensor | None) -> FilterState:
        """The innovation is taken in float32, so that it is exactly zero in a run without noise."""
        innovation = self.setup.scaling[self.name].difference(reading, self.expected_state(state))
        return state._replace(belief=state.belief.updated(innovation, known))
