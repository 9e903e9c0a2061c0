"""Copies of each member's weights: the best so far, or an exponential moving average (EMA)."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from revive.model import stores

_TRUSTED_ROWS = 2000  # with a fold of this size, a member's own score and the mean of all count equally


@stores("weights")
class Snapshot(nn.Module):
    """A copy of some modules' weights and statistics, [M, P]. It does not own the modules."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        super().__init__()
        self._tensors = [tensor for module in modules for tensor in module.state_dict().values() if tensor.numel()]
        self.weights = nn.Buffer(self.live())

    def live(self) -> Tensor:
        return torch.cat([tensor.reshape(len(tensor), -1) for tensor in self._tensors], 1)

    def update_ema(self, decay: float) -> None:
        """Moves the copy toward the live weights, as in Polyak averaging."""
        self.weights.lerp_(self.live(), 1 - decay)

    def restore(self) -> None:
        self._load(self.weights)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Swaps the copy into the modules for the duration."""
        live = self.live()
        self.restore()
        try:
            yield
        finally:
            self._load(live)

    def _load(self, flat: Tensor) -> None:
        parts = flat.split([tensor[0].numel() for tensor in self._tensors], 1)
        for tensor, part in zip(self._tensors, parts, strict=True):
            tensor.copy_(part.reshape(tensor.shape))


@stores("score", "step")
class Best(Snapshot):
    """For each member, the weights with the lowest score so far."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        super().__init__(modules)
        self.score = nn.Buffer(self.weights.new_full((len(self.weights),), torch.inf))
        self.step = nn.Buffer(torch.zeros_like(self.score))

    def offer(self, score: Tensor, step: int | Tensor) -> None:
        """Keeps the live weights of the members whose score, [M], is their lowest yet. A score of NaN never counts."""
        better = score < self.score
        self.weights.copy_(torch.where(better[:, None], self.live(), self.weights))
        self.score.copy_(torch.where(better, score, self.score))
        self.step.copy_(torch.where(better, step, self.step))


@stores("first_score")
class BestByFreeRuns(Best):
    """Shrinks each member's score toward the mean of all members', the more so the smaller the folds.

    A small fold holds few independent free runs, so its own best score is mostly chance. With
    `veto`, a member still never takes weights that score worse on its own fold than the first that it was offered.
    """

    def __init__(self, modules: Iterable[nn.Module], held_out_rows: float, veto: bool = False) -> None:
        super().__init__(modules)
        self._veto = veto
        self._own_weight = held_out_rows / (held_out_rows + _TRUSTED_ROWS)
        self.first_score = nn.Buffer(torch.full_like(self.score, torch.nan))

    def offer(self, score: Tensor, step: int | Tensor) -> None:
        self.first_score.copy_(torch.where(self.first_score.isfinite(), self.first_score, score))
        # Folds differ in difficulty, so leaving a masked member out would move the mean. Its first score stands in.
        known = torch.where(score.isfinite(), score, self.first_score)
        pooled = torch.where(known.isfinite(), known, torch.nan).nanmean().lerp(score, self._own_weight)
        allowed = score <= self.first_score if self._veto else score.isfinite()
        super().offer(pooled.masked_fill(~allowed, torch.inf), step)
