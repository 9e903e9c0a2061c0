"""The test of the forms of one node's noise: short sampled runs, with all other logged nodes taken from the log.

The energy score is the CRPS averaged over all directions (Gneiting and Raftery 2007), and most directions see neither
a column's shape nor a narrow gap between columns. So this takes each column, and each principal axis of the errors.
"""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor

from revive.dataset import Rows, Scale, Split
from revive.learn.structure.held_out_runs import Errors, HeldOutRuns
from revive.model import HeadPrediction, Pick, Prediction, Simulator, State, pick_point
from revive.task import Settings

_HORIZONS = 1, 4  # later on, the errors of the mean hide the form of the noise
_WINDOWS, _DRAWS = 1600, 16
_MOST_CELLS = 400_000  # windows times their rows and columns


class NoiseTest:
    def __init__(self, name: str, held_out: Split, scaling: Mapping[str, Scale], settings: Settings) -> None:
        task, observed = held_out.table.task, held_out.table.observed
        self._name, self._scale = name, scaling[name]
        self._given = [*task.externals, *(each for each in task.networks if each in observed and each != name)]
        self._columns = sum(slot.column.kind == "continuous" for slot in self._scale.slots)
        windows = min(_WINDOWS, _MOST_CELLS // (_HORIZONS[-1] * self._columns))
        self._runs = HeldOutRuns(held_out, _HORIZONS, windows // held_out.members, settings.model.history)

    @torch.no_grad()
    def __call__(self, simulator: Simulator) -> Errors:
        rows = self._runs.rows(max(node.past for name, node in simulator.networks.items() if name not in self._given))
        state, known = simulator.begin(rows), rows.window.known[self._name][..., -self._columns :]
        same_noise = torch.Generator(simulator.device).manual_seed(0)

        def sampling(name: str, prediction: Prediction) -> Tensor:
            return cast(HeadPrediction, prediction).coupled.rsample(same_noise)

        misses = torch.stack([self._miss(simulator, rows, state, sampling) for _ in range(_DRAWS)]) * known
        if self._columns > 1:
            axes = _principal_axes(self._miss(simulator, rows, state, pick_point)[:, 0] * known[:, 0])
            misses = torch.cat([misses, misses @ axes], -1)
            known = torch.cat([known, known.any(-1, keepdim=True).expand_as(known)], -1)
        return self._runs.errors(crps(misses), known, power=1)

    def _miss(self, simulator: Simulator, rows: Rows, state: State, pick: Pick) -> Tensor:
        window = rows.window
        run = simulator.rollout(state, {name: window.held(name) for name in self._given}, rows.steps, pick)
        return self._scale.difference(run[self._name], window.values[self._name])[..., -self._columns :]


def crps(misses: Tensor) -> Tensor:
    """Without bias, from draws less the logged value along the first axis (Ferro 2014)."""
    count = len(misses)
    ranks = (2 * torch.arange(count, device=misses.device) + 1 - count) / (count * (count - 1))
    return misses.abs().mean(0) - misses.movedim(0, -1).sort(-1).values @ ranks


def _principal_axes(errors: Tensor) -> Tensor:
    """[W, W], of errors, [M, B, W], that are first brought to one size. So a column's unit does not matter."""
    rows = errors.flatten(0, 1).nan_to_num(0.0).double()
    size = rows.square().mean(0).sqrt().clamp(min=1e-9)
    axes = torch.linalg.eigh((rows / size).T @ (rows / size)).eigenvectors / size[:, None]
    return (axes / axes.norm(dim=0)).float()
