"""A stretch of the log replayed with other actions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from revive.control.columns import column_labels
from revive.control.controller import Controller
from revive.control.forecast import ONLY_NOW, Around, RowsInTime
from revive.control.policy.parameters import only_parameters
from revive.control.starts import history_rows, same_for_all
from revive.control.uncertainty import logged_region
from revive.dataset import Rows, Table, Values
from revive.logs.allowed_values import around_mean
from revive.logs.logs import Logs
from revive.model import Simulator, pick_sample
from revive.task import Column

BAND = (0.05, 0.95)
_ROLLOUTS, _MOST_SIMULATED_STEPS = 200, 400_000
_CHECKED_ROLLOUTS, _COSTLY_ROLLOUTS = 8, 20

Changes = Mapping[tuple[str, int], np.ndarray]
"""By variable and position, a column's value at each step. NaN leaves the logged one."""


@dataclass(frozen=True)
class Trace:
    """One column in plant units, [steps + 1]. The last row holds only the states that the last step led to."""

    label: str
    column: Column
    role: str
    """`state`, `action`, `external` or `other`."""
    logged: np.ndarray
    simulated: np.ndarray
    low: np.ndarray
    high: np.ndarray
    planned: np.ndarray | None = None
    """What a planner expected at the first step, and NaN beyond its horizon."""


@dataclass(frozen=True)
class WhatIf:
    first: int
    traces: list[Trace]
    outside_logs: np.ndarray
    """[steps]. True where most rollouts have a state and action that were never logged together."""
    clamped: float
    """The share of simulated steps on which the safety clamp acted."""


