"""Replays steps as CUDA graphs, so that a GPU does not wait for Python between its small kernels."""

from collections.abc import Callable, Generator, Iterator
from functools import partial

import torch
from loguru import logger

from revive.errors import ReviveError
from revive.task import RunSettings
from revive.training.gpu.cuda_graphs import CudaGraphs, StepRefused
from revive.training.gpu.host_watch import HostWatch
from revive.training.gpu.replay_check import ReplayCheck
from revive.training.phase import Metrics, Step, eager
from revive.training.process_group import ProcessGroup
from revive.training.seeds import Seeds

WARM_UP = 3  # calls before a capture: the first may fill caches, and the other two are watched


def choose_acceleration(
    settings: RunSettings, seeds: Seeds, workers: ProcessGroup, on_cpu: Callable[[str, Step], Step] = eager
) -> Callable[[str, Step], Step]:
    if not settings.accelerate:
        return eager
    if seeds.device.type != "cuda":
        return on_cpu if seeds.device.type == "cpu" and workers.average is None else eager
    if workers.size > 1:
        if not workers.rank:
            logger.info("With several workers, steps are not captured as CUDA graphs. One GPU may be faster.")
        return eager
    return Accelerator(CudaGraphs(seeds.device, [seeds.draws, seeds.noise]))


class Accelerator:
    """Wraps a step in one that takes its first calls eagerly, and from then on replays a checked graph."""

    def __init__(self, graphs: CudaGraphs) -> None:
        self.graphs = graphs
        self._broken = False
        self._warned: set[str] = set()

    def __call__(self, name: str, step: Step) -> Step:
        return partial(next, self._calls(name, step))

    def _calls(self, name: str, step: Step) -> Iterator[Metrics]:
        replay = yield from self._first_calls(name, step)
        while replay is None:
            yield step()
        while True:
            yield {key: value.clone() for key, value in replay().items()}

    def _first_calls(self, name: str, step: Step) -> Generator[Metrics, None, Step | None]:
        """Takes the step eagerly, and ends with its replay if it has a sound one."""
        watch = HostWatch(self.graphs.device)
        for call in range(WARM_UP):
            yield self.graphs.warm_up(partial(watch.run, step) if call else step)
        if watch.fault:
            who = watch.culprit or name.capitalize()
            self._warn(who, f"{who} {watch.fault}, so steps that use it cannot be captured and run more slowly.")
        if watch.fault or self._broken:
            return None
        check = ReplayCheck(partial(self.graphs.warm_up, step), watch.footprint, self.graphs.generators)
        replay, metrics = self._capture(name, step, check), check.metrics
        del check  # with its copies of the state, since the next call may be far off
        yield metrics
        return replay

    def _capture(self, name: str, step: Step, check: ReplayCheck) -> Step | None:
        try:
            replay = self.graphs.capture(step)
            difference = check.difference(replay)
        except StepRefused as error:
            self._warn(name, _not_captured(name, error.__cause__ or error, "That step runs more slowly"))
            return None
        except Exception as error:
            self._broken = True  # CUDA's allocator may not be fit for another capture
            logger.warning(_not_captured(name, error, "No more steps are captured, and training goes on more slowly"))
            return None
        if difference is None:
            return replay
        self._warn(
            name,
            f"The CUDA graph of {name} differs from the step itself in {difference}, so it is not used. "
            "The results are not affected, but that step runs more slowly.",
        )
        return None

    def _warn(self, subject: str, message: str) -> None:
        """Once for each subject, since several steps may share a name or a user's function."""
        if subject not in self._warned:
            self._warned.add(subject)
            logger.warning(message)


def _not_captured(name: str, error: BaseException, outcome: str) -> str:
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return (
        f"Could not capture {name} as a CUDA graph ({cause}). {outcome}. Set run.accelerate=false to skip the attempt."
    )


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise ReviveError(f"There is no device {name!r}. Choose from: auto, cpu, cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise ReviveError("The device is cuda, but torch finds no GPU. Use --device cpu, or install torch with CUDA.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
