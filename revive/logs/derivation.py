"""The variables that a source need not supply: `next_x`, `delta_x` and function nodes. Supplied ones are checked."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from loguru import logger

from revive.errors import ReviveError
from revive.logs.cell_checks import check_cells, column_places, locate
from revive.logs.logs import Logs
from revive.task import Expert, Node, Task

_TOLERANCE = 1e-4
_ROUNDING = 1e-6  # of a column's largest magnitude: a few float32 operations


class Derivation:
    """Completes the logs of one source."""

    def __init__(self, task: Task, supplied: Logs, experts: Mapping[str, Expert], strict: bool) -> None:
        self.task, self.experts, self.strict = task, experts, strict
        self.logs = replace(supplied, values=dict(supplied.values))
        self.values = self.logs.values
        self.source = supplied.sources[0].name
        self.transitions = {f"next_{state}": state for state in task.states if state not in task.stacks}

    def complete(self) -> Logs:
        for name in self.transitions:
            if name in self.values:
                self._check_continuity(name)
            elif self.task.nodes[name].kind == "network":
                self._shift(name)
        for node in self.task.nodes.values():
            if node.kind == "sum":
                self._derive_delta(node)
        self._compute_functions()
        return self.logs

    def _compute_functions(self) -> None:
        """Computes each node once its inputs exist. That is not run order, as a delayed stack reads a later node."""
        waiting = [
            node
            for name, node in self.task.nodes.items()
            if node.kind in ("function", "sum") and self.task.base(name) not in self.task.stacks
        ]
        while True:
            if node := next((node for node in waiting if all(map(self._has, node.inputs))), None):
                waiting.remove(node)
                self._compute(node)
            elif node := next((node for node in waiting if self._is_absent_transition(node.name)), None):
                self._shift(node.name)  # it depends on a hidden node, so take it from the following row
            else:
                return

    def _is_absent_transition(self, name: str) -> bool:
        return name in self.transitions and name not in self.values

    def _shift(self, name: str) -> None:
        state = self.transitions[name]
        if len(self.logs.ends) == self.logs.rows:
            raise ReviveError(
                f"{self.source}: there is no array {name!r}, and it cannot be taken from the following row of "
                f"{state!r}, because every trajectory is one row long. Add {name!r}, or give each trajectory's end "
                f"row in an array `index` (index=[{self.logs.rows}] for one unbroken recording), with `done` zero "
                "inside a trajectory."
            )
        self.values[name] = self.logs.following(state)

    def _derive_delta(self, node: Node) -> None:
        state = self.task.base(node.name)
        delta = f"delta_{state}"
        if delta in self.values or delta not in self.task.networks or not self._has(state):
            return
        if self._is_absent_transition(node.name):
            self._shift(node.name)
        if self._has(node.name):
            change = np.subtract(self._read(node.name), self._read(state), dtype=np.float64)
            for position, column in enumerate(self.task.columns[state]):
                change[:, position] = column.short_way(change[:, position])
            self._store(delta, change)

    def _compute(self, node: Node) -> None:
        computed = np.empty((self.logs.rows, len(self.task.columns[node.name])))
        for rows in self.logs.blocks():
            inputs = {name: self._read(name, rows) for name in node.inputs}
            if node.kind == "sum":
                computed[rows] = np.add(*inputs.values(), dtype=np.float64)
            else:
                computed[rows] = self._call(node, inputs, rows.start)
        if node.name in self.values:
            self._check_agreement(node, computed)
            return
        self._store(node.name, computed)
        if node.name in self.transitions:
            self._check_continuity(node.name, computed_by=self._formula(node))

    def _store(self, name: str, array: np.ndarray) -> None:
        self.values[name] = array
        check_cells(self.task, self.logs, name)

    def _has(self, name: str) -> bool:
        stack = self.task.stacks.get(self.task.base(name))
        if stack is None:
            return name in self.values
        awaits_frame = name != stack.name and not stack.delay and self._is_absent_transition(f"next_{stack.source}")
        return stack.source in self.values and not awaits_frame

    def _read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        stack = self.task.stacks.get(self.task.base(name))
        if stack is None:
            return self.values[name][rows]
        frames = self.logs.stacked(stack, rows)
        if name == stack.name:
            return frames
        if stack.delay:
            newest = self.logs.stacked(replace(stack, frames=1, delay=stack.delay - 1), rows)
        elif f"next_{stack.source}" in self.transitions:
            newest = self.values[f"next_{stack.source}"][rows]
        else:
            newest = self.logs.following(stack.source, rows)
        return np.concatenate([frames[:, newest.shape[1] :], newest], axis=1)

    def _call(self, node: Node, inputs: Mapping[str, np.ndarray], first_row: int) -> np.ndarray:
        """The expert sees copies of complete rows only, in float32 as it does in the simulator."""
        expert = self.experts[node.name]
        complete = ~np.any([np.isnan(array).any(axis=1) for array in inputs.values()], axis=0)
        result = np.full((len(complete), len(self.task.columns[node.name])), np.nan)
        if complete.any():
            data = {name: array[complete].astype(np.float32, copy=False) for name, array in inputs.items()}
            result[complete] = _call_expert(expert, node.name, data, (int(complete.sum()), result.shape[1]))
        if (faulty := complete & ~np.isfinite(result).all(axis=1)).any():
            raise ReviveError(
                f"{locate(self.logs, first_row + np.flatnonzero(faulty))}: {expert.where} gave NaN or infinity "
                f"for {node.name!r}, though no input is missing. Make it return a finite number there."
            )
        return result

    def _formula(self, node: Node) -> str:
        return " + ".join(node.inputs) if node.kind == "sum" else self.experts[node.name].where

    def _check_agreement(self, node: Node, computed: np.ndarray) -> None:
        for place in column_places(self.task, self.logs, node.name):
            logged, expected = self.values[node.name][:, place.position], computed[:, place.position]
            if (differs := np.abs(place.column.short_way(logged - expected)) > _TOLERANCE + _rounding(logged)).any():
                self._reject_or_warn(
                    f"{place.at(differs)}: the array holds {logged[differs][0]:.7g}, but {self._formula(node)} gives "
                    f"{expected[differs][0]:.7g}. Correct one of the two, or leave the array out."
                )

    def _check_continuity(self, name: str, computed_by: str | None = None) -> None:
        state = self.transitions[name]
        inside = np.ones(self.logs.rows, bool)
        inside[self.logs.ends - 1] = False
        for place in column_places(self.task, self.logs, name):
            reached = self.values[name][:, place.position]
            following = np.roll(self.values[state][:, place.position], -1)
            tolerance = _TOLERANCE * np.abs(following) + _rounding(following) + (_TOLERANCE if computed_by else 0)
            tolerance += _TOLERANCE * (place.column.period or 0)  # an angle near zero is no more exact than others
            if (differs := inside & (np.abs(place.column.short_way(reached - following)) > tolerance)).any():
                origin = f"{computed_by} gives" if computed_by else "it holds"
                self._reject_or_warn(
                    f"{place.at(differs)}: {origin} {reached[differs][0]:.7g}, but {state!r} holds "
                    f"{following[differs][0]:.7g} one row later. If a trajectory ends at row {differs.argmax()}, add "
                    f"{differs.argmax() + 1} to `index`. If not, make {name}[t] equal {state}[t + 1]."
                )

    def _reject_or_warn(self, message: str) -> None:
        if self.strict:
            raise ReviveError(f"{message} To accept the logs as they are, set data.strict=false.")
        logger.warning(message)


def _rounding(cells: np.ndarray) -> float:
    return _ROUNDING * float(np.fmax.reduce(np.abs(cells), initial=0))


def _call_expert(expert: Expert, node: str, data: dict[str, np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    with torch.no_grad(), np.errstate(all="ignore"):  # a result that is not finite gets a message of its own
        result = expert({name: torch.from_numpy(array) for name, array in data.items()} if expert.wants_torch else data)
    if isinstance(result, torch.Tensor) and not result.is_complex():
        result = result.detach().cpu().double().numpy()
    if not isinstance(result, np.ndarray) or result.dtype.kind not in "biuf":
        found = f"an array of {result.dtype}" if hasattr(result, "dtype") else type(result).__name__
        raise ReviveError(f"{expert.where} must return an array of real numbers for {node!r}, but returned {found}.")
    if result.shape != shape and (*result.shape, 1) != shape:
        raise ReviveError(
            f"{expert.where} was given {shape[0]} rows and {node!r} has {shape[1]} column(s), so it must return the "
            f"shape {list(shape)}, not {list(result.shape)}. Index columns on the last axis, as in x[..., :1]."
        )
    return result.reshape(shape)
