"""A stand-in for CUDA graphs on a CPU, with the same traps.

A capture takes no step. A replay runs no Python of the step: it repeats the recorded operations, with the recorded
constants, on the recorded memory.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class RecordedGraphs:
    device = torch.device("cpu")

    def __init__(self, generators):
        self.generators, self.captures, self.replays = [*generators, torch.default_generator], 0, 0

    def warm_up(self, step):
        return step()

    def replayed(self, operation):
        """What a replay runs for it. With None, its results stay as the capture left them."""
        return operation

    def capture(self, step):
        self.captures += 1
        states = [generator.get_state() for generator in self.generators]
        with _Tape() as tape:
            outputs = step()
        for tensor, before in reversed(tape.overwritten):
            tensor.copy_(before)
        for generator, state in zip(self.generators, states, strict=True):
            generator.set_state(state)

        def replay():
            self.replays += 1
            for operation, args, kwargs, results in tape.operations:
                if (replayed := self.replayed(operation)) is None:
                    continue
                for result, fresh in zip(results, tree_leaves(replayed(*args, **kwargs)), strict=True):
                    if result is not None and result.data_ptr() != fresh.data_ptr():
                        result.copy_(fresh)
            return outputs

        return replay


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kept_args, kept_kwargs = _memory_of((args, kwargs or {}))
        for place, parameter in enumerate(func._schema.arguments):
            if parameter.alias_info and parameter.alias_info.is_write:
                written = kept_args[place] if place < len(args) else kept_kwargs[parameter.name]
                self.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(written)]
        result = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, kept_args, kept_kwargs, tree_leaves(_memory_of(result))))
        return result


def _memory_of(tree):
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)