@torch.no_grad()
def what_if(
    simulator: Simulator,
    table: Table,
    learned_from: Logs,
    first: int,
    steps: int,
    changes: Changes,
    controller: Controller | None,
    controlled: Collection[str],
    seed: int,
    temperature: float = 1.0,
    around: Around = ONLY_NOW,
) -> WhatIf:
    """Externals are replayed, and every node that is not set responds. If nothing is set, the action is replayed.

    `controlled` are the actions that the controller sets, itself or through the parameters of a function node.
    """
    task, members = simulator.task, simulator.members
    rollouts = _COSTLY_ROLLOUTS if controller and controller.costly else _ROLLOUTS
    each = max(2, min(rollouts, _MOST_SIMULATED_STEPS // steps) // members)
    split = same_for_all(table, np.ones(table.logs.rows, bool), simulator, "logged", around)
    rows = split.windows(table.tensor([first]).expand(members, each), steps, history_rows(simulator))
    rows = _foreseeing(simulator, rows, changes)
    acting, usual = controller.acting(rows) if controller else {}, set(task.default_actions) & simulator.observed
    changed = {name for name, _ in changes} if changes or controller else usual
    imposed = {
        name: _imposed(simulator, rows, table.logs.values[name][first : first + steps], name, changes)
        for name in {*task.externals, *changed} - {*acting, *controlled}
    }
    given = {name: _encoded(simulator, name, raw, each) for name, raw in imposed.items()}
    noise = torch.Generator(simulator.device).manual_seed(seed)
    pick = simulator.tempered(pick_sample(noise), temperature)
    values = simulator.rollout(simulator.begin(rows), given, steps, pick, acting)
    simulator.raise_faults()
    running = simulator.running(values, torch.ones_like(rows.window.valid))
    samples = {name: _samples(simulator, values, running, name) for name in task.own if name in values}
    samples |= {name: _with_blank_row(raw[None]) for name, raw in imposed.items()}
    actions = sorted({*usual, *controlled, *(changed & task.nodes.keys())})
    traces = _traces(simulator, samples, actions, table.logs, first, controller.first_plan() if controller else {})
    outside = _outside(simulator, learned_from, actions, values)
    return WhatIf(first, traces, outside, float(simulator.clamped(values)[running].float().mean()))


def _foreseeing(simulator: Simulator, rows: Rows, changes: Changes) -> Rows:
    """With forecasts that show the changes. After the last step, a changed column keeps its last value."""
    if not isinstance(rows, RowsInTime):
        return rows
    ahead = dict(rows.ahead)
    for name in ahead.keys() & {name for name, _ in changes}:
        raw = simulator.scaling[name].decode(ahead[name][0, :, 0].cpu().numpy())
        longer = {place: np.pad(cells, (0, len(raw) - len(cells)), "edge") for place, cells in changes.items()}
        ahead[name] = _encoded(simulator, name, _changed(raw, name, longer), rows.batch)
    return replace(rows, ahead=ahead)


def _planned(simulator: Simulator, plan: Values, name: str, rows: int) -> np.ndarray | None:
    if name not in plan:
        return None
    is_state = name in simulator.task.states
    cells = torch.cat([plan[name][:1], plan[f"next_{name}"]])[:rows] if is_state else plan[name][: rows - 1]
    raw = simulator.scaling[name].decode(cells.cpu().numpy())
    return np.pad(raw, ((0, rows - len(raw)), (0, 0)), constant_values=np.nan)


def _traces(
    simulator: Simulator, samples: dict[str, np.ndarray], actions: list[str], logs: Logs, first: int, plan: Values
) -> list[Trace]:
    task = simulator.task
    groups = {"external": task.externals, "action": actions, "state": task.states}
    roles = {name: role for role, names in groups.items() for name in names}
    traces, labels = [], column_labels(task)
    for name, cells in samples.items():
        logged = _logged(logs, name, name in task.states, first, cells.shape[1] - 1, cells.shape[2])
        planned = _planned(simulator, plan, name, len(logged))
        node, ahead = (f"next_{name}", 1) if name in task.states else (name, 0)
        for at, slot in enumerate(simulator.scaling[name].raw_slots):
            summary = _summary(cells[..., at], slot.column)
            summary[2:, ahead:] = simulator.structure.bands.widened(node, slot, summary[1, ahead:], summary[2:, ahead:])
            role = roles.get(name, "other")
            expected = None if planned is None or role == "external" else planned[:, at]
            mean, _, low, high = summary
            traces.append(Trace(labels[name, at], slot.column, role, logged[:, at], mean, low, high, expected))
    return traces


def _outside(simulator: Simulator, learned_from: Logs, actions: list[str], values: Values) -> np.ndarray:
    region = logged_region(simulator, learned_from, actions, only_parameters(simulator.task))
    few = {name: value[:, :, : -(-_CHECKED_ROLLOUTS // simulator.members)] for name, value in values.items()}
    return (region.outside(few).float().mean((0, 2)) > 0.5).cpu().numpy()


def _imposed(simulator: Simulator, rows: Rows, logged: np.ndarray, name: str, changes: Changes) -> np.ndarray:
    """[steps, W] in plant units. A gap in the log keeps the value before it."""
    held = simulator.scaling[name].decode(rows.window.held(name)[0, :, 0].cpu().numpy())
    return _changed(np.where(np.isnan(logged), held, logged), name, changes)


def _changed(raw: np.ndarray, name: str, changes: Changes) -> np.ndarray:
    for (variable, at), cells in changes.items():
        if variable == name:
            raw[:, at] = np.where(np.isnan(cells), raw[:, at], cells)
    return raw


def _encoded(simulator: Simulator, name: str, raw: np.ndarray, batch: int) -> torch.Tensor:
    cells = torch.from_numpy(simulator.scaling[name].encode(raw)).to(simulator.device)
    return cells[None, :, None].expand(simulator.members, -1, batch, -1)


def _samples(simulator: Simulator, values: Values, running: torch.Tensor, name: str) -> np.ndarray:
    """[rollouts, steps + 1, W], and NaN once an episode has ended."""

    def raw(variable: str) -> np.ndarray:
        cells = torch.where(running[..., None], values[variable], torch.nan).transpose(1, 2).flatten(0, 1)
        return simulator.scaling[variable].decode(cells.cpu().numpy())

    if name not in simulator.task.states:
        return _with_blank_row(raw(name))
    return np.concatenate([raw(name)[:, :1], raw(f"next_{name}")], 1)


def _with_blank_row(cells: np.ndarray) -> np.ndarray:
    return np.concatenate([cells, np.full_like(cells[:, :1], np.nan)], 1)


def _logged(logs: Logs, name: str, is_state: bool, first: int, steps: int, width: int) -> np.ndarray:
    cells = np.full((steps + 1, width), np.nan)
    if name in logs.values:
        cells[:-1] = logs.values[name][first : first + steps]
    if is_state and f"next_{name}" in logs.values:
        cells[-1] = logs.values[f"next_{name}"][first + steps - 1]
    return cells


def _summary(samples: np.ndarray, column: Column) -> np.ndarray:
    """[rollouts, rows] to the mean or the likeliest allowed value, the median and the band. A category has no band."""
    summary = np.full((4, samples.shape[1]), np.nan)
    for row, cells in enumerate(samples.T):
        if len(cells := around_mean(cells[~np.isnan(cells)], column)):
            seen, counts = np.unique(cells, return_counts=True)
            summary[0, row] = cells.mean() if column.kind == "continuous" else seen[counts.argmax()]
            if column.kind != "category":
                summary[1:, row] = np.quantile(cells, (0.5, *BAND), method="nearest")
    if column.low is not None and column.period:  # the mean goes into the range, and its band goes with it
        summary -= (summary[0] - column.low) // column.period * column.period
    return summary
