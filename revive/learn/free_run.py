"""Free-run fitting, or simulation-error minimisation (Piroddi and Spinelli 2003).

Transitions and measurements learn to follow the log for many steps under the logged actions. Under feedback those
actions leak the future (see `structure/feedback.py`), so the phase is then constrained, or is skipped.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from revive.dataset import Rows, Sampler
from revive.learn.cloning import weight_decay
from revive.learn.context import Context
from revive.learn.groups import Group, find_groups
from revive.learn.one_step import OneStepLoss, log_rms
from revive.model import NUDGE, STD_FLOOR, Simulator, pick_point, stores
from revive.training import BestByFreeRuns, Metrics, Phase

_STAGES = (4, 2, 1, 1, 1, 1, 1, 1)  # what the horizon is divided by in each eighth of the phase
_GAIN_ROWS = 1024
_LEAST_PATIENCE = 200


def fitted_groups(simulator: Simulator, context: Context) -> list[Group]:
    """Those with a transition, and those of measurements only. A node with a user's loss is fitted by that alone."""
    task, measured = simulator.task, _dynamic_measurements(simulator)
    return [
        group
        for group in find_groups(task, simulator.observed)
        if (any(map(task.is_plant, group.logged)) or measured.issuperset(group.logged))
        and any(simulator.networks[name].learns_mean for name in group.networks)
        and not context.code.losses.keys() & group.logged
    ]


def under_feedback(simulator: Simulator, context: Context) -> bool:
    """As found in the logs, unless the user has said."""
    said = context.settings.free_run.feedback
    return simulator.structure.feedback if said == "auto" else said == "yes"


def _dynamic_measurements(simulator: Simulator) -> set[str]:
    """Those that depend on a state or on a node's memory. For any other, a free run is only single steps."""
    task = simulator.task
    carried = {*task.states, *(name for name, node in simulator.networks.items() if node.past or node.recurrent)}
    carried |= {name for name, stack in task.stacks.items() if stack.source in task.measurements}
    measured = task.measurements if simulator.structure.fits_measurements else ()
    return {name for name in measured if carried & {name, *task.upstream([name])}}


