"""A margin from cliffs in the reward, as wide as the simulator's error."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from revive.control.reward import Reward
from revive.control.starts import Starts
from revive.dataset import Values
from revive.model import Simulator, pick_point

_WINDOWS, _STEPS = 128, 16
_OFFSETS = 251  # a prime, so that a repeated start meets other offsets


class Margin:
    """Scores each rollout again with all its states moved by an offset, one way and the other.

    A slope gains on one side what it loses on the other, so only cliffs and bends cost anything. A state and its next
    value move together, which leaves their difference alone.
    """

    def __init__(self, simulator: Simulator, starts: Starts, actions: Sequence[str], width: float) -> None:
        generator = torch.Generator().manual_seed(0)
        self._offsets: Values = {}
        self.errors = simulator_error(simulator, starts, actions)
        for name, error in self.errors.items():
            offsets = width * error * torch.randn(_OFFSETS, len(error), generator=generator).to(error.device)
            self._offsets |= {name: offsets, simulator.task.base(name): offsets}

    def __call__(self, reward: Reward, values: Values, earned: Tensor, counts: Tensor) -> Tensor:
        """[M, T, B]. How much less than `earned` the two give on average, and never below zero."""
        members, _, batch = earned.shape
        places = torch.arange(members * batch, device=earned.device).view(members, 1, batch) % _OFFSETS
        moved = []
        for sign in (1, -1):
            offset = {name: values[name] + sign * each[places] for name, each in self._offsets.items()}
            scored = reward.score(values | offset, counts)
            moved.append(torch.where(scored.broken, earned, scored.reward))
        return (earned - (moved[0] + moved[1]) / 2).relu() * counts


@torch.no_grad()
def simulator_error(simulator: Simulator, starts: Starts, actions: Sequence[str]) -> Values:
    """[W] for each of the plant's outputs: the jackknife's standard error of a short replay, which holds no noise.

    Each member has left out one fold. A column that is not continuous, or that wraps, gets zero.
    """
    task, members, rows = simulator.task, simulator.members, starts.sample(_WINDOWS, _STEPS)
    replayed = simulator.free_run(rows, pick_point, [name for name in actions if name in task.nodes])
    valid, errors = rows.window.valid[0], {}
    for name in (*task.transitions, *task.measurements):
        if name not in actions and task.base(name) not in task.stacks:
            movable = [
                each.column.kind == "continuous" and not each.column.wraps for each in simulator.scaling[name].owners
            ]
            spread = replayed[name].var(0, correction=0)[valid].mean(0).sqrt()
            errors[name] = math.sqrt(members - 1) * spread * torch.tensor(movable, device=spread.device)
    return errors
