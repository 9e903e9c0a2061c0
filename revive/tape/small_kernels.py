"""On a small tensor a call costs more than its arithmetic, and NumPy's costs a quarter of torch's.

Only operations whose result IEEE 754 fixes are handed over. The two libraries round `exp` and sums differently.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

Call = Callable[[], object]

_MOST_CELLS = 4096
_FLOATS = torch.float32, torch.float64
_FILLS = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "zero": 0, "ones_like": 1}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative}
_ARITHMETIC |= {"abs": np.absolute}
_TESTS: dict[str, np.ufunc] = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}
_TESTS |= {"ge": np.greater_equal, "isnan": np.isnan}
_LOGIC = {"bitwise_and": np.logical_and, "bitwise_or": np.logical_or, "bitwise_not": np.logical_not}
_LOGIC |= {"logical_and": np.logical_and}
_BROADCASTING = {*_ARITHMETIC, *_TESTS, *_LOGIC, "clamp", "copy"}


def numpy_calls(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], out: Tensor | None, fixed: Collection[Tensor]
) -> list[Call] | None:
    """None unless the operation is small and exact. The `fixed` arguments are the same at every call."""
    if out is None and name.endswith("_") and isinstance(args[0], Tensor):
        name, out = name[:-1], args[0]
    if out is None or not 0 < out.numel() <= _MOST_CELLS or out.dtype not in (*_FLOATS, torch.bool):
        return None
    if kwargs and name not in _FILLS:
        return None
    if name == "cat" and all(each.dtype == out.dtype and each.ndim == out.ndim for each in args[0]):
        axis = args[1] if args[1:] else 0
        parts = zip(out.split([each.shape[axis] for each in args[0]], axis), args[0], strict=True)
        return [_copy(*pair) for pair in parts] if len(args[0]) <= 4 else None
    if name in _FILLS:
        return [partial(out.numpy().fill, _FILLS[name])]
    if name == "constant_pad_nd" and min(args[1], default=0) >= 0:
        inside = out
        for axis, before in enumerate(args[1][::2], 1):
            inside = inside.narrow(-axis, before, args[0].shape[-axis])
        return [partial(out.numpy().fill, args[2] if args[2:] else 0), _copy(inside, args[0])]
    if name in _BROADCASTING:  # that costs NumPy more than the arithmetic, so it is done once where once will do
        args = [_spread(each, out) if isinstance(each, Tensor) and each in fixed else each for each in args]
    if name == "copy" and args[1].dtype in (*_FLOATS, torch.bool):
        return [_copy(out, args[1])]
    kinds = {each.dtype for each in args if isinstance(each, Tensor)}
    if kinds == {*_FLOATS} and out.dtype == torch.float64 and name in _ARITHMETIC:  # both widen the float32 side
        kinds = {out.dtype}
    if len(kinds) != 1:
        return None
    if (kind := kinds.pop()) == torch.bool:
        return [_applied(_LOGIC[name], args, out, kind)] if name in _LOGIC else None
    if kind not in _FLOATS:
        return None
    if name == "pow" and type(args[1]) in (int, float) and args[1] == 2:
        return [_applied(np.square, args[:1], out, kind)]
    if name == "relu":
        return [_applied(np.maximum, (args[0], 0), out, kind)]
    if name == "clamp":
        bounds = [pair for pair in zip((np.maximum, np.minimum), args[1:], strict=False) if pair[1] is not None]
        return [_applied(cut, (out if at else args[0], bound), out, kind) for at, (cut, bound) in enumerate(bounds)]
    function = _ARITHMETIC.get(name) or _TESTS.get(name)
    return [_applied(function, args, out, kind)] if function and function.nin == len(args) else None


def _spread(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.expand_as(like).contiguous() if tensor.numel() > 1 else tensor


def _applied(function: np.ufunc, operands: Sequence[Any], out: Tensor, kind: torch.dtype) -> Call:
    arrays = [_array(each, out) if isinstance(each, Tensor) else _number(each, kind) for each in operands]
    if function in (np.maximum, np.minimum):  # NumPy wants a keyword for these two, though that is slower
        return partial(function, *arrays, out=_array(out, out))
    return partial(function, *arrays, _array(out, out))


def _copy(out: Tensor, source: Tensor) -> Call:
    return partial(_array(out, out).__setitem__, Ellipsis, _array(source, out))


def _number(value: float, kind: torch.dtype) -> np.ndarray:
    return np.array(value, {torch.float32: np.float32, torch.float64: np.float64, torch.bool: bool}[kind])


def _array(tensor: Tensor, like: Tensor) -> np.ndarray:
    """Broadcast, and with as few axes as it can have, since NumPy pays for each."""
    array = tensor.numpy()
    if array.size == 1:
        return array.reshape(())
    return (array if tensor.shape == like.shape else np.broadcast_to(array, like.shape)).squeeze()
