"""The simulator with a reward and starts: where controllers are rolled out and scored."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from revive.control.controller import Controller
from revive.control.policy.limits import sort_limits
from revive.control.reward import Reward
from revive.control.starts import Starts, with_hidden
from revive.control.uncertainty import UncertaintyPenalty
from revive.dataset import Rows, Values
from revive.errors import ReviveError
from revive.model import Acting, Pick, Prediction, Simulator, pick_sample
from revive.task import ControlSettings

_PENALTY_STRIDE = 4
_VALIDATION_ROLLOUTS, _MOST_VALIDATION_STEPS = 256, 100_000


class Rollout(NamedTuple):
    rows: Rows
    """The windows that gave the starts."""
    values: Values
    reward: Tensor
    """[M, T, B], and zero once the episode has ended."""
    running: Tensor


class ModelEnv:
    def __init__(
        self,
        simulator: Simulator,
        starts: Starts,
        reward: Reward,
        actions: Sequence[str],
        settings: ControlSettings,
        tuned: Sequence[str] | None = None,
    ) -> None:
        """`tuned` is given when the user's own controller acts. It lists the externals that no network reads."""
        self.simulator, self.starts, self.reward, self.settings = simulator, starts, reward, settings
        self.actions, self.tuned = tuple(actions), tuple(tuned or ())
        if unlogged := [name for name in actions if name not in simulator.observed]:
            raise ReviveError(f"{unlogged[0]!r} was never logged, so nothing is known of what it does. Choose another.")
        self.constraints = sort_limits(simulator.task, simulator.scaling, actions, settings.limits, tuned is None)[1]
        self.logged = with_hidden(simulator, starts.sample(2048, 1, rollout=False)).window
        self.reward_mean, self.reward_std = self._logged_reward()
        self._constraint_scales = [1 / self._std(each.variable, each.slot.start) for each in self.constraints]
        self._uncertainty = UncertaintyPenalty(simulator, starts, actions, self.tuned) if settings.caution else None
        rollouts = min(_VALIDATION_ROLLOUTS, _MOST_VALIDATION_STEPS // starts.horizon)
        self._validation_rows = starts.validation_windows(max(1, rollouts // simulator.members))[0]

    def rollout(self, rows: Rows, acting: Acting, pick: Pick) -> Rollout:
        """A rollout as long as the windows. Where a log ends sooner, its externals keep their last values."""
        simulator, window = self.simulator, rows.window
        given = {name: window.held(name) for name in simulator.task.externals if name not in acting}
        values = simulator.rollout(simulator.begin(rows), given, rows.steps, pick, acting)
        running = simulator.running(values, torch.ones_like(window.valid))
        return Rollout(rows, values, self.reward(values, running), running)

    def objective(self, rollout: Rollout, penalty_stride: int = 1) -> Tensor:
        """[M, T, B]. The reward less all penalties, in standard deviations of the logged reward.

        The uncertainty penalty is costly, so it can be estimated from one window in `penalty_stride`.
        """
        # Where an episode can end, the reward's zero decides whether ending it is good.
        mean = 0.0 if "done" in rollout.values else self.reward_mean
        objective = (rollout.reward - mean) / self.reward_std
        for constraint, scale in zip(self.constraints, self._constraint_scales, strict=True):
            objective = objective - self.settings.limit_weight * scale * constraint.excess(rollout.values)
        if self._uncertainty is not None:
            batch = rollout.rows.batch
            count = -(-batch // penalty_stride)
            values = {name: value[:, :, :count] for name, value in rollout.values.items()}
            rows = rollout.rows.map(lambda cells: cells[:, :, :count])
            penalty = self._uncertainty(rows, values, rollout.running[:, :, :count])
            weight = self.settings.caution * batch / count
            objective = objective - weight * torch.nn.functional.pad(penalty, (0, batch - count))
        return torch.where(rollout.running, objective, 0.0)

    def cost(self, rollout: Rollout) -> Tensor:
        """[1]. What a search minimises: the negated mean of the objective."""
        return -self.objective(rollout, _PENALTY_STRIDE).mean()[None]

    @torch.no_grad()
    def validate(self, controller: Controller) -> dict[str, Tensor]:
        """From held-out starts, always with the same noise. `held_out` is the cost a step, penalties included."""
        rollout = self.rollout(self._validation_rows, controller.acting(self._validation_rows), self.fixed_noise(0))
        return {"held_out": self.cost(rollout), "return": rollout.reward.sum(1).mean()[None]}

    def fixed_noise(self, seed: int) -> Pick:
        """Common random numbers for the plant. The cloned controller draws from a separate stream."""
        plant, clone = (pick_sample(Generator(self.simulator.device).manual_seed(2 * seed + at)) for at in range(2))

        def pick(name: str, prediction: Prediction) -> Tensor:
            return (clone if name in self.actions else plant)(name, prediction)

        return pick

    def raise_faults(self) -> None:
        self.simulator.raise_faults()
        self.reward.raise_faults()

    @torch.no_grad()
    def _logged_reward(self) -> tuple[float, float]:
        complete = self.logged.complete(self.logged.values)
        if not complete.any():
            raise ReviveError("No row of the logs holds every variable, so the reward cannot be tried. Fill the gaps.")
        self.reward.check(self.logged.values, complete, "logged")
        reward = self.reward(self.logged.values, complete)[complete].double()
        mean, std = float(reward.mean()), float(reward.std(correction=0))
        return mean, std if std > 1e-6 * abs(mean) else abs(mean) or 1.0

    def _std(self, name: str, place: int) -> float:
        cells = self.simulator.scaling[name].around_mean(self.logged.values[name][self.logged.complete([name])])
        cells = cells[:, place].contiguous()
        return max(float(cells.std(correction=0)), 1e-3)
