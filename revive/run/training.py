"""From a job to a finished run folder."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from loguru import logger
from rich.console import Console

from revive.errors import ReviveError
from revive.run.files import replace_file, write_tensors
from revive.run.folder import RunFolder
from revive.run.job import Job
from revive.run.learner import Learner
from revive.run.log_file import LogFile
from revive.run.overview import describe, overview
from revive.run.record import RunRecord
from revive.run.recorder import FolderRecorder
from revive.run.sample import write_sample


def train_job(job: Job, folder: RunFolder, device: torch.device, console: Console, log_file: LogFile) -> None:
    """Starts the run, or continues the one that the folder holds. Nothing is written until the job has been tried."""
    earlier = folder.read_record() if folder.record.exists() else None
    if earlier and (change := earlier.first_change(job.record(earlier.blueprint))):
        raise ReviveError(f"{folder.path} cannot be resumed: {change}. Undo that, or train into another folder.")
    learner = Learner(job, device, earlier.blueprint if earlier else None)
    learner.prepare()
    simulator, record = learner.simulator, job.record(learner.simulator.blueprint)
    console.print(overview(simulator, job.logs))
    for name in simulator.networks:
        logger.trace(f"{name}: {describe(simulator, name)}")
    with disk_errors_explained(folder), folder.locked():
        log_file.open(folder.path / "train.log")
        if earlier is None:
            folder.check_free(resume=False)
            _create(folder, job, record, learner)
        with FolderRecorder(folder.path, folder.weights, console) as recorder:
            learner.learn(recorder, recorder.resumed)
        record.model_copy(update={"finished": True}).write(folder.record)


@contextmanager
def disk_errors_explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReviveError(
            f"Could not write to {folder.path}: {error.strerror or error}. What it holds is whole. "
            "Make room or fix the permissions, then repeat the command with --resume."
        ) from None


def _create(folder: RunFolder, job: Job, record: RunRecord, learner: Learner) -> None:
    """`run.json` comes last, so a folder that has it has everything."""
    for name, content in job.files.items():
        replace_file(folder.code / name, content)
    write_sample(folder.sample, job.logs, job.folds)
    write_tensors(folder.weights, learner.simulator.state_dict())
    record.write(folder.record)
