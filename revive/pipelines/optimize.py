"""`revive.optimize`, `revive.load_policy` and `revive.make_env`."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from loguru import logger
from rich.console import Console
from rich.text import Text

from revive.cluster.packed_job import PolicyLearnerFactory, reward_files
from revive.control.actions import Columns
from revive.control.controller import LearnedController
from revive.control.horizon import typical_length
from revive.control.judging.choice import choose
from revive.control.judging.judges import Judges
from revive.control.judging.ruling import Comparison, judge
from revive.control.judging.views import plot_verdict, verdict_table
from revive.control.learner import SMALLER_SEARCH, PolicyJob, PolicyLearner, around_for, choose_optimiser
from revive.control.model_env import ModelEnv
from revive.control.policy.user_controller import ControllerSource, UserController
from revive.control.resolved import Resolved
from revive.control.reward import Reward, RewardSource, read_reward
from revive.control.starts import logged_table, spaced_rows
from revive.control.survey import surveyed
from revive.errors import ReviveError
from revive.files import replace_file
from revive.logs.sources import Data, File
from revive.memory import out_of_memory_explained
from revive.pipelines.control_inputs import actions_for, as_names, control_settings, with_logs
from revive.pipelines.running import Workers, disk_errors_explained, ray_workers, run_phases
from revive.serve.episodes import Episodes
from revive.serve.guard.policy import GuardedPolicy
from revive.serve.guard.rules import read_rules
from revive.serve.guard.template import starting_guard
from revive.serve.gym_env import SimulatorEnv, SimulatorVectorEnv
from revive.serve.policy import DEPLOYED, Deployed
from revive.store import (
    LogFile,
    PolicyFolder,
    PolicyRecord,
    RunFolder,
    finished_policy,
    next_folder,
    read_sample,
    read_scaling,
    stored_policies,
    write_weights,
)
from revive.task import Config, ControlSettings
from revive.terminal import new_console
from revive.training import Seeds, choose_device


@out_of_memory_explained(SMALLER_SEARCH)
def optimize(
    run: File,
    reward: RewardSource,
    data: Data | None = None,
    config: Config = None,
    seed: int = 0,
    *,
    nodes: str | Sequence[str] = (),
    forecast: int | str | None = None,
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
    `nodes` are the actions to optimise, and `forecast` is how far ahead externals are known, in steps or as a duration.
    With a `controller`, a file or a function, nothing is searched: it gets the same verdict as a policy would. With
    `resume`, the run's latest search goes on from its checkpoint. `workers` and `address` are as in `train`.
    """
    if controller is not None and (resume or workers is not None or address is not None):
        raise ReviveError("Judging your controller searches nothing. Leave out --resume, --workers and --address.")
    folder, console, cluster = RunFolder(run), new_console(quiet=quiet), ray_workers(workers, address, device)
    chosen_device = choose_device("cpu" if cluster else device)
    resumed = next(reversed(stored_policies(folder)), None) if resume and controller is None else None
    base, period = resumed.read_record().settings if resumed else ControlSettings(), read_scaling(folder)[0].period
    settings = control_settings(base, config, overrides, forecast, period)
    if settings.forecast.steps and not resumed:
        settings = control_settings(base.looking_ahead(settings.forecast.steps), config, overrides, forecast, period)
    with LogFile() as log_file, Seeds(seed, chosen_device).borrowing_globals():
        function = read_reward(reward)
        simulator, logs, extras = with_logs(folder, folder.load(chosen_device), function, data)
        actions, tunes = actions_for(simulator, as_names(nodes), settings, extras, judging=controller is not None)
        resolved = Resolved(extras=dict(extras), reward_file=None if callable(reward) else Path(reward).name)
        job = PolicyJob(actions, tunes, logs, settings, seed, resolved=resolved)
        env = job.env(simulator, function, judging=controller is not None)
        if controller is None:
            return search_policy(folder, job, env, reward, resumed, console, log_file, cluster)
        if settings.action_steps > 1:
            raise ReviveError("Your controller is judged as it is. Leave out action_steps.")
        own = UserController(controller, simulator, actions, env.starts.around.forecast)
        comparison = judge(Judges(env, read_sample(folder.sample)[0]), own)
        with disk_errors_explained(folder, resumable=False), next_folder(folder.path / "verdicts") as path:
            write_verdict(env, comparison, path, console)
    console.print(f"The verdict is in {path}", markup=False, highlight=False, soft_wrap=True)
    return path


