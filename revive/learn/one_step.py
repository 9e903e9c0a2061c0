"""The one-step loss of a group of nodes: each node's own loss or the user's, plus the penalties on declared effects."""

from collections.abc import Collection

import torch
from torch import Tensor

from revive.dataset import Rows
from revive.learn.context import Context
from revive.learn.effect_penalty import effect_penalties
from revive.learn.groups import Group
from revive.learn.hooks.calls import user_loss
from revive.learn.hooks.graph import member_graphs
from revive.model import STD_FLOOR, Simulator
from revive.training import ProcessGroup


class OneStepLoss:
    def __init__(self, simulator: Simulator, context: Context, group: Group) -> None:
        self.simulator, self.context, self.group, self.workers = simulator, context, group, context.workers
        networks = [simulator.networks[name] for name in group.networks]
        self.nodes = [node for node in networks if not node.frozen]
        self.user_losses = {name: loss for name, loss in context.code.losses.items() if name in group.logged}
        self._graphs = member_graphs(simulator) if self.user_losses else []
        self.penalties = effect_penalties(simulator, context, group.networks)
        self._past = max(node.past for node in networks)
        self._steps = context.settings.cloning.window if any(node.recurrent for node in networks) else 1
        batch = max(1, context.settings.cloning.batch // self._steps)
        self._sampler = context.sampler(batch, self._steps, self._past, rollout=False)

    def validation_batch(self) -> Rows:
        count = max(1, self.context.settings.cloning.validation_rows // self._steps)
        return self.context.validation_batch(count, self._steps, self._past, rollout=False)

    def on_fresh_batch(self) -> Tensor:
        return self(self._sampler.draw(), fitting=True)

    def __call__(self, rows: Rows, fitting: bool = False) -> Tensor:
        """[M]. Summed over nodes and columns, and averaged over the rows that are known."""
        filled = self.simulator.fill(rows, self.group.hidden)
        terms = [self._of_node(name, filled, fitting) for name in self.group.logged]
        return torch.stack([*terms, *(penalty(rows) for penalty in self.penalties)]).sum(0)

    def penalty_on_fresh_batch(self) -> Tensor | float:
        """The declared effects alone."""
        return sum(penalty(self._sampler.draw()) for penalty in self.penalties)

    def errors(self, rows: Rows) -> dict[str, tuple[Tensor, Tensor]]:
        """For each logged node, the error of its mean prediction and where that is known, both [M, T, B, W]."""
        rows = self.simulator.fill(rows, self.group.hidden)
        return {name: self._error(name, rows) for name in self.group.logged}

    def calibrate(self, held_out: Rows, refitted: Collection[str] = ()) -> None:
        """Lets each logged node set its noise. Of the `refitted` nodes, the phase has moved only the mean."""
        rows = self.simulator.fill(held_out, self.group.hidden)
        for node in (node for node in self.nodes if node.name in self.group.logged):
            usable = rows.window.usable(node.name, node.inputs)
            node.calibrate(rows, usable, self.workers.mean, node.name in refitted)

    def _error(self, name: str, rows: Rows) -> tuple[Tensor, Tensor]:
        simulator, window = self.simulator, rows.window
        if name in simulator.networks:
            mean = simulator.networks[name].teacher_forced(rows).mean
        else:
            mean = simulator.fill(window, [name]).values[name]
        error = simulator.scaling[name].difference(mean, window.values[name])
        return error, window.usable(name, simulator.task.nodes[name].inputs)

    def _of_node(self, name: str, rows: Rows, fitting: bool) -> Tensor:
        if name not in self.simulator.networks:
            return log_rms(*self._error(name, rows), self.workers).sum(-1)
        node, window = self.simulator.networks[name], rows.window
        if name in self.user_losses:
            distribution = node.teacher_forced(rows).distribution
            return self.workers.averaged(user_loss(self.user_losses[name], name, distribution, window, self._graphs))
        return node.loss(rows, window.usable(name, node.inputs), self.workers.mean, fitting)


def log_rms(error: Tensor, known: Tensor, workers: ProcessGroup) -> Tensor:
    """[M, W]. The log of the root mean square, which is the normal NLL with the best std, up to a constant."""
    return 0.5 * (workers.mean(error.square(), known) + STD_FLOOR**2).log()
