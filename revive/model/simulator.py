"""The graph as one module, with the one rollout that everything shares."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import optree
import torch
from torch import Generator, Tensor, nn

from revive.dataset import Rows, Scale, Split, Values
from revive.errors import ReviveError
from revive.model.frames import Frames
from revive.model.nodes.base import KINDS, LearnedNode, NodeSetup, NodeState, Refit
from revive.model.nodes.computed import FunctionNode, ShiftNode, SumNode
from revive.model.prediction import Prediction
from revive.model.safety_clamp import SafetyClamp
from revive.model.stored_keys import NamedModules, stores
from revive.model.structure import ModelStructure
from revive.tape import keep_off_tape, scan
from revive.task import HOTTEST, Expert, Node, Settings, Task


class State(NamedTuple):
    """All that one step hands to the next. No step changes it in place, so several rollouts may branch from it."""

    values: Values
    """Each state variable, [M, 1, B, W]."""
    nodes: dict[str, NodeState]
    frames: Values

    def map(self, change: Callable[..., Tensor], *others: "State") -> "State":
        """Applies `change` to each tensor, with those of `others` as further arguments. The batch is axis -2."""

        def apply(leaf: object, *rest: object) -> object:
            return change(leaf, *rest) if isinstance(leaf, Tensor) else leaf

        return optree.tree_map(apply, self, *others)


Pick = Callable[[str, Prediction], Tensor]
"""Chooses a named node's value from its prediction, in the same way at every step."""
Act = Callable[[Values, State], Tensor]
"""Gives an action from the step's values so far and from the state with which the step began.

The step goes on to fill the same dict, so by the next step it holds all that happened in this one.
"""
Acting = Mapping[str, Act]
"""The nodes and externals that a controller sets."""


@dataclass(frozen=True)
class SharedAct:
    """An `Act` that leaves some columns to the graph's own node, or for an external to its given values."""

    act: Act
    left: Tensor
    """Bool [W]."""

    def __call__(self, values: Values, state: State) -> Tensor:
        return self.act(values, state)


def pick_point(name: str, prediction: Prediction) -> Tensor:
    return prediction.point


def pick_mode(name: str, prediction: Prediction) -> Tensor:
    return prediction.mode


def pick_agreed(name: str, prediction: Prediction) -> Tensor:
    return prediction.agreed


def pick_sample(generator: Generator | None) -> Pick:
    return lambda name, prediction: prediction.rsample(generator)


def check_temperature(temperature: object) -> float:
    if isinstance(temperature, bool) or not isinstance(temperature, Real) or not 0 <= float(temperature) <= HOTTEST:
        raise ReviveError(f"`temperature` must be a number from 0 to {HOTTEST:g}, but is {temperature!r}.")
    return float(temperature)


def _joined(act: Act | None, values: Values, state: State, own: Any) -> Tensor:
    if act is None:
        return own
    return torch.where(act.left, own, act(values, state)) if isinstance(act, SharedAct) else act(values, state)


