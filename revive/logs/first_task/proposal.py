"""A role for each column, and the `data` section."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from revive.errors import ReviveError, suggest
from revive.logs.audit import relations
from revive.logs.calendar import DAY
from revive.logs.first_task.exports import Export
from revive.logs.first_task.profiles import Profile, profile
from revive.logs.first_task.weekly import can_show_weeks, weekly_gain
from revive.task import WEEKDAYS, Dialect, Marker, folded, format_duration, short_names, without_unit

ROLES = ("state", "action", "external")

_CLOCK_COLUMNS = {"Time of day, sine": "sine", "Time of day, cosine": "cosine"}


@dataclass
class Proposal:
    data: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each kept column's keys in the task file."""
    left_out: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    dated: bool = False

    def of(self, role: str) -> list[str]:
        return [name for name, keys in self.columns.items() if keys["dim"] == role]


def propose(exports: Sequence[Export], roles: Mapping[str, Sequence[str]], markers: list[Marker]) -> Proposal:
    """`roles` holds the names that the user gave for each role. Other columns of a second table are externals."""
    main, proposal = exports[0], Proposal(dated=exports[0].tables[0].dated)
    owners = _owners(exports)
    chosen = _chosen(roles, list(owners))
    proposal.data = _data_section(exports, proposal.guesses)
    missing: dict[str, list[Marker]] = {"*": markers} if markers else {}
    actions: dict[str, np.ndarray] = {}
    stamps, weekly = np.concatenate([table.seconds for table in main.tables]), {}
    has_weeks = proposal.dated and main.period is not None and can_show_weeks(stamps, main.period)
    for name in sorted(owners, key=lambda name: chosen.get(name) != "action"):
        column, role = profile(owners[name], name, markers), chosen.get(name)
        sample = column.values[relations.sample_rows(len(column.values), 1)]
        if not role and column.words > 1 and owners[name].repeats_stamps:
            raise ReviveError(
                f"{owners[name].tables[0].name}: most stamps occur several times. If {name!r} says which signal "
                "a row holds, pivot the table so that each signal is a column. If it says which machine or batch, "
                "give it to --episode. Otherwise export one row for each stamp."
            )
        if role and column.useless:
            raise ReviveError(f"--{role}: {name!r} cannot be used, because {column.useless}. Leave it out.")
        if not role and (reason := column.useless or column.doubtful or _copied(sample, actions, owners[name] is main)):
            proposal.left_out[name] = reason
            continue
        if role == "action" and owners[name] is main:
            actions[name] = sample
        proposal.columns[name] = {"dim": role or ("state" if owners[name] is main else "external")}
        proposal.columns[name] |= _type(column, proposal.guesses)
        if has_weeks and owners[name] is main and not column.turn:
            weekly[name] = weekly_gain(stamps, column.values, len(main.names))
        if column.markers:
            missing[name] = column.markers
            shown = " or ".join(map(_shown, column.markers))
            proposal.guesses.append(f"{name!r}: {shown} is taken to mean no reading.")
    proposal.data |= {"missing": missing} if missing else {}
    for name in (name for export in exports for each in export.tables for name in each.raw.unused):
        proposal.left_out[name] = "only some of the files have it"
    _finish(proposal, main, weekly)
    return proposal


def _owners(exports: Sequence[Export]) -> dict[str, Export]:
    owners: dict[str, Export] = {}
    for export in exports:
        source = export.tables[0].name
        if len(exports) > 1 and not export.dialect.time:
            raise ReviveError(f"{source}: tables with different columns join by time. Name its column with --time.")
        for name in export.names:
            if owners.setdefault(name, export) is not export:
                raise ReviveError(
                    f"{source}: it has {name!r}, as {owners[name].tables[0].name} does, but other columns "
                    "besides. Rename that column in one of them, or leave it out with --ignore."
                )
    return owners


def _chosen(roles: Mapping[str, Sequence[str]], names: list[str]) -> dict[str, str]:
    bare = Counter(folded(without_unit(name)) for name in names)
    spellings = {key: name for name in names if bare[key := folded(without_unit(name))] == 1}
    spellings |= {folded(short): name for short, name in zip(short_names(names), names, strict=True)}
    spellings |= {folded(name): name for name in names}
    chosen: dict[str, str] = {}
    for role, typed in ((each, typed) for each in ROLES for typed in roles[each]):
        name = typed if typed in names else spellings.get(folded(typed))
        if name is None:
            raise ReviveError(f"--{role}: no column of values is called {typed!r}. {suggest(typed, names)}")
        if chosen.setdefault(name, role) != role:
            raise ReviveError(f"{name!r} is given to both --{chosen[name]} and --{role}. Choose one.")
    return chosen


