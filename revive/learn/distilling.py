"""Distillation (Hinton et al. 2015): one small member is cloned from logs that all the members simulate."""

from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from revive.dataset import Rows, Sampler, Split, Values
from revive.learn.cloning import Cloning
from revive.learn.context import Context
from revive.learn.groups import Group
from revive.logs.logs import Logs
from revive.model import Simulator, pick_sample

STEPS = 100
_HOLD = 10  # steps for which a shuffled input is held
_BATCH = 256


@torch.no_grad()
def simulated_logs(teacher: Simulator, split: Split, rows: int, generator: Generator) -> tuple[Logs, np.ndarray]:
    """Sampled rollouts from logged starts, and for each row whether its trajectory had shuffled inputs.

    In half of them the replayed inputs come from other rows, so that the student also learns the what-ifs.
    """
    rounds = max(2, round(rows / (teacher.members * _BATCH * STEPS)))
    batch = max(2, rows // (rounds * teacher.members * STEPS))
    sampler = Sampler(split, generator, batch=batch, steps=STEPS, past=teacher.past, rollout=True)
    parts = [_trajectories(teacher, sampler.draw(), generator, shuffled=number % 2 == 1) for number in range(rounds)]
    values = {name: np.concatenate([part[name] for part, _ in parts]) for name in parts[0][0]}
    lengths = np.concatenate([lengths for _, lengths in parts])
    shuffled = np.concatenate([np.full(lengths.sum(), number % 2 == 1) for number, (_, lengths) in enumerate(parts)])
    return Logs(values, lengths.cumsum(), np.zeros(len(lengths), bool), ()), shuffled


class Distilling(Cloning):
    """Cloning, in which actions learn only from the rollouts where they were not shuffled."""

    name = "distilling"

    def __init__(self, student: Simulator, context: Context, shuffled: np.ndarray) -> None:
        self._shuffled = shuffled
        super().__init__(student, context)

    @property
    def lr_setting(self) -> str:
        return "cloning.lr"

    def _context_of(self, group: Group, context: Context) -> Context:
        if not set(group.logged) & set(self.simulator.cloned_actions):
            return context
        splits = context.training, context.held_out
        training, held_out = (Split(each.table, each.allowed & ~self._shuffled, each.name) for each in splits)
        return replace(context, training=training, held_out=held_out)


def _trajectories(
    teacher: Simulator, logged: Rows, generator: Generator, shuffled: bool
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    window = logged.window
    given: Values = {name: window.held(name) for name in teacher.task.externals}
    if shuffled:
        replayed = teacher.cloned_actions or teacher.task.externals
        given |= {name: _shuffled(window.held(name), generator) for name in replayed}
    simulated = teacher.rollout(teacher.begin(logged), given, logged.steps, pick_sample(generator))
    teacher.raise_faults()
    sane = teacher.clamped(simulated).cumsum(1) == 0
    kept = (teacher.running(simulated, window.valid) & sane).transpose(1, 2)
    names = [name for name in teacher.observed if teacher.task.base(name) not in teacher.task.stacks]
    values = {name: teacher.scaling[name].decode(simulated[name].transpose(1, 2)[kept].cpu().numpy()) for name in names}
    lengths = kept.sum(-1).flatten().cpu().numpy()
    return values, lengths[lengths > 0]


def _shuffled(value: Tensor, generator: Generator) -> Tensor:
    """Values from random rows of the batch, each held for some steps."""
    members, steps, batch, _ = value.shape
    shape = (-(-steps // _HOLD), batch)
    places = torch.randint(steps * batch, shape, generator=generator, device=value.device)
    return value.flatten(1, 2)[:, places.repeat_interleave(_HOLD, 0)[:steps]].reshape(members, steps, batch, -1)
