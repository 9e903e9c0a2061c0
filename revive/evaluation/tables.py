"""An evaluation's figures as tables of text, for the terminal and for the report."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from revive.evaluation import wording
from revive.evaluation.figures import Figures
from revive.logs.clock import steps_text
from revive.logs.findings import counted

_PREDICTIONS = {"best": "best", "sampled": "samples", "unchanged": "nothing changes", "linear": "linear"}
_ERRORS = (*_PREDICTIONS.values(), "best / size", "in 90% band")


class TextTable(NamedTuple):
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1
    """How many cells at the start of a row are names. The rest are figures."""


def overall(figures: Figures) -> TextTable:
    run = figures["free_run"]
    note = (
        f"Root mean square in each column's own units, over {counted(run['windows'], 'window')}, "
        f"{wording.replaying(run['replayed'])}. “Best” is the members' mean run, and “samples” are runs with "
        "noise. “Linear” is a least-squares model. A column's size is its standard deviation in training."
    )
    rows = [[name, *_errors(column, column)] for name, column in run["columns"].items()]
    return TextTable(_title(figures), note, ["column", *_ERRORS], rows)


def by_horizon(figures: Figures) -> TextTable:
    run, period = figures["free_run"], figures["period"]
    steps = sorted({step for step in (1, 10, 100, 1000, 10_000) if 2 * step <= run["horizon"]} | {run["horizon"]})
    rows = [
        [name if step == steps[0] else "", steps_text(step, period), *_errors(column, column["by_horizon"][step - 1])]
        for name, column in run["columns"].items()
        for step in steps
    ]
    return TextTable("Free-running error by horizon", "At that step alone.", ["column", "after", *_ERRORS], rows, 2)


def by_file(figures: Figures) -> TextTable:
    labels = wording.file_labels(list(figures["files"]))
    rows = [
        ["" if place else name, labels[file], *_errors(column, entry)]
        for name, column in figures["free_run"]["columns"].items()
        for place, (file, entry) in enumerate(column["by_file"].items())
    ]
    return TextTable(f"{_title(figures)}, by file", "", ["column", "file", *_ERRORS], rows, 2)


def one_step(figures: Figures) -> TextTable:
    columns = figures["one_step"]["columns"]
    rows = [
        [
            name,
            *(wording.error(column[key]["rmse"], column["kind"] == "category") for key in ("best", "unchanged")),
            wording.percent(column["accuracy"]),
            wording.number(column["perplexity"]),
        ]
        for name, column in columns.items()
    ]
    shown = 5 if any(column["kind"] != "continuous" for column in columns.values()) else 3
    header = ["column", "best", "nothing changes", "accuracy", "perplexity"]
    note = f"Root mean square over {counted(figures['one_step']['windows'], 'row')}, each from its logged inputs."
    return TextTable("One-step error", note, header[:shown], [row[:shown] for row in rows])


def effects(figures: Figures) -> TextTable:
    rows = [[text, *map(wording.percent, (r["logged"], r["anywhere"]))] for text, r in figures["effects"].items()]
    header = ["effect", "at logged inputs", "at any cause"]
    return TextTable("Declared effects", "How often one step moves the wrong way.", header, rows)


def cautions(figures: Figures) -> Iterator[str]:
    labels = wording.file_labels(list(figures["files"]))
    for answer, phrase in (("yes", "Seen"), ("partly", "Partly seen")):
        if seen := [labels[name] for name, file in figures["files"].items() if file["seen_in_training"] == answer]:
            yield f"{phrase} in training: {wording.listed(seen)}. Figures on such data flatter the simulator."
    columns = figures["free_run"]["columns"]
    shares = [{name: column[kind] or 0 for name, column in columns.items()} for kind in ("clamped", "outside_logs")]
    yield from wording.runaways(*shares)


def for_terminal(figures: Figures) -> RenderableType:
    notes = [Text(caution, style="yellow") for caution in cautions(figures)]
    if (count := len(figures["free_run"]["columns"])) > wording.MANY_COLUMNS:
        figures = _of_the_worst(figures)
        which = f"the {wording.WORST_SHOWN} of {count:,} columns with the largest error for their size"
        notes.append(Text(f"These are {which}. --json gives all, and so does `revive report`."))
    tables = [overall(figures)]
    if figures["free_run"]["horizon"] > 1:
        tables.append(by_horizon(figures))
    if len(figures["files"]) > 1:
        tables.append(by_file(figures))
    tables += [one_step(figures), effects(figures)]
    return Group(*(printable(table) for table in tables if table.rows), *notes)


def _of_the_worst(figures: Figures) -> Figures:
    """Columns that only the one-step test has, such as the actions, stay."""
    run, step = figures["free_run"], figures["one_step"]
    ranked = wording.worst_first({name: column["best"]["relative"] for name, column in run["columns"].items()})
    worst = ranked[: wording.WORST_SHOWN]
    names = [*(name for name in step["columns"] if name not in run["columns"]), *worst]
    return figures | {
        "free_run": run | {"columns": {name: run["columns"][name] for name in worst}},
        "one_step": step | {"columns": {name: step["columns"][name] for name in names if name in step["columns"]}},
    }


def printable(table: TextTable) -> RenderableType:
    columns = [
        Column(Text(name), justify="left" if place < table.names else "right", overflow="fold")
        for place, name in enumerate(table.header)
    ]
    rendered = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in table.rows:
        rendered.add_row(*map(Text, row))
    return Group(Text(table.title, style="bold"), Text(table.note) if table.note else Group(), rendered)


def _title(figures: Figures) -> str:
    steps = figures["free_run"]["horizon"]
    return f"Free-running error over {wording.span(steps, figures['period'])}"


def _errors(column: Figures, entry: Figures) -> list[str]:
    errors = [wording.error(entry[key]["rmse"], column["kind"] == "category") for key in _PREDICTIONS]
    return [*errors, wording.percent(entry["best"]["relative"]), wording.percent(entry["coverage"])]
