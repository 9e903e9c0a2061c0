"""One worker's part in a job: the simulator, its data on the device, and the phases."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from loguru import logger

from revive.learn.adversarial.phase import Adversarial
from revive.learn.adversarial.precision import set_half_precision
from revive.learn.cloning import Cloning
from revive.learn.context import Context
from revive.learn.dry_run import dry_run
from revive.learn.free_run import FreeRunFitting, fitted_groups
from revive.learn.job import Job
from revive.learn.structure.selection import Comparison, select_structure
from revive.memory import out_of_memory_explained
from revive.model import LearnedNode, ModelStructure, Simulator
from revive.training import (
    Checkpoint,
    Loop,
    MemberShare,
    Phase,
    Phases,
    ProcessGroup,
    Recorder,
    Seeds,
    Stepper,
    choose_acceleration,
    derive,
    eager,
    taped,
)

_SMALLER_TRAINING = (
    "Lower adversarial.batch or adversarial.horizon first, or free_run.batch or cloning.batch if it happened in those "
    "phases; then selection.full_windows, model.members, or the networks' width. Changed settings need a new start."
)
_SMALLER_START = (
    "Give logs with fewer rows or columns, or lower model.members, model.most_lags, cloning.batch or the networks' "
    "width."
)


class Learner:
    @out_of_memory_explained(_SMALLER_START)
    def __init__(
        self,
        job: Job,
        device: torch.device,
        structure: ModelStructure | None = None,
        workers: ProcessGroup | None = None,
        tell: Callable[[str], None] = logger.trace,
        kept: Mapping[str, LearnedNode] | None = None,
    ):
        """Without a structure, one is selected from the logs, and `tell` is given a line on each candidate.

        The `kept` nodes of an earlier simulator keep their structure, and are the start of those that replace them.
        """
        workers, settings, self._kept = workers or ProcessGroup(), job.phase_settings, kept or {}
        self.seeds = seeds = Seeds(job.seed, device, workers.rank)
        accelerate = choose_acceleration(settings.run, seeds, workers, on_cpu=taped)
        self.context = Context(seeds, workers, accelerate, settings, job.code, *job.splits(device))
        self.comparisons: dict[str, Comparison] = {}
        self.screened: list[str] = []
        if structure is None:
            alone = replace(self.context, workers=ProcessGroup())
            with seeds.borrowing_globals():
                structure, self.comparisons, self.screened = select_structure(job, alone, tell, self._kept)
        seeds.reseed("simulator")
        self.simulator = Simulator(job.task, job.scaling, structure, job.settings, job.code.experts, seeds.weights)
        self.simulator.to(device)

    @out_of_memory_explained(_SMALLER_START)
    def start(self) -> None:
        """Gives the simulator its first weights."""
        simulator, training = self.simulator, self.context.training
        finish = {name: each.winner.finish for name, each in self.comparisons.items() if each.winner.finish}
        simulator.start(training, [name for name in simulator.networks if name not in (*finish, *self._kept)])
        for name in finish:
            finish[name](simulator.networks[name], training)
        for name, earlier in self._kept.items():
            simulator.networks[name].take_over(earlier)

    def use_rows_of(self, job: Job) -> None:
        """For a job that differs only in how its rows count."""
        training, held_out = job.splits_of(self.context.training.table)
        self.context = replace(self.context, training=training, held_out=held_out)

    @out_of_memory_explained(_SMALLER_TRAINING)
    def prepare(self, started: bool = False) -> None:
        """Starts the simulator, unless it has been `started`, and tries the user's code on it."""
        if not started:
            self.start()
        with self.seeds.borrowing_globals():
            for warning in dry_run(self.simulator, self.context):
                logger.warning(warning)

    @out_of_memory_explained(_SMALLER_TRAINING)
    def learn(self, recorder: Recorder, resumed: Checkpoint | None = None) -> None:
        simulator = self.simulator
        loop = Loop(simulator, self.seeds, self.context.settings.run, recorder, simulator.raise_faults, self._stepper)
        try:
            loop.run(self.phases, resumed)
        finally:
            set_half_precision(simulator, False)

    @property
    def phases(self) -> Phases:
        return _phases(self.simulator, self.context)

    def _stepper(self, phase: Phase) -> Stepper:
        """Workers divide the members where they can, and otherwise each batch."""
        context, workers, settings = self.context, self.context.workers, self.context.settings
        count, left = divmod(settings.model.members, workers.size)
        # A gate may pause all of one worker's members, which would then have no figures to report.
        if workers.size == 1 or left or (isinstance(phase, Adversarial) and settings.adversarial.gate.window):
            return Stepper(phase)
        own = slice(workers.rank * count, (workers.rank + 1) * count)
        simulator, seeds = self.simulator.of_members(own), Seeds(derive(self.seeds.seed, own.start), context.device)
        accelerate = taped if settings.run.accelerate and context.device.type == "cpu" else eager
        splits = context.training.of_members(own), context.held_out.of_members(own)
        alone = Context(seeds, ProcessGroup(), accelerate, settings.with_members(count), context.code, *splits)
        return MemberShare(phase, _phases(simulator, alone)[phase.name](), seeds, workers, simulator.raise_faults)


def _phases(simulator: Simulator, context: Context) -> Phases:
    settings = context.settings
    wanted: dict[Any, object] = {
        Cloning: settings.cloning.steps and simulator.task.trained,
        FreeRunFitting: settings.free_run.steps and fitted_groups(simulator, context),
        Adversarial: settings.adversarial.rounds and simulator.task.trained,
    }
    return {phase.name: partial(phase, simulator, context) for phase, needed in wanted.items() if needed}
