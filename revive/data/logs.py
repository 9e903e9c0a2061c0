"""The logs of a plant: one array for each variable, with trajectories lying end to end."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from revive.task.graph import Stack

_BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Source:
    """The rows, from `begin` up to but not including `end`, that one file gave."""

    name: str
    begin: int
    end: int


@dataclass(frozen=True, eq=False)
class Logs:
    values: dict[str, np.ndarray]
    """Raw units, [N, W], NaN where a cell is missing. Float32, or float64 where float32 would lose the signal."""
    ends: np.ndarray
    """Each trajectory's exclusive end row, int64 [K]."""
    terminal: np.ndarray
    """Whether `done` ended each trajectory, as against its being cut off, bool [K]."""
    sources: tuple[Source, ...]

    @property
    def rows(self) -> int:
        return int(self.ends[-1])

    @property
    def begins(self) -> np.ndarray:
        return np.concatenate([[0], self.ends[:-1]]).astype(np.int64)

    def blocks(self) -> list[slice]:
        """All rows in pieces, so that working copies stay small."""
        return [slice(begin, begin + _BLOCK_ROWS) for begin in range(0, self.rows, _BLOCK_ROWS)]

    def fingerprint(self) -> str:
        """A hash of the numbers and borders. File names, memory layout and the order of variables play no part."""
        digest = hashlib.sha256(self.ends.astype("<i8").tobytes() + self.terminal.astype("u1").tobytes())
        for name, array in sorted(self.values.items()):
            digest.update(repr((name, array.shape)).encode())
            for block in (array[rows] for rows in self.blocks()):
                digest.update(np.where(np.isnan(block), np.nan, block).astype("<f8").tobytes())  # one NaN pattern
        return digest.hexdigest()

    def following(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        """The variable one row after `rows`, [rows, W]. NaN on each trajectory's last row."""
        after = np.arange(*rows.indices(self.rows)) + 1
        later = self.values[name].take(after, axis=0, mode="clip")
        later[self.ends[np.searchsorted(self.ends, after)] == after] = np.nan
        return later

    def stacked(self, stack: Stack, rows: slice = slice(None)) -> np.ndarray:
        """The stack's frames at `rows`, oldest first, [rows, frames * W]. A trajectory's first frame pads its start."""
        now = np.arange(*rows.indices(self.rows))
        first = self.begins[np.searchsorted(self.ends, now, side="right")]
        lags = stack.delay + np.arange(stack.frames)[::-1]
        return self.values[stack.source][np.maximum(now[:, None] - lags, first[:, None])].reshape(len(now), -1)


def concatenate(parts: Sequence[Logs]) -> Logs:
    """The parts end to end. A variable that only some of them logged is missing in the rows of the others."""
    if len(parts) == 1:
        return parts[0]
    offsets = np.cumsum([0] + [part.rows for part in parts[:-1]]).tolist()
    placed = list(zip(parts, offsets, strict=True))
    widths = {name: array.shape[1] for part in parts for name, array in part.values.items()}
    return Logs(
        values={name: np.concatenate([_or_missing(part, name, widths[name]) for part in parts]) for name in widths},
        ends=np.concatenate([part.ends + offset for part, offset in placed]),
        terminal=np.concatenate([part.terminal for part in parts]),
        sources=tuple(
            Source(source.name, source.begin + offset, source.end + offset)
            for part, offset in placed
            for source in part.sources
        ),
    )


def _or_missing(part: Logs, name: str, width: int) -> np.ndarray:
    return part.values.get(name, np.broadcast_to(np.float32(np.nan), (part.rows, width)))
