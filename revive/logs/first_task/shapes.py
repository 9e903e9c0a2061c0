"""Whether a table is long, and which of its columns hold quality flags or episodes."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from revive.errors import ReviveError
from revive.logs.first_task.time_columns import some_cells
from revive.logs.tables.cells import BLANKS, Cells, coded
from revive.logs.tables.dialects import CLOCK, DATE, MAX_COLUMNS, mostly
from revive.logs.tables.quality import flag_key, plainly_bad, plainly_good
from revive.logs.tables.readers import RawTable
from revive.logs.tables.timeline import usual_step
from revive.task import Marker, folded, shorten

_TAG = re.compile(
    r"(tag|(data)?point|signal|variable|sensor|item|metric|channel|parameter|field|entity|attribute|node|messstelle)"
    r"(name|id|path)?|name"
)
_VALUE = re.compile(r"(raw|numeric|float|tag|point)?(value|val)|reading|(mess)?wert|valeur|valore?|result")
_EPISODE = re.compile(r"(episode|batch|run|trial|experiment|trajectory|traj)(_?(id|no|nr|number))?")
_QUALITY_WORDS = {"quality", "qual", "qualitat", "opcquality", "qc", "questionable"}
_FLAG_WORDS = _QUALITY_WORDS | {"status", "statuscode", "flag", "q", "valid"}
_ON_OFF = {0.0, 1.0, "on", "off", "true", "false", "yes", "no", "run", "running", "stop", "stopped"}
_MOST_FLAGS = 20
_USUALLY = 0.7


def _word(name: str) -> str:
    return folded(shorten(name))


def names_tags(name: str) -> bool:
    return bool(_TAG.fullmatch(_word(name)))


def guess_tag_and_value(
    tables: Sequence[RawTable], names: Sequence[str], tag: str | None, value: str | None
) -> tuple[str, str] | None:
    """The two columns of a long table. `names` are those that are neither time nor episode."""
    first = tables[0]
    names = [name for name in names if not _flags(tables, name)]
    plain = [
        name for name in names if not (mostly(DATE, some := some_cells(first.columns[name])) or mostly(CLOCK, some))
    ]
    numeric = [name for name in plain if name != tag and not names_tags(name) and _is_numeric(first, name)]
    called = [name for name in plain if _VALUE.fullmatch(_word(name)) and name != tag]
    is_given, value = bool(tag or value), value or next(iter(called or (numeric if len(numeric) == 1 else [])), None)
    if value and not tag:
        labels = {name: _labels(tables, name) for name in plain if name != value and name not in numeric}
        counts = {name: int(codes.max()) + 1 for name, codes in labels.items()}
        fitting = [name for name, count in counts.items() if 1 < count <= min(MAX_COLUMNS, len(labels[name]) / 2)]
        takes_turns = (name for name in fitting if (is_given or called) and _takes_turns(first, name))
        tag = max(filter(names_tags, fitting), key=counts.__getitem__, default=None)
        tag = tag or max(takes_turns, key=counts.__getitem__, default=None)
    if is_given and not (tag and value):
        raise ReviveError(f"{first.name}: name both columns of the long table, with --tag and --value.")
    return (tag, value) if tag and value else None


def _is_numeric(table: RawTable, name: str) -> bool:
    cells = Cells([table.columns[name][0][:10_000]], table.dialect)
    values, unknown = cells.resolve()
    return bool(np.isfinite(values).sum() > unknown.sum())


def _labels(tables: Sequence[RawTable], name: str) -> np.ndarray:
    with contextlib.suppress(ValueError, NotImplementedError):
        return coded([chunk for table in tables for chunk in table.columns[name]], fill=True)[0]
    return np.zeros(1, np.int32)


def _takes_turns(table: RawTable, name: str) -> bool:
    """Whether the labels share their stamps, or alternate. A mode, such as AUTO, does neither."""
    codes, stamps = _labels([table], name), _stamp_codes(table)
    return len(np.unique(stamps)) < 0.9 * len(stamps) or np.mean(np.diff(codes) != 0) > 0.9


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


def _counts(tables: Sequence[RawTable], name: str) -> dict[Marker, int]:
    """How often each flag occurs. It is empty if there are too many to be flags."""
    codes, texts = coded([chunk for table in tables for chunk in table.columns[name]])
    counts: Counter[Marker] = Counter()
    for text, count in zip(texts, np.bincount(codes), strict=True) if len(texts) <= _MOST_FLAGS else ():
        if folded(text) not in BLANKS:
            counts[text if isinstance(key := flag_key(text), str) else key] += int(count)
    return counts


def _flags(tables: Sequence[RawTable], name: str) -> dict[Marker, int]:
    """How often each flag occurs, if the column holds quality flags. A pump's status is a signal, and is not one."""
    words = set(shorten(name).split("_"))
    counts = _counts(tables, name) if words & _FLAG_WORDS else {}
    texts = [flag for flag in counts if isinstance(flag, str)]
    if not texts:
        return counts if 192 in counts or words & _QUALITY_WORDS else {}
    known = any(plainly_bad(text) or (plainly_good(text) and folded(text) != "ok") for text in texts)
    return counts if known or (words & _QUALITY_WORDS and not any(re.search(r"\d", text) for text in texts)) else {}


