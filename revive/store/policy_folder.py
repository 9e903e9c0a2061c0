"""Where a run keeps its policies: `policies/1`, `policies/2` and so on. None is ever overwritten."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from pydantic import field_validator

from revive.control.actions import Actions, Columns
from revive.control.controller import ControllerSetup, LearnedController, Plant
from revive.control.extras import extended, with_extras
from revive.control.learner import OPTIMISERS
from revive.control.resolved import Resolved
from revive.control.reward import RewardSource, read_reward
from revive.control.verdict import Verdict
from revive.dataset import Scale, scaling_from_json
from revive.errors import ReviveError
from revive.files import claimed
from revive.store.files import FORMAT, damaged, read_record, write_files, write_record
from revive.store.format_1 import upgrade_settings
from revive.store.run_folder import RunFolder
from revive.store.run_record import RunRecord, first_changed_setting, with_former_settings
from revive.store.sample import read_sample
from revive.store.weights import load_weights
from revive.task import ControlSettings, OptimiserName, Section, Task, flatten

# Versions up to 0.2.0 lacked these settings, and their searches go on as they began.
_BEFORE_THEY_EXISTED = {
    "distances": [],
    "margin": 0,
    "farthest": None,
    "keep_unidentified": False,
    "gradient": {"terminal_value": False},
    "verdict": {"judges": 0},
}


class PolicyRecord(Section):
    """`policy.json`. With the run's task and scaling, it is all that a policy needs besides its weights."""

    format: int = FORMAT
    actions: Actions
    optimiser: OptimiserName
    settings: ControlSettings
    seed: int
    fingerprints: dict[str, str]
    """Of the simulator, the data and the reward."""
    kept: Columns = ()
    """The columns that stay with the logged controller."""
    resolved: Resolved = Resolved()
    finished: bool = False

    @field_validator("settings", mode="before")
    @classmethod
    def _as_before_unless_stated(cls, stored: Any) -> Any:
        return with_former_settings(stored, _BEFORE_THEY_EXISTED)

    def first_change(self, new: "PolicyRecord") -> str | None:
        """What keeps a search with this record from being resumed as `new`."""
        for name, fingerprint in self.fingerprints.items():
            if new.fingerprints[name] != fingerprint:
                return f"the {name} has changed"
        chosen = ({"--seed": each.seed, "--node": list(each.actions)} | flatten(each.settings) for each in (self, new))
        return first_changed_setting(*chosen)


class PolicyFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.record, self.weights = path, path / "policy.json", path / "weights.safetensors"
        self.guard = path / "guard.yaml"

    def read_record(self) -> PolicyRecord:
        return read_record(self.record, PolicyRecord, upgrade_settings)

    def write_record(self, record: PolicyRecord) -> None:
        write_record(self.record, record)

    def write_start(self, record: PolicyRecord, reward_files: Mapping[str, bytes]) -> None:
        write_files(self.path / "code", reward_files)
        self.write_record(record)

    def read_verdict(self) -> Verdict:
        path = self.path / "verdict.json"
        try:
            return Verdict.model_validate_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise damaged(path, type(error).__name__) from None

    def load(self, task: Task, scaling: dict[str, Scale], reward: RewardSource | None = None) -> LearnedController:
        """A planner plans for the `reward`, by default for its own copy."""
        record = self.read_record()
        task, scaling = extended(task, scaling, record.resolved.extras)
        if unknown := {*record.actions, *(name for each in record.actions.values() for name in each)} - scaling.keys():
            raise damaged(self.record, f"the run has no variable {min(unknown)!r}")
        kind = OPTIMISERS[record.optimiser][0]
        plant = partial(self._plant, record.resolved, reward)
        setup = ControllerSetup(task, scaling, record.actions, record.settings, record.kept, record.resolved, plant)
        model = kind(setup, torch.Generator())
        load_weights(self.weights, model)
        return model.requires_grad_(False)

    def _plant(self, resolved: Resolved, reward: RewardSource | None) -> Plant:
        if reward is None:
            if resolved.reward_file is None:
                raise ReviveError(
                    f"{self.path} holds a planner, whose reward was a function and could not be stored. Pass it again, "
                    "as in `load_policy(run, reward=function)`, or optimise with a reward file."
                )
            reward = self.path / "code" / resolved.reward_file
        run = RunFolder(self.path.parent.parent)
        return Plant(with_extras(run.load(), resolved.extras), read_reward(reward), read_sample(run.sample)[0])


def stored_policies(run: RunFolder) -> list[PolicyFolder]:
    """Oldest first, finished or not."""
    return [PolicyFolder(path) for path in _numbered(run.path / "policies") if PolicyFolder(path).record.exists()]


def finished_policy(run: RunFolder, number: int | None = None) -> PolicyFolder:
    """By default the latest."""
    if number is not None and not isinstance(number, Integral):
        raise ReviveError(f"A policy is chosen by its number, such as 1, and not by {number!r}.")
    _read_run(run)
    policies = stored_policies(run)
    for policy in reversed(policies):
        if number in (None, int(policy.path.name)) and policy.read_record().finished:
            return policy
    finished = [policy.path.name for policy in policies if policy.read_record().finished]
    if finished:
        raise ReviveError(f"{run.path} has no finished policy {number}. Choose from: {', '.join(finished)}.")
    advice = "Continue the search with --resume" if policies else "Find one with `revive optimize`"
    raise ReviveError(f"{run.path} has no finished policy. {advice}.")


def read_scaling(run: RunFolder) -> tuple[Task, dict[str, Scale]]:
    """All that a policy needs of its run. No code is run, and the simulator is not built."""
    record = _read_run(run)
    task = run.read_task(record)
    return task, scaling_from_json(task, record.scaling)


def next_folder(parent: Path) -> AbstractContextManager[Path]:
    """Made with the next free number, which no other process can then take. If the block fails, it is removed."""
    numbers = count(max((int(path.name) for path in _numbered(parent)), default=0) + 1)
    return claimed(parent, map(str, numbers), Path.mkdir)


def _read_run(run: RunFolder) -> RunRecord:
    """`optimize` ends by naming the policy's folder, so that is easily given in the run's place."""
    if PolicyFolder(run.path).record.exists():
        path = run.path.resolve()
        raise ReviveError(
            f"{run.path} is a policy's folder. Give its run, {path.parent.parent}, and choose it by its number: "
            f"`--policy {path.name}`, or `load_policy(run, {path.name})`."
        )
    return run.read_record()


def _numbered(parent: Path) -> list[Path]:
    return sorted((path for path in parent.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))
