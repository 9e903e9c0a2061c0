"""`revive.train` and `revive.load`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from revive.model.environment import Environment
from revive.run.folder import RunFolder
from revive.run.job import Data, Job
from revive.run.learner import choose_device
from revive.run.log_file import LogFile
from revive.run.seeds import Seeds
from revive.run.training import train_job
from revive.run.work import Workers
from revive.task.settings import Settings
from revive.task.settings_file import Config, read_settings
from revive.task.task_file import read_task
from revive.task.user_code import UserCode

File = str | PathLike[str]


def train(
    task: File,
    data: Data,
    out: File,
    val: Data | None = None,
    config: Config = None,
    seed: int = 0,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    losses: File | None = None,
    rules: File | None = None,
    device: str = "auto",
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Path:
    """Learns a simulator of the task from the logs, and returns its run folder.

    `data` and `val` are files, glob patterns or mappings of arrays, or lists of them. `config` is a settings file or
    a mapping, and `overrides` beat it. `losses` and `rules` are Python files. With `resume`, a run in `out` goes on
    from its checkpoint. With `workers` or the `address` of a Ray cluster, Ray Train shares out the work.
    """
    folder, console = RunFolder(out), Console(quiet=quiet)
    folder.check_free(resume)
    base = folder.read_record().settings if folder.record.exists() else Settings()
    settings, team = read_settings(base, config, overrides), ray_workers(workers, address, device)
    own_device = torch.device("cpu") if team else choose_device(device)
    with LogFile() as log_file:
        job = read_job(task, data, val, settings, seed, losses, rules)
        train_job(job, folder, own_device, console, log_file, team)
    return folder.path


def load(run: File, device: str = "cpu") -> Environment:
    """The simulator in a run folder. Loading runs no code, unless it has expert functions or custom nodes."""
    return Environment(RunFolder(run).load(choose_device(device)))


def read_job(
    task: File, data: Data, val: Data | None, settings: Settings, seed: int, losses: File | None, rules: File | None
) -> Job:
    graph = read_task(Path(task))
    with Seeds(seed, torch.device("cpu")).borrowing_globals():
        code = UserCode(graph, Path(losses) if losses else None, Path(rules) if rules else None)
        return Job.read(graph, data, val, settings, seed, code)


def ray_workers(count: int | None, address: str | None, device: str) -> Workers | None:
    """None if neither is given, and then Ray is not even imported."""
    if count is None and address is None:
        return None
    from revive.cluster.workers import RayWorkers

    return RayWorkers(count, address, device)
