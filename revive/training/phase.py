"""What the loop needs from a phase of learning, and what a phase is given."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from revive.dataset import Sampler, Split
from revive.model import BatchNorm
from revive.training.optimiser import Optimiser
from revive.training.process_group import ProcessGroup
from revive.training.seeds import Seeds

Metrics = dict[str, Tensor]
"""Each value is [M], and the same on every worker."""

Step = Callable[[], Metrics]
"""Work that never waits for the host. It draws its own batch, so it can be captured and replayed as it is."""


def eager(name: str, step: Step) -> Step:
    return step


@dataclass(frozen=True)
class PhaseContext:
    """What every phase is given. The phases of a simulator and those of a policy each add their own data."""

    seeds: Seeds
    workers: ProcessGroup
    accelerate: Callable[[str, Step], Step]

    @property
    def device(self) -> torch.device:
        return self.seeds.device

    def optimiser(
        self, modules: Iterable[nn.Module], lr: float, clip: float, weight_decay: float = 0.0, momentum: float = 0.9
    ) -> Optimiser:
        return Optimiser(modules, lr, clip, weight_decay, (momentum, 0.99), self.workers.average)

    def sampler_of(self, split: Split, batch: int, steps: int, past: int, rollout: bool, forget: float) -> Sampler:
        """It draws this worker's share of each batch."""
        share = self.workers.rank, self.workers.size
        return Sampler(
            split, self.seeds.draws, batch=batch, steps=steps, past=past, rollout=rollout, forget=forget, share=share
        )


class Phase(nn.Module):
    """All that a phase changes must be in its state dict, with keys from `@stores`, so that it resumes exactly."""

    name: str
    """It names the phase in checkpoints, seeds and metrics, so it never changes."""
    steps: int
    validate_every: int
    logs_every_step = False
    product_size = 0
    """The multiplications in one member's usual matrix product, by which a library is chosen for them."""
    added_keys: tuple[str, ...] = ()
    """How the keys begin that earlier checkpoints lack. Their tensors then start afresh."""
    skipped_because: str | None = None
    """Why a phase, once built, has no steps."""

    def advance(self, step: int) -> Metrics:
        """Takes this step. Steps count from 1."""
        raise NotImplementedError

    def validates(self, step: int) -> bool:
        """Whether to validate after this step. The loop also does so before the first and after the last."""
        return step % self.validate_every == 0

    def validate(self, step: int, last: bool) -> Metrics:
        """Evaluates on held-out rows and notes the best weights. `held_out` is the figure to minimise."""
        raise NotImplementedError

    @property
    def lr_setting(self) -> str:
        """The setting to lower if the phase diverges."""
        return f"{self.name}.lr"

    def stop_reason(self) -> str | None:
        """What has gone wrong, so that the phase should end before its last step."""
        return None

    def converged(self, step: int) -> str | None:
        """Why, by the validation just made, the steps after this one are not worth taking."""
        return None

    def finish(self) -> list[str]:
        """Puts the best weights in place, and returns any warnings for the user."""
        return []

    def outcome(self) -> str | None:
        """What the user should hear of a finished phase, though nothing went wrong."""
        return None


def cosine_lr(peak: float, step: int, steps: int) -> float:
    """A warm-up over 2% of the steps, and cosine decay to 1% of the peak (Loshchilov and Hutter 2017)."""
    rise = min(1.0, 50 * step / steps)
    return peak * rise * (0.01 + 0.99 * (1 + math.cos(math.pi * (step - 1) / steps)) / 2)


@contextmanager
def batch_statistics(modules: Iterable[nn.Module], active: Tensor | None = None) -> Iterator[None]:
    """Batch norms learn only in their own network's steps on logged rows. Elsewhere they use running averages.

    The averages of a member that `active`, [M], marks false stay as they are.
    """
    norms = [norm for module in modules for norm in module.modules() if isinstance(norm, BatchNorm)]
    for norm in norms:
        norm.training, norm.active = True, None if active is None else active[:, None, None]
    try:
        yield
    finally:
        for norm in norms:
            norm.training, norm.active = False, None
