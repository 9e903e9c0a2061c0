"""The spellings of a date, and the list of holidays in the task file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from revive.task.parsing.schema import expected

DATE_ORDERS = ("dmy", "mdy", "ymd")

_MOST_HOLIDAYS = 100_000
_THROUGH = re.compile(r" to | - |\.\.+|[\u2013\u2014]")
_BETWEEN = re.compile(r";|\n|,(?! *\d{4}(?![-/.\d]))")
_HAS_DATE = re.compile(r"\d[-/.]\d|\d,? \d{4}|\d\W+\w+\W\d{4}|\d{8}")
_WANTED = "a date with its year such as 2024-12-25, or a stretch such as `2024-12-24 to 2025-01-01`"


def date_formats(order: str) -> Iterator[str]:
    """A leading year of four digits, or a month's name, is read alike in every order."""
    yield from ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
    for mark in "./-":
        yield from (mark.join({"d": "%d", "m": "%m", "y": year}[part] for part in order) for year in ("%Y", "%y"))
    for month, year in (("%b", "%Y"), ("%b", "%y"), ("%B", "%Y"), ("%B", "%y")):
        yield from (f"%d{mark}{month}{mark}{year}" for mark in "- /")
        yield from (f"{month} %d, {year}", f"{month} %d {year}")


def parse_holidays(listed: Any) -> tuple[date, ...]:
    """Every day, in order. The tables' `date_order` plays no part, since a logger wrote those and a person these."""
    stretches = [[end.strip() for end in _THROUGH.split(entry, maxsplit=1)] for entry in _entries(listed)]
    dates, days = _dates([end for ends in stretches for end in ends]), set[date]()
    for ends in stretches:
        first, last = dates[ends[0]], dates[ends[-1]]
        if last < first:
            raise ValueError(f"{' to '.join(ends)!r} ends before it begins. Check the years.")
        if len(days) + (last - first).days >= _MOST_HOLIDAYS:
            raise ValueError(f"{' to '.join(ends)!r} passes the limit of {_MOST_HOLIDAYS:,} days. Check the years.")
        days.update(first + timedelta(later) for later in range((last - first).days + 1))
    return tuple(sorted(days))


def _entries(listed: Any) -> Iterator[str]:
    if isinstance(listed, list | tuple):
        # Between brackets, YAML cuts `Dec 25, 2024` in two. So the plain items are parted afresh.
        nested = [item for item in listed if isinstance(item, list | dict)]
        yield from _entries(", ".join(str(item) for item in listed if not isinstance(item, list | dict | None)))
        for item in nested:
            yield from _entries(item)
    elif isinstance(listed, dict):  # dates and their names, either way round
        for key, value in listed.items():
            dated = [each for each in (key, value) if _HAS_DATE.search(str(each))]
            if str(key).lower() in ("from", "to", "start", "end") or not (dated or key == "name"):
                raise ValueError(expected(_WANTED, {key: value}))
            yield from _entries(dated)
    elif listed is not None:
        yield from filter(str.strip, _BETWEEN.split(str(listed)))


def _dates(texts: list[str]) -> dict[str, date]:
    """One date that shows the order of day and month, such as 25.12.2024, settles it for the others."""
    readings = {text: {order: day for order in DATE_ORDERS if (day := _date(text, order))} for text in texts}
    if unread := [text for text in texts if not readings[text]]:
        raise ValueError(expected(_WANTED, unread[0]))
    orders = [order for order in DATE_ORDERS if all(order in each for each in readings.values())]
    dates = {}
    for text, days in readings.items():
        first, *others = sorted({days[order] for order in orders or days})
        if others:
            raise ValueError(f"{text!r} could be {first} or {others[0]}. Write it in that form: year, month, day.")
        dates[text] = first
    return dates


def _date(text: str, order: str) -> date | None:
    text = re.sub(r"[T ]00:00(:00)?$", "", text)  # as a spreadsheet or pandas prints a date
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    for pattern in date_formats(order):
        with suppress(ValueError):
            return datetime.strptime(text, pattern).date()
    return None
