"""Plain ARX (Ljung 1999): least squares on lagged rows, with the lags chosen by free runs on the log's last fifth."""

from dataclasses import dataclass

import numpy as np
from baselines.free_run import pieces, record_error, split
from baselines.logs import Arrays, Log
from numpy.lib.stride_tricks import sliding_window_view

LAGS = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class ARX:
    lags: int
    weights: np.ndarray  # [lags * (S + A) + 1, S]: the oldest row first, and the constant last

    def rollout(self, start: Arrays, given: Arrays, history: Arrays) -> Arrays:
        (count, past, width), steps = history["state"].shape, given["action"].shape[1]
        rows = np.zeros((count, past + steps + 1, width + given["action"].shape[2]))
        rows[:, :past, :width], rows[:, past, :width] = history["state"], start["state"]
        rows[:, :-1, width:] = np.concatenate([history["action"], given["action"]], 1)
        with np.errstate(all="ignore"):
            for row in range(past + 1, past + steps + 1):
                lagged = rows[:, row - self.lags : row].reshape(count, -1)
                rows[:, row, :width] = lagged @ self.weights[:-1] + self.weights[-1]
        return {"next_state": rows[:, past + 1 :, :width]}


def least_squares(records: list[Arrays], lags: int) -> ARX:
    def lagged(record: Arrays) -> np.ndarray:
        frames = sliding_window_view(np.hstack([record["state"], record["action"]]), lags, 0).transpose(0, 2, 1)
        return np.hstack([frames.reshape(len(frames), -1), np.ones((len(frames), 1))])

    targets = np.vstack([record["next_state"][lags - 1 :] for record in records])
    return ARX(lags, np.linalg.lstsq(np.vstack([lagged(record) for record in records]), targets, rcond=None)[0])


def fit(log: Log, warm_up: int = LAGS[-1], horizon: int | None = None) -> ARX:
    """`warm_up` is the number of outputs that a run may start from, and so the most lags.

    With `horizon`, the lags are chosen by runs of that length. On an unstable plant every good model fails a long one.
    """
    early, late = split(log, warm_up)
    if horizon:
        late = [piece for record in late for piece in pieces(record, warm_up + horizon - 1)]

    def held_out_error(lags: int) -> float:
        model = least_squares(early, lags)
        return sum(record_error(model.rollout, record, warm_up) for record in late)

    return least_squares(log.records(), min((lags for lags in LAGS if lags <= warm_up), key=held_out_error))
