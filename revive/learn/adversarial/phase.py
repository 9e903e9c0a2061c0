"""The whole graph learns to make long rollouts that its matchers cannot tell from the logs.

This is adversarial imitation (GAIL; Ho and Ermon 2016), with the simulator itself as the policy that imitates.
"""

import torch
from loguru import logger
from torch import nn

from revive.dataset import Rows
from revive.learn.adversarial.generators import Critic, Generator, uses_ppo
from revive.learn.adversarial.matcher import Matcher
from revive.learn.adversarial.matcher_input import MatcherInput
from revive.learn.adversarial.matcher_specs import matcher_specs
from revive.learn.adversarial.precision import has_bfloat16, lower_precision
from revive.learn.adversarial.schedule import Schedule
from revive.learn.adversarial.selection import Selection
from revive.learn.cloning import CloningStep
from revive.learn.context import Context
from revive.learn.groups import find_groups
from revive.model import Simulator, pick_mode, pick_point, pick_sample, stores
from revive.training import Metrics, Phase, ProcessGroup, Snapshot, Step, cosine_lr

_MATCHER_HAS_WON = 0.1  # a cross-entropy at which hardly a row is misjudged


@stores("rounds_played", "generator_rounds", "simulator", "players", "cloning_steps", "ema", "selection", "schedule")
class Adversarial(Phase):
    name = "adversarial"
    logs_every_step = True
    added_keys = ("schedule/",)

    def __init__(self, simulator: Simulator, context: Context) -> None:
        super().__init__()
        self.simulator, self.context, self.settings = simulator, context, context.settings.adversarial
        settings, task, self.steps = self.settings, simulator.task, self.settings.rounds
        sample, self.product_size = context.training.statistics_sample(), context.product_size(settings.batch)
        self._matchers: list[Matcher] = []
        self._generators: list[Generator] = []
        specs = matcher_specs(task, simulator.observed, settings, context.code.rule)
        for spec in specs:
            matcher = Matcher(MatcherInput(simulator, spec.sees, sample), context)
            critic = Critic(MatcherInput(simulator, spec.value_inputs, sample, only_fit=False), context)
            self._matchers.append(matcher)
            self._generators.append(Generator(simulator, spec, matcher, critic, context))
        self.players = nn.ModuleList([*self._matchers, *self._generators])
        groups = find_groups(task, simulator.observed) if settings.cloning_steps else []
        self._cloning_steps = [CloningStep(simulator, context, group, settings.cloning_lr) for group in groups]
        self.cloning_steps = nn.ModuleList(self._cloning_steps)
        self.ema = Snapshot([simulator])
        self.selection = Selection(simulator, context, sample)
        self.rounds_played = nn.Buffer(torch.zeros((), device=context.device))
        self.generator_rounds = nn.Buffer(torch.zeros(len(self._matchers), simulator.members).to(context.device))
        self._sampler = context.sampler(settings.batch, settings.horizon, simulator.past, rollout=True)
        self._matcher_step = context.accelerate("the matchers' step", self._update_matchers)
        by_svg = [context.accelerate("the generator's step", each.svg) for each in self._generators]
        by_ppo = [
            context.accelerate("the generator's step", each.ppo) if uses_ppo(simulator, spec) else otherwise
            for each, spec, otherwise in zip(self._generators, specs, by_svg, strict=True)
        ]
        in_turn = settings.generator == "auto" and not context.code.rule and by_ppo != by_svg
        self.schedule = Schedule(context.settings, in_turn, bool(context.code.rule))
        self._by_svg, self._by_ppo = by_svg, by_ppo
        self._std_step = context.accelerate("std adaptation", self._adapt_std)
        self._lacks_bfloat16 = context.settings.run.bfloat16 and not has_bfloat16(context.device)
        if context.settings.run.bfloat16 and not self._lacks_bfloat16:
            lower_precision(self, simulator, context)

    def advance(self, step: int) -> Metrics:
        settings = self.settings
        metrics = self._train_matchers(step)
        if step <= self.schedule.warm_up:
            return metrics
        for generator in self._generators if settings.lr_decay else ():
            generator.optimiser.lr.fill_(cosine_lr(settings.lr, *self.schedule.progress(step)))
        metrics |= self._train_generators(self._by_svg if step <= self.schedule.handover else self._by_ppo)
        if self._cloning_steps and step % settings.cloning_every == 0:
            for cloning in self._cloning_steps * settings.cloning_steps:
                cloning.step()
            metrics["cloning_loss"] = torch.stack([cloning.latest[0] for cloning in self._cloning_steps]).sum(0)
        if settings.adapt_std != "none":
            self._std_step()
        self.ema.update_ema(settings.ema_decay)
        return metrics

    def validates(self, step: int) -> bool:
        selection = self.context.settings.selection
        return step % selection.quick_every == 0 or step % selection.full_every == 0 or self.schedule.hands_over(step)

    @torch.no_grad()
    def validate(self, step: int, last: bool) -> Metrics:
        with self.ema.in_place():
            metrics = self.selection.quick(step)
        self.schedule.note(step, self.selection.candidate.score, metrics["held_out"])
        hands_over, due = self.schedule.hands_over(step), step % self.context.settings.selection.full_every == 0
        if last or due or hands_over or self.schedule.ends(step):
            metrics |= self.selection.full()
        if hands_over:
            logger.trace(f"Round {step} is the last of svg. ppo goes on from the best weights so far.")
            self.selection.best.restore()
            self.ema.update_ema(0)
        return metrics

    def stop_reason(self) -> str | None:
        value = self.settings.value
        if max(int(generator.critic.exploded.max()) for generator in self._generators) < value.explosion_window:
            return None
        rule = self.context.code.rule
        advice = f"Lower the `weight` of {rule.where}" if rule else "Lower adversarial.value.lr"
        advice += ", or set `normalize = True` in its file" if rule and not rule.normalize else ""
        return f"the last {value.explosion_window} value losses were all above {value.explosion_loss:g}. {advice}"

    def converged(self, step: int) -> str | None:
        if not self.schedule.ends(step):
            return None
        return f"the score has hardly fallen in {self.schedule.idle(step)} rounds. Each member keeps its best weights"

    @torch.no_grad()
    def finish(self) -> list[str]:
        self.selection.best.restore()
        warnings = ["run.bfloat16 had no effect, as this device has no bfloat16."] * self._lacks_bfloat16
        if (rule := self.context.code.rule) and not self.selection.best.step.any():
            warnings.append(
                f"{rule.where} had no effect: no round beat the cloned weights on held-out rows, so those are kept. "
                "Raise its `weight`, adversarial.rounds or adversarial.lr."
            )
        for number, (matcher, rounds) in enumerate(zip(self._matchers, self.generator_rounds, strict=True)):
            if 2 * rounds.min() < self.rounds_played:
                warnings.append(
                    f"The gate of matcher {number} let a member's generator update in only {int(rounds.min())} of "
                    f"{int(self.rounds_played)} rounds. Raise adversarial.gate.high, or switch the gate off."
                )
            if self.rounds_played and matcher.loss.min() < _MATCHER_HAS_WON:
                warnings.append(
                    f"Matcher {number} tells simulated rows from logged ones almost without error, so its reward "
                    "teaches little. Look for a column that the graph cannot explain, and give it `fit: false`."
                )
        return warnings

    def outcome(self) -> str | None:
        if self.context.code.rule or self.selection.best.step.any():
            return None
        return (
            "No adversarial round did better in a full validation, so the simulator stays as it was before the phase."
        )

    def _train_matchers(self, round_number: int) -> Metrics:
        settings = self.settings.matcher
        for matcher in self._matchers:
            matcher.begin_round()
        for attempt in range(1, settings.tries + 1):
            for _ in range(settings.steps):
                metrics = self._matcher_step()
            for matcher in self._matchers:
                matcher.end_try()
            if attempt == settings.tries or not torch.stack([each.unsatisfied for each in self._matchers]).any():
                break
        metrics = metrics | {"matcher_tries": torch.full_like(self._matchers[0].loss, attempt)}
        for number, matcher in enumerate(self._matchers):
            metrics[f"matcher{number}/paused"] = ~matcher.gate.matcher_active
            matcher.end_round(round_number)
        return metrics

    def _update_matchers(self) -> Metrics:
        logged = self._sampler.draw()
        pick = pick_sample(self.context.seeds.noise) if self.settings.matcher.sample else pick_mode
        with torch.no_grad():
            simulated = self.simulator.free_run(logged, pick)
        window = logged.window
        running = self.simulator.running(simulated, window.valid)
        return {
            f"matcher{number}/{name}": figure
            for number, matcher in enumerate(self._matchers)
            for name, figure in matcher.learn(window, simulated, running).items()
        }

    def _train_generators(self, steps: list[Step]) -> Metrics:
        active = torch.stack([generator.active for generator in self._generators])
        self.rounds_played.add_(1)
        self.generator_rounds.add_(active)
        metrics = {f"generator{number}/paused": ~members for number, members in enumerate(active)}
        for number, any_active in enumerate(active.any(1).tolist()):
            for _ in range(self.settings.generator_steps if any_active else 0):
                metrics |= {f"generator{number}/{k}": v for k, v in steps[number]().items()}
        losses = [figure for name, figure in metrics.items() if name.endswith("/loss")]
        return metrics | {"loss": torch.stack(losses).mean(0)} if losses else metrics

    def _adapt_std(self) -> Metrics:
        adapt_std(self.simulator, self._sampler.draw(), self.settings.adapt_std, self.context.workers)
        return {}


@torch.no_grad()
def adapt_std(simulator: Simulator, logged: Rows, how: str, workers: ProcessGroup) -> None:
    """Sets each node's std to its `mean` absolute error in a free run, or to a third of its `max`."""
    window, simulated = logged.window, simulator.free_run(logged, pick_point)
    rows = simulator.fill(logged.continued(simulated, window.valid), simulator.hidden)
    for name, node in simulator.networks.items():
        if name in simulator.observed and not node.frozen:
            error, known = window.errors(simulated, [name], simulator.scaling)
            error = error.abs() * known
            std = workers.mean(error, known) if how == "mean" else workers.gathered(error).amax((1, 2)) / 3
            node.set_std(rows, known, workers.mean, std)
