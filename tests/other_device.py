"""A second device on a computer that has only a CPU. Its tensors say that they are on `meta`, but hold values.

As on a GPU, an operation that mixes them with tensors on the host fails, and so does asking one for a NumPy array.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
_TAKE_HOST_INDICES = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)


class Away(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cells):
        layout = {"strides": cells.stride(), "storage_offset": cells.storage_offset()}
        tensor = Tensor._make_wrapper_subclass(cls, cells.shape, dtype=cells.dtype, device=DEVICE, **layout)
        tensor.cells = cells
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = (args[0], args[2:]) if func in _TAKE_HOST_INDICES else (args, kwargs)
        tensors = [each for each in tree_leaves(operands) if isinstance(each, Tensor)]
        if func not in (aten.copy_.default, aten._to_copy.default):
            assert not any(each.ndim for each in tensors if not isinstance(each, Away)), f"{func} mixes devices"
        stays = kwargs.get("device") in (None, DEVICE)
        on_host = kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {})
        plain_args, plain_kwargs = tree_map_only(Away, lambda each: each.cells, (args, on_host))
        result = func(*plain_args, **plain_kwargs)
        if not stays or result is None:
            return result
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            return kwargs.get("out", args[0])
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(Tensor, Away, result))


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("device") == DEVICE:
            return Away.__torch_dispatch__(func, types, args, kwargs)
        return func(*args, **kwargs)


class _Conversions(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE and not torch.is_tensor(args[0]):
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func in (Tensor.__getitem__, Tensor.__setitem__):  # torch would put a list on `meta`, without its values
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            indices = tuple(torch.tensor(each, dtype=int) if isinstance(each, list) else each for each in indices)
            return func(args[0], indices, *args[2:])
        return func(args[0].cpu()) if func is Tensor.tolist else func(*args, **kwargs)


@contextmanager
def other_device():
    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls, "cpu")

        def __init__(self, device="cpu"):
            pass

    with patch("torch.Generator", Generator), _Conversions(), _Factories():
        yield DEVICE
