"""Which variables each matcher sees and which nodes it trains, from the settings and the graph."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from revive.errors import ReviveError, suggest
from revive.learn.groups import find_groups
from revive.task import AdversarialSettings, MatcherGroup, Rule, Task, ancestors


@dataclass(frozen=True)
class MatcherSpec:
    sees: tuple[str, ...]
    trains: tuple[str, ...]
    """Network nodes, hidden ones included."""
    rewarded: tuple[str, ...]
    """The logged ones of those whose draws PPO rewards."""
    value_inputs: tuple[str, ...]
    rule: Rule | None


def matcher_specs(
    task: Task, observed: Collection[str], settings: AdversarialSettings, rule: Rule | None
) -> list[MatcherSpec]:
    leaves = [name for name in task.columns if name not in task.nodes]
    inputs = settings.value.inputs
    value_inputs = _chosen("adversarial.value.inputs", leaves if inputs == "auto" else inputs, observed)
    specs = []
    for group in settings.matcher.groups:
        sees = _seen(task, observed, group)
        ruled = rule is not None and set(rule.matching_nodes or sees) == set(sees)
        trains = _trained(task, observed, group, sees)
        specs.append(
            MatcherSpec(sees, trains, _rewarded(trains, observed, group), value_inputs, rule if ruled else None)
        )
    if rule is not None and not any(spec.rule for spec in specs):
        raise ReviveError(
            f"{rule.function.path}: `matching_nodes` is {list(rule.matching_nodes)}, but no matcher sees exactly "
            f"those. Leave it empty, or use one of: {', '.join(str(list(spec.sees)) for spec in specs)}."
        )
    return specs


def _seen(task: Task, observed: Collection[str], group: MatcherGroup) -> tuple[str, ...]:
    learned = [name for each in find_groups(task, observed) for name in (*each.logged, *each.hidden)]
    around = {name for node in learned for name in (node, *task.nodes[node].inputs) if name in observed}
    sees = _chosen("adversarial.matcher.groups: sees", around if group.sees == "auto" else group.sees, observed)
    if not any(column.fit for name in sees for column in task.columns[name]):
        raise ReviveError(f"The matcher of {list(sees)} sees no column, because all have `fit: false`.")
    return sees


def _trained(task: Task, observed: Collection[str], group: MatcherGroup, sees: tuple[str, ...]) -> tuple[str, ...]:
    """The named nodes and the hidden ones that feed them. Naming a computed node means the networks that feed it."""
    named = sees if group.trains == "auto" else _chosen("adversarial.matcher.groups: trains", group.trains, task.nodes)
    passes_through = {n: node.inputs for n, node in task.nodes.items() if node.kind != "network" or n not in observed}
    behind = ancestors([name for name in named if name not in task.networks], passes_through)
    behind |= ancestors(named, passes_through).difference(observed)
    hidden = {name for each in find_groups(task, observed) if set(each.logged) & {*named} for name in each.hidden}
    trains = tuple(name for name in task.trained if name in {*named, *behind, *hidden})
    if not trains:
        raise ReviveError(
            f"adversarial.matcher.groups: the matcher of {list(sees)} trains no node. "
            f"Under `trains`, name some of: {', '.join(task.trained)}."
        )
    return trains


def _rewarded(trains: tuple[str, ...], observed: Collection[str], group: MatcherGroup) -> tuple[str, ...]:
    """A rewarded `done` learns to end the episodes that look unreal (Kostrikov et al. 2019). So it must be named."""
    logged = tuple(name for name in trains if name in observed)
    return tuple(name for name in logged if name != "done" or group.trains != "auto") or logged


def _chosen(setting: str, names: Iterable[str], allowed: Collection[str]) -> tuple[str, ...]:
    chosen = tuple(sorted(set(names)))
    if not chosen:
        raise ReviveError(f"{setting} is empty. Write `auto`, or name some of: {', '.join(sorted(allowed))}.")
    for name in chosen:
        if name not in allowed:
            raise ReviveError(f"{setting} cannot hold {name!r}. {suggest(name, sorted(allowed))}")
    return chosen
