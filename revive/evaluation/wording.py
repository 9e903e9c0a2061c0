"""Figures as people read them."""

from collections.abc import Sequence
from pathlib import PurePath

from revive.data.clock import steps_text
from revive.data.findings import counted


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


def listed(names: Sequence[str], most: int = 8) -> str:
    names = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def replaying(variables: Sequence[str]) -> str:
    return f"replaying the logged {listed(variables)}" if variables else "with no input to replay"


def runaway(name: str, clamped: float, outside_logs: float) -> str | None:
    """So that a clamped run cannot pass for an accurate one."""
    if clamped:
        return f"{name} ran away: the safety clamp held {percent(clamped)} of its values, which flatters its error."
    if outside_logs > 0.01:
        return (
            f"The simulated {name} left the range of the training logs in {percent(outside_logs)} of its values, "
            "where the simulator extrapolates."
        )
    return None


def span(steps: int, period: float | None) -> str:
    """A number of steps, with its duration if the period, in seconds, is known."""
    return counted(steps, "step") + (f" ({steps_text(steps, period)})" if period else "")


def file_labels(paths: Sequence[str]) -> dict[str, str]:
    """Without their folders, unless two would then look alike."""
    names = [PurePath(path).name for path in paths]
    return dict(zip(paths, names if len(set(names)) == len(names) else paths, strict=True))
