"""Picks each trial's settings with Optuna's TPE (Bergstra et al. 2011), and never the same twice."""

import math
import random
from collections.abc import Sequence
from typing import Any

import optuna
from ray.tune.search import Searcher

from revive.cluster.space import Space
from revive.cluster.trial_log import Trial
from revive.training import derive


class Sampler(Searcher):
    """TPE returns to good points. All trials have one seed, so a repeat would only give the same score again."""

    def __init__(self, space: Space, earlier: Sequence[Trial], seed: int) -> None:
        super().__init__(metric="score", mode="min")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = derive(seed, "search", len(earlier)) % 2**32  # a resumed search must not draw the same numbers again
        self._space, self._rng = space, random.Random(seed)
        self._study = optuna.create_study(direction="minimize", sampler=optuna.samplers.TPESampler(seed=seed))
        self._taken = [space.point(trial.settings) for trial in earlier]
        self._running: dict[str, optuna.Trial] = {}
        for point, trial in zip(self._taken, earlier, strict=True):
            score = math.inf if trial.score is None else trial.score
            self._study.add_trial(optuna.create_trial(params=point, distributions=space.distributions, value=score))

    def suggest(self, trial_id: str) -> Any:
        if not self._space.untried(self._taken):
            return Searcher.FINISHED
        trial = self._study.ask(self._space.distributions)
        if (point := trial.params) in self._taken:
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # TPE ignores failed trials
            while point in self._taken:  # asking again could give the same points for ever
                point = self._space.neighbour(point, self._rng)
            self._study.enqueue_trial(point)
            trial = self._study.ask(self._space.distributions)
        self._taken.append(point)
        self._running[trial_id] = trial
        return point

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._study.tell(self._running.pop(trial_id), math.inf if error or not result else result["score"])

    def save(self, checkpoint_path: str) -> None:
        """Tune asks for this. The trial log holds all that resuming needs."""
