"""Blanks the failed readings of states, measurements and externals, and all that was computed from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from revive.logs.cell_checks import MAX_MAGNITUDE, ColumnPlace, column_places
from revive.logs.faults import markers
from revive.logs.faults.detection import absurd, find_excursions
from revive.logs.faults.witnesses import coincides
from revive.logs.findings import Finding, counted
from revive.logs.logs import Logs
from revive.logs.wrapping import period_of
from revive.task import Task

KINDS = ("absurd", "spike", "marker")

_ADVICE = "If such values are real, set data.mask_faults=false."
_REACH = 8  # rows between a cause and its effect
_MOST_WITNESSES = 200
_MOST_CODES = 3  # that one column adds to those that are looked for
_NUMBERS = ("continuous", "discrete")

Masks = dict[str, np.ndarray]
"""For some variables, the cells to blank, bool [N, W]."""


class _Suspects(NamedTuple):
    """A column's excursions. A row may be one past its trajectory's end, where only `next_x` holds the value."""

    place: ColumnPlace
    starts: np.ndarray
    signs: np.ndarray
    rows: np.ndarray
    final_rows: np.ndarray
    """Trajectories' last rows in which `next_x` is suspect."""
    code: float | None
    """The number that most of them are, if there is one."""


def mask_huge(task: Task, supplied: Logs) -> Logs:
    """Blanks the few cells that are too large to compute with, before anything is derived from them."""
    masks: Masks = {}
    findings: list[Finding] = []
    for place in _readings(task, supplied, with_next=True):
        huge = np.abs(place.cells) > MAX_MAGNITUDE
        if huge.any() and 2 * huge.sum() < np.count_nonzero(~np.isnan(place.cells)):  # or else the unit is wrong
            findings += _mask_absurd(task, place, huge, masks)
    return _blanked(supplied, masks, findings)


def mask_faults(task: Task, logs: Logs) -> Logs:
    """The logs without their failed readings, and with a finding on each column. Files keep their fingerprints."""
    masks: Masks = {}
    findings: list[Finding] = []
    columns = [place for name in task.own if name in logs.values for place in column_places(task, logs, name)]
    known = {code: place for place in columns[::-1] for code in task.data.codes_of(place.column.name)}
    for place in _readings(task, logs, with_next=True, kinds=_NUMBERS):
        far = markers.own_markers(place)
        if (far := far | absurd(place.cells) if place.column.kind == "continuous" else far).any():
            findings += _mask_absurd(task, place, far, masks)
            source = replace(place, variable=task.base(place.variable))
            known = dict.fromkeys(np.unique(place.cells[far])[:_MOST_CODES].tolist(), source) | known
    findings += _mask_shared(task, _blanked(logs, masks, []), known, masks)
    sane = _blanked(logs, masks, [])
    trajectory = np.repeat(np.arange(len(logs.ends), dtype=np.int32), logs.ends - logs.begins)
    suspects = [found for place in _readings(task, sane) if (found := _suspects(place, trajectory))]
    repeated: dict[float, ColumnPlace] = {}
    for found in suspects:
        if not _witnessed(task, found, suspects, trajectory):
            findings += _mask_excursions(found, masks)
            repeated |= {} if found.code is None else {found.code: found.place}
    if repeated:
        _spread(task, logs, masks)
        findings += _mask_shared(task, _blanked(logs, masks, []), repeated, masks)
    masked = with_masked(task, logs, masks, findings)
    return replace(masked, findings=(*masked.findings, *_doubts(task, masked, repeated | known)))


def with_masked(task: Task, logs: Logs, masks: Masks, findings: Sequence[Finding] = ()) -> Logs:
    """The logs without these cells and all that repeats them. Files keep their fingerprints."""
    if not masks:
        return logs
    _spread(task, logs, masks)
    sources = tuple(replace(source, digest=logs.fingerprint_of(source)) for source in logs.sources)
    return replace(_blanked(logs, masks, findings), sources=sources)


