"""What every reader of a table does, and the readers of Parquet files and pandas frames. Nothing here guesses."""

import contextlib
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from revive.errors import ReviveError
from revive.logs.findings import Finding, Level, name_rows
from revive.logs.tables.cells import Chunks
from revive.logs.tables.repeated_headers import refuse_other_header
from revive.task import Dialect, folded

MAX_CELLS = 2**30

# What pyarrow, openpyxl, zipfile and the XML parser raise on a damaged file.
_DAMAGE = (
    *(pa.ArrowException, OSError, EOFError, LookupError, TypeError, ValueError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError),
)

Rows = Iterable[tuple[int, list[str]]]
"""Each row's cells as text, with the line on which the row ends."""


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    """With `skip_rows`, and the separator or worksheet, filled in."""
    names: list[str]
    line: int
    sample: list[list[str]]
    """The first rows below the header, without the blank ones."""

    @property
    def width(self) -> int:
        """The fields in a complete row. The rows, or the header alone, may end in separators with nothing after."""
        named = max((at + 1 for at, name in enumerate(self.names) if name), default=0)
        widths = [len(cells) for cells in self.sample if len(cells) >= named and not any(cells[len(self.names) :])]
        return Counter(widths).most_common(1)[0][0] if 2 * len(widths) > len(self.sample) else len(self.names)

    def positions(self, wanted: Collection[str], source: str) -> dict[str, int]:
        """Where each wanted column is, if present. Letter case and spaces count only where they tell names apart."""
        alike: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            alike.setdefault(folded(name), []).append(at)
        wanted_alike, positions = Counter(map(folded, set(wanted))), {}
        for name in wanted:
            found = alike.get(folded(name), [])
            exact = [at for at in found if self.names[at] == name]
            found = exact if exact or wanted_alike[folded(name)] > 1 else found
            if len(found) > 1:
                raise ReviveError(
                    f"{source}: columns {found[0] + 1} and {found[1] + 1} are both called {name!r}. Rename one."
                )
            if found:
                positions[name] = found[0]
        return positions


@dataclass(eq=False)
class RawTable:
    """The chosen columns of one file, in the file's order of rows."""

    name: str
    dialect: Dialect
    columns: dict[str, Chunks]
    lines: np.ndarray
    """Each row's line, counted from 1 as an editor or a spreadsheet shows it."""
    torn: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """The lines that were left out for having too few or too many fields."""
    findings: list[Finding] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    """The names of the other columns, in case one is a misspelling."""

    def report(self, kind: str, level: Level, text: str, lines: np.ndarray | Sequence[int] = ()) -> None:
        """Adds a finding about some lines, given in rising order, or about the whole file."""
        place, first = (f"{self.name}, {name_rows(lines, 'line')}", int(lines[0])) if len(lines) else (self.name, None)
        self.findings.append(Finding(kind, level, f"{place}: {text}", self.name, row=first, count=max(len(lines), 1)))


@dataclass(eq=False)
class Reader:
    name: str
    source: Any

    def rows(self, dialect: Dialect, max_lines: int) -> Rows:
        """The top of the table. A format that stores column names apart from the data gives just those, as line 0."""
        raise NotImplementedError

    def _read(self, header: Header, positions: Mapping[str, int], as_text: Collection[str]) -> RawTable:
        raise NotImplementedError

    def read(self, header: Header, positions: Mapping[str, int], as_text: Collection[str] = ()) -> RawTable:
        """The columns at `positions`. Text in those named in `as_text` stays text, even if it looks like numbers."""
        with self.explaining_errors(header.dialect):
            table = self._read(header, positions, as_text)
        if not len(table.lines):
            raise ReviveError(f"{self.name}: it has no whole row below its header. Fill it, or leave it out.")
        read = {at: table.columns[name] for name, at in positions.items()}
        refuse_other_header(self.name, header.names, read, table.lines)
        used = set(positions.values())
        table.unused = [name for at, name in enumerate(header.names) if name and at not in used]
        return table

    @contextlib.contextmanager
    def explaining_errors(self, dialect: Dialect) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # openpyxl warns of the styles that it drops
                yield
        except UnicodeError:
            raise ReviveError(
                f"{self.name}: it does not decode as {dialect.encoding}. Name its encoding, such as cp1252, latin-1 or "
                "utf-16, with `revive init --encoding`, or as `encoding` in the task file's `data` section."
            ) from None
        except _DAMAGE as error:
            raise ReviveError(
                f"{self.name}: cannot be read as a table ({str(error)[:200]}). "
                "Check that it is whole, readable and of the format that its name says, or export it again."
            ) from None

    def _check_cells(self, cells: int) -> None:
        self._check_limit(cells, MAX_CELLS, "cells")

    def _check_limit(self, size: int, limit: int, unit: str) -> None:
        if size > limit:
            raise ReviveError(
                f"{self.name}: it holds more than the limit of {limit:,} {unit} for one file of its kind. "
                "Split it into several files, or export less."
            )


class ParquetReader(Reader):
    def rows(self, dialect: Dialect, max_lines: int) -> Rows:
        return [(0, pyarrow.parquet.read_schema(self.source).names)]

    def _read(self, header: Header, positions: Mapping[str, int], as_text: Collection[str]) -> RawTable:
        with pyarrow.parquet.ParquetFile(self.source) as file:
            self._check_cells(file.metadata.num_rows * len(positions))
            stored = {name: file.schema_arrow.names[at] for name, at in positions.items()}
            table = file.read(list(stored.values()))
        columns = {name: table[key].chunks for name, key in stored.items()}
        return RawTable(self.name, header.dialect, columns, np.arange(1, len(table) + 1, dtype=np.int32))


class FrameReader(Reader):
    def rows(self, dialect: Dialect, max_lines: int) -> Rows:
        return [(0, [name for name, _ in self._series(dialect)])]

    def _read(self, header: Header, positions: Mapping[str, int], as_text: Collection[str]) -> RawTable:
        series = [column for _, column in self._series(header.dialect)]
        columns = {name: to_chunks(series[at], header.dialect) for name, at in positions.items()}
        return RawTable(self.name, header.dialect, columns, np.arange(1, len(self.source) + 1, dtype=np.int32))

    def _series(self, dialect: Dialect) -> list[tuple[str, Any]]:
        """A named index counts as a column, and an unnamed index of times as the time column."""
        series = [(str(name), column) for name, column in self.source.items()]
        index, present = self.source.index, {name for name, _ in series}
        for level in map(index.get_level_values, range(index.nlevels)):
            name = level.name
            if name is None and level.dtype.kind in "mM" and len(dialect.time) < 2:
                name = dialect.time[0] if dialect.time else "time"
            if name is not None and str(name) not in present:
                series.append((str(name), level))
        return series


def to_chunks(cells: Any, dialect: Dialect) -> Chunks:
    """Python objects may be of mixed types, so they become text and are parsed like the cells of a CSV file."""
    if cells.dtype == object:
        return [pa.array([cell_text(cell, dialect) for cell in cells], pa.string())]
    array = pa.array(cells, from_pandas=True)
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def cell_text(cell: Any, dialect: Dialect) -> str | None:
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, float | np.floating):
        return repr(float(cell)).replace(".", dialect.decimal)
    return cell.isoformat() if isinstance(cell, date | time) else str(cell) or None
