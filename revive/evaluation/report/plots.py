"""The report's plots. Each is one small picture, so that the page can reflow them."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from matplotlib.axes import Axes

from revive.evaluation.bands import band
from revive.evaluation.canvas import LINEAR, LOGGED, SIMULATED, UNCHANGED, WARNING, shortened
from revive.evaluation.figures import Figures
from revive.evaluation.metrics_log import MetricsLog
from revive.evaluation.pages import Picture, picture
from revive.evaluation.replay import Replay
from revive.evaluation.report.assessment import TRUSTED_ERROR
from revive.evaluation.report.focus import Focus
from revive.evaluation.report.responses import Response
from revive.evaluation.targets import Target, as_logged, in_raw_units, side_by_side
from revive.logs.clock import row_text

_WINDOWS, _BAND_SAMPLES, _POOLED_WINDOWS = 3, 99, 128
_TIME_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1), ("milliseconds", 1e-3))


class Plots:
    def __init__(self, replay: Replay, figures: Figures, seed: int, focus: Focus) -> None:
        self._replay, self._run = replay, figures["free_run"]
        self._steps, self._focus = self._run["horizon"], focus
        self._shown = [(column, replay.targets[column]) for column in focus.plotted]
        self._generator = torch.Generator(replay.simulator.device).manual_seed(seed % 2**63)
        self._unit, step = _time_unit(self._steps, figures["period"])
        self._times, self._line = step * np.arange(1, self._steps + 1), "-" if self._steps > 1 else "o"

    def free_runs(self) -> Iterator[Picture]:
        """Windows from early, middle and late in the logs. They are not chosen for how they look."""
        replay, starts = self._replay, self._replay.starts(_POOLED_WINDOWS, self._steps)
        starts = starts[(2 * np.arange(_WINDOWS) + 1) * len(starts) // (2 * _WINDOWS)].unique()
        rows = replay.windows(starts, self._steps)
        logged = as_logged(replay.simulator, replay.targets, rows.window)[0]
        best = in_raw_units(replay.simulator, replay.targets, replay.best(rows))
        samples = side_by_side(replay.targets, self._samples(starts, _BAND_SAMPLES))
        ends = band(replay.simulator, replay.targets, samples)
        for column, target in self._shown:
            for window, start in enumerate(starts.tolist()):
                inside = rows.window.valid[0, :, window].cpu().numpy()
                curves = [np.where(inside, each[:, window, column], np.nan) for each in (logged, best, *ends)]
                label = f"{self._unit} from {row_text(start, replay.logs)}"
                yield picture(target.name, label, partial(self._draw_run, target, curves))

    def errors(self) -> Iterator[Picture]:
        for _, target in self._shown:
            yield picture(target.name, f"{self._unit} of free running", partial(self._draw_errors, target))

    def distributions(self) -> Iterator[Picture]:
        replay, count = self._replay, min(self._run["windows"], _POOLED_WINDOWS * max(1, 32 // self._steps))
        starts = replay.starts(count, self._steps)
        windows = (replay.windows(batch, self._steps).window for batch in replay.batches(starts, self._steps))
        logged = np.concatenate([as_logged(replay.simulator, replay.targets, rows)[0] for rows in windows], 1)
        sampled = self._samples(starts, replay.simulator.members)
        for column, target in self._shown:
            if (known := ~np.isnan(logged[..., column])).any():
                pair = logged[..., column][known], sampled[..., column][known].ravel()
                yield picture(target.name, "value", partial(_draw_histograms, *pair))

    def responses(self, response: Response) -> Iterator[Picture]:
        for column in self._focus.responding(response):
            draw = partial(self._draw_response, response.change[..., column])
            yield picture(self._replay.targets[column].name, f"{self._unit} after the step", draw)

    def _samples(self, starts: torch.Tensor, count: int) -> np.ndarray:
        """Sampled replays in raw units, [T, B, count, targets]."""
        replay = self._replay
        batches = replay.batches(starts, self._steps, count)
        runs = (replay.samples(batch, self._steps, count, self._generator) for batch in batches)
        return np.concatenate([in_raw_units(replay.simulator, replay.targets, values) for values in runs], 1)

    def _draw_run(self, target: Target, curves: Sequence[np.ndarray], axes: Axes) -> None:
        logged, best, low, high = curves
        if target.is_category:
            values = target.slot.column.values
            axes.set_yticks(values, [shortened(target.show(value), 12) for value in values])
        else:
            axes.fill_between(self._times, low, high, color=SIMULATED, alpha=0.18, linewidth=0)
        gappy = "." if np.isnan(logged).mean() > 0.2 else None  # a lone reading has no line
        axes.plot(self._times, logged, self._line, color=LOGGED)
        axes.plot(self._times, logged, linestyle="", marker=gappy, markersize=3, color=LOGGED)
        axes.plot(self._times, best, self._line, color=SIMULATED)

    def _draw_errors(self, target: Target, axes: Axes) -> None:
        column = self._run["columns"][target.name]
        measure = "mae" if target.is_category else "rmse"
        curves = {
            colour: np.array([entry[key][measure] for entry in column["by_horizon"]], float)
            for key, colour in (("unchanged", UNCHANGED), ("linear", LINEAR), ("best", SIMULATED))
        }
        for colour, errors in curves.items():
            axes.plot(self._times, errors, self._line, color=colour)
        if column["size"]:
            limit = TRUSTED_ERROR * column["size"]
            axes.axhline(limit**2 if target.is_category else limit, color=WARNING, linestyle=":", linewidth=1)
        ceiling = 2 * np.nan_to_num([curves[UNCHANGED], curves[SIMULATED]]).max()  # a linear model may run away
        axes.set_ylim(0, min(axes.get_ylim()[1], ceiling) or None)

    def _draw_response(self, change: np.ndarray, axes: Axes) -> None:
        times, change = np.append(0, self._times), np.pad(change, ((0, 0), (1, 0)))
        axes.axhline(0, color=UNCHANGED, linewidth=0.8)
        axes.fill_between(times, change.min(0), change.max(0), color=SIMULATED, alpha=0.18, linewidth=0)
        axes.plot(times, change.mean(0), color=SIMULATED)


def training_curves(log: MetricsLog) -> Iterator[Picture]:
    for phase, name in log.keys():  # noqa: SIM118 (not a dict)
        if name == "held_out":
            yield picture(f"{phase}: held-out figure", "step", partial(_draw_curve, log.series(phase, name), {}))
        elif name.startswith("matcher") and name.endswith("/loss"):
            number = name.removeprefix("matcher").removesuffix("/loss")
            players = ((WARNING, "matcher"), (LINEAR, "generator"))
            pauses = {colour: log.series(phase, f"{player}{number}/paused") for colour, player in players}
            yield picture(f"matcher {number}: loss", "round", partial(_draw_curve, log.series(phase, name), pauses))


def _draw_histograms(logged: np.ndarray, sampled: np.ndarray, axes: Axes) -> None:
    low, high = min(logged.min(), sampled.min()), max(logged.max(), sampled.max())
    margin = 1e-9 * max(abs(low), abs(high)) + (0.5 if low == high else 0)  # a flat column needs bins too
    edges = np.linspace(low - margin, high + margin, 41)
    for cells, colour, filled in ((sampled, SIMULATED, True), (logged, LOGGED, False)):
        shares = np.histogram(cells, edges)[0] / len(cells)
        axes.stairs(shares, edges, color=colour, fill=filled, alpha=0.35 if filled else 1)


def _draw_curve(curve: dict[int, float], pauses: dict[str, dict[int, float]], axes: Axes) -> None:
    """Shades the gate's pauses. The height of the shading is the share of members that were paused."""
    axes.plot(list(curve), list(curve.values()), color=SIMULATED, marker="." if len(curve) < 30 else None)
    for colour, paused in pauses.items():
        if any(paused.values()):
            edges = np.append(list(paused), max(paused) + 1) - 0.5
            heights, as_shares = [*paused.values(), 0], axes.get_xaxis_transform()
            axes.fill_between(edges, heights, step="post", color=colour, alpha=0.25, linewidth=0, transform=as_shares)


def _time_unit(steps: int, period: float | None) -> tuple[str, float]:
    """A unit for the time axis, and the length of a step in it."""
    if not period:
        return "steps", 1.0
    unit, seconds = next((unit for unit in _TIME_UNITS if steps * period >= 3 * unit[1]), _TIME_UNITS[-1])
    return unit, period / seconds
