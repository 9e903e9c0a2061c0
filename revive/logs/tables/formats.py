"""Which reader a source needs."""

from pathlib import Path
from typing import Any

from revive.errors import ReviveError
from revive.logs.tables.csv_files import CsvReader
from revive.logs.tables.readers import FrameReader, ParquetReader, Reader
from revive.logs.tables.workbooks import WorkbookReader

_READERS = {".csv": CsvReader, ".tsv": CsvReader, ".txt": CsvReader, ".parquet": ParquetReader, ".xlsx": WorkbookReader}


def reader_for(name: str, source: Any) -> Reader:
    if not isinstance(source, Path):
        return FrameReader(name, source)
    if source.suffix.lower() not in _READERS:
        raise ReviveError(f"{name}: a table's name must end in {', '.join(_READERS)}. Export it as one of these.")
    return _READERS[source.suffix.lower()](name, source)
