"""The server's second task: the policy."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from loguru import logger

from revive.compat.config.translation import changed
from revive.compat.log_folder import LogFolder
from revive.compat.models.policy_model import PolicyModel
from revive.compat.project import Project
from revive.compat.tasks.background import Outcome
from revive.compat.tasks.control_run import control_run
from revive.evaluation.metrics_log import MetricsLog
from revive.files import discard, folder_made, move, replace_file, replace_files
from revive.pipelines.optimize import optimize
from revive.store import PolicyFolder, RunFolder, files_below, next_folder


def learn_policy(project: Project, folder: LogFolder, tune: bool, env_path: Path | None) -> Outcome:
    targets, config = project.targets(), changed(project.control.settings)
    run = control_run(project, folder, env_path, targets)
    path = _best_trial(project, run, folder) if tune else _search(project, run, config, project.seed)
    stored = PolicyFolder(path)
    folder.write_yaml("policy-settings.yaml", changed(stored.read_record().settings))
    policy = PolicyModel.of(run, stored, targets[0])
    folder.write_model(policy, folder.policy, folder.policy_train / "policy.pkl")
    replace_file(folder.policy_train / "double_validation.png", (path / "verdict.png").read_bytes())
    discard(folder.policy_train / "tensorboard")
    _copy(path / "tensorboard", folder.policy_train / "tensorboard")
    return Outcome(policy, estimated_return(path), path)


def estimated_return(policy: Path) -> float:
    return PolicyFolder(policy).read_verdict().new.returns.mean


def _search(project: Project, run: RunFolder, config: Mapping[str, Any], seed: int) -> Path:
    assert project.files.reward
    arguments = run.path, project.files.reward, project.files.data, config, seed
    return optimize(*arguments, nodes=project.targets(), device=project.device("policy"), address=project.address)


def _best_trial(project: Project, run: RunFolder, folder: LogFolder) -> Path:
    """The first trial is what `once` would do. The others draw from the config's ranges, or else vary the `lr`.

    All have one seed, and so the same held-out starts. Only the best stays in the run, as its latest policy.
    """
    settings, rng = project.control.settings, np.random.default_rng(project.seed)
    space, config = project.control.space(), changed(settings)
    if "caution" in space:
        del space["caution"]
        logger.warning("The search_values of w_kl are ignored, because trials are compared at one caution.")
    if any(name.startswith("ppo.") for name in space):
        config["optimiser"] = "ppo"
    rates = {f"{name}.lr": getattr(settings, name).lr for name in ("gradient", "ppo", "sac")}
    free = {name: {"low": lr / 5, "high": lr * 5, "log": True} for name, lr in rates.items() if name not in config}
    folder.set_aside([folder.policy_tune])
    trials = []
    for number in range(project.trials("policy")):
        drawn = {name: _draw(each, rng) for name, each in (space or free).items() if number}
        trials.append(folder.policy_tune / str(number + 1))
        with folder_made(folder.policy_tune):
            move(_search(project, run, config | drawn, project.seed), trials[-1])
    best = max(trials, key=_merit)
    logger.info(f"Of {len(trials)} trial(s), the policy in {best} did best.")
    with next_folder(run.path / "policies") as path:
        _copy(best, path)
    return path


def _copy(source: Path, target: Path) -> None:
    replace_files({target / name: path.read_bytes() for name, path in files_below(source, [source]).items()})


def _draw(choices: list[Any] | dict[str, Any], rng: np.random.Generator) -> Any:
    if isinstance(choices, list):
        return choices[rng.integers(len(choices))]
    low, high = choices["low"], choices["high"]
    value = math.exp(rng.uniform(math.log(low), math.log(high))) if choices["log"] else rng.uniform(low, high)
    return round(value) if isinstance(low, int) else value


def _merit(policy: Path) -> tuple[float, float]:
    """The gain that the judges confirmed, and then the search's own best score. No held-out start counts."""
    folder = PolicyFolder(policy)
    confirmed = max((each.gain.mean for each in folder.read_verdict().attempts if each.kept), default=-math.inf)
    costs = MetricsLog(policy / "metrics.jsonl").series(folder.read_record().optimiser, "held_out")
    return confirmed, -min(costs.values(), default=math.inf)