def load_policy(
    run: File, number: int | None = None, *, reward: RewardSource | None = None, guard: File | None = None
) -> Deployed | GuardedPolicy:
    """The run's latest finished policy, or the one in `policies/<number>`. It runs on the CPU.

    A planner whose `reward` was passed as a function needs it again. With a `guard` file, the policy takes any
    readings, and says in its `status` what was done about them.
    """
    folder = RunFolder(run)
    controller = finished_policy(folder, number).load(*read_scaling(folder), reward)
    if reward is not None and not controller.setup.settings.plans:
        raise ReviveError("Only a planner takes a `reward`. This policy has learned its own, so leave it out.")
    policy = DEPLOYED[type(controller)](controller)
    if guard is None:
        return policy
    return GuardedPolicy(policy, read_rules(guard, controller.setup, policy.inputs, policy.actions))


def make_env(
    run: File,
    reward: RewardSource,
    data: Data | None = None,
    *,
    nodes: str | Sequence[str] = (),
    forecast: int | str | None = None,
    config: Config = None,
    horizon: int | None = None,
    num_envs: int | None = None,
    device: str = "cpu",
) -> SimulatorEnv | SimulatorVectorEnv:
    """The run's simulator as a `gymnasium.Env` in plant units, or with `num_envs` as one batched `VectorEnv`.

    `reward`, `data`, `nodes` and `forecast` are as in `optimize`, and `config` may hold the forecast's settings. An
    episode is cut off after `horizon` steps, by default the length of a typical trajectory.
    """
    for name, count in {"horizon": horizon, "num_envs": num_envs}.items():
        if count is not None and (not isinstance(count, Integral) or count < 1):
            raise ReviveError(f"`{name}` must be a whole number, at least 1, but is {count!r}.")
    folder = RunFolder(run)
    simulator, function = folder.load(choose_device(device)), read_reward(reward)
    settings = control_settings(ControlSettings(), config, (), forecast, simulator.task.period)
    if settings != ControlSettings(forecast=settings.forecast):
        raise ReviveError("An environment takes only the settings under `forecast`. Leave the others out of `config`.")
    simulator, logs, extras = with_logs(folder, simulator, function, data)
    table, scorer = logged_table(simulator, logs), Reward(function, simulator)
    actions = actions_for(simulator, as_names(nodes), settings, extras, judging=True)[0]
    logged = spaced_rows(simulator, table, 256)
    scorer.fit(scorer.with_previous(logged), logged.window.complete(logged.values))
    horizon = horizon or typical_length(table.logs.ends - table.logs.begins, table.logs.terminal)
    around = around_for(simulator, actions, settings, Resolved())
    episodes = Episodes(simulator, table, scorer, actions, int(num_envs or 1), int(horizon), around)
    return SimulatorEnv(episodes) if num_envs is None else SimulatorVectorEnv(episodes)


