"""The files, frames and mappings behind what a user gives as data."""

import glob
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from revive.errors import ReviveError
from revive.shell import expanded
from revive.task import near_miss

if TYPE_CHECKING:
    from pandas import DataFrame
else:
    DataFrame = Any

DataSource: TypeAlias = str | Path | Mapping[str, Any] | DataFrame
Data: TypeAlias = DataSource | Sequence[DataSource]
File = str | os.PathLike[str]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
# The locks that Excel and LibreOffice keep beside an open file, and what macOS leaves on shared drives.
_COMPANIONS = ("~$", ".~lock.", "._")


def is_table(source: Any) -> bool:
    return source.suffix.lower() in TABLE_SUFFIXES if isinstance(source, Path) else _is_frame(source)


def _is_frame(source: Any) -> bool:
    """Avoids the slow import of pandas: if nobody has imported it, the source cannot be a frame."""
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def named_sources(sources: Data) -> list[tuple[str, Any]]:
    """Each path, mapping or frame, with what messages call it."""
    listed = sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    named: dict[object, tuple[str, Any]] = {}
    for number, given in enumerate(listed):
        for identity, name, source in _expand(given, number):
            if identity in named:
                raise ReviveError(
                    f"{name}: these logs are given twice (first as {named[identity][0]}), so the same rows could be "
                    "both learned from and judged on. Give them once."
                )
            named[identity] = name, source
    if not named:
        passed_over = f"{listed[0]} only accompanies another file. " if len(listed) else ""
        raise ReviveError(f"No data was given. {passed_over}Name at least one file.")
    return list(named.values())


def _expand(given: DataSource, number: int) -> Iterator[tuple[object, str, Any]]:
    """Each source behind one argument, with what identifies it and what messages call it."""
    if isinstance(given, Mapping) or _is_frame(given):
        yield id(given), f"data[{number}]", given
    elif isinstance(given, str | os.PathLike):
        if _is_companion(given):  # a shell has put it among the arguments
            return
        for path in _matching_files(Path(os.path.expanduser(given))):
            status = path.stat()
            yield (status.st_dev, status.st_ino or path.resolve()), str(path), path
    else:
        raise ReviveError(
            f"data[{number}] is of type {type(given).__name__}. Give a file's path, a pandas frame or a dict of arrays."
        )


def _is_companion(path: File) -> bool:
    return Path(path).name.startswith(_COMPANIONS)


def _matching_files(pattern: Path) -> list[Path]:
    if os.path.isdir(pattern):
        raise ReviveError(
            f"{pattern} is a folder. Name the files in it, as in {pattern / '*.csv'} or {pattern / '*.npz'}."
        )
    if files := [Path(match) for match in expanded(str(pattern)) if os.path.isfile(match) and not _is_companion(match)]:
        return files
    nearest = near_miss(str(pattern), glob.glob(os.path.join(glob.escape(str(pattern.parent)), "*")), cutoff=0.85)
    fix = f"Did you mean {nearest}?" if nearest else f"Check the path; relative ones start from {Path.cwd()}."
    raise ReviveError(f"{pattern}: there is no such file. {fix}")
