"""From a task file to a checked `Task`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel

from revive.errors import suggest
from revive.task.column_keys import with_column_keys
from revive.task.columns import Column
from revive.task.graph import STEP, TRAJECTORY, Memory, Node, Stack, Task
from revive.task.layout import parse_layout
from revive.task.parsing.column_entries import COLUMN_EXAMPLE, complete_columns, parse_columns
from revive.task.parsing.effect_entries import parse_effects
from revive.task.parsing.node_entries import (
    NETWORK_KEYS,
    ClassReference,
    ExpertEntry,
    NodeEntry,
    parse_node_entries,
    parse_roles,
)
from revive.task.parsing.physics_entries import with_physics
from revive.task.parsing.place import Place
from revive.task.parsing.schema import Name, list_like, mapping_like
from revive.task.parsing.yaml_file import read_yaml
from revive.task.roles import with_roles
from revive.task.wiring import Inputs, all_inputs, check_graph, find_stacks, find_states, node_kind, run_order

_Inputs = Annotated[list[Name], list_like("[state, action]")]
_Expert = Annotated[ExpertEntry, mapping_like("{node_function: tariff.gas_bill}")]
_Settings = Annotated[dict[str, Any], mapping_like("{loss_type: mse}")]
_Physics = Annotated[dict[str, Any], mapping_like("{rates: tank.rates}")]


class Metadata(BaseModel, use_attribute_docstrings=True):
    """The sections of a task file. As in REVIVE, other keys are ignored."""

    graph: Annotated[dict[Name, _Inputs], mapping_like("next_state: [state, action]")]
    """It lists each node's inputs, and is indented one level below `metadata:`."""
    columns: Annotated[list[Any], list_like(COLUMN_EXAMPLE)]
    """It lists each variable's columns, and is indented one level below `metadata:`."""
    nodes: Annotated[dict[str, _Settings], mapping_like("next_state: {loss_type: mse}")] = {}
    expert_functions: Annotated[dict[str, _Expert], mapping_like("bill: {node_function: tariff.gas_bill}")] = {}
    custom_nodes: Annotated[dict[str, ClassReference], mapping_like("burner: networks.Burner")] = {}
    physics: Annotated[dict[str, _Physics], mapping_like("next_state: {rates: tank.rates}")] = {}
    metric_nodes: Annotated[list[Name], list_like("[next_state]")] | None = None
    effects: Annotated[list[Any], list_like("[power lowers coil]")] = []
    tunable: Annotated[list[Name], list_like("[gains]")] = []
    data: Any = None


def read_task(path: str | Path) -> Task:
    return parse_task(read_yaml(path), path)


def parse_task(document: Any, path: str | Path) -> Task:
    """`path` names the file in messages, and expert functions are looked up beside it."""
    # The task keeps a copy of its own, in exactly the form that a stored run gives back.
    document = json.loads(json.dumps(document))
    metadata = _metadata(document, Place(Path(path)))
    place = Place(Path(path), ("metadata",))
    graph = check_graph(metadata.graph, place / "graph")
    declared = parse_columns(metadata.columns, place / "columns")
    settings = parse_node_entries(metadata.nodes, graph, place / "nodes")
    frames = {name: entry.ts for name, entry in settings.items() if entry.ts > 1}
    lengths = {name: entry.ts_length for name, entry in settings.items() if 0 < entry.ts_length < entry.ts}
    stacks = find_stacks(graph, frames, lengths, place / "nodes")
    states = find_states(graph, declared, place / "graph")
    nodes = _nodes(graph, stacks, settings, metadata, place)
    _check_settings(settings, nodes, {*graph, *all_inputs(graph), *declared}, place / "nodes")
    columns = complete_columns(declared, nodes, stacks, states, place / "columns")
    for source in frames:
        if f"ts_{source}" not in stacks:
            (place / "nodes" / source).warn(f"`ts` is ignored, because no node has 'ts_{source}' among its inputs.")
    task = Task(
        nodes=nodes,
        columns=columns,
        states=states,
        externals=tuple(sorted(columns.keys() - {*nodes, *states, *stacks})),
        stacks=stacks,
        metric_nodes=_metric_nodes(metadata.metric_nodes, nodes, place / "metric_nodes"),
        effects=(),
        document=document,
        path=Path(path),
        data=parse_layout(metadata.data, place / "data"),
    )
    task = with_roles(task, parse_roles(settings, task, place / "nodes"))
    task = with_column_keys(task, place / "data")
    task = replace(task, tunable=_tunable(metadata.tunable, task, place / "tunable"))
    _check_clocks(task, declared, place / "columns")
    task = with_physics(task, metadata.physics, settings, place)
    if not (task.trained or metadata.physics):
        raise (place / "nodes").error("every learned node is frozen, so there is nothing to train. Remove a `freeze`.")
    task = replace(task, effects=parse_effects(metadata.effects, task, declared, place / "effects"))
    return _with_counters(task, settings, place / "nodes")


