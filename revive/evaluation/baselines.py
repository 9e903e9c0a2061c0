"""What a simulator has to beat: "nothing changes" and a linear model."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from revive.dataset import Rows, Split, Values, from_plane, to_plane
from revive.evaluation.targets import replayed_and_predicted
from revive.model import Simulator

LAGS = 3
_FITTED_ROWS = 20_000
_RIDGE = 1e-9  # for each row; just enough to make collinear columns solvable


def unchanged(simulator: Simulator, names: Sequence[str], rows: Rows) -> Values:
    """Persistence: a state keeps its first value, and another node its value in the row before, or else its mean."""
    window, kept = rows.window, {}
    for name in names:
        if (state := simulator.task.base(name)) != name:
            first = window.values[state][:, :1]
        else:
            known, before = rows.known[name], slice(rows.past - 1, rows.past)
            mean = rows.values[name].sum((1, 2), keepdim=True) / known.sum((1, 2), keepdim=True).clamp(min=1)
            if count := simulator.scaling[name].wrapping:
                vectors = to_plane(rows.values[name][..., -count:]) * known[..., -count:].tile(2)
                mean[..., -count:] = from_plane(vectors.sum((1, 2), keepdim=True))
            first = torch.where(known[:, before], rows.values[name][:, before], mean)
        kept[name] = first.expand_as(window.values[name])
    return kept


class LinearModel:
    """An ARX model (Ljung 1999): least squares on the states and inputs of a row and of the `LAGS` rows before it.

    It reads an angle as its sine, its cosine and its turn from row to row. It predicts the turn of one that is a state,
    and the sine and cosine of any other.
    """

    def __init__(self, simulator: Simulator, training: Split) -> None:
        self._simulator, task = simulator, simulator.task
        replayed, self._outputs = replayed_and_predicted(simulator)
        self._states = [task.base(name) for name in self._outputs if task.base(name) != name]
        self._inputs = [name for name in (*task.externals, *replayed) if name in simulator.observed]
        rows = training.windows(training.evenly_spaced(_FITTED_ROWS, 1, rollout=False), 1, LAGS)
        features, window = self._features(self._frames(rows))[0].double(), rows.window
        usable = window.complete([*self._states, *self._inputs])[0, 0]
        fitted = [self._target(name, window) for name in self._outputs]
        self._widths = [target.shape[-1] for target, _ in fitted]
        targets, known = (torch.cat(part, -1)[0, 0] for part in zip(*fitted, strict=True))
        masks, kind = (known & usable[:, None]).unique(dim=1, return_inverse=True)
        self._weights = features.new_zeros(features.shape[1], targets.shape[1])
        for number, mask in enumerate(masks.T):  # columns with the same gaps share a solution
            self._weights[:, kind == number] = _least_squares(features[mask], targets[mask][:, kind == number].double())

    def free_run(self, rows: Rows) -> Values:
        """Simulates the windows, which need `LAGS` rows of history, under the simulator's safety clamp."""
        window, frames, trace, clamps = rows.window, self._frames(rows), [], self._simulator.clamps
        inputs = {name: window.held(name) for name in self._inputs}
        for step in range(1, rows.steps + 1):
            outputs = (self._features(frames).double() @ self._weights).float().split(self._widths, -1)
            made = {name: self._value(name, each, frames[0]) for name, each in zip(self._outputs, outputs, strict=True)}
            trace.append({name: clamps[name](value) if name in clamps else value for name, value in made.items()})
            if step < rows.steps:
                following = {name: trace[-1][f"next_{name}"] for name in self._states}
                frames = [following | {name: each[:, step] for name, each in inputs.items()}, *frames[:-1]]
        return {name: torch.stack([row[name] for row in trace], 1) for name in self._outputs}

    def _frames(self, rows: Rows) -> list[Values]:
        """The window's first row and those before it, newest first. A missing cell takes the next row's value."""
        values, known = rows.values, rows.known
        frames = [{name: values[name][:, rows.past] for name in (*self._states, *self._inputs)}]
        for row in range(rows.past - 1, rows.past - 1 - LAGS, -1):
            frames.append(
                {k: torch.where(known[k][:, row], values[k][:, row], later) for k, later in frames[-1].items()}
            )
        return frames

    def _features(self, frames: list[Values]) -> Tensor:
        scaling = self._simulator.scaling
        cells = [scaling[name].smooth(value) for frame in frames for name, value in frame.items()]
        cells += [
            scaling[name].difference(later[name], earlier[name])[..., -count:]
            for later, earlier in pairwise(frames)
            for name in later
            if (count := scaling[name].wrapping)
        ]
        return torch.cat([*cells, torch.ones_like(cells[0][..., :1])], -1)

    def _target(self, name: str, window: Rows) -> tuple[Tensor, Tensor]:
        """What is fitted for a node, and where that is known."""
        scale, state = self._simulator.scaling[name], self._simulator.task.base(name)
        value, known, first = window.values[name], window.known[name], scale.width - scale.wrapping
        if state != name:
            angles = scale.difference(value, window.values[state])[..., first:]
        else:
            angles, known = to_plane(value[..., first:]), torch.cat([known, known[..., first:]], -1)
        return torch.cat([value[..., :first], angles], -1), known

    def _value(self, name: str, fitted: Tensor, frame: Values) -> Tensor:
        """The inverse of `_target`."""
        scale, state = self._simulator.scaling[name], self._simulator.task.base(name)
        if not scale.wrapping:
            return fitted
        first = scale.width - scale.wrapping
        angles = frame[state][..., first:] + fitted[..., first:] if state != name else from_plane(fitted[..., first:])
        return scale.wrap(torch.cat([fitted[..., :first], angles], -1))


def _least_squares(features: Tensor, targets: Tensor) -> Tensor:
    penalty = _RIDGE * max(len(features), 1) * torch.eye(features.shape[1]).to(features)
    return torch.linalg.solve(features.T @ features + penalty, features.T @ targets)
