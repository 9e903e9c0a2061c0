"""Sets nodes' spreads from their errors, where gradients do not."""

from typing import Literal

import torch
from torch import Tensor

from revive.data.rows import Rows
from revive.learn.one_step import OneStepLoss
from revive.learn.team import Team
from revive.model.head import SPREAD_FLOOR, Forecast
from revive.model.simulator import Simulator, pick_point


def calibrate_untrained_spread(loss: OneStepLoss, held_out: Rows, everywhere: bool = False) -> None:
    """Where a loss has left a column's spread as it began, makes it the size of the held-out residuals."""
    simulator, team = loss.simulator, loss.team
    rows = simulator.fill(held_out, loss.group.hidden)
    for name in [node.name for node in loss.nodes if node.name in simulator.observed]:
        forecast, window = simulator.networks[name].read(rows), rows.window
        first = forecast.head.first_numeric
        known = loss.usable(name, window)[..., first:]
        error = (forecast.distribution.mode - window.values[name])[..., first:]
        # A bound lets the spread into a rollout's mean, so free runs may nudge one that `mae` or `mse` ignores.
        ignored = simulator.task.nodes[name].options.loss_type in ("mae", "mse")
        untrained = (team.mean(forecast.raw_spread.abs(), known) == 0) | (everywhere or ignored)
        _set_spread(forecast, team.mean(error.square(), known).sqrt(), known, team, untrained)


@torch.no_grad()
def adapt_spread(simulator: Simulator, logged: Rows, how: Literal["mean", "max"], team: Team) -> None:
    """Makes each node's spread its mean error in a free run, or a third of its largest."""
    window = logged.window
    simulated = simulator.free_run(logged, pick_point)
    rows = simulator.fill(logged.continued(simulated, window.valid), simulator.hidden)
    for name, node in simulator.networks.items():
        if name in simulator.observed and node.head.numeric and not node.frozen:
            known = window.known[name][..., node.head.first_numeric :]
            error = (simulated[name] - window.values[name])[..., node.head.first_numeric :].abs() * known
            wanted = team.mean(error, known) if how == "mean" else team.gathered(error).amax((1, 2)) / 3
            _set_spread(node.read(rows), wanted, known, team, wanted.isfinite())


def _set_spread(forecast: Forecast, wanted: Tensor, known: Tensor, team: Team, chosen: Tensor) -> None:
    """Makes the root mean square of the spread `wanted`, [M, W], in the `chosen` columns."""
    present = team.mean((forecast.scale - forecast.head.floor).square(), known).sqrt()
    factor = torch.where(chosen & (present > 0), wanted.clamp(min=SPREAD_FLOOR) / present, 1.0)
    forecast.head.spread.mul_(factor[:, None, None])
