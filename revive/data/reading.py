"""From the files that a user names to checked, complete logs."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from loguru import logger

from revive.data.array_files import read_array_file
from revive.data.cell_checks import check_cells, check_whole
from revive.data.derivation import Derivation
from revive.data.logs import Logs, concatenate
from revive.data.recording import Recording, ended_by, from_mapping, supplied_logs, wanted_arrays
from revive.errors import ReviveError
from revive.task.graph import Task
from revive.task.place import near_miss
from revive.task.user_code import Expert
from revive.task.wiring import ancestors

DataSource = str | Path | Mapping[str, Any]

_HARMLESS_ROUNDING = 1e-6  # of a column's range


def read_logs(
    task: Task, sources: DataSource | Sequence[DataSource], experts: Mapping[str, Expert], strict: bool = True
) -> Logs:
    """Each source is a path, a glob pattern or a mapping of arrays.

    Unless `strict`, an array that disagrees with its function, or with the following row, gets only a warning.
    """
    wanted = wanted_arrays(task)
    parts = [_complete(task, _load(name, source, wanted), experts, strict) for name, source in _named(sources)]
    _warn_of_partial_variables(parts)
    logs = replace(concatenate(parts), period=task.period)
    check_whole(task, logs)
    return logs


def _named(sources: DataSource | Sequence[DataSource]) -> list[tuple[str, Path | Mapping[str, Any]]]:
    listed = sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    named: dict[object, tuple[str, Path | Mapping[str, Any]]] = {}
    for number, given in enumerate(listed):
        for identity, name, source in _expand(given, number):
            if identity in named:
                raise ReviveError(
                    f"{name}: these logs are given twice (first as {named[identity][0]}), so the same rows could be "
                    "both learned from and judged on. Give them once."
                )
            named[identity] = name, source
    if not named:
        raise ReviveError("No data was given. Name at least one .npz or .h5 file.")
    return list(named.values())


def _expand(given: DataSource, number: int) -> Iterator[tuple[object, str, Path | Mapping[str, Any]]]:
    """Each source behind one argument, with what identifies it and what messages call it."""
    if isinstance(given, Mapping):
        yield id(given), f"data[{number}]", given
    elif isinstance(given, str | os.PathLike):
        for path in _matching_files(Path(os.path.expanduser(given))):
            status = path.stat()
            yield (status.st_dev, status.st_ino or path.resolve()), str(path), path
    else:
        raise ReviveError(
            f"data[{number}] is of type {type(given).__name__}. Give a file's path, or a dict of arrays by variable."
        )


def _matching_files(pattern: Path) -> list[Path]:
    if os.path.isdir(pattern):
        raise ReviveError(f"{pattern} is a folder. Name the files in it, as in {pattern / '*.npz'}.")
    matches = [str(pattern)] if os.path.exists(pattern) else sorted(glob.glob(str(pattern), recursive=True))
    if files := [Path(match) for match in matches if os.path.isfile(match)]:
        return files
    nearest = near_miss(str(pattern), glob.glob(os.path.join(glob.escape(str(pattern.parent)), "*")), cutoff=0.85)
    fix = f"Did you mean {nearest}?" if nearest else f"Check the path; relative ones start from {Path.cwd()}."
    raise ReviveError(f"{pattern}: there is no such file. {fix}")


def _load(name: str, source: Path | Mapping[str, Any], wanted: Sequence[str]) -> Recording:
    return read_array_file(source, wanted) if isinstance(source, Path) else from_mapping(name, source, wanted)


def _complete(task: Task, recording: Recording, experts: Mapping[str, Expert], strict: bool) -> Logs:
    supplied = supplied_logs(task, recording)
    for name in supplied.values:
        check_cells(task, supplied, name)
    supplied = _ended_by_function(task, supplied, experts)
    logs = Derivation(task, supplied, experts, strict).complete()
    if "done" in logs.values:
        logs = ended_by(logs.values["done"], logs)
    if "index" not in recording.arrays and task.states and logs.rows > 1:
        logger.warning(
            f"{recording.name}: there is no `index`, so each row is a trajectory of its own and nothing is learned or "
            f"judged beyond one step. If the rows are one unbroken recording, add index=[{logs.rows}]."
        )
    return replace(logs, values={name: _narrowed(logs.values[name]) for name in task.columns if name in logs.values})


def _ended_by_function(task: Task, supplied: Logs, experts: Mapping[str, Expert]) -> Logs:
    """A computed `done` sets its borders before any `next_x` is derived, unless it reads one."""
    if "done" not in experts or "done" in supplied.values:
        return supplied
    needed = {"done", *ancestors(["done"], {name: node.inputs for name, node in task.nodes.items()})}
    if any(task.base(name) != name for name in needed):
        return supplied
    only_done = replace(task, states=(), nodes={name: node for name, node in task.nodes.items() if name in needed})
    done = Derivation(only_done, supplied, experts, strict=False).complete().values.get("done")
    return supplied if done is None else ended_by(done, supplied)


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Float32, unless that would blur a small signal on a large offset."""
    narrow = array.astype(np.float32, copy=False)
    if narrow is array:
        return array
    for exact, rounded in zip(array.T, narrow.T, strict=True):
        span = np.fmax.reduce(exact) - np.fmin.reduce(exact)
        if (np.abs(exact - rounded) > _HARMLESS_ROUNDING * span).any():
            return array
    return narrow


def _warn_of_partial_variables(parts: Sequence[Logs]) -> None:
    everywhere = {name for part in parts for name in part.values}
    for part in parts:
        if absent := sorted(everywhere - part.values.keys()):
            logger.warning(
                f"{part.sources[0].name}: it lacks {', '.join(map(repr, absent))}, which other sources have. "
                "Those cells count as missing."
            )
