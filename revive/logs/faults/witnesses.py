"""Whether another column bears witness that a column's excursions really happened."""

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

_SAMPLE = 20_000
_MOST_EVENTS = 500
_SIGNIFICANT = 4.5  # standard errors; many columns and offsets are tried


def coincides(
    cells: np.ndarray, trajectory: np.ndarray, rows: np.ndarray, signs: np.ndarray, offsets: Iterable[int]
) -> bool:
    """Whether the column's course bends, always the same way for a given sign, at some offset from these rows.

    This is a rank test with normal scores (van der Waerden), so the column's own rare jumps do not sway it.
    """
    thinned = slice(None, None, len(rows) // _MOST_EVENTS + 1)
    rows, signs = rows[thinned], signs[thinned]
    usual = _bends(cells, trajectory, np.random.default_rng(0).integers(len(cells), size=_SAMPLE))
    usual = np.sort(usual[~np.isnan(usual)])
    for offset in offsets:
        bends = _bends(cells, trajectory, rows + offset)
        known = ~np.isnan(bends)
        below, up_to = np.searchsorted(usual, bends[known], "left"), np.searchsorted(usual, bends[known], "right")
        scores = np.array([NormalDist().inv_cdf(rank) for rank in (below + up_to + 1) / (2 * len(usual) + 2)])
        if abs(scores @ signs[known]) > _SIGNIFICANT * known.sum() ** 0.5:
            return True
    return False


def _bends(cells: np.ndarray, trajectory: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The step into each row, less the step before it. NaN where those are not in one trajectory."""
    inside = (rows >= 2) & (rows < len(cells))
    rows = rows.clip(2, len(cells) - 1)
    bends = cells[rows].astype(np.float64) - 2 * cells[rows - 1] + cells[rows - 2]
    return np.where(inside & (trajectory[rows] == trajectory[rows - 2]), bends, np.nan)
