"""A linear system to start from: subspace identification by way of a long ARX model, as in PBSID (Chiuso 2007).

The ARX model is unbiased under feedback. The states are the combinations of past rows that most move its forecast.
"""

import numpy as np

from revive.model.state_space.records import Records, lagged, ridge
from revive.model.state_space.system import System

_MOST_ROWS = 20_000
_MOST_LAGS = 40
_MOST_REGRESSORS = 300
_ROWS_PER_REGRESSOR = 8
_LONGEST_GAP = 50


class Subspace:
    def __init__(self, records: Records) -> None:
        outputs = records.interpolated(_LONGEST_GAP)
        frames = np.hstack([records.inputs, outputs])
        rows, lags = _rows_and_lags(np.isfinite(outputs).all(1), records.begins, frames.shape[1])
        self.most_order = lags * outputs.shape[1]
        """0 if the rows are too few."""
        self.error = np.inf
        """The log of the ARX model's one-step mean square error, as cross-validated."""
        if not lags:
            return
        self._inputs, self._outputs = np.insert(records.inputs[rows], records.inputs.shape[1], 1.0, 1), outputs[rows]
        past = lagged(frames, rows, range(1, lags + 1))
        self.error, weights = _best_ridge(np.hstack([past, self._inputs]), self._outputs)
        response, mean = _free_response(weights[: past.shape[1]], lags), past.mean(0)
        forecasts = (past - mean) @ response
        variances, axes = np.linalg.eigh(forecasts.T @ forecasts / len(rows))
        encoder = (response @ axes / np.sqrt(variances.clip(1e-16)))[:, ::-1]
        self._before, self._after = (past - mean) @ encoder, (lagged(frames, rows, range(lags)) - mean) @ encoder

    def system(self, order: int) -> System:
        features, after = np.hstack([self._before[:, :order], self._inputs]), self._after[:, :order]
        dynamics = ridge(features, after).T
        states = np.insert(features @ dynamics.T, order, 1.0, 1)
        output = ridge(states, self._outputs).T
        gain = ridge(self._outputs - states @ output.T, after - states[:, :order], 1e-14).T
        return System(dynamics, np.zeros((0, features.shape[1])), output, gain)


def _rows_and_lags(complete: np.ndarray, begins: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """The most lags for which enough rows have that many complete ones before them, and those rows."""
    places = np.arange(len(complete))
    depth = places - np.maximum(np.maximum.accumulate(np.where(complete, 0, places + 1)), begins)
    for lags in range(min(_MOST_LAGS, _MOST_REGRESSORS // width), 0, -1):
        rows = places[depth >= lags]
        if len(rows) >= max(_ROWS_PER_REGRESSOR * lags * width, complete.sum() / 2):
            return rows[:: 1 + len(rows) // _MOST_ROWS], lags
    return places[:0], 0


def _best_ridge(regressors: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """The error and the weights, with the penalty chosen by generalised cross-validation (Golub et al. 1979)."""
    count = len(regressors)
    squares, axes = np.linalg.eigh(regressors.T @ regressors)
    projected, fits = axes.T @ (regressors.T @ targets), []
    for penalty in count * np.logspace(-12, -1, 12):
        weights = axes @ (projected / (squares + penalty)[:, None])
        error = np.log(np.square(targets - regressors @ weights).mean(0) + 1e-30).mean()
        fits.append((error - 2 * np.log(1 - (squares / (squares + penalty)).sum() / count), weights))
    return min(fits, key=lambda fit: fit[0])


def _free_response(weights: np.ndarray, lags: int) -> np.ndarray:
    """[past, lags * O]. From the past to the ARX model's next `lags` outputs, if all later inputs are zero."""
    frame, outputs = len(weights) // lags, weights.shape[1]
    of_outputs = weights.reshape(lags, frame, outputs)[:, -outputs:]
    ahead: list[np.ndarray] = []
    for step in range(lags):
        direct = np.pad(weights[step * frame :], ((0, step * frame), (0, 0)))
        ahead.append(direct + sum(earlier @ of_outputs[age] for age, earlier in enumerate(reversed(ahead))))
    return np.hstack(ahead)
