"""Which of the task's columns a table holds, and what to say of those that it lacks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from revive.errors import ReviveError
from revive.logs.findings import Finding
from revive.logs.tables.dialects import guess_header
from revive.logs.tables.formats import reader_for
from revive.logs.tables.readers import Header, RawTable
from revive.task import Task, near_miss


def table_columns(task: Task) -> list[str]:
    names = [column.name for name in task.own for column in task.columns[name] if not column.clock]
    for name, count in Counter(names).items():
        if count > 1:
            raise ReviveError(
                f"{task.path}: {count} columns are called {name!r}, and a table's columns are matched by name. "
                "Give each the name that it has in the table."
            )
    return names


def open_table(task: Task, columns: Sequence[str], name: str, source: Any) -> RawTable:
    """Reads it in the first dialect that finds its time column. A table with no state prefers the `joined` ones."""
    reader, layout, errors, fitting = reader_for(name, source), task.data, [], []
    states = {column.name for state in task.states for column in task.columns[state]}
    for dialect in (layout.dialect, *layout.joined):
        keys = [*dialect.time, *([layout.episode] if layout.episode else [])]
        try:
            with reader.explaining_errors(dialect):
                header = guess_header(reader, dialect, [*columns, *keys])
            positions = header.positions([*columns, *keys], name)
            _check_header(name, header, positions, columns, dialect.time)
        except ReviveError as error:
            errors.append(error)
            continue
        fitting.append((header, positions, keys))
        if dialect is not layout.dialect or states & positions.keys():
            break
    if not fitting:
        raise errors[0]
    return reader.read(*fitting[-1])


def _check_header(
    source: str, header: Header, positions: dict[str, int], columns: Sequence[str], time: Sequence[str]
) -> None:
    if not positions.keys() & set(columns):
        start = ", ".join(repr(name[:40]) for name in header.names[:3]) or "an empty row"
        raise ReviveError(
            f"{source}: no row near its top holds any of the task's columns, such as {columns[0]!r}. "
            f"It starts with {start}. Check the names, and `encoding`, `separator` and `skip_rows` in the task file's "
            "`data` section."
        )
    for name in time:
        if name not in positions:
            raise ReviveError(f"{source}: there is no time column {name!r}. {_fix(name, header.names)}")


def check_supplied(task: Task, main: Sequence[RawTable], second: Sequence[RawTable]) -> tuple[list[str], list[Finding]]:
    """The variables that the tables hold. Each must have all of its columns, in every main table or in a second."""
    episode = task.data.episode
    for table in main:
        if episode and episode not in table.columns:
            raise ReviveError(f"{table.name}: there is no episode column {episode!r}. {_fix(episode, table.unused)}")
    joined = {name for table in second for name in table.columns}
    anywhere = joined.union(*(table.columns for table in main))
    supplied, findings = [], []
    for variable in task.own:
        names = [column.name for column in task.columns[variable] if not column.clock]
        if variable not in task.nodes or anywhere.intersection(names):
            supplied.append(variable)
            for table in main:
                if name := next((name for name in names if name not in table.columns and name not in joined), None):
                    raise ReviveError(f"{table.name}: there is no column {name!r}. {_fix(name, table.unused)}")
        elif variable in task.networks:
            text = (
                f"{main[0].name}: there is no column {names[0]!r}, so {variable!r} is taken to be hidden. "
                f"If it was logged: {_fix(names[0], main[0].unused)}"
            )
            findings.append(Finding("hidden", "warning", text, main[0].name, names[0]))
    return supplied, findings


def _fix(name: str, others: Sequence[str]) -> str:
    if nearest := near_miss(name, others):
        return f"If it is {nearest!r}, use one name in both the table and the task file."
    return "Add it to the table, or correct the task file."
