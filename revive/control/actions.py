"""Which variables a controller sets, and what it may read."""

from collections.abc import Iterable, Sequence

from revive.errors import ReviveError, suggest
from revive.task import TRAJECTORY, Reading, Task

Actions = dict[str, tuple[str, ...]]
"""The inputs of each action, in the order in which a step sets them."""
Columns = tuple[tuple[str, int], ...]
"""Each as its variable, and its position among that variable's columns."""


def choose_actions(task: Task, nodes: Sequence[str] = (), readings: Sequence[Reading] = ()) -> Actions:
    settable = settable_variables(task)
    for name in nodes:
        if name not in settable:
            if owners := [each for each in settable if name in [column.short for column in task.columns[each]]]:
                raise ReviveError(f"{name!r} is a column, and a controller sets whole variables. Name {owners[0]!r}.")
            raise ReviveError(f"{name!r} is not a variable that a controller can set. {suggest(name, settable)}")
    names = [name for name in settable if name in nodes] or list(task.default_actions)
    if not names:
        raise ReviveError(f"The graph has no controller. Name the action with --node: {', '.join(settable)}.")
    chosen = {reading.node: reading.reads for reading in readings}
    if others := [name for name in chosen if name not in names]:
        raise ReviveError(f"inputs: {others[0]!r} is not one of the optimised actions. {suggest(others[0], names)}")
    return {name: _inputs(task, name, names, chosen.get(name)) for name in names}


def also_reading(actions: Actions, externals: Iterable[str]) -> Actions:
    return {name: tuple(sorted({*inputs, *externals})) for name, inputs in actions.items()}


def settable_variables(task: Task) -> list[str]:
    """The externals, then the nodes that are not the plant's response."""
    return [*task.externals, *(name for name in task.nodes if not task.is_plant(name) and name != "done")]


def leaves(task: Task, actions: Iterable[str]) -> tuple[str, ...]:
    """The states and externals, without these."""
    return tuple(sorted({*task.states, *task.externals} - set(actions)))


def outside_inputs(actions: Actions) -> tuple[str, ...]:
    """What the actions read, apart from each other."""
    return tuple(sorted({name for inputs in actions.values() for name in inputs} - actions.keys()))


def _inputs(task: Task, name: str, actions: list[str], chosen: tuple[str, ...] | None) -> tuple[str, ...]:
    if chosen is None:
        chosen = task.nodes[name].inputs if name in task.nodes else leaves(task, actions)
        # The plant that a policy meets is none of the logged trajectories.
        chosen = tuple(read for read in chosen if read != TRAJECTORY or read not in task.counters)
    if not chosen:
        raise ReviveError(
            f"A policy for {name!r} would have nothing to read: the graph has no other state or external."
        )
    known = _known_before(task, name, actions)
    for read in chosen:
        if read not in known:
            raise ReviveError(f"inputs: {read!r} is not known when {name!r} is set. {suggest(read, sorted(known))}")
    return tuple(sorted(set(chosen)))


def _known_before(task: Task, name: str, actions: list[str]) -> set[str]:
    known = {*leaves(task, actions), *task.counters, *actions[: actions.index(name)]}
    if name in task.externals:
        return known | {key for key, stack in task.stacks.items() if stack.delay or stack.source in known - {*actions}}
    earlier = list(task.nodes)[: list(task.nodes).index(name)]
    return known.union(earlier, *(task.nodes[node].inputs for node in (*earlier, name)))
