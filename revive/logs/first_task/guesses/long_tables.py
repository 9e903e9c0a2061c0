"""Whether a table has a row for each reading, and which columns say what."""

import contextlib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from revive.errors import ReviveError
from revive.logs.first_task.guesses.quality_columns import may_be_quality
from revive.logs.first_task.guesses.time_columns import some_cells
from revive.logs.tables.cells import Cells, Chunks, coded, has_text, one_type
from revive.logs.tables.dialects import CLOCK, DATE, MAX_COLUMNS, mostly
from revive.logs.tables.readers import RawTable
from revive.logs.tables.shapes import SplitTable
from revive.logs.tables.times.timestamps import read_timestamps
from revive.task import folded, shorten

_TAG = re.compile(
    r"(tag|(data)?point|signal|var|variable|sensor|item|metric|channel|parameter|field|entity|attribute|node|messstelle)"
    r"(name|id|path)?|name"
)
_VALUE = re.compile(
    r"(raw|numeric|float|int|string|bool|tag|point|var|iptrend)?(value|val)|reading|(mess)?wert|valeur|valore?"
)
_ABOUT_A_READING = re.compile(r"min|max|std|count|value|time|table|index|unnamed|(^|_)(id|ms|no|nr)$")
_TRIED_TAGS = 5


def _word(name: str) -> str:
    return folded(shorten(name))


def names_tags(name: str) -> bool:
    return bool(_TAG.fullmatch(_word(name)))


def guess_tag_and_values(
    tables: Sequence[RawTable], names: Sequence[str], tag: str | None, values: tuple[str, ...], episode: str | None
) -> tuple[str, tuple[str, ...]] | None:
    """The columns of a long table. `names` are those that are neither time nor episode."""
    first, is_given = tables[0], bool(tag or values)
    samples = {name: some_cells(first.columns[name]) for name in names if name != tag and not may_be_quality(name)}
    plain = [name for name, cells in samples.items() if not (mostly(DATE, cells) or mostly(CLOCK, cells))]
    numeric = [name for name in plain if not names_tags(name) and _is_numeric(first, name)]
    called = _filled_in_turn(tables, [name for name in plain if _VALUE.fullmatch(_word(name))])
    values = values or called or tuple(numeric if len(numeric) == 1 else ())
    if values and not tag:
        labels = {name: _labels(tables, name) for name in plain if name not in values and name not in numeric}
        counts = {name: int(codes.max()) + 1 for name, codes in labels.items()}
        fitting = [name for name, count in counts.items() if 1 < count <= min(MAX_COLUMNS, len(labels[name]) / 2)]
        fitting.sort(key=lambda name: (not names_tags(name), -counts[name]))
        likely = (name for name in fitting if is_given or called or names_tags(name))
        if not is_given and any(_is_signal(first, name) for name in numeric if name not in values):
            likely = (name for name in fitting if names_tags(name) and _shares_stamps(first, episode))
        tag = next((name for name in likely if _takes_turns(first, name, episode)), None)
    if is_given and not (tag and values):
        raise ReviveError(f"{first.name}: name both columns of the long table, with --tag and --value.")
    return (tag, values) if tag and values else None


def _filled_in_turn(tables: Sequence[RawTable], names: list[str]) -> tuple[str, ...]:
    """The fullest column, and those that hold what it leaves blank, as where whole numbers have their own."""
    if len(names) < 2:
        return tuple(names)
    filled = {
        name: np.concatenate([has_text(chunk) for table in tables for chunk in table.columns[name]]) for name in names
    }
    fullest = max(names, key=lambda name: filled[name].sum())
    return (fullest, *(name for name in names if filled[name].any() and not (filled[name] & filled[fullest]).any()))


def _is_numeric(table: RawTable, name: str) -> bool:
    cells = Cells([table.columns[name][0][:10_000]], table.dialect)
    values, unknown = cells.resolve()
    return bool(np.isfinite(values).sum() > unknown.sum())


def _labels(tables: Sequence[RawTable], name: str) -> np.ndarray:
    with contextlib.suppress(ValueError, NotImplementedError):
        return coded([chunk for table in tables for chunk in table.columns[name]], fill=True)[0]
    return np.zeros(1, np.int32)


def _is_signal(table: RawTable, name: str) -> bool:
    """A long table's other numbers only describe the reading."""
    return not _ABOUT_A_READING.search(shorten(name)) and len(set(some_cells(table.columns[name]))) > 2


def _shares_stamps(table: RawTable, episode: str | None) -> bool:
    stamps = _stamp_codes(table)
    if episode:
        stamps = np.unique(stamps, return_inverse=True)[1] * len(stamps) + _labels([table], episode)
    return len(np.unique(stamps)) < 0.9 * len(stamps)


def _takes_turns(table: RawTable, name: str, episode: str | None) -> bool:
    """Whether the labels alternate, or each goes through the same times. A mode, such as AUTO, does neither."""
    changes = np.flatnonzero(np.diff(_labels([table], name)))
    if names_tags(name) and not len(changes):  # a file for each tag
        return True
    if episode:
        changes = np.setdiff1d(changes, np.flatnonzero(np.diff(_labels([table], episode))))
    if names_tags(name) and len(changes) > 0.1 * len(table.lines):
        return True
    if len(changes) > 0.9 * len(table.lines):
        return True
    rows = np.column_stack([changes - 1, changes, changes + 1])[:1000].clip(0).ravel()
    columns = [[one_type(table.columns[time], table.dialect).take(rows)] for time in table.dialect.time]
    with contextlib.suppress(ReviveError):
        within, across = np.diff(read_timestamps(columns, table.dialect, table.name).seconds.reshape(-1, 3)).T
        if len(across) and np.mean(within * across < 0) > 0.5:
            return True
    return _shares_stamps(table, episode)


def _stamp_codes(table: RawTable) -> np.ndarray:
    codes = np.zeros(len(table.lines), np.int64)
    for name in table.dialect.time:
        codes = codes * len(codes) + _labels([table], name)
    return codes


def tells_apart(table: RawTable, name: str) -> bool:
    """Whether the column has a few labels, and no two rows have the same stamp and label."""
    codes = _labels([table], name)
    if not 0 < codes.max() < len(codes) / 3:
        return False
    stamps = np.unique(_stamp_codes(table), return_inverse=True)[1]
    pairs = len(np.unique(stamps * (int(codes.max()) + 1) + codes))
    return bool(pairs > max(0.95 * len(codes), 0.5 * (stamps.max() + 1) * (codes.max() + 1)))


def machine_column(file: SplitTable, lines: np.ndarray, others: Mapping[str, Chunks]) -> str | None:
    """One of the `others` that takes turns within a tag, as if several machines had tags of one name.

    `lines` are those of the whole table.
    """
    busiest = sorted(file.tables, key=lambda part: -len(part.order))[:_TRIED_TAGS]
    for name in others:
        codes, labels = np.zeros(0, np.int32), list[str]()
        with contextlib.suppress(ValueError, NotImplementedError):  # a type with no text, such as a list
            codes, labels = coded(others[name])
        if not 1 < len(labels) <= len(codes) / 20 or any(re.fullmatch(r"-?\d*[.,]\d+", each) for each in labels[:100]):
            continue
        for part in busiest:
            order = part.order[np.lexsort((part.seconds, part.episodes))]
            own = codes[np.searchsorted(lines, part.raw.lines[order])]
            if len(own) > 10 and np.mean(np.diff(own) != 0) > 0.3:
                return name
    return None
