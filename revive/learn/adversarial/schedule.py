"""The stages of the adversarial phase: the warm-up, `svg` and `ppo`. A stage ends early when it stops paying."""

import torch
from torch import Tensor, nn

from revive.model import stores
from revive.task import Settings

_SVG_SHARE = 1 / 3
_PAID = 1 / 3  # off the first score
_LEAST_FALL, _NOISE = 2e-4, 1e-3  # of the energy distance of standardised rows: its usual scatter, and its greatest
_PATIENCES, _LEAST_PATIENCE = 7, 25  # whoever asks for more rounds expects slower gains


@stores("handover", "first_score", "score", "gained_at")
class Schedule(nn.Module):
    """Its state is on the host."""

    def __init__(self, settings: Settings, in_turn: bool, ruled: bool = False) -> None:
        """SVG finds how a controller steadies its plant, but is blind to jumps. So the two may go `in_turn`."""
        super().__init__()
        adversarial = settings.adversarial
        self._rounds, asked = adversarial.rounds, adversarial.patience
        self._patience = max(self._rounds // _PATIENCES, _LEAST_PATIENCE) if asked is None else asked
        self._by_default = asked is None
        self._needed = ruled or not settings.cloning.steps  # no other phase does its work
        exacting = settings.selection.measure == "energy" and not self._needed and adversarial.least_gain > 0
        self._least_gain, self._least_fall = (adversarial.least_gain, _LEAST_FALL) if exacting else (0.0, 0.0)
        self.warm_up = min(adversarial.warm_up, self._rounds // 2)
        self._planned = self.warm_up + int(in_turn * _SVG_SHARE * (self._rounds - self.warm_up))
        self.handover = nn.Buffer(torch.tensor(self._planned))  # the last round of SVG
        self.first_score = nn.Buffer(torch.tensor(torch.inf))
        self.score = nn.Buffer(torch.tensor(torch.inf))  # after the last gain that counted
        self._latest = torch.inf  # read only in the round that notes it
        self.gained_at = nn.Buffer(torch.tensor(0))

    def progress(self, step: int) -> tuple[int, int]:
        """The round's number within its stage, and the most rounds of that."""
        after, last = (self.warm_up, self._planned) if step <= self.handover else (int(self.handover), self._rounds)
        return step - after, last - after

    def note(self, step: int, score: Tensor, latest: Tensor | None = None) -> None:
        """Takes the members' held-out scores: of the weights that would be kept, and of the latest if those differ."""
        if not step:
            self.first_score.fill_(score.mean())
        self._latest = float((score if latest is None else latest).mean())
        if score.mean() < min(self.score * (1 - self._least_gain), self.score - self._least_fall):
            self.score.fill_(score.mean())
            self.gained_at.fill_(step)
        if step < self.handover and 0 < self._patience <= self.idle(step):
            self.handover.fill_(step)

    def hands_over(self, step: int) -> bool:
        """Whether SVG ends here, so that PPO goes on from the best weights so far."""
        return self.warm_up < step == int(self.handover)

    def ends(self, step: int) -> bool:
        """By default a phase that has paid goes on unless it is clearly losing, as its last gains hide in noise."""
        first, best = float(self.first_score), float(self.score)
        paid = self._needed or (first - best > _PAID * abs(first) and self._latest < best + _NOISE)
        return step > int(self.handover) and 0 < self._patience <= self.idle(step) and not (self._by_default and paid)

    def idle(self, step: int) -> int:
        """The rounds of this stage since the last gain."""
        return step - max(int(self.handover) if step > self.handover else self.warm_up, int(self.gained_at))
