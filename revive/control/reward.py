"""The user's reward, on normalised rollouts."""

import inspect
import re
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from revive.control.actions import settable_variables
from revive.control.columns import column_labels
from revive.control.units import Units
from revive.dataset import Rows, Values
from revive.errors import ReviveError, UserCodeError
from revive.model import Simulator
from revive.task import Task, UserFunction, load_module

RewardSource = str | PathLike[str] | Callable[[dict[str, Tensor]], Any]

TOTAL = "reward"
"""The term that is the reward itself. Without it, the reward is the sum of the terms."""
PREVIOUS = "previous_"
_MOST_BROKEN = 0.1  # the share of rows on which a reward may be NaN or infinite
_MOST_TERMS = 32
_NAME_AND_UNIT = re.compile(r"(.+)(?:\[([^\[\]]*)\]|\(([^()]*)\))")


def read_reward(source: RewardSource) -> UserFunction:
    """A function, or a file's `reward(data)`, or else its `get_reward(data)`."""
    if callable(source):
        return as_user_function(source, ("data",))
    path = python_file(source, "reward")
    module = load_module(path)
    name = "reward" if callable(getattr(module, "reward", None)) else "get_reward"
    return UserFunction(module, path, name, ("data",))


def name_and_unit(label: str) -> tuple[str, str]:
    """Of a term such as "energy [kWh]"."""
    found = _NAME_AND_UNIT.fullmatch(label)
    return (found[1].rstrip(), found[2] or found[3] or "") if found else (label, "")


def python_file(source: object, what: str) -> Path:
    if not isinstance(source, str | PathLike):
        raise ReviveError(f"The {what} must be the path of a Python file, or a function, but is {source!r:.80}.")
    return Path(source)


def as_user_function(function: Callable[..., Any], parameters: tuple[str, ...]) -> UserFunction:
    """So that a function which was passed directly fails as readably as one from a file."""
    holder, name = ModuleType("given"), getattr(function, "__name__", type(function).__name__)
    setattr(holder, name, function)
    file = function.__code__.co_filename if inspect.isfunction(function) else "your code"
    return UserFunction(holder, Path(file), name, parameters)


def known_keys(task: Task) -> set[str]:
    """All that a reward may ask for."""
    return {*task.columns, *_previous_variables(task), *_column_keys(task)}


def keys_read(function: UserFunction, task: Task) -> tuple[set[str], str | None]:
    """What the function takes from its argument, and any key for lack of which it fails. It gets made-up rows."""
    widths = {name: len(task.columns[_previous_variables(task).get(name, name)]) for name in _variable_keys(task)}
    widths |= dict.fromkeys(_column_keys(task), 1)
    probe = _Probe({key: torch.ones(2, width) for key, width in widths.items()})
    try:
        function(probe)
    except UserCodeError as error:  # the first call on real rows reports any other
        if isinstance(error.__cause__, KeyError) and probe.asked and probe.asked[-1] not in probe:
            return set(probe.asked), probe.asked[-1]
    return set(probe.asked), None


class _Probe(dict[str, Tensor]):
    def __init__(self, cells: Mapping[str, Tensor]) -> None:
        super().__init__(cells)
        self.asked: list[str] = []

    def __getitem__(self, key: str) -> Tensor:
        self.asked += [key] if isinstance(key, str) else []
        return super().__getitem__(key)


def _previous_variables(task: Task) -> dict[str, str]:
    """From `previous_x` to `x`."""
    names = [name for name in settable_variables(task) if name in task.own]
    return {PREVIOUS + name: name for name in names if PREVIOUS + name not in task.columns}


def _variable_keys(task: Task) -> list[str]:
    return [*task.columns, *_previous_variables(task)]


def _column_keys(task: Task) -> dict[str, tuple[str, int]]:
    """The variable and the position behind each key that is one column."""
    own = {label: place for place, label in column_labels(task).items()}
    previous, variables = _previous_variables(task), _variable_keys(task)
    keys = {PREVIOUS + label: (PREVIOUS + name, at) for label, (name, at) in own.items() if PREVIOUS + name in previous}
    keys |= own | {f"next_{label}": (f"next_{name}", at) for label, (name, at) in own.items() if name in task.states}
    return {label: place for label, place in keys.items() if label not in variables}


class Scored(NamedTuple):
    """Each [M, T, B], and zero for a step that does not count."""

    reward: Tensor
    broken: Tensor
    """True where the function gave NaN or infinity."""
    terms: dict[str, Tensor]
    """Under the user's names. A cell that is not finite stays so."""


