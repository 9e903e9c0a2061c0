"""What a what-if changes: columns that are held, and a schedule in a CSV file."""

import csv
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from loguru import logger

from revive.control.actions import settable_variables
from revive.control.columns import find_column
from revive.control.units import spacing_of
from revive.dataset import Slot
from revive.errors import ReviveError, read_at_most
from revive.logs.allowed_values import category_index, nearest_on_grid
from revive.logs.clock import to_steps
from revive.logs.tables.cells import parse_numbers
from revive.logs.tables.csv_files import CsvReader
from revive.logs.tables.dialects import guess_decimal, guess_header
from revive.logs.tables.readers import Header
from revive.model import Simulator
from revive.task import Dialect, Task, folded

MAX_SCHEDULE_BYTES = 2_000_000

Place = tuple[str, int]
"""A variable, and a column's position in it."""
_Rows = dict[int, dict[int, str]]
"""The cells that are not empty, by line and by position on the line."""


def read_holds(simulator: Simulator, holds: Sequence[str] | Mapping[str, float | str]) -> dict[Place, float]:
    pairs = holds.items() if isinstance(holds, Mapping) else map(_split, [holds] if isinstance(holds, str) else holds)
    held: dict[Place, float] = {}
    for name, text in pairs:
        place = _place(simulator, name, "--hold")
        if place in held:
            raise ReviveError(f"--hold: {name!r} is held twice. Give it one value.")
        number = parse_numbers(pa.array([str(text)]), Dialect())[0].as_py()
        held[place] = _value(str(text).strip(), number, _slot(simulator, place), f"--hold {name}")
    return held


def read_schedule(simulator: Simulator, path: Path, steps: int) -> dict[Place, np.ndarray]:
    """Each column's value at each step, and NaN before its first. A value holds until the next one.

    A `step` column says when each line applies, in steps or as a duration. Without one, a line is a step.
    """
    header, rows = _read_rows(simulator.task, path)
    names = header.names
    step_at = next((at for at, name in enumerate(names) if folded(name) == "step"), None)
    places = {at: _place(simulator, name, str(path)) for at, name in enumerate(names) if name and at != step_at}
    if len(set(places.values())) < len(places) or not places or not rows:
        raise ReviveError(f"{path}: a schedule names each of its columns once, and has values below the names.")
    for line, cells in rows.items():
        if stray := [cell for at, cell in cells.items() if at != step_at and at not in places]:
            raise ReviveError(f"{path}, line {line}: {stray[0]!r} is under no column's name. Write numbers as 1234.5.")
    texts = [cell for cells in rows.values() for at, cell in cells.items() if at in places]
    dialect = guess_decimal(header.dialect, texts, str(path), "Write numbers as 1234.5.")
    numbers = dict(zip(texts, parse_numbers(pa.array(texts, pa.string()), dialect).to_pylist(), strict=True))
    begins, schedule = _begins(rows, step_at, simulator.task.period, path), {}
    for at, place in places.items():
        slot = _slot(simulator, place)
        values = {
            begins[line]: _value(cells[at], numbers[cells[at]], slot, f"{path}, line {line}, {names[at]}")
            for line, cells in rows.items()
            if at in cells
        }
        if not values:
            raise ReviveError(f"{path}: the column {names[at]!r} has no value. Fill it, or remove it.")
        schedule[place] = pd.Series(values).reindex(range(steps), method="ffill").to_numpy(np.float64, copy=True)
    if late := [line for line, begin in begins.items() if begin >= steps]:
        logger.warning(
            f"{path} has no effect from line {late[0]} on, as the last simulated step is {steps - 1}. "
            "Steps count from 0 at --from."
        )
    return schedule


def _split(hold: str) -> tuple[str, str]:
    name, equals, text = hold.rpartition("=")
    if not equals:
        raise ReviveError(f"--hold {hold}: write COLUMN=VALUE with no spaces, such as valve=40.")
    return name.strip(), text


