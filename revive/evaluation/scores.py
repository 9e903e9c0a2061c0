"""The errors of replays and of single steps, accumulated by step and by file."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from revive.dataset import Rows
from revive.evaluation.bands import ROUNDING, SAMPLES, band
from revive.evaluation.baselines import unchanged
from revive.evaluation.replay import Replay
from revive.evaluation.targets import (
    Target,
    absolute_errors,
    as_logged,
    differences,
    in_raw_units,
    range_flags,
    side_by_side,
    targets_of,
)
from revive.model import Simulator

Arrays = dict[str, np.ndarray]


class Accumulator:
    """Sums of named figures for each group and column. A NaN is left out."""

    def __init__(self, groups: int, columns: int) -> None:
        self.groups, self._columns = groups, columns
        self.sums: dict[str, np.ndarray] = {}
        self.counts: dict[str, np.ndarray] = {}

    def add(self, group: np.ndarray, figures: Mapping[str, np.ndarray]) -> None:
        """`group` is [...], and each figure [..., columns]."""
        bins = (group[..., None] * self._columns + np.arange(self._columns)).ravel()
        for name, cells in figures.items():
            known = ~np.isnan(cells).ravel()
            for totals, weights in ((self.sums, cells.ravel()[known]), (self.counts, None)):
                added = np.bincount(bins[known], weights, self.groups * self._columns).reshape(self.groups, -1)
                totals[name] = totals.get(name, 0) + added

    def means(self, column: int, groups: int | slice = slice(None)) -> dict[str, float | None]:
        """The mean of each figure over these groups, or None if they have no cell."""
        counts = {name: self.cells(name, column, groups) for name in self.sums}
        return {name: float(self.sums[name][groups, column].sum() / n) if n else None for name, n in counts.items()}

    def cells(self, name: str, column: int, groups: int | slice = slice(None)) -> int:
        return int(self.counts[name][groups, column].sum())


class Scores:
    def __init__(self, replay: Replay, targets: Sequence[Target], windows: int, steps: int) -> None:
        self.targets, self.windows = targets, windows
        self.by_step = Accumulator(steps, len(targets))
        self.by_file = Accumulator(len(replay.logs.sources), len(targets))

    def add(self, files: np.ndarray, logged: np.ndarray, figures: Arrays) -> None:
        """Only the cells that were logged count. Figures are [T, B, columns]."""
        masked = {name: np.where(np.isnan(logged), np.nan, cells) for name, cells in figures.items()}
        self.by_step.add(np.indices(files.shape)[0], masked)
        self.by_file.add(files, masked)


def score_replays(replay: Replay, starts: Tensor, steps: int, generator: Generator) -> Scores:
    simulator, targets = replay.simulator, replay.targets
    scores = Scores(replay, targets, len(starts), steps)
    for batch in replay.batches(starts, steps, SAMPLES):
        rows = replay.windows(batch, steps)
        one = rows.map(lambda tensor: tensor[:1])
        logged = as_logged(simulator, targets, one.window)[0]
        best, samples = replay.best(rows), replay.samples(batch, steps, SAMPLES, generator)
        predictions = {
            "best": in_raw_units(simulator, targets, best),
            "unchanged": in_raw_units(simulator, targets, unchanged(simulator, replay.predicted, one))[0],
            "linear": in_raw_units(simulator, targets, replay.linear_model.free_run(one))[0],
        }
        figures = _errors(targets, predictions, logged)
        figures |= _sample_errors(simulator, targets, in_raw_units(simulator, targets, samples), logged)
        # Each sample follows one member, so a member that runs away shows here even if the mean of all hides it.
        clamped, outside_logs = range_flags(simulator, targets, best)
        figures["clamped"] = np.maximum(range_flags(simulator, targets, samples)[0].mean(2), clamped)
        scores.add(replay.files_at(batch, steps), logged, figures | {"outside_logs": outside_logs})
    return scores


def score_single_steps(replay: Replay, starts: Tensor) -> Scores:
    """Also scores the learned actions, each predicted from its logged inputs."""
    simulator, names = replay.simulator, (*replay.predicted, *replay.replayed)
    targets = targets_of(simulator, names)
    scores = Scores(replay, targets, len(starts), 1)
    for batch in replay.batches(starts, 1):
        rows = simulator.fill(replay.windows(batch, 1), simulator.hidden)
        logged = as_logged(simulator, targets, rows.window)[0]
        actions = {
            name: simulator.scaling[name].mean(simulator.networks[name].teacher_forced(rows).agreed)
            for name in replay.replayed
        }
        predictions = {
            "best": in_raw_units(simulator, targets, replay.best(rows) | actions),
            "unchanged": in_raw_units(simulator, targets, unchanged(simulator, names, rows))[0],
        }
        discrete = [target.slot.column.kind != "continuous" for target in targets]
        figures = _errors(targets, predictions, logged) | {
            "accuracy": np.where(discrete, predictions["best"] == logged, np.nan),
            "nll": np.where(discrete, _nll(simulator, targets, rows), np.nan),
        }
        scores.add(replay.files_at(batch, 1), logged, figures)
    return scores


def _errors(targets: Sequence[Target], predictions: Arrays, logged: np.ndarray) -> Arrays:
    figures: Arrays = {}
    for name, prediction in predictions.items():
        error = absolute_errors(targets, prediction, logged)
        figures |= {f"{name}/mse": error**2, f"{name}/mae": error}
    return figures


def _sample_errors(simulator: Simulator, targets: Sequence[Target], samples: np.ndarray, logged: np.ndarray) -> Arrays:
    """`samples` is [T, B, SAMPLES, columns]. A category has no order, and so no band."""
    error = absolute_errors(targets, samples, logged[:, :, None])
    slack = ROUNDING * np.array([target.slot.half_range for target in targets])
    samples = side_by_side(targets, samples)
    middle = samples.mean(2)
    logged = np.where(
        [each.slot.column.wraps for each in targets], middle + differences(targets, logged, middle), logged
    )
    low, high = band(simulator, targets, samples)
    inside = (low - slack <= logged) & (logged <= high + slack)
    coverage = np.where([target.is_category for target in targets], np.nan, inside)
    return {"sampled/mse": (error**2).mean(2), "sampled/mae": error.mean(2), "coverage": coverage}


def _nll(simulator: Simulator, targets: Sequence[Target], rows: Rows) -> np.ndarray:
    """[1, B, columns]. The NLL of the logged value under the members' mixture. NaN for a node without a likelihood."""
    nll = np.full((1, rows.batch, len(targets)), np.nan)
    for name in {target.variable for target in targets} & set(simulator.likelihood_nodes):
        log_prob = simulator.networks[name].teacher_forced(rows).distribution.column_log_prob(rows.window.values[name])
        mixed = torch.logsumexp(log_prob, 0).cpu().numpy() - np.log(simulator.members)
        for column, target in enumerate(targets):
            if target.variable == name:
                nll[..., column] = -mixed[..., simulator.scaling[name].slots.index(target.slot)]
    return nll
