"""Which readings a historian's quality flags rule out."""

import re
from collections.abc import Collection

import numpy as np

from revive.logs.tables.cells import BLANKS, Chunks, coded
from revive.task import Marker, folded

_GOOD = re.compile(r"good.*|ok|valid|gut")
_BAD = re.compile(r"(bad|uncertain|questionable|doubtful|suspect|invalid|schlecht|commfail).*")
_OPC_GOOD = range(192, 220)  # OPC DA: the two highest bits of the quality byte


def flag_key(flag: Marker) -> Marker:
    """The form in which flags are compared, so that 192, 192.0 and '192' are one."""
    text = folded(flag).strip("{}")
    if re.fullmatch("0x[0-9a-f]{1,8}", text):
        return float(int(text, 16))
    return float(text.replace(",", ".")) if re.fullmatch(r"-?\d{1,20}([.,]0*)?", text) else text


def plainly_good(flag: Marker) -> bool:
    key = flag_key(flag)
    return bool(_GOOD.fullmatch(key)) if isinstance(key, str) else key in _OPC_GOOD


def plainly_bad(flag: Marker) -> bool:
    return bool(_BAD.fullmatch(str(flag_key(flag))))


def is_good(flag: str, good: Collection[Marker]) -> bool:
    """A blank passes, as some exports flag only the faults. `good`, if it lists any, replaces the usual flags."""
    return flag_key(flag) in BLANKS or (flag_key(flag) in map(flag_key, good) if good else plainly_good(flag))


def bad_rows(flags: Chunks, good: Collection[Marker]) -> tuple[np.ndarray, list[str]]:
    """A mask of the rows whose flag is not good, and those flags."""
    codes, words = coded(flags)
    bad = np.array([not is_good(word, good) for word in words], bool)
    return bad[codes], [word for word, each in zip(words, bad, strict=True) if each]
