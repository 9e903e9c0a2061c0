"""The members that a search never met, and what they make of one controller beside another."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from revive.control.controller import Controller
from revive.control.extras import padded
from revive.control.horizon import whole_length
from revive.control.model_env import ModelEnv, Rollout
from revive.control.starts import Windows, with_hidden
from revive.control.uncertainty import plant_region
from revive.control.verdict import Cause, Estimate
from revive.dataset import Split
from revive.evaluation.identification import unidentified
from revive.logs.logs import Logs
from revive.model import Acting, SharedAct

_MOST_STEPS = 200_000  # simulated for each member; a long horizon gets fewer rollouts
_USUAL = 0.9  # the share of the old controller's steps that lie within the edge
_POOR = 0.05  # the quantile of the logged rewards that a step outside the logs is worth at most


class Trial(NamedTuple):
    """One controller from one set of starts. Arrays are [members, starts], averaged over each start's repeats."""

    windows: Windows
    rollout: Rollout
    distance: Tensor
    """[M, T, B]. From the logs, where up to 1 is inside."""
    edge: float
    """The distance up to which no step is doubted."""
    returns: np.ndarray
    breaches: np.ndarray
    """What broken limits cost, in the reward's units."""
    stakes: dict[Cause, np.ndarray]
    """What the returns lose if each doubtful part is valued pessimistically."""
    hopes: dict[Cause, np.ndarray]
    """What they gain if such parts are valued optimistically."""


class Finding(NamedTuple):
    gain: Estimate
    pessimistic: Estimate
    causes: tuple[Cause, ...]
    """What a sure gain or loss rests on."""

    @property
    def is_better(self) -> bool:
        return self.gain.is_gain and not self.causes


