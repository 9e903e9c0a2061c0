"""Externals that no node reads, such as a price that only a reward needs."""

from collections.abc import Collection
from dataclasses import replace

from revive.task.columns import Column
from revive.task.graph import Task
from revive.task.parsing.column_entries import parse_columns
from revive.task.parsing.place import Place


def spare_columns(task: Task) -> dict[str, tuple[Column, ...]]:
    """The variables that the task file declares, and that its graph does not use."""
    declared = parse_columns(task.document["metadata"]["columns"], Place(task.path, ("metadata", "columns")))
    return {name: columns for name, columns in declared.items() if name not in task.columns}


def with_externals(task: Task, names: Collection[str]) -> Task:
    """A name that the task file does not declare is one continuous column."""
    if not (names := [name for name in names if name not in task.columns]):
        return task
    spare = spare_columns(task)
    added = {name: spare.get(name, (Column(name, "continuous"),)) for name in names}
    externals, roles = tuple(sorted({*task.externals, *added})), task.roles | dict.fromkeys(added, "external")
    return replace(task, columns=task.columns | added, externals=externals, roles=roles)  # type: ignore[arg-type]
