"""Free-run fitting: the plant's nodes learn to follow the log for many steps under the logged actions."""

from functools import partial

import torch
from torch import Tensor

from revive.data.rows import Rows
from revive.data.windows import Sampler
from revive.learn.one_step import Group, OneStepLoss, find_groups, log_error
from revive.learn.phase import Context, Metrics, Phase, cosine_rate
from revive.learn.snapshots import Best
from revive.learn.spread import calibrate_untrained_spread
from revive.model.blueprint import is_plant
from revive.model.simulator import Simulator, pick_point

_LEAK_PENALTY = 100.0


def plant_groups(simulator: Simulator, context: Context) -> list[Group]:
    """The groups that this phase fits. A node with a user's loss is fitted by that loss alone."""
    return [
        group
        for group in find_groups(simulator.task, simulator.observed)
        if any(is_plant(simulator.task, name) for name in group.logged)
        and not context.code.losses.keys() & group.logged
    ]


class FreeRun(Phase):
    name = "free_run"
    cloned_error: Tensor

    def __init__(self, simulator: Simulator, context: Context) -> None:
        super().__init__()
        self.simulator, self.team, self.settings = simulator, context.team, context.settings.free_run
        settings, cloning, self.steps = self.settings, context.settings.cloning, self.settings.steps
        self._losses = [OneStepLoss(simulator, context, group) for group in plant_groups(simulator, context)]
        self._one_step_exams = [loss.exam() for loss in self._losses]
        self._imposed, self._targets = simulator.controllers, simulator.transitions
        nodes = [node for loss in self._losses for node in loss.nodes]
        self.optimiser = context.optimiser(nodes, settings.rate, cloning.clip, cloning.weight_decay)
        self.best = Best(nodes)
        past = simulator.past_of([name for name in simulator.networks if name not in self._imposed])
        horizons = [max(1, settings.horizon >> halvings) for halvings in reversed(range(settings.stages))]
        samplers = [context.sampler(settings.batch, horizon, past, rollout=True) for horizon in horizons]
        self._stages = [context.accelerate("free-run fitting", partial(self._step, sampler)) for sampler in samplers]
        self._exam = context.exam(settings.judge_windows, context.settings.selection.horizon, past, rollout=True)
        with torch.no_grad():
            self.register_buffer("cloned_error", self._one_step_error())

    def advance(self, step: int) -> Metrics:
        self.optimiser.rate.fill_(cosine_rate(self.settings.rate, step, self.steps))
        return self._stages[(step - 1) * len(self._stages) // self.steps]()

    def judges(self, step: int) -> bool:
        return step % self.settings.judge_every == 0

    @torch.no_grad()
    def judge(self, step: int, last: bool) -> Metrics:
        """Logged actions react to disturbances, so they leak the future into a free run, but not into one step.

        Weights that exploit the leak gain on the free run and lose on the single step. They are not kept.
        """
        error, growth = self._free_run_error(self._exam).mean(-1), self._one_step_error() - self.cloned_error
        score = error + _LEAK_PENALTY * (growth.expm1() - self.settings.tolerance).clamp(min=0)
        self.best.offer(score, step)
        return {"held_out": score.exp(), "free_run_error": error.exp(), "one_step_growth": growth.expm1()}

    @torch.no_grad()
    def finish(self) -> list[str]:
        self.best.restore()
        for loss, exam in zip(self._losses, self._one_step_exams, strict=True):
            calibrate_untrained_spread(loss, exam)
        return []

    def _step(self, sampler: Sampler) -> Metrics:
        loss = self._free_run_error(sampler.draw()).sum(-1)
        if self.settings.anchor:
            loss = loss + self.settings.anchor * sum(one_step.on_fresh_batch() for one_step in self._losses)
        return {"loss": loss.detach(), "gradient_norm": self.optimiser.step(loss)}

    def _free_run_error(self, rows: Rows) -> Tensor:
        """[M, columns], as logarithms, so that every column counts whatever its size."""
        simulated, logged = self.simulator.free_run(rows, pick_point, self._imposed), rows.window
        errors = [(simulated[name] - logged.values[name], logged.known[name]) for name in self._targets]
        return torch.cat([log_error(error, known, self.team) for error, known in errors], -1)

    def _one_step_error(self) -> Tensor:
        pairs = zip(self._losses, self._one_step_exams, strict=True)
        errors = [error for loss, exam in pairs for error in loss.errors(exam).values()]
        return torch.cat([log_error(error, known, self.team) for error, known in errors], -1).mean(-1)
