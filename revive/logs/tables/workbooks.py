"""The cells of an xlsx file, read by openpyxl."""

import io
import zipfile
from bisect import bisect
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from revive.errors import ReviveError
from revive.logs.tables.readers import Header, RawTable, Reader, Rows, cell_text, to_chunks
from revive.task import Dialect

MAX_WORKBOOK_BYTES = 256 * 2**20
MAX_WORKSHEET_CELLS = 20_000_000


class WorkbookReader(Reader):
    @cached_property
    def worksheets(self) -> dict[str, Any]:
        import openpyxl  # slow, and most logs are not workbooks

        with zipfile.ZipFile(self.source) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        self._check_limit(max(unpacked, self.source.stat().st_size), MAX_WORKBOOK_BYTES, "unpacked bytes")
        content = io.BytesIO(self.source.read_bytes())  # leaves no file open
        book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        return {sheet.title: sheet for sheet in book.worksheets}

    def rows(self, dialect: Dialect, max_lines: int) -> Rows:
        lines, cells = self._cells(str(dialect.sheet), max_lines)
        filled = {
            line: [cell_text(cell, dialect) or "" for cell in row] for line, row in zip(lines, cells, strict=True)
        }
        blank = [""] * cells.shape[1]
        return ((line, filled.get(line, blank)) for line in range(1, max(lines, default=0) + 1))

    def _read(self, header: Header, positions: Mapping[str, int], as_text: Collection[str]) -> RawTable:
        lines, cells = self._cells(str(header.dialect.sheet))
        first = bisect(lines, header.line)
        columns = {name: to_chunks(cells[first:, at], header.dialect) for name, at in positions.items()}
        return RawTable(self.name, header.dialect, columns, np.array(lines[first:], np.int32))

    def _cells(self, name: str, max_lines: int | None = None) -> tuple[list[int], np.ndarray]:
        """The rows that hold anything, and the line of each."""
        if (sheet := self.worksheets.get(name)) is None:
            raise ReviveError(f"{self.name}: it has no worksheet {name!r}. It has: {', '.join(self.worksheets)}.")
        sheet.reset_dimensions()  # the size that a sheet declares includes cells that are only formatted
        rows, width = {}, 0
        for line, row in enumerate(islice(sheet.rows, max_lines), start=1):
            if values := _values(row):
                rows[line], width = values, max(width, len(values))
            # A row's number counts too, since openpyxl walks through all the missing rows before it.
            self._check_limit(max(len(rows) * width, line), MAX_WORKSHEET_CELLS, "cells")
        cells = np.full((len(rows), width), None, object)
        for at, values in enumerate(rows.values()):
            cells[at, : len(values)] = values
        return list(rows), cells


def _values(row: Sequence[Any]) -> list[Any]:
    """Up to the last cell that holds anything."""
    end = len(row)
    while end and row[end - 1].value in (None, ""):
        end -= 1
    return [_value(cell) for cell in row[:end]]


def _value(cell: Any) -> Any:
    """An error such as #N/A is a missing reading. A workbook does not tell 2.0 from 2."""
    if cell.data_type == "e":
        return None
    return int(cell.value) if isinstance(cell.value, float) and cell.value.is_integer() else cell.value