def guess_quality(
    tables: Sequence[RawTable], names: Sequence[str], value: str | None, is_signal: Callable[[str], bool]
) -> dict[str, str]:
    """The quality column of each column that has one. For a long table, that of its `value` column."""
    flags = {name: found for name in names if name != value and not is_signal(name) and (found := _flags(tables, name))}
    if value:
        return {value: max(flags, key=lambda name: any(map(plainly_good, flags[name])))} if flags else {}
    stems = {_without_flag_words(name): name for name in names if name not in flags}
    quality, waiting = dict[str, str](), list[str]()
    for name in names:
        if name not in flags:
            waiting.append(name)
        elif (stem := _without_flag_words(name)) in stems and stem:
            quality[stems[stem]] = name
        elif not stem and any(plainly_good(flag) or plainly_bad(flag) for flag in flags[name]):
            # A column that is just called Quality is for those before it. Grades such as 1 to 5 are a signal.
            quality, waiting = dict.fromkeys(waiting, name) | quality, []
    return quality


def _without_flag_words(name: str) -> str:
    words = shorten(name).split("_")
    rest = [word for word in words if word not in _FLAG_WORDS and word not in ("value", "code")]
    return "" if all(map(str.isdigit, rest)) else "".join(rest)


def guess_good(tables: Sequence[RawTable], name: str) -> list[Marker]:
    """The flags of good readings, or none if they are the usual ones. Historians disagree on what 0 means."""
    flags = _counts(tables, name)
    if not flags or any(plainly_good(flag) for flag in flags) or all(map(plainly_bad, flags)):
        return []
    usual = max(flags, key=flags.__getitem__)
    if flags[usual] < _USUALLY * sum(flags.values()):
        shown = ", ".join(flag if isinstance(flag, str) else f"{flag:.15g}" for flag in flags)
        raise ReviveError(
            f"{tables[0].name}: {name!r} seems to hold quality flags: {shown}. Name those of good readings with "
            "--good. If it is a signal, give it a role, as with --state."
        )
    return [usual]


def episode_column(names: Collection[str]) -> str | None:
    return next((name for name in names if _EPISODE.fullmatch(shorten(name))), None)


def is_running_status(table: RawTable, name: str, seconds: np.ndarray | None) -> bool:
    """Whether a column called Run says that a machine runs. It then has two values, and time goes on across them."""
    labels = coded(table.columns[name])[1]
    keys = {flag_key(label) for label in labels if folded(label) not in BLANKS}
    if shorten(name) != "run" or not keys <= _ON_OFF:
        return False
    changes = np.flatnonzero(np.diff(coded(table.columns[name], fill=True)[0]))
    if seconds is None:
        return len(changes) > 1 or not keys <= {0.0, 1.0}
    steps = np.diff(seconds) * (1 if np.nanmedian(np.diff(seconds)) >= 0 else -1)
    goes_on = (steps[changes] > 0) & ((steps[changes] < 1.5 * (usual_step(np.sort(seconds)) or 0)) | (len(changes) > 1))
    return bool(not len(changes) or np.mean(goes_on) > 0.9)
