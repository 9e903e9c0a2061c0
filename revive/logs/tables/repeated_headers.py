"""A second header among the rows, as where exports were pasted together."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from revive.errors import ReviveError
from revive.logs.tables.cells import Chunks


def refuse_other_header(source: str, names: list[str], columns: dict[int, Chunks], lines: np.ndarray) -> None:
    """The rows below a header that names other columns would be read under the wrong names.

    `columns` are those that were read, by position. One that repeats the first header does no harm.
    """
    written = [_as_written(name, names) for name in names]
    known = pa.array([name for name in written if name], pa.string())
    hits = np.zeros(len(lines), np.int16)
    for chunks in columns.values():
        hits += np.concatenate([_among(chunk, known) for chunk in chunks])
    rows = np.union1d(0, np.flatnonzero(hits >= (1 if len(columns) < 3 else 2)))
    if len(rows) == 1:
        return
    first, *suspects = zip(*(_cells(chunks, rows) for chunks in columns.values()), strict=True)
    for row, cells in zip(rows[1:], suspects, strict=True):
        # The first row may give units. A word such as 'Valve' may be a tag or a state, but then there are numbers too.
        if cells == first or any(re.match(r"[-+.,]?\d", cell) and cell not in written for cell in cells):
            continue
        for at, cell in zip(columns, cells, strict=True):
            if cell and cell != written[at]:
                raise ReviveError(
                    f"{source}, line {lines[row]}: a second header, with other columns than the first. Column {at + 1} "
                    f"was {names[at]!r}, and is something else from here on. Split the file at this line, and give "
                    "both parts: each is matched by name."
                )


def _as_written(name: str, names: list[str]) -> str:
    """Without what `guess_header` adds to a name that is blank or repeated."""
    stem = re.sub(r"^Unnamed: \d+$|\.\d+$", "", name)
    return (stem if not stem or stem in names else name).lower()


def _plain(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim(text, ' \t"\ufeff'))


def _among(chunk: pa.Array, known: pa.Array) -> np.ndarray:
    if not pa.types.is_string(chunk.type):
        return np.zeros(len(chunk), bool)
    return pc.is_in(_plain(chunk), known).to_numpy(zero_copy_only=False)


def _cells(chunks: Chunks, rows: np.ndarray) -> list[str]:
    starts, found = np.cumsum([0, *map(len, chunks)]), []
    for chunk, start, own in zip(chunks, starts, np.split(rows, np.searchsorted(rows, starts[1:-1])), strict=False):
        found += [cell or "" for cell in _plain(chunk.take(own - start).cast(pa.string())).to_pylist()]
    return found
