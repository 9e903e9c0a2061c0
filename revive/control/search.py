"""What all searches for a policy share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Generator, nn

from revive.control.arena import Arena
from revive.control.policy import Policy
from revive.data.windows import Sampler
from revive.learn.optimiser import Optimiser
from revive.learn.phase import Metrics, Phase, Step, cosine_rate
from revive.learn.snapshots import Best
from revive.learn.team import Team
from revive.task.control_settings import SearchSettings

_FORGETFUL = 0.2  # the share of starts with little or no history, as after `reset()`


@dataclass(frozen=True)
class Means:
    """What a search is given, besides the policy. The generators are those of `learn.phase.Context`."""

    arena: Arena
    draws: Generator
    noise: Generator
    weights: Generator
    team: Team
    accelerate: Callable[[str, Step], Step]

    def sampler(self, total: int, steps: int, rollout: bool = True) -> Sampler:
        """`total` windows, shared among the members and the workers."""
        starts, members = self.arena.starts, self.arena.simulator.members
        return Sampler(
            starts.search,
            self.draws,
            batch=-(-total // members),
            steps=steps,
            past=starts.past,
            rollout=rollout,
            forget=_FORGETFUL,
            share=(self.team.rank, self.team.size),
        )

    def optimiser(self, modules: Iterable[nn.Module], rate: float, clip: float) -> Optimiser:
        return Optimiser(modules, rate, clip, 0.0, (0.9, 0.99), self.team.average)


class Search(Phase):
    """Keeps the policy that does best from held-out starts. The one that it began with takes part."""

    def __init__(self, policy: Policy, means: Means, settings: SearchSettings) -> None:
        super().__init__()
        self.policy, self.means, self.arena, self.team = policy, means, means.arena, means.team
        self.steps, self.best = settings.steps, Best([policy])
        self.optimiser = means.optimiser([policy], settings.rate, settings.clip)
        self._rate, self._judge_every = settings.rate, max(1, settings.steps // settings.judgements)
        decisions = max(2, -(-settings.horizon // policy.action_steps))
        self.sampler = means.sampler(settings.batch, decisions * policy.action_steps)
        self._step = means.accelerate(self.name, self.learn)

    def learn(self) -> Metrics:
        """From one fresh batch of rollouts."""
        raise NotImplementedError

    def advance(self, step: int) -> Metrics:
        self.optimiser.rate.fill_(cosine_rate(self._rate, step, self.steps))
        return self._step()

    def judges(self, step: int) -> bool:
        return step % self._judge_every == 0

    def judge(self, step: int, last: bool) -> Metrics:
        figures = {name: self.team.shared(value) for name, value in self.arena.examine(self.policy.acting).items()}
        self.best.offer(figures["held_out"], step)
        return figures

    @torch.no_grad()
    def finish(self) -> list[str]:
        self.best.restore()
        if self.best.step.item():
            return []
        return [f"The {self.name} phase never beat the policy that it began with. Try a lower {self.name}.rate."]
