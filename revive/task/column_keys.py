"""The keys of the `data` section that are given by column, matched to the task's columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from revive.errors import ReviveError
from revive.task.columns import Column
from revive.task.graph import Task
from revive.task.layout import Layout, Marker, Resampling
from revive.task.parsing.extra_externals import spare_columns, with_externals
from revive.task.parsing.place import Place

Value = TypeVar("Value")


def with_column_keys(task: Task, place: Place) -> Task:
    """Files each entry under its column's full name, since the file may use the short one."""
    try:
        data = _placed(task, place)
    except ReviveError:  # a reward may read a column that the graph does not
        data = _placed(with_externals(task, spare_columns(task)), place)
    return replace(task, data=data)


def _placed(task: Task, place: Place) -> Layout:
    data = task.data
    missing: dict[str, tuple[Marker, ...]] = {}
    for name, markers in _by_full_name(task, data.missing, place / "missing"):
        missing[name] = missing.get(name, ()) + markers
    times, quality, resample = (_once_each(task, key, place) for key in ("times", "quality", "resample"))
    for variable in task.own:
        for column in (column for column in task.columns[variable] if column.name in resample):
            here = place / "resample" / column.name
            if column.clock:
                raise here.error("a clock column is computed for each row. Remove this entry.")
            if objection := _objection(resample[column.name].rule, column, task.roles[variable]):
                raise here.error(f"{objection} Use `hold`.")
    return replace(data, missing=missing, times=times, quality=quality, resample=resample)


def _once_each(task: Task, key: str, place: Place) -> dict:
    found = {}
    for name, value in _by_full_name(task, getattr(task.data, key), place / key):
        if name in found:
            raise (place / key).error(f"{name!r} is given twice, under two of its names. Remove one.")
        found[name] = value
    return found


def _by_full_name(task: Task, entries: Mapping[str, Value], place: Place) -> list[tuple[str, Value]]:
    exact = {"*", *(column.name for name in task.own for column in task.columns[name])}
    found = []
    for name, value in entries.items():
        if name not in exact:
            try:
                variable, position = task.find(name)
            except ReviveError as error:
                raise place.error(f"{error} If it has left the task, remove it here too.") from None
            name = task.columns[variable][position].name
        found.append((name, value))
    return found


def resampling_rules(task: Task) -> dict[str, Resampling]:
    """A rule and an age for every column. Where the rule for all columns does not suit one, that one is held."""
    data, rules, unset = task.data, {}, Resampling()
    assert data.period is not None
    shared = data.resample.get("*", unset)
    for variable in task.own:
        for column in task.columns[variable]:
            own = data.resample.get(column.name, unset)
            fallback = None if _objection(shared.rule, column, task.roles[variable]) else shared.rule
            age = own.max_age or shared.max_age or (data.longest_gap + 1) * data.period
            rules[column.name] = Resampling(rule=own.rule or fallback or "hold", max_age=age)
    return rules


def _objection(rule: str | None, column: Column, role: str) -> str | None:
    if rule in ("average", "interpolate") and column.kind != "continuous":
        return f"`{rule}` would give values that a {column.kind} column does not have."
    if rule == "interpolate" and role in ("action", "external"):
        return f"`interpolate` reads the next reading, and no row may take an {role} from the future."
    return None
