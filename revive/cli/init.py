"""The `init` command."""

import argparse
import shlex

from revive.cli.options import Commands, add_command

_LISTS = {
    "action": "columns that a controller sets",
    "external": "columns that act on the plant from outside, such as the weather",
    "state": "columns to predict; by default, all others that seem useful",
    "ignore": "columns to leave out",
    "time": "the time column, or a date column and a time column",
    "missing": "values that mean no reading in any column",
}
_SINGLE = {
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
        metavar = "VALUE" if name == "missing" else "COLUMN"
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar=metavar, help=purpose)
    for name, (metavar, purpose) in _SINGLE.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=purpose)


def _init(options: argparse.Namespace) -> None:
    from revive.pipelines.prepare import init

    flags = {name: getattr(options, name) for name in (*_LISTS, *_SINGLE)}
    proposal, reward = init(options.files, options.out, flags, options.force)
    for guess in proposal.guesses:
        print(guess)
    for name, why in proposal.left_out.items():
        print(f"Left out {name!r}: {why}.")
    print()
    for role in ("state", "action", "external"):
        print(f"{role}: {', '.join(proposal.columns[name]['short'] for name in proposal.of(role)) or 'none'}")
    print(f"\nWrote {options.out}" + (f", and {reward} to fill in." if reward else "."))
    files = shlex.join(options.files) if len(options.files) <= 3 else "FILE..."
    print(f"Next: revive check {shlex.quote(options.out)} --data {files}")
