"""`revive.optimize`, `revive.load_policy` and `revive.make_env`."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import Console

from revive.api.training import ray_workers
from revive.control.actions import Actions, choose_actions
from revive.control.deployed import DeployedPolicy, TunedController
from revive.control.episodes import Episodes
from revive.control.gym_env import SimulatorEnv, SimulatorVectorEnv
from revive.control.own_controller import ControllerSource, OwnController
from revive.control.policy import Policy
from revive.control.reward import Reward, RewardSource, read_reward
from revive.control.starts import logged_table, spread_rows, typical_length
from revive.control.tuning import tuned_actions
from revive.control.verdict import judge
from revive.data.logs import Logs
from revive.data.reading import read_logs
from revive.errors import ReviveError
from revive.model.simulator import Simulator
from revive.run.folder import RunFolder
from revive.run.job import Data
from revive.run.learner import choose_device
from revive.run.log_file import LogFile
from revive.run.policy_folder import finished_policy, next_folder, read_scaling, stored_policies
from revive.run.policy_learner import PolicyJob
from revive.run.policy_search import search_policy, write_verdict
from revive.run.sample import read_sample
from revive.run.seeds import Seeds
from revive.run.training import disk_errors_explained
from revive.task.control_settings import ControlSettings
from revive.task.graph import Task
from revive.task.settings_file import Config, read_settings
from revive.task.user_code import experts_only

File = str | PathLike[str]


def optimize(
    run: File,
    reward: RewardSource,
    data: Data | None = None,
    config: Config = None,
    seed: int = 0,
    *,
    nodes: str | Sequence[str] = (),
    overrides: Sequence[str] | Mapping[str, Any] = (),
    controller: ControllerSource | None = None,
    device: str = "auto",
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Path:
    """Searches the run's simulator for a better controller, and returns the folder of the policy and its verdict.

    `reward` is a Python file or a function. Starts and externals come from `data`, by default from the run's sample.
    `nodes` are the actions to optimise. With a `controller`, a file or a function, nothing is searched: it gets the
    same verdict as a policy would. With `resume`, the run's latest search goes on from its checkpoint. `workers` and
    `address` are as in `train`.
    """
    if controller is not None and (resume or workers is not None or address is not None):
        raise ReviveError("Judging your controller searches nothing. Leave out --resume, --workers and --address.")
    folder, console, team = RunFolder(run), Console(quiet=quiet), ray_workers(workers, address, device)
    chosen_device = choose_device("cpu" if team else device)
    resumed = next(reversed(stored_policies(folder)), None) if resume and controller is None else None
    settings = read_settings(resumed.read_record().settings if resumed else ControlSettings(), config, overrides)
    with LogFile() as log_file, Seeds(seed, chosen_device).borrowing_globals():
        simulator = folder.load(chosen_device)
        actions, tunes = _plan(simulator.task, as_names(nodes), settings, judging=controller is not None)
        job = PolicyJob(actions, tunes, logs_for(folder, simulator, data), settings, seed)
        arena = job.arena(simulator, read_reward(reward), judging=controller is not None)
        if controller is None:
            return search_policy(folder, job, arena, reward, resumed, console, log_file, team)
        if settings.action_steps > 1:
            raise ReviveError("Your controller is judged as it is. Leave out action_steps.")
        trial = judge(arena, OwnController(controller, simulator, actions).acting, "your controller")
        with disk_errors_explained(folder):
            path = next_folder(folder.path / "verdicts")
            write_verdict(arena, trial, path, console)
    console.print(f"The verdict is in {path}", markup=False, highlight=False, soft_wrap=True)
    return path


def load_policy(run: File, number: int | None = None) -> DeployedPolicy | TunedController:
    """The run's latest finished policy, or the one in `policies/<number>`. It runs on the CPU."""
    folder = RunFolder(run)
    stored, (task, scaling) = finished_policy(folder, number), read_scaling(folder)
    model = stored.load(task, scaling)
    return (
        DeployedPolicy(model)
        if isinstance(model, Policy)
        else TunedController(task, scaling, model, experts_only(task))
    )


def make_env(
    run: File,
    reward: RewardSource,
    data: Data | None = None,
    *,
    nodes: str | Sequence[str] = (),
    horizon: int | None = None,
    num_envs: int | None = None,
    device: str = "cpu",
) -> SimulatorEnv | SimulatorVectorEnv:
    """The run's simulator as a `gymnasium.Env` in plant units, or with `num_envs` as one batched `VectorEnv`.

    `reward`, `data` and `nodes` are as in `optimize`. An episode is cut off after `horizon` steps, by default the
    length of a typical trajectory.
    """
    for name, count in {"horizon": horizon, "num_envs": num_envs}.items():
        if count is not None and (not isinstance(count, Integral) or count < 1):
            raise ReviveError(f"`{name}` must be a whole number, at least 1, but is {count!r}.")
    folder = RunFolder(run)
    simulator = folder.load(choose_device(device))
    table, actions = (
        logged_table(simulator, logs_for(folder, simulator, data)),
        choose_actions(simulator.task, as_names(nodes)),
    )
    scorer = Reward(read_reward(reward), simulator)
    logged = spread_rows(simulator, table, 256)
    scorer.check(logged.values, logged.complete(logged.values), "logged")
    horizon = horizon or typical_length(table.logs.ends - table.logs.begins, table.logs.terminal)
    episodes = Episodes(simulator, table, scorer, actions, int(num_envs or 1), int(horizon))
    return SimulatorEnv(episodes) if num_envs is None else SimulatorVectorEnv(episodes)


def logs_for(folder: RunFolder, simulator: Simulator, data: Data | None) -> Logs:
    if data is None:
        return read_sample(folder.sample)[0]
    return read_logs(simulator.task, data, experts_only(simulator.task), simulator.settings.data.strict)


def as_names(nodes: str | Sequence[str]) -> list[str]:
    return [nodes] if isinstance(nodes, str) else list(nodes)


def _plan(task: Task, nodes: list[str], settings: ControlSettings, judging: bool) -> tuple[Actions, bool]:
    """The actions, and whether it is their controller's parameters that are searched."""
    if judging or not (settings.optimiser == "tuning" or (settings.optimiser == "auto" and task.tunable and not nodes)):
        return choose_actions(task, nodes, settings.inputs), False
    if not task.tunable:
        raise ReviveError("optimiser is tuning, but the task file lists nothing under `tunable`.")
    if nodes or settings.inputs or settings.action_steps > 1:
        raise ReviveError("Tuning keeps your controller as it is. Leave out --node, inputs and action_steps.")
    return {name: task.nodes[name].inputs if name in task.nodes else () for name in tuned_actions(task)}, True
