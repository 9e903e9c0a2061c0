"""Gives the verdict, from starts that chose nothing."""

from typing import NamedTuple

import numpy as np

from revive.control.controller import Controller
from revive.control.judging.doubts import doubts_of, unidentified_labels
from revive.control.judging.judges import Judges, Trial
from revive.control.judging.sentences import with_sentences
from revive.control.model_env import ModelEnv, Rollout
from revive.control.reward import name_and_unit
from revive.control.verdict import Attempt, Estimate, Outcome, Term, Verdict


class Comparison(NamedTuple):
    verdict: Verdict
    new: Rollout
    old: Rollout


def judge(judges: Judges, controller: Controller, attempts: tuple[Attempt, ...] | None = None) -> Comparison:
    """Both controllers get the same held-out starts and the same noise. It was chosen from the `attempts`."""
    env, windows = judges.env, judges.held_out
    new, old = judges.trial(controller, windows), judges.old[1]
    env.reward.check(new.rollout.values, new.rollout.running, "simulated")
    finding, (known, logged, logged_terms) = judges.compare(new, old), judges.logged(windows)
    causes = (*finding.causes, "no_judge") if judges.none_left and finding.gain.is_gain else finding.causes
    cloned = attempts is not None and not any(attempt.kept for attempt in attempts)
    forecast = env.settings.forecast

    def estimate(returns: np.ndarray) -> Estimate:
        return Estimate.of(returns, judges.first, windows.independent)

    def of_log(returns: np.ndarray) -> Estimate | None:
        return Estimate.of(returns[None], 0, windows.independent) if known.any() else None

    def term(label: str) -> Term:
        after, before = (judges.summed(trial.rollout.terms[label], windows) for trial in (new, old))
        name, unit = name_and_unit(label)
        broken = max(
            float((~each.rollout.terms[label].isfinite()).sum() / each.rollout.running.sum()) for each in (new, old)
        )
        figures = {"new": estimate(after), "old": estimate(before), "change": estimate(after - before)}
        return Term(name=name, unit=unit, **figures, logged=of_log(logged_terms[label]), not_finite=broken)

    verdict = Verdict(
        horizon=judges.horizon,
        starts=windows.distinct,
        first_rows=windows.firsts,
        forecast="imperfect" if forecast.errors else "perfect" if forecast.steps else "none",
        judges=0 if judges.none_left else env.simulator.members - judges.first,
        temperature=env.settings.verdict.temperature,
        new=_outcome(env, controller.first_name if cloned else controller.name, new, estimate(new.returns)),
        old=_outcome(env, _old_name(env), old, estimate(old.returns)),
        gain=finding.gain,
        pessimistic=finding.pessimistic,
        logged=of_log(logged),
        bias=judges.bias,
        conclusive=finding.gain.has_sign and not causes,
        doubts=doubts_of(judges, new, causes),
        unidentified=tuple(unidentified_labels(judges)),
        terms=tuple(term(label) for label in new.rollout.terms if label in old.rollout.terms and label in logged_terms),
        attempts=attempts or (),
        cloned=cloned,
    )
    return Comparison(with_sentences(verdict, judges, controller), new.rollout, old.rollout)


def _old_name(env: ModelEnv) -> str:
    task = env.simulator.task
    if all(name in task.externals for name in env.actions):
        return "the logged actions"
    return "the cloned controller" if any(name in task.networks for name in env.actions) else "the present controller"


def _outcome(env: ModelEnv, name: str, trial: Trial, returns: Estimate) -> Outcome:
    values, running = trial.rollout.values, trial.rollout.running
    return Outcome(
        name=name,
        returns=returns,
        outside_logs=float((trial.distance > 1)[running].float().mean()),
        clamped=float(env.simulator.clamped(values)[running].float().mean()),
        limits={each.text: float((each.excess(values) > 0)[running].float().mean()) for each in env.constraints},
        lost=float(trial.rollout.lost.any(1).float().mean()),
        not_finite=float(trial.rollout.broken[running].float().mean()),
    )
