"""What a plan is worth: the reward over its steps, less the same kinds of penalty as in a search."""

import torch
from torch import Tensor

from revive.control.controller import ControllerSetup, Plant
from revive.control.model_env import ANCHORS
from revive.control.policy.limits import sort_limits
from revive.control.reward import PREVIOUS, Reward
from revive.control.trips import find_trips
from revive.control.uncertainty import distance_cost, plant_region
from revive.dataset import Values


class Objective:
    def __init__(self, setup: ControllerSetup, plant: Plant) -> None:
        assert setup.resolved.plan is not None
        simulator, task, settings, self._scales = plant.simulator, setup.task, setup.settings, setup.resolved.plan
        self.simulator, self.settings, self.reward = simulator, settings, Reward(plant.reward, simulator)
        self.reward.worst = self._scales.worst_reward
        self._constraints = sort_limits(task, setup.scaling, setup.actions, settings.limits)[1]
        self._trips = tuple(find_trips(simulator, plant.logs))
        region = plant_region(simulator, plant.logs, tuple(setup.actions), ANCHORS)
        self._region = region if settings.caution and region.variables else None
        self._offsets: Values = {}
        generator = torch.Generator().manual_seed(0)
        for name, errors in self._scales.errors.items() if settings.caution else ():
            signs = torch.randn(simulator.members, 1, 1, len(errors), generator=generator).sign()
            offsets = (settings.margin * signs * torch.tensor(errors)).to(simulator.device)
            self._offsets |= {name: offsets, task.base(name): offsets}

    def __call__(self, values: Values, before: Values, rough: bool = False) -> Tensor:
        """[B], in standard deviations of the logged reward, from rollouts, [M, T, B, W].

        `before`, [B, W], holds the previous values that the reward reads, or NaN. The members' mean counts, less the
        standard deviation of their figures. A `rough` figure leaves out the costly margin and distance.
        """
        for name in self.reward.previous:
            first = torch.where(before[name].isnan(), values[name][:, :1], before[name])
            values = values | {PREVIOUS + name: torch.cat([first, values[name][:, :-1]], 1)}
        for trip in self._trips:
            values = trip.applied(values)
        everywhere = torch.ones_like(next(iter(values.values()))[..., 0], dtype=torch.bool)
        running = self.simulator.running(values, everywhere)
        worth = (self.reward if rough else self._earned)(values, running) / self._scales.reward_std
        for constraint, scale in zip(self._constraints, self._scales.limits, strict=True):
            worth = worth - self.settings.limit_weight * scale * constraint.excess(values) * running
        if self._region is not None and not rough:
            mean = {name: self.simulator.scaling[name].mean(values[name]) for name in self._region.variables}
            distance = self._region.distance(mean)
            worth = worth - self.settings.caution * distance_cost(distance) * running
        returns = worth.sum(1)
        spread = (returns.var(0, correction=0) + 1e-8).sqrt()
        return (returns.mean(0) - self.settings.caution * spread).nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def _earned(self, values: Values, running: Tensor) -> Tensor:
        """As in `Margin`, the reward with the states off by the simulator's error counts if it is lower."""
        if not self._offsets:
            return self.reward(values, running)
        shifted = {
            name: torch.cat([cells, cells + offset, cells - offset])
            if (offset := self._offsets.get(name)) is not None
            else cells.repeat(3, 1, 1, 1)
            for name, cells in values.items()
        }
        earned, above, below = self.reward(shifted, running.repeat(3, 1, 1)).chunk(3)
        return torch.minimum(earned, (above + below) / 2)
