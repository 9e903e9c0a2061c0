"""Formats numbers, shares and lists of names for messages and tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from revive.logs.clock import steps_text
from revive.logs.findings import counted

MANY_COLUMNS = 24  # more are ranked, and only the worst are shown at once
WORST_SHOWN = 12
_LISTED = 8


def worst_first(errors: Mapping[str, float | None]) -> list[str]:
    """The columns by falling error, and then those that have none."""
    known = {name: error for name, error in errors.items() if error is not None and error == error}
    return [*sorted(known, key=known.__getitem__, reverse=True), *(name for name in errors if name not in known)]


def number(value: float | None) -> str:
    if value is None or value != value:
        return "-"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}"


def percent(share: float | None) -> str:
    if share is None or share != share:
        return "-"
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def error(rmse: float | None, is_category: bool) -> str:
    """A wrong category counts as an error of 1, so its mean square is the share that is wrong."""
    return f"{percent(rmse**2)} wrong" if is_category and rmse is not None and rmse == rmse else number(rmse)


def listed(names: Sequence[str], most: int = _LISTED) -> str:
    names = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def replaying(variables: Sequence[str]) -> str:
    return f"replaying the logged {listed(variables)}" if variables else "with no input to replay"


def runaways(clamped: Mapping[str, float], outside_logs: Mapping[str, float]) -> Iterator[str]:
    """Warnings, from each column's share of values that were clamped or that left the logged range."""
    if held := {name: share for name, share in clamped.items() if share > 0}:
        yield f"{_by_share(held)} ran away: the safety clamp held {_values(held)}, which flatters the error."
    if left := {name: share for name, share in outside_logs.items() if share > 0.01 and name not in held}:
        yield f"The simulated {_by_share(left)} left the range of the training logs in {_values(left)}."


def _by_share(shares: Mapping[str, float]) -> str:
    return listed(worst_first(shares) if len(shares) > _LISTED else list(shares))


def _values(shares: Mapping[str, float]) -> str:
    most = percent(max(shares.values()))
    return f"{most} of its values" if len(shares) == 1 else f"up to {most} of their values"


def span(steps: int, period: float | None) -> str:
    """A number of steps, with its duration if the period, in seconds, is known."""
    return counted(steps, "step") + (f" ({steps_text(steps, period)})" if period else "")


def file_labels(paths: Sequence[str]) -> dict[str, str]:
    """Each path's file name, or the whole paths if two files have the same name."""
    names = [PurePath(path).name for path in paths]
    return dict(zip(paths, names if len(set(names)) == len(names) else paths, strict=True))
