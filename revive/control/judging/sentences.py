"""The verdict in words."""

from collections.abc import Iterator

from revive.control.columns import column_labels
from revive.control.controller import Controller
from revive.control.judging.judges import Judges
from revive.control.verdict import Verdict, figure
from revive.evaluation.wording import counted, listed, percent, span


def with_sentences(verdict: Verdict, judges: Judges, controller: Controller) -> Verdict:
    """The first sentence is the finding, and the second gives the returns."""
    finding, warnings = _finding(verdict), list(_warnings(verdict, judges, controller))
    sentences = (finding, _returns(verdict, judges), *warnings, *_remarks(verdict, judges), *controller.describe())
    confirmed = verdict.conclusive and verdict.gain.is_gain and not verdict.cloned
    return verdict.model_copy(update={"sentences": sentences, "warnings": (*[finding] * (not confirmed), *warnings)})


def _lead(judges: Judges) -> str:
    return span(judges.env.settings.forecast.steps, judges.env.simulator.task.period)


def _finding(verdict: Verdict) -> str:
    new, old, gain = verdict.new.name, verdict.old.name, verdict.gain
    if verdict.conclusive:
        finding = f"In the simulator, {new} is {'better' if gain.mean > 0 else 'WORSE'} than {old}"
    elif verdict.doubts:
        finding = f"Not conclusive: what {new} seems to {'gain' if gain.mean > 0 else 'lose'} cannot be relied on"
    else:
        finding = f"The gain is within the error: nothing shows that {new} is better than {old}"
    rougher = "" if verdict.temperature == 1 else f", with {verdict.temperature:g} times the noise that the logs show"
    opening = (
        "No better controller was confirmed, so keep your present one. The result is only a fallback, cloned from it. "
    ) * verdict.cloned
    return f"{opening}{finding}. The estimated gain is {gain}{rougher}."


def _returns(verdict: Verdict, judges: Judges) -> str:
    new, old, logged = verdict.new, verdict.old, verdict.logged
    by = f" by {counted(verdict.judges, 'member')} that the search never met," if judges.first else ""
    return (
        f"Returns are estimates{by} over {span(verdict.horizon, judges.env.simulator.task.period)} from "
        f"{counted(verdict.starts, 'held-out start')}, with 95% intervals: {new.returns} for {new.name}, and "
        f"{old.returns} for {old.name}. "
        + (f"From the same starts, the plant really earned {logged}." if logged else "No log is as long as that.")
    )


def _warnings(verdict: Verdict, judges: Judges, controller: Controller) -> Iterator[str]:
    new, old, bias = verdict.new, verdict.old, verdict.bias
    if (forecast := judges.env.starts.around.forecast) and forecast.labels and not forecast.errors:
        yield (
            f"This assumes perfect forecasts of {listed(forecast.labels)}, {_lead(judges)} ahead. Real ones gain less: "
            "state their errors in forecast.errors."
        )
    if bias and bias.has_sign and abs(bias.mean) > abs(verdict.gain.mean) / 10:
        yield (
            f"Take care: the simulator {'over' if bias.mean > 0 else 'under'}rates {verdict.old.name} by "
            f"{figure(abs(bias.mean))}. The gain's interval is widened for that."
        )
    yield from (doubt.text for doubt in verdict.doubts)
    causes = {(effect.cause, effect.cause_column) for effect in judges.env.simulator.task.effects}
    for label, (place, reason) in zip(verdict.unidentified, judges.unidentified.items(), strict=True):
        stays = " It stays with the logged controller." * (place in controller.kept)
        remedy = "Log" if place in causes else "Declare its effect under `effects`, or log"
        yield (
            f"The logs cannot identify the effect of {label}: {reason}.{stays} {remedy} a test in which {label} is "
            "moved on its own, and train again."
        )
    if declared := [column_labels(judges.env.simulator.task)[place] for place in judges.only_declared]:
        yield (
            f"The logs cannot identify the effect of {listed(declared)}. Its sign was declared, and its size is the "
            "simulator's guess. The verdict takes that on trust."
        )
    if new.not_finite or old.not_finite:
        yield (
            f"The reward was NaN or infinite in {percent(new.not_finite)} of steps, against {percent(old.not_finite)} "
            f"for {old.name}. Those steps got the worst reward."
        )
    if new.lost or old.lost:
        yield (
            f"{percent(new.lost)} of episodes strayed so far from the logs that they were ended with the worst reward, "
            f"against {percent(old.lost)} for {old.name}."
            + " The plant may end them much sooner, so the gain may be far smaller."
            * (new.lost > old.lost + 0.1)
        )
    for term in verdict.terms:
        if term.not_finite:
            yield f"The term {term.name} was NaN or infinite in {percent(term.not_finite)} of steps, which count as 0."


def _remarks(verdict: Verdict, judges: Judges) -> Iterator[str]:
    new, old = verdict.new, verdict.old
    if (forecast := judges.env.starts.around.forecast) and forecast.errors:
        errors = listed([f"{figure(std)} for {label}" for label, std in forecast.errors.items()])
        exact = [label for label in forecast.labels if label not in forecast.errors]
        yield f"Forecasts had errors, whose standard deviation {_lead(judges)} ahead was {errors}." + (
            f" Those of {listed(exact)} were taken to be perfect." if exact else ""
        )
    kept = [attempt.gain.mean for attempt in verdict.attempts if attempt.kept]
    refused = [each for each in verdict.attempts if each.doubts and each.gain.mean > max(kept, default=0.0)]
    if refused:
        best = max(refused, key=lambda attempt: attempt.gain.mean)
        yield f"An attempt that seemed to gain {figure(best.gain.mean)} was refused. " + " ".join(
            each.text for each in best.doubts
        )
    yield (
        f"In {percent(new.outside_logs)} of steps, {new.name} is where nothing like its state and action was logged, "
        f"against {percent(old.outside_logs)} for {old.name}."
        + (" There the simulator extrapolates." if new.outside_logs > old.outside_logs + 0.1 else "")
    )
    if verdict.pessimistic and verdict.gain.is_gain:
        yield f"With all that is doubtful valued pessimistically, the gain is {verdict.pessimistic}."
    if trips := " or ".join(trip.text for trip in judges.env.trips):
        yield f"An episode was taken to end whenever {trips}, since no logged one went on from there."
    if any(limit.is_timed for limit in judges.env.settings.limits):
        yield f"Only {new.name} was held to the limits on times and starts. That favours {old.name}."
    if new.clamped:
        yield f"The simulator ran away under {new.name}: {percent(new.clamped)} of steps were clamped."
    for limit, share in new.limits.items():
        yield f"The limit {limit} is broken in {percent(share)} of steps, against {percent(old.limits[limit])} before."
