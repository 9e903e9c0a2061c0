"""What a controller is estimated to earn, beside the old one and beside what was really logged."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit

from revive.control.controller import Controller
from revive.control.model_env import ModelEnv, Rollout
from revive.control.starts import with_hidden
from revive.control.uncertainty import logged_region
from revive.dataset import Rows
from revive.evaluation.wording import counted, percent, span
from revive.task import Section

FORMAT = 1
_MOST_STEPS = 200_000  # simulated for each member; a long horizon gets fewer rollouts
_SUPPORT_ROWS = 20_000


class Estimate(Section):
    mean: float
    low: float | None
    """The ends of a 95% interval. A single start gives none."""
    high: float | None
    members: tuple[float, ...] = ()

    @classmethod
    def of(cls, returns: np.ndarray) -> "Estimate":
        """From [members, starts]. The members share their errors, so their std is not divided by their number."""
        (members, starts), mean, each = returns.shape, float(returns.mean()), returns.mean(1)
        listed = tuple(each.tolist()) if members > 1 else ()
        if starts < 2:
            return cls(mean=mean, low=None, high=None, members=listed)
        of_starts = stdtrit(starts - 1, 0.975) * returns.mean(0).std(ddof=1) / math.sqrt(starts)
        reach = math.hypot(of_starts, 1.96 * each.std(ddof=1) if members > 1 else 0.0)
        return cls(mean=mean, low=mean - reach, high=mean + reach, members=listed)

    @property
    def has_sign(self) -> bool:
        """Whether the interval and every member lie on one side of zero."""
        ends = (self.low or 0.0, self.high or 0.0, *self.members)
        return min(ends) > 0 or max(ends) < 0

    @property
    def interval(self) -> str:
        return "" if self.low is None or self.high is None else f"{figure(self.low)} to {figure(self.high)}"

    def __str__(self) -> str:
        return figure(self.mean) + (f" ({self.interval})" if self.interval else "")


class Outcome(Section):
    name: str
    returns: Estimate
    outside_logs: float
    """The share of steps whose state and action were never logged together."""
    clamped: float
    """The share of steps on which the simulator's safety clamp acted."""
    limits: dict[str, float]
    """For each limit on a state, the share of steps that break it."""


class Verdict(Section):
    format: int = FORMAT
    horizon: int
    starts: int
    temperature: float = 1.0
    """What the plant's noise was multiplied by, except for `bias`."""
    new: Outcome
    old: Outcome
    gain: Estimate
    logged: Estimate | None
    bias: Estimate | None
    """The old controller's simulated return less the logged one."""
    conclusive: bool
    """Whether the gain has a sure sign, and is at least twice any sure bias."""
    sentences: tuple[str, ...] = ()


class Comparison(NamedTuple):
    verdict: Verdict
    new: Rollout
    old: Rollout


