"""Generator updates: how the graph learns from one matcher's reward."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from revive.dataset import Rows, Scale, Values
from revive.learn.adversarial.matcher import Matcher
from revive.learn.adversarial.matcher_input import MatcherInput
from revive.learn.adversarial.matcher_specs import MatcherSpec
from revive.learn.context import Context
from revive.learn.groups import find_groups
from revive.learn.hooks.calls import rule_reward
from revive.learn.hooks.graph import member_graphs
from revive.learn.one_step import OneStepLoss
from revive.model import Simulator, build_backbone, pick_sample, stores
from revive.task import Rule, Settings
from revive.training import Metrics, batch_statistics, clipped_surrogate, gae


class Reward:
    """The matcher's reward, the error from the log, and the user's rule."""

    def __init__(self, simulator: Simulator, matcher: Matcher, rule: Rule | None, context: Context) -> None:
        self.matcher, self.rule, self.workers = matcher, rule, context.workers
        self.error_weight, self.metric_nodes = context.settings.adversarial.error_weight, simulator.metric_nodes
        self._scaling = simulator.scaling
        self._graphs = member_graphs(simulator) if rule else []

    def __call__(self, logged: Rows, simulated: Values, running: Tensor) -> Tensor:
        """[M, T, B]. `logged` is the window without its history."""
        workers, weight = self.workers, self.error_weight
        reward = (1 - weight) * workers.standardised(self.matcher.reward(logged, simulated, running), running)
        if weight:
            error, known = absolute_error(logged, simulated, self.metric_nodes, self._scaling)
            reward = reward + weight * workers.standardised(-error, running & known) * known
        if self.rule:
            ruled = rule_reward(self.rule, simulated, self._graphs)
            ruled = workers.standardised(ruled, running) if self.rule.normalize else ruled
            reward = reward + self.rule.weight * ruled
        return torch.where(running, reward, 0.0)


def absolute_error(
    logged: Rows, simulated: Values, names: tuple[str, ...], scaling: Mapping[str, Scale]
) -> tuple[Tensor, Tensor]:
    """Each row's mean error over its known cells, and whether it has any. Both are [M, T, B]."""
    error, known = logged.errors(simulated, names, scaling)
    return (error.abs() * known).sum(-1) / known.sum(-1).clamp(min=1), known.any(-1)


def uses_ppo(simulator: Simulator, spec: MatcherSpec) -> bool:
    """PPO needs sampled nodes, all with a likelihood. Hidden nodes are never sampled. Otherwise SVG takes its place."""
    asked = simulator.settings.adversarial.generator != "svg"
    return asked and bool(spec.rewarded) and set(spec.rewarded).issubset(simulator.likelihood_nodes)


def _keeps_the_plants_mean(settings: Settings, spec: MatcherSpec) -> bool:
    """A matcher would bend that mean until the logged controller looks right, at the cost of every other controller."""
    learns = settings.adversarial.plant
    return learns == "noise" or (learns == "auto" and spec.rule is None and settings.cloning.steps > 0)


def _controller(simulator: Simulator) -> set[str]:
    """The logged actions, and the hidden nodes that feed them."""
    actions = set(simulator.task.actions).intersection(simulator.observed)
    return actions | simulator.task.upstream(actions).intersection(simulator.hidden)


@stores("exploded", "network", "optimiser", input_of="input")
class Critic(nn.Module):
    """The value network for one matcher's reward."""

    def __init__(self, input_of: MatcherInput, context: Context) -> None:
        super().__init__()
        self.input_of, self.workers, self.settings = input_of, context.workers, context.settings.adversarial.value
        members = context.settings.model.members
        self.network = build_backbone(self.settings, members, input_of.inputs, 1, context.seeds.weights).eval()
        # [M]. How many of the latest losses in a row were above the limit.
        self.exploded = nn.Buffer(torch.zeros(members, dtype=torch.long))
        self.to(context.device)
        self.optimiser = context.optimiser([self.network], self.settings.lr, self.settings.clip)

    def forward(self, values: Values, running: Tensor) -> Tensor:
        return self.network(self.input_of(values), None, running)[0][..., 0]

    def learn(self, values: Values, running: Tensor, target: Tensor, active: Tensor) -> Tensor:
        with batch_statistics([self.network], active):
            loss = self.workers.mean((self(values, running) - target).square(), running)
        self.optimiser.step(loss, active)
        streak = torch.where(loss <= self.settings.explosion_loss, 0, self.exploded + 1)
        self.exploded.copy_(torch.where(active, streak, self.exploded))
        return loss.detach()


