"""From a job to a finished run folder."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from loguru import logger
from rich.console import Console
from rich.text import Text

from revive.data.audit import audit
from revive.errors import ReviveError
from revive.evaluation.summary import summarise
from revive.model.blueprint import shape_of
from revive.model.simulator import Simulator
from revive.run.files import read_tensors, replace_file, write_tensors
from revive.run.folder import RunFolder
from revive.run.job import Job
from revive.run.learner import Learner
from revive.run.log_file import LogFile
from revive.run.overview import describe, overview
from revive.run.parcel import JobWork
from revive.run.record import RunRecord
from revive.run.recorder import FolderRecorder
from revive.run.sample import write_sample
from revive.run.work import Workers


def train_job(
    job: Job,
    folder: RunFolder,
    device: torch.device,
    console: Console,
    log_file: LogFile,
    workers: Workers | None = None,
) -> None:
    """Starts the run, or continues the one that the folder holds. Nothing is written until the job has been tried."""
    earlier = folder.read_record() if folder.record.exists() else None
    if earlier and (change := earlier.first_change(job.record(earlier.blueprint))):
        raise ReviveError(f"{folder.path} cannot be resumed: {change}. Undo that, or train into another folder.")
    if earlier and earlier.finished:
        console.print(Text(f"{folder.path} has finished already. Nothing was changed."), soft_wrap=True)
        return
    if workers and workers.count > 1:
        _check_shareable(job)
    audit(job.task, job.logs).warn()
    learner = Learner(job, device, earlier.blueprint if earlier else None)
    learner.prepare()
    simulator, record = learner.simulator, job.record(learner.simulator.blueprint)
    _introduce(job, simulator, console)
    with workers or nullcontext(), disk_errors_explained(folder), folder.locked():
        if earlier is None:
            folder.check_free(resume=False)  # another process may have got there in the meantime
            _create(folder, job, record, learner)
        log_file.open(folder.log)
        with FolderRecorder(folder.path, folder.weights, console) as recorder:
            if workers:
                workers.run(JobWork(job, simulator), recorder)
                simulator.load_state_dict(read_tensors(folder.weights)[0])
            else:
                learner.learn(recorder, recorder.resumed)
        summary = summarise(simulator, learner.context.held_out, folder.path)
        record.model_copy(update={"finished": True}).write(folder.record)
    console.print(summary)
    console.print(Text(f"The run is saved in the folder {folder.path}"), soft_wrap=True)
    command = f"revive evaluate {shlex.quote(str(folder.path))} --data FILE"
    console.print(Text(f"Check it on other logs with: {command}"), soft_wrap=True)


@contextmanager
def disk_errors_explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReviveError(
            f"Could not write to {folder.path}: {error.strerror or error}. What it holds is whole. "
            "Make room or fix the permissions, then repeat the command with --resume."
        ) from None


def _introduce(job: Job, simulator: Simulator, console: Console) -> None:
    console.print(overview(simulator, job.logs))
    if simulator.members == 1:
        logger.warning(
            "With one member, the simulator cannot state its uncertainty: its bands hold only the plant's noise. "
            "Set model.members to 2 or more if you need that."
        )
    learned = [job.task.nodes[name] for name in simulator.networks]
    for node in learned:
        logger.trace(f"{node.name}: {describe(simulator, node.name)}")
        if node.name in simulator.hidden and any(node.name in other.inputs for other in learned):
            logger.warning(f"The data has no {node.name!r}, so it is a hidden node. If it was logged, add its array.")


def _check_shareable(job: Job) -> None:
    """Each worker's batch norms would learn statistics of their own, and the workers' weights would part."""
    shapes = {f"The node {name!r}": shape_of(job.task, name, job.settings) for name in job.task.networks}
    if (adversarial := job.settings.adversarial).rounds:
        shapes |= {"adversarial.matcher": adversarial.matcher, "adversarial.value": adversarial.value}
    for name, shape in shapes.items():
        if shape.normalization == "bn":
            raise ReviveError(f"{name} has `normalization: bn`, which workers cannot share. Use `ln`, or one worker.")


def _create(folder: RunFolder, job: Job, record: RunRecord, learner: Learner) -> None:
    """`run.json` comes last, so a folder that has it has everything."""
    for name, content in job.files.items():
        replace_file(folder.code / name, content)
    write_sample(folder.sample, job.counted, job.folds)
    write_tensors(folder.weights, learner.simulator.state_dict())
    record.write(folder.record)
