"""The policy's start: behaviour cloning of the logged actions (Pomerleau 1991)."""

import torch
from torch import Tensor

from revive.control.optimisers.search import SearchContext
from revive.control.policy.network import Actor, Policy, fold
from revive.control.starts import with_hidden
from revive.dataset import Rows
from revive.model import stores
from revive.training import Best, Metrics, Phase, cosine_lr

_RECURRENT_WINDOW = 16


@stores("policy", "optimiser", "best")
class Imitation(Phase):
    name = "imitation"

    def __init__(self, policy: Policy, context: SearchContext) -> None:
        super().__init__()
        self.policy, self.context, self.settings = policy, context, context.env.settings.imitation
        self.steps, starts = self.settings.steps, context.env.starts
        window = _RECURRENT_WINDOW if context.env.settings.policy.recurrent else 1
        self.optimiser = context.optimiser([policy], self.settings.lr, clip=10.0)
        self._sampler = context.sampler(-(-self.settings.batch // window), window, rollout=False)
        firsts = starts.held_out.evenly_spaced(1024 // window, window, False)
        self._validation_rows = starts.held_out.windows(firsts, window, starts.past)
        # A clone that may be the result must not fit the noise of a short log.
        self.best = Best([policy]) if context.entries else None
        self.validate_every = 25 if self.best else 100
        self._step = context.accelerate(self.name, self._learn)

    def advance(self, step: int) -> Metrics:
        self.optimiser.lr.fill_(cosine_lr(self.settings.lr, step, self.steps))
        return self._step()

    @torch.no_grad()
    def validate(self, step: int, last: bool) -> Metrics:
        loss = self._loss(self._validation_rows)
        if self.best:
            self.best.offer(loss, step)
        return {"held_out": loss}

    @torch.no_grad()
    def finish(self) -> list[str]:
        if self.best and self.context.entries:
            self.best.restore()
            self.context.entries.enter(0)
        return []

    def _learn(self) -> Metrics:
        loss = self._loss(self._sampler.draw())
        return {"loss": loss.detach(), "gradient_norm": self.optimiser.step(loss)}

    def _loss(self, rows: Rows) -> Tensor:
        rows = with_hidden(self.context.env.simulator, rows)
        return torch.stack([self._error(actor, rows) for actor in self.policy.actors]).sum(0)

    def _error(self, actor: Actor, rows: Rows) -> Tensor:
        """Squared error for numbers and cross-entropy for choices. The exploration noise is not fitted."""
        window, action_space = rows.window, actor.action_space
        distribution = actor(actor.observe(fold(actor.logged(rows)), actor.logged_before(rows, rows.steps)))[0]
        draw = action_space.draw_of(fold(window.values[actor.name]))
        *chosen, numbers = draw.split([*action_space.sizes, action_space.numbers], -1)
        numbers, held = action_space.within(numbers), action_space.within(distribution.mean)
        # Asking for more than a limit is no error where the logged action sits on that limit.
        error = torch.where((held - numbers).abs() < 1e-4, 0.0, distribution.mean - numbers).square().sum(-1)
        for choice, hot in zip(distribution.choices, chosen, strict=True):
            error = error - choice.log_prob(torch.lerp(hot, hot.mean(-1, keepdim=True), 0.1))  # label smoothing
        return self.context.workers.mean(error, fold(window.complete((*actor.inputs, actor.name))))
