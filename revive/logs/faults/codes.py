"""The numbers that loggers write in place of a reading, such as -9999."""

import re

import numpy as np

_MARKER = re.compile(r"-?(8{3,}(\.8+)?|9{3,}(\.9+|\.25)?|3276[78]|3276\.[78]|65535|6553\.5)|-(88\.8|99(\.9+)?|127)")
_HUGE = 1e19


def codes_in(levels: np.ndarray) -> list[float]:
    """Codes such as -9999 at the ends of the range, if they stand well apart from the readings."""
    ends = np.unique(np.append(levels[:3], levels[-3:])).tolist()
    suspects = [each for each in ends if abs(each) >= _HUGE or _MARKER.fullmatch(f"{each:.7g}")]
    others = np.setdiff1d(levels, suspects)
    if not len(others):
        return suspects
    low, high = others[0], others[-1]
    return [each for each in suspects if not low - (high - low) <= each <= high + (high - low)]
