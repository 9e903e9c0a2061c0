"""What `revive search` calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from revive.api.training import File, ray_workers, read_job
from revive.cluster.connection import worker_count
from revive.cluster.ledger import Ledger
from revive.cluster.search import search_settings
from revive.cluster.space import Space
from revive.errors import ReviveError
from revive.run.job import Data
from revive.run.learner import choose_device
from revive.run.log_file import LogFile
from revive.run.training import train_job
from revive.task.settings import Settings
from revive.task.settings_file import Config, read_settings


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
    ledger, console, at_once = Ledger(Path(out)), Console(), worker_count(workers)
    ledger.check_free(resume)
    settings = read_settings(ledger.read().base.settings if ledger.file.exists() else Settings(), config, overrides)
    choices = Space.read(Path(space), settings)
    job = read_job(task, data, val, settings, seed, losses, rules)
    winner = search_settings(job, choices, ledger, trials, at_once, address, device, console)
    team = ray_workers(None, address, device)  # on a cluster, this machine may have no GPU
    ledger.best.check_free(resume=True)
    with LogFile() as log_file:
        train_job(winner, ledger.best, torch.device("cpu") if team else choose_device(device), console, log_file, team)
    return ledger.best.path
