"""What the phases that learn a simulator are given."""

from dataclasses import dataclass

import torch

from revive.dataset import Rows, Sampler, Split
from revive.task import Settings, UserCode
from revive.training import PhaseContext


@dataclass(frozen=True)
class Context(PhaseContext):
    settings: Settings
    code: UserCode
    training: Split
    held_out: Split

    def sampler(self, batch: int, steps: int, past: int, rollout: bool) -> Sampler:
        return self.sampler_of(self.training, batch, steps, past, rollout, self.settings.model.forget)

    def product_size(self, rows: int) -> int:
        """Of a hidden layer with so many rows."""
        return rows * max(self.settings.transition.width, self.settings.policy.width) ** 2

    def validation_batch(self, count: int, steps: int, past: int, rollout: bool) -> Rows:
        """This worker's share of evenly spaced held-out windows. Some come without history, as in training."""
        starts, workers = self.held_out.evenly_spaced(count, steps, rollout), self.workers
        places = torch.arange(-(-starts.shape[1] // workers.size), device=self.device)
        places = (places * workers.size + workers.rank) % starts.shape[1]
        forgetful = (places * 0.618034 + 0.5) % 1 < self.settings.model.forget / 2  # even, and with no period
        return self.held_out.windows(starts[:, places], steps, past, (past * ~forgetful)[None], any_history=True)
