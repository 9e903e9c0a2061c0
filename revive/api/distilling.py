"""What `revive distill` calls."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from rich.console import Console

from revive.api.evaluating import open_trial
from revive.errors import ReviveError
from revive.evaluation.figures import measure
from revive.evaluation.sheets import Sheet, printable
from revive.evaluation.wording import error
from revive.model.simulator import Simulator
from revive.run.distillation import distil, student_settings
from revive.run.files import replace_file
from revive.run.folder import RunFolder
from revive.run.job import Data
from revive.run.learner import choose_device
from revive.run.sample import read_sample
from revive.task.settings_file import Config


def distill(
    run: str | PathLike[str],
    out: str | PathLike[str],
    data: Data | None,
    config: Config,
    overrides: Sequence[str],
    rows: int,
    seed: int,
    device: str,
) -> None:
    """Writes a run with one small member, and states both runs' errors on `data`, or else on the run's sample."""
    source, folder, console = RunFolder(run), RunFolder(out), Console()
    if folder.record.exists():
        raise ReviveError(f"{folder.path} already holds a run. Give another folder.")
    folder.check_free(resume=False)
    if rows < 1000:
        raise ReviveError(f"--rows is {rows}, too few to learn from. Give at least 1000.")
    settings = student_settings(source.read_record().settings, config, overrides)
    sample = read_sample(source.sample)[0]
    logs = sample.values | {"index": sample.ends} if data is None else data
    teacher = open_trial(source, logs, device)
    before = measure(teacher, None, None, seed)["free_run"]
    distil(source, source.load(choose_device(device)), folder, settings, rows, seed, console)
    student = open_trial(folder, logs, device)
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
    console.print(printable(_sheet(figures, categories)))


def _weights(simulator: Simulator) -> int:
    return sum(parameter.numel() for parameter in simulator.parameters())


def _row(name: str, before: float | None, after: float | None, is_category: bool) -> list[str]:
    change = f"{(after / before) ** (2 if is_category else 1) - 1:+.1%}" if before and after is not None else ""
    return [name, error(before, is_category), error(after, is_category), change]


def _sheet(figures: Mapping[str, Any], categories: set[str]) -> Sheet:
    rows = [
        _row(name, each["members"], each["distilled"], name in categories) for name, each in figures["rmse"].items()
    ]
    note = (
        f"Free-running root mean square error over {figures['horizon']} steps, on {figures['judged_on']}. "
        f"The weights went from {figures['weights']['members']:,} to {figures['weights']['distilled']:,}."
    )
    if figures["weights"]["distilled"] >= figures["weights"]["members"]:
        note += " That is no smaller: lower transition.width and policy.width."
    return Sheet("What distilling cost", note, ["column", "all members", "distilled", "change"], rows)
