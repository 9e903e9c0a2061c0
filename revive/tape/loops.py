"""A loop over time that carries a state, as JAX's `lax.scan` does. Without gradients, a long one runs from a tape."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import optree
import torch
from torch import Tensor

from revive.tape.program import record
from revive.tape.recording import OffTapeWatch

Carry = TypeVar("Carry")
Key = TypeVar("Key")
Row = dict[str, Tensor]

LEAST_STEPS = 48
"""That must be left for a recording to repay."""


def scan(
    body: Callable[[Carry, dict[Key, Tensor]], tuple[Row, Carry]],
    carry: Carry,
    given: Mapping[Key, Tensor],
    steps: int,
    until: Callable[[dict[Any, Tensor]], bool] | None = None,
    check: Callable[[], None] = lambda: None,
) -> tuple[Row, Carry]:
    """All rows that `body` gives, joined along axis 1, and the last carry. It gets each row of `given` in turn.

    What `body` does may depend on the shapes in the carry and on its leaves that are no tensors, but on nothing else.
    The loop ends early after a row for which `until` is true. `check` is called before every turn, and may raise.
    """
    # The gradient of a slice is as large as the whole, and that of a split is not.
    by_step = {name: value.split(1, 1) for name, value in given.items() if value.requires_grad}
    trace, watch, before = list[Row](), OffTapeWatch(), None
    may_tape, taken = not (until or torch.is_grad_enabled()) and _in_plain_mode(), 0
    while taken < steps:
        check()
        layout = _layout(carry) if may_tape and steps - taken >= LEAST_STEPS and not watch.seen else None
        if layout and layout == before and all(each.is_cpu for each in trace[-1].values()):
            rest, may_tape = {name: value[:, taken:] for name, value in given.items()}, False
            made, carry, turns = _from_tape(body, carry, rest, steps - taken, check)
        else:
            row = {k: by_step[k][taken] if k in by_step else each.narrow(1, taken, 1) for k, each in given.items()}
            before, turns = layout, 1
            made, carry = body(carry, row)
        trace.append(made)
        taken += turns
        if until and until({**row, **made}):
            break
    return {name: torch.cat([row[name] for row in trace], 1) for name in trace[0]}, carry


def _in_plain_mode() -> bool:
    """In the others a recording would see other operations, or would be a part of another's."""
    changed = torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    return not (changed or torch._C._len_torch_dispatch_stack())


def _layout(carry: Any) -> tuple[list[object], object]:
    leaves, tree = optree.tree_flatten(carry)
    return [(each.shape, each.dtype) if isinstance(each, Tensor) else each for each in leaves], tree


def _from_tape(
    body: Callable[[Carry, dict[Key, Tensor]], tuple[Row, Carry]],
    carry: Any,
    given: dict[Key, Tensor],
    steps: int,
    check: Callable[[], None],
) -> tuple[Row, Carry, int]:
    """With the turns that it has taken: all of them or, if the first cannot be taped, only that."""
    carry = optree.tree_map(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, carry)
    held, row = _tensors(carry), {name: value[:, :1].clone() for name, value in given.items()}
    overwritten = {each.untyped_storage() for each in held}

    def apart(tensor: Tensor) -> Tensor:
        return tensor.clone() if tensor.untyped_storage() in overwritten else tensor

    def turn() -> Row:
        made, after = body(carry, dict(row))
        made = {name: apart(value) for name, value in made.items()}
        for old, new in [(old, apart(new)) for old, new in zip(held, _tensors(after), strict=True) if new is not old]:
            old.copy_(new)
        return made

    first, tape = record(turn, row.values())
    if tape is None:
        return first, carry, 1
    whole = {name: value.expand(-1, steps, *value.shape[2:]).contiguous() for name, value in first.items()}
    inputs = [(row[name][:, 0].numpy(), value.detach().movedim(1, 0).numpy()) for name, value in given.items()]
    outputs = [(value.movedim(1, 0).numpy(), tape.results[name][:, 0].numpy()) for name, value in whole.items()]
    with tape.running():
        for step in range(1, steps):
            check()
            for cells, source in inputs:
                cells[...] = source[step]
            for call in tape.calls:
                call()
            for rows, cells in outputs:
                rows[step] = cells
    return whole, carry, steps


def _tensors(carry: Any) -> list[Tensor]:
    return [leaf for leaf in optree.tree_leaves(carry) if isinstance(leaf, Tensor)]
