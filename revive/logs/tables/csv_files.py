"""The cells of a text table, read by pyarrow."""

import csv
import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from revive.errors import ReviveError
from revive.logs.findings import Finding, counted, name_rows
from revive.logs.tables.cells import Chunks, has_text, numbers_or_text
from revive.logs.tables.readers import Header, RawTable, Reader, Rows
from revive.task import Dialect

MAX_TEXT_BYTES = 16 * 2**30
MAX_LINE_BYTES = 2**20

_MAX_TORN_SHARE = 0.1
_FEW_TORN = 10
_MAX_TORN_NAMED = 100


@dataclass(eq=False)
class CsvReader(Reader):
    skip_initial_space: bool = False

    def rows(self, dialect: Dialect, max_lines: int) -> Rows:
        self._check_limit(self.source.stat().st_size, MAX_TEXT_BYTES, "bytes")
        with open(self.source, encoding=dialect.encoding, newline="") as file:
            lines: list[str] = []
            for line in itertools.islice(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), max_lines):
                self._check_limit(len(line), MAX_LINE_BYTES, "characters on one line")
                lines.append(line.removeprefix("\ufeff"))
        reader = csv.reader(lines, delimiter=str(dialect.separator), skipinitialspace=self.skip_initial_space)
        return ((reader.line_num, [cell.strip().strip('"') for cell in cells]) for cells in reader)

    def _read(self, header: Header, positions: Mapping[str, int], as_text: Collection[str]) -> RawTable:
        with open(self.source, encoding=header.dialect.encoding, newline="") as file:  # also proves that it decodes
            line_breaks = sum(block.count("\n") for block in iter(lambda: file.read(2**22), ""))
        skipped: dict[int, int] = {}
        columns: dict[str, Chunks] = {name: [] for name in positions}
        filled, surplus, rows = [np.zeros(0, bool)], [np.zeros(0, bool)], 0
        for batch in self._batches(header, skipped):
            rows += len(batch)
            self._check_cells(rows * len(positions))
            filled.append(_any_text(batch.columns, len(batch)))
            surplus.append(_any_text(batch.columns[len(header.names) :], len(batch)))
            if not (whole := filled[-1] & ~surplus[-1]).all():
                batch = batch.filter(whole)
            for name, at in positions.items():
                columns[name].append(batch[at] if name in as_text else numbers_or_text(batch[at], header.dialect))
        last = header.line + rows + len(skipped)
        lines = np.delete(np.arange(last + 1, dtype=np.int32), list(skipped))[header.line + 1 :]
        too_long = np.concatenate(surplus)
        torn = {line: fields for line, fields in skipped.items() if fields} | dict.fromkeys(lines[too_long].tolist(), 0)
        lines = lines[np.concatenate(filled) & ~too_long]
        table = RawTable(self.name, header.dialect, columns, lines, np.array(sorted(torn), np.int32))
        _report_torn(table, torn, header)
        if line_breaks > last:  # an unclosed quotation mark takes the following lines into its cell, with no error
            text = (
                f"{self.name}: quoted cells hold {counted(line_breaks - last, 'line break')}, so later line numbers "
                "are too low. If no cell should, a quotation mark was left open, and the rows inside it are lost."
            )
            table.findings.append(Finding("quoted_lines", "warning", text, self.name, count=line_breaks - last))
        return table

    def _batches(self, header: Header, skipped: dict[int, int]) -> Iterable[pa.RecordBatch]:
        """Lines of the wrong width are entered in `skipped`, with their number of fields, or 0 if they are blank."""

        def skip(row: Any) -> str:
            skipped[row.number] = row.actual_columns if row.text.strip(f"{header.dialect.separator} \t\x1a") else 0
            return "skip"

        names = list(map(str, range(header.width)))
        return pyarrow.csv.open_csv(
            self.source,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # with threads, pyarrow does not know line numbers
                block_size=4 * MAX_LINE_BYTES,
                skip_rows=header.line,
                column_names=names,
                encoding=header.dialect.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.dialect.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )


def _report_torn(table: RawTable, torn: dict[int, int], header: Header) -> None:
    """`torn` maps a line to its number of fields, or to 0 if it has text beyond the header's last column."""
    lines, whole, width = sorted(torn), len(table.lines), header.width
    if len(torn) > max(_FEW_TORN, _MAX_TORN_SHARE * (whole + len(torn))) or len(torn) > whole:
        raise ReviveError(
            f"{table.name}, {name_rows(lines, 'line')}: not the {width} fields of the header on line {header.line}. "
            f"Every row needs that many, separated by {header.dialect.separator!r}. Put quotes around a value that "
            "holds this character, such as a number with a decimal comma."
        )
    for line in lines[:_MAX_TORN_NAMED]:
        fields = f"{counted(torn[line], 'field')} in place of {width}" if torn[line] else "a field too many"
        table.report("torn_line", "warning", f"torn, with {fields}. None of its values is used.", [line])
    if rest := lines[_MAX_TORN_NAMED:]:
        table.report("torn_line", "warning", "torn too. None of their values is used.", rest)


def _any_text(columns: Iterable[pa.Array], rows: int) -> np.ndarray:
    """For each row, whether any of the columns holds more than spaces."""
    found = np.zeros(rows, bool)
    for column in columns:
        if found.all():
            break
        found |= has_text(column)
    return found
