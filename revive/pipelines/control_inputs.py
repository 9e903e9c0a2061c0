"""From the arguments of the commands that control a run to their settings, logs and actions."""

from collections.abc import Mapping, Sequence
from typing import Any

from revive.control.actions import Actions, also_reading, choose_actions
from revive.control.extras import Extras, extras_read, with_extras, with_gaps_held
from revive.control.forecast import Forecast
from revive.control.policy.parameters import tuned_actions
from revive.control.reward import known_keys
from revive.dataset import fit_scaling, scaling_to_json
from revive.errors import ReviveError
from revive.logs.clock import to_steps
from revive.logs.logs import Logs
from revive.logs.reading import read_as_in_training
from revive.logs.sources import Data
from revive.memory import out_of_memory_explained
from revive.model import Simulator
from revive.store import (
    RunFolder,
    read_sample,
)
from revive.task import FARTHEST_AHEAD, Config, ControlSettings, UserFunction, near_miss, read_settings, with_externals


def logs_for(folder: RunFolder, simulator: Simulator, data: Data | None) -> Logs:
    if data is None:
        return read_sample(folder.sample)[0]
    return read_as_in_training(simulator.task, data, simulator.settings)


def as_names(nodes: str | Sequence[str]) -> list[str]:
    return [nodes] if isinstance(nodes, str) else list(nodes)


def control_settings(
    base: ControlSettings,
    config: Config,
    overrides: Sequence[str] | Mapping[str, Any],
    forecast: int | str | None,
    period: float | None,
) -> ControlSettings:
    if forecast is not None:
        steps = to_steps(forecast, period, "--forecast")
        if not 0 <= steps <= FARTHEST_AHEAD:
            raise ReviveError(f"--forecast must be from 0 to {FARTHEST_AHEAD:,} steps, but is {steps:,}.")
        if isinstance(overrides, Mapping):
            overrides = {**overrides, "forecast.steps": steps}
        else:
            overrides = [*as_names(overrides), f"forecast.steps={steps}"]
    return read_settings(base, config, overrides, period)


@out_of_memory_explained()
def with_logs(
    folder: RunFolder, simulator: Simulator, reward: UserFunction, data: Data | None
) -> tuple[Simulator, Logs, Extras]:
    """The simulator with any externals that only the reward reads, the logs, and those externals' scaling."""
    if not (names := extras_read(reward, simulator.task)):
        return simulator, logs_for(folder, simulator, data), {}
    lacks = f"{reward.where} reads {', '.join(map(repr, names))}, which is not in the graph."
    if nearest := near_miss(names[0], known_keys(simulator.task)):
        lacks += f" Did you mean {nearest!r}?"
    if data is None:
        raise ReviveError(
            f"{lacks} If it is a further column of the logs, such as a price, give those with --data.\n"
            f"The graph gives the keys {', '.join(simulator.task.columns)}, and its columns' short names."
        )
    task = with_externals(simulator.task, names)
    try:
        logs = with_gaps_held(read_as_in_training(task, data, simulator.settings), names)
    except ReviveError as error:
        raise ReviveError(
            f"{lacks} So it was looked for in the data, which gave this error:\n{error}\n"
            "The reward must use the column's whole header. A table of its own needs the time column and the format "
            "of the logs, and must cover their times."
        ) from error
    extras = {name: scale for name, scale in scaling_to_json(fit_scaling(task, logs)).items() if name in names}
    return with_extras(simulator, extras), logs, extras


def actions_for(
    simulator: Simulator, nodes: list[str], settings: ControlSettings, extras: Extras, judging: bool
) -> tuple[Actions, bool]:
    """The actions, and whether it is their controller's parameters that are searched."""
    task = simulator.task
    by_itself = settings.optimiser == "auto" and task.tunable and not (nodes or settings.plans)
    if judging or not (settings.optimiser == "tuning" or by_itself):
        actions = choose_actions(task, nodes, settings.inputs)
        forecast = Forecast(task, simulator.scaling, actions, settings.forecast)
        return also_reading(actions, (*forecast.variables, *(() if settings.inputs else extras))), False
    if not task.tunable:
        raise ReviveError("optimiser is tuning, but the task file lists nothing under `tunable`.")
    if nodes or settings.inputs or settings.action_steps > 1:
        raise ReviveError("Tuning keeps your controller as it is. Leave out --node, inputs and action_steps.")
    return {name: task.nodes[name].inputs if name in task.nodes else () for name in tuned_actions(task)}, True
