"""A role and a type for each column."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from revive.errors import ReviveError
from revive.logs.audit import relations
from revive.logs.calendar import DAY
from revive.logs.faults.codes import among
from revive.logs.findings import counted
from revive.logs.first_task.data_section import DataSection, listed, shown
from revive.logs.first_task.exports import Export
from revive.logs.first_task.profiles import Profile, profile
from revive.logs.first_task.rules import Signal
from revive.logs.first_task.selection import ROLES, Selection
from revive.logs.first_task.weekly import can_show_weeks, weekly_gain
from revive.logs.tables.resampled.readings import Readings
from revive.task import WEEKDAYS, Layout, Marker, short_names

LAB = "lab"
VARIABLES = (*ROLES, LAB)

_CLOCK_COLUMNS = {"Time of day, sine": "sine", "Time of day, cosine": "cosine"}
_MOST_OF_A_KIND = 8  # guesses that are told one by one


@dataclass
class Proposal:
    data: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each kept column's keys in the task file."""
    left_out: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    dated: bool = False
    files: list[str] = field(default_factory=list)
    """Those that hold a kept column."""

    def of(self, role: str) -> list[str]:
        return [name for name, keys in self.columns.items() if keys["dim"] == role]


@dataclass(frozen=True, eq=False)
class _Column:
    """What is kept of a profile, whose values would fill the memory."""

    keys: dict[str, Any]
    guess: str | None
    markers: list[Marker]
    useless: str | None
    doubtful: str | None
    sample: np.ndarray
    """Its values at times that all columns of its export share."""
    signal: Signal
    weekly: float


def propose(exports: Sequence[Export], selection: Selection, given: Layout, zone: str | None) -> Proposal:
    """Columns that no flag gives a role are states, or externals if they are in a second table."""
    owners, markers = _owners(exports), list(given.missing.get("*", ()))
    chosen = selection.chosen(list(owners), [file.name for export in exports for file in export.files])
    main = _main(exports, chosen)
    roles = {name: chosen.get(name) or ("state" if export is main else "external") for name, export in owners.items()}
    columns = _columns(owners, roles, markers, main)
    proposal = Proposal(dated=main.dated)
    actions = {name: columns[name].sample for name in chosen if chosen[name] == "action" and owners[name] is main}
    for name in sorted(owners, key=lambda name: roles[name] != "action"):
        column, flag = columns[name], chosen.get(name) or ("only" if selection.insists_on(name) else None)
        if flag and column.useless:
            raise ReviveError(f"--{flag}: {name!r} cannot be used, because {column.useless}. Leave it out.")
        if not flag and (reason := column.useless or column.doubtful or _copied(column, actions, owners[name] is main)):
            proposal.left_out[name] = reason
        else:
            proposal.columns[name] = {"dim": roles[name]} | column.keys
    for name in (name for export in exports for file in export.files for name in file.raw.unused):
        if selection.keeps(name):
            proposal.left_out[name] = "only some of the files have it"
    proposal.left_out |= {name: "it is empty" for export in exports for name in export.empty}
    if not (states := proposal.of("state")):
        reasons = "".join(f" {name!r}: {why}." for name, why in list(proposal.left_out.items())[:10])
        raise ReviveError(f"{main.name}: no column is left to predict. Name one with --state.{reasons}")
    kept = {name: columns[name] for name in proposal.columns}
    used = list(dict.fromkeys([owners[states[0]], *(export for export in exports if kept.keys() & export.names)]))
    proposal.files = [file.name for export in used for file in export.files if kept.keys() & file.parts.keys()]
    section = DataSection(used, {name: column.signal for name, column in kept.items()}, given, zone)
    missing = ({"*": markers} if markers else {}) | {name: each.markers for name, each in kept.items() if each.markers}
    proposal.data = section.keys | ({"missing": missing} if missing else {})
    proposal.guesses = [*section.guesses, *_column_guesses(kept)]
    _set_lab_values_apart(proposal)
    if selection.passed_over:
        proposal.guesses.append(f"--only leaves out {counted(len(selection.passed_over), 'other column')}.")
    _add_clocks(proposal, used[0], section.period, {name: column.weekly for name, column in kept.items()})
    if not proposal.of("action"):
        proposal.guesses.append("No column is an action, so there is nothing to control. --action names one.")
    for keys, short in zip(
        proposal.columns.values(),
        short_names(list(proposal.columns), VARIABLES if proposal.of(LAB) else ROLES),
        strict=True,
    ):
        keys["short"] = short
    return proposal


def _set_lab_values_apart(proposal: Proposal) -> None:
    """A node learns only from rows that have all its inputs, so a state that is mostly blank would starve the rest."""
    sampled = [name for name, how in proposal.data.get("resample", {}).items() if how["rule"] == "blank"]
    if sampled and len(sampled) < len(proposal.of("state")):
        for name in sampled:
            proposal.columns[name]["dim"] = LAB
        proposal.guesses.append("Lab values are predicted from the states, and nothing is predicted from them.")


def _main(exports: Sequence[Export], chosen: Mapping[str, str]) -> Export:
    """The most finely sampled export that has a column left to be a state."""
    return next(
        (each for each in exports if any(chosen.get(name, "state") == "state" for name in each.names)), exports[0]
    )


