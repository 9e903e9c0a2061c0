"""The server's first task: the simulator."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from loguru import logger
from rich.console import Console

from revive.cluster.space import Space
from revive.cluster.trial_log import TrialLog
from revive.compat.config.translation import changed
from revive.compat.log_folder import LogFolder, read_env, write_pickle
from revive.compat.models.virtual_env import VirtualEnv
from revive.compat.project import Project
from revive.compat.tasks.background import Outcome
from revive.compat.tasks.earlier_env import as_earlier_run, kept_networks
from revive.dataset import Split, Table
from revive.learn.job import Job
from revive.model import pick_point
from revive.pipelines.refit.earlier_run import EarlierRun
from revive.pipelines.running import ray_workers
from revive.pipelines.train import train_job
from revive.store import LogFile, RunFolder, RunRecord, read_sample
from revive.task import Settings, present_name, read_settings
from revive.terminal import new_console
from revive.training import choose_device

_SPACE: dict[str, Any] = {  # a stored search resumes only under the same names
    "cloning.rate": {"low": 1e-3, "high": 1e-2, "log": True},
    "transition.width": [64, 128, 256],
    "transition.depth": [2, 3, 4],
}
_BEST_SCORE = 0.9
_SCORED_WINDOWS = 64


def learn_venv(project: Project, folder: LogFolder, tune: bool, start: Path | None) -> Outcome:
    """Resumes the run if nothing has changed. Otherwise the earlier results are set aside."""
    job, earlier = project.job(project.task, project.training.settings), None
    if start:
        if tune:
            logger.warning(f"There is no search, because its trials could not continue from {start}.")
        earlier = as_earlier_run(read_env(start))
        kept_networks(job.task, earlier.simulator.task, free=())
        job = project.job(project.task, _continued(job.settings, earlier.record.settings, start))
        folder.set_aside(folder.results())
    else:
        job = _search(job, project, folder) if tune else job
        if folder.run.record.exists() and (same := _as_resumed(job, folder.run.read_record())):
            job = same
        else:
            folder.set_aside(folder.results())
    folder.write_yaml("settings.yaml", changed(job.settings))
    train(job, folder.run, project, new_console(), earlier)
    env = VirtualEnv.of(folder.run, project.first_target())
    folder.write_model(env, folder.env, folder.run.path / "venv.pkl")
    write_pickle(folder.path / "graph.pkl", env.graph)
    score = _score(folder.run)
    folder.write_json("train_venv.json", {"venv_acc": score, "run": folder.run.path.name})
    return Outcome(env, score, folder.run.path)


def train(job: Job, run: RunFolder, project: Project, console: Console, earlier: EarlierRun | None) -> None:
    device = project.device("venv")
    cluster = ray_workers(None, project.address, device)
    with LogFile() as log_file:
        train_job(job, run, choose_device("cpu" if cluster else device), console, log_file, cluster, earlier)


def _as_resumed(job: Job, begun: RunRecord) -> Job | None:
    """None unless it is the job of that run, which may have continued from an `env.pkl`."""
    job = replace(job, settings=job.settings.model_copy(update={"refit": begun.settings.refit}))
    return None if begun.first_change(RunRecord.of(job, begun.structure)) else job


def _continued(settings: Settings, earlier: Settings, start: Path) -> Settings:
    """As in REVIVE, the phases take all the steps that the config asks for, and all rows count alike."""
    shapes = {part: getattr(earlier, part) for part in ("model", "transition", "policy", "denoiser")}
    if any(getattr(settings, part) != shape for part, shape in shapes.items()):
        logger.warning(f"The networks keep the shapes that they have in {start}, whatever the config says.")
    return read_settings(settings.model_copy(update=shapes), {"refit": {"effort": 1, "half_life": 0}})


def _search(job: Job, project: Project, folder: LogFolder) -> Job:
    """The job with the best settings. Ray is imported only here."""
    from revive.pipelines.search import search_settings

    trial_log, before, fixed = TrialLog(folder.venv_tune), folder.path / "search.yaml", changed(job.settings)
    free = {name: each for name, each in _SPACE.items() if present_name(name, fixed) not in fixed}
    ranges = project.training.space() or free
    if not ranges:
        logger.warning("There is no search, because the config has no search_values and fixes all that we would vary.")
        return job
    earlier = before.read_bytes() if before.exists() else None
    path = folder.write_yaml(before.name, ranges)
    if not (trial_log.file.exists() and path.read_bytes() == earlier and _as_resumed(job, trial_log.read().base)):
        folder.set_aside([trial_log.path])
    space, trials = Space.read(path, job.settings), project.trials("venv")
    return search_settings(job, space, trial_log, trials, 1, project.address, project.device("venv"), new_console())


@torch.no_grad()
def _score(run: RunFolder) -> float:
    """From 0 to 0.9, by the mean absolute error of held-out free runs in normalised units."""
    simulator, (logs, folds) = run.load(), read_sample(run.sample)
    held_out = Split.pair(Table(simulator.task, logs, simulator.scaling), folds, simulator.members)[1]
    steps = simulator.settings.selection.horizon
    rows = held_out.windows(held_out.evenly_spaced(_SCORED_WINDOWS, steps, rollout=True), steps, simulator.past)
    errors, known = rows.window.errors(simulator.free_run(rows, pick_point), simulator.metric_nodes, simulator.scaling)
    return _BEST_SCORE * max(0.0, 1 - float(errors[known].abs().mean()))
