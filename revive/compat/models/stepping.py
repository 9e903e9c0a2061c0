"""The simulator one step at a time, on the dicts of raw arrays that REVIVE's scripts pass."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from revive.compat.models.counters import as_numbers
from revive.dataset import Rows, Scale, normalised_ends
from revive.errors import ReviveError
from revive.model import NodeState, SafetyClamp, Simulator, State, pick_agreed, pick_point, pick_sample
from revive.serve.policy import Arrays, read_inputs

Given = Mapping[str, ArrayLike]


def _clip(scale: Scale) -> nn.Module:
    """Clips normalised values to each column's declared range, or else to its logged one."""
    clip = SafetyClamp(scale, 0)
    clip.low, clip.high = normalised_ends(scale, lambda slot: (slot.low, slot.high))
    return clip


def clips_for(simulator: Simulator) -> dict:
    """A clip for each logged node, to use in place of the simulator's safety clamps."""
    clips = {name: _clip(simulator.scaling[name]) for name in simulator.task.nodes if name in simulator.observed}
    simulator.add_module("clips", nn.ModuleList(clips.values()).to(simulator.device))
    return clips


class Stepper:
    """Gives the members' mean, or one member's values. Nodes with memory keep it from call to call."""

    def __init__(self, simulator: Simulator, member: int | None) -> None:
        self.simulator, self._task, self._member = simulator, simulator.task, member
        self._clamps = {False: simulator.clamps, True: clips_for(simulator)}
        self._node_states: dict[int, dict[str, NodeState]] = {}

    def reset(self) -> None:
        self._node_states = {}

    @torch.no_grad()
    def run(self, steps: Sequence[Given], deterministic: bool, clip: bool, only: str | None = None) -> list[Arrays]:
        """Each step's inputs and nodes. With `only`, no other node is computed."""
        simulator, task = self.simulator, self._task
        simulator.clamps = self._clamps[bool(clip)]
        first, single = self._read(steps[0], 0, only)
        batch = len(next(iter(first.values())))
        members = self._member_of_rows(batch, deterministic)
        pick = pick_sample(None) if not deterministic else pick_agreed if members is None else pick_point
        for stack in task.stacks.values():
            if len(steps) > 1 and stack.source in task.states and stack.source not in first:
                raise ReviveError(f"{stack.source!r} is missing. Later steps need it, as a frame of {stack.name!r}.")
        state, results = self._begin(first, batch), []
        tuned = {name: steps[0][name] for name in task.tunable if name in first}
        for number, supplied in enumerate(steps):
            given = self._read(tuned | dict(supplied), number, only)[0] if number else first
            absent = [*task.externals, *(name for name in task.nodes if only not in (None, name))]
            fillers = {name: self._encode(name, None, batch).nan_to_num() for name in absent if name not in given}
            encoded = {name: self._encode(name, array, batch) for name, array in given.items()}
            values, state = simulator.step(state, fillers | encoded, pick)
            unknown = {*fillers, *(() if number else {*task.states, *task.stacks} - given.keys())}
            shown = [name for name in task.columns if name in values and name not in unknown]
            result = {key: given[key] if key in given else self._decode(key, values[key], members) for key in shown}
            results.append({name: array[0] if single else array for name, array in result.items()})
        simulator.raise_faults()
        self._node_states = {batch: state.nodes}
        return results

    def _read(self, supplied: Given, number: int, only: str | None) -> tuple[Arrays, bool]:
        """One step's arrays, and whether they were a single row. After the first step, `_carried` ones are ignored."""
        task = self._task
        if not isinstance(supplied, Mapping):
            raise ReviveError("Give a dict from a variable's name to its array, or a list of one for each step.")
        computed = [only] if only else [name for name in task.nodes if name not in supplied]
        needed = {name for node in computed for name in task.signals(node)} - set(computed)
        ignored = self._carried(supplied) if number else {only}
        names = [name for name in task.columns if name in {*supplied, *needed} and name not in ignored]
        if number and (missing := [name for name in names if name not in supplied]):
            raise ReviveError(
                f"Step {number} lacks {missing[0]!r}, which no node computes. Give a list with one dict for each step."
            )
        arrays, single = read_inputs(as_numbers(supplied, task), names, self.simulator.scaling)
        for name, stack in task.stacks.items():
            if name in arrays and not stack.delay and stack.source not in {*arrays, *task.nodes, *ignored}:
                arrays[stack.source] = arrays[name][:, -len(task.columns[stack.source]) :]
        return arrays, single

    def _carried(self, supplied: Given) -> Collection[str | None]:
        """The states, and the stacks that can be rebuilt from simulated or supplied frames."""
        task = self._task
        rebuilt = [
            name
            for name, stack in task.stacks.items()
            if stack.source not in task.externals or (stack.source in supplied and name not in supplied)
        ]
        return {*task.states, *rebuilt}

    def _begin(self, first: Arrays, batch: int) -> State:
        values = {name: self._encode(name, first.get(name), batch) for name in self._task.columns}
        valid = torch.ones(self.simulator.members, 1, batch, dtype=torch.bool, device=self.simulator.device)
        state = self.simulator.begin(Rows.from_gaps(values, valid))
        return state._replace(nodes=self._node_states.get(batch, state.nodes))

    def _member_of_rows(self, batch: int, deterministic: bool) -> Tensor | None:
        """The member that each row follows. None if all rows follow the members' mean."""
        if self._member is not None:
            return torch.full((batch,), self._member)
        return None if deterministic else torch.randint(self.simulator.members, (batch,))

    def _encode(self, name: str, raw: np.ndarray | None, batch: int) -> Tensor:
        """Normalised, [M, 1, B, W]. All NaN if `raw` is None."""
        simulator, scale = self.simulator, self.simulator.scaling[name]
        if raw is not None and len(raw) != batch:
            raise ReviveError(f"{name!r} has {len(raw)} row(s) in one step, but the first step has {batch}.")
        cells = torch.full((batch, scale.width), torch.nan) if raw is None else torch.from_numpy(scale.encode(raw))
        return cells.to(simulator.device).expand(simulator.members, 1, -1, -1)

    def _decode(self, name: str, value: Tensor, members: Tensor | None) -> np.ndarray:
        cells, scale = value[:, 0].cpu(), self.simulator.scaling[name]
        joined = scale.mean(cells) if members is None else cells[members, torch.arange(len(members))]
        raw = scale.decode(joined.numpy())
        return (raw.round() if name in self._task.counters else raw).astype(np.float32)
