"""A recorded step as a flat list of calls on memory of its own."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from math import inf

import numpy as np
import torch
from torch import Tensor

from revive.tape.garbage import garbage_held
from revive.tape.kernels import bind
from revive.tape.planning import blocks_of, constant_and_varying, without_repeats, without_unused
from revive.tape.recording import Operation, Place, Recording, mapped
from revive.tape.small_kernels import Call

_RECORDING = threading.RLock()  # torch notes that a mode is on in flags that all threads share


class Tape:
    def __init__(self, calls: Sequence[Call], results: dict[str, Tensor]) -> None:
        self.calls, self.results = calls, results

    def __call__(self) -> dict[str, Tensor]:
        """The next call overwrites these results."""
        with self.running():
            for call in self.calls:
                call()
        return self.results

    @staticmethod
    @contextmanager
    def running() -> Iterator[None]:
        with torch.inference_mode(), np.errstate(all="ignore"):
            yield


@garbage_held()  # it would walk the growing record again and again
def record(
    step: Callable[[], dict[str, Tensor]], inputs: Collection[Tensor] | None = None, most_bytes: float = inf
) -> tuple[dict[str, Tensor], Tape | None]:
    """Takes the step. Returns its results, and a tape that takes it again, unless it cannot be taped.

    The step must do the same at every call, as for a CUDA graph. If `inputs` are named, no other tensor may change
    between the tape's calls, unless the step itself changes it.
    """
    with _RECORDING, Recording() as recording:
        results = step()
    if not recording.repeatable:
        return results, None
    places = {name: recording.place(tensor) for name, tensor in results.items()}
    wanted = {place.buffer for place in places.values()}
    operations = without_repeats(without_unused(recording.operations, wanted), wanted)
    changing = None if inputs is None else [recording.place(tensor).buffer for tensor in inputs]
    constant, varying, changed = constant_and_varying(operations, changing)
    made = {buffer for operation in constant for buffer in operation.writes}
    kept = wanted | made.intersection(place.buffer for operation in varying for place in operation.reads)
    starts, size = blocks_of([*constant, *varying], kept)
    if size > most_bytes:
        return results, None
    arena = torch.empty(size, dtype=torch.uint8, device="cpu").untyped_storage()
    tensors: dict[Place, Tensor] = {}

    def tensor_at(place: Place) -> Tensor:
        if place not in tensors:
            buffer, offset, shape, strides, dtype = place
            storage = arena if buffer.storage is None else buffer.storage
            offset += starts.get(buffer, 0) // dtype.itemsize
            tensors[place] = torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)
        return tensors[place]

    def calls(operations: Sequence[Operation], folded: bool) -> list[Call]:
        bound = []
        for each in operations:
            args, kwargs, made = mapped(tensor_at, Place, (each.args, each.kwargs, each.results))
            fixed = {tensor_at(place) for place in each.reads if folded and place.buffer not in changed}
            bound += bind(each.kernel, args, dict(kwargs), made, fixed)
        return bound

    with Tape.running():  # whose tensors have no version counter to keep up
        Tape(calls(constant, folded=False), {})()
        return results, Tape(calls(varying, folded=True), {name: tensor_at(place) for name, place in places.items()})
