"""The `init` command."""

import argparse
import glob
import os

from revive.cli.options import Commands, add_command
from revive.shell import command_line

_MOST_LISTED = 40
_MANY_COLUMNS = 50
_MOST_FILES = 5
_LISTS = {
    "action": "columns that a controller sets",
    "external": "columns that act on the plant from outside, such as the weather",
    "state": "columns to predict; by default, all others that seem useful",
    "only": "columns to keep, beside those with a role; * stands for any text",
    "ignore": "columns to leave out; * stands for any text",
    "time": "the time column, or a date column and a time column",
    "value": "in a table with a row for each reading, the column that holds it, or one for each type",
    "missing": "values that mean no reading in any column",
    "good": "the quality flags of good readings",
}
_SINGLE = {
    "period": ("DURATION", "from one row to the next, such as 5min; readings at other times are resampled"),
    "zone": ("NAME", "the plant's time zone, such as Europe/Berlin or UTC+08:00"),
    "tag": ("COLUMN", "in a table with a row for each reading, the column that names the signal"),
    "quality": ("COLUMN", "the quality flag of all readings in a row"),
    "episode": ("COLUMN", "a new value in it starts a new trajectory"),
    "encoding": ("NAME", "such as cp1252, latin-1 or utf-16 (default: utf-8)"),
    "separator": ("SIGN", "one character, or the word tab"),
    "decimal": ("SIGN", "the decimal mark: . or ,"),
    "thousands": ("SIGN", "the mark between thousands"),
    "date_order": ("ORDER", "dmy, mdy or ymd"),
    "time_format": ("PATTERN", "unix, spreadsheet, or a strptime pattern for an unusual spelling"),
    "time_unit": ("DURATION", "what 1 is in a column of elapsed time, such as 1ms (default: 1s)"),
    "skip_rows": ("N", "rows above the header"),
    "sheet": ("NAME", "the worksheet of an xlsx file"),
}


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "init", "write a first task file for CSV, Parquet or xlsx tables", _init)
    parser.add_argument("files", nargs="+", metavar="FILE", help="the tables")
    parser.add_argument("--out", default="task.yaml", metavar="TASK.yaml", help="the new file (default: task.yaml)")
    parser.add_argument("--force", action="store_true", help="replace the task file if it exists")
    for name, purpose in _LISTS.items():
        metavar = "VALUE" if name in ("missing", "good") else "COLUMN"
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar=metavar, help=purpose)
    for name, (metavar, purpose) in _SINGLE.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=purpose)


def _init(options: argparse.Namespace) -> None:
    from revive.pipelines.prepare import init

    flags = {name: getattr(options, name) for name in (*_LISTS, *_SINGLE)}
    proposal, reward = init(options.files, options.out, flags, options.force)
    for guess in proposal.guesses:
        print(guess)
    for line in _left_out(proposal.left_out):
        print(line)
    print()
    for role in ("state", "action", "external", *(["lab"] if proposal.of("lab") else [])):
        shorts = [proposal.columns[name]["short"] for name in proposal.of(role)]
        more = f" and {len(shorts) - _MOST_LISTED:,} more" if len(shorts) > _MOST_LISTED else ""
        print(f"{role}: {', '.join(shorts[:_MOST_LISTED]) or 'none'}{more}")
    if len(proposal.columns) > _MANY_COLUMNS:
        print("A simulator learns best from the few columns that matter. --only keeps those that you name.")
    print(f"\nWrote {options.out}" + (f", and {reward} to fill in." if reward else "."))
    files = [_not_a_flag(name) for name in _shortest_names(options.files, proposal.files)]
    print(f"Next: {command_line(['revive', 'check', _not_a_flag(options.out), '--data', *files])}")


def _left_out(reasons: dict[str, str]) -> list[str]:
    """Where columns are many, the first few of each reason stand for the rest."""
    kinds: dict[str, list[str]] = {}
    for name, why in reasons.items():
        kinds.setdefault(" ".join(why.split()[:3]), []).append(name)
    shown = reasons.keys() if len(reasons) <= _MOST_LISTED else {name for each in kinds.values() for name in each[:3]}
    lines = [f"Left out {name!r}: {why}." for name, why in reasons.items() if name in shown]
    more = len(reasons) - len(lines)
    return [*lines, f"Left out {more:,} more for such reasons. The task file lists them."] if more else lines


def _shortest_names(typed: list[str], used: list[str]) -> list[str]:
    """Names or patterns for just the files that the task reads. A shell may have turned a pattern into hundreds."""
    from revive.logs.sources import named_sources

    given = [name for name, _ in named_sources(typed)]
    if set(given) == set(used) and len(typed) <= _MOST_FILES:
        return typed
    start, end = _common_start(used), _common_start([name[::-1] for name in used])[::-1]
    pattern = f"{glob.escape(start)}*{glob.escape(end)}"
    if len(used) > _MOST_FILES and set(glob.glob(pattern)) == set(used):
        return [pattern]
    return [name for name in given if name in used]


def _common_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (a pattern may cut a name anywhere)


def _not_a_flag(path: str) -> str:
    return os.path.join(os.curdir, path) if path.startswith("-") else path
