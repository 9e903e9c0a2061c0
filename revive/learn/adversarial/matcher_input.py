"""Rows as matchers and value networks see them: standardised, with each transition as a change."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from revive.dataset import Rows, Values, constant, logged_span, standardiser
from revive.model import STD_FLOOR, Inputs, Simulator, stores


@stores("mean", "inverse_std")
class MatcherInput(nn.Module):
    def __init__(self, simulator: Simulator, names: Sequence[str], sample: Rows, only_fit: bool = True) -> None:
        """Statistics come from `sample`. With `only_fit`, columns with `fit: false` are left out."""
        super().__init__()
        task, self.names = simulator.task, tuple(names)
        self._changes = {name: task.base(name) for name in names if name != task.base(name) in names}
        self._scaling = scaling = simulator.scaling
        self._seen = {name: scaling[name] if name in self._changes else scaling[name].smoothed for name in names}
        places: list[int] = []
        by_node, by_column, start = [], [], 0
        for scale in (self._seen[name] for name in names):
            first = len(places)
            for slot in (slot for slot in scale.slots if slot.column.fit or not only_fit):
                by_column.append(tuple(range(len(places), len(places) + slot.stop - slot.start)))
                places += range(start + slot.start, start + slot.stop)
            if len(places) > first:
                by_node.append(tuple(range(first, len(places))))
            start += scale.width
        self.inputs = Inputs(len(places), tuple(by_node), tuple(by_column))
        self.places = constant(torch.tensor(places, dtype=torch.long, device=simulator.device))
        mean, inverse_std = zip(*(self._statistics(name, sample) for name in names), strict=True)
        self.mean = nn.Buffer(torch.cat(mean, -1)[..., self.places])  # [M, 1, 1, F]
        self.inverse_std = nn.Buffer(torch.cat(inverse_std, -1)[..., self.places])

    def forward(self, values: Values, known: Tensor | None = None) -> Tensor:
        """[M, T, B, F]. Give both sides the same `known`, or the gaps alone would tell them apart."""
        cells = torch.cat([self._cells(name, values) for name in self.names], -1)
        seen = (self._chosen(cells) - self.mean) * self.inverse_std
        return seen if known is None else seen * known

    def known(self, rows: Rows) -> Tensor:
        return self._chosen(torch.cat([self._known(name, rows) for name in self.names], -1))

    def _chosen(self, cells: Tensor) -> Tensor:
        return cells if cells.shape[-1] == self.inputs.width else cells[..., self.places]

    def _cells(self, name: str, values: Values) -> Tensor:
        if name in self._changes:
            return self._scaling[name].difference(values[name], values[self._changes[name]])
        return self._scaling[name].smooth(values[name])

    def _known(self, name: str, rows: Rows) -> Tensor:
        if name in self._changes:
            return rows.known[name] & rows.known[self._changes[name]]
        return self._scaling[name].smooth_known(rows.known[name])

    def _statistics(self, name: str, sample: Rows) -> tuple[Tensor, Tensor]:
        cells, known = self._cells(name, sample.values), self._known(name, sample)
        span = logged_span(self._seen[name]).to(cells.device)
        if name in self._changes:  # noise at the least std must stay too small for a matcher to see
            span = (span > 0) * (cells * known).abs().amax((1, 2), keepdim=True).clamp(min=2000 * STD_FLOOR)
        return standardiser(cells, known, span)
