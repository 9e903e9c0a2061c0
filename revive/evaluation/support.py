"""The support of the logs: which states and actions occurred together. Outside it, the simulator extrapolates."""

from collections.abc import Sequence

import torch
from torch import Tensor

from revive.dataset import Table, Values

_MOST_ROWS = 4096
_BLOCKS = 32
_USUAL = 0.95
_LEAST_RADIUS = 0.1  # standard deviations; logs that repeat themselves exactly must not make every other pair new
_LEAST_STD = 0.05  # normalised; a column that hardly moves must not drown the others


class Support:
    """A nearest-neighbour test of state-action pairs. A pair is supported if a logged one lies within a radius of it.

    The radius is the 95% quantile of the distance from a logged pair to the nearest in other blocks of time. Columns
    count in standard deviations, and the actions weigh as much as the states and externals together.
    """

    def __init__(self, table: Table, actions: Sequence[str]) -> None:
        task, self._scaling = table.task, table.scaling
        leaves = [name for name in (*task.states, *task.externals) if name in table.widths and name not in actions]
        self.variables = (*leaves, *actions)
        if not self.variables:
            return
        index = torch.linspace(0, table.logs.rows - 1, min(table.logs.rows, _MOST_ROWS), dtype=torch.float64)
        index = index.long().to(table.device).view(1, 1, -1)
        rows = table.gather(index, index >= 0)
        logged = self._joined(rows.values)[rows.complete(self.variables)]
        widths = [sum(table.scaling[name].smoothed.width for name in group) for group in (leaves, actions)]
        weights = torch.tensor([width**-0.5 for width in widths for _ in range(width)], device=table.device)
        self._weights = weights / logged.std(0).nan_to_num().clamp(min=_LEAST_STD) if len(logged) > 1 else weights
        self._logged = logged * self._weights
        odd = torch.arange(len(logged), device=table.device) * min(_BLOCKS, len(logged)) // max(len(logged), 1) % 2 == 1
        apart = _nearest(self._logged[odd], self._logged[~odd])
        self._radius = max(float(apart.quantile(_USUAL)) if len(apart) else 0.0, _LEAST_RADIUS)

    def distance(self, values: Values) -> Tensor:
        """The distance from normalised values, [..., W], to the nearest logged pair, [...]. Up to 1 is supported."""
        points = self._joined(values) * self._weights
        return _nearest(points.reshape(-1, points.shape[-1]), self._logged).view(points.shape[:-1]) / self._radius

    def outside(self, values: Values) -> Tensor:
        """True for each pair with nothing like it in the logs."""
        return self.distance(values) > 1

    def strangest(self, values: Values) -> list[tuple[str, str]]:
        """Each variable and column name, by how much of the pairs' distance from the logs lies in that column."""
        points = self._joined(values) * self._weights
        gaps = (points - self._logged[_nearest_rows(points, self._logged)]).square().sum(0)
        owners = [(name, slot.column.name) for name in self.variables for slot in self._scaling[name].smoothed.owners]
        return list(dict.fromkeys(owners[place] for place in gaps.argsort(descending=True).tolist()))

    def _joined(self, values: Values) -> Tensor:
        return torch.cat([self._scaling[name].smooth(values[name]) for name in self.variables], -1)


def _nearest(points: Tensor, logged: Tensor) -> Tensor:
    if not len(logged):
        return points.new_full((len(points),), torch.inf)
    return (points - logged[_nearest_rows(points, logged)]).norm(dim=1)


@torch.no_grad()  # only the distance to the nearest row needs a gradient
def _nearest_rows(points: Tensor, logged: Tensor) -> Tensor:
    squares = logged.square().sum(1)
    return torch.cat([torch.addmm(squares, batch, logged.T, alpha=-2).argmin(1) for batch in points.split(2048)])
