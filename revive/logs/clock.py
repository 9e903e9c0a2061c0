"""Converts durations and times to steps and rows, and back to text."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from revive.errors import ReviveError
from revive.logs.calendar import EPOCH
from revive.logs.findings import counted
from revive.logs.logs import Logs
from revive.task import duration_steps, format_duration, parse_duration

_WHOLE = re.compile(r"\s*[0-9]{1,18}\s*")


def to_steps(length: int | str, period: float | None, what: str = "the horizon") -> int:
    """A number of steps, or a duration such as `6h`, as steps. `period` is `task.period`, and `what` names the flag."""
    if _WHOLE.fullmatch(str(length)):
        return int(length)
    try:
        return duration_steps(str(length), period)
    except ValueError as error:
        raise ReviveError(f"{what}: {length!r} is {error}.") from None


def to_row(start: int | str, logs: Logs, what: str = "the start") -> int:
    """A row number, a date such as `2024-03-01 06:00`, or a duration such as `6h`, as a row of the logs.

    A duration is a reading of the time column where that holds elapsed time. Otherwise it counts from the first row.
    """
    if _WHOLE.fullmatch(str(start)) or (logs.stamps is None and parse_duration(str(start)) is not None):
        row = to_steps(start, logs.period, what)
        if row >= logs.rows:
            raise ReviveError(f"{what}: {start!r} is beyond the logs, whose rows run from 0 to {logs.rows - 1}.")
        return row
    stamp = _to_stamp(str(start), logs, what)
    assert logs.stamps is not None
    assert logs.period is not None
    distance = np.nan_to_num(np.abs(logs.stamps - stamp), nan=np.inf)
    near = np.flatnonzero(distance <= logs.period / 2)
    if not len(near):
        raise ReviveError(
            f"{what}: the logs have no row at {start!r}. The nearest is {row_text(distance.argmin(), logs)}."
        )
    if near[-1] - near[0] > 1:
        raise ReviveError(f"{what}: rows {near[0]} and {near[-1]} are both at {start!r}. Give a row number.")
    return int(near[distance[near].argmin()])


def steps_text(steps: int, period: float | None) -> str:
    """`6h`, or `360 steps` where no period is known."""
    return format_duration(steps * period) if period else counted(steps, "step")


def row_text(row: int | np.integer, logs: Logs) -> str:
    """`2024-03-01 06:00`, `2min 30s` for elapsed time, or `row 150` where the logs have no stamps."""
    if logs.stamps is None or np.isnan(logs.stamps[row]):
        return f"row {row}"
    return stamp_text(float(logs.stamps[row]), logs.dated, logs.zone, unique=True)


def stamp_cell(stamp: float, logs: Logs, unique: bool = False) -> str:
    """For a CSV file, which users join to their own: a stamp that had no offset stays as it was written."""
    return stamp_text(stamp, logs.dated, logs.zone, unique, labelled=logs.absolute)


def stamp_text(
    stamp: float, dated: bool, zone: tzinfo | None = None, unique: bool = False, labelled: bool = True
) -> str:
    """Local time, or else UTC, which is said if it is `labelled`.

    With `unique`, a time in the hour that the clocks repeat keeps its offset, so that a flag can take it back.
    """
    if not dated:
        return f"-{format_duration(-stamp)}" if stamp < 0 else format_duration(stamp)
    moment = (EPOCH + timedelta(seconds=round(stamp, 3))).astimezone(zone or UTC)
    if not (unique and moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()):
        moment = moment.replace(tzinfo=None)
    text = moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds" if moment.second else "minutes")
    return f"{text} UTC" if labelled and zone is None else text


def name_times(stamps: np.ndarray, dated: bool, zone: tzinfo | None) -> str:
    """For a message on some rows, as `name_rows`."""
    first = f"at {stamp_text(float(stamps[0]), dated, zone, unique=True)}"
    if len(stamps) == 1:
        return first
    last = stamp_text(float(stamps[-1]), dated, zone, unique=True)
    return f"{first} and {last}" if len(stamps) == 2 else f"{first} and {len(stamps) - 1:,} more rows up to {last}"


def _to_stamp(text: str, logs: Logs, what: str) -> float:
    if (seconds := parse_duration(text)) is not None and logs.stamps is not None:
        return seconds + (np.nanmin(logs.stamps) if logs.dated else 0)
    try:
        moment = datetime.fromisoformat(re.sub(r" ?UTC$", "+00:00", text.strip()))
    except ValueError:
        raise ReviveError(
            f"{what}: {text!r} is not a row number, a duration such as 6h, or a date such as '2024-03-01 06:00'."
        ) from None
    if not logs.dated:
        raise ReviveError(f"{what}: {text!r} is a date, but the logs have no dates. Give a row number or a duration.")
    if moment.tzinfo:
        return moment.timestamp()
    old, new = (moment.replace(tzinfo=logs.zone or UTC, fold=fold).timestamp() for fold in (0, 1))
    if old > new:
        raise ReviveError(f"{what}: {text!r} does not exist in {logs.zone}, where the clocks go forward then.")
    if old < new:
        choices = " or ".join(repr(stamp_text(each, True, logs.zone, unique=True)) for each in (old, new))
        raise ReviveError(f"{what}: {text!r} comes twice in {logs.zone}, as the clocks go back. Give {choices}.")
    return old
