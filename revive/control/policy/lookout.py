"""What a network that looks ahead sees besides the present: its forecast and its past, each in a few averages."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from revive.control.controller import ControllerSetup
from revive.control.forecast import Forecast, RowsInTime
from revive.dataset import Rows, Values, constant
from revive.model import stores

_WIDENING = 1.4  # each span of leads reaches this many times as far as the one before


@stores("centre")
class Lookout(nn.Module):
    """The past is a bank of exponential moving averages, the `traces`, of the inputs and of the previous action.

    Unlike a learned state they are right from a rollout's first step, since the logged rows before it give them. They
    count from the logged mean, so zeros stand for no history.
    """

    def __init__(self, setup: ControllerSetup, action: str) -> None:
        super().__init__()
        resolved, self._scaling, self.action = setup.resolved, setup.scaling, action
        self.forecast = Forecast(setup.task, setup.scaling, setup.actions, setup.settings.forecast)
        self.spans = constant(_spans(self.forecast.steps), torch.float32)
        self.rates = constant(1 - np.exp(-1 / np.array(resolved.time_constants, float))[:, None], torch.float32)
        self._traced = [name for name in setup.actions[action] if name in resolved.remembered]
        self.centre = nn.Buffer(torch.zeros(1, self._width_of((*self._traced, action))))
        self.trace_width = len(self.rates) * self.centre.shape[1]
        self.width = len(self.spans) * self._width_of(self.forecast.variables) + self.trace_width

    def fit(self, rows: Rows) -> None:
        window = rows.window
        cells = self._joined(window.values, window.values[self.action])
        self.centre.copy_(cells[window.complete((*self._traced, self.action))].mean(0))

    def ahead(self, forecast: Values) -> Tensor:
        """From forecasts, [..., H, W]."""
        cells = torch.cat([self._scaling[name].smooth(forecast[name]) for name in self.forecast.variables], -1)
        return (self.spans @ cells).flatten(-2)

    def traced(self, traces: Tensor, values: Values, previous: Tensor, known: Tensor) -> Tensor:
        """The traces, [..., trace_width], after one more step. `previous` is the normalised action before it."""
        own = self._scaling[self.action].smoothed.width
        cells = self._joined(values, previous) - self.centre[0]
        cells = torch.cat([cells[..., :-own], torch.where(known, cells[..., -own:], 0.0)], -1)
        traces = traces.unflatten(-1, (len(self.rates), -1))
        return (traces + self.rates * (cells[..., None, :] - traces)).flatten(-2)

    def before(self, rows: Rows) -> Tensor:
        """[M, 1, B, trace_width]. The traces with which these windows begin."""
        if not self.trace_width:
            return self.centre.new_zeros(len(rows.valid), 1, rows.batch, 0)
        behind = rows.behind if isinstance(rows, RowsInTime) else None
        assert behind is not None
        gaps = {name: torch.where(behind.known[name], cells, torch.nan) for name, cells in behind.values.items()}
        cells = self._joined({name: gaps[name][:, 1:] for name in self._traced}, gaps[self.action][:, :-1])
        ages = torch.arange(cells.shape[1] - 1, -1, -1, device=cells.device)
        weights = self.rates * (1 - self.rates) ** ages
        return torch.einsum("kt,mtbw->mbkw", weights, (cells - self.centre[0]).nan_to_num(0.0)).flatten(-2)[:, None]

    def logged(self, rows: Rows) -> Tensor:
        """[M, T, B, width]. What it would have seen at each logged row of these windows."""
        seen = [self.ahead(self.forecast.issued(rows, 0, rows.steps))]
        if self.trace_width:
            traces, acted = [self.before(rows)], rows.complete([self.action])[..., None]
            for row in range(rows.past, rows.past + rows.steps):
                values = {name: rows.values[name][:, row : row + 1] for name in self._traced}
                previous = rows.values[self.action][:, row - 1 : row]
                traces.append(self.traced(traces[-1], values, previous, acted[:, row - 1 : row]))
            seen.append(torch.cat(traces[1:], 1))
        return torch.cat(seen, -1)

    def _joined(self, values: Values, action: Tensor) -> Tensor:
        inputs = [self._scaling[name].smooth(values[name]) for name in self._traced]
        return torch.cat([*inputs, self._scaling[self.action].smooth(action)], -1)

    def _width_of(self, names: Sequence[str]) -> int:
        return sum(self._scaling[name].smoothed.width for name in names)


def _spans(steps: int) -> np.ndarray:
    """[spans, steps]. Each row averages one span of leads. Near leads have one each, and far ones share."""
    edges = [0]
    while edges[-1] < steps:
        edges.append(min(steps, max(edges[-1] + 1, round(edges[-1] * _WIDENING))))
    inside = np.searchsorted(edges, np.arange(steps), "right") - 1 == np.arange(len(edges) - 1)[:, None]
    return inside / inside.sum(1, keepdims=True)
