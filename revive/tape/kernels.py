"""Binds a recorded operation to its memory, as the cheapest call that gives the same bits."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from revive.tape.recording import results_of
from revive.tape.small_kernels import Call, numpy_calls

# `torch.add` costs half of what `torch.ops.aten.add` does. For these names both take the same arguments.
_FUNCTIONS = {
    *("abs", "add", "addcmul", "bmm", "cat", "clamp", "div", "erf", "erfc", "exp", "gather"),
    *("index_select", "log", "mul", "neg", "pow", "sigmoid", "sqrt", "stack", "sub", "tanh", "where"),
}
_ACTIVATIONS = {"silu", "softplus"}
_METHODS = {"add_", "copy_", "erf_", "fill_", "mul_", "relu_", "sign_", "sub_", "zero_"}
_OF_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format"}


def bind(
    kernel: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    results: Sequence[Tensor | None],
    fixed: Collection[Tensor],
) -> list[Call]:
    """The `fixed` arguments are the same at every call."""
    name, out = kernel.overloadpacket.__name__, results[0] if results else None
    if "empty" in name.split("_"):
        return []
    if out is not None and name in ("clone", "_to_copy"):
        return bind(torch.ops.aten.copy_.default, (out, args[0]), {}, (), fixed)
    if out is not None and name == "baddbmm":  # as torch does it, but a small copy is NumPy's
        first = bind(torch.ops.aten.copy_.default, (out, args[0]), {}, (), fixed)
        return [*first, partial(out.baddbmm_, *args[1:], **kwargs)]
    if calls := numpy_calls(name, args, kwargs, out, fixed):
        return calls
    if name in _METHODS:
        return [partial(getattr(args[0], name), *args[1:], **kwargs)]
    if not results:
        return [partial(kernel._op, *args, **kwargs)]
    if name in _FUNCTIONS or kernel is torch.ops.aten.sum.dim_IntList:
        return [partial(getattr(torch, name), *args, **kwargs, out=out)]
    if name in _ACTIVATIONS:
        return [partial(getattr(torch._C._nn, name), *args, **kwargs, out=out)]
    if (found := _with_out(kernel)) and all(each is not None for each in results):
        writing, outputs, accepted = found
        options = {key: value for key, value in kwargs.items() if key in accepted}
        return [partial(writing._op, *args, **options, **dict(zip(outputs, results, strict=True)))]
    return [partial(_copied, partial(kernel._op, *args, **kwargs), results)]


def _copied(call: Callable[[], Any], results: Sequence[Tensor | None]) -> None:
    for result, fresh in zip(results, results_of(call()), strict=True):
        if result is not None:
            result.copy_(fresh)


@cache
def _with_out(kernel: Any) -> tuple[Any, list[str], set[str]] | None:
    """The overload that writes into given tensors, the names of those, and the names of all its arguments."""

    def signature(overload: Any) -> list[tuple[str, str]]:
        given = (each for each in overload._schema.arguments if not each.is_out)
        return [(each.name, str(each.type)) for each in given if each.name not in _OF_THE_RESULT]

    packet = kernel.overloadpacket
    for other in (getattr(packet, name) for name in packet.overloads()):
        arguments = other._schema.arguments
        outputs = [each.name for each in arguments if each.is_out and str(each.type) == "Tensor"]
        if outputs and signature(other) == signature(kernel):
            return other, outputs, {each.name for each in arguments}
    return None
