"""The table and plot at the end of training: each member's free runs on its held-out rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from revive.dataset import Rows, Split
from revive.evaluation import wording
from revive.evaluation.baselines import unchanged
from revive.evaluation.canvas import LOGGED, SIMULATED, canvas, save_png, shortened
from revive.evaluation.targets import (
    Target,
    absolute_errors,
    as_logged,
    in_raw_units,
    range_flags,
    replayed_and_predicted,
    targets_of,
)
from revive.model import Simulator, pick_point

_MOST_STEPS = 1000
_MOST_WINDOWS = 256
_MOST_CELLS = 4_000_000
_PLOTTED_COLUMNS, _PLOTTED_WINDOWS = 8, 3


@torch.no_grad()
def summarise(simulator: Simulator, held_out: Split, folder: Path) -> RenderableType:
    """Returns the table of errors, and writes `free_run.png` into the folder."""
    replayed, names = replayed_and_predicted(simulator)
    rows = _windows(simulator, held_out)
    targets, values = targets_of(simulator, names), simulator.free_run(rows, pick_point, replayed)
    simulator.raise_faults()
    logged, simulated = as_logged(simulator, targets, rows.window), in_raw_units(simulator, targets, values)
    constant = in_raw_units(simulator, targets, unchanged(simulator, names, rows))
    errors = [np.sqrt(_mean(absolute_errors(targets, each, logged) ** 2, logged)) for each in (simulated, constant)]
    table = Table("column", Column("simulator", justify="right"), Column("nothing changes", justify="right"))
    columns, shown, which = [target.name for target in targets], list(range(len(targets))), ""
    if len(targets) > wording.MANY_COLUMNS:
        ratios = errors[0] / np.where(errors[1] > 0, errors[1], np.nan)
        ranked = wording.worst_first(dict(zip(columns, ratios, strict=True)))
        shown = [columns.index(name) for name in ranked[: wording.WORST_SHOWN]]
        which = (
            f" {np.sum(ratios < 1):,} of {len(targets):,} columns beat “nothing changes”. These do worst against it."
        )
    for at in shown:
        table.add_row(Text(columns[at]), *(wording.error(each[at], targets[at].is_category) for each in errors))
    flags = range_flags(simulator, targets, values)
    shares = [dict(zip(columns, _mean(each, logged), strict=True)) for each in flags]
    span = wording.span(rows.steps, simulator.task.period)
    kind = f"Free-running error over {span}" if rows.steps > 1 else "One-step error"
    heading = f"{kind}, {wording.replaying([*replayed, *simulator.task.externals])}"
    _plot(folder / "free_run.png", [targets[at] for at in shown], logged[..., shown], simulated[..., shown])
    return Group(
        Text(heading, style="bold"),
        Text(f"Root mean square in each column's own units. Each member runs on its own held-out rows.{which}"),
        table,
        *(Text(note, style="yellow") for note in wording.runaways(*shares)),
        Text(f"Simulated against logged: {folder / 'free_run.png'}"),
    )


def _windows(simulator: Simulator, held_out: Split) -> Rows:
    """Held-out windows of `selection.horizon` steps, or as long as the held-out rows allow."""
    steps, past = min(simulator.settings.selection.horizon, _MOST_STEPS), max(simulator.past, 1)
    cells = simulator.members * (past + steps) * sum(scale.width for scale in simulator.scaling.values())
    starts = held_out.evenly_spaced(int(np.clip(_MOST_CELLS // cells, 1, _MOST_WINDOWS)), steps, rollout=True)
    rows = held_out.windows(starts, steps, past, any_history=True)
    return held_out.windows(starts, int(rows.window.valid.sum(1).max()), past, any_history=True)


def _mean(cells: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Each column's mean over the cells that were logged."""
    known = ~np.isnan(logged)
    with np.errstate(invalid="ignore"):
        return np.where(known, cells, 0).sum((0, 1, 2)) / known.sum((0, 1, 2))


def _plot(path: Path, targets: Sequence[Target], logged: np.ndarray, simulated: np.ndarray) -> None:
    """An early, a middle and a late window, from the members in turn. One-step windows share a single panel."""
    members, steps, windows, _ = logged.shape
    shown, across = targets[:_PLOTTED_COLUMNS], min(_PLOTTED_WINDOWS, windows) if steps > 1 else 1
    simulated = np.where(np.isnan(logged).all(-1, keepdims=True), np.nan, simulated)
    with canvas(10, 0.7 + 1.7 * len(shown)) as figure:
        panels = figure.subplots(len(shown), across, sharex=True, sharey="row", squeeze=False)
        for (column, place), axes in np.ndenumerate(panels):
            cells = np.s_[place % members, :, (2 * place + 1) * windows // (2 * across), column]
            for values, colour, label in ((logged, LOGGED, "logged"), (simulated, SIMULATED, "simulated")):
                line = values[cells] if steps > 1 else values[0, 0, :, column]
                axes.plot(np.arange(1, len(line) + 1), line, "-" if steps > 1 else ".", color=colour, label=label)
            axes.set_title("" if place else shortened(shown[column].name))
        figure.supxlabel("steps of free running, on held-out rows" if steps > 1 else "held-out rows", size="medium")
        figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
        save_png(figure, path)
