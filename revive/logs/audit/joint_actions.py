"""Actions that move together, so that the logs cannot tell their effects apart."""

from collections.abc import Iterator, Sequence

import numpy as np

from revive.logs.audit import relations
from revive.logs.cell_checks import ColumnPlace
from revive.logs.findings import Finding, quoted

_TOGETHER_R2 = 0.9  # from there on, the variance of each estimated effect is ten times as large
_LEAST_SHARE = 0.05  # of the rows, for both on and off
_OFF = 0.01  # of the range


def joint_actions(places: Sequence[ColumnPlace], table: np.ndarray) -> Iterator[tuple[Finding, list[int]]]:
    """A warning for each group, with the group's positions. `table` holds a sample of the actions, [N, A]."""
    linear, switching = relations.correlations(table), relations.correlations(_on(table))
    free = list(range(len(places)))
    for first in range(len(places)):
        later = [at for at in free if at > first] if first in free else []
        if group := [at for at in later if max(linear[first, at] ** 2, switching[first, at] ** 2) > _TOGETHER_R2]:
            weakest = min(linear[first, group], key=abs)
            others = quoted([places[at].column.name for at in group])
            if weakest**2 > _TOGETHER_R2:
                how = f"moves together with {others} (correlation {weakest:.3f})"
            elif (switching[first, group] < 0).all():
                how = f"is on just when {others} {'is' if len(group) == 1 else 'are'} off"
            else:
                how = f"is switched on and off together with {others}"
            yield _warning(places[first], how), [first, *group]
            free = [at for at in free if at not in group]
    for last in free[::-1]:
        rest = [at for at in free if at != last]
        share, chosen = relations.best_mix(table[:, last], table[:, rest])
        if share > relations.DETERMINED_R2:
            group = [rest[at] for at in sorted(chosen)]
            others = quoted([places[at].column.name for at in group])
            yield _warning(places[last], f"is a mix of {others}, to {share:.1%} of its variance"), [last, *group]
            free.remove(last)


def _on(table: np.ndarray) -> np.ndarray:
    """1 where an action is above the bottom of its range, and 0 where it rests there. Blank if it hardly does both."""
    low, high = np.fmin.reduce(table, 0), np.fmax.reduce(table, 0)
    on = np.where(np.isnan(table), np.nan, table > low + _OFF * (high - low))
    share = np.nansum(on, 0) / np.maximum(np.isfinite(on).sum(0), 1)
    return np.where(np.minimum(share, 1 - share) >= _LEAST_SHARE, on, np.nan)


def _warning(place: ColumnPlace, how: str) -> Finding:
    return place.finding(
        "joint_actions",
        "warning",
        f"{how}. Their effects cannot be told apart, so a what-if or a policy that moves only one is a guess. Log some "
        "changes of each alone or, if they are always set together, leave one out and let the rest stand for it.",
    )