@stores("critic", "optimiser")
class Generator(nn.Module):
    """The nodes that one matcher trains, with the two ways in which they can learn from it."""

    def __init__(self, simulator: Simulator, spec: MatcherSpec, matcher: Matcher, critic: Critic, context: Context):
        super().__init__()
        self.context, self.workers, self.settings = context, context.workers, context.settings.adversarial
        settings = self.settings
        self.reward = Reward(simulator, matcher, spec.rule, context)
        self._borrowed = simulator, matcher  # owned by the phase, so kept out of this module's state
        self.critic, self.rewarded = critic, spec.rewarded
        nodes = [simulator.networks[name] for name in spec.trains]
        self.optimiser = context.optimiser(nodes, settings.lr, settings.clip, 0, settings.momentum)
        if _keeps_the_plants_mean(context.settings, spec):
            controller = _controller(simulator)
            plant = [node for node in nodes if node.name not in controller]
            self.optimiser.hold({weight: mask for node in plant for weight, mask in node.weights_of_mean().items()})
        groups = [g for g in find_groups(simulator.task, simulator.observed) if set(g.networks) & set(spec.trains)]
        self._cloning_losses = [OneStepLoss(simulator, context, g) for g in groups if settings.cloning_weight]
        self._sampler = context.sampler(settings.batch, settings.horizon, simulator.past, rollout=True)

    @property
    def simulator(self) -> Simulator:
        return self._borrowed[0]

    @property
    def active(self) -> Tensor:
        return self._borrowed[1].gate.generator_active

    def _draw(self) -> Rows:
        logged, repeats = self._sampler.draw(), self.settings.repeats
        return logged.map(lambda tensor: tensor.repeat_interleave(repeats, 2)) if repeats > 1 else logged

    def _roll_out(self, logged: Rows) -> tuple[Values, Tensor, Tensor, Tensor]:
        """A sampled rollout beside these windows, with its running steps, values and advantages."""
        simulator, window, settings = self.simulator, logged.window, self.settings
        simulated = simulator.free_run(logged, pick_sample(self.context.seeds.noise))
        running = simulator.running(simulated, window.valid)
        reward, value = self.reward(window, simulated, running), self.critic(simulated, running)
        advantage = gae(reward, value, running, simulator.ended(simulated), settings.gamma, settings.gae_lambda)
        return simulated, running, value, advantage

    def _clamped(self, simulated: Values, running: Tensor) -> Metrics:
        return {"clamped": self.workers.mean(self.simulator.clamped(simulated).float(), running)}

    def _update(self, loss: Tensor) -> Metrics:
        cloning_loss = sum(one_step.on_fresh_batch() for one_step in self._cloning_losses)
        norm = self.optimiser.step(loss + self.settings.cloning_weight * cloning_loss, self.active)
        return {"loss": loss.detach(), "gradient_norm": norm}

    def ppo(self) -> Metrics:
        """Proximal policy optimisation (Schulman et al. 2017). Each node is a policy with a ratio of its own."""
        logged = self._draw()
        with torch.no_grad():
            simulated, running, value, advantage = self._roll_out(logged)
            target, advantage = value + advantage, self.workers.standardised(advantage, running)
        rows, before = logged.continued(simulated, running), None
        for _ in range(self.settings.ppo_passes):
            log_prob = self._log_prob(rows)
            before = log_prob.detach() if before is None else before
            surrogate = clipped_surrogate(log_prob - before, advantage[..., None], self.settings.ppo_epsilon)
            metrics = self._update(-self.workers.mean(surrogate.mean(-1), running))
            metrics["value_loss"] = self.critic.learn(simulated, running, target, self.active)
        return metrics | self._clamped(simulated, running)

    def _log_prob(self, rows: Rows) -> Tensor:
        """[M, T, B, nodes]"""
        simulator = self.simulator
        rows = simulator.fill(rows, simulator.hidden)
        window = rows.window.values
        distributions = {name: simulator.networks[name].teacher_forced(rows).distribution for name in self.rewarded}
        return torch.stack([each.log_prob(window[name]) for name, each in distributions.items()], -1)

    def svg(self) -> Metrics:
        """Stochastic value gradients (Heess et al. 2015): the lambda-return is differentiated through the rollout."""
        logged = self._draw()
        simulated, running, value, advantage = self._roll_out(logged)
        returns = value + advantage
        # A return holds some 1 / (1 - gamma * lambda) rewards. Unscaled, they would outweigh the cloning loss.
        per_step = max(1 - self.settings.gamma * self.settings.gae_lambda, 1 / logged.steps)
        metrics = self._update(-per_step * self.workers.mean(returns, running))
        detached = {name: each.detach() for name, each in simulated.items()}
        metrics["value_loss"] = self.critic.learn(detached, running, returns.detach(), self.active)
        return metrics | self._clamped(detached, running)
