"""From a run with several members to an ordinary run with one small one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console

from revive.data.logs import Logs
from revive.data.table import Table
from revive.data.windows import Side
from revive.errors import ReviveError
from revive.learn.distilling import Distilling, simulated_logs
from revive.learn.least_squares import start_linear
from revive.learn.phase import Context
from revive.model.simulator import Simulator
from revive.run.files import replace_file, write_tensors
from revive.run.folder import RunFolder
from revive.run.loop import Loop
from revive.run.recorder import FolderRecorder
from revive.run.sample import read_sample
from revive.run.seeds import Seeds
from revive.run.training import disk_errors_explained
from revive.task.graph import Task
from revive.task.settings import Settings
from revive.task.settings_file import Config, flatten, read_settings
from revive.task.user_code import UserCode

_SMALL = {"backbone": "mlp", "width": 64, "depth": 2}
_STUDENT = {
    "model.members": 1,
    "transition": _SMALL,
    "policy": _SMALL,
    "cloning": {"steps": 5000, "batch": 512, "weight_decay": None},
    "free_run.steps": 0,
    "adversarial.rounds": 0,
}
_ADJUSTABLE = ("transition.", "policy.", "cloning.")
_FOLDS = 16


def student_settings(teacher: Settings, config: Config, overrides: Sequence[str] | Mapping[str, Any]) -> Settings:
    small = read_settings(teacher, _STUDENT)
    settings, before = read_settings(small, config, overrides), flatten(small)
    for name, value in flatten(settings).items():
        if value != before[name] and not name.startswith(_ADJUSTABLE):
            raise ReviveError(f"{name} plays no part in distilling. Set only `transition`, `policy` and `cloning`.")
    return settings


def distil(
    source: RunFolder, teacher: Simulator, folder: RunFolder, settings: Settings, rows: int, seed: int, console: Console
) -> None:
    seeds, (sample, _) = Seeds(seed, teacher.device), read_sample(source.sample)
    table = Table(teacher.task, sample, teacher.scaling, teacher.device)
    everywhere = Side(table, np.ones((teacher.members, sample.rows), bool), "sampled")
    logs, strange = simulated_logs(teacher, everywhere, rows, seeds.noise)
    folds = _folds(logs, strange)
    task = _fitted_by_likelihood(teacher.task)
    code = UserCode(task)
    training, held_out = Side.pair(Table(task, logs, teacher.scaling, teacher.device), folds, 1)
    student = Simulator(task, teacher.scaling, teacher.blueprint, settings, code.experts, seeds.weights)
    start_linear(student.to(teacher.device), training)
    context = Context(settings, code, training, held_out, seeds.draws, seeds.noise, seeds.weights)
    record = source.read_record()
    with disk_errors_explained(folder), folder.locked():
        with FolderRecorder(folder.path, folder.weights, console) as recorder:
            loop = Loop(student, seeds, settings.run, recorder, student.raise_faults)
            loop.run([partial(Distilling, student, context, strange)])
        for name in record.code:
            replace_file(folder.code / name, (source.code / name).read_bytes())
        replace_file(folder.sample, source.sample.read_bytes())
        write_tensors(folder.weights, student.state_dict())
        record.model_copy(update={"settings": settings, "seed": seed, "finished": True}).write(folder.record)


def _folds(logs: Logs, strange: np.ndarray) -> np.ndarray:
    """Each kind of trajectory is dealt by itself, as controllers are judged only on those where they acted."""
    kinds = strange[logs.ends - 1]
    numbers = np.where(kinds, kinds.cumsum(), (~kinds).cumsum()) - 1
    return np.repeat(numbers % _FOLDS, np.diff(logs.ends, prepend=0))


def _fitted_by_likelihood(task: Task) -> Task:
    """The teacher's logs already hold what any loss of the user's has taught it. No node is frozen, as all are new."""
    nodes = {
        name: replace(node, options=replace(node.options, loss_type="nll", frozen=False))
        for name, node in task.nodes.items()
    }
    return replace(task, nodes=nodes)
