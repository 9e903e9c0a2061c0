"""Tables with the same columns, as `init` has understood them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from revive.logs.first_task.guesses.zones import Offsets
from revive.logs.first_task.rules import plain
from revive.logs.tables.cells import Cells
from revive.logs.tables.quality import bad_rows
from revive.logs.tables.shapes import SplitTable
from revive.logs.tables.timed_table import TimedTable
from revive.logs.tables.times.timeline import usual_step
from revive.task import Dialect, Layout

_MOST_OFF_PERIOD = 0.1  # of the steps


@dataclass(eq=False)
class Export:
    layout: Layout
    files: list[SplitTable]
    offsets: Offsets
    empty: list[str]
    """The tags that have a time column, and no reading."""
    idle: list[str]
    """The columns of a long table that are not read."""

    @property
    def dialect(self) -> Dialect:
        return self.layout.dialect

    @property
    def name(self) -> str:
        return self.files[0].name

    @property
    def dated(self) -> bool:
        return self.files[0].dated

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for file in self.files for name in file.parts))

    @cached_property
    def tables(self) -> list[TimedTable]:
        return [table for file in self.files for table in file.tables]

    @cached_property
    def period(self) -> float | None:
        """The usual step."""
        if not self.dialect.time or not self.tables:
            return None
        step = usual_step(np.concatenate([np.append(table.seconds, np.nan) for table in self.tables]))
        return step and plain(step)

    @cached_property
    def gaps(self) -> float:
        """The share of the steps that are longer than the usual one."""
        steps = np.concatenate([table.steps(self.period or np.inf) for table in self.tables])
        return float(np.sum(steps > 1.5) / max(len(steps), 1))

    @cached_property
    def end(self) -> float:
        return float(max(seconds[-1] for file in self.files for seconds in file.stamps.values()))

    def is_even(self, period: float | None) -> bool:
        """Whether each line can be a row at this period."""
        if self.layout.resamples or period is None:
            return not self.layout.resamples
        steps = np.concatenate([table.steps(period) for table in self.tables])
        off = (steps > 0) & (steps < Layout.longest_gap + 1) & (np.abs(steps - steps.round().clip(1)) > Layout.jitter)
        keeps = all(table.keeps_to(period, Layout.jitter) for table in self.tables)
        return keeps and off.sum() <= max(3, _MOST_OFF_PERIOD * len(steps))

    def holders(self, name: str) -> list[TimedTable]:
        return [file.parts[name] for file in self.files if name in file.parts]

    def cells(self, name: str) -> tuple[Cells, np.ndarray]:
        """The column over all tables, without readings of bad quality, and its usable rows in the order of time."""
        tables = self.holders(name)
        offsets = np.cumsum([0, *(len(each.raw.lines) for each in tables)])
        cells = Cells([chunk for each in tables for chunk in each.raw.columns[name]], self.dialect)
        if quality := self.layout.quality_of(name):
            flags = [chunk for each in tables for chunk in each.raw.columns[quality]]
            cells.erase(bad_rows(flags, self.layout.good_in(quality))[0])
        return cells, np.concatenate([each.order + offset for each, offset in zip(tables, offsets, strict=False)])

    def locate(self, name: str, row: int) -> str:
        for each in self.holders(name):
            if row < len(each.raw.lines):
                break
            row -= len(each.raw.lines)
        return f"{each.name}, line {each.raw.lines[row]}"
