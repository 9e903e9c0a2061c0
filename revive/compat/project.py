"""A REVIVE project's files and choices, read and translated."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from loguru import logger

from revive.compat.config.choices import Choices
from revive.compat.config.task_changes import read_project_task
from revive.compat.config.translation import for_control, for_training, warn_of_unused
from revive.compat.retired import refuse_shorthand
from revive.control.actions import choose_actions, settable_variables
from revive.errors import ReviveError
from revive.learn.job import Job
from revive.logs.array_files import read_array_file
from revive.task import USER_LOSS_PREFIX, Settings, Task, UserCode
from revive.training import Seeds

_TRIALS = {"venv": 8, "policy": 3}
_DEBUG_TRIALS = 2


@dataclass(frozen=True)
class Files:
    data: Path
    task: Path
    val: Path | None
    losses: Path | None
    rules: Path | None
    reward: Path | None


class Project:
    def __init__(self, files: Files, choices: Choices, targets: Any, address: str | None, debug: bool) -> None:
        """`targets` names the policy's nodes, as a list or with commas."""
        self.files, self.choices, self.address, self.debug = files, choices, address, debug
        loss = choices.get("bc_loss") or choices.get("loss_type")
        self.task = read_project_task(files.task, "nll" if loss == "log_prob" else loss)
        self.seed: int = choices.get("global_seed", 0)
        self._targets = list(map(str.strip, targets.split(",")) if isinstance(targets, str) else targets or ())
        if files.reward:
            refuse_shorthand(files.reward, ("reward", "get_reward"), self.task.columns)
        if files.losses and not _has_own_loss(self.task):
            logger.warning(f"{files.losses} is ignored, because no node has a `loss_type: {USER_LOSS_PREFIX}NAME`.")
        arrays = read_array_file(files.data, self.task.columns).arrays.values()
        rows = max((len(array) for array in arrays if array.ndim), default=0)
        has_gaps = any(np.isnan(array).any() for array in arrays)
        self.training = for_training(choices, rows, has_gaps, self.task.period)
        self.control = for_control(choices, rows, self.task.period)
        warn_of_unused(choices)

    def targets(self) -> list[str]:
        """The nodes that the policy sets. By default the first in run order, if it is learned and can be set."""
        first = next(iter(self.task.nodes))
        if not self._targets and first in self.task.networks and first in settable_variables(self.task):
            return [first]
        actions = choose_actions(self.task, self._targets)
        return self._targets or list(actions)

    def first_target(self) -> str | None:
        """None for a graph that has nothing to control."""
        try:
            return self.targets()[0]
        except ReviveError:
            return None

    def device(self, stage: str) -> str:
        return "auto" if self.choices.get(f"{stage}_gpus_per_worker", 1) else "cpu"

    def trials(self, stage: str) -> int:
        return max(1, self.choices.get(f"train_{stage}_trials", _DEBUG_TRIALS if self.debug else _TRIALS[stage]))

    def job(self, task: Task, settings: Settings, with_rules: bool = True) -> Job:
        files = self.files
        with Seeds(self.seed, torch.device("cpu")).borrowing_globals():
            code = UserCode(task, files.losses if _has_own_loss(task) else None, files.rules if with_rules else None)
            return Job.read(task, files.data, files.val, settings, self.seed, code)


def _has_own_loss(task: Task) -> bool:
    return any(node.options.loss_type.startswith(USER_LOSS_PREFIX) for node in task.nodes.values())
