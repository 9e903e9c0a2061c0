"""Lengths of time as text, such as `90s` or `1h30min`.

`pandas.Timedelta` does not serve: it refuses `.5h`, `5 mins` and `1e-3s`, and reads `1,5h` as 15 hours.
"""

import math
import re

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86_400.0),
}
_PART = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,15})?(?:e-[0-9]{1,2})?|\.[0-9]{1,15})\s*([a-z]+)\s*")


def parse_duration(text: str) -> float | None:
    """Seconds, or None if the text is not a duration. Every number needs its unit."""
    text = text.lower()
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """Text that `parse_duration` reads back."""
    if 0 < seconds < 1:
        unit = "ms" if seconds >= 1e-5 else "us" if seconds >= 1e-6 else "ns"
        return f"{seconds / _SECONDS[unit]:.6g}{unit}"
    rest, parts = round(seconds, 4), []
    for unit in ("d", "h", "min"):
        count, rest = divmod(rest, _SECONDS[unit])
        parts += [f"{count:.0f}{unit}"] if count else []
    return " ".join([*parts, f"{rest:.6g}s"] if rest or not parts else parts)


def duration_steps(text: str, period: float | None, round_up: bool = False) -> int:
    """A duration as steps of `period` seconds. The `ValueError` says what is wrong, as in "'6x' is <error>."."""
    seconds = parse_duration(text)
    if seconds is None:
        raise ValueError("neither a number of steps nor a duration such as 90s, 15min or 6h")
    if period is None:
        raise ValueError(
            "a duration, but the sampling period is not known. Give a number of steps, "
            "or add `period` to the task file's `data` section"
        )
    if round_up:
        return math.ceil(seconds / period * (1 - 1e-5))  # a period such as 333.333ms is itself rounded
    steps = round(seconds / period)
    if abs(seconds / period - steps) > 0.01 * steps:
        below = max(1, int(seconds / period))
        raise ValueError(
            f"not a whole number of steps of {format_duration(period)}. "
            f"Give {format_duration(below * period)!r} or {format_duration((below + 1) * period)!r}"
        )
    return steps
