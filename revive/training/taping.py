"""On a CPU, takes a step from a tape once it has been called often enough for a recording to repay."""

from revive.tape import OffTapeWatch, Tape, record
from revive.training.phase import Metrics, Step

EAGER_CALLS = 10  # a recording costs about as much
_MOST_BYTES = 2**30  # a step that needs more spends its time inside the kernels anyway


def taped(name: str, step: Step) -> Step:
    return _TapedStep(step)


class _TapedStep:
    def __init__(self, step: Step) -> None:
        self._step, self._calls, self._may_tape = step, 0, True
        self._tape: Tape | None = None

    def __call__(self) -> Metrics:
        self._calls += 1
        if self._tape is not None:
            return {name: figure.clone() for name, figure in self._tape().items()}
        if self._may_tape and self._calls == EAGER_CALLS + 1:
            metrics, self._tape = record(self._step, most_bytes=_MOST_BYTES)
            return metrics
        watch, metrics = OffTapeWatch(), self._step()
        self._may_tape &= not watch.seen
        return metrics