def _readings(
    task: Task, logs: Logs, with_next: bool = False, kinds: Sequence[str] = ("continuous",)
) -> Iterator[ColumnPlace]:
    """The columns that sensors gave. An action is a command, and may do anything."""
    for name in logs.values:
        base = task.base(name)
        if base in task.own and (with_next or base == name) and base not in (*task.actions, *task.tunable):
            computed = base in task.nodes and (task.nodes[base].kind != "network" or task.is_plant(base))
            places = [] if computed else column_places(task, logs, name)
            yield from (place for place in places if place.column.kind in kinds and not place.column.clock)


def _doubts(task: Task, logs: Logs, known: markers.Known) -> Iterator[Finding]:
    for place in _readings(task, logs, kinds=_NUMBERS):
        yield from markers.doubts(place, known, is_action=False)
    for name in (name for name in dict.fromkeys((*task.actions, *task.tunable)) if name in logs.values):
        for place in (place for place in column_places(task, logs, name) if place.column.kind in _NUMBERS):
            yield from markers.doubts(place, known, is_action=True)


def _mask_of(masks: Masks, logs: Logs, name: str) -> np.ndarray:
    if name not in masks:
        masks[name] = np.zeros(logs.values[name].shape, bool)
    return masks[name]


def _mask_shared(task: Task, logs: Logs, known: markers.Known, masks: Masks) -> Iterator[Finding]:
    for place in _readings(task, logs, with_next=True, kinds=_NUMBERS) if known else ():
        if (held := markers.shared_markers(place, known)).any():
            yield from _mask_absurd(task, place, held, masks, known)


def _mask_absurd(
    task: Task, place: ColumnPlace, faulty: np.ndarray, masks: Masks, known: markers.Known | None = None
) -> Iterator[Finding]:
    def describe(rows: np.ndarray) -> str:
        value = place.cells[rows[0]]
        source = markers.source_of(value, known or {})
        why = f"marks a failed reading in {source.column.name!r}" if source else "is far beyond all other readings"
        taken = "one here too" if source else "a failed one"
        cells = counted(len(rows), "cell is", "cells are")
        return f"{value:.7g} {why}. It is taken for {taken}, and {cells} masked. {_ADVICE}"

    _mask_of(masks, place.logs, place.variable)[:, place.position] |= faulty
    if (state := task.base(place.variable)) != place.variable:  # a cell that `x` holds too is named there
        following = place.logs.following(state)[:, place.position]
        faulty = faulty & (following != place.cells)
    return place.findings("absurd", faulty, describe)


def _suspects(place: ColumnPlace, trajectory: np.ndarray) -> _Suspects | None:
    logs, cells = place.logs, place.cells.astype(np.float64)
    later = logs.values.get(f"next_{place.variable}")
    finals = np.full(len(logs.ends), np.nan) if later is None else later[logs.ends - 1, place.position]
    series = np.insert(cells, logs.ends, finals)
    known = np.flatnonzero(~np.isnan(series))
    numbers = np.insert(trajectory, logs.ends, trajectory[logs.ends - 1])[known]
    values = series[known]
    found = find_excursions(values, np.diff(numbers) == 0, period_of(place.column, cells, logs.follows))
    if found is None:
        return None
    rows, at = known - numbers, found.cells()
    final = rows[at] == logs.ends[numbers[at]]
    levels, counts = np.unique(values[found.starts], return_counts=True)
    code = float(levels[counts.argmax()]) if 2 * counts.max() > len(found.starts) > 1 else None
    return _Suspects(place, rows[found.starts], found.signs, rows[at[~final]], rows[at[final]] - 1, code)


