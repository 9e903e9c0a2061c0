"""Behaviour cloning (Pomerleau 1991): each node learns to predict its logged value from its logged inputs."""

from math import ceil

import torch
from torch import nn

from revive.learn.context import Context
from revive.learn.groups import Group, find_groups
from revive.learn.one_step import OneStepLoss
from revive.model import Simulator, stores
from revive.training import Best, Metrics, Phase, Snapshot, batch_statistics, cosine_lr

_DECAY_ROWS = 2000
# A slower fall than this in all the steps is no gain. It is in nats for each column, or a share of a smaller loss.
_LEAST_GAIN, _LEAST_STEPS = 0.1, 5000
_COOL_DOWN = 0.25  # of the steps that a group has taken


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
        self._columns = sum(len(simulator.task.columns[name]) for name in group.logged)
        self.validation_batch = self.loss.validation_batch()
        self.ema, self.best = Snapshot(self.loss.nodes), Best(self.loss.nodes)
        self.score = nn.Buffer(torch.zeros_like(self.best.score))
        self.improved_at = nn.Buffer(torch.zeros((), dtype=torch.long))  # on the host, like `stopped`
        self.stopped = nn.Buffer(torch.tensor(False))

    def advance(self, step: int) -> None:
        # Much of what is left to gain is noise from the learning rate, so that first falls to 0 (Hägele et al. 2024).
        cooled = min(1.0, max(0.0, (step / self._stalls_at - 1) / _COOL_DOWN))
        self.optimiser.lr.fill_((1 - cooled) * cosine_lr(self.settings.lr, step, self.settings.steps))
        self.step()
        self.ema.update_ema(min(self.settings.ema_decay, step / (step + 9)))  # a short average at first

    def validate(self, step: int) -> None:
        before = self.best.score.mean()
        with self.ema.in_place():
            self.score.copy_(self.loss(self.validation_batch))
            self.best.offer(self.score, step)
        best = self.best.score.mean()
        share = self.settings.validate_every / max(self.settings.steps, _LEAST_STEPS)
        least = _LEAST_GAIN * share * best.abs().clamp(max=self._columns)
        if step <= self._stalls_at and best + least < before:
            self.improved_at.fill_(step)
        else:
            self.stopped.fill_(step >= (1 + _COOL_DOWN) * self._stalls_at)

    @property
    def _stalls_at(self) -> int:
        """The last validation at which a gain would still put off the end."""
        every = self.settings.validate_every
        return int(self.improved_at) + every * ceil((self.settings.patience or self.settings.steps) / every)


@stores("simulator", "trainers")
class Cloning(Phase):
    name = "cloning"

    def __init__(self, simulator: Simulator, context: Context, groups: list[Group] | None = None) -> None:
        super().__init__()
        self.simulator, self.settings, self.steps = simulator, context.settings.cloning, context.settings.cloning.steps
        self.product_size = context.product_size(self.settings.batch)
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
        return step % self.settings.validate_every == 0

    @torch.no_grad()
    def validate(self, step: int, last: bool) -> Metrics:
        for trainer in self._active():
            trainer.validate(step)
        scores = {f"held_out/{trainer.name}": trainer.score.clone() for trainer in self._trainers}
        return {"held_out": torch.stack(list(scores.values())).sum(0)} | scores

    def converged(self, step: int) -> str | None:
        return None if self._active() else "no node's held-out loss falls any more. Each member keeps its best weights"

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
