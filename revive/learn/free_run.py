"""Free-run fitting: the plant's nodes learn to follow the log for many steps under the logged actions.

Under feedback those actions leak the future (see `feedback.py`), so the phase is then cautious, or is skipped.
"""

from functools import partial

import torch
from torch import Tensor

from revive.data.rows import Rows
from revive.data.windows import Sampler
from revive.learn.cloning import weight_decay
from revive.learn.one_step import Group, OneStepLoss, find_groups, log_error
from revive.learn.phase import Context, Metrics, Phase, cosine_rate
from revive.learn.snapshots import Best
from revive.learn.spread import calibrate_untrained_spread
from revive.model.blueprint import is_plant
from revive.model.head import SPREAD_FLOOR
from revive.model.simulator import Simulator, pick_point

_STAGES = (4, 2, 1, 1)  # what the horizon is divided by in each quarter of the phase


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

    def __init__(self, simulator: Simulator, context: Context) -> None:
        super().__init__()
        self.simulator, self.team, self.settings = simulator, context.team, context.settings.free_run
        settings = self.settings
        self.feedback = simulator.blueprint.feedback if settings.feedback == "auto" else settings.feedback == "yes"
        self._rate = settings.feedback_rate if self.feedback else settings.rate
        self._losses = [OneStepLoss(simulator, context, group) for group in plant_groups(simulator, context)]
        self._one_step_exams = [loss.exam() for loss in self._losses]
        nodes = [node for loss in self._losses for node in loss.nodes]
        self.optimiser = context.optimiser(nodes, self._rate, settings.clip, weight_decay(context))
        self.best = Best(nodes)
        past = simulator.past_of([name for name in simulator.networks if name not in simulator.controllers])
        horizon = settings.feedback_horizon if self.feedback else settings.horizon
        samplers = {part: context.sampler(settings.batch, max(1, horizon // part), past, True) for part in {*_STAGES}}
        self._stages = {k: context.accelerate("free-run fitting", partial(self._step, v)) for k, v in samplers.items()}
        self._exam = context.exam(settings.judge_windows, context.settings.selection.horizon, past, rollout=True)
        with torch.no_grad():
            self._cloned_error = self._one_step_error()
            self.skipped_because = self._reason_to_skip()
        self.steps = 0 if self.skipped_because else settings.steps

    def advance(self, step: int) -> Metrics:
        self.optimiser.rate.fill_(cosine_rate(self._rate, step, self.steps))
        return self._stages[_STAGES[(step - 1) * len(_STAGES) // self.steps]]()

    def judges(self, step: int) -> bool:
        return step % self.settings.judge_every == 0

    @torch.no_grad()
    def judge(self, step: int, last: bool) -> Metrics:
        """Weights that exploit a leak gain on the free run and lose on the single step, which cannot leak."""
        error = self._free_run_error(self._exam).mean(-1).exp()
        growth = (self._one_step_error() - self._cloned_error).mean(-1).expm1()
        pairs = zip(self._losses, self._one_step_exams, strict=True)
        score = error.log() + sum(penalty(exam) for loss, exam in pairs for penalty in loss.penalties)
        self.best.offer(score.masked_fill(self.feedback & (growth > self.settings.feedback_tolerance), torch.inf), step)
        return {"held_out": error, "one_step_growth": growth}

    @torch.no_grad()
    def finish(self) -> list[str]:
        self.best.restore()
        for loss, exam in zip(self._losses, self._one_step_exams, strict=True):
            calibrate_untrained_spread(loss, exam, everywhere=not self.feedback)
        return []

    def _reason_to_skip(self) -> str | None:
        if self._cloned_error.max().exp() < 1.1 * SPREAD_FLOOR:
            return "the clone is exact"
        model_error = (self._disagreement() / (2 * self._cloned_error).exp().mean(0)).mean()
        if self.feedback and model_error < self.settings.feedback_model_error:
            return "the logged actions react to the plant, and what the clone leaves is noise that they would give away"
        return None

    def _step(self, sampler: Sampler) -> Metrics:
        loss = self._free_run_error(sampler.draw()).sum(-1)
        if self.feedback:
            loss = loss + self.settings.feedback_anchor * sum(each.on_fresh_batch() for each in self._losses)
        else:
            loss = loss + sum(each.penalty_on_fresh_batch() for each in self._losses)
        return {"loss": loss.detach(), "gradient_norm": self.optimiser.step(loss)}

    def _free_run_error(self, rows: Rows) -> Tensor:
        """[M, columns], as logarithms, so that every column counts whatever its size."""
        simulated, logged = self.simulator.free_run(rows, pick_point, self.simulator.controllers), rows.window
        errors = [(simulated[name] - logged.values[name], logged.known[name]) for name in self.simulator.transitions]
        return torch.cat([log_error(error, known, self.team) for error, known in errors], -1)

    def _one_step_error(self) -> Tensor:
        pairs = zip(self._losses, self._one_step_exams, strict=True)
        errors = [error for loss, exam in pairs for error in loss.errors(exam).values()]
        return torch.cat([log_error(error, known, self.team) for error, known in errors], -1)

    def _disagreement(self) -> Tensor:
        """[columns]. The variance of the members' one-step predictions, on the first one's held-out rows."""
        variances = []
        for loss, exam in zip(self._losses, self._one_step_exams, strict=True):
            for error, known in loss.errors(exam.map(lambda tensor: tensor[:1].expand_as(tensor))).values():
                variances.append(self.team.mean(error.var(0, keepdim=True), known[:1])[0])
        return torch.cat(variances)
