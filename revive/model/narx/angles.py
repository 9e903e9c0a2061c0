"""What a node needs for columns that wrap, besides their sines and cosines."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from revive.dataset import Rows, Values, constant, from_plane, to_plane, wrap_last
from revive.model.nodes.base import NodeSetup
from revive.model.stored_keys import stores

LARGEST_TURN = 2.0  # the largest logged change, once it is standardised
_FLAT = 1e-6
_RIDGE = 1e-4  # for each row; the frames of a stack are nearly collinear
_LEAST_AGREEMENT = 0.5  # the mean cosine of the errors; a weaker fit gives a direction that jumps about


@stores("gain")
class Turns(nn.Module):
    """How far each angle moved, the short way, from an earlier row to the row after it.

    That is its speed, which no linear map of lagged sines and cosines gives.
    """

    def __init__(self, members: int, setup: NodeSetup, names: Sequence[str], lags: int) -> None:
        super().__init__()
        self.counts = {name: setup.scaling[name].wrapping for name in names}
        self.width, self._states = sum(self.counts.values()), setup.task.states
        self.ages = constant(torch.arange(1, lags + 1)[:, None])
        self.gain = nn.Buffer(torch.full((members, 1, 1, 1, self.width), LARGEST_TURN))

    def fit(self, rows: Rows) -> None:
        """Single rows show only how fast a state turns. Any other angle may move by half a turn."""
        for name, count in self.counts.items():
            if name in self._states and {name, following := f"next_{name}"} <= rows.values.keys():
                change = wrap_last(rows.values[following] - rows.values[name], count)
                largest = (change.abs() * (rows.known[following] & rows.known[name]))[..., -count:].amax((1, 2))
                self.gain[:, 0, 0, 0, self.places(name)] = torch.where(largest > _FLAT, LARGEST_TURN / largest, 0.0)

    def places(self, name: str) -> list[int]:
        owners = [owner for owner, count in self.counts.items() for _ in range(count)]
        return [place for place, owner in enumerate(owners) if owner == name]

    def angles(self, values: Values) -> Tensor:
        return torch.cat([values[name][..., -count:] for name, count in self.counts.items()], -1)

    def forward(self, present: Values, earlier: Tensor, depth: Tensor) -> Tensor:
        """From the earlier angles, [M, T, B, lags, K], newest first. It is zero beyond `depth` rows."""
        later = torch.cat([self.angles(present)[..., None, :], earlier[..., :-1, :]], -2)
        return wrap_last(later - earlier, self.width) * self.gain * (self.ages <= depth[..., None])


@stores("weights")
class Direction(nn.Module):
    """A rough angle from a linear map to its sine and cosine, for a node that has no state to predict a change from.

    A node's mean is continuous in its inputs, so alone it could not follow an angle all the way round.
    """

    def __init__(self, members: int, features: int, angles: int) -> None:
        super().__init__()
        self.weights = nn.Buffer(torch.zeros(members, 1, features + 1, 2 * angles))  # the last row is the constant's
        self.weights[:, :, -1, angles:] = 1.0

    def fit(self, features: Tensor, angles: Tensor, usable: Tensor) -> None:
        """To [M, T, B, F] features, and [M, T, B, K] angles with their mask."""
        design, count = pad(features, (0, 1), value=1.0).double(), angles.shape[-1]
        for member, column in usable.any(1).any(1).nonzero().tolist():
            chosen = usable[member, ..., column]
            terms, vectors = design[member][chosen], to_plane(angles[member][chosen][:, column, None]).double()
            penalty = _RIDGE * len(terms) * pad(terms.new_ones(features.shape[-1]), (0, 1)).diag()
            weights = torch.linalg.solve(terms.T @ terms + penalty, terms.T @ vectors)
            if torch.cosine_similarity(terms @ weights, vectors).mean() < _LEAST_AGREEMENT:
                weights[:-1], weights[-1] = 0.0, vectors.mean(0)
            self.weights[member, 0, :, column::count] = weights

    def forward(self, features: Tensor) -> Tensor:
        return from_plane(features @ self.weights[:, :, :-1] + self.weights[:, :, -1:])
