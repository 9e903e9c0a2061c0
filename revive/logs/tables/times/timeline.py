"""From stamped lines to evenly spaced rows: what is dropped, where masked rows go, and where trajectories end."""

from dataclasses import dataclass

import numpy as np

from revive.task import Layout


@dataclass(frozen=True, eq=False)
class Timeline:
    """How lines become rows. `kept` and `events` hold indices of lines, and `rows` and `ends` indices of rows."""

    kept: np.ndarray
    rows: np.ndarray
    """The row that each kept line becomes."""
    ends: np.ndarray
    ticks: np.ndarray
    """Each row's time, in periods. Masked rows are spaced evenly between their neighbours."""
    events: dict[str, np.ndarray]
    """Lines that were dropped (`duplicate_stamp`, `fragment`), or that follow a `gap`, `long_gap` or `jump`."""

    def spread(self, values: np.ndarray, blank: float | np.generic = np.nan) -> np.ndarray:
        """From a value for each line to one for each row. Masked rows get `blank`, which also sets the type."""
        by_row = np.full(len(self.ticks), blank)
        by_row[self.rows] = values[self.kept]
        return by_row

    def stamps(self, seconds: np.ndarray, period: float) -> np.ndarray:
        """Each row's time, from that of each line. The ticks count from the first line."""
        stamps = seconds[0] + self.ticks * period
        stamps[self.rows] = seconds[self.kept]
        return stamps

    def rows_from(self, lines: np.ndarray) -> list[int]:
        """The row of the first kept line from each of these on, or else the number of rows."""
        return np.append(self.rows, len(self.ticks))[np.searchsorted(self.kept, lines)].tolist()


def lay_out(ticks: np.ndarray, segment: np.ndarray, layout: Layout) -> Timeline:
    """`ticks` is each line's time in periods. A trajectory never spans two values of `segment`."""
    lines = np.arange(len(ticks))
    duplicate = repeated(ticks, layout.jitter, segment)
    kept = lines[~duplicate]
    # Fragments, such as one wrong stamp, are dropped first. Their neighbours may then be only a short gap apart.
    begins = np.flatnonzero(_steps(ticks[kept], segment[kept], layout) == 0)
    lengths = np.diff(begins, append=len(kept))
    fragment = np.repeat(lengths < layout.shortest, lengths)
    events = {"duplicate_stamp": lines[duplicate], "fragment": kept[fragment]}
    kept = kept[~fragment]
    ticks, segment = ticks[kept], segment[kept]
    if not len(kept):
        return Timeline(kept, kept, kept, ticks, events)
    steps = _steps(ticks, segment, layout)
    rows = np.cumsum(np.maximum(steps, 1)) - 1
    after = np.flatnonzero(steps == 0)[1:]
    unplanned = after[segment[after] == segment[after - 1]]
    is_long = ticks[unplanned] - ticks[unplanned - 1] > layout.longest_gap + 1
    events |= {"gap": kept[steps > 1], "long_gap": kept[unplanned[is_long]], "jump": kept[unplanned[~is_long]]}
    every = ticks if len(rows) > rows[-1] else np.interp(np.arange(rows[-1] + 1), rows, ticks)
    return Timeline(kept, rows, np.append(rows[after], rows[-1] + 1), every, events)


def repeated(ticks: np.ndarray, jitter: float, segment: np.ndarray | None = None) -> np.ndarray:
    """Every line that shares its stamp with a neighbour, since nothing says which of them is right."""
    same = np.abs(np.diff(ticks)) <= jitter
    same &= True if segment is None else np.diff(segment) == 0
    return np.append(same, False) | np.append(False, same)


def _steps(ticks: np.ndarray, segment: np.ndarray, layout: Layout) -> np.ndarray:
    """Whole periods since the line before, or 0 where a trajectory begins."""
    passed = np.diff(ticks, prepend=ticks[:1])
    whole = np.rint(passed)
    follows = (np.abs(passed - whole) <= layout.jitter) & (whole >= 1) & (whole <= layout.longest_gap + 1)
    return np.where(follows & (np.diff(segment, prepend=segment[:1]) == 0), whole, 0).astype(np.int64)


def usual_step(seconds: np.ndarray) -> float | None:
    """The mean of the steps that are near the median one, so that neither gaps nor jitter move it."""
    steps = np.diff(seconds)
    steps = steps[steps > 0]
    if not len(steps):
        return None
    median = np.quantile(steps, 0.5, method="lower")
    return float(steps[np.abs(steps / median - 1) < 0.6].mean())


def why_repeated(seconds: np.ndarray, dated: bool) -> str:
    """For a message on stamps of which many repeat."""
    distinct, steps = np.unique(seconds), np.diff(seconds)
    one_row = "Export one row for each stamp, or name the column that tells machines or batches apart as `episode`"
    if (steps < 0).sum() > len(steps) / 10 or len(distinct) > 0.9 * len(seconds):
        return f"many stamps repeat or go back. Sort the rows by time. {one_row}"
    unit = np.median(np.diff(distinct)) if len(distinct) > 1 else 60
    lost = {1: "fractions of a second", 60: "seconds", 3600: "minutes", 86_400: "the time of day"}.get(unit)
    if not (dated and lost) or (distinct % min(unit, 60)).any():
        return f"many stamps repeat. {one_row}"
    return (
        f"about {len(seconds) / len(distinct):.0f} rows share each stamp, so it seems that the stamps lack {lost}. "
        f"A spreadsheet drops what it does not show when it saves a CSV file. Export again with {lost}"
    )
