"""Training or a policy search, packed for a worker, which may be on a machine that has none of the user's files."""

import tempfile
from dataclasses import fields
from pathlib import Path

import torch

from revive.control.learner import PolicyJob, PolicyLearner
from revive.control.reward import RewardSource, read_reward
from revive.learn.job import Job
from revive.learn.learner import Learner
from revive.model import Simulator
from revive.store import RunFolder, files_below, write_files
from revive.task import OptimiserName, UserCode, parse_task, with_imports
from revive.training import ProcessGroup, Seeds


class PackedJob:
    """Holds the user's Python as text, because the modules made from it cannot be pickled."""

    def __init__(self, job: Job) -> None:
        self._fields = {field.name: getattr(job, field.name) for field in fields(job) if field.name != "code"}
        self._files, self._paths = job.files, job.paths
        hooks = {"losses": job.code.losses_path, "rules": job.code.rules_path}
        self._hooks = {hook: path.absolute() for hook, path in hooks.items() if path}
        self._task_path = job.task.path.absolute()

    def open(self) -> Job:
        """Uses the user's own files where this machine has them, so that they find whatever lies beside them."""
        if all(path.is_file() and path.read_bytes() == self._files[name] for name, path in self._paths.items()):
            return self._load(self._task_path, self._hooks)
        with tempfile.TemporaryDirectory(prefix="revive-code-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            write_files(folder, self._files)
            hooks = {hook: folder / hook / path.name for hook, path in self._hooks.items()}
            return self._load(folder / self._task_path.name, hooks)

    def _load(self, task_path: Path, hooks: dict[str, Path]) -> Job:
        task = parse_task(self._fields["task"].document, task_path)
        with Seeds(self._fields["seed"], torch.device("cpu")).borrowing_globals():
            return Job(**self._fields, code=UserCode(task, **hooks))


class SimulatorLearnerFactory:
    """Its learners all start from the structure and weights of the `prepared` simulator."""

    def __init__(self, job: Job, prepared: Simulator) -> None:
        self._packed_job, self._structure = PackedJob(job), prepared.structure
        self._weights = {name: tensor.cpu() for name, tensor in prepared.state_dict().items()}

    def __call__(self, device: torch.device, process_group: ProcessGroup) -> Learner:
        learner = Learner(self._packed_job.open(), device, self._structure, process_group)
        learner.simulator.load_state_dict(self._weights)
        return learner


def reward_files(reward: RewardSource) -> dict[str, bytes]:
    """The reward file and those beside it that it imports. A function has none."""
    paths = {} if callable(reward) else with_imports(Path(reward))
    return {name: path.read_bytes() for name, path in paths.items()}


class PolicyLearnerFactory:
    def __init__(self, run: RunFolder, job: PolicyJob, reward: RewardSource, optimiser: OptimiserName) -> None:
        paths = files_below(run.path, [run.record, run.weights, run.code])
        self._run = {name: path.read_bytes() for name, path in paths.items()}
        self._job, self._optimiser, self._files = job, optimiser, reward_files(reward)
        self._reward = reward if callable(reward) else Path(reward).absolute()

    def __call__(self, device: torch.device, process_group: ProcessGroup) -> PolicyLearner:
        with tempfile.TemporaryDirectory(prefix="revive-policy-", ignore_cleanup_errors=True) as name:
            write_files(Path(name, "run"), self._run)
            write_files(Path(name, "reward"), self._files)
            simulator = RunFolder(Path(name, "run")).load(device)
            reward = read_reward(self._source(Path(name, "reward")))
        return PolicyLearner(self._job, self._job.env(simulator, reward), self._optimiser, process_group)

    def _source(self, copies: Path) -> RewardSource:
        """The user's own file where this machine has it, so that it finds whatever lies beside it."""
        if not isinstance(self._reward, Path):
            return self._reward
        here = self._reward.is_file() and self._reward.read_bytes() == self._files[self._reward.name]
        return self._reward if here else copies / self._reward.name


LearnerFactory = SimulatorLearnerFactory | PolicyLearnerFactory
"""Builds one worker's learner. It can be pickled, and gives every worker the same first weights."""
