"""The run folder: where each part lies, and how a simulator comes out of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import filelock
import torch
from loguru import logger

from revive.dataset import scaling_from_json
from revive.errors import ReviveError
from revive.files import PARTIAL, discard, folder_made, undone_on_failure
from revive.learn.job import Job
from revive.logs.faults.masking import with_masked
from revive.model import Simulator
from revive.store.files import damaged, read_record, write_files, write_record
from revive.store.format_1 import upgrade_run
from revive.store.origin import read_origin, write_origin
from revive.store.run_record import RunRecord
from revive.store.sample import write_sample
from revive.store.weights import load_weights, write_weights
from revive.task import Task, experts_only, parse_task


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        if not isinstance(path, str | PathLike):
            raise ReviveError(f"A run is given by its folder's path, but this is of type {type(path).__name__}.")
        self.path = Path(path).expanduser()
        self.record = self.path / "run.json"
        self.weights = self.path / "weights.safetensors"
        self.sample = self.path / "sample.safetensors"
        self.origin = self.path / "origin.safetensors"
        self.comparison = self.path / "refit.json"
        self.code = self.path / "code"
        self.log = self.path / "train.log"
        self.lock = self.path / ".revive-lock"

    def read_record(self) -> RunRecord:
        if not self.path.exists():
            raise ReviveError(f"There is no folder {self.path}. Give the `--out` of `revive train`.")
        if not self.record.exists():
            raise ReviveError(
                f"{self.path} is not a run folder: it has no run.json. Give the `--out` of `revive train`."
            )
        return read_record(self.record, RunRecord, upgrade_run)

    def write_record(self, record: RunRecord) -> None:
        write_record(self.record, record)

    def write_start(self, job: Job, simulator: Simulator, record: RunRecord) -> None:
        """All that a new run begins with, or nothing. `run.json` comes last, since it marks the folder as a run."""
        with undone_on_failure(self.path):
            write_files(self.code, job.files)
            if job.origin:
                write_origin(self.origin, job.origin, job.folds, job.logs.faults)
            favoured = simulator.members if job.origin and job.origin.half_life else 0
            write_sample(self.sample, job.counted, job.folds, favoured)
            write_weights(self.weights, simulator)
            self.write_record(record)

    def as_begun(self, job: Job, record: RunRecord) -> Job:
        """The job of a run that is resumed, with all that it took from an earlier run."""
        if not record.origin:
            return job
        origin, folds, masks = read_origin(self.origin, record.origin)
        logs, scaling = with_masked(job.task, job.logs, masks), scaling_from_json(job.task, record.scaling)
        return replace(job, logs=logs, origin=origin, folds=folds, scaling=scaling)

    def read_task(self, record: RunRecord) -> Task:
        """Its expert functions are the run's own copies."""
        return parse_task(record.task, self.code / record.task_file)

    def load(self, device: torch.device | str = "cpu") -> Simulator:
        """Runs no code, unless the task has expert functions, custom nodes or physics."""
        record = self.read_record()
        task = self.read_task(record)
        if missing := set(task.networks) - record.structure.nodes.keys():
            raise damaged(self.record, f"its structure lacks {sorted(missing)}")
        scaling = scaling_from_json(task, record.scaling)
        simulator = Simulator(task, scaling, record.structure, record.settings, experts_only(task), torch.Generator())
        load_weights(self.weights, simulator)
        if not record.finished:
            logger.warning(f"{self.path} has not finished training. It holds the result of its last complete phase.")
        return simulator.to(device).requires_grad_(False)

    def check_free(self, resume: bool) -> None:
        """A new run needs an empty folder, or one that an attempt left before it could write `run.json`."""
        if self.path.exists() and not self.path.is_dir():
            raise ReviveError(f"{self.path} is a file. Give a new folder for the run.")
        if self.record.exists():
            if not resume:
                raise ReviveError(
                    f"{self.path} already holds a run. Give another folder, or continue it with --resume."
                )
        elif self.path.exists():
            first_parts = (self.lock, self.log, self.code, self.origin, self.sample, self.weights, self.record)
            left_over = {part.name for part in first_parts} if self.lock.exists() else set()
            if any(entry.name.removesuffix(PARTIAL) not in left_over for entry in self.path.iterdir()):
                raise ReviveError(f"{self.path} is not empty. Give a new folder for the run.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Only one process at a time writes to a run. A killed one leaves no lock behind."""
        with folder_made(self.path):
            lock = filelock.FileLock(self.lock)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise ReviveError(f"Another process is writing to {self.path}. Wait for it, or stop it.") from None
            try:
                yield
            finally:
                lock.release()
                if list(self.path.iterdir()) == [self.lock]:  # nothing was written
                    discard(self.lock)