def _with_counters(task: Task, settings: dict[str, NodeEntry], place: Place) -> Task:
    """Adds the step or trajectory number to the inputs of each node that asks for it."""
    nodes, columns = dict(task.nodes), dict(task.columns)
    for name, entry in settings.items():
        if str(entry.traj_id).lower() == "false":
            (place / name / "traj_id").warn("the key counts whatever its value. To switch it off, remove it.")
        for counter, is_read in ((STEP, entry.step_input), (TRAJECTORY, "traj_id" in entry.model_fields_set)):
            if not is_read:
                continue
            if name not in task.networks:
                raise (place / name).error(
                    f"only a learned node can read {counter!r}, and {name!r} is not one. "
                    f"Move the setting to one of: {', '.join(task.networks)}."
                )
            if counter in task.columns:
                raise (place / name).error(f"this adds the input {counter!r}, which the graph already has. Rename it.")
            nodes[name] = replace(nodes[name], inputs=tuple(sorted((*nodes[name].inputs, counter))))
            columns[counter] = (Column(counter, "continuous"),)
    counters = tuple(sorted(columns.keys() - task.columns.keys()))
    return replace(task, nodes=nodes, columns=dict(sorted(columns.items())), counters=counters)


def _tunable(listed: list[str], task: Task, place: Place) -> tuple[str, ...]:
    names = {place.choice(name, task.externals, "an external") for name in listed}
    for name in sorted(names):
        for column in task.columns[name]:
            if column.kind != "category" and None in (column.low, column.high):
                raise place.error(f"column {column.name!r} of {name!r} needs `min` and `max`: the range to search.")
    return tuple(sorted(names))


def _check_clocks(task: Task, declared: dict[str, tuple[Column, ...]], place: Place) -> None:
    for variable in task.own:
        for column in task.columns[variable]:
            if column.clock and (variable not in task.externals or not task.data.dialect.time):
                raise (place / column.name).error("`clock` is for an external, and needs `time` in the `data` section.")
            if column.clock == "holiday" and not task.data.holidays:
                raise (place / column.name).error("list the dates in the `data` section, as `holidays: [2024-12-25]`.")
    kinds = {column.clock for columns in declared.values() for column in columns}  # a reward may read any
    if task.data.holidays and not kinds & {"holiday", "workday"}:
        place.warn(
            "no column reads the `holidays`. Add an external's column with `clock: workday` or `clock: holiday`."
        )


def _metadata(document: Any, place: Place) -> Metadata:
    document = place.mapping(document, "metadata: {graph: ..., columns: ...}")
    for key in Metadata.model_fields:
        if key in document:
            raise place.error(f"`{key}` belongs under `metadata:`. Indent it below that line.")
    if "metadata" not in document:
        raise place.error("`metadata` is missing. A task file starts with `metadata:`, above `graph` and `columns`.")
    place /= "metadata"
    sections = place.mapping(document["metadata"], "graph: {next_state: [state, action]}")
    place.warn_of_near_misses(sections, Metadata.model_fields)
    return place.check(Metadata, sections)


def _nodes(
    graph: Inputs, stacks: dict[str, Stack], settings: dict[str, NodeEntry], metadata: Metadata, place: Place
) -> dict[str, Node]:
    nodes = {}
    for name in run_order(graph, stacks, place / "graph"):
        options = settings.get(name, NodeEntry()).options()
        nodes[name] = Node(name, graph[name], node_kind(name, graph[name], stacks), options=options)
    for name, expert in metadata.expert_functions.items():
        (place / "expert_functions").choice(name, graph, "a node of the graph")
        nodes[name] = replace(nodes[name], kind="function", function=expert.node_function)
    if twice := metadata.physics.keys() & {*metadata.expert_functions, *metadata.custom_nodes}:
        raise (place / "physics").error(f"{min(twice)!r} has an expert function or a custom node too. Remove one.")
    for name, reference in metadata.custom_nodes.items():
        here = place / "custom_nodes" / (place / "custom_nodes").choice(name, graph, "a node of the graph")
        if nodes[name].kind == "function":
            raise here.error(f"{name!r} has an expert function too. Remove one of the two.")
        if nodes[name].options.memory not in (None, Memory()):
            raise here.error("a custom node has no `memory`. Remove that, and let it read a `ts` stack.")
        nodes[name] = replace(nodes[name], kind="network", custom=reference)
    for name in [*metadata.custom_nodes, *metadata.physics]:
        if name in nodes and nodes[name].options.noise != "auto":
            raise (place / "nodes" / name).error("a custom node or `physics` cannot have a denoiser. Remove `noise`.")
    return nodes


def _check_settings(settings: dict[str, NodeEntry], nodes: dict[str, Node], variables: set[str], place: Place) -> None:
    networks = dict.fromkeys(name for name, node in nodes.items() if node.kind == "network")
    for name, entry in settings.items():
        if name not in variables:
            raise place.error(f"{name!r} is not a variable of the graph. {suggest(name, sorted(variables))}")
        misplaced = [key for key in NETWORK_KEYS if key in entry.model_fields_set]
        if misplaced and name not in networks:
            raise (place / name).error(
                f"`{misplaced[0]}` is for learned nodes, and {name!r} is not one. "
                f"Remove it, or move it to a learned node: {', '.join(networks) or 'there is none'}."
            )


def _metric_nodes(listed: list[str] | None, nodes: dict[str, Node], place: Place) -> tuple[str, ...]:
    chosen = set(nodes) if listed is None else {place.choice(name, nodes, "a node of the graph") for name in listed}
    kept = tuple(name for name, node in nodes.items() if name in chosen and node.kind in ("network", "sum"))
    if not any(node.kind == "network" for node in nodes.values()):
        raise Place(place.path).error("no node is learned, so there is nothing to train. Leave one without a function.")
    if not kept:
        raise place.error("no learned node is listed, and computed ones do not count. Add one, or remove the section.")
    return kept
