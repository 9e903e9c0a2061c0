"""Calls the user's rates with named tensors, and checks what comes back."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from revive.errors import ReviveError, suggest
from revive.model.nodes.base import NodeSetup
from revive.model.nodes.filtered import driving_inputs
from revive.tape import keep_off_tape
from revive.task import Column, Physics


class NamedRates:
    def __init__(self, setup: NodeSetup, physics: Physics) -> None:
        assert setup.expert
        task, self._function, self.where = setup.task, setup.expert, setup.expert.where
        self._state, self._parameters = task.base(setup.name), [each.name for each in physics.parameters]
        columns, hidden = [slot.column for slot in setup.scaling[setup.name].slots], physics.hidden
        self.states = [each.name for each in columns] + [each.name for each in hidden]
        own = [_spellings(self._state, column) for column in columns] + [[each.name] for each in hidden]
        given = own + [_spellings(name, column) for name in driving_inputs(setup) for column in task.columns[name]]
        uses = Counter(key for keys in given for key in keys)
        self._given = {key: place for place, keys in enumerate(given) for key in keys if uses[key] == 1}
        self._returned = {key: place for place, keys in enumerate(own) for key in keys}

    def __call__(self, cells: Sequence[Tensor], constants: Sequence[Tensor]) -> list[Tensor]:
        """Each state's rate. `cells` has the states, and then the inputs' raw columns."""
        keep_off_tape()
        named = {key: cells[place] for key, place in self._given.items()}
        answer, found = self._function(named, dict(zip(self._parameters, constants, strict=True))), {}
        if not isinstance(answer, Mapping):
            raise ReviveError(f"{self.where} must return a dict with the rate of each of: {', '.join(self.states)}.")
        for key, rate in answer.items():
            if (place := self._returned.get(key)) is None:
                what = f"no hidden state and no column of {self._state!r}. {suggest(key, self.states)}"
                raise ReviveError(f"{self.where} gives a rate for {key!r}, which is {what}")
            if place in found:
                raise ReviveError(f"{self.where} gives two rates for {self.states[place]!r}.")
            found[place] = self._shaped(key, rate, cells[0])
        if missing := [name for place, name in enumerate(self.states) if place not in found]:
            raise ReviveError(f"{self.where} gives no rate for {missing[0]!r}. Add it, as 0 if that does not change.")
        return [found[place] for place in range(len(self.states))]

    def _shaped(self, key: str, rate: object, like: Tensor) -> Tensor:
        if isinstance(rate, int | float):
            return torch.full_like(like, rate)
        if not isinstance(rate, Tensor) or (rate.dim() and rate.shape != like.shape):
            found = f"a tensor of the shape {list(rate.shape)}" if isinstance(rate, Tensor) else type(rate).__name__
            raise ReviveError(
                f"{self.where}: the rate of {key!r} must be a tensor of the shape of its arguments, but is {found}. "
                "Compute it with torch, element by element: for a limit, use clamp and not max."
            )
        return rate if rate.dim() and rate.dtype == like.dtype else rate.to(like).expand_as(like)


def _spellings(variable: str, column: Column) -> list[str]:
    return [*dict.fromkeys(prefix + name for prefix in ("", f"{variable}.") for name in (column.name, column.short))]
