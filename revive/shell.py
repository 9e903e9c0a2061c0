"""Commands as users would type them."""

import glob
import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

# Neither cmd.exe nor PowerShell gives these a meaning. But PowerShell splits `-a.b` at the dot, and `-a:b` too.
_PLAIN_ON_WINDOWS = re.compile(r"--?[\w-]+|(?!-)[\w./\\:=+*?-]+")


def command_line(arguments: Iterable[object]) -> str:
    """Quoted for a Unix shell, or on Windows for cmd.exe and PowerShell alike."""
    return " ".join(map(_quoted_for_windows if sys.platform == "win32" else shlex.quote, map(str, arguments)))


def change_folder(path: Path) -> str:
    """In cmd.exe, `cd` stays on its drive, and PowerShell has no `cd /d`."""
    return command_line(["pushd" if sys.platform == "win32" else "cd", path])


def expanded(pattern: str) -> list[str]:
    """The paths that match, since the shells of Windows leave wildcards to the program."""
    return [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))


def _quoted_for_windows(argument: str) -> str:
    """`subprocess.list2cmdline` would leave `&` and `|` bare, and its `\\"` ends a quotation for both shells."""
    if _PLAIN_ON_WINDOWS.fullmatch(argument):
        return argument
    # cmd.exe expands %NAME% even in quotes, but not once a quote has become part of the name.
    parts = re.split(r"(?<=\w)%", argument) if re.search(r"%\w+%", argument) else [argument]
    return "%".join('"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') + '"' for part in parts)
