"""The logs of a plant: one array for each variable, with trajectories lying end to end."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo

import numpy as np

from revive.logs.blanks import hashable
from revive.logs.findings import Finding
from revive.task import Stack

_BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Source:
    """The rows, from `begin` up to but not including `end`, that one file gave. A trajectory may span files."""

    name: str
    begin: int
    end: int
    digest: str = ""
    """For a table, a hash of its own stamps and values, independent of the files that it was joined to. For arrays
    in which failed readings were masked, their fingerprint before that."""


@dataclass(frozen=True, eq=False)
class Logs:
    values: dict[str, np.ndarray]
    """Raw units, [N, W], NaN where a cell is missing. Float32, or float64 where float32 would lose the signal."""
    ends: np.ndarray
    """Each trajectory's exclusive end row, int64 [K]."""
    terminal: np.ndarray
    """Whether `done` ended each trajectory, as against its being cut off, bool [K]."""
    sources: tuple[Source, ...]
    period: float | None = None
    """Seconds from one row to the next, if known."""
    stamps: np.ndarray | None = None
    """Each row's time in seconds, float64 [N]. NaN in the rows of a source that has none."""
    dated: bool = False
    """Whether the stamps count from 1970-01-01, and so are dates."""
    lines: np.ndarray | None = None
    """Each row's line in its table, int32 [N]. 0 for a masked row in a gap, and -1 for a row of an array file."""
    findings: tuple[Finding, ...] = ()
    """What reading left out or masked."""
    faults: dict[str, np.ndarray] = field(default_factory=dict)
    """The cells that were masked as failed readings, bool [N, W], for each variable that has any."""
    zone: tzinfo | None = None
    """The zone in which dates are shown and typed."""
    resampled: bool = False
    """Whether the tables' rows were made from readings at other times. Their `lines` are then all 1 or 0."""
    absolute: bool = False
    """Whether any of the dates had a UTC offset, or was Unix time."""

    @property
    def rows(self) -> int:
        return int(self.ends[-1])

    @property
    def begins(self) -> np.ndarray:
        return np.concatenate([[0], self.ends[:-1]]).astype(np.int64)

    @property
    def follows(self) -> np.ndarray:
        """False for each trajectory's first row, bool [N]."""
        follows = np.ones(self.rows, bool)
        follows[self.begins] = False
        return follows

    @property
    def logged(self) -> np.ndarray:
        """False for the masked rows that stand in a gap, bool [N]."""
        return np.ones(self.rows, bool) if self.lines is None else self.lines != 0

    def of(self, source: Source) -> "Logs":
        """One source's rows, as views. A trajectory that runs on into the next source is cut off."""
        rows = slice(source.begin, source.end)
        ends = np.append(self.ends[(self.ends > source.begin) & (self.ends < source.end)], source.end)
        return replace(
            self,
            values={name: array[rows] for name, array in self.values.items()},
            ends=ends - source.begin,
            terminal=np.isin(ends, self.ends[self.terminal]),
            sources=(replace(source, begin=0, end=source.end - source.begin),),
            stamps=None if self.stamps is None else self.stamps[rows],
            lines=None if self.lines is None else self.lines[rows],
            findings=tuple(finding for finding in self.findings if finding.file == source.name),
            faults={name: mask[rows] for name, mask in self.faults.items()},
        )

    def fingerprint_of(self, source: Source) -> str:
        """The same for the same file, whichever others were read with it."""
        return source.digest or self.of(source).fingerprint()

    def blocks(self) -> list[slice]:
        """All rows in pieces, so that working copies stay small."""
        return [slice(begin, begin + _BLOCK_ROWS) for begin in range(0, self.rows, _BLOCK_ROWS)]

    def fingerprint(self) -> str:
        """A hash of the values and trajectory ends, whatever the file names, memory layout or order of variables."""
        digest = hashlib.sha256(self.ends.astype("<i8").tobytes() + self.terminal.astype("u1").tobytes())
        for name, array in sorted(self.values.items()):
            digest.update(repr((name, array.shape)).encode())
            for block in (array[rows] for rows in self.blocks()):
                digest.update(hashable(block).astype("<f8").tobytes())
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
            replace(source, begin=source.begin + offset, end=source.end + offset)
            for part, offset in placed
            for source in part.sources
        ),
        period=next((part.period for part in parts if part.period), None),
        stamps=_by_row(parts, [part.stamps for part in parts], np.float64(np.nan)),
        dated=any(part.dated for part in parts),
        resampled=any(part.resampled for part in parts),
        absolute=any(part.absolute for part in parts),
        zone=next((part.zone for part in parts if part.zone), None),
        lines=_by_row(parts, [part.lines for part in parts], np.int32(-1)),
        findings=tuple(finding for part in parts for finding in part.findings),
        faults={name: _faults(parts, name, widths[name]) for name in widths if any(name in p.faults for p in parts)},
    )


def _by_row(parts: Sequence[Logs], arrays: Sequence[np.ndarray | None], blank: np.generic) -> np.ndarray | None:
    if all(array is None for array in arrays):
        return None
    pairs = zip(parts, arrays, strict=True)
    return np.concatenate([np.full(part.rows, blank) if array is None else array for part, array in pairs])


def _or_missing(part: Logs, name: str, width: int) -> np.ndarray:
    return part.values.get(name, np.broadcast_to(np.float32(np.nan), (part.rows, width)))


def _faults(parts: Sequence[Logs], name: str, width: int) -> np.ndarray:
    return np.concatenate([part.faults.get(name, np.zeros((part.rows, width), bool)) for part in parts])
