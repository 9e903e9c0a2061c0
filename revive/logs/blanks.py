"""What stands in for a blank cell."""

import numpy as np


def forward_filled(cells: np.ndarray) -> np.ndarray:
    """[N] or [N, W]. Each blank takes the last value before it, if there is one."""
    blank = np.isnan(cells)
    if not blank.any():
        return cells
    rows = np.arange(len(cells)).reshape(-1, *[1] * (cells.ndim - 1))
    return np.take_along_axis(cells, np.maximum.accumulate(np.where(blank, 0, rows)), 0)


def hashable(cells: np.ndarray) -> np.ndarray:
    """With one and the same NaN in every blank, so that all blanks hash alike."""
    return np.where(np.isnan(cells), np.nan, cells)
