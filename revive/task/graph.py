"""A task as the rest of the package sees it: checked, complete and in run order."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from revive.task.columns import Column

NodeKind = Literal["network", "function", "sum", "shift"]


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


@dataclass(frozen=True)
class Stack:
    """`ts_x`. At row t it holds the source's rows t - delay - frames + 1 .. t - delay, oldest first."""

    name: str
    source: str
    frames: int
    delay: int
    carried: bool
    """True if `next_ts_x` makes the stack a state. Otherwise rollouts rebuild it from its source."""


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

    def base(self, name: str) -> str:
        """The variable whose columns and scaling `name` shares: `x` for a transition `next_x`, else itself."""
        state = name.removeprefix("next_")
        return state if state in self.states else name

    @property
    def networks(self) -> tuple[str, ...]:
        """The names of the learned nodes, in run order."""
        return tuple(name for name, node in self.nodes.items() if node.kind == "network")
