"""Notes each operation of a step, with the memory that it reads and writes. A view is no operation, only a place."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode


class _Refusals(threading.local):
    count = 0


_refusals = _Refusals()


def keep_off_tape() -> None:
    """Marks the running step as one whose Python must run. So must the user's code, which may count or print."""
    _refusals.count += 1


class OffTapeWatch:
    def __init__(self) -> None:
        self._before = _refusals.count

    @property
    def seen(self) -> bool:
        """Whether `keep_off_tape` has been called since the watch began."""
        return _refusals.count != self._before


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    """In bytes."""
    storage: UntypedStorage | None = None
    """That of a tensor which outlives the step, such as a weight. Any other is the tape's to place."""


class Place(NamedTuple):
    """A tensor, as a part of a buffer."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Operation(NamedTuple):
    kernel: Any
    """An overload of `torch.ops.aten`."""
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    reads: tuple[Place, ...]
    """All tensors among its arguments."""
    changes: tuple[Place, ...]
    """Those that it writes in place."""
    results: tuple[Place | None, ...]
    """The tensors that it makes."""

    @property
    def writes(self) -> Iterator[Buffer]:
        return (place.buffer for place in (*self.changes, *self.results) if place)

    @property
    def draws(self) -> bool:
        return _traits(self.kernel).draws


class _Traits(NamedTuple):
    view: bool
    draws: bool
    reads_values: bool
    sized_by_values: bool
    written: tuple[tuple[int, str], ...]


@cache
def _traits(kernel: Any) -> _Traits:
    tags, arguments = kernel.tags, enumerate(kernel._schema.arguments)
    return _Traits(
        kernel.is_view or torch.Tag.inplace_view in tags or kernel is torch.ops.aten._unsafe_view.default,
        torch.Tag.nondeterministic_seeded in tags,
        torch.Tag.data_dependent_output in tags or kernel is torch.ops.aten.lift_fresh.default,
        torch.Tag.dynamic_output_shape in tags,
        tuple((at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write),
    )


def _sized_by_values(kernel: Any, args: Sequence[Any]) -> bool:
    if kernel is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return _traits(kernel).sized_by_values


def results_of(returned: Any) -> Sequence[Any]:
    """What an operation has returned, whether that is one result or several."""
    return returned if isinstance(returned, list | tuple) else (returned,)


def mapped(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """With each leaf of this `kind` changed. Lists become tuples, so that arguments can be hashed."""
    if isinstance(value, kind):
        return change(value)
    return tuple(mapped(change, kind, each) for each in value) if type(value) in (list, tuple) else value


class Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.repeatable = True
        """False once Python has read a tensor's value, or has made a tensor from values of its own."""
        self._buffers: WeakKeyDictionary[UntypedStorage, Buffer] = WeakKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else torch imports its compiler, which takes seconds

    def place(self, tensor: Tensor, made: bool = False) -> Place:
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            buffer = self._buffers[storage] = Buffer(storage.nbytes(), None if made else storage)
        return Place(buffer, int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.dtype)

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, traits = kwargs or {}, _traits(func)
        result = func(*args, **kwargs)
        self.repeatable &= not (traits.reads_values or _sized_by_values(func, args))
        if traits.view:
            # Where autograd is bypassed, `reshape` and the like arrive whole, and may have made a copy.
            self.repeatable &= all(each.untyped_storage() is args[0].untyped_storage() for each in results_of(result))
            return result
        reads: list[Place] = []

        def read(tensor: Tensor) -> Place:
            reads.append(self.place(tensor))
            return reads[-1]

        placed, named = mapped(read, Tensor, args), {name: mapped(read, Tensor, each) for name, each in kwargs.items()}
        changes: list[Place] = []
        for at, name in traits.written:
            mapped(changes.append, Place, placed[at] if at < len(placed) else named.get(name))
        made = () if traits.written else results_of(result)
        results = tuple(self.place(each, made=True) if isinstance(each, Tensor) else None for each in made)
        if not any(place and place.buffer is other.buffer for place in results for other in reads):  # else a view
            self.operations.append(Operation(func, placed, (*named.items(),), (*reads,), (*changes,), results))
        return result