@stores(node_modules="nodes")
class Simulator(nn.Module):
    def __init__(
        self,
        task: Task,
        scaling: Mapping[str, Scale],
        structure: ModelStructure,
        settings: Settings,
        experts: Mapping[str, Expert],
        generator: Generator,
    ) -> None:
        super().__init__()
        self.task, self.scaling, self.structure, self.settings = task, dict(scaling), structure, settings
        self._experts = experts
        self.members, self.observed = settings.model.members, frozenset(structure.observed)
        self.hidden = tuple(name for name in task.nodes if name not in self.observed)
        self.frames = Frames(task, scaling)
        self.nodes = {name: self._build(node, experts, generator) for name, node in task.nodes.items()}
        self.networks = {name: node for name, node in self.nodes.items() if isinstance(node, LearnedNode)}
        for frozen in (node for node in self.networks.values() if node.frozen):
            frozen.requires_grad_(False)
        self.clamps = {
            name: SafetyClamp(scaling[name], settings.model.clamp)
            for name in task.nodes
            if name in self.observed and (name in self.networks or name in task.transitions)
        }
        self.node_modules, self.clamp_modules = NamedModules(self.nodes), NamedModules(self.clamps)
        self.eval()

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    @property
    def past(self) -> int:
        """How many rows of history a training window needs."""
        return max(node.past for node in self.networks.values())

    @property
    def metric_nodes(self) -> tuple[str, ...]:
        """The nodes whose error counts. If all learned nodes are hidden, it is the functions that they feed."""
        logged = tuple(name for name in self.task.nodes if name in self.observed)
        return tuple(name for name in self.task.metric_nodes if name in logged) or logged

    @property
    def cloned_actions(self) -> tuple[str, ...]:
        """The learned and logged actions, which a replay takes from the log."""
        return tuple(name for name in self.networks if name in self.observed and self.task.roles[name] == "action")

    @property
    def likelihood_nodes(self) -> tuple[str, ...]:
        """The learned and logged nodes that have a likelihood."""
        return tuple(name for name, node in self.networks.items() if name in self.observed and node.has_likelihood)

    @torch.no_grad()
    def start(self, training: Split, names: Collection[str] | None = None) -> None:
        """Lets each node, or each of these, set its statistics and first weights from the data."""
        sample = training.statistics_sample()
        for name in self.networks if names is None else names:
            self.networks[name].start(training, sample)

    @torch.no_grad()
    def refit(self, training: Split, names: Collection[str], feedback: bool, rough: bool) -> None:
        """Lets each of these nodes fit again what no phase trains."""
        for name in names:
            self.networks[name].refit(training, Refit(lambda rows: self.fill(rows, self.hidden), feedback, rough))
        nodes = {name: node.structure for name, node in self.networks.items()}
        self.structure = self.structure.model_copy(update={"nodes": nodes})

    def first_members(self, count: int) -> "Simulator":
        """A frozen copy that has only these members."""
        return self.of_members(slice(0, count)).requires_grad_(False)

    def of_members(self, members: slice) -> "Simulator":
        settings = self.settings.with_members(members.stop - members.start)
        part = Simulator(self.task, self.scaling, self.structure, settings, self._experts, Generator())
        part.load_state_dict({name: tensor[members] for name, tensor in self.state_dict().items()})
        return part.to(self.device)

    def for_task(self, task: Task, scaling: Mapping[str, Scale]) -> "Simulator":
        """A frozen copy for a task that has more externals, which no node reads."""
        structure = self.structure.model_copy(update={"observed": tuple(sorted({*self.observed, *task.externals}))})
        wider = Simulator(task, scaling, structure, self.settings, self._experts, Generator())
        wider.load_state_dict(self.state_dict())
        return wider.to(self.device).requires_grad_(False)

    def replace_node(self, node: LearnedNode) -> None:
        """For trying a candidate. `structure` still describes the node that it replaces."""
        self.nodes[node.name] = self.networks[node.name] = node
        self.node_modules = NamedModules(self.nodes)

    def begin(self, rows: Rows) -> State:
        """The state at a window's first row, given the rows before it."""
        rows = self.fill(rows.map(lambda tensor: tensor[:, : rows.past + 1]), self.hidden)
        nodes = {name: node.initial_state(rows.history) for name, node in self.networks.items()}
        values = {name: self._first_value(name, rows, nodes) for name in self.task.states}
        return State(values, nodes, self.frames.initial_state(rows.window))

    def step(self, state: State, given: Values, pick: Pick, acting: Acting | None = None) -> tuple[Values, State]:
        """Every variable of one step, and the next state. `given` holds the externals and any imposed nodes."""
        frames, acting = self.frames, acting or {}
        values, node_states = state.values | frames.counts(state.frames) | given, dict(state.nodes)
        for name in [name for name in self.task.externals if name in acting]:
            frames.add_stacks_known(values.keys() - acting.keys(), state.frames, values)
            values[name] = _joined(acting[name], values, state, given.get(name))
        for name, node in self.nodes.items():
            frames.add_stacks_of(name, state.frames, values)
            if name in given:
                continue
            act = acting.get(name)
            if act is not None and not isinstance(act, SharedAct):
                values[name] = act(values, state)
            elif isinstance(node, LearnedNode):
                prediction, node_state = node(values, state.nodes[name])
                own = self._clamp(name, pick(name, prediction) if name in self.observed else prediction.point)
                values[name] = _joined(act, values, state, own)
                node_states[name] = node.update_state(values, node_state)
            else:
                values[name] = _joined(act, values, state, self._clamp(name, node(values)))
        following = {name: values[f"next_{name}"] for name in self.task.states}
        return values, State(following, node_states, frames.next_state(state.frames, values))

    def rollout(
        self,
        state: State,
        given: Values,
        steps: int,
        pick: Pick,
        acting: Acting | None = None,
        may_stop: bool = False,
        check: Callable[[], None] = lambda: None,
    ) -> Values:
        """Every variable over `steps` steps, [M, T, B, W]. One that `may_stop` asks the host whether all have ended.

        `check` is called before each step, and may raise.
        """
        made = [name for name in given if name in (acting or {})]
        over: Tensor | bool = False

        def turn(state: State, row: Values) -> tuple[Values, State]:
            if acting:
                keep_off_tape()  # a controller keeps a state of its own
            values, state = self.step(state, row, pick, acting)
            return {name: value for name, value in values.items() if name not in given or name in made}, state

        def all_ended(values: Values) -> bool:
            nonlocal over
            if (ended := self.ended(values)) is None:
                return False
            over = ended | over
            return bool(over.all())

        values = scan(turn, state, given, steps, all_ended if may_stop else None, check)[0]
        taken = next((value.shape[1] for value in values.values()), steps)
        return {name: value[:, :taken] if taken < steps else value for name, value in given.items()} | values

    def free_run(self, rows: Rows, pick: Pick, imposed: Collection[str] = ()) -> Values:
        """A rollout that takes from logged windows only their start, their externals and the `imposed` nodes."""
        window = rows.window
        given = {name: window.held(name) for name in (*self.task.externals, *imposed)}
        return self.rollout(self.begin(rows), given, rows.steps, pick)

    def tempered(self, pick: Pick, temperature: float) -> Pick:
        """With the plant's noise multiplied by this. A cloned controller keeps its own."""

        def tempered_pick(name: str, prediction: Prediction) -> Tensor:
            return pick(name, prediction if name in self.cloned_actions else prediction.tempered(temperature))

        return pick if temperature == 1 else tempered_pick

    def fill(self, rows: Rows, names: Collection[str]) -> Rows:
        """The rows, with these nodes computed from each row's inputs. That is how hidden nodes get values."""
        if not names:
            return rows
        whole = Rows(dict(rows.values), dict(rows.known), rows.valid)
        for name, node in self.nodes.items():
            if name in names:
                complete = whole.complete(self.task.nodes[name].inputs)[..., None]
                whole.values[name] = complete.new_zeros(*complete.shape[:-1], self.scaling[name].width).float()
                whole.known[name] = torch.zeros_like(whole.values[name], dtype=torch.bool)
                if isinstance(node, LearnedNode):
                    value = node.teacher_forced(whole).point
                else:
                    value = node(whole.values, complete) if isinstance(node, FunctionNode) else node(whole.values)
                whole.values[name], whole.known[name] = value * complete, complete.expand_as(value)
        return replace(whole, past=rows.past)

    def ended(self, values: Values) -> Tensor | None:
        """[M, T, B]. True where a `done` variable ends the episode with this step."""
        if "done" not in values:
            return None
        slot, done = self.scaling["done"].slots[0], values["done"]
        if slot.column.kind == "category":
            running = [place for place, value in enumerate(slot.column.values) if value == 0]
            return done[..., running[0]] < 0.5 if running else torch.ones_like(done[..., 0], dtype=torch.bool)
        return (slot.denormalise(done[..., 0])).abs() > 0.5 * (max(abs(slot.low), abs(slot.high)) or 1.0)

    def running(self, values: Values, valid: Tensor) -> Tensor:
        """`valid`, without the steps after an episode has ended."""
        ended = self.ended(values)
        return valid if ended is None else valid & (ended.cumsum(1) == ended)

    def clamped(self, values: Values) -> Tensor:
        """[M, T, B]. True for the steps of a rollout in which the safety clamp acted."""
        acted = [clamp.acted(values[name]) for name, clamp in self.clamps.items()]
        return torch.cat(acted or [torch.zeros_like(next(iter(values.values())), dtype=torch.bool)], -1).any(-1)

    def raise_faults(self) -> None:
        """Reports a function of the user's that has given a value which is not finite since the last call."""
        for node in self.nodes.values():
            if isinstance(node, FunctionNode | LearnedNode):
                node.raise_faults()

    def expected_state(self, name: str, nodes: Mapping[str, NodeState]) -> Tensor | None:
        """What this state variable should be now, if its transition keeps an estimate of it."""
        transition = self.networks.get(f"next_{name}")
        return transition.expected_state(nodes[transition.name]) if transition else None

    def _first_value(self, name: str, rows: Rows, nodes: dict[str, NodeState]) -> Tensor:
        """A blank cell takes its transition's estimate, or else its last known value."""
        first = rows.window
        if name in self.task.stacks:
            return self.frames.first_value(name, first)
        expected = self.expected_state(name, nodes)
        if expected is None:
            return rows.held(name)[:, rows.past :]
        return torch.where(first.known[name], first.values[name], expected)

    def _clamp(self, name: str, value: Tensor) -> Tensor:
        return self.clamps[name](value) if name in self.clamps else value

    def _build(self, node: Node, experts: Mapping[str, Expert], generator: Generator) -> nn.Module:
        task, name = self.task, node.name
        if node.kind == "function":
            return FunctionNode(node, experts[name], self.scaling)
        if node.kind == "sum":
            return SumNode(node, task.base(name), self.scaling)
        if node.kind == "shift":
            return ShiftNode(node, self.frames.stackers[task.base(name)])
        structure = self.structure.nodes[name]
        setup = NodeSetup(task, name, self.scaling, self.settings, self.observed, experts.get(name))
        return KINDS[structure.kind](setup, structure, generator)
