"""Tries the settings and the user's code once, so that a mistake shows before training starts."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch

from revive.dataset import Split, Table, fit_scaling, with_counters
from revive.errors import ReviveError
from revive.learn.adversarial.generators import uses_ppo
from revive.learn.adversarial.matcher_specs import MatcherSpec, matcher_specs
from revive.learn.context import Context
from revive.learn.groups import find_groups
from revive.learn.hooks.calls import rule_reward
from revive.learn.hooks.graph import member_graphs
from revive.learn.one_step import OneStepLoss
from revive.logs.logs import Logs
from revive.model import FunctionNode, NodeSetup, Simulator, kind_of, pick_sample
from revive.task import Expert, Settings, Task, ancestors

_USE_TORCH = "Write it with torch, and add `-> torch.Tensor` to its `def` line."


@torch.enable_grad()
def dry_run(simulator: Simulator, context: Context) -> list[str]:
    """Raises what is wrong, and returns warnings."""
    task, adversarial, rule = simulator.task, context.settings.adversarial, context.code.rule
    if not task.trained:
        _try_rollout(simulator, context)
        return [f"{rule.where} has no effect, because the equations decide every learned node."] if rule else []
    for name in context.code.losses:
        if name not in simulator.observed:
            raise ReviveError(f"{task.path}: {name!r} has a loss of its own, but no data. Add its array to the data.")
        if name not in simulator.likelihood_nodes:
            raise ReviveError(f"{task.path}: {name!r} predicts no distribution to give a loss. Remove its `loss_type`.")
    if noisy := [name for name in simulator.hidden if task.nodes[name].options.noise != "auto"]:
        raise ReviveError(f"{task.path}: {noisy[0]!r} has no data, so it has no noise. Remove its `noise`.")
    if context.settings.selection.measure == "nll" and adversarial.rounds and not simulator.likelihood_nodes:
        raise ReviveError("selection.measure is nll, but no logged node has a likelihood. Choose another measure.")
    for group in find_groups(task, simulator.observed):
        _try_loss(OneStepLoss(simulator, context, group))
    specs = matcher_specs(task, simulator.observed, adversarial, rule)
    context.validation_batch(1, 1, 0, rollout=True)
    warnings = _try_rollout(simulator, context)
    if adversarial.rounds and adversarial.generator == "svg":
        for expert in _numpy_experts(simulator, task.nodes):
            warnings.append(f"{expert} passes no gradient, so `svg` learns nothing through it. {_USE_TORCH}")
    if adversarial.rounds and adversarial.generator == "ppo":
        for name in sorted({name for spec in specs for name in spec.rewarded} - set(simulator.likelihood_nodes)):
            warnings.append(f"{name!r} has no likelihood, so its matcher trains by `svg` in place of `ppo`.")
    if adversarial.rounds and adversarial.generator != "svg":
        for name in _beyond_ppo(simulator, specs):
            warnings.append(
                f"The matchers do not train {name!r}: it is hidden and feeds no sampled node, so `ppo` has no "
                "likelihood ratio for it. It learns from the logs alone. To change that, set adversarial.generator=svg "
                "and adversarial.plant=all."
            )
    return warnings


def try_equations(task: Task, logs: Logs, experts: Mapping[str, Expert]) -> None:
    """Raises what `train` would before their fit."""
    scaling = fit_scaling(task, with_counters(task, logs, logs.rows))
    table = Table(task, logs, scaling)
    for node in [node for node in task.nodes.values() if node.physics]:
        setup = NodeSetup(task, node.name, scaling, Settings(), table.observed, experts[node.name])
        kind_of(node).select_structure(setup, Split(table, np.ones((1, logs.rows), bool), "logged"), torch.Generator())


def _beyond_ppo(simulator: Simulator, specs: Iterable[MatcherSpec]) -> list[str]:
    """The hidden nodes that a matcher is meant to train, but that no likelihood ratio reaches."""
    through_hidden = {name: simulator.task.nodes[name].inputs for name in simulator.hidden}
    meant, reached = set(), set()
    for spec in specs:
        sampled = {name: simulator.task.nodes[name].inputs for name in spec.rewarded}
        meant |= set(spec.trains)
        reached |= ancestors(sampled, through_hidden | sampled) if uses_ppo(simulator, spec) else set(spec.trains)
    return [name for name in simulator.hidden if name in meant - reached]


def _try_loss(loss: OneStepLoss) -> None:
    value = loss.on_fresh_batch()
    if loss.user_losses and not value.isfinite().all():
        where = " or ".join(function.where for function in loss.user_losses.values())
        raise ReviveError(f"{where} gave NaN or infinity on its first batch. Guard its divisions and logarithms.")
    for node in [node for node in loss.nodes if node.name in loss.group.hidden]:
        weights = [parameter for parameter in node.parameters() if parameter.requires_grad]
        gradients = (
            torch.autograd.grad(value.sum(), weights, retain_graph=True, allow_unused=True) if value.grad_fn else ()
        )
        if all(gradient is None for gradient in gradients):
            experts = " and ".join(_numpy_experts(loss.simulator, (*loss.group.hidden, *loss.group.logged)))
            fix = f" through {experts}. {_USE_TORCH}" if experts else ". Make the functions that read it smooth in it."
            raise ReviveError(f"{loss.simulator.task.path}: {node.name!r} has no data, and no gradient reaches it{fix}")


def _numpy_experts(simulator: Simulator, names: Iterable[str]) -> list[str]:
    nodes = [simulator.nodes[name] for name in names]
    return [node.expert.where for node in nodes if isinstance(node, FunctionNode) and not node.expert.wants_torch]


def _try_rollout(simulator: Simulator, context: Context) -> list[str]:
    adversarial, rule = context.settings.adversarial, context.code.rule
    rows = context.sampler(4, min(3, adversarial.horizon), simulator.past, rollout=True).draw()
    with torch.set_grad_enabled(adversarial.generator == "svg"):
        simulated = simulator.free_run(rows, pick_sample(context.seeds.noise))
        simulator.raise_faults()
        reward = rule_reward(rule, simulated, member_graphs(simulator)) if rule else None
    if rule is None or reward is None:
        return []
    if not reward.isfinite().all():
        raise ReviveError(
            f"{rule.where} gave NaN or infinity on its first rollout. Guard its divisions and logarithms."
        )
    if not adversarial.rounds:
        return [f"{rule.where} has no effect, because adversarial.rounds is 0."]
    if adversarial.generator == "svg" and not reward.requires_grad:
        return [f"{rule.where} passes no gradient, so `svg` learns little from it. Use adversarial.generator=ppo."]
    return []
