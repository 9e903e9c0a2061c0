"""Runs trials with Ray Tune. ASHA (Li et al. 2020) stops weak trials."""

import io
import os
import tempfile
from contextlib import redirect_stdout
from typing import Any
from unittest.mock import patch

import torch
from loguru import logger
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from revive.cluster.packed_job import PackedJob
from revive.cluster.sampler import Sampler
from revive.cluster.space import Space
from revive.cluster.trial import run_trial
from revive.cluster.trial_log import TrialLog
from revive.errors import ReviveError
from revive.learn.job import Job

_VARIABLES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would end the search as if all were done
}


def run_trials(job: Job, space: Space, trial_log: TrialLog, count: int, at_once: int, use_gpu: bool) -> None:
    """Adds `count` trials to the log. Tune's own files are pickles, so they are not kept."""
    trainable = tune.with_parameters(_trial, job=PackedJob(job), space=space, device="cuda" if use_gpu else "cpu")
    with (
        tempfile.TemporaryDirectory(prefix="revive-", ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, _VARIABLES),
    ):
        tuner = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": int(use_gpu)}),
            tune_config=tune.TuneConfig(
                metric="score",
                mode="min",
                search_alg=Sampler(space, trial_log.read().trials, job.seed),
                scheduler=ASHAScheduler(time_attr="phases", grace_period=1, reduction_factor=2, max_t=4),
                num_samples=count,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_LogTrials(space, trial_log)],
                failure_config=tune.FailureConfig(max_failures=1),
            ),
        )
        try:
            with redirect_stdout(io.StringIO()):  # Tune points the user to its own files
                tuner.fit()
        except tune.TuneError as error:
            raise ReviveError(f"The search has failed: {error}\nFix that, then go on with --resume.") from None


def _trial(point: dict[str, Any], job: PackedJob, space: Space, device: str) -> None:
    run_trial(job, space.values(point), torch.device(device), tune.report)


class _LogTrials(tune.Callback):
    def __init__(self, space: Space, trial_log: TrialLog) -> None:
        self._space, self._trial_log = space, trial_log

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._add(trial, trial.last_result.get("fault", ""))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._add(trial, str(trial.get_error() or "its worker was lost"))

    def _add(self, trial: Any, fault: str) -> None:
        result = trial.last_result
        entry = self._trial_log.add(
            settings=self._space.values(trial.config),
            status="failed" if fault else "finished" if result.get("finished") else "stopped",
            score=None if fault else result["score"],
            seconds=round(result.get("time_total_s", 0.0), 1),
            fault=fault,
        )
        logger.info(f"Trial {entry.number} {entry.status}: {fault or f'score {entry.score:.4g}'}")
