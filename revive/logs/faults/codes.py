"""The numbers that loggers write for no reading, such as -9999. `levels` are a column's sorted distinct values."""

import re
from collections.abc import Iterable

import numpy as np

_NINES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99_999, 999_999)
_ENDS_OF_16_BITS = (3276.7, -3276.8, 32_767, -32_767, -32_768, 65_535)
USUAL_CODES = (-99, -99.9, -99.99, *_NINES, *(-each for each in _NINES), *_ENDS_OF_16_BITS)
"""For a deployed model, which compares numbers and cannot spell them. Stored policies and guards rely on this list."""

LEAST_CODE = 99  # in size, for a number that is not spelled like a code
FEW_LEVELS = 8  # a column with fewer is a setting or a switch, and may well have a distant one

_DIGITS = re.compile(r"9{3,}|8{3,}|3276[678]|6553[45]")  # wherever the point is
_NUMBERS = re.compile(r"-?9{3,}(\d|\.25)|-99|-127")
_EVERYDAY = (-88, 300)  # in between, such digits are as likely a reading, like a humidity of 99.9
_HUGE = 1e19
_ENDS = 3
_WIDER = 3  # times the widest gap between the readings
_FAR_SPANS, _OTHER_SIGN_SPANS = 10, 2


def is_spelled_like_code(value: float) -> bool:
    text = f"{value:.7g}"
    digits = text.lstrip("-").replace(".", "").rstrip("0")
    return abs(value) > 1 and bool(_DIGITS.fullmatch(digits) or _NUMBERS.fullmatch(text))


def is_code(value: float) -> bool:
    """Whether the number is suspect by itself."""
    return abs(value) >= _HUGE or (not _EVERYDAY[0] < value < _EVERYDAY[1] and is_spelled_like_code(value))


def codes_in(levels: np.ndarray) -> list[float]:
    """Codes such as -9999 at the ends of the range, if they stand well apart from the readings."""
    suspects = [each for each in _ends(levels, _ENDS) if is_code(each)]
    others = np.setdiff1d(levels, suspects)
    return [each for each in suspects if not len(others) or _beyond(each, others) > np.ptp(others)]


def codes_shared(levels: np.ndarray, known: Iterable[float]) -> list[float]:
    """Those of the codes `known` from other columns that are markers in this one too, as `levels` holds them.

    A known code needs less proof, but one in the midst of the readings, or just past them, may be a reading. A marker
    that is an everyday number, like 0, says nothing about another column.
    """
    suspects = [each for each in levels[among(levels, known)].tolist() if is_code(each) or abs(each) >= LEAST_CODE]
    others = np.setdiff1d(levels, [*suspects, *codes_in(levels)])
    if not len(others):
        return [each for each in suspects if is_code(each)]
    span, widest = np.ptp(others), np.diff(others).max(initial=0)

    def is_marker(value: float) -> bool:
        if not is_code(value):
            return len(others) >= FEW_LEVELS and _beyond(value, others) > span
        return value < 0 <= others[0] or _beyond(value, others) > min(span, max(_WIDER * widest, span / 10))

    return [each for each in suspects if is_marker(each)]


def far_off(levels: np.ndarray) -> list[float]:
    """The few levels, however they are spelled, that lie far from all others. Zero is a plant that is off."""
    if len(levels) < FEW_LEVELS:
        return []
    count = min(_ENDS, len(levels) // 4)
    core = levels[count:-count]
    return [
        each
        for each in _ends(levels, count)
        if each and _beyond(each, core) > (_OTHER_SIGN_SPANS if each < 0 <= core[0] else _FAR_SPANS) * np.ptp(core)
    ]


def among(cells: np.ndarray, codes: Iterable[float]) -> np.ndarray:
    """Compared as float32, since one column may hold -999.9 more exactly than another."""
    with np.errstate(over="ignore"):
        return np.isin(cells.astype(np.float32, copy=False), np.array(list(codes), np.float32))


def _ends(levels: np.ndarray, count: int) -> list[float]:
    return list(np.unique(np.append(levels[:count], levels[-count:])).tolist())


def _beyond(value: float, levels: np.ndarray) -> float:
    return max(float(levels[0]) - value, value - float(levels[-1]))
