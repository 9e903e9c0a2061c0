"""An uncertainty penalty as in MOPO (Yu et al. 2020), from members' disagreement and distance from the logs."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from revive.control.starts import Starts, with_hidden
from revive.dataset import Rows, Table, Values
from revive.evaluation.identification import learned_from
from revive.evaluation.support import Support
from revive.logs.logs import Logs
from revive.model import Simulator

_USUAL_QUANTILE = 0.95
_MOST_ROWS = 100_000
_LEAST_STD = 1e-3  # normalised
_DISAGREEMENT_WEIGHT, _DISTANCE_WEIGHT = 0.5, 0.02


def distance_cost(distance: Tensor) -> Tensor:
    """In standard deviations of the logged reward."""
    return _DISTANCE_WEIGHT * (distance.nan_to_num(posinf=0.0) - 1).relu().square()


def logged_region(
    simulator: Simulator, logs: Logs, actions: Sequence[str], ignored: Collection[str] = (), most: int = _MOST_ROWS
) -> Support:
    """The support of at most this many evenly spaced rows, without the `ignored` externals."""
    rows = np.linspace(0, logs.rows - 1, min(most, logs.rows)).astype(int)
    values = {name: array[rows] for name, array in logs.values.items() if name not in ignored}
    thinned = Logs(values, np.array([len(rows)]), np.zeros(1, bool), ())
    return Support(Table(simulator.task, thinned, simulator.scaling, simulator.device), actions)


def plant_region(simulator: Simulator, logs: Logs, actions: Sequence[str], most: int = _MOST_ROWS) -> Support:
    """As `logged_region`, over only what the plant's learned nodes read."""
    read = learned_from(simulator, actions) & logs.values.keys()
    unread = {*simulator.task.states, *simulator.task.externals} - read
    return logged_region(simulator, logs, [name for name in actions if name in read], unread, most)


class UncertaintyPenalty:
    """Both penalties are zero for what is usual in the logs, so they leave a policy alone that stays there."""

    def __init__(self, simulator: Simulator, starts: Starts, actions: Sequence[str], region: Support) -> None:
        self.simulator = simulator
        self._region = region
        self._nodes = [name for name in simulator.networks if name in simulator.observed and name not in actions]
        logged = with_hidden(simulator, starts.sample(256, 4))
        window = logged.window
        complete = window.complete(window.values)
        self._scales = {name: 1 / self._usual_move(name, window) for name in self._nodes}
        with torch.no_grad():
            disagreement = self.disagreement(logged)[complete]
        self._usual = float(disagreement.quantile(_USUAL_QUANTILE)) if len(disagreement) else 0.0

    def __call__(self, rows: Rows, values: Values, running: Tensor) -> Tensor:
        """[M, T, B], in standard deviations of the logged reward. `rows` are the windows that were rolled out."""
        simulated = self.simulator.fill(rows.continued(values, running), self.simulator.hidden)
        disagreement = (self.disagreement(simulated) - self._usual).relu()
        return _DISAGREEMENT_WEIGHT * disagreement + distance_cost(self._region.distance(values))

    def disagreement(self, rows: Rows) -> Tensor:
        """[M, T, B]. How far the next member's prediction for each row is from this one's, over `_usual_move`."""
        rolled = rows.map(lambda tensor: tensor.roll(1, 0))
        gaps = [torch.zeros_like(rows.window.valid[..., None], dtype=torch.float32)]
        for name in self._nodes:
            own, other = (self.simulator.networks[name].teacher_forced(each).mean for each in (rows, rolled))
            gaps.append(self.simulator.scaling[name].difference(own, other.roll(-1, 0)).abs() * self._scales[name])
        return torch.cat(gaps, -1).amax(-1)

    def _usual_move(self, name: str, window: Rows) -> Tensor:
        """[W]. The std of a transition's change, or of any other node's value."""
        state, scale = self.simulator.task.base(name), self.simulator.scaling[name]
        moves = scale.difference(window.values[name], window.values[state]) if state != name else window.values[name]
        moves = scale.around_mean(moves[window.complete({name, state})])
        return moves.std(0, correction=0).nan_to_num(1.0).clamp(min=_LEAST_STD)
