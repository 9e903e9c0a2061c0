"""One trial of a search. After each phase it is validated in the same way as all others, whatever its settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from revive.cluster.packed_job import PackedJob, missing_files_explained
from revive.errors import ReviveError
from revive.learn.adversarial.selection import Validation
from revive.learn.learner import Learner
from revive.memory import out_of_memory_explained
from revive.task import Settings, read_settings
from revive.training import Checkpoint, Recorder, eager

Report = Callable[[dict[str, Any]], None]


def run_trial(packed: PackedJob, changes: Mapping[str, Any], device: torch.device, report: Report) -> None:
    """Reports a `score` and the number of `phases` done between phases, then a last with `finished` or a `fault`."""
    try:
        with missing_files_explained():
            job = packed.open()
            learner = Learner(replace(job, settings=read_settings(job.settings, overrides=changes)), device)
            learner.prepare()
            # Until the adversarial phase such trials are all alike, and only rounding would choose among them.
            alike = all(name.startswith(("adversarial.", "selection.")) for name in changes)
            learner.learn(_PhaseScorer(learner, job.settings, None if alike else report))
            result: dict[str, Any] = {"score": score(learner, job.settings), "finished": True}
    except ReviveError as error:
        result = {"score": math.inf, "fault": str(error)}
    report(result)


@out_of_memory_explained("Lower selection.full_windows.")
def score(learner: Learner, base: Settings) -> float:
    """The members' mean score in a full validation, under the `selection` settings that all trials share."""
    simulator, context = learner.simulator, replace(learner.context, settings=base, accelerate=eager)
    learner.seeds.reseed("search")
    validation = Validation(simulator, context, context.training.statistics_sample(), base.selection.full_windows)
    figure = float(validation()["score"].mean())
    if not math.isfinite(figure):
        raise ReviveError("Its held-out score is not finite.")
    return figure


class _PhaseScorer(Recorder):
    """It keeps nothing, and scores the simulator between phases."""

    def __init__(self, learner: Learner, base: Settings, report: Report | None) -> None:
        self._learner, self._base, self._report = learner, base, report

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._report and not checkpoint.step and checkpoint.phase is not None:
            finished = list(self._learner.phases).index(checkpoint.phase)
            self._report({"score": score(self._learner, self._base), "phases": finished})
