"""Who takes a phase's steps: the phase itself, or on each worker a copy of it that has only that worker's members.

Members never mix in a step. So workers that divide them exchange no gradient, and each still has a whole batch.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from revive.training.phase import Metrics, Phase
from revive.training.process_group import ProcessGroup
from revive.training.seeds import Seeds


class Stepper:
    def __init__(self, phase: Phase) -> None:
        self.phase = phase

    def advance(self, step: int) -> Metrics:
        return self.phase.advance(step)

    def of_all_members(self, metrics: Metrics) -> Metrics:
        """From what `advance` gave."""
        return metrics

    @contextmanager
    def together(self) -> Iterator[None]:
        """Inside it the phase holds all steps so far, and may be validated, stored or changed."""
        yield


class MemberShare(Stepper):
    def __init__(self, phase: Phase, part: Phase, seeds: Seeds, workers: ProcessGroup, check: Callable[[], None]):
        """`part` is the phase for this worker's members, and draws from `seeds`. `check` raises its faults."""
        super().__init__(phase)
        self._part, self._seeds, self._workers, self._check = part, seeds, workers, check
        part.steps = phase.steps  # a few members might have judged the phase needless
        self._pairs = list(zip(phase.state_dict().values(), part.state_dict().values(), strict=True))
        self._hand_out()

    def advance(self, step: int) -> Metrics:
        self._seeds.reseed(self.phase.name, step)
        return self._part.advance(step)

    def of_all_members(self, metrics: Metrics) -> Metrics:
        self._check()
        own = torch.stack([figure.float() for figure in metrics.values()])
        whole = own.repeat(1, self._workers.size)
        # The phase also needs the counts of failed steps, by which it stops.
        self._collect([(whole, own), *(pair for pair in self._pairs if pair[0].dtype == torch.int64)])
        return dict(zip(metrics, whole, strict=True))

    @contextmanager
    def together(self) -> Iterator[None]:
        self._collect(self._pairs)
        yield
        self._hand_out()

    def _hand_out(self) -> None:
        for whole, own in self._pairs:
            own.copy_(self._share(whole, own))

    def _collect(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        """In one exchange. A tensor without a member axis is the same on every worker."""
        assert self._workers.average
        for whole, own in pairs:
            self._share(whole.zero_(), own).copy_(own)
        divided = [whole for whole, own in pairs if whole.shape != own.shape]
        # In float64 a mean over workers, of which all but one give zero, loses no digit of a weight or a count.
        flat = torch.cat([each.flatten().double() for each in divided]) * self._workers.size
        self._workers.average(flat)
        for whole, cells in zip(divided, flat.split([each.numel() for each in divided]), strict=True):
            whole.copy_((cells if whole.is_floating_point() else cells.round()).view_as(whole))

    def _share(self, whole: Tensor, own: Tensor) -> Tensor:
        """The member axis is the one on which the two differ."""
        for axis, (size, part) in enumerate(zip(whole.shape, own.shape, strict=True)):
            if size != part:
                return whole.narrow(axis, self._workers.rank * part, part)
        return whole
