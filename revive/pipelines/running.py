"""Takes a learner through its phases, in this process or on Ray's workers, and records them in a folder."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeAlias

from rich.console import Console
from torch import nn

from revive.cluster.packed_job import LearnerFactory
from revive.control.learner import PolicyLearner
from revive.errors import writing
from revive.learn.learner import Learner
from revive.store import CHECKPOINT, FolderRecorder, PolicyFolder, RunFolder, load_weights, upgrade_checkpoint

if TYPE_CHECKING:  # only a run on workers imports Ray
    from revive.cluster.workers import RayWorkers

Workers: TypeAlias = "RayWorkers | None"


def run_phases(
    learner: Learner | PolicyLearner,
    model: nn.Module,
    folder: RunFolder | PolicyFolder,
    console: Console,
    cluster: Workers,
    pack: Callable[[], LearnerFactory],
) -> None:
    """Goes on from the folder's checkpoint, and leaves the result in `model`. `pack` is called only for a cluster."""
    if (checkpoint := folder.path / CHECKPOINT).exists():
        upgrade_checkpoint(checkpoint, model, learner.phases)
    with FolderRecorder(folder.path, folder.weights, console) as recorder:
        if cluster:
            cluster.run(pack(), recorder)
            load_weights(folder.weights, model)
        else:
            learner.learn(recorder, recorder.resumed)


def ray_workers(count: int | None, address: str | None, device: str) -> Workers:
    """None if neither is given, and then Ray is not even imported."""
    if count is None and address is None:
        return None
    from revive.cluster.workers import RayWorkers

    return RayWorkers(count, address, device)


def disk_errors_explained(folder: RunFolder, resumable: bool = True) -> AbstractContextManager[None]:
    if resumable:
        fix = "What it holds is whole. Make room or fix the permissions, then repeat the command with --resume."
    else:
        fix = "Nothing new was kept. Make room or fix the permissions, then repeat the command."
    return writing(folder.path, fix)