class Reward:
    """A row on which the function is not finite gets the worst reward: of the logs, or of the rows beside it."""

    def __init__(self, function: UserFunction, simulator: Simulator) -> None:
        task, device = simulator.task, simulator.device
        self.function, self._columns = function, _column_keys(task)
        read = {self._columns.get(key, (key,))[0] for key in keys_read(function, task)[0]}
        self.previous = tuple(name for key, name in _previous_variables(task).items() if key in read)
        """The variables whose previous value it reads."""
        scaling = simulator.scaling | {PREVIOUS + name: simulator.scaling[name] for name in self.previous}
        self._units, self.worst = Units(scaling, scaling).to(device), torch.inf

    def with_previous(self, rows: Rows, simulated: Values | None = None) -> Values:
        """The windows' values, or those `simulated` from them, with the previous ones that the function reads.

        Where none was logged, the present one stands in, so that nothing seems to have changed.
        """
        values = dict(simulated or rows.window.values)
        for name in self.previous:
            earlier = slice(rows.past - 1, rows.past - 1 + values[name].shape[1])
            first, known = rows.values[name][:, earlier], rows.known[name][:, earlier]
            values[PREVIOUS + name] = torch.where(known, first, values[name])
            if simulated:
                values[PREVIOUS + name] = torch.cat([values[PREVIOUS + name][:, :1], values[name][:, :-1]], 1)
        return values

    def __call__(self, values: Values, counts: Tensor) -> Tensor:
        return self.score(values, counts).reward

    def score(self, values: Values, counts: Tensor) -> Scored:
        reward, terms = self._call(self._data(values), counts)
        finite = reward.isfinite()
        worst = torch.where(counts & finite, reward.detach(), torch.inf).amin().clamp(max=self.worst)
        reward = torch.where(counts, torch.where(finite, reward, worst), 0.0)
        return Scored(reward, counts & ~finite, {name: torch.where(counts, term, 0.0) for name, term in terms.items()})

    @torch.no_grad()
    def fit(self, values: Values, counts: Tensor) -> None:
        """Tries the function on logged rows, and notes the worst that they earned."""
        self.check(values, counts, "logged")
        self.worst = float(torch.where(counts, self(values, counts), torch.inf).amin())

    def check(self, values: Values, counts: Tensor, source: str) -> None:
        """Refuses a reward that is not finite on many of these rows, and shows the first such row."""
        broken = self.score(values, counts).broken.flatten()
        if broken.sum() > _MOST_BROKEN * counts.sum():
            row = {name: cells[broken][0].tolist() for name, cells in self._data(values).items()}
            shown = "; ".join(f"{name} = {', '.join(f'{cell:.4g}' for cell in row[name][:8])}" for name in sorted(row))
            raise ReviveError(
                f"{self.function.where} is NaN or infinite on {float(broken.sum() / counts.sum()):.0%} of {source} "
                f"rows, such as: {shown}. Clamp what goes into any logarithm, root, arc cosine or division in it."
            )

    def _data(self, values: Values) -> dict[str, Tensor]:
        data = {name: self._units.of[name].decode(value.flatten(0, -2)) for name, value in values.items()}
        for cells in data.values():
            if cells.requires_grad:  # the gradient of a broken row is NaN, even where the row is masked
                cells.register_hook(lambda gradient: gradient if gradient is None else gradient.nan_to_num(0, 0, 0))
        return data

    def _call(self, data: dict[str, Tensor], like: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        columns = {label: data[name][:, at : at + 1] for label, (name, at) in self._columns.items() if name in data}
        result = self.function(data | columns)
        if not isinstance(result, Mapping):
            return self._as_rows(result, like, "gave"), {}
        if not 0 < len(result) <= _MOST_TERMS or not all(isinstance(name, str) for name in result):
            raise ReviveError(f"{self.function.where} must name 1 to {_MOST_TERMS} terms, each with a string.")
        terms = {name: self._as_rows(term, like, f"for {name!r} it gave") for name, term in result.items()}
        totals = [label for label in terms if name_and_unit(label)[0].strip().lower() == TOTAL]
        if len(totals) > 1:
            raise ReviveError(f"{self.function.where} gives both {totals[0]!r} and {totals[1]!r}. Rename one.")
        return terms.pop(totals[0]) if totals else torch.stack(list(terms.values())).sum(0), terms

    def _as_rows(self, result: Any, like: Tensor, gave: str) -> Tensor:
        rows, is_array = like.numel(), isinstance(result, Tensor | np.ndarray)
        if not is_array or tuple(result.shape) not in ((rows,), (rows, 1)):
            got = f"the shape {list(result.shape)}" if is_array else f"a {type(result).__name__}"
            raise ReviveError(
                f"{self.function.where} must return one number for each row, a tensor of [{rows}] or [{rows}, 1], but "
                f"{gave} {got}. Its inputs are [rows, columns]: sum over the last axis, and add only terms of "
                "one shape."
            )
        return torch.as_tensor(result, device=like.device).float().reshape(like.shape)