class Judges:
    def __init__(self, env: ModelEnv, training: Logs | None = None, searched: bool = False) -> None:
        """`training` is what the simulator learned from. A controller that was `searched` has met some members."""
        self.env, simulator, starts = env, env.simulator, env.starts
        self.none_left = searched and env.searched_members == simulator.members
        self.first = env.searched_members if searched and not self.none_left else 0
        self.logs = padded(training, simulator) if training else starts.table.logs
        settings = env.settings
        self._rollouts = settings.mpc.rollouts if searched and settings.plans else settings.verdict.rollouts
        self.region = plant_region(simulator, self.logs, env.actions)
        self.unidentified, self.only_declared = unidentified(simulator, self.logs, env.actions)
        self.horizon = env.settings.verdict.horizon or whole_length(
            simulator, starts.everywhere, env.actions, starts.horizon
        )
        self.choosing, self.held_out = self._windows(starts.search), self._windows(starts.held_out)

    @cached_property
    def old(self) -> tuple[Trial, Trial]:
        """The old controller from the starts that choose, and from the held-out ones."""
        return self.trial(None, self.choosing), self.trial(None, self.held_out)

    @cached_property
    def bias(self) -> Estimate | None:
        """The old controller's simulated return less the logged one, from all starts."""
        gaps, independent = [], 0.0
        for trial in self.old:
            windows, (known, logged, _) = trial.windows, self.logged(trial.windows)
            rollout = trial.rollout if self.env.settings.verdict.temperature == 1 else self._rollout({}, windows, 1)
            gaps.append(self.summed(rollout.reward, windows)[:, known] - logged)
            independent += windows.independent * known.mean()
        every = np.hstack(gaps)
        return Estimate.of(every, self.first, independent) if every.size else None

    @cached_property
    def error(self) -> float:
        """The simulator's measured error on the old controller: the bias, less what chance alone would show."""
        if self.bias is None:
            return 0.0
        chance = 0.0 if self.bias.high is None else (self.bias.high - self.bias.mean) / 1.96
        return max(0.0, self.bias.mean**2 - chance**2) ** 0.5

    @torch.no_grad()
    def trial(self, controller: Controller | None, windows: Windows) -> Trial:
        """Without a controller, the old one acts. All trials from the same windows get the same noise."""
        env, temperature = self.env, self.env.settings.verdict.temperature
        rollout = self._rollout(controller.acting(windows.rows) if controller else {}, windows, temperature)
        reward, running, logged = rollout.reward, rollout.running, env.logged_rewards
        distance = torch.zeros_like(reward)
        if variables := self.region.variables:  # there are none if the whole plant is known
            distance[running] = self.region.distance({name: rollout.values[name][running] for name in variables})
        clamped = (env.simulator.clamped(rollout.values).cumsum(1) > 0) & running
        # The old controller's runs are checked against the logs, so the simulator is not doubted as far as they go.
        edge = self.old[0].edge if controller else _edge(distance[running & ~clamped])
        # Doubt grows from that edge to twice that far. There a step may lose as much as it seems to gain.
        poor = (2 * env.reward_mean - reward).clamp(max=float(logged.quantile(_POOR)))
        stakes: dict[Cause, Tensor] = {
            "outside_logs": (distance / edge - 1).clamp(0, 1) * (reward - poor).relu() * ~clamped,
            "clamped": (reward - poor.clamp(max=float(logged.min()))).relu() * clamped,
            "cliff": env.cliff_cost(rollout),
        }
        returns = self.summed(reward, windows)
        summed = {cause: self.summed(each, windows) for cause, each in stakes.items()}
        if controller and self.unidentified:
            summed["unidentified"] = returns - self._with_old_columns(controller, windows)
        breaches = self.summed(env.breach_cost(rollout), windows) * env.reward_std
        unsure: dict[Cause, Tensor] = {"clamped": clamped, "not_finite": rollout.broken & ~clamped}
        shortfall = (float(logged.max()) - reward).relu()
        hopes = {cause: self.summed(shortfall * steps, windows) for cause, steps in unsure.items()}
        return Trial(windows, rollout, distance, edge, returns, breaches, summed, hopes)

    def compare(self, new: Trial, old: Trial, with_limits: bool = False, strict: bool = True) -> Finding:
        """If `strict`, an episode that was lost may lose as much as it seems to gain, even before it strayed."""
        gains = new.returns - old.returns - with_limits * (new.breaches - old.breaches)
        stakes = {cause: new.stakes[cause] - old.stakes.get(cause, 0.0) for cause in new.stakes}
        stakes |= {cause: new.stakes.get(cause, 0.0) + hope for cause, hope in old.hopes.items()}
        if strict:  # it has often slipped past an ending at which the plant would have stopped
            lost, windows = new.rollout.lost, new.windows
            earned = self.summed(new.rollout.reward * lost.any(1, keepdim=True), windows)
            ahead = earned - self.summed(lost.float(), windows) * old.returns
            stakes["outside_logs"] = stakes["outside_logs"] + 2 * ahead.clip(min=0)
        unknown = stakes.get("unidentified", 0 * gains)
        # What such an action seems to do may be as large the other way.
        stakes = {cause: (1 + (cause == "unidentified")) * each for cause, each in stakes.items()}
        stakes = {cause: each for cause, each in stakes.items() if each[self.first :].mean() > 0}

        def estimate(values: np.ndarray) -> Estimate:
            return Estimate.of(values, self.first, new.windows.independent, self.error)

        gain, pessimistic = estimate(gains), estimate(gains - sum(stakes.values()))
        causes: list[Cause] = []
        if gain.is_gain and not pessimistic.is_gain:
            causes = [cause for cause, each in stakes.items() if not estimate(gains - each).is_gain]
            causes = causes or [max(stakes, key=lambda cause: stakes[cause].mean())]
        elif gain.has_sign and gain.mean < 0:
            excuses: dict[Cause, np.ndarray] = {"unidentified": -2 * unknown, "not_finite": new.hopes["not_finite"]}
            causes = [cause for cause, each in excuses.items() if not estimate(-gains - each).is_gain]
            causes += ["outside_logs"] * self._strays_more(new, old)
        return Finding(gain, pessimistic, tuple(causes))

    def summed(self, steps: Tensor, windows: Windows) -> np.ndarray:
        """[M, T, B] to [members, starts]. A cell that is not finite is left out."""
        return steps.nan_to_num(0, 0, 0).double().sum(1).unflatten(1, (-1, windows.distinct)).mean(1).cpu().numpy()

    @torch.no_grad()
    def logged(self, windows: Windows) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Which starts have a logged return, those returns, and their terms. A gap counts as its window's average."""
        logged = with_hidden(self.env.simulator, windows.rows.map(lambda cells: cells[:, :, : windows.distinct]))
        window, reward = logged.window, self.env.reward
        complete = window.complete(window.values) & windows.whole
        scored, rows = reward.score(reward.with_previous(logged), complete), complete[0].sum(0).cpu().numpy()
        known = rows > 0
        scale = window.valid[0].sum(0).cpu().numpy()[known] / rows[known]
        terms = {name: self.summed(each, windows)[0, known] * scale for name, each in scored.terms.items()}
        return known, self.summed(scored.reward, windows)[0, known] * scale, terms

    def _strays_more(self, new: Trial, old: Trial) -> bool:
        """Whether more of its episodes were cut short for leaving the logs, which makes a loss no surer than a gain."""
        lost = (self.summed(trial.rollout.lost.float(), trial.windows) for trial in (new, old))
        return Estimate.of(next(lost) - next(lost), self.first).is_gain

    def _windows(self, part: Split) -> Windows:
        rollouts = max(1, min(self._rollouts, _MOST_STEPS // self.horizon))
        return self.env.starts.onward(part, self.horizon, rollouts)

    @torch.no_grad()
    def _rollout(self, acting: Acting, windows: Windows, temperature: float) -> Rollout:
        env = self.env
        noise = env.fixed_noise(1 if windows is self.held_out else 2**20)
        rollout = env.rollout(windows.rows, acting, env.simulator.tempered(noise, temperature), may_stop=True)
        env.simulator.raise_faults()
        return rollout

    def _with_old_columns(self, controller: Controller, windows: Windows) -> np.ndarray:
        """The returns if the old controller went on setting the columns whose effect is unknown."""
        env, acting = self.env, dict(controller.acting(windows.rows))
        for name in {name for name, _ in self.unidentified}:
            if name not in acting:  # it is set through tuned parameters, which cannot be shared
                acting = {}
                break
            left = [(name, slot.position) in self.unidentified for slot in env.simulator.scaling[name].owners]
            acting[name] = SharedAct(acting[name], torch.tensor(left, device=env.simulator.device))
        return self.summed(self._rollout(acting, windows, env.settings.verdict.temperature).reward, windows)


def _edge(distances: Tensor) -> float:
    finite = distances[distances.isfinite()].cpu().numpy()
    return max(1.0, float(np.quantile(finite, _USUAL))) if len(finite) else 1.0
