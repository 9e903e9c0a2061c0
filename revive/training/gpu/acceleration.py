"""Replays steps as CUDA graphs, so that a GPU does not wait for Python between its small kernels."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from loguru import logger

from revive.errors import ReviveError
from revive.task import RunSettings
from revive.training.gpu.cuda_graphs import CudaGraphs
from revive.training.gpu.host_watch import HostWatch
from revive.training.phase import Metrics, Step, eager
from revive.training.process_group import ProcessGroup
from revive.training.seeds import Seeds

WARM_UP = 3  # calls before a capture: the first may fill caches, and the other two are watched


def choose_acceleration(settings: RunSettings, seeds: Seeds, workers: ProcessGroup) -> Callable[[str, Step], Step]:
    if seeds.device.type != "cuda" or not settings.accelerate:
        return eager
    if workers.size > 1:
        if not workers.rank:
            logger.info("With several workers, steps are not captured as CUDA graphs. One GPU may be faster.")
        return eager
    return Accelerator(CudaGraphs(seeds.device, [seeds.draws, seeds.noise]))


class Accelerator:
    """Wraps a step in one that takes its first calls eagerly, and replays a graph from then on."""

    def __init__(self, graphs: CudaGraphs) -> None:
        self.graphs = graphs
        self._failed = False
        self._named: set[str | None] = set()

    def __call__(self, name: str, step: Step) -> Step:
        return partial(next, self._calls(name, step))

    def _calls(self, name: str, step: Step) -> Iterator[Metrics]:
        watch = HostWatch(self.graphs.device)
        for call in range(WARM_UP):
            yield self.graphs.warm_up(partial(watch.run, step) if call else step)
        replay = self._capture(name, step) if self._passes(name, watch) else None
        while replay is None:
            yield step()
        while True:
            yield {key: value.clone() for key, value in replay().items()}

    def _passes(self, name: str, watch: HostWatch) -> bool:
        if watch.fault and watch.culprit not in self._named:
            self._named.add(watch.culprit)
            who = watch.culprit or name.capitalize()
            logger.warning(f"{who} {watch.fault}, so steps that use it cannot be captured and run more slowly.")
        return not watch.fault

    def _capture(self, name: str, step: Step) -> Step | None:
        """After one failure nothing more is captured, since CUDA's allocator may not be fit for another capture."""
        if self._failed:
            return None
        try:
            return self.graphs.capture(step)
        except Exception as error:  # a true fault of the step shows again when it runs eagerly
            self._failed = True
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            logger.warning(
                f"Could not capture {name} as a CUDA graph ({cause}). Training goes on more slowly. "
                "Set run.accelerate=false to skip the attempt."
            )
            return None


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise ReviveError(f"There is no device {name!r}. Choose from: auto, cpu, cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise ReviveError("The device is cuda, but torch finds no GPU. Use --device cpu, or install torch with CUDA.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
