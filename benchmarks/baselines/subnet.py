"""The peer: deepSI's SUBNET (Beintema, Schoukens and Tóth 2023), given a budget of CPU time. It is an optional install:

    pip install --target PEER --no-deps deepSI==0.4.4 "nonlinear_benchmarks<0.2" cloudpickle progressbar rarfile tqdm
    PYTHONPATH=PEER python benchmarks/accuracy.py DATA --out FOLDER

The model, the loss, the batches and Adam's settings are deepSI's. The loop is ours, because `deepSI.fit` counts steps
and not seconds. Four settings get a tenth of the time each, and the best goes on. Settings and weights are chosen as
ARX's lags are, by free runs on the training log's last fifth, which is not fitted.
"""

import time
from copy import deepcopy

import deepSI
import numpy as np
import torch
from baselines.free_run import record_error, split
from baselines.logs import Arrays, Log

ORDERS, WINDOWS, BATCH = (4, 8), (30, 100), 256


class Subnet:
    def __init__(self, log: Log, warm_up: int, order: int, window: int, seed: int) -> None:
        self.warm_up, self.settings = warm_up, f"{order} states, windows of {window}"
        early, self.late = split(log, warm_up)
        # A row's action is the input at the time of its next state, so it feeds through.
        data = [deepSI.Input_output_data(record["action"], record["next_state"]) for record in early]
        inputs, outputs, norm = deepSI.get_nu_ny_and_auto_norm(data)
        self.model = deepSI.SUBNET(inputs, outputs, norm, nx=order, na=warm_up, nb=warm_up - 1, feedthrough=True)
        arrays, starts = self.model.create_arrays(data, T=window)
        batch = min(BATCH, len(starts))
        self.batches = deepSI.fitting.data_batcher(*arrays, batch_size=batch, indices=starts, seed=seed)
        self.optimiser = torch.optim.Adam(self.model.parameters())
        self.best_error, self.best_weights = np.inf, deepcopy(self.model.state_dict())
        self.validation_seconds = 0.0

    @torch.no_grad()
    def rollout(self, start: Arrays, given: Arrays, history: Arrays) -> Arrays:
        outputs = np.concatenate([history["state"], start["state"][:, None]], 1)
        arrays = history["action"][:, 1 - self.warm_up :], outputs[:, -self.warm_up :], given["action"]
        return {"next_state": self.model(*(torch.tensor(array, dtype=torch.float32) for array in arrays)).numpy()}

    def train_until(self, deadline: float) -> None:
        """`deadline` is on the CPU clock. Validation takes about a tenth of the time."""
        while (now := time.process_time()) < deadline - self.validation_seconds:
            pause = min(now + 9 * self.validation_seconds, deadline - self.validation_seconds)
            self._step()
            while time.process_time() < pause:
                self._step()
            self._validate()

    def _step(self) -> None:
        loss = deepSI.fitting.compute_NMSE(self.model, *next(self.batches))
        if loss.isfinite():
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()

    def _validate(self) -> None:
        began = time.process_time()
        error = sum(record_error(self.rollout, record, self.warm_up) for record in self.late)
        if error < self.best_error:
            self.best_error, self.best_weights = error, deepcopy(self.model.state_dict())
        self.validation_seconds = time.process_time() - began


def fit(log: Log, warm_up: int, seconds: float, seed: int = 0) -> Subnet:
    torch.manual_seed(seed)
    deadline = time.process_time() + seconds
    candidates = [Subnet(log, warm_up, order, window, seed) for order in ORDERS for window in WINDOWS]
    for candidate in candidates:
        candidate.train_until(time.process_time() + seconds / 10)
    best = min(candidates, key=lambda candidate: candidate.best_error)
    best.train_until(deadline)
    best.model.load_state_dict(best.best_weights)
    return best
