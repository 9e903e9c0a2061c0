"""A project's YAML, with the changes that its config asks for. The file itself is never touched."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from revive.compat.retired import refuse_shorthand
from revive.task import Place, Task, parse_task, read_yaml


def read_project_task(path: Path, loss_type: str | None = None) -> Task:
    """`loss_type` is for the learned nodes that name none."""
    document = read_yaml(path)
    with suppress(AttributeError, KeyError, TypeError):  # `parse_task` explains a file of another shape
        for name, keys in document["metadata"]["nodes"].items():
            if keys and keys.pop("ts_repeat", None) is not None:
                Place(path, ("metadata", "nodes", name)).warn("`ts_repeat` is ignored, as it is by REVIVE 0.9.3.")
    task = parse_task(document, path)
    for file, function in (node.function.split(".") for node in task.nodes.values() if node.function):
        refuse_shorthand(path.parent / f"{file}.py", [function], task.columns)
    if loss_type in (None, "nll"):
        return task
    settings = {
        name: {"loss_type": loss_type} | node_settings(task, name)
        for name in task.networks
        if not task.nodes[name].physics
    }
    return with_node_settings(task, settings)


def node_settings(task: Task, name: str) -> dict[str, Any]:
    return dict((task.document["metadata"].get("nodes") or {}).get(name) or {})


def with_node_settings(task: Task, settings: Mapping[str, Mapping[str, Any]]) -> Task:
    """The task, with the `nodes` entries of these nodes replaced."""
    document = deepcopy(task.document)
    document["metadata"]["nodes"] = {**(document["metadata"].get("nodes") or {}), **settings}
    return parse_task(document, task.path)
