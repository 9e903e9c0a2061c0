"""Behaviour cloning: each node learns to predict its logged value from its logged inputs."""

import torch
from torch import nn

from revive.learn.one_step import OneStepLoss, find_groups
from revive.learn.phase import Context, Metrics, Phase, batch_statistics, cosine_rate
from revive.learn.snapshots import Best
from revive.learn.spread import calibrate_untrained_spread
from revive.model.simulator import Simulator


class Cloner(nn.Module):
    """One optimiser step for each group of nodes."""

    def __init__(self, simulator: Simulator, context: Context, rate: float) -> None:
        super().__init__()
        settings = context.settings.cloning
        self.losses = [OneStepLoss(simulator, context, g) for g in find_groups(simulator.task, simulator.observed)]
        self._optimisers = [
            context.optimiser(loss.nodes, rate, settings.clip, settings.weight_decay) for loss in self.losses
        ]
        self.optimisers = nn.ModuleList(self._optimisers)
        self.step = context.accelerate("cloning", self._step)

    def set_rate(self, rate: float) -> None:
        for optimiser in self._optimisers:
            optimiser.rate.fill_(rate)

    def _step(self) -> Metrics:
        losses, metrics = {}, {}
        for loss, optimiser in zip(self.losses, self._optimisers, strict=True):
            with batch_statistics(loss.nodes):
                value = loss.on_fresh_batch()
            metrics[f"gradient_norm/{loss.group.name}"] = optimiser.step(value)
            losses[f"loss/{loss.group.name}"] = value.detach()
        return {"loss": torch.stack(list(losses.values())).sum(0)} | losses | metrics


class Cloning(Phase):
    name = "cloning"

    def __init__(self, simulator: Simulator, context: Context) -> None:
        super().__init__()
        self.simulator, self.settings = simulator, context.settings.cloning
        self.steps = self.settings.steps
        self.cloner = Cloner(simulator, context, self.settings.rate)
        self._exams = [(loss, loss.exam(), Best(loss.nodes)) for loss in self.cloner.losses]
        self.best = nn.ModuleList(best for _, _, best in self._exams)

    def advance(self, step: int) -> Metrics:
        self.cloner.set_rate(cosine_rate(self.settings.rate, step, self.steps))
        return self.cloner.step()

    def judges(self, step: int) -> bool:
        return step % self.settings.judge_every == 0

    @torch.no_grad()
    def judge(self, step: int, last: bool) -> Metrics:
        scores = {}
        for loss, exam, best in self._exams:
            scores[f"held_out/{loss.group.name}"] = score = loss(exam)
            best.offer(score, step)
        return {"held_out": torch.stack(list(scores.values())).sum(0)} | scores

    @torch.no_grad()
    def finish(self) -> list[str]:
        for loss, exam, best in self._exams:
            best.restore()
            calibrate_untrained_spread(loss, exam)
        return []