def _place(simulator: Simulator, name: str, where: str) -> Place:
    variable, position = find_column(simulator.task, name, where)
    if variable not in settable_variables(simulator.task) or variable not in simulator.observed:
        raise ReviveError(f"{where}: {name!r} is part of the plant's response. Only actions and externals can be set.")
    return variable, position


def _slot(simulator: Simulator, place: Place) -> Slot:
    return simulator.scaling[place[0]].raw_slots[place[1]]


def _value(text: str, value: float | None, slot: Slot, where: str) -> float:
    """A label's index, or else `value`, which is the text as a number, if the column can take it."""
    column = slot.column
    if text in column.labels:
        return column.labels.index(text)
    if column.labels:
        alike = [at for at, label in enumerate(column.labels) if folded(label) == folded(text)]
        if len(alike) != 1:
            raise ReviveError(f"{where}: {text!r} is not one of its states. Choose from: {', '.join(column.labels)}.")
        return alike[0]
    if value is None or abs(value) >= 1e30:
        raise ReviveError(f"{where}: {text!r} is not a number. Write all numbers like 1234.5, with no unit or comma.")
    if column.kind == "category" and category_index(np.array([value]), column)[0] < 0:
        allowed = ", ".join(f"{each:g}" for each in column.values)
        raise ReviveError(f"{where}: {text} is not one of its values: {allowed}.")
    spacing = spacing_of(slot)
    if column.num and abs(nearest_on_grid(np.array(value), slot.low, slot.high, column.num) - value) > spacing / 100:
        raise ReviveError(f"{where}: it runs from {slot.low:g} to {slot.high:g} in steps of {spacing:g}, not {text}.")
    if period := column.period:
        return slot.low + (value - slot.low) % period
    if (column.low is not None and value < column.low) or (column.high is not None and value > column.high):
        raise ReviveError(f"{where}: {text} is beyond the column's declared limits, {slot.low:g} to {slot.high:g}.")
    return value


def _read_rows(task: Task, path: Path) -> tuple[Header, _Rows]:
    """Schedules are typed by hand, so a line may be shorter than the header, and have spaces before its quotes."""
    names = ["step", *task.columns]
    for variable, columns in task.columns.items():
        own = [name for column in columns for name in (column.name, column.short)]
        names += [*own, *(f"{variable}.{name}" for name in own)]
    if not (content := read_at_most(path, MAX_SCHEDULE_BYTES, "a schedule")):
        raise ReviveError(f"{path} is empty. A schedule has a line of column names, and values below them.")
    try:
        # The path may be a pipe, which can be read only once.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            reader = CsvReader(str(path), Path(folder, "schedule.csv"), skip_initial_space=True)
            reader.source.write_bytes(content)
            blank = Dialect(skip_rows=re.split(rb"[^\s,;|]", content, maxsplit=1)[0].count(b"\n"))
            header = guess_header(reader, blank, names, separators="\t;|,")  # comma last: 20,5 may be one value
            rows = list(reader.rows(header.dialect, MAX_SCHEDULE_BYTES))
    except (UnicodeError, csv.Error) as error:
        raise ReviveError(f"{path} is not readable as CSV ({error}). Save it as CSV UTF-8.") from None
    below = ((line, cells) for line, cells in rows if line > header.line and any(cells))
    return header, {line: {at: cell for at, cell in enumerate(cells) if cell} for line, cells in below}


def _begins(rows: _Rows, step_at: int | None, period: float | None, path: Path) -> dict[int, int]:
    """The step from which each line applies."""
    if step_at is None:
        if max(rows) - min(rows) >= len(rows):
            raise ReviveError(f"{path}: an empty line could be a step or nothing. Remove it, or add a `step` column.")
        return {line: step for step, line in enumerate(rows)}
    begins, before = {}, -1
    for line, cells in rows.items():
        where = f"{path}, line {line}"
        begin = to_steps(re.sub(r"[.,]0$", "", cells.get(step_at, "")), period, where)
        if begin <= before:
            raise ReviveError(f"{where}: step {begin} follows step {before}. Put the lines in rising order.")
        begins[line] = before = begin
    return begins
