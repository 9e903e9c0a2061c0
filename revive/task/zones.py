"""The plant's time zone, from its name in the task file."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from revive.task.parsing.place import near_miss
from revive.task.parsing.schema import expected

_OFFSET = re.compile(r"(?:utc|gmt)? ?([-+]) ?(0?[0-9]|1[0-4])(?::?([0-5][0-9]))?")
_WANTED = "a region and city such as Europe/Berlin, or an offset for all the year such as UTC+01:00"


def parse_zone(name: Any) -> tzinfo:
    if not isinstance(name, str):
        raise ValueError(expected(_WANTED, name))
    text = name.strip().lower().replace("\u2212", "-")
    if offset := _OFFSET.fullmatch(text):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    text, zones = re.sub(r" *[/\\] *", "/", text).replace(" ", "_"), _zones()
    if text in zones:
        return ZoneInfo(zones[text])
    # A near miss of an abbreviation, such as EST for PST, is another zone altogether.
    regional = {key: zone for key, zone in zones.items() if "/" in key and not key.startswith("etc/")}
    cities = {key.rpartition("/")[2]: zone for key, zone in regional.items()}
    city, whole = near_miss(text.rpartition("/")[2], cities, 0.8), near_miss(text, regional, 0.85)
    nearest = cities[city] if city else regional.get(whole or "")
    raise ValueError(
        f"{name!r} is not a time zone. " + (f"Did you mean {nearest!r}?" if nearest else f"Give {_WANTED}.")
    )


@cache
def _zones() -> dict[str, str]:
    """By name in lower case. `localtime` is left out, since a run must mean the same on every computer."""
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}
