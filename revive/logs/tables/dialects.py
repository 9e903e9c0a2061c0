"""The one guesser of how a table is written. It serves `init`, tasks that leave a key out, and what-if schedules."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from revive.errors import ReviveError
from revive.logs.tables.cells import MAY_BE_THOUSANDS
from revive.logs.tables.csv_files import CsvReader
from revive.logs.tables.readers import Header, Reader
from revive.logs.tables.workbooks import WorkbookReader
from revive.task import Dialect, date_formats, folded

MAX_COLUMNS = 20_000
SAMPLE_LINES = 200

_NUMBER_OR_DATE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?|\d+[-/.:][\w-]+[\d\-/.:,+TZ APM]*[A-Z]{0,5}")
_WITH_MARK = {".": r"\d*\.\d+", ",": r"(\d*,\d+|\d+,)"}

DATE = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- /][^\W\d]{3,9}[- /]\d{2,4}|[^\W\d]{3,9} \d\d?,? \d{4})(?![.\d]).*"
)
CLOCK = re.compile(r"(\d+ days?,? )?\d+:\d\d?(:[\d.,]+)?( ?[AaPp][Mm])?")
_FOR_EACH_TAG = {"time", "timestamp", "date", "datetime", "quality", "status", "flag"}

_TIMESTAMP = re.compile(
    r"(?P<date>.+?)(?:(?P<joint>,? +|[T_])"
    r"(?P<clock>\d{1,2}:\d\d[\d:.,]*(?: ?[AaPp][Mm])?)(?P<zone> ?(?:Z|UTC|[-+][\d:]+))?)?"
)
_CLOCK_FORMATS = [
    f"{hour}:%M{seconds}{am_pm}"
    for hour, am_pm in (("%H", ""), ("%I", " %p"), ("%I", "%p"))
    for seconds in ("", ":%S", ":%S.%f", ":%S,%f")
]


def guess_header(reader: Reader, given: Dialect, wanted: Collection[str] = (), separators: str = ",;\t| ") -> Header:
    """The header, with the separator or worksheet that goes with it.

    It is the row that holds the most `wanted` names; what is `given` is tried first, and wins a tie. With no names to
    look for, as in `init`, it is the row of text above the rows of numbers, and what is `given` is binding.
    """
    keys, headers = set(map(folded, wanted)), []
    for dialect in _candidates(reader, given, separators if wanted or not given.separator else ""):
        if header := _header(reader, dialect, keys):
            headers.append(header)
            if dialect == given and _matches(header.names, keys) == len(keys):
                break
    if not headers:
        raise ReviveError(
            f"{reader.name}: no header with rows of numbers below it was found. Check that the file is not empty, or "
            "say where its header is with `revive init --separator` and `--skip-rows`."
        )
    most = max(_matches(header.names, keys) for header in headers)
    headers = [header for header in headers if _matches(header.names, keys) == most]
    if isinstance(reader, WorkbookReader) and len(headers) > 1 and (most or not keys):
        raise ReviveError(
            f"{reader.name}: the worksheets {', '.join(repr(each.dialect.sheet) for each in headers)} all have a table "
            "that fits. Name one with `revive init --sheet`, or as `sheet` in the task file's `data` section."
        )
    best = headers[0] if keys else max(headers, key=_separator_score)
    if len(best.names) > MAX_COLUMNS:
        raise ReviveError(f"{reader.name}: it has more than the limit of {MAX_COLUMNS:,} columns. Export fewer.")
    return best


def _candidates(reader: Reader, given: Dialect, separators: str) -> list[Dialect]:
    if isinstance(reader, CsvReader):
        return [replace(given, separator=each) for each in dict.fromkeys((given.separator or "") + separators)]
    if isinstance(reader, WorkbookReader):
        sheets = [given.sheet] if given.sheet else list(reader.worksheets)
        return [replace(given, sheet=sheet, separator=None) for sheet in sheets]
    return [given]


def _header(reader: Reader, dialect: Dialect, keys: set[str]) -> Header | None:
    skipped, rows = dialect.skip_rows or 0, dict[int, list[str]]()
    with contextlib.suppress(csv.Error):  # with the wrong separator, a whole line is one oversized field
        rows.update(reader.rows(dialect, skipped + SAMPLE_LINES))
    if "".join(rows.get(1, []))[:6].count("\0") > 1:
        raise UnicodeError("its first line holds zero bytes")  # UTF-16 with no byte-order mark passes for UTF-8
    if keys or 0 in rows:
        line = max(rows, key=lambda line: (_matches(rows[line], keys), line > skipped), default=None)
    elif dialect.skip_rows is not None:
        line = next((line for line in rows if line > skipped and any(rows[line])), None)
    else:
        line = _line_above_values(rows)
    if line is None:
        return None
    names = [name.replace("\ufeff", "").strip() for name in rows[line]]
    sample = [[cell.strip() for cell in rows[each]] for each in rows if each > line and any(map(str.strip, rows[each]))]
    above = max((each for each in rows if each < line), default=0)
    names = _told_apart(names, sample, keys | set(map(folded, dialect.time)))
    return Header(replace(dialect, skip_rows=above), names, line, sample)


def _told_apart(names: list[str], sample: list[list[str]], keys: set[str]) -> list[str]:
    """Columns of time or quality often have no name, or all the same one. They are named as pandas names them."""
    seen, distinct = Counter[str](), []

    def cells(at: int) -> list[str]:
        return [row[at] for row in sample if at < len(row) and row[at]]

    def holds_time(at: int) -> bool:
        return mostly(DATE, cells(at)) or mostly(CLOCK, cells(at))

    # A tag's name may stand above its times, with none above its values.
    if len(names) > 2 and all(names[::2]) and not any(names[1::2]) and all(map(holds_time, range(0, len(names), 2))):
        return [each for name in names[::2] for each in (f"{name} time", name)]
    for at, name in enumerate(names):
        other = f"{name}.{seen[name]}" if name else f"Unnamed: {at}"
        is_renamed = (seen[name] or not name) and (
            folded(name) in _FOR_EACH_TAG or folded(other) in keys or holds_time(at)
        )
        distinct.append(other if is_renamed else name)
        seen[name] += 1
    return distinct


def mostly(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell[:60])) for cell in cells) > len(cells)


def _matches(cells: list[str], keys: set[str]) -> int:
    return len(keys.intersection(map(folded, cells[:MAX_COLUMNS]))) if keys else 0


def _line_above_values(rows: dict[int, list[str]]) -> int | None:
    """The fullest row above the first row of values. Of equally full neighbours the first, as units go below names."""
    filled = [sum(map(bool, cells)) for cells in rows.values()]
    values = [sum(bool(_NUMBER_OR_DATE.fullmatch(cell[:60])) for cell in cells) for cells in rows.values()]
    lower_half = slice(len(rows) // 2, None)  # taken to be data
    if not any(filled[lower_half]):
        return None
    usual_filled = Counter(filter(None, filled[lower_half])).most_common(1)[0][0]
    usual_values = sorted(values[lower_half])[len(rows) // 4]
    widths = [len(cells) for cells in rows.values()]
    for row in range(1, len(rows)):
        # Where time columns have no name, just half of the header is filled.
        half = 2 * filled[row - 1] == usual_filled and widths[row - 1] == widths[row]
        if (
            2 * values[row] > usual_values
            and 2 * filled[row] > usual_filled
            and (half or 2 * max(filled[:row]) > usual_filled)
        ):
            fullest = [above for above in range(row) if filled[above] == max(filled[:row])]
            first = next(above for above in reversed(fullest) if above - 1 not in fullest)
            first = _row_of_names(list(rows.values()), first, row)
            return list(rows)[first] if 2 * values[first] < filled[first] else None
    return None


def _row_of_names(rows: list[list[str]], fullest: int, values: int) -> int:
    """The fullest row, unless it is an annotation such as `#group`, or repeats `Time,Value` below each tag's name."""
    notes = [row for row in range(values) if rows[row] and re.fullmatch("#[a-z]+", rows[row][0])]
    if fullest in notes and len(notes) > 1 and notes[-1] + 1 < values:
        return notes[-1] + 1
    names, above = rows[fullest], [cell for cell in rows[fullest - 1] if cell] if fullest else []
    return fullest - 1 if len(set(above)) > 1 and names == names[:2] * len(above) else fullest


