"""The server's third task: the best values of the tunable variables."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from loguru import logger
from torch import Tensor

from revive.compat.config.translation import changed
from revive.compat.log_folder import LogFolder
from revive.compat.models.stepping import Given, Stepper
from revive.compat.project import Project
from revive.compat.tasks.background import Outcome
from revive.compat.tasks.control_run import control_run
from revive.compat.tasks.policy_task import estimated_return
from revive.control.horizon import typical_length
from revive.control.reward import read_reward
from revive.errors import ReviveError, UserCodeError
from revive.files import remove
from revive.model import Simulator
from revive.pipelines.optimize import load_policy, optimize
from revive.serve.policy import Arrays, TunedController
from revive.store import RunFolder, read_sample
from revive.task import UserFunction

_COPIES = 10  # of the initial state's episode, so that both the search and the verdict get whole ones
_COMPARED_ROWS = 16


def tune_parameters(
    project: Project, folder: LogFolder, sign: int, initial: Given | None, env_path: Path | None
) -> Outcome:
    """`sign` is 1 to seek the highest summed reward, and -1 for the lowest."""
    assert project.files.reward
    run = control_run(project, folder, env_path, targets=())
    horizon = project.choices.get("parameter_tuning_rollout_horizon")
    data: Path | Arrays = project.files.data
    config = changed(project.control.settings) | {"optimiser": "tuning", "action_steps": 1}
    if initial is not None:
        data = _episodes(run, initial, horizon)
        horizon, config["caution"] = int(data["index"][0]), 0  # one episode says nothing of where the logs lie
    reward, device = RowReward(read_reward(project.files.reward), sign), project.device("policy")
    config |= {"verdict.horizon": horizon} if horizon else {}
    path = optimize(run.path, reward, data, config, project.seed, device=device, quiet=initial is not None)
    tuned = load_policy(run.path, int(path.name))
    assert isinstance(tuned, TunedController)
    found, total = {name: cells.tolist() for name, cells in tuned.parameters.items()}, sign * estimated_return(path)
    if initial is not None:
        for verdict in path.glob("verdict.*"):
            remove(verdict)  # it would pass the simulated episodes off as logged ones
    folder.write_json("parameters.json", found)
    logger.info(f"The tuned parameters are {found}. Their summed reward is estimated at {total:.5g}.")
    return Outcome(tuned.parameters, total, path)


class RowReward:
    """Calls the reward row by row on NumPy values, as REVIVE does, unless a batch of tensors gives the same result."""

    def __init__(self, function: UserFunction, sign: int) -> None:
        self._function, self._sign = function, sign
        self._batched: bool | None = None

    def __call__(self, data: dict[str, Tensor]) -> Tensor:
        if self._batched is None:
            sample = {name: cells[:: -(-len(cells) // _COMPARED_ROWS)] for name, cells in data.items()}
            self._batched = self._takes_batches(sample)
        return self._sign * (torch.as_tensor(self._function(data)) if self._batched else self._by_rows(data))

    def _takes_batches(self, data: dict[str, Tensor]) -> bool:
        with suppress(UserCodeError, RuntimeError, TypeError, ValueError):
            together = torch.as_tensor(self._function(data)).flatten().cpu().double()
            if len(together) == len(next(iter(data.values()))):
                try:
                    return torch.allclose(together, self._by_rows(data), rtol=1e-4, atol=1e-6)
                except UserCodeError:
                    return True
        logger.info(f"{self._function.where} takes one row at a time. One that takes [B, W] tensors is much faster.")
        return False

    def _by_rows(self, data: dict[str, Tensor]) -> Tensor:
        rows = zip(*(cells.detach().cpu().numpy() for cells in data.values()), strict=True)
        rewards = [np.asarray(self._function(dict(zip(data, row, strict=True)))) for row in rows]
        if rewards[0].size != 1:
            raise ReviveError(f"{self._function.where} must return one number for a row, not {rewards[0].size}.")
        return torch.tensor([float(reward.item()) for reward in rewards], dtype=torch.float64)


def _episodes(run: RunFolder, initial: Given, horizon: int | None) -> Arrays:
    """Identical episodes from the initial state under its externals, simulated by the first member."""
    simulator, logs = run.load(), read_sample(run.sample)[0]
    task, given = simulator.task, {name: np.asarray(cells) for name, cells in initial.items()}
    series = _series(simulator, given)
    usual = horizon or typical_length(logs.ends - logs.begins, logs.terminal)
    available = min(map(len, series.values()), default=usual)
    if horizon and horizon > available:
        logger.warning(f"parameter_tuning_rollout_horizon is cut to the {available} steps that the initial state has.")
    length = min(horizon or available, available)
    steps: list[dict[str, Any]] = [{name: cells[step] for name, cells in series.items()} for step in range(length)]
    start = {name: given[name].ravel() for name in (*task.states, *task.stacks, *task.tunable) if name in given}
    steps[0] |= {name: logs.values[name][0] for name in task.tunable} | start
    trace = Stepper(simulator, member=0).run(steps, deterministic=True, clip=False)
    stored = [name for name in trace[0] if _is_stored(simulator, name)]
    episodes = {name: np.tile([step[name] for step in trace], (_COPIES, 1)) for name in stored}
    return episodes | {"index": length * np.arange(1, _COPIES + 1)}


def _series(simulator: Simulator, given: Mapping[str, np.ndarray]) -> Arrays:
    series = {}
    for name in [name for name in simulator.task.externals if name not in simulator.task.tunable]:
        width = len(simulator.task.columns[name])
        if name not in given or given[name].shape[1:] != (width,) or not len(given[name]):
            raise ReviveError(f"The initial state for tuning needs {name!r} at every step, shaped [T, {width}].")
        series[name] = given[name]
    return series


def _is_stored(simulator: Simulator, name: str) -> bool:
    """Whether logs must hold this variable. The others are derived when the logs are read."""
    task = simulator.task
    computed = name in task.nodes and task.nodes[name].kind == "function"
    return name in simulator.observed and task.base(name) in task.own and not computed
