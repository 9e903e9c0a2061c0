"""Which of the task's columns a table holds, and what to say of those that it lacks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from revive.errors import ReviveError
from revive.logs.findings import Finding
from revive.logs.tables.dialects import guess_header
from revive.logs.tables.formats import reader_for
from revive.logs.tables.readers import Header, RawTable
from revive.logs.tables.shapes import SplitTable, split_long, split_wide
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
    dialects = [layout.dialect, *layout.joined]
    # A task for long tables reads ordinary ones too.
    for dialect in (*dialects, *(replace(each, tag=None, value=()) for each in dialects if each.tag)):
        long = [key for key in (dialect.tag, *dialect.value) if key]
        keys = [*dialect.time, *([layout.episode] if layout.episode else []), *long]
        optional = [*layout.quality.values(), *(each for time in layout.times.values() for each in time)]
        wanted = list(dict.fromkeys([*([] if long else columns), *keys, *optional]))
        try:
            with reader.explaining_errors(dialect):
                header = guess_header(reader, dialect, wanted)
            positions = header.positions(wanted, name)
            _check_header(name, header, positions, columns)
        except ReviveError as error:
            errors.append(error)
            continue
        fitting.append((header, positions, [key for key in (*keys, *optional) if key not in dialect.value]))
        if dialect is not layout.dialect or long or states & positions.keys():
            break
    if not fitting:
        raise errors[0]
    return reader.read(*fitting[-1])


def split_table(task: Task, columns: Sequence[str], table: RawTable) -> SplitTable:
    if table.dialect.tag:
        return split_long(
            table, lambda tags: Header(table.dialect, tags, 0, []).positions(columns, table.name), task.data
        )
    return split_wide(table, [name for name in columns if name in table.columns], task.data, task.data.resamples)


def _check_header(source: str, header: Header, positions: dict[str, int], columns: Sequence[str]) -> None:
    dialect = header.dialect
    for key, name in (("tag", dialect.tag), *(("value", name) for name in dialect.value)):
        if name and name not in positions:
            raise ReviveError(f"{source}: there is no {key} column {name!r}. {_fix(name, header.names)}")
    if not dialect.tag and not positions.keys() & set(columns):
        start = ", ".join(repr(name[:40]) for name in header.names[:3]) or "an empty row"
        raise ReviveError(
            f"{source}: no row near its top holds any of the task's columns, such as {columns[0]!r}. "
            f"It starts with {start}. Check the names, and `encoding`, `separator` and `skip_rows` in the task file's "
            "`data` section. A table with a row for each reading needs `tag` and `value` there."
        )
    for name in dialect.time:
        if name not in positions:
            raise ReviveError(f"{source}: there is no time column {name!r}. {_fix(name, header.names)}")


def check_supplied(task: Task, main: Sequence[RawTable], second: Sequence[RawTable]) -> tuple[list[str], list[Finding]]:
    """The variables that the tables hold. Each must have all of its columns, in every main table or in a second.

    Where readings are resampled, any one table will do: a tag that did not change is absent from that day's file.
    """
    episode = task.data.episode
    for table in main:
        if episode and episode not in table.columns:
            raise ReviveError(f"{table.name}: there is no episode column {episode!r}. {_fix(episode, table.unused)}")
    joined = {name for table in second for name in table.columns}
    anywhere = joined.union(*(table.columns for table in main))
    if task.data.resamples:
        joined = anywhere
    supplied, findings = [], [*_absent_quality(task, main, second)]
    for variable in task.own:
        names = [column.name for column in task.columns[variable] if not column.clock]
        if variable not in task.nodes or anywhere.intersection(names):
            supplied.append(variable)
            for table in main:
                if name := next((name for name in names if name not in table.columns and name not in joined), None):
                    kind = "tag" if table.dialect.tag else "column"
                    raise ReviveError(f"{table.name}: there is no {kind} {name!r}. {_fix(name, table.unused)}")
        elif variable in task.networks:
            text = (
                f"{main[0].name}: there is no column {names[0]!r}, so {variable!r} is taken to be hidden. "
                f"If it was logged: {_fix(names[0], main[0].unused)}"
            )
            findings.append(Finding("hidden", "warning", text, main[0].name, names[0]))
    return supplied, findings


def _absent_quality(task: Task, main: Sequence[RawTable], second: Sequence[RawTable]) -> Iterator[Finding]:
    for table in (*main, *second):
        names = [name for name in table.columns if name in task.data.quality] + ["*"] * (table in main)
        for quality in dict.fromkeys(task.data.quality.get(name) for name in names):
            if quality and quality not in table.columns:
                text = f"{table.name}: there is no quality column {quality!r}, so all its readings count as good."
                yield Finding("no_quality", "warning", text, table.name)


def _fix(name: str, others: Sequence[str]) -> str:
    if nearest := near_miss(name, others):
        return f"If it is {nearest!r}, use one name in both the table and the task file."
    return "Add it to the table, or correct the task file."
