"""The 90% band of sampled replays, and its calibration on held-out runs by split conformal prediction.

Sampled runs hold the plant's noise and the members' disagreement, but not the errors that all members share, which add
up along a run. The score is that of conformalised quantile regression (Romano et al. 2019), as a ratio.
"""

from collections.abc import Sequence

import numpy as np
import torch

from revive.dataset import Rows, Split
from revive.evaluation.targets import (
    Target,
    as_logged,
    differences,
    in_raw_units,
    replayed_and_predicted,
    side_by_side,
    targets_of,
)
from revive.model import Bands, Ensemble, Simulator, pick_point

SAMPLES = 19  # a 20th draw from the same distribution lies between the least and the greatest 18 times in 20: 90%
ROUNDING = 1e-6  # normalised
_LEVEL = 0.9
_LONGEST = 5  # times `selection.horizon`
_STAGES = 64, 8, 1  # what the longest horizon is divided by; shorter runs are more in number
_WINDOWS, _MOST_WINDOWS = 96, 768
_MOST_CELLS, _MOST_TRAJECTORIES = 4_000_000, 4096  # in one rollout
_LEAST_CELLS = 30
_MOST_FACTOR = 10.0


def band(simulator: Simulator, targets: Sequence[Target], samples: np.ndarray) -> np.ndarray:
    """The calibrated ends, [2, T, B, targets], from `samples`, [T, B, count, targets]."""
    quantiles = np.quantile(samples, [0.5, 0.05, 0.95], axis=2, method="weibull")  # which a new draw keeps to
    middle, ends, bands = quantiles[0], quantiles[1:], simulator.structure.bands
    columns = [
        bands.widened(each.variable, each.slot, middle[..., at], ends[..., at]) for at, each in enumerate(targets)
    ]
    return np.stack(columns, -1)


@torch.no_grad()
def calibrate_bands(simulator: Simulator, held_out: Split) -> Bands:
    """No band is narrowed, since held-out rows are more like the training rows than later logs will be."""
    targets = targets_of(simulator, replayed_and_predicted(simulator)[1])
    longest, found, covered = _LONGEST * simulator.settings.selection.horizon, {}, 0
    for steps in sorted({-(-longest // stage) for stage in _STAGES}):
        scores = _scores(simulator, held_out, targets, steps, min(_MOST_WINDOWS, _WINDOWS * longest // steps))
        while covered < len(scores):
            first, covered = covered, min(len(scores), covered + max(1, covered // 2))
            # Windows overlap, so only this many count as independent in the correction for a finite sample.
            runs = held_out.allowed.sum() / covered
            found[(first + 1 + covered) // 2] = [_factor(cells, runs) for cells in scores[first:covered].T]
        if len(scores) < steps:
            break
    factors: dict[str, list[tuple[float, ...]]] = {}
    for target, column in zip(targets, np.array(list(found.values())).T, strict=True):
        known = np.isfinite(column) & (target.slot.column.kind == "continuous")
        filled = (
            np.interp(list(found), np.array(list(found))[known], column[known]) if known.any() else [1.0] * len(found)
        )
        factors.setdefault(target.variable, []).append(tuple(np.round(filled, 3).tolist()))
    return Bands(horizons=tuple(found), factors={name: tuple(columns) for name, columns in factors.items()})


def _factor(scores: np.ndarray, runs: float) -> float:
    known, level = scores[~np.isnan(scores)], min(1.0, _LEVEL * (runs + 1) / runs)
    return float(np.quantile(known, level).clip(1, _MOST_FACTOR)) if len(known) >= _LEAST_CELLS else np.nan


def _scores(simulator: Simulator, held_out: Split, targets: Sequence[Target], steps: int, count: int) -> np.ndarray:
    """[T, windows, targets]. The factor by which the band would just hold each cell. T is what the folds allow."""
    members = simulator.members
    starts = held_out.evenly_spaced(-(-count // members), steps, rollout=True)
    cells = (simulator.past + steps) * sum(scale.width for scale in simulator.scaling.values())
    batches = starts.split(max(1, min(_MOST_CELLS // cells, _MOST_TRAJECTORIES) // (SAMPLES * members)), 1)
    steps = max(int(held_out.windows(batch, steps).valid.sum(1).max()) for batch in batches)
    generator = torch.Generator(simulator.device).manual_seed(0)
    windows = (held_out.windows(batch, steps, simulator.past, any_history=True) for batch in batches)
    return np.concatenate([_scores_of(simulator, targets, rows, generator) for rows in windows], 1)


def _scores_of(simulator: Simulator, targets: Sequence[Target], own: Rows, generator: torch.Generator) -> np.ndarray:
    """All members draw the band, and the others have learned from these rows. So the error is the owner's alone."""
    members, replayed = simulator.members, replayed_and_predicted(simulator)[0]
    rows = own.map(lambda tensor: torch.cat(tensor.unbind(), 1).expand(members, *[-1] * (tensor.ndim - 1)))
    means = in_raw_units(simulator, targets, simulator.free_run(rows, pick_point, replayed)).transpose(1, 2, 0, 3)
    means, places = side_by_side(targets, means), np.arange(rows.batch)
    lean = means[:, places, places // own.batch] - means.mean(2)
    repeated = rows.map(lambda tensor: tensor.repeat_interleave(SAMPLES, 2))
    given = {name: repeated.window.held(name) for name in (*replayed, *simulator.task.externals)}
    drawn = in_raw_units(simulator, targets, Ensemble(simulator).sample(repeated, given, rows.steps, generator))
    samples = side_by_side(targets, drawn.reshape(rows.steps, rows.batch, SAMPLES, -1))
    middle, slack = np.median(samples, 2), ROUNDING * np.array([target.slot.half_range for target in targets])
    miss = differences(targets, as_logged(simulator, targets, rows.window)[0], middle + lean)
    return np.abs(miss) / (np.where(miss > 0, samples.max(2) - middle, middle - samples.min(2)) + slack)
