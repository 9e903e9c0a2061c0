"""The `physics` section."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from revive.task.graph import Task
from revive.task.parsing.node_entries import NETWORK_KEYS, FunctionReference, NodeEntry
from revive.task.parsing.place import Place
from revive.task.parsing.schema import Entry, Flag, Name, Number, mapping_like
from revive.task.physics import Physics, Quantity

MAX_STATES, MAX_PARAMETERS = 16, 64


class HiddenEntry(Entry, title="a hidden state"):
    start: Number
    """Give a first guess, such as `start: 20`."""
    min: Number = -math.inf
    max: Number = math.inf
    unit: Name = ""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"`min` is {self.min:g}, which is not below `max`, {self.max:g}.")
        if not self.min <= self.start <= self.max:
            raise ValueError(f"`start` is {self.start:g}, which is outside its range, {self.min:g} to {self.max:g}.")
        return self


class ParameterEntry(HiddenEntry, title="a parameter"):
    fixed: Flag = False


class PhysicsEntry(Entry, title="a node's physics"):
    rates: FunctionReference
    """It names the function that gives the rates of change, such as `rates: tank.rates` for rates() in tank.py."""
    hidden: Annotated[dict[Name, Any], mapping_like("speed: {start: 0, unit: m/s}")] = Field(default_factory=dict)
    parameters: Annotated[dict[Name, Any], mapping_like("mass: {start: 50, min: 1, unit: kg}")] = Field(
        default_factory=dict
    )
    residual: Flag = True


def with_physics(task: Task, section: Mapping[str, Any], settings: Mapping[str, NodeEntry], place: Place) -> Task:
    """`place` is that of `metadata`."""
    nodes, owners = dict(task.nodes), dict[str, str]()
    for name, keys in section.items():
        here = place / "physics" / (place / "physics").choice(name, task.nodes, "a node of the graph")
        entry = here.check(PhysicsEntry, keys)
        hidden = _quantities(HiddenEntry, entry.hidden, here / "hidden")
        physics = Physics(
            entry.rates, hidden, _quantities(ParameterEntry, entry.parameters, here / "parameters"), entry.residual
        )
        _check_node(task, name, here)
        _check_settings(settings.get(name, NodeEntry()), place / "nodes" / name)
        _check_names(task, name, physics, here)
        for parameter in physics.parameters:
            if (owner := owners.setdefault(parameter.name, name)) != name:
                raise (here / "parameters").error(
                    f"{owner!r} has a parameter {parameter.name!r} too, and each node is fitted alone. Rename one, or "
                    "put the columns of both nodes in one state."
                )
        nodes[name] = replace(nodes[name], physics=physics)
    return replace(task, nodes=nodes)


def _quantities(kind: type[HiddenEntry], section: Mapping[str, Any], place: Place) -> tuple[Quantity, ...]:
    found = []
    for name, keys in section.items():
        entry = (place / name).check(kind, (place / name).mapping(keys, "{start: 20}"))
        found.append(Quantity(name, entry.start, entry.min, entry.max, entry.unit, getattr(entry, "fixed", False)))
    return tuple(found)


def _check_node(task: Task, name: str, place: Place) -> None:
    node, state = task.nodes[name], task.base(name)
    if state == name or state in task.stacks:
        raise place.error(f"equations give a state's next value, so they belong to a node `next_x`. {name!r} is none.")
    if node.kind == "sum":
        raise place.error(f"{name!r} is the sum of {state!r} and its change. Let it read the plant's inputs instead.")
    if state not in node.inputs:
        raise place.error(f"the equations move {state!r} on, so add it to the inputs of {name!r} under `graph`.")
    if task.period is None:
        raise place.error(
            "rates are changes a second, so the task needs its `period`: the time from one row to the next. "
            "Under `metadata`, add `data: {period: 10s}`."
        )
    for column in task.columns[name]:
        if column.kind != "continuous":
            raise place.error(f"{column.name!r} is {column.kind}, so it has no rate. Move it to another state.")


def _check_settings(entry: NodeEntry, place: Place) -> None:
    for key in (*NETWORK_KEYS, "freeze", "step_input", "traj_id"):
        if key in entry.model_fields_set:
            raise place.error(f"`{key}` is for a network, and this node has `physics`. Remove it.")


def _check_names(task: Task, name: str, physics: Physics, place: Place) -> None:
    if (states := len(task.columns[name]) + len(physics.hidden)) > MAX_STATES:
        raise place.error(f"it has {states} columns and hidden states, which passes the limit of {MAX_STATES}.")
    if len(physics.parameters) > MAX_PARAMETERS:
        raise place.error(f"it has {len(physics.parameters)} parameters, which passes the limit of {MAX_PARAMETERS}.")
    columns = [column for variable in task.nodes[name].inputs for column in task.columns[variable]]
    for hidden in physics.hidden:
        if any(hidden.name in (column.name, column.short) for column in columns):
            raise (place / "hidden").error(f"{hidden.name!r} is a column too. Rename it, or remove it here.")
