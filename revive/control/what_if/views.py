"""A what-if as a CSV file and as a picture."""

import numpy as np
from matplotlib.axes import Axes

from revive.control.what_if.replay import Trace, WhatIf
from revive.evaluation.canvas import LINEAR, LOGGED, SIMULATED, WARNING, canvas, rendered, shortened
from revive.evaluation.spreadsheet import as_cell, as_text, csv_of
from revive.logs.clock import stamp_cell
from revive.logs.logs import Logs

_MOST_PANELS = 12
_ROLES = ("state", "other", "action", "external")


def as_csv(result: WhatIf, logs: Logs) -> bytes:
    steps = len(result.outside_logs)
    columns: list[tuple[str, list[str]]] = [("row", [str(result.first + step) for step in range(steps + 1)])]
    if logs.stamps is not None and logs.period and not np.isnan(stamp := logs.stamps[result.first]):
        stamps = stamp + np.arange(steps + 1) * logs.period
        if logs.zone and logs.period > 3600:  # such rows may keep their local hour when the clocks change
            logged = logs.stamps[result.first : result.first + steps]
            stamps = np.append(logged, logged[-1] + logs.period)
        columns.append(("time", [as_text(stamp_cell(each, logs)) for each in stamps.tolist()]))
    for trace in result.traces:
        parts = {" logged": trace.logged, "": trace.simulated}
        if np.nansum(trace.high - trace.low):
            parts |= {" low": trace.low, " high": trace.high}
        if trace.planned is not None:
            parts[" planned"] = trace.planned
        columns += [
            (trace.label + end, [as_cell(each, trace.column) for each in cells]) for end, cells in parts.items()
        ]
    columns.append(("outside the logs", [*(str(int(flag)) for flag in result.outside_logs), ""]))
    return csv_of(columns)


def plot_what_if(result: WhatIf, title: str) -> bytes:
    """A PNG file. Where columns are too many, those that were set keep their place."""
    acted = [trace for trace in result.traces if trace.role == "action"][: _MOST_PANELS // 2]
    others = sorted((each for each in result.traces if each.role != "action"), key=lambda each: _ROLES.index(each.role))
    shown = sorted([*others[: _MOST_PANELS - len(acted)], *acted], key=lambda trace: _ROLES.index(trace.role))
    with canvas(10, 0.9 + 1.5 * len(shown)) as figure:
        panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        for axes, trace in zip(panels, shown, strict=True):
            _plot_trace(axes, trace, result.outside_logs)
        panels[0].set_title(shortened(title, 120))
        panels[-1].set_xlabel("step")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
        return rendered(figure, "png")


def _plot_trace(axes: Axes, trace: Trace, outside: np.ndarray) -> None:
    steps, held = np.arange(len(trace.logged)), trace.role != "state"
    style = "steps-post" if held else "default"
    axes.plot(steps, trace.logged, color=LOGGED, drawstyle=style, label="what happened")
    axes.plot(steps, trace.simulated, color=SIMULATED, drawstyle=style, label="what if")
    if trace.planned is not None:
        axes.plot(steps, trace.planned, "--", color=LINEAR, drawstyle=style, label="the first step's plan")
    band = {"color": SIMULATED, "alpha": 0.2, "linewidth": 0, "label": "90% of rollouts"}
    axes.fill_between(steps, trace.low, trace.high, step="post" if held else None, **band)  # type: ignore[arg-type]
    edges = np.flatnonzero(np.diff(outside, prepend=False, append=False)).reshape(-1, 2)
    spans = [(begin, end - begin) for begin, end in edges]
    marks = {"color": WARNING, "alpha": 0.12, "linewidth": 0, "label": "state and action never logged together"}
    axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), **marks)  # type: ignore[arg-type]
    axes.set_ylabel(shortened(trace.column.name, 20))
    if trace.column.labels:
        axes.set_yticks(range(len(trace.column.labels)), [shortened(label, 16) for label in trace.column.labels])
