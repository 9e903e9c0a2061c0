"""Training or a policy search, packed for a worker, which may be on a machine that has none of the user's files."""

import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path

import torch

from revive.control.learner import PolicyJob, PolicyLearner
from revive.control.reward import RewardSource, read_reward
from revive.errors import UserCodeError
from revive.learn.job import Job
from revive.learn.learner import Learner
from revive.model import Simulator
from revive.store import RunFolder, files_below, write_files
from revive.task import OptimiserName, UserCode, parse_task, with_imports
from revive.training import ProcessGroup, Seeds


@contextmanager
def missing_files_explained() -> Iterator[None]:
    """For use on a worker. The driver has tried the same code, so its own machine most likely has the file."""
    try:
        yield
    except UserCodeError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
        raise UserCodeError(
            f"{error}\nThis was a worker on {socket.gethostname()}, and workers are sent only your Python files. "
            "Put your folder, with the files that the code opens, at the same path on every node."
        ) from error.__cause__


def _enter(directory: Path) -> None:
    """Ray starts a worker in a directory of its own, where the user's relative paths would lead nowhere."""
    with suppress(OSError):  # another machine may lack it
        os.chdir(directory)


def _are_here(paths: Mapping[str, Path], files: Mapping[str, bytes]) -> bool:
    """The user's own files are preferred to copies, since their code finds whatever lies beside them."""
    try:
        return all(path.read_bytes() == files[name] for name, path in paths.items())
    except OSError:
        return False


class PackedJob:
    """Holds the user's Python as text, because the modules made from it cannot be pickled."""

    def __init__(self, job: Job) -> None:
        self._fields = {field.name: getattr(job, field.name) for field in fields(job) if field.name != "code"}
        self._files, self._paths = job.files, job.paths
        hooks = {"losses": job.code.losses_path, "rules": job.code.rules_path}
        self._hooks = {hook: path.absolute() for hook, path in hooks.items() if path}
        self._task_path, self._directory = job.task.path.absolute(), Path.cwd()

    def open(self) -> Job:
        """Enters the driver's directory and uses the user's own files, where this machine has them."""
        _enter(self._directory)
        if _are_here(self._paths, self._files):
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
        self._run_path, self._directory = run.path.absolute(), Path.cwd()
        self._job, self._optimiser, self._files = job, optimiser, reward_files(reward)
        self._reward = reward if callable(reward) else Path(reward).absolute()

    def __call__(self, device: torch.device, process_group: ProcessGroup) -> PolicyLearner:
        _enter(self._directory)
        with tempfile.TemporaryDirectory(prefix="revive-policy-", ignore_cleanup_errors=True) as name:
            write_files(Path(name, "reward"), self._files)
            simulator = self._run_folder(Path(name, "run")).load(device)
            reward = read_reward(self._source(Path(name, "reward")))
        return PolicyLearner(self._job, self._job.env(simulator, reward), self._optimiser, process_group)

    def _run_folder(self, copy: Path) -> RunFolder:
        if _are_here({name: self._run_path / name for name in self._run}, self._run):
            return RunFolder(self._run_path)
        write_files(copy, self._run)
        return RunFolder(copy)

    def _source(self, copies: Path) -> RewardSource:
        if not isinstance(self._reward, Path):
            return self._reward
        here = _are_here({self._reward.name: self._reward}, self._files)
        return self._reward if here else copies / self._reward.name


LearnerFactory = SimulatorLearnerFactory | PolicyLearnerFactory
"""Builds one worker's learner. It can be pickled, and gives every worker the same first weights."""