def _separator_score(header: Header) -> tuple[bool, float, int]:
    """The right separator gives rows as wide as the header, and leaves no semicolon or tab inside a cell."""
    width, rows = len(header.names), header.sample or [header.names]
    fitting = sum(abs(len(cells) - width) <= 1 and not any(cells[width:]) for cells in rows)
    cells = [cell for cells in rows for cell in cells if cell]
    clean_share = sum(";" not in cell and "\t" not in cell for cell in cells) / max(len(cells), 1)
    penalty = 1 if header.dialect.separator == " " else 0  # spaces also occur inside names and dates
    return width > 1 and 2 * fitting > len(rows), round(clean_share, 1) - penalty, width


def guess_decimal(dialect: Dialect, cells: Sequence[str], source: str, fix: str) -> Dialect:
    """The dialect with the decimal mark that the cells show. If they leave it in doubt, the error ends with `fix`."""
    numbers = {
        mark: [cell for cell in cells if re.fullmatch(rf"[-+\u2212]?{digits}([eE][-+]?\d+)?", cell)]
        for mark, digits in _WITH_MARK.items()
    }
    certain = {mark: sum(not MAY_BE_THOUSANDS.fullmatch(cell) for cell in numbers[mark]) for mark in numbers}
    if any(certain.values()):
        return replace(dialect, decimal="," if certain[","] > certain["."] else ".")
    # Semicolons come from countries where a point marks thousands.
    if doubtful := numbers[","] or (numbers["."] if dialect.separator == ";" else []):
        raise ReviveError(f"{source}: the mark in {doubtful[0]!r} could set off decimals or thousands. {fix}")
    return dialect


def guess_time_format(example: str, order: str) -> str | None:
    """The strptime pattern of a timestamp. pandas' own guesser fails on two-digit years and on AM and PM."""
    parts = _TIMESTAMP.fullmatch(example)
    date = _first_fit(parts["date"], date_formats(order)) if parts else None
    if not parts or not date or not parts["clock"]:
        return date
    clock = _first_fit(re.sub(r"(?<=[.,]\d{6})\d+", "", parts["clock"]), _CLOCK_FORMATS)  # %f takes six digits
    zone = re.sub(r"Z|[-+].*", "%z", parts["zone"] or "")
    return f"{date}{parts['joint']}{clock}{zone}" if clock else None


def _first_fit(text: str, patterns: Iterable[str]) -> str | None:
    for pattern in patterns:
        with contextlib.suppress(ValueError):
            datetime.strptime(text, pattern)
            return pattern
    return None
