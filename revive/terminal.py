"""Printing that works whatever the encoding of the output."""

import io
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def escape_unprintable() -> None:
    """On Windows, redirected output has a code page such as cp1252. What that lacks is then printed as an escape."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a notebook's streams take any text
            stream.reconfigure(errors="backslashreplace")


def new_console(quiet: bool = False) -> "Console":
    from rich.console import Console  # `revive --help` does without it

    if not quiet:
        escape_unprintable()
    return Console(quiet=quiet)
