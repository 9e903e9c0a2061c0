"""One worker's part in a search for a policy."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import torch

from revive.control.actions import Actions, Columns
from revive.control.controller import ControllerSetup, LearnedController, Plant
from revive.control.extras import with_extras
from revive.control.forecast import Around, Forecast
from revive.control.model_env import ModelEnv
from revive.control.optimisers.bptt import BPTT
from revive.control.optimisers.imitation import Imitation
from revive.control.optimisers.ppo import PPO
from revive.control.optimisers.sac import SAC
from revive.control.optimisers.search import SearchContext
from revive.control.optimisers.search_env import SearchEnv
from revive.control.optimisers.shortlist import Shortlist
from revive.control.optimisers.smoothness import MOST_GRADIENT_ERROR, gradient_error
from revive.control.optimisers.tuning import Tuning
from revive.control.planning.attempts import PlannerAttempts
from revive.control.planning.planner import Planner
from revive.control.policy.action_space import is_choice
from revive.control.policy.network import Policy
from revive.control.policy.parameters import Parameters, only_parameters
from revive.control.resolved import Resolved
from revive.control.reward import Reward
from revive.control.starts import Starts
from revive.control.units import allowed_values
from revive.errors import ReviveError
from revive.logs.logs import Logs
from revive.memory import out_of_memory_explained
from revive.model import Simulator
from revive.task import ControlSettings, OptimiserName, UserFunction
from revive.training import (
    Checkpoint,
    Loop,
    Phases,
    ProcessGroup,
    Recorder,
    Seeds,
    choose_acceleration,
    derive,
)

OPTIMISERS: dict[str, tuple[type[LearnedController], tuple[Any, ...]]] = {
    "gradient": (Policy, (Imitation, BPTT)),
    "ppo": (Policy, (Imitation, PPO)),
    "sac": (Policy, (Imitation, SAC)),
    "tuning": (Parameters, (Tuning,)),
    "mpc": (Planner, (PlannerAttempts,)),
}
"""The kind of controller that each optimiser finds, and the classes of its phases."""
_MOST_SAC_COMBINATIONS = 1024
_TIME_CONSTANTS = 4  # of history give a moving average
SMALLER_SEARCH = (
    "Lower the batch or horizon of the optimiser, such as gradient.batch or ppo.horizon; then verdict.rollouts. "
    "Changed settings need a new start."
)


@dataclass(frozen=True)
class PolicyJob:
    """What to search for. It can be pickled."""

    actions: Actions
    tunes: bool
    """Whether the task's tunable parameters are searched, in place of a network."""
    logs: Logs
    settings: ControlSettings
    seed: int
    kept: Columns = ()
    """The columns that stay with the logged controller."""
    resolved: Resolved = field(default_factory=Resolved)

    @property
    def attempts(self) -> tuple[float, ...]:
        """The distance of each attempt that judges will choose from. In tuning it is a share of the way to the best."""
        count = len(self.settings.distances) if self.settings.caution else 0
        return tuple(place / count for place in range(1, count + 1)) if self.tunes else self.settings.attempts

    def env(self, simulator: Simulator, reward: UserFunction, judging: bool = False) -> ModelEnv:
        simulator = with_extras(simulator, self.resolved.extras)
        around = around_for(simulator, self.actions, self.settings, self.resolved)
        starts = Starts(simulator, self.logs, self.settings.verdict, derive(self.seed, "held-out starts"), around)
        scorer = Reward(reward, simulator)
        tuned = only_parameters(simulator.task) if self.tunes or judging else None
        return ModelEnv(simulator, starts, scorer, list(self.actions), self.settings, tuned, self.resolved.extras)


def around_for(simulator: Simulator, actions: Collection[str], settings: ControlSettings, resolved: Resolved) -> Around:
    forecast = Forecast(simulator.task, simulator.scaling, actions, settings.forecast).to(simulator.device)
    return Around(forecast, _TIME_CONSTANTS * max(resolved.time_constants, default=0))


class PolicyLearner:
    def __init__(
        self,
        job: PolicyJob,
        env: ModelEnv,
        optimiser: OptimiserName,
        workers: ProcessGroup | None = None,
        training: Logs | None = None,
    ) -> None:
        """`training` is what the simulator learned from."""
        workers, simulator = workers or ProcessGroup(), env.simulator
        self.env, self.optimiser = SearchEnv(env), optimiser
        self.seeds = Seeds(job.seed, simulator.device, workers.rank)
        kind, phases = OPTIMISERS[optimiser]
        plant = partial(Plant, self.env.simulator, env.reward.function, training or job.logs)
        setup = ControllerSetup(
            simulator.task, simulator.scaling, job.actions, job.settings, job.kept, job.resolved, plant
        )
        self.controller = kind(setup, self.seeds.weights).to(simulator.device)
        self.controller.fit(self.env.logged_rows())
        self.shortlist = Shortlist(self.controller, len(job.attempts)) if job.attempts else None
        self.model = self.shortlist or self.controller
        """What checkpoints hold."""
        accelerate = choose_acceleration(job.settings.run, self.seeds, workers)
        entries = self.shortlist.entries if self.shortlist else None
        context = SearchContext(self.seeds, workers, accelerate, self.env, entries)
        self.phases: Phases = {phase.name: partial(phase, self.controller, context) for phase in phases}

    def dry_run(self) -> None:
        """Tries the reward on simulated rows, so that it is refused before anything is written."""
        rows = self.env.starts.sample(16, 8)
        with torch.no_grad():
            rollout = self.env.rollout(rows, {}, self.env.fixed_noise(0))
        self.env.simulator.raise_faults()
        self.env.reward.check(rollout.values, rollout.running, "simulated")

    @out_of_memory_explained(SMALLER_SEARCH)
    def learn(self, recorder: Recorder, resumed: Checkpoint | None = None) -> None:
        loop = Loop(self.model, self.seeds, self.env.settings.run, recorder, self.env.simulator.raise_faults)
        loop.run(self.phases, resumed)


def choose_optimiser(job: PolicyJob, env: ModelEnv) -> tuple[OptimiserName, str]:
    """The optimiser, and why."""
    if job.tunes:
        return "tuning", "the task has tunable parameters"
    asked, scaling = job.settings.optimiser, env.simulator.scaling
    choices = {name: [slot for slot in scaling[name].slots if is_choice(slot)] for name in job.actions}
    for name, slots in choices.items():
        if asked == "sac" and (count := prod(len(allowed_values(slot)) for slot in slots)) > _MOST_SAC_COMBINATIONS:
            raise ReviveError(
                f"The choices of {name!r} make {count:,} combinations, and SAC can weigh at "
                f"most {_MOST_SAC_COMBINATIONS:,}. Set optimiser=ppo."
            )
    if asked == "gradient" and gradient_error(env) is None:
        raise ReviveError(
            f"{env.reward.function.where} passes no gradient to the actions, as when it uses NumPy or only "
            "comparisons. Set optimiser to auto, ppo or sac."
        )
    if asked != "auto":
        return asked, "as the settings ask"
    if job.settings.plans:
        return "mpc", "there is a forecast"
    if any(choices.values()) or any(limit.off is not None for limit in job.settings.limits):
        return "ppo", "an action is a choice"
    if "done" in scaling:
        return "ppo", "gradients do not see an episode end"
    if (error := gradient_error(env)) is None:
        return "ppo", "the reward passes no gradient"
    if error > MOST_GRADIENT_ERROR:
        return "ppo", "gradients miss much of what the actions do to the reward"
    return "gradient", "the reward is smooth in the actions"
