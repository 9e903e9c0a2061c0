"""Finds what would keep a step out of a CUDA graph, by watching it run eagerly on any device.

A capture that fails can leave CUDA in a bad state, and one that succeeds freezes whatever the host computed. So the
step is examined first.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from optree import tree_leaves
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from revive.model import FunctionNode
from revive.task import UserFunction
from revive.training.gpu.footprint import Footprint
from revive.training.gpu.waits import by_name, waits
from revive.training.phase import Metrics, Step

aten = torch.ops.aten
_CONVERSIONS = (Tensor.cpu, Tensor.numpy, Tensor.tolist, Tensor.__array__)


class HostWatch:
    """Run the same step through it twice. The second run also checks that it repeats the first one's operations."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.fault: str | None = None
        self.culprit: str | None = None
        """The user's function that was running at the fault."""
        self.footprint = Footprint()
        """Of the latest run."""
        self._earlier: list[int] | None = None
        self._trace: list[int] = []

    def run(self, step: Step) -> Metrics:
        earlier, self.footprint = self.footprint, Footprint()
        with _Conversions(self), _Operations(self):
            metrics = step()
        # A graph would go on reading, or writing, the one tensor that its capture met.
        if self.footprint.uses_results_of(earlier):
            self.report("keeps a new tensor from each call for the next")
        if self._earlier is not None and self.footprint.written.keys() != earlier.written.keys():
            self.report("does not write to the same tensors in each call")
        self._earlier, self._trace = self._trace, []
        return metrics

    def report(self, fault: str) -> None:
        if self.fault is None:
            self.fault, self.culprit = fault, _running_user_function()

    def see(self, operation: Any, arguments: Mapping[str, Any], result: Any) -> None:
        if fault := self._fault_of(operation, arguments, result):
            self.report(f"{fault} (in {operation.overloadpacket.__name__})")
        self._trace.append(hash((operation, *map(_constant_part, tree_leaves([*arguments.values()])))))
        place = len(self._trace) - 1
        if self._earlier is not None and self._earlier[place : place + 1] != self._trace[place:]:
            self.report("does not repeat the same operations with the same constants")
        self.footprint.see(operation, arguments, result)

    def _fault_of(self, operation: Any, arguments: Mapping[str, Any], result: Any) -> str | None:
        if waits(operation, arguments, self.device):
            return "waits for a tensor's values"
        tensors = [each for each in tree_leaves([*arguments.values(), result]) if isinstance(each, Tensor)]
        if operation is aten.lift_fresh.default and (result.ndim or not result.is_cpu):
            return "makes a tensor from data on the host"
        # A single number on the host may be an operand, and becomes a constant of the graph.
        on_host = [tensor for tensor in tensors if tensor.device.type != self.device.type]
        varies = operation is aten._to_copy.default or torch.Tag.nondeterministic_seeded in operation.tags
        return "uses a tensor on the host" if any(tensor.ndim or varies for tensor in on_host) else None


class _Operations(TorchDispatchMode):
    def __init__(self, watch: HostWatch) -> None:
        super().__init__()
        self.watch = watch

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.watch.see(func, by_name(func, args, kwargs or {}), result)
        return result


class _Conversions(TorchFunctionMode):
    """On a CPU these read memory directly, and no operation shows them."""

    def __init__(self, watch: HostWatch) -> None:
        self.watch = watch

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CONVERSIONS:
            self.watch.report("works on the host, with NumPy arrays or lists")
        return func(*args, **kwargs or {})


def _constant_part(argument: Any) -> object:
    """What a graph would freeze of an operation's argument."""
    if isinstance(argument, Tensor):
        return argument.shape
    return repr(argument) if isinstance(argument, int | float) else None  # NaN equals nothing, but its text does


def _running_user_function() -> str | None:
    frame = inspect.currentframe()
    while frame is not None:
        owner = frame.f_locals.get("self")
        if isinstance(owner, FunctionNode | UserFunction):
            return (owner.expert if isinstance(owner, FunctionNode) else owner).where
        frame = frame.f_back
    return None
