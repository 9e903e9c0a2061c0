"""What reading and the audit have to say about the logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Level = Literal["warning", "note"]

_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    kind: str
    """Such as `torn_line` or `stuck`. docs/data.md and docs/audit.md list them."""
    level: Level
    text: str
    """The whole message, including the place."""
    file: str | None = None
    column: str | None = None
    row: int | None = None
    """The first row concerned: a table's line, counted from 1, or an array's row, counted from 0."""
    count: int = 1
    """How many rows are concerned."""
    brief: str = ""
    """What matters most in a text that grows with the number of columns."""


def name_rows(rows: np.ndarray | Sequence[int], word: str = "row") -> str:
    more = f" and {len(rows) - _SHOWN:,} more" if len(rows) > _SHOWN else ""
    return f"{word}{'s' if len(rows) > 1 else ''} {', '.join(map(str, rows[:_SHOWN]))}{more}"


def quoted(names: Sequence[str], most: int = _SHOWN) -> str:
    shown = [repr(name) for name in names[:most]] + [f"{len(names) - most:,} more"] * (len(names) > most)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"
