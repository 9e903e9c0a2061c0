"""The driver's side of Ray Train: starts the workers, records what they send, and replaces them if one dies."""

import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import ray
from ray.train.torch import TorchConfig
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.exceptions import PreemptionError, WorkerGroupError
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.util.queue import Empty, Queue

from revive import __version__
from revive.cluster.connection import check_room, connected, worker_count
from revive.cluster.packed_job import LearnerFactory
from revive.cluster.remote_recorder import deliver
from revive.cluster.worker import FileRendezvous, WorkerConfig, backend, run_worker
from revive.errors import ReviveError
from revive.store import FolderRecorder

MOST_TRIES = 3  # from one checkpoint
_LOST = (WorkerGroupError, PreemptionError)
_EXTRA_WAITS = 9  # of a minute each, for a lost node's replacement
_QUEUED_MESSAGES = 16
_STOPPING_SECONDS = 90


class RayWorkers(ExitStack):
    """Joins or starts a cluster, checks that the workers fit, and stops what it started."""

    def __init__(self, count: int | None, address: str | None, device: str) -> None:
        super().__init__()
        self.count, self._address, self._device = worker_count(count), address, device

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(connected(self._address))
            self._use_gpu = check_room(self.count, self._device)
            self.push(stack.pop_all())
        return self

    def run(self, factory: LearnerFactory, recorder: FolderRecorder) -> None:
        """New workers start from the folder's checkpoint, as after `--resume`. Ray Train keeps none of its own."""
        stored, resumed = ray.put(factory), recorder.resumed
        tries: list[object] = []
        while failure := self._try(stored, ray.put(resumed), recorder, _EXTRA_WAITS if tries else 0):
            resumed = recorder.rewind()
            tries.append(resumed and (resumed.phase, resumed.step))
            if not isinstance(failure, _LOST) or tries.count(tries[-1]) >= MOST_TRIES:
                raise ReviveError(f"The workers have failed: {failure}\nFix that, then go on with --resume.")
            recorder.warn("A worker was lost. New ones go on from the last checkpoint.")

    def _try(self, factory: Any, resumed: Any, recorder: FolderRecorder, extra_waits: int) -> Exception | None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        messages = Queue(_QUEUED_MESSAGES, {"num_cpus": 0, "label_selector": here})
        with tempfile.TemporaryDirectory(prefix="revive-", ignore_cleanup_errors=True) as scratch:
            rendezvous_file = None if self._address else str(Path(scratch, "rendezvous"))
            config = WorkerConfig(factory, resumed, messages, self._use_gpu, rendezvous_file, __version__)
            failures = FailureConfig(controller_failure_limit=extra_waits, max_preemption_failures=0)
            scaling = ScalingConfig(num_workers=self.count, use_gpu=self._use_gpu, resources_per_worker={"CPU": 1})
            trainer = TorchTrainer(
                run_worker,
                train_loop_config={"worker": config},
                torch_config=FileRendezvous() if rendezvous_file else TorchConfig(backend=backend(self._use_gpu)),
                scaling_config=scaling,
                run_config=RunConfig(storage_path=scratch, failure_config=failures),
            )
            thread = _FitThread(trainer)
            thread.start()
            try:
                while thread.is_alive() or not messages.empty():
                    with suppress(Empty):
                        deliver(messages.get(timeout=1), recorder)
            finally:
                messages.shutdown(force=True)  # a worker that is still running fails at its next message
                thread.join(_STOPPING_SECONDS)
        return thread.failure


class _FitThread(threading.Thread):
    """Runs `fit` while the main thread reads messages. On that thread, Ray Train would turn Ctrl-C into a success."""

    def __init__(self, trainer: TorchTrainer) -> None:
        super().__init__(daemon=True)
        self._trainer = trainer
        self.failure: Exception | None = None

    def run(self) -> None:
        try:
            self._trainer.fit()
        except Exception as error:
            self.failure = error
