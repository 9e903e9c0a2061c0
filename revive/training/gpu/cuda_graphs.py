"""The CUDA calls that capture and replay a step. Tests on a CPU replace this class."""

import gc
import re
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from revive.tape import garbage_held
from revive.training.phase import Metrics, Step

_CUDA_ERROR = re.compile(r"CUDA (driver )?error|CU[A-Z]+_STATUS_")  # the second is from cuBLAS, cuSOLVER or cuDNN


class StepRefused(RuntimeError):
    """torch or the step raised during a capture, which CUDA then ended in good order. Other steps can be captured."""


class CudaGraphs:
    def __init__(self, device: torch.device, generators: Sequence[torch.Generator]) -> None:
        self.device, self._generators = device, generators
        self._stream = torch.cuda.Stream(device)
        self._live: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()

    @property
    def generators(self) -> list[torch.Generator]:
        """With the global one, which users' code draws from and torch registers by itself."""
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        return [*self._generators, torch.cuda.default_generators[index]]

    def warm_up(self, step: Step) -> Metrics:
        """Takes the step on the stream of its later capture, so that libraries set up their workspaces there."""
        with self._on_side_stream():
            return step()

    def capture(self, step: Step) -> Step:
        """Records the step without taking it. Each replay overwrites the tensors that the last one returned."""
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)  # each replay then reads its seed and advances its offset
        gc.collect()  # an earlier phase's graphs are freed before a capture, and never in the middle of one
        with garbage_held():
            torch.cuda.synchronize(self.device)
            torch.cuda.empty_cache()
            # Graphs can share memory in any order, as none keeps state in it. A pool dies with its last graph.
            pool = next((other.pool() for other in self._live), None)
            # Not `torch.cuda.graph`, which stays on the side stream when a capture fails.
            with self._on_side_stream():
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    with _waiting_refused():
                        outputs = step()
                except Exception as error:
                    if _came_from_cuda(error):
                        raise
                    raise StepRefused(str(error)) from error
                finally:
                    graph.capture_end()  # if the capture is broken, this error replaces the step's
        self._live.add(graph)

        def replay() -> Metrics:
            graph.replay()
            return outputs

        return replay

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)


def _came_from_cuda(error: BaseException | None) -> bool:
    """Users' code may have wrapped it in an error of its own."""
    if error is None:
        return False
    if isinstance(error, torch.OutOfMemoryError) or _CUDA_ERROR.search(str(error)):
        return True
    return _came_from_cuda(error.__cause__ or error.__context__)


@contextmanager
def _waiting_refused() -> Iterator[None]:
    """Makes a wait for the host raise in torch, before it reaches CUDA and breaks the capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch announces this mode as a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