def _copied(sample: np.ndarray, actions: Mapping[str, np.ndarray], same_rows: bool) -> str | None:
    """Why to leave out a copy of an action: the simulator would learn the action's effect from the copy instead."""
    copied = next((name for name, action in actions.items() if same_rows and relations.copies(action, sample)), None)
    return f"it merely copies the action {copied!r}" if copied else None


def _type(column: Profile, guesses: list[str]) -> dict[str, Any]:
    if column.labels:
        guesses.append(f"{column.name!r} is a category, because it holds text: {', '.join(column.labels)}.")
        return {"type": "category", "values": list(column.labels)}
    if column.is_switch:
        guesses.append(f"{column.name!r} is a switch, because it holds only 0 and 1.")
        return {"type": "discrete", "min": 0, "max": 1, "num": 2}
    if turn := column.turn:
        guesses.append(f"{column.name!r} is an angle, because {turn.evidence}. If it is not, remove `wraps`.")
        return {"type": "continuous", "min": turn.low, "max": turn.high, "wraps": True}
    return {"type": "continuous"}


def _shown(marker: Marker) -> str:
    return repr(marker) if isinstance(marker, str) else f"{marker:.15g}"


def _data_section(exports: Sequence[Export], guesses: list[str]) -> dict[str, Any]:
    main = exports[0]
    section = _dialect_keys(main.dialect)
    if written := [f"{key} {value!r}" for key, value in section.items() if key != "time"]:
        guesses.append(f"The files are read with {', '.join(written)}.")
    if main.dialect.time:
        if main.period is None:
            raise ReviveError(
                f"The stamps in {main.dialect.time[-1]!r} never advance. Name the right column with --time."
            )
        section["period"] = format_duration(main.period).replace(" ", "")
        kind = "dates" if main.tables[0].dated else "elapsed time"
        names = " and ".join(map(repr, main.dialect.time))
        guesses.append(f"Time is {names}: {kind}, usually {section['period']} apart.")
    else:
        guesses.append("No time column was found, so each row is taken to follow the one above. --time names one.")
    if main.episode:
        section["episode"] = main.episode
        guesses.append(f"A new value in {main.episode!r} starts a new trajectory.")
    for export in exports[1:]:
        guesses.append(f"{export.tables[0].name} has other columns, so it is a second table and joins by time.")
        if export.dialect != main.dialect:
            section.setdefault("joined", []).append(_dialect_keys(export.dialect))
    return section


def _dialect_keys(dialect: Dialect) -> dict[str, Any]:
    keys = {key: value for key, value in vars(dialect).items() if value and value != getattr(Dialect, key)}
    if "time_unit" in keys:
        keys["time_unit"] = format_duration(dialect.time_unit)
    return keys | ({"time": list(dialect.time) if len(dialect.time) > 1 else dialect.time[0]} if dialect.time else {})


def _finish(proposal: Proposal, main: Export, weekly: Mapping[str, float]) -> None:
    if not proposal.of("state"):
        reasons = "".join(f" {name!r}: {why}." for name, why in list(proposal.left_out.items())[:10])
        raise ReviveError(f"{main.tables[0].name}: no column is left to predict. Name one with --state.{reasons}")
    # With less than two days, the time of day would just number the rows, and be overfitted.
    span = sum(len(each.order) for each in main.tables) * (main.period or 0)
    if main.tables[0].dated and span >= 1.9 * DAY and (main.period or DAY) <= DAY / 4:
        proposal.guesses.append(
            "The time of day is an external, as the logs cover days. It stands in for unlogged daily causes."
        )
        for name, clock in _CLOCK_COLUMNS.items():
            proposal.columns[name] = {"dim": "external", "type": "continuous", "clock": clock}
    if any(weekly.values()):
        _add_weekday(proposal, max(weekly, key=weekly.__getitem__))
    if not proposal.of("action"):
        proposal.guesses.append("No column is an action, so there is nothing to control. --action names one.")
    for keys, short in zip(proposal.columns.values(), short_names(list(proposal.columns), ROLES), strict=True):
        keys["short"] = short


def _add_weekday(proposal: Proposal, clearest: str) -> None:
    name = "Day of the week"
    while name in proposal.columns:  # the table may have a column of that name
        name += ", computed"
    proposal.columns[name] = {"dim": "external", "type": "category", "values": list(WEEKDAYS), "clock": "weekday"}
    proposal.guesses.append(f"The weekday is an external, as it helps to predict {clearest!r} in held-out weeks.")
