"""A task as the rest of the package sees it: checked, complete and in run order."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from revive.errors import ReviveError, suggest
from revive.task.columns import Column
from revive.task.layout import Layout
from revive.task.names import folded
from revive.task.physics import Physics

NodeKind = Literal["network", "function", "sum", "shift"]
Role = Literal["state", "action", "external", "measurement"]

STEP, TRAJECTORY = "step_node_", "traj"


@dataclass(frozen=True)
class Memory:
    """What a node keeps from earlier steps: past rows of its inputs, and a learned state."""

    lags: int = 0
    latent: int = 0


@dataclass(frozen=True)
class NodeOptions:
    loss_type: str = "nll"
    shape: dict[str, Any] = field(default_factory=dict)
    """Only those keys of `NetworkShape` that the task file sets. The settings give the rest."""
    memory: Memory | None = None
    """None leaves the choice to the settings."""
    frozen: bool = False
    """The node keeps the weights that it starts with."""
    noise: str = "auto"


@dataclass(frozen=True)
class Node:
    name: str
    inputs: tuple[str, ...]
    """In alphabetical order, which is the order in which they are joined."""
    kind: NodeKind
    """`sum` is the automatic `next_x = x + delta_x`; `shift` is the automatic `next_ts_x`."""
    function: str | None = None
    """`file.function`, for a function node."""
    options: NodeOptions = field(default_factory=NodeOptions)
    custom: str | None = None
    """`file.ClassName`, for a learned node whose network is the user's."""
    physics: Physics | None = None
    """For a learned transition whose equations are the user's."""


@dataclass(frozen=True)
class Stack:
    """`ts_x`. At row t it holds the source's rows t - delay - frames + 1 .. t - delay, oldest first."""

    name: str
    source: str
    frames: int
    delay: int
    carried: bool
    """True if `next_ts_x` makes the stack a state. Otherwise rollouts rebuild it from its source."""
    cut: bool = False
    """True if `ts_length` causes the delay."""
    feed: str | None = None
    """The stack in which frames wait out a delay of more than one row."""


@dataclass(frozen=True)
class Effect:
    """Raising one column of `cause` moves one column of `node` in the direction of `sign`, within a step."""

    cause: str
    cause_column: int
    node: str
    column: int
    sign: int
    text: str


@dataclass(frozen=True)
class Task:
    nodes: dict[str, Node]
    """In run order."""
    columns: dict[str, tuple[Column, ...]]
    """For every variable of the graph, derived ones included."""
    states: tuple[str, ...]
    """Each `x` that has a transition `next_x`."""
    externals: tuple[str, ...]
    """The variables that a rollout is given at every step."""
    stacks: dict[str, Stack]
    metric_nodes: tuple[str, ...]
    effects: tuple[Effect, ...]
    document: dict[str, Any]
    """The task file's content, fit for JSON. `parse_task` rebuilds this task from it."""
    path: Path
    data: Layout = field(default_factory=Layout)
    counters: tuple[str, ...] = ()
    """`STEP` and `TRAJECTORY`, if a node reads them. They need no data, and rollouts carry them on."""
    tunable: tuple[str, ...] = ()
    """Externals that hold one setting for a whole trajectory, and whose best value can be searched."""
    roles: dict[str, Role] = field(default_factory=dict)
    """Of every state, external and node. `next_x` and `delta_x` have the role of `x`. Whatever its role, a node is
    hidden if the logs lack it."""
    default_actions: tuple[str, ...] = ()
    """What a controller sets unless the user names something else: one variable, or none."""

    @property
    def period(self) -> float | None:
        """Seconds from one step to the next, if the task file says."""
        return self.data.period

    @property
    def own(self) -> tuple[str, ...]:
        """The variables whose columns are their own, and not those of a state or of a stack's source."""
        changes = {f"delta_{self.base(name)}" for name, node in self.nodes.items() if node.kind == "sum"}
        derived = {*self.stacks, *changes, *self.counters}
        return tuple(name for name in self.columns if self.base(name) == name and name not in derived)

    @property
    def actions(self) -> tuple[str, ...]:
        return tuple(name for name in self.own if self.roles[name] == "action")

    @property
    def measurements(self) -> tuple[str, ...]:
        """Without `done`, which ends an episode and is no reading of the plant."""
        return tuple(name for name in self.nodes if self.roles[name] == "measurement" and name != "done")

    @property
    def transitions(self) -> tuple[str, ...]:
        """Each node `next_x`, except those that only shift a stack."""
        return tuple(name for name, node in self.nodes.items() if self.base(name) != name and node.kind != "shift")

    def is_plant(self, name: str) -> bool:
        """Whether a node gives a state's next value or its change."""
        return self.roles[name] == "state"

    def upstream(self, names: Iterable[str]) -> set[str]:
        """All that these variables are computed from within a step, and the sources of any stacks among those."""
        links = {name: node.inputs for name, node in self.nodes.items()}
        return ancestors(names, links | {name: (stack.source,) for name, stack in self.stacks.items()})

    def find(self, name: str, among: Collection[str] | None = None) -> tuple[str, int]:
        """The variable and position of a column, from its short or full name, or from `variable.name`.

        A bare name means a state itself, never its `next_` node. `among` limits the search to some variables.
        """
        own = self.own
        variables = [each for each in self.columns if among is None or each in among]
        places = [(variable, at) for variable in variables for at in range(len(self.columns[variable]))]
        for spell in (str, folded):
            found = [place for place in places if spell(name) in map(spell, self._spellings(*place))]
            found = [place for place in found if place[0] in own] or found
            if len(found) == 1:
                return found[0]
            if found:
                choices = " or ".join(f"{variable}.{self.columns[variable][at].short}" for variable, at in found)
                raise ReviveError(f"Several columns are called {name!r}. Write {choices}.")
        shorts = [self.columns[variable][at].short for variable, at in places if among or variable in own]
        raise ReviveError(f"No column is called {name!r}. {suggest(name, dict.fromkeys(shorts))}")

    def _spellings(self, variable: str, position: int) -> list[str]:
        column = self.columns[variable][position]
        return [prefix + name for prefix in ("", f"{variable}.") for name in (column.short, column.name)]

    def base(self, name: str) -> str:
        """The variable whose columns and scaling `name` shares: `x` for a transition `next_x`, else itself."""
        state = name.removeprefix("next_")
        return state if state in self.states else name

    @property
    def networks(self) -> tuple[str, ...]:
        """The names of the learned nodes, in run order."""
        return tuple(name for name, node in self.nodes.items() if node.kind == "network")

    @property
    def trained(self) -> tuple[str, ...]:
        """The learned nodes that the phases train. Frozen ones stay as they start, and equations are fitted before."""
        nodes = [self.nodes[name] for name in self.networks]
        return tuple(node.name for node in nodes if not (node.options.frozen or node.physics))

    def signals(self, name: str) -> tuple[str, ...]:
        """A node's inputs, without the counters."""
        return tuple(each for each in self.nodes[name].inputs if each not in self.counters)


def ancestors(names: Iterable[str], graph: Mapping[str, Iterable[str]]) -> set[str]:
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        new = [name for name in graph.get(waiting.pop(), ()) if name not in found]
        found.update(new)
        waiting += new
    return found