def _columns(
    owners: Mapping[str, Export], roles: Mapping[str, str], markers: list[Marker], main: Export
) -> dict[str, _Column]:
    """A marker that is found in one column is then looked for in all."""
    stamps = np.concatenate([seconds for file in main.files for seconds in file.stamps.values()])
    has_weeks = main.dated and main.period is not None and can_show_weeks(stamps, main.period)
    times = np.sort(stamps[relations.sample_rows(len(stamps), 1)]) if main.layout.resamples else None

    def describe(name: str, known: Collection[Marker] = ()) -> _Column:
        found = profile(owners[name], name, markers, known)
        keys, guess = _type(found)
        is_tried = has_weeks and owners[name] is main and not (found.turn or found.useless)
        weekly = weekly_gain(found.seconds, found.values, len(main.names)) if is_tried else 0.0
        if times is None:
            sample = found.values[relations.sample_rows(len(found.values), 1)]
        else:
            sample = Readings.of(found.seconds, found.values).held(times, np.inf)
        signal = Signal(name, roles[name], keys["type"] == "continuous", found.pace)
        return _Column(keys, guess, found.markers, found.useless, found.doubtful, sample, signal, weekly)

    columns = {name: describe(name) for name in owners}
    known = {each for column in columns.values() for each in column.markers}
    codes, words = (
        [each for each in known if not isinstance(each, str)],
        {each for each in known if isinstance(each, str)},
    )
    for name, column in list(columns.items()) if known else ():
        others = [code for code in codes if code not in column.markers]
        is_worded = words and column.keys["type"] == "category"
        if is_worded or (others and among(owners[name].cells(name)[0].numbers, others).any()):
            columns[name] = describe(name, known)
    return columns


def _column_guesses(columns: Mapping[str, _Column]) -> list[str]:
    """One by one, unless they are many."""
    typed = {name: column.guess for name, column in columns.items() if column.guess}
    marked = {name: " or ".join(map(shown, column.markers)) for name, column in columns.items() if column.markers}
    guesses = []
    for name in columns:
        if name in typed and len(typed) <= _MOST_OF_A_KIND:
            guesses.append(typed[name])
        if name in marked and len(marked) <= _MOST_OF_A_KIND:
            guesses.append(f"{name!r}: {marked[name]} is taken to mean no reading.")
    for kind, what in (("category", "Categories"), ("discrete", "Switches"), ("continuous", "Angles")):
        if len(typed) > _MOST_OF_A_KIND and (names := [name for name in typed if columns[name].keys["type"] == kind]):
            guesses.append(f"{what}: {listed(names)}.")
    for text in dict.fromkeys(marked.values()) if len(marked) > _MOST_OF_A_KIND else ():
        guesses.append(f"{text} is taken to mean no reading in {listed([n for n in marked if marked[n] == text])}.")
    return guesses


def _owners(exports: Sequence[Export]) -> dict[str, Export]:
    owners: dict[str, Export] = {}
    for export in exports:
        source = export.name
        if len(exports) > 1 and not export.dialect.time:
            raise ReviveError(f"{source}: tables with different columns join by time. Name its column with --time.")
        for name in export.names:
            if owners.setdefault(name, export) is not export:
                raise ReviveError(
                    f"{source}: it has {name!r}, as {owners[name].name} does, but other columns "
                    "besides. Rename that column in one of them, or leave it out with --ignore."
                )
    return owners


def _copied(column: _Column, actions: Mapping[str, np.ndarray], same_rows: bool) -> str | None:
    """Why to leave out a copy of an action: the simulator would learn the action's effect from the copy instead."""
    copies = (name for name, action in actions.items() if same_rows and relations.copies(action, column.sample))
    copied = next(copies, None)
    return f"it merely copies the action {copied!r}" if copied else None


def _type(column: Profile) -> tuple[dict[str, Any], str | None]:
    """The column's keys, and why, unless it is plainly continuous."""
    if column.labels:
        guess = f"{column.name!r} is a category, because it holds text: {', '.join(column.labels)}."
        return {"type": "category", "values": list(column.labels)}, guess
    if column.is_switch:
        guess = f"{column.name!r} is a switch, because it holds only 0 and 1."
        return {"type": "discrete", "min": 0, "max": 1, "num": 2}, guess
    if turn := column.turn:
        guess = f"{column.name!r} is an angle, because {turn.evidence}. If it is not, remove `wraps`."
        return {"type": "continuous", "min": turn.low, "max": turn.high, "wraps": True}, guess
    return {"type": "continuous"}, None


def _add_clocks(proposal: Proposal, main: Export, period: float | None, weekly: Mapping[str, float]) -> None:
    # With less than two days, the time of day would just number the rows, and be overfitted.
    if "resample" in proposal.data:
        span = sum(np.ptp(seconds) for file in main.files for seconds in file.stamps.values())
    else:
        span = sum(len(each.order) for each in main.tables) * (period or 0)
    if main.dated and span >= 1.9 * DAY and (period or DAY) <= DAY / 4:
        proposal.guesses.append(
            "The time of day is an external, as the logs cover days. It stands in for unlogged daily causes."
        )
        for name, clock in _CLOCK_COLUMNS.items():
            proposal.columns[name] = {"dim": "external", "type": "continuous", "clock": clock}
    if any(weekly.values()):
        _add_weekday(proposal, max(weekly, key=weekly.__getitem__))


def _add_weekday(proposal: Proposal, clearest: str) -> None:
    name = "Day of the week"
    while name in proposal.columns:  # the table may have a column of that name
        name += ", computed"
    proposal.columns[name] = {"dim": "external", "type": "category", "values": list(WEEKDAYS), "clock": "weekday"}
    proposal.guesses.append(f"The weekday is an external, as it helps to predict {clearest!r} in held-out weeks.")
