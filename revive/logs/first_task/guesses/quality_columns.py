"""Which columns hold quality flags, and which flags are good."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from revive.errors import ReviveError
from revive.logs.tables.cells import BLANKS, coded
from revive.logs.tables.quality import flag_key, plainly_bad, plainly_good
from revive.logs.tables.readers import RawTable
from revive.task import Marker, folded, shorten

_QUALITY_WORDS = {"quality", "qual", "qualitat", "opcquality", "qc", "questionable"}
_FLAG_WORDS = _QUALITY_WORDS | {"status", "statuscode", "flag", "flags", "q", "valid", "validity"}
_IN_A_LONG_TABLE = re.compile("qual|status|valid|integrity|good|bad|questionable|flag|^qc?$")
_OPC_UA_UNCERTAIN = 0x4000_0000  # and above
_OPC_DA_UNUSED = 96  # up to 191
_YES_OR_NO = {0.0, 1.0, "true", "false", "yes", "no"}
_MOST_FLAGS = 20
_USUALLY = 0.7


def _counts(tables: Sequence[RawTable], name: str) -> dict[Marker, int]:
    """How often each flag occurs. It is empty if there are too many to be flags."""
    codes, texts = coded([chunk for table in tables for chunk in table.columns[name]])
    counts: Counter[Marker] = Counter()
    for text, count in zip(texts, np.bincount(codes), strict=True) if len(texts) <= _MOST_FLAGS else ():
        if flag_key(text) not in BLANKS:
            counts[text if isinstance(key := flag_key(text), str) else key] += int(count)
    return counts


def _are_plain(flags: Mapping[Marker, int]) -> bool:
    """Whether nothing but a quality column holds such values."""
    if words := [flag for flag in flags if isinstance(flag, str)]:
        return any(plainly_bad(word) or (plainly_good(word) and folded(word) != "ok") for word in words)
    numbers = [float(flag) for flag in flags]
    is_opc_da = 192 in flags and all(plainly_good(number) or 0 <= number < _OPC_DA_UNUSED for number in numbers)
    is_opc_ua = all(number == 0 or _OPC_UA_UNCERTAIN <= number < 2**32 for number in numbers) and any(numbers)
    return (is_opc_da and 4 * flags[192] > sum(flags.values())) or is_opc_ua


def _flags(tables: Sequence[RawTable], name: str) -> dict[Marker, int]:
    """How often each flag occurs, if the column holds quality flags. A pump's status is a signal, and is not one."""
    words = set(shorten(name).split("_"))
    counts = _counts(tables, name) if words & _FLAG_WORDS else {}
    keys = set(map(flag_key, counts))
    is_binary = keys <= _YES_OR_NO or "ok" in keys
    return counts if _are_plain(counts) or (words & _QUALITY_WORDS and is_binary) else {}


def may_be_quality(name: str) -> bool:
    """In a long table, where no column is a signal."""
    return bool(_IN_A_LONG_TABLE.search(shorten(name)))


def quality_of_lines(tables: Sequence[RawTable], names: Sequence[str]) -> str | None:
    """A long table's quality column. Of several, it is the plainest, or else one that ever changes."""
    flags = {name: found for name in names if may_be_quality(name) and (found := _counts(tables, name))}
    return max(flags, key=lambda name: (_are_plain(flags[name]), len(flags[name]) > 1), default=None)


def quality_by_column(
    tables: Sequence[RawTable], names: Sequence[str], is_signal: Callable[[str], bool]
) -> dict[str, str]:
    flags = {name: found for name in names if not is_signal(name) and (found := _flags(tables, name))}
    stems = {without_flag_words(name): name for name in names if name not in flags}
    quality, waiting = dict[str, str](), list[str]()
    for name in names:
        if name not in flags:
            waiting.append(name)
        elif (stem := without_flag_words(name)) in stems and stem:
            quality[stems[stem]] = name
        elif not stem and any(plainly_good(flag) or plainly_bad(flag) for flag in flags[name]):
            # A column that is just called Quality is for those before it. Grades such as 1 to 5 are a signal.
            quality, waiting = dict.fromkeys(waiting, name) | quality, []
    return quality


def without_flag_words(name: str) -> str:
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
