"""A controller that the user wrote: a function from named values to the action, which may keep state."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from itertools import count
from os import PathLike
from typing import Any

import numpy as np
import torch
from loguru import logger
from torch import Tensor

from revive.control.actions import Actions
from revive.control.columns import column_labels
from revive.control.controller import Controller
from revive.control.forecast import PREFIX, Forecast
from revive.control.reward import as_user_function, python_file
from revive.dataset import Rows, Values
from revive.errors import ReviveError, UserCodeError
from revive.model import Acting, Simulator, State
from revive.task import UserFunction, importing_from, run_file

ControllerSource = str | PathLike[str] | Callable[..., Any]


class UserController(Controller):
    """Every trajectory gets a controller of its own: a file is run afresh, a class is built, an object is copied.

    `control(values)` gets each variable as a [W] array and each column as a number, in plant units. With a second
    parameter, it also gets a dict that is empty at the start and is kept from step to step. A forecast is
    `forecast_x`: [H, W] for a variable, and [H] for a column.
    """

    name = "your controller"

    def __init__(
        self, source: ControllerSource, simulator: Simulator, actions: Actions, forecast: Forecast | None = None
    ) -> None:
        self.source, self.simulator, self.actions, self.forecast = source, simulator, actions, forecast
        self._labels = column_labels(simulator.task)
        self._tried = False
        self._fresh()  # so that a broken file is refused at once

    def acting(self, rows: Rows) -> Acting:
        controllers = [self._fresh() for _ in range(len(rows.valid) * rows.batch)]
        decided: Values = {}
        steps = count()

        def act(name: str, values: Values, state: State) -> Tensor:
            if name == next(iter(self.actions)):
                ahead = self.forecast.issued(rows, next(steps)) if self.forecast else {}
                decided.update(self._decide(controllers, values, ahead, rows.valid))
            return decided[name]

        return {name: partial(act, name) for name in self.actions}

    def _fresh(self) -> tuple[UserFunction, tuple[dict[str, Any], ...]]:
        """A function, and its arguments after the values."""
        if callable(self.source):
            function: Any = self.source() if inspect.isclass(self.source) else deepcopy(self.source)
            parameters = _parameters(function)
            return as_user_function(function, parameters), ({},) * (len(parameters) - 1)
        path = python_file(self.source, "controller")
        with importing_from(path.parent):
            module = run_file(path)
        parameters = _parameters(getattr(module, "control", None))
        return UserFunction(module, path, "control", parameters), ({},) * (len(parameters) - 1)

    def _decide(self, controllers: list[Any], values: Values, ahead: Values, like: Tensor) -> Values:
        scaling = self.simulator.scaling
        raw = {name: scaling[name].decode(value.flatten(0, 2).cpu().numpy()) for name, value in values.items()}
        columns = {label: raw[name][:, at].tolist() for (name, at), label in self._labels.items() if name in raw}
        # A variable with one column may share that column's name. It is then a number, like any other column.
        named = raw | {label: cells for label, cells in columns.items() if label not in raw or raw[label].shape[1] == 1}
        later = {name: scaling[name].decode(value.flatten(0, 2).cpu().numpy()) for name, value in ahead.items()}
        named |= {PREFIX + name: cells for name, cells in later.items()}
        for (name, at), label in self._labels.items():
            if name in later and (label not in later or later[label].shape[2] == 1):
                named[PREFIX + label] = later[name][..., at]
        if not self._tried:
            self._try_twice({name: cells[0] for name, cells in named.items()})
        answers = [
            self._read(function({name: cells[row] for name, cells in named.items()}, *kept), function.where)
            for row, (function, kept) in enumerate(controllers)
        ]
        parts = np.split(np.array(answers), np.cumsum([len(scaling[name].columns) for name in self.actions])[:-1], 1)
        return {
            name: torch.from_numpy(self._encode(name, part)).to(like.device).view(len(like), 1, like.shape[2], -1)
            for name, part in zip(self.actions, parts, strict=True)
        }

    def _try_twice(self, values: dict[str, Any]) -> None:
        """A function that was passed directly cannot be copied, so any global state of its own is shared."""
        self._tried, twins = True, (self._fresh(), self._fresh())
        try:
            first, second = (self._read(function(deepcopy(values), *kept), function.where) for function, kept in twins)
        except UserCodeError as error:
            if not isinstance(error.__cause__, TypeError) or "'dict'" not in str(error):
                raise
            raise UserCodeError(
                f"{error}\nIt gets one dict, `values`, with the keys {', '.join(values)}. A second parameter is its "
                "`memory`."
            ) from error.__cause__
        if callable(self.source) and (first != second).any():
            logger.warning(
                f"{twins[0][0].where} answers the same values in two ways. If it is not random but keeps state, that "
                "is shared by all rollouts and the result is wrong: keep it in a second parameter, `memory`."
            )

    def _read(self, answer: Any, where: str) -> np.ndarray:
        """All actions' columns in a row."""
        labels = {name: [each for (owner, _), each in self._labels.items() if owner == name] for name in self.actions}
        wanted, given = [label for of_action in labels.values() for label in of_action], answer
        try:
            if isinstance(answer, Mapping):
                keys = [key for name in labels for key in ([name] if name in answer else labels[name])]
                answer = np.concatenate([np.ravel(answer[key]) for key in keys])
                if extra := [key for key in given if key not in keys]:
                    raise ReviveError(
                        f"{where} returns {extra[0]!r}, but sets only {', '.join(wanted)}. Leave it out, or name every "
                        "action that it sets with --node."
                    )
            cells = np.array(answer, np.float64).ravel()
        except (KeyError, TypeError, ValueError):
            cells = np.empty(0)
        if len(cells) != len(wanted) or not np.isfinite(cells).all():
            raise ReviveError(
                f"{where} must return {len(wanted)} finite number(s), or a dict of them, for {', '.join(wanted)}. "
                f"It gave {given!r:.200}."
            )
        return cells

    def _encode(self, name: str, raw: np.ndarray) -> np.ndarray:
        """As an actuator would take it: within its declared limits, and on its grid."""
        scale = self.simulator.scaling[name]
        for slot in scale.raw_slots:
            low, high = (None, None) if slot.column.wraps else (slot.column.low, slot.column.high)
            limits = -np.inf if low is None else low, np.inf if high is None else high
            raw[:, slot.position] = raw[:, slot.position].clip(*limits)
        return scale.encode(scale.decode(scale.encode(raw)))


def _parameters(function: Any) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return ("values",)
    second = parameters[1] if len(parameters) > 1 else None
    remembers = second and (second.name == "memory" or second.default is second.empty)
    return ("values", "memory") if remembers else ("values",)
