"""Carries what a worker records to the driver, which alone writes the run folder. So nodes need share no disk."""

import pickle
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partialmethod
from typing import Any

from torch import Tensor

from revive.errors import ReviveError
from revive.training import Checkpoint, Recorder

_SECONDS_BETWEEN_MESSAGES = 2.0  # each keeps three processes busy, on cores that the workers need


class WorkerTraceback(Exception):
    """The frames of an exception on a worker, as text."""


class RemoteRecorder(Recorder):
    """It batches a worker's calls into pickled messages, so that their queue need not import torch."""

    def __init__(self, send: Callable[[bytes], None], is_first: bool, barrier: Callable[[], object]) -> None:
        """All workers record the same, so only the first sends it. `barrier` waits for the other workers."""
        self._send, self._is_first, self._barrier = send, is_first, barrier
        self._calls: list[tuple[str, tuple[Any, ...]]] = []
        self._sent = time.monotonic()

    def progress(self, phase: str, step: int, steps: int) -> None:
        self._queue("progress", phase, step, steps)
        if time.monotonic() - self._sent > _SECONDS_BETWEEN_MESSAGES:
            self.flush()

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._is_first:
            self._queue("checkpoint", replace(checkpoint, state=_on_cpu(checkpoint.state)))
            self.flush()

    def publish(self, weights: Mapping[str, Tensor]) -> None:
        self._queue("publish", _on_cpu(weights))
        self.flush()
        self._barrier()  # an error may follow, and the first worker to raise it ends them all

    def fail(self, error: ReviveError) -> None:
        """Sends a user's mistake to the driver, from any worker, so that it is raised there and not retried."""
        frames = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else None
        self._calls.append(("fail", (error, frames)))
        self.flush()

    def flush(self) -> None:
        calls, self._calls, self._sent = self._calls, [], time.monotonic()
        if calls:
            self._send(pickle.dumps(calls))

    def _queue(self, name: str, *arguments: Any) -> None:
        if self._is_first:
            self._calls.append((name, arguments))

    log, tell, warn = partialmethod(_queue, "log"), partialmethod(_queue, "tell"), partialmethod(_queue, "warn")


def deliver(message: bytes, recorder: Recorder) -> None:
    """Makes the message's calls on the driver's recorder. Raises the worker's error, if the message has one."""
    for name, arguments in pickle.loads(message):
        if name == "fail":
            error, frames = arguments
            raise error from WorkerTraceback(f"\n{frames}") if frames else None
        getattr(recorder, name)(*arguments)


def _on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
