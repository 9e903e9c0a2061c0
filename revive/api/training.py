"""`revive.train` and `revive.load`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import Console

from revive.model.environment import Environment
from revive.run.folder import RunFolder
from revive.run.job import Data, Job
from revive.run.learner import choose_device
from revive.run.log_file import LogFile
from revive.run.seeds import Seeds
from revive.run.training import train_job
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
    quiet: bool = False,
) -> Path:
    """Learns a simulator of the task from the logs, and returns its run folder.

    `data` and `val` are files, glob patterns or mappings of arrays, or lists of them. `config` is a settings file or
    a mapping, and `overrides` beat it. `losses` and `rules` are Python files. With `resume`, a run in `out` goes on
    from its checkpoint.
    """
    folder, console = RunFolder(out), Console(quiet=quiet)
    folder.check_free(resume)
    base = folder.read_record().settings if folder.record.exists() else Settings()
    settings, chosen_device = read_settings(base, config, overrides), choose_device(device)
    with LogFile() as log_file, Seeds(seed, chosen_device).borrowing_globals():
        graph = read_task(Path(task))
        code = UserCode(graph, Path(losses) if losses else None, Path(rules) if rules else None)
        job = Job.read(graph, data, val, settings, seed, code)
        train_job(job, folder, chosen_device, console, log_file)
    return folder.path


def load(run: File, device: str = "cpu") -> Environment:
    """The simulator in a run folder. Loading runs no code, unless the task has expert functions."""
    return Environment(RunFolder(run).load(choose_device(device)))
