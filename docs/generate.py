"""Writes settings.md, and the keys in from-revive.md, from their own definitions. `make docs` runs it."""

import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from revive.compat.config.keys import SECTIONS, Key
from revive.task.settings.aliases import former_names
from revive.task.settings.control import ControlSettings
from revive.task.settings.learning import Settings
from revive.task.settings.shapes import LeastSteps, Section, Steps

PAGE = Path(__file__).with_name("settings.md")
MOVING_PAGE = PAGE.with_name("from-revive.md")
KEYS_MARK = "<!-- From here on, `make docs` writes this page from revive/compat/config/keys.py. -->\n"
COMMANDS: dict[str, Section] = {"revive train": Settings(), "revive optimize": ControlSettings()}
INTRODUCTION = """\
<!-- Written by `make docs` from the settings' definitions in revive/task/settings/. Edit those, not this page. -->
# Settings

A setting comes from its default, then a `--config` file, then `--set`; the later one wins. In Python these are
`config`, a file or a dict, and `overrides`. Names may be nested or dotted, and an unknown name is an error.

```yaml
cloning: {steps: 1000}
adversarial.rounds: 0
```

```sh
revive train task.yaml --data logs.npz --out run --config settings.yaml --set cloning.steps=2000 transition.width=64
```

Where the table allows a duration, `free_run.horizon=6h` stands for that many steps of the task's
[`period`](tables.md). It must be a whole number of steps, unless the table says that it is rounded up.
The run stores the steps.

One node's network, loss and memory are set in the [task file](task-file.md#node-settings).
"""
_KINDS = {bool: "`true`, `false`", int: "integer", float: "number", str: "text", NoneType: "`null`"}
_DURATIONS = {get_args(Steps)[1]: "steps or duration", get_args(LeastSteps)[1]: "steps or duration (rounded up)"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤", "min_length": "length ≥", "max_length": "length ≤"}


def page() -> str:
    blocks = [INTRODUCTION.rstrip()]
    for command, settings in COMMANDS.items():
        blocks += [f"## `{command}`", *_tables(settings, "")]
    return "\n\n".join(blocks) + "\n"


def moving_page() -> str:
    blocks = [MOVING_PAGE.read_text(encoding="utf-8").partition(KEYS_MARK)[0] + KEYS_MARK.rstrip()]
    header = ["| Key | Short flag | REVIVE's default | Sets | Note |", "|---|---|---|---|---|"]
    for section, keys in SECTIONS.items():
        blocks += [f"### `{section}`", "\n".join(header + [_key_row(key) for key in keys.values()])]
    return "\n\n".join(blocks) + "\n"


def _key_row(key: Key) -> str:
    default = key.default[0] if isinstance(key.default, list) else key.default
    sets = ", ".join(f"`{name}`" for name in key.settings.split())
    sets = {"nobody": "nothing", "server": ""}.get(key.reader, f"{key.reader}: {sets}")
    notes = " ".join(filter(None, [key.note, "Counts even at its default." * key.literal]))
    shown = "" if key.reader == "nobody" and default is None else _as_yaml(default)
    return f"| `{key.name}` | {key.short and f'`-{key.short}`'} | {shown} | {sets} | {notes} |"


def _tables(section: Section, prefix: str) -> list[str]:
    """The section's own table, then those of the sections inside it."""
    rows, inner, defaults = [], [], section.model_dump(mode="json")
    for key, field in type(section).model_fields.items():
        name, value = prefix + key, getattr(section, key)
        if isinstance(value, Section):
            inner += [f"### `{name}`", *filter(None, [field.description]), *_tables(value, f"{name}.")]
            continue
        rows.append(_row(name, defaults[key], field))
        for entry in filter(_is_section, get_args(field.annotation)):
            rows += [_row(f"{name}[].{part}", each.default, each) for part, each in entry.model_fields.items()]
    header = ["| Name | Default | Allowed | Meaning |", "|---|---|---|---|"]
    return (["\n".join(header + rows)] if rows else []) + inner


def _row(name: str, default: Any, field: FieldInfo) -> str:
    shown = "required" if default is PydanticUndefined else _as_yaml(default)
    meaning = " ".join((field.description or "").split()).replace("|", r"\|")
    meaning += "".join(f" Also `{former}`." for former in former_names(name))
    return f"| `{name}` | {shown} | {_allowed(field)} | {meaning} |"


def _allowed(field: FieldInfo) -> str:
    limits = [(sign, getattr(rule, key, None)) for key, sign in _BOUNDS.items() for rule in field.metadata]
    bounds = " and ".join(f"{sign} {limit:,}" for sign, limit in limits if limit is not None)
    kind = _kind(Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation)
    return kind + (f"; {bounds}" if bounds else "")


def _kind(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((text for mark, text in _DURATIONS.items() if mark in arguments), None) or _kind(arguments[0])
    if origin is Literal:
        return ", ".join(map(_as_yaml, arguments))
    if origin in (Union, UnionType):
        return " or ".join(map(_kind, arguments))
    if origin is tuple:
        return "list of names" if arguments[0] is str else "list"
    return "mapping" if origin is dict or _is_section(annotation) else _KINDS[annotation]


def _is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def _as_yaml(value: Any) -> str:
    return "`" + json.dumps(value).replace('"', "") + "`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    MOVING_PAGE.write_text(moving_page(), encoding="utf-8")
