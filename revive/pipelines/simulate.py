"""What `revive simulate` calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from revive.control.actions import choose_actions
from revive.control.controller import Controller
from revive.control.extras import with_extras, with_gaps_held
from revive.control.forecast import ONLY_NOW, Around
from revive.control.learner import around_for
from revive.control.policy.user_controller import ControllerSource, UserController
from revive.control.resolved import Resolved
from revive.control.starts import logged_table
from revive.control.what_if.changes import Place, read_holds, read_schedule
from revive.control.what_if.replay import WhatIf, what_if
from revive.control.what_if.views import as_csv, plot_what_if
from revive.dataset import Table
from revive.errors import ReviveError, writing
from revive.evaluation.wording import percent
from revive.files import replace_files
from revive.logs.clock import row_text, steps_text, to_row, to_steps
from revive.logs.sources import Data, File
from revive.memory import out_of_memory_explained
from revive.model import Simulator, check_temperature
from revive.pipelines.control_inputs import as_names, logs_for
from revive.store import PolicyFolder, RunFolder, finished_policy, read_sample
from revive.task import ControlSettings, read_settings
from revive.training import Seeds

_DEFAULT_STEPS, _MOST_STEPS = 500, 50_000


@out_of_memory_explained("Lower --steps, or give logs with fewer rows.")
def simulate(
    run: File,
    data: Data,
    out: File,
    *,
    start: int | str | None = None,
    steps: int | str | None = None,
    hold: Sequence[str] | Mapping[str, float | str] = (),
    schedule: File | None = None,
    controller: ControllerSource | None = None,
    nodes: str | Sequence[str] = (),
    forecast: int | str | None = None,
    policy: int | bool = False,
    seed: int = 0,
    temperature: float = 1.0,
) -> list[str]:
    """Replays a stretch of the logs into `what_if.csv` and `what_if.png` in `out`, and returns remarks on it.

    A `controller` sets the `nodes`, and sees a `forecast`. `policy` is true for the run's latest, or a policy's number.
    `temperature` multiplies the plant's noise.
    """
    if (controller is not None and policy is not False) or (nodes and controller is None):
        raise ReviveError("Give either --policy or --controller, and --node only with --controller.")
    folder, out, temperature = RunFolder(run), Path(out).expanduser(), check_temperature(temperature)
    with Seeds(seed, torch.device("cpu")).borrowing_globals():
        simulator = folder.load()
        stored = None if policy is False else finished_policy(folder, None if policy is True else policy)
        simulator = with_extras(simulator, extras := stored.read_record().resolved.extras if stored else {})
        table = logged_table(simulator, with_gaps_held(logs_for(folder, simulator, data), extras, strict=False))
        first, count = _stretch(table, start, steps)
        changes = _changes(simulator, hold, schedule, count)
        chosen, controlled, around = _controller(simulator, controller, as_names(nodes), forecast, stored)
        if clash := sorted({name for name, _ in changes}.intersection(controlled)):
            raise ReviveError(f"The controller sets {clash[0]!r}, so it cannot also be held or scheduled.")
        learned_from = read_sample(folder.sample)[0]
        result = what_if(
            simulator, table, learned_from, first, count, changes, chosen, controlled, seed, temperature, around
        )
    title = f"{steps_text(count, table.logs.period)} from {row_text(first, table.logs)}"
    title += f", with {temperature:g} times the noise" if temperature != 1 else ""
    with writing(out):
        replace_files(
            {out / "what_if.csv": as_csv(result, table.logs), out / "what_if.png": plot_what_if(result, title)}
        )
    return [f"Simulated {title}.", *_remarks(result), *(chosen.describe() if chosen and chosen.costly else ())]


def _stretch(table: Table, start: int | str | None, steps: int | str | None) -> tuple[int, int]:
    """The first row and the number of steps."""
    logs, usable = table.logs, np.flatnonzero(table.can_start())
    if not len(usable):
        raise ReviveError("No row of the logs holds every state and external, so no simulation can start.")
    first = int(usable[0]) if start is None else to_row(start, logs, "--from")
    if first not in usable:
        nearest = usable[np.abs(usable - first).argmin()]
        raise ReviveError(f"--from: row {first} lacks a state or an external. The nearest complete row is {nearest}.")
    left = int(table.end[first]) - first
    count = min(left, _DEFAULT_STEPS) if steps is None else to_steps(steps, logs.period, "--steps")
    if not 1 <= count <= min(left, _MOST_STEPS):
        limit = f"its trajectory ends {left:,} steps after row {first}" if left <= _MOST_STEPS else "that is the limit"
        raise ReviveError(f"--steps must be from 1 to {min(left, _MOST_STEPS):,}, because {limit}.")
    return first, count


def _changes(
    simulator: Simulator, hold: Sequence[str] | Mapping[str, float | str], schedule: File | None, steps: int
) -> dict[Place, np.ndarray]:
    held = {place: np.full(steps, value) for place, value in read_holds(simulator, hold).items()}
    scheduled = {} if schedule is None else read_schedule(simulator, Path(schedule).expanduser(), steps)
    if both := [simulator.task.columns[name][at].name for name, at in held if (name, at) in scheduled]:
        raise ReviveError(f"{both[0]!r} is both held and scheduled. Choose one.")
    return held | scheduled


def _controller(
    simulator: Simulator,
    controller: ControllerSource | None,
    nodes: list[str],
    forecast: int | str | None,
    stored: PolicyFolder | None,
) -> tuple[Controller | None, tuple[str, ...], Around]:
    """What acts, the actions that are left to it, and what it sees besides the present."""
    if forecast is not None and controller is None:
        raise ReviveError("--forecast is for --controller. A policy gets the forecast that it was made for.")
    if controller is not None:
        actions = choose_actions(simulator.task, nodes)
        steps = to_steps(forecast or 0, simulator.task.period, "--forecast")
        around = around_for(simulator, actions, read_settings(ControlSettings(), {"forecast.steps": steps}), Resolved())
        return UserController(controller, simulator, actions, around.forecast), tuple(actions), around
    if stored is None:
        return None, (), ONLY_NOW
    record = stored.read_record()
    around = around_for(simulator, record.actions, record.settings, record.resolved)
    return stored.load(simulator.task, simulator.scaling), tuple(record.actions), around


def _remarks(result: WhatIf) -> list[str]:
    remarks = []
    if result.outside_logs.any():
        remarks.append(
            f"In {percent(result.outside_logs.mean())} of the steps, the state and the action were never logged "
            "together. There the simulator extrapolates."
        )
    if result.clamped:
        remarks.append(f"The simulator ran away: the safety clamp acted in {percent(result.clamped)} of the steps.")
    return remarks
