"""Settings from their three sources: the defaults, then a file or mapping, then `name=value` overrides."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from revive.errors import ReviveError
from revive.task.durations import parse_duration
from revive.task.parsing.yaml_file import parse_yaml, read_yaml
from revive.task.settings.aliases import present_name
from revive.task.settings.shapes import Section

S = TypeVar("S", bound=Section)
Config = str | PathLike[str] | Mapping[str, Any] | None


def read_settings(
    base: S, config: Config = None, overrides: Sequence[str] | Mapping[str, Any] = (), period: float | None = None
) -> S:
    """`base` with the changes applied. Names may be nested or dotted. `period` turns durations into steps."""
    defaults = flatten(base)
    values = dict(defaults)
    origins: dict[str, str] = {}
    for where, changes in (_read_config(config), _read_overrides(overrides)):
        for typed, value in _leaves(changes):
            name = present_name(typed, defaults)
            if origins.get(name) == where and values[name] != value:
                raise ReviveError(f"{where}: {name} is set twice, to {values[name]!r} and {value!r}. Keep one.")
            if name not in defaults:
                _refuse_unknown(where, name, value, defaults)
                continue
            if isinstance(value, bool) and not isinstance(defaults[name], bool):
                raise ReviveError(f"{where}: {name} is not a switch, so it cannot be {value}.")
            values[name], origins[name] = value, where
    try:
        return type(base).model_validate(_nest(values), context={"period": period})
    except ValidationError as error:
        raise ReviveError(_explain(error.errors(), values, origins)) from None


def flatten(settings: Section) -> dict[str, Any]:
    """Each setting under its dotted name."""
    return dict(_leaves(settings.model_dump(mode="json")))


def _read_config(config: Config) -> tuple[str, Mapping[str, Any]]:
    if config is None or isinstance(config, Mapping):
        return "config", config or {}
    document = read_yaml(Path(config))
    if document is not None and not isinstance(document, Mapping):
        raise ReviveError(f"{config}: a settings file holds `name: value` lines, such as `cloning.steps: 1000`.")
    return str(config), document or {}


def _read_overrides(overrides: Sequence[str] | Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    if isinstance(overrides, Mapping):
        return "overrides", overrides
    changes = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        name, equals, text = override.partition("=")
        if not equals:
            raise ReviveError(f"--set {override}: write name=value, such as cloning.steps=1000.")
        changes[name.strip()] = parse_yaml(text, f"--set {name}")
    return "--set", changes


def _refuse_unknown(where: str, name: str, value: Any, known: Mapping[str, Any]) -> None:
    """Lets only an empty section pass, as left by commenting out all of its lines."""
    inside = [other for other in known if other.startswith(f"{name}.")]
    if inside and value not in (None, {}):
        raise ReviveError(f"{where}: {name} is a section, not a value. It holds: {', '.join(inside)}.")
    if not inside:
        raise ReviveError(f"{where}: there is no setting {name!r}. {_advice(name, list(known))}")


def _advice(name: str, known: list[str]) -> str:
    """There are too many settings to list, so at most one section's are."""
    if name.startswith("metadata."):
        return "This looks like a task file. Settings go in a file of their own."
    if near := [other for other in known if other.endswith(f".{name}")] or difflib.get_close_matches(name, known, 1):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    if beside := [other for other in known if other.startswith(f"{name.partition('.')[0]}.")]:
        return f"Choose from: {', '.join(beside)}."
    sections = dict.fromkeys(other.partition(".")[0] for other in known)
    return f"Names begin with one of: {', '.join(sections)}. docs/settings.md lists them all."


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nest(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in values.items():
        *sections, key = name.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[key] = value
    return tree


def _explain(errors: list[ErrorDetails], values: Mapping[str, Any], origins: Mapping[str, str]) -> str:
    # A misspelt key also leaves a required one missing, and is the better clue.
    first = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    place = ".".join(map(str, first["loc"]))
    name = next((name for name in values if f"{place}.".startswith(f"{name}.")), place)
    where = next((origin for changed, origin in origins.items() if f"{changed}.".startswith(f"{name}.")), "settings")
    problem = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        problem = f"{first['loc'][-1]!r} is not one of its keys"
        if ":" in str(first["loc"][-1]):
            problem += ". Put a space after the colon"
    if first["type"] == "missing":
        problem = f"it needs {first['loc'][-1]!r}"
    given = f" cannot be {values[name]!r}" if name in values else ""
    if isinstance(values.get(name), str):
        problem = problem.replace(f"{values[name]!r} is ", "it is ", 1)
        if first["type"].startswith(("less_than", "greater_than")) and parse_duration(values[name]) is not None:
            problem += ", counted in steps"
    return f"{where}: {name}{given}: {problem}." if name else f"{where}: {problem}."
