"""The cells of an xlsx file, read by openpyxl."""

import io
import zipfile
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from revive.errors import ReviveError
from revive.logs.tables.readers import Header, RawTable, Reader, Rows, cell_text, to_chunks
from revive.task import Dialect

MAX_WORKBOOK_BYTES = 256 * 2**20
MAX_WORKSHEET_CELLS = 20_000_000


class WorkbookReader(Reader):
    @cached_property
    def worksheets(self) -> dict[str, Any]:
        return {sheet.title: sheet for sheet in self._excel.book.worksheets}

    @cached_property
    def _excel(self) -> pd.ExcelFile:
        with zipfile.ZipFile(self.source) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        self._check_limit(max(unpacked, self.source.stat().st_size), MAX_WORKBOOK_BYTES, "unpacked bytes")
        return pd.ExcelFile(io.BytesIO(self.source.read_bytes()), engine="openpyxl")  # leaves no file open

    def rows(self, dialect: Dialect, max_lines: int) -> Rows:
        cells = self._cells(str(dialect.sheet), max_lines)
        return enumerate(([cell_text(cell, dialect) or "" for cell in row] for row in cells), start=1)

    def _read(self, header: Header, positions: Mapping[str, int], as_text: Collection[str]) -> RawTable:
        cells = self._cells(str(header.dialect.sheet))
        rows = header.line + np.flatnonzero((cells[header.line :] != "").any(axis=1))
        columns = {name: to_chunks(cells[rows, at], header.dialect) for name, at in positions.items()}
        return RawTable(self.name, header.dialect, columns, (rows + 1).astype(np.int32))

    def _cells(self, name: str, max_lines: int | None = None) -> np.ndarray:
        if (sheet := self.worksheets.get(name)) is None:
            raise ReviveError(f"{self.name}: it has no worksheet {name!r}. It has: {', '.join(self.worksheets)}.")
        self._check_limit((sheet.max_row or 0) * (sheet.max_column or 0), MAX_WORKSHEET_CELLS, "cells")
        return self._excel.parse(name, header=None, dtype=object, na_filter=False, nrows=max_lines).to_numpy(object)
