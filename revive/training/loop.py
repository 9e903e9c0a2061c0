"""The loop that takes a model through its phases. It owns seeds, checkpoints and the metrics log."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from revive.errors import ReviveError
from revive.model import load_tensors, stored_tensors
from revive.task import RunSettings
from revive.training.member_shares import Stepper
from revive.training.optimiser import Optimiser
from revive.training.phase import Metrics, Phase
from revive.training.products import fast_products
from revive.training.seeds import Seeds, numbered_phases

Phases = Mapping[str, Callable[[], Phase]]
"""By name, in order. Each is built when its turn comes, from the model as the one before left it."""

_MISFIT = "The checkpoint does not fit this run. Resume with the version of revive that wrote it, or train again."


@dataclass(frozen=True)
class Checkpoint:
    phase: str | None
    """The phase that is under way or comes next. None after the last."""
    step: int
    """The last step taken. At 0 the phase has not begun."""
    seconds: float
    model: Mapping[str, Tensor]
    """The model as the phase found it, so that a resumed phase is built exactly as the first one was."""
    state: Mapping[str, Tensor] = field(default_factory=dict)
    """The phase after `step`."""


class Recorder:
    """Where a run's output goes. This base class drops it."""

    def progress(self, phase: str, step: int, steps: int) -> None: ...
    def log(self, line: dict[str, Any]) -> None: ...
    def tell(self, message: str) -> None: ...
    def warn(self, message: str) -> None: ...
    def checkpoint(self, checkpoint: Checkpoint) -> None: ...
    def publish(self, weights: Mapping[str, Tensor]) -> None:
        """Stores the model's weights at the end of a phase."""


class Loop:
    def __init__(
        self,
        model: nn.Module,
        seeds: Seeds,
        settings: RunSettings,
        recorder: Recorder,
        check: Callable[[], None],
        stepper_of: Callable[[Phase], Stepper] = Stepper,
    ) -> None:
        """`check` raises, between steps, the faults that a step only counts because it may not wait for the host."""
        self.model, self.seeds, self.settings, self.recorder, self.check = model, seeds, settings, recorder, check
        self._stepper_of, self._began = stepper_of, time.monotonic()

    def run(self, phases: Phases, resumed: Checkpoint | None = None) -> None:
        names, numbered = list(phases), numbered_phases(phases)
        start = resumed or self._before(next(iter(names), None))
        self._began = time.monotonic() - start.seconds
        _restore(self.model, start.model)
        if start.phase not in (*names, None):
            raise ReviveError(_MISFIT)
        with self.seeds.borrowing_globals():
            while (name := start.phase) is not None:
                stream = numbered.index(name) if name in numbered else name
                self._reseed(stream, 0)
                phase = phases[name]()
                stepper = self._stepper_of(phase) if phase.steps else Stepper(phase)
                if start.step:
                    added = {
                        key: each for key, each in stored_tensors(phase).items() if key.startswith(phase.added_keys)
                    }
                    with stepper.together():
                        _restore(phase, added | dict(start.state))
                if phase.steps:
                    with fast_products(phase.product_size):
                        self._run_phase(stepper, stream, start)
                    self._finish(phase)
                elif phase.skipped_because:
                    self.recorder.tell(phase.skipped_because)
                del phase, stepper  # their memory is free before the next one is built
                start = self._before([*names, None][names.index(name) + 1])
                self.recorder.checkpoint(start)

    def _before(self, phase: str | None) -> Checkpoint:
        model = {name: tensor.to("cpu", copy=True) for name, tensor in stored_tensors(self.model).items()}
        return Checkpoint(phase, 0, self._seconds(), model)

    def _run_phase(self, stepper: Stepper, stream: int | str, start: Checkpoint) -> None:
        phase = stepper.phase
        interval = math.ceil(phase.steps / self.settings.checkpoints)
        if not start.step:
            self._log(phase, 0, phase.validate(0, last=False))
        for step in range(start.step + 1, phase.steps + 1):
            self._reseed(stream, step)
            metrics = stepper.advance(step)
            reason = fault = phase.stop_reason()
            last = step == phase.steps or fault is not None
            validated, stored = last or phase.validates(step), step % interval == 0
            with stepper.together() if validated or stored else nullcontext():
                figures = phase.validate(step, last) if validated else {}
            if validated and not last and (reason := phase.converged(step)):
                last = True
            if validated or step == 1 or phase.logs_every_step:
                self._log(phase, step, stepper.of_all_members(metrics) | figures, reason)
                self._stop_if_diverged(phase, last)
            self.recorder.progress(phase.name, step, phase.steps)
            if reason is not None:
                say = self.recorder.warn if fault else self.recorder.tell
                say(f"The {phase.name} phase stopped at step {step}: {reason}.")
                return
            if stored and not last:
                state = stored_tensors(phase)
                self.recorder.checkpoint(replace(start, step=step, seconds=self._seconds(), state=state))

    def _finish(self, phase: Phase) -> None:
        for warning in phase.finish():
            self.recorder.warn(warning)
        if outcome := phase.outcome():
            self.recorder.tell(outcome)
        if skipped := sum(int(optimiser.skipped.sum()) for optimiser in _optimisers(phase)):
            self.recorder.warn(f"The {phase.name} phase skipped {skipped} update(s) whose gradient was not finite.")
        self.recorder.publish(stored_tensors(self.model))

    def _stop_if_diverged(self, phase: Phase, last: bool) -> None:
        for optimiser in _optimisers(phase):
            never_moved = (optimiser.steps == 0) & (optimiser.skipped > 0) & last
            if ((optimiser.failing >= self.settings.patience) | never_moved).any():
                self._finish(phase)
                raise ReviveError(
                    f"The {phase.name} phase stopped: its loss or gradient was not finite in "
                    f"{int(optimiser.failing.max())} steps in a row. The run keeps the best model so far. "
                    f"Check any loss or rule of your own, or lower {phase.lr_setting}."
                )

    def _log(self, phase: Phase, step: int, metrics: Metrics, stopped: str | None = None) -> None:
        self.check()
        if optimisers := _optimisers(phase):
            metrics = metrics | {"skipped": torch.stack([each.skipped for each in optimisers]).sum(0)}
        figures = dict(zip(metrics, torch.stack([value.float() for value in metrics.values()]).tolist(), strict=True))
        line: dict[str, Any] = {"phase": phase.name, "step": step, "seconds": round(self._seconds(), 4)}
        line |= {name: _plain(sum(members) / len(members)) for name, members in figures.items()}
        line["members"] = {name: [_plain(figure) for figure in members] for name, members in figures.items()}
        self.recorder.log(line | ({"stopped": stopped} if stopped else {}))

    def _reseed(self, stream: int | str, step: int) -> None:
        self.seeds.reseed(stream, step)
        self.seeds.reseed_globals(stream, step)

    def _seconds(self) -> float:
        return time.monotonic() - self._began


def _restore(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    try:
        load_tensors(module, tensors)
    except RuntimeError:
        raise ReviveError(_MISFIT) from None


def _optimisers(phase: Phase) -> list[Optimiser]:
    return [module for module in phase.modules() if isinstance(module, Optimiser)]


def _plain(figure: float) -> float | None:
    """JSON has no NaN."""
    return float(f"{figure:.6g}") if math.isfinite(figure) else None
