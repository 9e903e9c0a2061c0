"""From tables to logs: each is opened, its columns are matched by name, and their values are put onto rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from revive.errors import ReviveError
from revive.logs.calendar import clock_column
from revive.logs.findings import Finding
from revive.logs.logs import Logs
from revive.logs.recording import narrowed
from revive.logs.tables.columns import check_supplied, open_table, split_table, table_columns
from revive.logs.tables.logged_rows import LoggedRows
from revive.logs.tables.resampled.rows import ResampledRows
from revive.logs.tables.shapes import SplitTable
from revive.task import Task


def read_tables(task: Task, sources: Sequence[tuple[str, Any]], lenient: bool = False) -> Logs:
    """The variables that the tables supply. Each source is a name, and a path or a pandas frame."""
    columns = table_columns(task)
    files = [split_table(task, columns, open_table(task, columns, *source)) for source in sources]
    for table in (table for file in files for table in file.tables):
        table.lenient = lenient
    main, second = _main_and_second(task, files)
    variables, unlogged = check_supplied(task, [each.raw for each in main], [each.raw for each in second])
    files = [file for file in files if file.parts]
    if len({file.dated for file in files}) > 1:
        dated, elapsed = (next(each.name for each in files if each.dated == kind) for kind in (True, False))
        raise ReviveError(f"{dated} has dates, but {elapsed} has none. Give all tables the same kind of time.")
    rows: LoggedRows | ResampledRows
    if task.data.resamples:
        rows = ResampledRows(task, files)
    else:
        rows = LoggedRows(task, [each.tables[0] for each in main], [each.tables[0] for each in second])
    logs = rows.logs({name: _variable(task, name, rows, main[0]) for name in variables})
    ordered = [*(sorted(main, key=lambda file: file.start) if main[0].dated else main), *second]
    found = (finding for file in ordered for finding in file.raw.findings)
    findings = (*_mixed_clocks(task, files), *unlogged, *found, *logs.findings)
    absolute = any(True in table.clocks for file in files for table in file.tables)
    return replace(logs, findings=tuple(dict.fromkeys(findings)), absolute=absolute)


def _main_and_second(task: Task, files: list[SplitTable]) -> tuple[list[SplitTable], list[SplitTable]]:
    """Main tables hold the first state and define the rows. Second tables share no column with them."""
    variables = [name for name in (*task.states, *task.own) if name in task.own]
    names = [column.name for name in variables for column in task.columns[name]]
    anchor = next((name for name in names if any(name in file.parts for file in files)), None)
    if anchor is None:
        raise ReviveError(
            f"{files[0].name}: it has no reading of any of the task's columns, such as {names[0]!r}. "
            f"It has {', '.join(map(repr, files[0].raw.unused[:5])) or 'no others'}. Check the names."
        )
    leading = {name for file in files if anchor in file.parts for name in file.parts}
    second = [file for file in files if not leading & file.parts.keys()]
    if second and not task.data.dialect.time:
        raise ReviveError(
            f"{second[0].name}: it lacks {anchor!r}, and can be joined to the other tables only by time. "
            "Name the time column as `time` in the task file's `data` section."
        )
    return [file for file in files if file not in second], second


def _variable(task: Task, name: str, rows: LoggedRows | ResampledRows, first: SplitTable) -> np.ndarray:
    columns = task.columns[name]
    array = np.empty((len(rows.stamps), len(columns)), order="F")
    for position, column in enumerate(columns):
        if not column.clock:
            array[:, position] = rows.column(column)
        elif first.dated:
            array[:, position] = clock_column(column.clock, rows.stamps, task.data.zone, task.data.holidays)
        else:
            raise ReviveError(
                f"{first.name}: its time column holds elapsed time, but {column.name!r} needs the date and the time "
                "of day. Export dates, or remove that column from the task."
            )
    return np.ascontiguousarray(narrowed(array))


def mixed_clocks(files: Sequence[SplitTable]) -> str | None:
    """Says so if some dates have an offset and others do not. Only the plant's zone can then relate them."""
    names = {kind: file.name for file in reversed(files) for table in file.tables for kind in table.clocks}
    if len(names) < 2:
        return None
    if names[True] == names[False]:
        return f"{names[True]}: some stamps have a UTC offset, and others have none."
    return f"{names[False]}: its stamps have no UTC offset, while those of {names[True]} have one or are Unix time."


def _mixed_clocks(task: Task, files: Sequence[SplitTable]) -> Iterator[Finding]:
    if task.data.zone is None and (problem := mixed_clocks(files)):
        text = (
            f"{problem} Those without are taken as UTC, and so are hours off if they are local time. Give the plant's "
            "time zone as `zone` in the task file's `data` section, such as `zone: Europe/Berlin` or `zone: UTC`."
        )
        yield Finding("zone", "warning", text)