def _witnessed(task: Task, found: _Suspects, suspects: list[_Suspects], trajectory: np.ndarray) -> bool:
    """Whether another column shows a cause of the excursions or, for an external, their effect.

    What follows a state's spike proves nothing, since a controller reacts to a false reading too.
    """
    place, logs = found.place, found.place.logs
    codes = {(each.place.variable, each.place.position): each.rows for each in suspects if each.code is not None}
    others = [other for name in task.own if name in logs.values for other in column_places(task, logs, name)]
    for other in others[:_MOST_WITNESSES]:
        key, cells = (other.variable, other.position), other.cells
        if key == (place.variable, place.position) or place.variable in _computed_from(task, other.variable):
            continue
        if key in codes:  # a logger that fails takes several columns with it
            cells = cells.copy()
            cells[codes[key]] = np.nan
        if place.variable in task.externals:
            latest = _REACH
        else:
            reacts = other.variable in task.actions and other.variable not in task.upstream([place.variable])
            latest = -1 if reacts else 0
        if coincides(cells, trajectory, found.starts, found.signs, range(-_REACH, latest + 1)):
            return True
    return False


def _computed_from(task: Task, name: str) -> set[str]:
    """The variables of which this one is a mere function, so that it repeats their faults."""
    node = task.nodes.get(name)
    if node is None or (node.kind == "network" and not task.is_plant(name)):
        return set()
    return {task.base(each) for each in (name.removeprefix("delta_"), *task.upstream([name]))}


def _mask_excursions(found: _Suspects, masks: Masks) -> Iterator[Finding]:
    place, logs = found.place, found.place.logs
    faulty, shown = np.zeros(logs.rows, bool), place.cells.copy()
    faulty[found.rows] = True
    _mask_of(masks, logs, place.variable)[:, place.position] |= faulty
    if len(final := found.final_rows):
        later = f"next_{place.variable}"
        _mask_of(masks, logs, later)[final, place.position] = faulty[final] = True
        shown[final] = logs.values[later][final, place.position]
    return place.findings(
        "spike",
        faulty,
        lambda rows: (
            f"it jumps to {_extremes(shown[rows])} and straight back, unlike anything else that it does. That is taken "
            f"for a spike or a dropout, and {counted(len(rows), 'cell is', 'cells are')} masked. {_ADVICE}"
        ),
    )


def _extremes(values: np.ndarray) -> str:
    low, high = values.min(), values.max()
    return f"{low:.7g}" if low == high else f"values from {low:.7g} to {high:.7g}"


def _spread(task: Task, logs: Logs, masks: Masks) -> None:
    """Adds the cells that hold the same reading, or that were computed from it."""
    for state in (name for name in task.states if f"next_{name}" in logs.values):
        later, change = f"next_{state}", f"delta_{state}"
        if state in masks:
            earlier = np.roll(masks[state], -1, 0)
            earlier[logs.ends - 1] = False
            _mask_of(masks, logs, later)[earlier] = True
        if later in masks and change in logs.values and task.is_plant(change):
            masks[change] = masks[later] | masks.get(state, False)
    for name, node in task.nodes.items():
        if node.kind == "function" and name in logs.values and name != "done" and task.base(name) == name:
            for source in node.inputs:
                if (rows := _spoiled_rows(task, logs, masks, source)).any():
                    _mask_of(masks, logs, name)[rows] = True


def _spoiled_rows(task: Task, logs: Logs, masks: Masks, name: str) -> np.ndarray:
    stack = task.stacks.get(task.base(name))
    if stack is None or stack.source not in masks:
        return np.asarray(masks[name].any(1)) if name in masks else np.zeros(logs.rows, bool)
    rows = np.asarray(replace(logs, values=masks).stacked(stack).any(1))
    return rows if name == stack.name else np.append(rows[1:], False)


def _blanked(logs: Logs, masks: Masks, findings: Sequence[Finding]) -> Logs:
    """The arrays may be the caller's own, so they are copied."""
    values = {name: np.where(mask, np.nan, logs.values[name]) for name, mask in masks.items()}
    faults = {name: mask | logs.faults.get(name, False) for name, mask in masks.items()}
    return replace(logs, values=logs.values | values, faults=logs.faults | faults, findings=(*logs.findings, *findings))
