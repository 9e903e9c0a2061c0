"""Binds a recorded operation to its memory, as the cheapest call that gives the same bits."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], object]

# `torch.add` costs half of what `torch.ops.aten.add` does. For these its arguments are those of the operator.
_DIRECT = {
    "abs", "add", "addcmul", "baddbmm", "bitwise_and", "bitwise_not", "bitwise_or", "bmm", "cat", "clamp", "div", "eq",
    "erf", "erfc", "exp", "gather", "ge", "gt", "index_select", "isnan", "le", "log", "lt", "mm", "mul", "ne", "neg",
    "pow", "sigmoid", "sqrt", "stack", "sub", "sum", "tanh", "where",
} - {"isnan"}  # fmt: skip
_OF_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format"}


def bind(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Tensor | None]) -> Call | None:
    """None if there is nothing to do."""
    name = kernel.overloadpacket.__name__
    if not results:
        return partial(getattr(args[0], name), *args[1:], **kwargs) if _is_method(name) else partial(kernel, *args, **kwargs)
    if "empty" in name.split("_"):
        return None
    if (out := results[0]) is not None:
        if name in ("clone", "_to_copy"):
            return partial(out.copy_, args[0])
        if name in _DIRECT and kernel is not torch.ops.aten.sum.default:
            return partial(getattr(torch, name), *args, **kwargs, out=out)
    if (found := _with_out(kernel)) and all(each is not None for each in results):
        writing, names, accepted = found
        options = {key: value for key, value in kwargs.items() if key in accepted}
        return partial(writing._op, *args, **options, **dict(zip(names, results, strict=True)))
    return partial(_copied, partial(kernel._op, *args, **kwargs), results)


def _is_method(name: str) -> bool:
    return name in ("add_", "copy_", "erf_", "fill_", "mul_", "relu_", "sign_", "sub_", "zero_")


def _copied(call: Callable[[], Any], results: Sequence[Tensor | None]) -> None:
    made = call()
    for result, fresh in zip(results, made if isinstance(made, list | tuple) else (made,), strict=True):
        if result is not None:
            result.copy_(fresh)


@cache
def _with_out(kernel: Any) -> tuple[Any, list[str], set[str]] | None:
    """The overload that writes into given tensors, the names of those, and the names of its other arguments."""

    def signature(arguments: Sequence[Any]) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in arguments if not each.is_out and each.name not in _OF_THE_RESULT]

    packet = kernel.overloadpacket
    for other in (getattr(packet, name) for name in packet.overloads()):
        arguments = other._schema.arguments
        names = [each.name for each in arguments if each.is_out and str(each.type) == "Tensor"]
        if names and signature(arguments) == signature(kernel._schema.arguments):
            return other, names, {each.name for each in arguments}
    return None
