"""What `revive search` calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from optuna.distributions import distribution_to_json
from rich.console import Console

from revive.cluster.connection import check_room, connected, worker_count
from revive.cluster.space import Space
from revive.cluster.trial_log import SearchRecord, TrialLog
from revive.cluster.tuning import run_trials
from revive.errors import ReviveError
from revive.files import move
from revive.learn.job import Job
from revive.learn.learner import Learner
from revive.logs.audit.audit import audit
from revive.logs.sources import Data, File
from revive.pipelines.running import disk_errors_explained, ray_workers
from revive.pipelines.train import read_job, train_job
from revive.store import FORMAT, LogFile, RunRecord
from revive.task import Config, Settings, read_settings, read_task
from revive.terminal import new_console
from revive.training import choose_device


def search(
    task: File,
    data: Data,
    space: File,
    trials: int,
    out: File,
    *,
    val: Data | None = None,
    config: Config = None,
    seed: int = 0,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    losses: File | None = None,
    rules: File | None = None,
    device: str = "auto",
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
) -> Path:
    """Tries settings from the space, `workers` at a time, and returns the folder of the best run.

    The other arguments are those of `revive.train`. `trials` counts those of a resumed search too.
    """
    if trials < 1:
        raise ReviveError(f"--trials must be at least 1, not {trials}.")
    trial_log, console, at_once = TrialLog(Path(out)), new_console(), worker_count(workers)
    trial_log.check_free(resume)
    base = trial_log.read().base.settings if trial_log.file.exists() else Settings()
    graph = read_task(Path(task))
    settings = read_settings(base, config, overrides, graph.period)
    choices = Space.read(Path(space), settings, graph.period)
    job = read_job(graph, data, val, settings, seed, losses, rules)
    winner = search_settings(job, choices, trial_log, trials, at_once, address, device, console)
    cluster = ray_workers(None, address, device)  # on a cluster, this machine may have no GPU
    trial_log.best.check_free(resume=True)
    with LogFile() as log_file:
        train_job(winner, trial_log.best, choose_device("cpu" if cluster else device), console, log_file, cluster)
    return trial_log.best.path


def search_settings(
    job: Job,
    space: Space,
    trial_log: TrialLog,
    trials: int,
    at_once: int,
    address: str | None,
    device: str,
    console: Console,
) -> Job:
    """Runs trials until the trial log has `trials` or the whole space, and returns the job with the best settings."""
    resuming = trial_log.file.exists()
    asked = _dry_run(job, space)
    if resuming and (change := trial_log.read().first_change(asked)):
        raise ReviveError(f"{trial_log.path} cannot be resumed: {change}. Undo that, or search into another folder.")
    if not resuming or _missing(trial_log.read(), space, trials):
        with connected(address):
            use_gpu = check_room(at_once, device)
            with disk_errors_explained(trial_log.folder), trial_log.folder.locked():
                trial_log.check_free(resuming)
                trial_log.write(record := trial_log.read() if resuming else asked)
                if missing := _missing(record, space, trials):
                    run_trials(job, space, trial_log, missing, at_once, use_gpu)
    record = trial_log.read()
    console.print(record.table())
    if len(record.trials) < trials and not _missing(record, space, trials):
        console.print(f"The search has ended after {len(record.trials)} trial(s): the space has no untried settings.")
    if (best := record.ranked[0]).status != "finished":
        fault = next((trial.fault for trial in record.trials if trial.fault), "")
        raise ReviveError(f"No trial finished, as {trial_log.path / 'trials.csv'} shows. {fault}")
    winner = replace(job, settings=read_settings(job.settings, overrides=best.settings))
    _set_aside_former_best(trial_log, winner)
    return winner


def _missing(record: SearchRecord, space: Space, trials: int) -> int:
    untried = space.untried(space.point(trial.settings) for trial in record.trials)
    return int(max(0, min(trials - len(record.trials), untried)))


def _dry_run(job: Job, space: Space) -> SearchRecord:
    """Reports a mistake that would fail every trial before the first starts. Returns the new search's record."""
    audit(job.task, job.logs).warn()
    learner = Learner(job, torch.device("cpu"))
    learner.prepare()
    described = {name: distribution_to_json(each) for name, each in space.distributions.items()}
    return SearchRecord(format=FORMAT, base=RunRecord.of(job, learner.simulator.structure), space=described)


def _set_aside_former_best(trial_log: TrialLog, winner: Job) -> None:
    """A longer search may find a better trial. The earlier run may be in use, so it is kept."""
    if trial_log.best.record.exists() and trial_log.best.read_record().settings != winner.settings:
        names = (trial_log.path / f"former-best-{number}" for number in count(1))
        with disk_errors_explained(trial_log.folder):
            move(trial_log.best.path, next(name for name in names if not name.exists()))
