"""The stages of the adversarial phase: the warm-up, `svg` and `ppo`. A stage ends early when it stops paying."""

import torch
from torch import Tensor, nn

from revive.model import stores
from revive.task import Settings

_SVG_SHARE = 1 / 3
_PATIENCES, _LEAST_PATIENCE = 7, 25  # whoever asks for more rounds expects slower gains


@stores("handover", "score", "gained_at")
class Schedule(nn.Module):
    """Its state is on the host. Without patience that never changes, and so is not stored."""

    def __init__(self, settings: Settings, in_turn: bool) -> None:
        """SVG finds how a controller steadies its plant, but is blind to jumps. So the two may go `in_turn`."""
        super().__init__()
        adversarial = settings.adversarial
        self._rounds, asked = adversarial.rounds, adversarial.patience
        self.patience = max(self._rounds // _PATIENCES, _LEAST_PATIENCE) if asked is None else asked
        stored = self.patience > 0
        self._least_gain = adversarial.least_gain * (settings.selection.measure == "energy")
        self.warm_up = min(adversarial.warm_up, self._rounds // 2)
        self._planned = self.warm_up + int(in_turn * _SVG_SHARE * (self._rounds - self.warm_up))
        self.handover = nn.Buffer(torch.tensor(self._planned), persistent=stored)  # the last round of SVG
        self.score = nn.Buffer(torch.tensor(torch.inf), persistent=stored)  # after the last gain that counted
        self.gained_at = nn.Buffer(torch.tensor(0), persistent=stored)

    def progress(self, step: int) -> tuple[int, int]:
        """The round's number within its stage, and the most rounds of that."""
        after, last = (self.warm_up, self._planned) if step <= self.handover else (int(self.handover), self._rounds)
        return step - after, last - after

    def note(self, step: int, score: Tensor) -> None:
        """Takes the members' held-out scores."""
        if (mean := float(score.mean())) + self._least_gain * abs(mean) < self.score:
            self.score.fill_(mean)
            self.gained_at.fill_(step)
        if step < self.handover and self._stalled(step, since=self.warm_up):
            self.handover.fill_(step)

    def hands_over(self, step: int) -> bool:
        """Whether SVG ends here, so that PPO goes on from the best weights so far."""
        return self.warm_up < step == int(self.handover)

    def ends(self, step: int) -> bool:
        return self._stalled(step, since=int(self.handover))

    def _stalled(self, step: int, since: int) -> bool:
        return 0 < self.patience <= step - max(since, int(self.gained_at))
