"""Finds the dead time of each input: a short ARX model is tried with that input at every delay."""

import numpy as np
from scipy.fft import next_fast_len

from revive.model.state_space.records import Records, lagged, ridge
from revive.model.state_space.subspace import Subspace

MOST_DELAY = 512
_TAPS = 6  # consecutive lags of each input in the model
_MOST_ROWS = 8000
_MOST_INPUTS = 16
_LONGEST_GAP = 50
_EVIDENCE = 40.0  # twice the log likelihood ratio; high, because the best of hundreds of delays is taken
_LEAST_SHARE = 0.04  # of the errors' variance
_TAP_EVIDENCE = 8.0
_NO_WORSE = 0.01  # in the log of the mean square error


def dead_times(records: Records) -> tuple[int, ...]:
    """In rows. It errs on the short side, since a state can add a delay but cannot take one away."""
    outputs, delays = records.interpolated(_LONGEST_GAP), [0] * records.inputs.shape[1]
    places = np.arange(len(outputs))
    most = int(
        min(MOST_DELAY, np.median(records.ends[np.searchsorted(records.ends, places, "right")] - records.begins) / 4)
    )
    own = range(1, 1 + int(np.clip(24 // outputs.shape[1], 2, 8)))
    rows = places[places - records.begins >= most + max(_TAPS, len(own))]
    rows = rows[np.isfinite(lagged(outputs, rows, range(own.stop))).all(1)]
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    if len(delays) > _MOST_INPUTS or len(rows) < 4 * (len(own) * outputs.shape[1] + _TAPS * len(delays)):
        return tuple(delays)
    for column in [*range(len(delays))] * min(2, len(delays)):
        others = [
            lagged(records.inputs[:, [other]], rows, range(delay, delay + _TAPS))
            for other, delay in enumerate(delays)
            if other != column
        ]
        known = np.hstack([lagged(outputs, rows, own), *others, np.ones((len(rows), 1))])
        both = np.hstack([lagged(records.inputs[:, [column]], rows, range(most + _TAPS)), outputs[rows]])
        rest = both - known @ ridge(known, both)
        delays[column] = _onset(rest.T @ rest, outputs.shape[1], len(rows))
    return _confirmed(records, np.array(delays)) if any(delays) else tuple(delays)


def hints_at_dead_time(records: Records, beyond: int) -> bool:
    """A quick test: whether what a short ARX model leaves goes with an input of more than so many rows before."""
    rows = np.arange(_TAPS, len(records.outputs))
    rows = rows[np.isfinite(lagged(records.outputs, rows, range(3))).all(1)]
    known = np.hstack([lagged(records.outputs, rows, range(1, 3)), lagged(records.inputs, rows, range(_TAPS))])
    if len(rows) < 4 * known.shape[1] or not records.inputs.shape[1]:
        return False
    left = np.zeros_like(records.outputs)
    left[rows] = records.outputs[rows] - known @ ridge(known, records.outputs[rows])
    size = next_fast_len(len(left) + MOST_DELAY, real=True)
    errors, inputs = (
        np.fft.rfft(each / np.linalg.norm(each, axis=0).clip(1e-9), size, 0) for each in (left, records.inputs)
    )
    correlations = (np.fft.irfft(errors * each.conj()[:, None], size, 0)[beyond + 1 : MOST_DELAY] for each in inputs.T)
    share = max(np.square(each).max(initial=0) for each in correlations)
    return bool(share > max(_LEAST_SHARE, _EVIDENCE / len(rows)))


def _confirmed(records: Records, delays: np.ndarray) -> tuple[int, ...]:
    """A short model misses a response that begins weakly. So the delays shrink for as long as a long one gains."""
    tried = dict.fromkeys(tuple((delays - less).clip(0).tolist()) for less in (0, 1, 2, 4, 8, MOST_DELAY))
    errors = {each: Subspace(records.delayed(each)).error for each in tried}
    return next(each for each, error in errors.items() if error <= min(errors.values()) + _NO_WORSE)


def _onset(gram: np.ndarray, outputs: int, count: int) -> int:
    """From the Gram matrix of an input's lags and the outputs, once all else is regressed out of both."""

    def evidence(first: int, last: int) -> float:
        square, cross = gram[first:last, first:last], gram[first:last, -outputs:]
        explained = (cross * np.linalg.solve(square + 1e-9 * count * np.eye(last - first), cross)).sum(0)
        return float(-count * np.log1p(-(explained / (gram.diagonal()[-outputs:] + 1e-20)).clip(0, 1 - 1e-9)).sum())

    found = [evidence(first, first + _TAPS) for first in range(len(gram) - outputs - _TAPS + 1)]
    first = int(np.argmax(found))
    if found[first] - found[0] < _EVIDENCE:
        return 0
    last, needed = first + _TAPS, _TAP_EVIDENCE + 2 * outputs
    while first and evidence(first - 1, last) - evidence(first, last) > needed:
        first -= 1
    while first + 1 < last and found[last - _TAPS] - evidence(first + 1, last) < needed / 2:
        first += 1
    return first
