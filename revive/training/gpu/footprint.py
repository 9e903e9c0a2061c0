"""What a step uses and changes of the state that was there before it, learned from its operations."""

from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakSet

import torch
from optree import tree_leaves
from torch import Tensor, UntypedStorage

_HALF = (torch.bfloat16, torch.float16)
_WRITTEN_UNDECLARED = ("running_mean", "running_var")  # by torch's batch norms


class Footprint:
    """Of one call. It goes by storages, since a step may reach the same memory through many views."""

    def __init__(self) -> None:
        self._used: set[UntypedStorage] = set()
        self.written: dict[UntypedStorage, torch.dtype] = {}
        self.weights: set[UntypedStorage] = set()
        self.generators: dict[int, torch.Generator] = {}
        self.half_precision = False
        self._made: WeakSet[UntypedStorage] = WeakSet()

    def see(self, operation: Any, arguments: Mapping[str, Any], result: Any) -> None:
        if operation is not torch.ops.aten.lift_fresh.default:  # whose argument is as new as its result
            self._see_arguments(operation, arguments)
        for tensor, storage in _storages(result):
            self.half_precision |= tensor.dtype in _HALF
            if storage not in self._used:
                self._made.add(storage)

    def uses_results_of(self, earlier: "Footprint") -> bool:
        return any(storage in earlier._made for storage in self._used)

    def _see_arguments(self, operation: Any, arguments: Mapping[str, Any]) -> None:
        if (generator := arguments.get("generator")) is not None:
            self.generators[generator._cdata] = generator  # each call may wrap it in a new object
        for parameter in operation._schema.arguments:
            writes = parameter.is_write or parameter.name in _WRITTEN_UNDECLARED
            for tensor, storage in _storages(arguments.get(parameter.name)):
                if storage in self._made:
                    continue
                self._used.add(storage)
                if writes:
                    self.written[storage] = tensor.dtype
                if tensor.requires_grad:
                    self.weights.add(storage)


def _storages(tree: Any) -> Iterator[tuple[Tensor, UntypedStorage]]:
    for leaf in tree_leaves(tree):
        if isinstance(leaf, Tensor) and leaf.layout == torch.strided:
            yield leaf, leaf.untyped_storage()
