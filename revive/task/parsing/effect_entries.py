"""The `effects` section: statements such as `power lowers coil`."""

from collections.abc import Collection
from typing import Any

from revive.errors import suggest
from revive.task.graph import Effect, Task, ancestors
from revive.task.parsing.place import Place
from revive.task.wiring import same_step_inputs

_SIGNS = {"raises": 1, "lowers": -1}
_EXAMPLE = "power lowers coil"

_Labels = dict[str, list[tuple[str, int]]]


def parse_effects(statements: list[Any], task: Task, declared: Collection[str], place: Place) -> tuple[Effect, ...]:
    labels = _labels(task, declared)
    effects: dict[tuple[str, int, str, int], Effect] = {}
    for number, statement in enumerate(statements, start=1):
        here = place / f"entry {number}"
        effect = _parse_effect(statement, task, labels, here)
        _check_path(effect, task, here)
        earlier = effects.setdefault((effect.cause, effect.cause_column, effect.node, effect.column), effect)
        if earlier is not effect:
            raise here.error(f"{effect.text!r} is about the same two columns as {earlier.text!r}. Keep one of them.")
    return tuple(effects.values())


def _labels(task: Task, declared: Collection[str]) -> _Labels:
    """Maps each way to name a column to the columns it matches. A derived variable's needs `variable.column`."""
    labels: _Labels = {}
    for variable, columns in task.columns.items():
        is_own = variable in declared and task.base(variable) == variable and variable not in task.stacks
        for index, column in enumerate(columns):
            for name in dict.fromkeys([" ".join(column.name.split()), column.short]):
                for label in [f"{variable}.{name}", *([name] if is_own else [])]:
                    labels.setdefault(label, []).append((variable, index))
    return labels


def _parse_effect(statement: Any, task: Task, labels: _Labels, place: Place) -> Effect:
    words = statement.split() if isinstance(statement, str) else []
    verbs = [at for at in range(1, len(words) - 1) if words[at] in _SIGNS]
    if len(verbs) != 1:
        raise place.expected(f"two columns with one `raises` or `lowers` between them, as in `{_EXAMPLE}`", statement)
    (at,) = verbs
    cause, cause_column = _find_column(" ".join(words[:at]), task, labels, place)
    if task.columns[cause][cause_column].wraps:
        raise place.error(
            f"{' '.join(words[:at])!r} wraps, so more of it cannot always act one way. Remove the effect."
        )
    target, column = _find_column(" ".join(words[at + 1 :]), task, labels, place)
    node = f"next_{target}" if target in task.states else target
    return Effect(cause, cause_column, node, column, _SIGNS[words[at]], " ".join(words))


def _find_column(label: str, task: Task, labels: _Labels, place: Place) -> tuple[str, int]:
    if label not in labels:
        raise place.error(f"no column is called {label!r}. {suggest(label, labels)}")
    (variable, index), *others = labels[label]
    if any(other == variable for other, _ in others):
        raise place.error(f"{variable!r} has several columns called {label!r}. Give them different names.")
    if others:
        spellings = " or ".join(f"`{owner}.{task.columns[owner][at].name}`" for owner, at in labels[label])
        raise place.error(f"several columns are called {label!r}. Write {spellings}.")
    if task.columns[variable][index].kind == "category":
        raise place.error(f"{label!r} is a category, which has no up or down. Make it discrete, or remove the effect.")
    return variable, index


def _check_path(effect: Effect, task: Task, place: Place) -> None:
    if effect.node not in task.nodes:
        raise place.error(f"in {effect.text!r}, {effect.node!r} is given, not computed. The cause goes on the left.")
    graph = same_step_inputs({name: node.inputs for name, node in task.nodes.items()}, task.stacks)
    upstream = ancestors([effect.node], graph)
    if effect.cause not in upstream:
        raise place.error(
            f"{effect.text!r} cannot hold, because {effect.node!r} does not depend on {effect.cause!r} within a step. "
            "Add that input to the graph, or remove the effect."
        )
    if effect.cause not in ancestors((upstream | {effect.node}).intersection(task.networks), graph):
        raise place.error(
            f"{effect.text!r} cannot affect training, because no learned node lies between {effect.cause!r} "
            f"and {effect.node!r}. Remove the effect."
        )
