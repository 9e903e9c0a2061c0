"""Tries the settings and the user's code once, so that a mistake shows before training starts."""

import torch
from loguru import logger

from revive.errors import ReviveError
from revive.learn.contests import plan_contests
from revive.learn.one_step import OneStepLoss, find_groups
from revive.learn.phase import Context
from revive.learn.rewards import rule_reward
from revive.learn.user_graph import member_graphs
from revive.model.simulator import Simulator, pick_sample


def rehearse(simulator: Simulator, context: Context) -> None:
    task, adversarial, rule = simulator.task, context.settings.adversarial, context.code.rule
    for name in context.code.losses.keys() - simulator.observed:
        raise ReviveError(f"{task.path}: {name!r} has a loss of its own, but no data. Add its array to the data.")
    for group in find_groups(task, simulator.observed):
        loss = OneStepLoss(simulator, context, group)
        if loss.user_losses and not loss.on_fresh_batch().isfinite().all():
            where = " or ".join(function.where for function in loss.user_losses.values())
            raise ReviveError(f"{where} gave NaN or infinity on its first batch. Guard its divisions and logarithms.")
    plan_contests(task, simulator.observed, adversarial, rule)
    context.exam(1, 1, 0, rollout=True)
    rows = context.sampler(4, min(3, adversarial.horizon), simulator.past, rollout=True).draw()
    with torch.set_grad_enabled(adversarial.generator == "svg"):
        simulated = simulator.free_run(rows, pick_sample(context.noise))
        simulator.raise_faults()
        reward = rule_reward(rule, simulated, member_graphs(simulator)) if rule else None
    if rule is None or reward is None:
        return
    if not reward.isfinite().all():
        raise ReviveError(
            f"{rule.where} gave NaN or infinity on its first rollout. Guard its divisions and logarithms."
        )
    if not adversarial.rounds:
        logger.warning(f"{rule.where} has no effect, because adversarial.rounds is 0.")
    elif adversarial.generator == "svg" and not reward.requires_grad:
        logger.warning(
            f"{rule.where} passes no gradient, so `svg` learns little from it. Use adversarial.generator=ppo."
        )
