"""From a job and a space of settings to a table of trials, and the best of them as an ordinary run."""

from dataclasses import replace
from itertools import count

import torch
from optuna.distributions import distribution_to_json
from rich.console import Console

from revive.cluster.connection import check_room, connected
from revive.cluster.ledger import Ledger, SearchRecord
from revive.cluster.space import Space
from revive.cluster.tuning import run_trials
from revive.data.audit import audit
from revive.errors import ReviveError
from revive.run.files import FORMAT
from revive.run.job import Job
from revive.run.learner import Learner
from revive.run.training import disk_errors_explained
from revive.task.settings_file import read_settings


def search_settings(
    job: Job,
    space: Space,
    ledger: Ledger,
    trials: int,
    at_once: int,
    address: str | None,
    device: str,
    console: Console,
) -> Job:
    """Runs trials until the ledger has `trials`, and returns the job with the best settings."""
    resuming = ledger.file.exists()
    asked = _rehearse(job, space)
    if resuming and (change := ledger.read().first_change(asked)):
        raise ReviveError(f"{ledger.path} cannot be resumed: {change}. Undo that, or search into another folder.")
    if not resuming or len(ledger.read().trials) < trials:
        with connected(address):
            use_gpu = check_room(at_once, device)
            with disk_errors_explained(ledger.folder), ledger.folder.locked():
                ledger.check_free(resuming)
                ledger.write(record := ledger.read() if resuming else asked)
                if (missing := trials - len(record.trials)) > 0:
                    run_trials(job, space, ledger, missing, at_once, use_gpu)
    record = ledger.read()
    console.print(record.table())
    if (best := record.ranked[0]).status != "finished":
        fault = next((trial.fault for trial in record.trials if trial.fault), "")
        raise ReviveError(f"No trial finished, as {ledger.path / 'trials.csv'} shows. {fault}")
    winner = replace(job, settings=read_settings(job.settings, overrides=best.settings))
    _set_aside_former_best(ledger, winner)
    return winner


def _rehearse(job: Job, space: Space) -> SearchRecord:
    """A mistake that all trials would meet shows before the first."""
    audit(job.task, job.logs).warn()
    learner = Learner(job, torch.device("cpu"))
    learner.prepare()
    described = {name: distribution_to_json(each) for name, each in space.distributions.items()}
    return SearchRecord(format=FORMAT, base=job.record(learner.simulator.blueprint), space=described)


def _set_aside_former_best(ledger: Ledger, winner: Job) -> None:
    """A longer search may find a better trial. The earlier run may be in use, so it is kept."""
    if ledger.best.record.exists() and ledger.best.read_record().settings != winner.settings:
        names = (ledger.path / f"former-best-{number}" for number in count(1))
        ledger.best.path.rename(next(name for name in names if not name.exists()))
