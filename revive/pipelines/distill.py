"""What `revive distill` calls."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console

from revive.dataset import Split, Table
from revive.errors import ReviveError
from revive.evaluation.figures import measure
from revive.evaluation.tables import TextTable, printable
from revive.evaluation.wording import error
from revive.files import replace_file, undone_on_failure
from revive.learn.context import Context
from revive.learn.distilling import Distilling, simulated_logs
from revive.logs.logs import Logs
from revive.logs.sources import Data, File
from revive.memory import out_of_memory_explained
from revive.model import Simulator
from revive.pipelines.evaluate import open_replay
from revive.pipelines.running import disk_errors_explained
from revive.store import FolderRecorder, RunFolder, read_sample, write_weights
from revive.task import Config, Settings, Task, UserCode, flatten, read_settings
from revive.terminal import new_console
from revive.training import Loop, ProcessGroup, Seeds, choose_device, eager


@out_of_memory_explained("Lower --rows, or cloning.batch.")
def distill(
    run: File, out: File, data: Data | None, config: Config, overrides: Sequence[str], rows: int, seed: int, device: str
) -> None:
    """Writes a run with one small member, and states both runs' errors on `data`, or else on the run's sample."""
    source, folder, console = RunFolder(run), RunFolder(out), new_console()
    _check_free(folder)
    if rows < 1000:
        raise ReviveError(f"--rows is {rows}, too few to learn from. Give at least 1000.")
    task = source.read_task(source.read_record())
    settings = student_settings(source.read_record().settings, config, overrides, task.period)
    if not _student_task(task).trained:
        raise ReviveError(f"{source.path} has only equations, and no network to distil. Use it as it is.")
    sample = read_sample(source.sample)[0]
    logs = sample.values | {"index": sample.ends} if data is None else data
    teacher = open_replay(source, logs, device)
    before = measure(teacher, None, None, seed)["free_run"]
    # Distilling cannot be resumed, so a part of a run would only block the next attempt.
    with disk_errors_explained(folder, resumable=False), folder.locked(), undone_on_failure(folder.path):
        _check_free(folder)  # another process may have got there in the meantime
        _train_student(source, source.load(choose_device(device)), folder, settings, rows, seed, console)
        student = open_replay(folder, logs, device)
        after = measure(student, None, None, seed)["free_run"]
        figures = {
            "judged_on": "the run's sample of its training logs" if data is None else "the given logs",
            "horizon": before["horizon"],
            "weights": {"members": _weights(teacher.simulator), "distilled": _weights(student.simulator)},
            "rmse": {
                name: {"members": column["best"]["rmse"], "distilled": after["columns"][name]["best"]["rmse"]}
                for name, column in before["columns"].items()
            },
        }
        replace_file(folder.path / "distilled.json", json.dumps(figures, indent=1).encode())
    categories = {name for name, column in before["columns"].items() if column["kind"] == "category"}
    console.print(printable(_table(figures, categories)))


def _check_free(folder: RunFolder) -> None:
    if folder.record.exists():
        raise ReviveError(f"{folder.path} already holds a run. Give another folder.")
    folder.check_free(resume=False)


def _weights(simulator: Simulator) -> int:
    return sum(parameter.numel() for parameter in simulator.parameters())


def _row(name: str, rmse: Mapping[str, Any], is_category: bool) -> list[str]:
    before, after = rmse["members"], rmse["distilled"]
    change = f"{(after / before) ** (2 if is_category else 1) - 1:+.1%}" if before and after is not None else ""
    return [name, error(before, is_category), error(after, is_category), change]


def _table(figures: Mapping[str, Any], categories: set[str]) -> TextTable:
    rows = [_row(name, each, name in categories) for name, each in figures["rmse"].items()]
    note = (
        f"Free-running root mean square error over {figures['horizon']} steps, on {figures['judged_on']}. "
        f"The weights went from {figures['weights']['members']:,} to {figures['weights']['distilled']:,}."
    )
    if figures["weights"]["distilled"] >= figures["weights"]["members"]:
        note += " That is no smaller: lower transition.width and policy.width."
    return TextTable("What distilling cost", note, ["column", "all members", "distilled", "change"], rows)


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


def student_settings(
    teacher: Settings, config: Config, overrides: Sequence[str] | Mapping[str, Any], period: float | None = None
) -> Settings:
    small = read_settings(teacher, _STUDENT)
    settings, before = read_settings(small, config, overrides, period), flatten(small)
    for name, value in flatten(settings).items():
        if value != before[name] and not name.startswith(_ADJUSTABLE):
            raise ReviveError(f"{name} plays no part in distilling. Set only `transition`, `policy` and `cloning`.")
    return settings


def _train_student(
    source: RunFolder, teacher: Simulator, folder: RunFolder, settings: Settings, rows: int, seed: int, console: Console
) -> None:
    seeds, (sample, _) = Seeds(seed, teacher.device), read_sample(source.sample)
    table = Table(teacher.task, sample, teacher.scaling, teacher.device)
    everywhere = Split(table, np.ones((teacher.members, sample.rows), bool), "sampled")
    logs, shuffled = simulated_logs(teacher, everywhere, rows, seeds.noise)
    folds = _folds(logs, shuffled)
    task = _student_task(teacher.task)
    code = UserCode(task)
    training, held_out = Split.pair(Table(task, logs, teacher.scaling, teacher.device), folds, 1)
    structure = teacher.structure.reshaped(task, settings)
    student = Simulator(task, teacher.scaling, structure, settings, code.experts, seeds.weights)
    student.to(teacher.device).start(training, task.trained)
    for name in [name for name in task.networks if name not in task.trained]:  # equations are small already
        student.networks[name].load_state_dict(
            {key: each[:1] for key, each in teacher.networks[name].state_dict().items()}
        )
    context = Context(seeds, ProcessGroup(), eager, settings, code, training, held_out)
    record = source.read_record()
    with FolderRecorder(folder.path, folder.weights, console) as recorder:
        loop = Loop(student, seeds, settings.run, recorder, student.raise_faults)
        loop.run({Distilling.name: partial(Distilling, student, context, shuffled)})
    for name in record.code:
        replace_file(folder.code / name, (source.code / name).read_bytes())
    replace_file(folder.sample, source.sample.read_bytes())
    write_weights(folder.weights, student)
    changes = {"settings": settings, "structure": structure, "seed": seed, "finished": True}
    folder.write_record(record.model_copy(update=changes))


def _folds(logs: Logs, shuffled: np.ndarray) -> np.ndarray:
    """Shuffled and plain trajectories are dealt separately, since actions are validated only on plain ones."""
    kinds = shuffled[logs.ends - 1]
    numbers = np.where(kinds, kinds.cumsum(), (~kinds).cumsum()) - 1
    return np.repeat(numbers % _FOLDS, np.diff(logs.ends, prepend=0))


def _student_task(task: Task) -> Task:
    """The teacher's logs already hold what any loss of the user's has taught it. No node is frozen, as all are new.

    The shapes in the task file are the teacher's, and would overrule the settings that make the student small.
    """
    nodes = {
        name: replace(node, options=replace(node.options, loss_type="nll", frozen=False, shape={}))
        for name, node in task.nodes.items()
    }
    return replace(task, nodes=nodes)