@stores("simulator", "optimiser", "best", "improved_at")
class FreeRunFitting(Phase):
    name = "free_run"
    added_keys = ("improved_at",)

    def __init__(self, simulator: Simulator, context: Context, only: tuple[Group, str] | None = None) -> None:
        """`only` names one group to fit and the variable to score. All other logged nodes then come from the log."""
        super().__init__()
        self.simulator, self.workers, self.settings = simulator, context.workers, context.settings.free_run
        settings, groups = self.settings, [only[0]] if only else fitted_groups(simulator, context)
        self.feedback, self.product_size = under_feedback(simulator, context), context.product_size(settings.batch)
        self._lr = settings.feedback_lr if self.feedback else settings.lr
        self._scored, self._imposed = _scored_and_imposed(simulator, groups)
        if only:
            others = simulator.observed.difference(only[0].logged)
            self._scored, self._imposed = [only[1]], [name for name in simulator.networks if name in others]
        self._losses = [OneStepLoss(simulator, context, group) for group in groups]
        self._one_step_batches = [(loss, loss.validation_batch()) for loss in self._losses]
        # Under feedback the transitions alone pass or fail the guards, so that adding a sensor changes neither.
        plant = [pair for pair in self._one_step_batches if any(map(simulator.task.is_plant, pair[0].group.logged))]
        self._deciding = plant if plant and self.feedback else self._one_step_batches
        nodes = [node for loss in self._losses for node in loss.nodes]
        self.optimiser = context.optimiser(nodes, self._lr, settings.clip, weight_decay(context))
        self.best = BestByFreeRuns(nodes, context.held_out.allowed.sum(1).mean())
        self.improved_at = nn.Buffer(torch.tensor(0))  # by any member of any worker; on the host
        past = max(node.past for name, node in simulator.networks.items() if name not in self._imposed)
        horizon = settings.feedback_horizon if self.feedback else settings.horizon
        samplers = {part: context.sampler(settings.batch, max(1, horizon // part), past, True) for part in {*_STAGES}}
        self._stages = {k: context.accelerate("free-run fitting", partial(self._step, v)) for k, v in samplers.items()}
        validation_horizon = context.settings.selection.horizon
        self._held_out = context.validation_batch(settings.validation_windows, validation_horizon, past, True)
        with torch.no_grad():
            self._cloned_error = self._one_step_error()
            self._cloned_gains = self._gains()
            self.skipped_because = self._reason_to_skip()
        self.steps, self.validate_every = 0 if self.skipped_because else settings.steps, settings.validate_every

    def advance(self, step: int) -> Metrics:
        self.optimiser.lr.fill_(self._lr * min(1, step / 20, 0.02 + 2 * (1 - step / self.steps), self._heat(step)))
        return self._stages[_STAGES[(step - 1) * len(_STAGES) // self.steps]]()

    @torch.no_grad()
    def validate(self, step: int, last: bool) -> Metrics:
        error = self._free_run_error(self._held_out).mean(-1).exp()
        score = error.log() + sum(penalty(rows) for loss, rows in self._one_step_batches for penalty in loss.penalties)
        metrics = {"held_out": error}
        if self.feedback:
            # Cloning found the input gains from single steps, which cannot leak. Weights that change them are rejected.
            drift = (self._gains() - self._cloned_gains).norm(dim=-1) / (self._cloned_gains.norm(dim=-1) + 1e-6)
            metrics["gain_drift"] = drift.amax(-1)
            score = score.masked_fill(metrics["gain_drift"] > self.settings.feedback_tolerance, torch.inf)
        self.best.offer(score, step)
        self.improved_at.fill_(int(self.best.step.max()))
        return metrics

    def converged(self, step: int) -> str | None:
        if self._heat(step) > 0:
            return None
        return "held-out runs have stopped improving. Each member keeps its best weights"

    @torch.no_grad()
    def finish(self) -> list[str]:
        self.best.restore()
        # A measurement keeps its cloned noise: a refit sees only the size of the errors, and not their shape.
        plant = [name for name in self.simulator.networks if self.simulator.task.is_plant(name)]
        for loss, rows in self._one_step_batches:
            loss.calibrate(rows, refitted=() if self.feedback else plant)
        return []

    def _heat(self, step: int) -> float:
        """1 until no member has gained in `patience` steps at the full horizon. It is 0 after half as many more."""
        asked = self.settings.patience
        if not (patience := max(self.steps // 4, _LEAST_PATIENCE) if asked is None else asked):
            return 1.0
        idle = step - max(int(self.improved_at), self.steps * _STAGES.index(1) / len(_STAGES))
        return min(1.0, max(0.0, 3 - 2 * idle / patience))

    def _reason_to_skip(self) -> str | None:
        if self._cloned_error.max().exp() < 1.1 * STD_FLOOR:
            return "Free-run fitting is not needed: the cloned plant is exact."
        if self.feedback and self._model_error_share() < self.settings.feedback_model_error:
            return "Free-run fitting is left out: the logged inputs react to the plant's noise, and would bias the fit."
        return None

    def _step(self, sampler: Sampler) -> Metrics:
        loss = self._free_run_error(sampler.draw()).sum(-1)
        if self.feedback:
            loss = loss + self.settings.feedback_cloning_weight * sum(each.on_fresh_batch() for each in self._losses)
        else:
            loss = loss + sum(each.penalty_on_fresh_batch() for each in self._losses)
        return {"loss": loss.detach(), "gradient_norm": self.optimiser.step(loss)}

    def _free_run_error(self, rows: Rows) -> Tensor:
        """[M, columns], as logarithms, so that every column counts whatever its size.

        Windows without a whole history have larger errors that no weights can remove. They are averaged apart.
        """
        simulated = self.simulator.free_run(rows, pick_point, self._imposed)
        error, known = rows.window.errors(simulated, self._scored, self.simulator.scaling)
        whole, workers = rows.valid[:, :1, :, None], self.workers
        share = workers.mean(whole.float().expand_as(known), known)
        return torch.lerp(log_rms(error, known & ~whole, workers), log_rms(error, known & whole, workers), share)

    def _one_step_errors(self, change: Callable[[Rows], Rows]) -> list[tuple[Tensor, Tensor]]:
        """Each deciding node's error and mask, on its held-out rows after this change."""
        return [pair for loss, rows in self._deciding for pair in loss.errors(change(rows)).values()]

    def _one_step_error(self) -> Tensor:
        return torch.cat([log_rms(*pair, self.workers) for pair in self._one_step_errors(lambda rows: rows)], -1)

    def _gains(self) -> Tensor:
        """[M, inputs, columns]. The mean one-step response to each replayed column, in units of the one-step error."""
        simulator = self.simulator
        replayed = {*self._imposed, *simulator.task.externals}
        replayed |= {name for name, stack in simulator.task.stacks.items() if stack.source in replayed}
        columns = [(name, place) for name in sorted(replayed) for place in range(simulator.scaling[name].width)]
        before = self._mean_errors(lambda rows: rows)
        nudged = [self._mean_errors(partial(_nudged, name=name, place=place)) for name, place in columns]
        return (torch.stack([before, *nudged], 1) - before[:, None]) / self._cloned_error.exp()[:, None]

    def _mean_errors(self, change: Callable[[Rows], Rows]) -> Tensor:
        def thinned(rows: Rows) -> Rows:
            return change(rows.map(lambda tensor: tensor[:, :, :: 1 + tensor.shape[2] // _GAIN_ROWS]))

        return torch.cat([self.workers.mean(*pair) for pair in self._one_step_errors(thinned)], -1)

    def _model_error_share(self) -> float:
        """The variance between members, on the first one's held-out rows, as a share of their squared error."""
        if self.simulator.members == 1:
            return 0.0
        errors = self._one_step_errors(lambda rows: rows.map(lambda tensor: tensor[:1].expand_as(tensor)))
        variance = torch.cat([self.workers.mean(error.var(0, keepdim=True), known[:1])[0] for error, known in errors])
        return float((variance / (2 * self._cloned_error).exp().mean(0)).mean())


def _scored_and_imposed(simulator: Simulator, groups: list[Group]) -> tuple[list[str], list[str]]:
    """The nodes whose error counts, and the learned ones that are taken from the log."""
    task, measured = simulator.task, _dynamic_measurements(simulator)
    scored = [*task.transitions, *(name for group in groups for name in group.logged if name in measured)]
    simulated = {*scored, *task.upstream(scored).intersection(task.measurements)}
    learned = [name for name in simulator.networks if name in simulator.observed and not task.is_plant(name)]
    return scored, [name for name in learned if name not in simulated]


def _nudged(rows: Rows, name: str, place: int) -> Rows:
    value = rows.values[name].clone()
    value[:, rows.past :, :, place] += NUDGE
    return replace(rows, values=rows.values | {name: value})
