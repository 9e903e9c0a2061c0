"""The columns that an evaluation scores, and their values in raw units."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from revive.dataset import Rows, Slot, Values
from revive.logs.allowed_values import around_mean
from revive.model import Simulator

MOST_ACTIONS = 12  # the action columns that a report examines


@dataclass(frozen=True)
class Target:
    """One column of one variable."""

    name: str
    """The column's name, or `variable.column` where another column has the same."""
    variable: str
    slot: Slot

    @property
    def is_category(self) -> bool:
        return self.slot.column.kind == "category"

    @property
    def decimals(self) -> int:
        """Enough decimals to resolve a hundredth of the logged range, however large the column's offset."""
        return max(0, 2 - math.floor(math.log10((self.slot.logged_high - self.slot.logged_low) or 1.0)))

    def show(self, value: float) -> str:
        return self.slot.column.show(value) if self.is_category else f"{round(value, self.decimals) + 0.0:.12g}"


def replayed_and_predicted(simulator: Simulator) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The nodes that a replay takes from the log, and those that it computes and scores, the transitions first.

    A `delta_x` is scored as its `next_x`. An action that drives no transition is predicted.
    """
    task, drivers = simulator.task, simulator.task.upstream(simulator.task.transitions)
    actions = tuple(name for name in simulator.cloned_actions if name in drivers)
    others = [name for name in (*simulator.networks, *simulator.metric_nodes) if not task.is_plant(name)]
    names = dict.fromkeys([*task.transitions, *others])
    return actions, tuple(name for name in names if name in simulator.observed and name not in actions)


def targets_of(simulator: Simulator, variables: Iterable[str]) -> list[Target]:
    task = simulator.task
    declared = task.own
    uses = Counter(column.name for name in declared for column in task.columns[name])

    def named(variable: str, column: str) -> str:
        return column if variable in declared and uses[column] == 1 else f"{variable}.{column}"

    return [
        Target(named(task.base(name), slot.column.name), name, slot)
        for name in variables
        for slot in simulator.scaling[name].raw_slots
    ]


def in_raw_units(simulator: Simulator, targets: Sequence[Target], values: Values) -> np.ndarray:
    """The targets' columns of normalised values, [..., targets]."""
    variables = {target.variable for target in targets}
    raw = {name: simulator.scaling[name].decode(values[name].cpu().numpy()) for name in variables}
    return np.stack([raw[target.variable][..., target.slot.position] for target in targets], -1)


def as_logged(simulator: Simulator, targets: Sequence[Target], rows: Rows) -> np.ndarray:
    """[M, T, B, targets] in raw units, NaN where nothing was logged."""
    known = np.stack([rows.known[each.variable][..., each.slot.start].cpu().numpy() for each in targets], -1)
    return np.where(known, in_raw_units(simulator, targets, rows.values), np.nan)


def differences(targets: Sequence[Target], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`first - second`, [..., targets], with angles taken the short way round."""
    plain = first - second
    return np.stack([target.slot.column.short_way(plain[..., at]) for at, target in enumerate(targets)], -1)


def side_by_side(targets: Sequence[Target], samples: np.ndarray) -> np.ndarray:
    """[T, B, samples, targets], with the samples of an angle not parted by the end of its range."""
    return np.stack([around_mean(samples[..., at], target.slot.column, 2) for at, target in enumerate(targets)], -1)


def absolute_errors(targets: Sequence[Target], prediction: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """NaN where nothing was logged. A wrong category counts as an error of 1."""
    distance = np.abs(differences(targets, prediction, logged))
    return np.where([target.is_category for target in targets], np.sign(distance), distance)


def action_columns(simulator: Simulator) -> list[Target]:
    """The columns that a what-if changes: the actions, or in a graph without any, the externals."""
    task = simulator.task
    actions = [name for name in task.actions if name in simulator.observed and name != "done"]
    inputs = actions or [name for name in task.externals if name in task.own]
    return [target for target in targets_of(simulator, inputs) if not target.slot.column.clock]


def range_flags(simulator: Simulator, targets: Sequence[Target], values: Values) -> tuple[np.ndarray, np.ndarray]:
    """Two masks, [..., targets]: where the safety clamp acted, and where a value left the training logs' range."""
    clamped, outside_logs = np.zeros((2, *values[targets[0].variable].shape[:-1], len(targets)), bool)
    for name, clamp in simulator.clamps.items():
        if cells := {column: target.slot.start for column, target in enumerate(targets) if target.variable == name}:
            for mask, test in ((clamped, clamp.acted), (outside_logs, clamp.outside_logs)):
                mask[..., list(cells)] = test(values[name]).cpu().numpy()[..., list(cells.values())]
    return clamped, outside_logs