@torch.no_grad()
def judge(env: ModelEnv, controller: Controller) -> Comparison:
    """Both controllers get the same held-out starts and the same noise."""
    simulator, starts = env.simulator, env.starts
    rows, count = starts.validation_windows(max(1, min(env.settings.verdict.rollouts, _MOST_STEPS // starts.horizon)))
    temperature = env.settings.verdict.temperature
    new, old = (
        env.rollout(rows, acting, simulator.tempered(env.fixed_noise(1), temperature))
        for acting in (controller.acting(rows), {})
    )
    as_logged = old if temperature == 1 else env.rollout(rows, {}, env.fixed_noise(1))
    env.raise_faults()
    gain = Estimate.of(_returns(new, count) - _returns(old, count))
    logged, known = _logged(env, rows, count)
    bias = Estimate.of(_returns(as_logged, count)[:, known] - logged) if starts.whole and known.any() else None
    outweighed = bias is not None and bias.has_sign and abs(bias.mean) > abs(gain.mean) / 2
    verdict = Verdict(
        horizon=starts.horizon,
        starts=count,
        temperature=temperature,
        new=_outcome(env, controller.name, new, count),
        old=_outcome(env, _old_name(env), old, count),
        gain=gain,
        logged=None if bias is None else Estimate.of(logged[None]),
        bias=bias,
        conclusive=gain.has_sign and not outweighed,
    )
    sentences = (*_sentences(verdict, simulator.task.period), *controller.describe())
    return Comparison(verdict.model_copy(update={"sentences": sentences}), new, old)


def figure(value: float) -> str:
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e7 else f"{value:.4g}"


def _returns(rollout: Rollout, count: int) -> np.ndarray:
    """[members, starts], averaged over each start's repeats."""
    return rollout.reward.double().sum(1).unflatten(1, (-1, count)).mean(1).cpu().numpy()


def _old_name(env: ModelEnv) -> str:
    task = env.simulator.task
    if all(name in task.externals for name in env.actions):
        return "the logged actions"
    return "the cloned controller" if any(name in task.networks for name in env.actions) else "the present controller"


def _outcome(env: ModelEnv, name: str, rollout: Rollout, count: int) -> Outcome:
    simulator, running = env.simulator, rollout.running
    values = {variable: value[running] for variable, value in rollout.values.items()}
    some = torch.linspace(0, int(running.sum()) - 1, min(int(running.sum()), _SUPPORT_ROWS)).long()
    checked = {variable: value[some] for variable, value in values.items()}
    region = logged_region(simulator, env.starts.table.logs, env.actions, env.tuned)
    return Outcome(
        name=name,
        returns=Estimate.of(_returns(rollout, count)),
        outside_logs=float(region.outside(checked).float().mean()),
        clamped=float(simulator.clamped(rollout.values)[running].float().mean()),
        limits={each.text: float((each.excess(values) > 0).float().mean()) for each in env.constraints},
    )


def _logged(env: ModelEnv, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The returns that were logged, and which starts have one. A row with a gap counts as its window's average."""
    window = with_hidden(env.simulator, rows.map(lambda tensor: tensor[:, :, :count])).window
    complete = window.complete(window.values)
    env.reward.check(window.values, complete, "logged")
    known = complete[0].sum(0)
    returns = env.reward(window.values, complete)[0].double().sum(0) * window.valid[0].sum(0) / known
    return returns[known > 0].cpu().numpy(), (known > 0).cpu().numpy()


def _sentences(verdict: Verdict, period: float | None) -> tuple[str, ...]:
    new, old, gain, logged = verdict.new, verdict.old, verdict.gain, verdict.logged
    if verdict.conclusive:
        finding = f"In the simulator, {new.name} is {'better' if gain.mean > 0 else 'WORSE'} than {old.name}"
    else:
        finding = f"The gain is within the error: nothing shows that {new.name} is better than {old.name}"
    rougher = "" if verdict.temperature == 1 else f", with {verdict.temperature:g} times the noise that the logs show"
    sentences = [
        f"{finding}. The estimated gain is {gain}{rougher}.",
        f"Returns are estimates over {span(verdict.horizon, period)} from {counted(verdict.starts, 'held-out start')}, "
        f"with 95% intervals: {new.returns} for {new.name}, and {old.returns} for {old.name}. "
        + (f"From the same starts, the plant really earned {logged}." if logged else "No log is as long as that."),
    ]
    if verdict.bias and verdict.bias.has_sign and abs(verdict.bias.mean) > abs(gain.mean) / 10:
        sentences.append(
            f"Take care: the simulator {'over' if verdict.bias.mean > 0 else 'under'}rates {old.name} by "
            f"{figure(abs(verdict.bias.mean))}, and the gain may be off by as much."
        )
    sentences.append(
        f"In {percent(new.outside_logs)} of steps, {new.name} is where nothing like its state and action was logged, "
        f"against {percent(old.outside_logs)} for {old.name}."
        + (" There the simulator extrapolates." if new.outside_logs > old.outside_logs + 0.1 else "")
    )
    if new.clamped:
        sentences.append(f"The simulator ran away under {new.name}: {percent(new.clamped)} of steps were clamped.")
    sentences += [
        f"The limit {limit} is broken in {percent(share)} of steps, against {percent(old.limits[limit])} before."
        for limit, share in new.limits.items()
    ]
    return tuple(sentences)
