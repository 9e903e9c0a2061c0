"""Which of torch's operations make the host wait for a GPU's values.

torch tags only those whose result is a Python value or has a size that depends on values. Others read a value inside
their kernel or their derivative, where no dispatch mode sees it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_ALWAYS = (
    # These read a solver's status. `linalg.solve`, `inv`, `cholesky` and the like end in the first.
    aten._linalg_check_errors,
    aten._linalg_eigh,
    aten._linalg_eigvals,
    aten._linalg_svd,
    aten.cholesky,
    aten.cholesky_inverse,
    aten.linalg_eig,
    aten.linalg_eigvals,
    aten.linalg_pinv,
    # These choose their work from the values.
    aten.linalg_matrix_exp,
    aten.masked_scatter_backward,
)
# These read a tensor that is given for one of the named arguments.
_READ = {
    aten.index_fill: ("value",),
    aten.index_fill_: ("value",),
    aten.linspace: ("start", "end"),
    aten.logspace: ("start", "end"),
    aten.masked_fill: ("value",),
    aten.masked_fill_: ("value",),
    aten.normal: ("std",),
}
# Their derivatives look for zeros, but take another path under a dispatch mode, so the forward call must tell.
_IN_THE_DERIVATIVE = (aten.prod, aten.cumprod, aten.cumprod_)


def by_name(operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The call's arguments. Those left at their defaults may be missing."""
    names = (parameter.name for parameter in operation._schema.arguments)
    return dict(zip(names, args, strict=False), **kwargs)


def waits(operation: Any, arguments: Mapping[str, Any], device: torch.device) -> bool:
    """Whether this call, or its backward pass, would wait if `device` were a GPU."""
    kind = operation.overloadpacket
    if kind in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in arguments["indices"])
    if kind in _READ:
        given = [arguments.get(name) for name in _READ[kind]]
        return any(isinstance(each, Tensor) and each.device.type == device.type for each in given)
    if kind in _IN_THE_DERIVATIVE:
        return torch.is_grad_enabled() and arguments["self"].requires_grad
    if kind is aten.histc:  # without a range, it takes that of the values
        return arguments.get("min", 0) == arguments.get("max", 0)
    tagged = torch.Tag.dynamic_output_shape in operation.tags or torch.Tag.data_dependent_output in operation.tags
    return tagged or kind in _ALWAYS or arguments.get("check_errors", False)