def search_policy(
    run: RunFolder,
    job: PolicyJob,
    env: ModelEnv,
    reward: RewardSource,
    resumed: PolicyFolder | None,
    console: Console,
    log_file: LogFile,
    cluster: Workers = None,
) -> Path:
    """Starts a new policy, or continues `resumed`. Nothing is written until the reward has been tried."""
    earlier = resumed.read_record() if resumed else None
    optimiser, reason = (earlier.optimiser, "as before") if earlier else choose_optimiser(job, env)
    job = replace(job, resolved=surveyed(env, optimiser, job.resolved))
    if job.resolved.time_constants:  # its windows need a longer history
        env = job.env(env.simulator, env.reward.function)
    training = read_sample(run.sample)[0]
    judges = Judges(env, training, searched=True)
    job = replace(job, kept=earlier.kept if earlier else _kept(job, judges))
    learner, files = PolicyLearner(job, env, optimiser, training=training), reward_files(reward)
    learner.dry_run()
    fingerprints = {
        "simulator": hashlib.sha256(run.weights.read_bytes()).hexdigest(),
        "data": job.logs.fingerprint(),
        "reward": hashlib.sha256(repr(sorted(files.values())).encode()).hexdigest(),
    }
    record = PolicyRecord(
        actions=job.actions,
        optimiser=optimiser,
        settings=job.settings,
        seed=job.seed,
        fingerprints=fingerprints,
        kept=job.kept,
        resolved=job.resolved,
    )
    if resumed and earlier:
        if change := earlier.first_change(record):
            raise ReviveError(f"{resumed.path} cannot be resumed: {change}. Undo that, or leave out --resume.")
        if earlier.finished:
            console.print(Text(f"{resumed.path} has finished already. Nothing was changed."), soft_wrap=True)
            return resumed.path
    actions = "; ".join(f"{name} from {', '.join(inputs)}" if inputs else name for name, inputs in job.actions.items())
    console.print(Text(f"Optimising {actions}. Optimiser: {optimiser} ({reason})."))
    with cluster or nullcontext(), disk_errors_explained(run):
        folder = resumed or _new_policy(run, record, files)
        with RunFolder(folder.path).locked():
            if resumed:
                folder.write_start(record, files)
            log_file.open(folder.path / "optimize.log")
            pack = partial(PolicyLearnerFactory, run, job, reward, optimiser)
            run_phases(learner, learner.model, folder, console, cluster, pack)
            learner.seeds.reseed_globals("verdict")
            attempts = choose(judges, learner.shortlist, job.attempts) if learner.shortlist else None
            write_verdict(env, judge(judges, learner.controller, attempts), folder.path, console)
            write_weights(folder.weights, learner.controller)  # until now, they held all attempts
            _write_guard(learner.controller, job, folder)
            folder.write_record(record.model_copy(update={"finished": True}))
    console.print(Text(f"The policy, its verdict and a guard to start from are in {folder.path}"), soft_wrap=True)
    return folder.path


def _new_policy(run: RunFolder, record: PolicyRecord, files: Mapping[str, bytes]) -> PolicyFolder:
    with disk_errors_explained(run, resumable=False), next_folder(run.path / "policies") as path:
        PolicyFolder(path).write_start(record, files)
    return PolicyFolder(path)


def _write_guard(controller: LearnedController, job: PolicyJob, folder: PolicyFolder) -> None:
    policy = DEPLOYED[type(controller)](controller)
    try:
        text = starting_guard(controller.setup, policy.inputs, policy.actions, job.logs)
    except ReviveError as error:  # limits that a tuned controller is only penalised for may be impossible to enforce
        logger.warning(f"No guard was written: {error}")
    else:
        replace_file(folder.guard, text.encode())


def _kept(job: PolicyJob, judges: Judges) -> Columns:
    """The columns that stay with the logged controller. That takes a clone of it."""
    settings = job.settings
    keeps = settings.keep_unidentified and settings.caution and settings.imitation.steps and not job.tunes
    return tuple(judges.unidentified) if keeps else ()


def write_verdict(env: ModelEnv, comparison: Comparison, folder: Path, console: Console) -> None:
    replace_file(folder / "verdict.json", comparison.verdict.model_dump_json(indent=1).encode())
    plot_verdict(env, comparison, folder / "verdict.png")
    console.print(verdict_table(comparison.verdict))
