"""Behaviour cloning (Pomerleau 1991): each node learns to predict its logged value from its logged inputs."""

import torch
from torch import nn

from revive.learn.context import Context
from revive.learn.groups import Group, find_groups
from revive.learn.one_step import OneStepLoss
from revive.model import Simulator, stores
from revive.training import Best, Metrics, Phase, Snapshot, batch_statistics, cosine_lr

_DECAY_ROWS = 2000
_LEAST_IMPROVEMENT = 1e-4  # as a share of the held-out loss


def weight_decay(context: Context) -> float:
    """By default it is inversely proportional to the number of rows."""
    chosen = context.settings.cloning.weight_decay
    return min(1.0, _DECAY_ROWS / context.training.table.logs.rows) if chosen is None else chosen


@stores("latest", "optimiser")
class CloningStep(nn.Module):
    """The optimiser steps of one group of nodes."""

    def __init__(self, simulator: Simulator, context: Context, group: Group, lr: float) -> None:
        super().__init__()
        self.loss = OneStepLoss(simulator, context, group)
        self.optimiser = context.optimiser(self.loss.nodes, lr, context.settings.cloning.clip, weight_decay(context))
        # [2, M] the last step's loss and gradient norm
        self.latest = nn.Buffer(torch.zeros(2, simulator.members, device=context.device))
        self.step = context.accelerate("cloning", self._step)

    def _step(self) -> Metrics:
        with batch_statistics(self.loss.nodes):
            loss = self.loss.on_fresh_batch()
        self.latest.copy_(torch.stack([loss.detach(), self.optimiser.step(loss)]))
        return {}


@stores("score", "improved_at", "stopped", "ema", "best")
class NodeTrainer(CloningStep):
    """Trains one group in the cloning phase, with an EMA of its weights and early stopping."""

    def __init__(self, simulator: Simulator, context: Context, group: Group) -> None:
        super().__init__(simulator, context, group, context.settings.cloning.lr)
        self.name, self.settings = group.name, context.settings.cloning
        self.validation_batch = self.loss.validation_batch()
        self.ema, self.best = Snapshot(self.loss.nodes), Best(self.loss.nodes)
        self.score = nn.Buffer(torch.zeros_like(self.best.score))
        self.improved_at = nn.Buffer(torch.zeros((), dtype=torch.long))  # on the host, like `stopped`
        self.stopped = nn.Buffer(torch.tensor(False))

    def advance(self, step: int) -> None:
        self.optimiser.lr.fill_(cosine_lr(self.settings.lr, step, self.settings.steps))
        self.step()
        self.ema.update_ema(min(self.settings.ema_decay, step / (step + 9)))  # a short average at first

    def validate(self, step: int) -> None:
        with self.ema.in_place():
            self.score.copy_(self.loss(self.validation_batch))
            if (self.score + _LEAST_IMPROVEMENT * self.score.abs() < self.best.score).any():
                self.improved_at.fill_(step)
            self.best.offer(self.score, step)
        self.stopped.copy_(step - self.improved_at >= self.settings.patience)


@stores("simulator", "trainers")
class Cloning(Phase):
    name = "cloning"

    def __init__(self, simulator: Simulator, context: Context, groups: list[Group] | None = None) -> None:
        super().__init__()
        self.simulator, self.settings, self.steps = simulator, context.settings.cloning, context.settings.cloning.steps
        groups = groups or find_groups(simulator.task, simulator.observed)
        self._trainers = [NodeTrainer(simulator, self._context_of(group, context), group) for group in groups]
        self.trainers = nn.ModuleList(self._trainers)

    def advance(self, step: int) -> Metrics:
        for trainer in self._active():
            trainer.advance(step)
        metrics = {"loss": torch.stack([trainer.latest[0] for trainer in self._trainers]).sum(0)}
        for trainer in self._trainers:
            metrics[f"loss/{trainer.name}"], metrics[f"gradient_norm/{trainer.name}"] = trainer.latest.clone()
        return metrics

    def validates(self, step: int) -> bool:
        return step % self.settings.validate_every == 0 and bool(self._active())

    @torch.no_grad()
    def validate(self, step: int, last: bool) -> Metrics:
        for trainer in self._active():
            trainer.validate(step)
        scores = {f"held_out/{trainer.name}": trainer.score.clone() for trainer in self._trainers}
        return {"held_out": torch.stack(list(scores.values())).sum(0)} | scores

    @torch.no_grad()
    def finish(self) -> list[str]:
        for trainer in self._trainers:
            trainer.best.restore()
            trainer.loss.calibrate(trainer.validation_batch)
        return []

    def _context_of(self, group: Group, context: Context) -> Context:
        return context

    def _active(self) -> list[NodeTrainer]:
        return [trainer for trainer in self._trainers if not trainer.stopped]
