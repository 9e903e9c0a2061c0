"""The result of an evaluation, as plain data. Its keys are public: docs/evaluation.md lists them."""

import math
from typing import Any

import numpy as np
import torch
from loguru import logger

from revive.errors import ReviveError
from revive.evaluation.bands import SAMPLES
from revive.evaluation.overlap import seen_in_training
from revive.evaluation.replay import Replay
from revive.evaluation.scores import Accumulator, Scores, score_replays, score_single_steps
from revive.logs.clock import to_steps
from revive.model import failure_rates

FORMAT = 1
Figures = dict[str, Any]

_REPLAYED_STEPS = 25_600  # over all windows, by default
_FEWEST_WINDOWS, _MOST_WINDOWS = 16, 4096
_SINGLE_STEPS = 8192
_PROBED_ROWS = 1024


@torch.no_grad()
def measure(replay: Replay, horizon: int | str | None, windows: int | None, seed: int) -> Figures:
    simulator, period = replay.simulator, replay.simulator.task.period or replay.logs.period
    steps = _steps(replay, to_steps(horizon, period, "The horizon") if isinstance(horizon, str) else horizon)
    count = _whole("windows", windows) or int(np.clip(_REPLAYED_STEPS // steps, _FEWEST_WINDOWS, _MOST_WINDOWS))
    generator = torch.Generator(simulator.device).manual_seed(seed % 2**63)
    replays = score_replays(replay, replay.starts(count, steps), steps, generator)
    single = score_single_steps(replay, replay.starts(_SINGLE_STEPS, 1))
    effects = failure_rates(simulator, replay.windows(replay.starts(_PROBED_ROWS, 1), 1))
    simulator.raise_faults()
    logged = replay.logs.logged
    files = zip(replay.logs.sources, seen_in_training(replay), strict=True)
    return {
        "format": FORMAT,
        "period": period,
        "files": {
            file.name: {"rows": int(logged[file.begin : file.end].sum()), "seen_in_training": seen}
            for file, seen in files
        },
        "free_run": {
            "horizon": steps,
            "windows": replays.windows,
            "samples": SAMPLES,
            "replayed": list(replay.inputs),
            "columns": _columns(replay, replays, by_horizon=True),
        },
        "one_step": {"horizon": 1, "windows": single.windows, "columns": _columns(replay, single, by_horizon=False)},
        "effects": effects,
    }


def _steps(replay: Replay, horizon: int | None) -> int:
    longest = int((replay.logs.ends - replay.logs.begins).max())
    asked = _whole("horizon", horizon)
    if asked and asked > longest:
        logger.warning(f"The horizon is cut from {asked:,} steps to {longest:,}, the length of the longest trajectory.")
    return min(asked or replay.simulator.settings.selection.horizon, longest)


def _whole(name: str, value: int | None) -> int | None:
    if value is not None and (not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1):
        raise ReviveError(f"The {name} must be a whole number, at least 1, but got {value!r}.")
    return value and int(value)


def _columns(replay: Replay, scores: Scores, by_horizon: bool) -> Figures:
    columns, files = {}, [source.name for source in replay.logs.sources]
    for column, target in enumerate(scores.targets):
        size = replay.size(target)
        figures: Figures = {"node": target.variable, "kind": target.slot.column.kind, "size": size}
        figures |= _entry(scores.by_step, column, slice(None), size)
        if by_horizon:
            steps = range(scores.by_step.groups)
            figures["by_horizon"] = [{"step": at + 1} | _entry(scores.by_step, column, at, size) for at in steps]
        figures["by_file"] = {name: _entry(scores.by_file, column, at, size) for at, name in enumerate(files)}
        columns[target.name] = figures
    return columns


def _entry(accumulator: Accumulator, column: int, groups: int | slice, size: float | None) -> Figures:
    means = {name: _finite(mean) for name, mean in accumulator.means(column, groups).items()}
    entry: Figures = {"cells": accumulator.cells("best/mse", column, groups)}
    for key in ("best", "sampled", "unchanged", "linear"):
        if f"{key}/mse" in means:
            mse, mae = means.pop(f"{key}/mse"), means.pop(f"{key}/mae")
            rmse = None if mse is None else math.sqrt(mse)
            relative = rmse / size if size and rmse is not None else None
            entry[key] = {"mse": mse, "rmse": rmse, "mae": mae, "relative": relative}
    if "nll" in means:
        nll = means.pop("nll")
        means["perplexity"] = None if nll is None else math.exp(min(nll, 700))
    return entry | means


def _finite(figure: float | None) -> float | None:
    """None in place of infinity or NaN, which JSON lacks."""
    return figure if figure is not None and math.isfinite(figure) else None
