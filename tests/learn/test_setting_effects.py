"""Changing one setting of a tiny run changes what that run logs or learns."""

from functools import cache

import numpy as np
import pytest
from plants import LOGS, PLAIN, TINY, Plant, record, train, weights

from revive.errors import ReviveError
from revive.task.settings.learning import Settings
from revive.task.settings.sources import flatten, read_settings

SECTIONS = (
    "data.",
    "model.clamp",
    "model.history",
    "model.forget",
    "policy.",
    "transition.",
    "cloning.",
    "adversarial.",
    "selection.",
)
SHAPE = {"backbone": "res", "width": 5, "depth": 2, "activation": "tanh", "normalization": "ln"}
NETWORKS = ("policy", "transition", "adversarial.matcher", "adversarial.value")

PLANTS = {
    "plain": PLAIN,
    "recurrent": PLAIN.with_nodes(u={"backbone": "gru"}),
    "effect": Plant(sections={"effects": ["u0 lowers x0"]}),
    "many": Plant(arrays=record((8,) * 24)),
}
CLONING_ONLY, ROUNDS_ONLY = {"adversarial.rounds": 0}, {"cloning.steps": 0}
BASES = {
    "cloning": ("plain", CLONING_ONLY),
    "recurrent": ("recurrent", CLONING_ONLY),
    "effect": ("effect", CLONING_ONLY),
    "members": ("many", CLONING_ONLY | {"model.members": 3, "data.folds": 8}),
    "overfitting": ("plain", CLONING_ONLY | {"cloning": {"steps": 8, "validate_every": 1, "lr": 1.0}}),
    "rounds": ("plain", ROUNDS_ONLY | {"adversarial": {"lr": 0.1, "ema_decay": 0.5, "adapt_std": "none"}}),
    "gru matcher": ("plain", ROUNDS_ONLY | {"adversarial.matcher.backbone": "gru"}),
    "tries": ("plain", ROUNDS_ONLY | {"adversarial.matcher": {"tries": 2, "target_loss": 0}}),
    "history": (
        "plain",
        ROUNDS_ONLY | {"adversarial.matcher": {"history": 2, "history_every": 1, "lr": 0.1}, "adversarial.rounds": 3},
    ),
    "gate": ("plain", ROUNDS_ONLY | {"adversarial.gate": {"window": 1, "low": 0, "high": 9}}),
    "closed gate": ("plain", ROUNDS_ONLY | {"adversarial.gate": {"window": 0, "low": 0, "high": 0}}),
    "explosion": ("plain", ROUNDS_ONLY | {"adversarial.value": {"explosion_loss": 1e-9, "explosion_window": 1}}),
    "recloning": ("plain", ROUNDS_ONLY | {"adversarial.cloning_steps": 1}),
}
CHANGES = {
    "data.split_ratio": (0.25, "cloning"),
    "data.split_mode": ("inside_traj", "cloning"),
    "data.folds": (4, "members"),
    "model.clamp": (0, "rounds"),
    "model.history": (1, "recurrent"),
    "model.forget": (1, "recurrent"),
    "cloning.steps": (2, "cloning"),
    "cloning.batch": (8, "cloning"),
    "cloning.window": (2, "recurrent"),
    "cloning.lr": (0.1, "cloning"),
    "cloning.weight_decay": (5.0, "cloning"),
    "cloning.clip": (1e-7, "cloning"),
    "cloning.ema_decay": (0.5, "cloning"),
    "cloning.beta_nll": (False, "cloning"),
    "cloning.effect_weight": (0, "effect"),
    "cloning.patience": (1, "overfitting"),
    "cloning.validate_every": (3, "cloning"),
    "cloning.validation_rows": (8, "cloning"),
    "adversarial.rounds": (1, "rounds"),
    "adversarial.warm_up": (1, "rounds"),
    "adversarial.batch": (3, "rounds"),
    "adversarial.horizon": (2, "rounds"),
    "adversarial.generator": ("svg", "rounds"),
    "adversarial.generator_steps": (2, "rounds"),
    "adversarial.repeats": (2, "rounds"),
    "adversarial.lr": (0.01, "rounds"),
    "adversarial.lr_decay": (False, "rounds"),
    "adversarial.plant": ("noise", "rounds"),
    "adversarial.clip": (1e-7, "rounds"),
    "adversarial.momentum": (0.123, "rounds"),
    "adversarial.error_weight": (0.9, "rounds"),
    "adversarial.gamma": (0.5, "rounds"),
    "adversarial.gae_lambda": (0.5, "rounds"),
    "adversarial.ppo_passes": (3, "rounds"),
    "adversarial.ppo_epsilon": (1e-4, "rounds"),
    "adversarial.cloning_weight": (7, "rounds"),
    "adversarial.cloning_steps": (2, "recloning"),
    "adversarial.cloning_every": (2, "recloning"),
    "adversarial.cloning_lr": (0.1, "recloning"),
    "adversarial.ema_decay": (0, "rounds"),
    "adversarial.adapt_std": ("mean", "rounds"),
    "adversarial.matcher.bidirectional": (True, "gru matcher"),
    "adversarial.matcher.groups": ([{"sees": ["x", "u"]}], "rounds"),
    "adversarial.matcher.sample": (False, "rounds"),
    "adversarial.matcher.steps": (5, "rounds"),
    "adversarial.matcher.tries": (1, "tries"),
    "adversarial.matcher.target_loss": (9, "tries"),
    "adversarial.matcher.lr": (0.1, "rounds"),
    "adversarial.matcher.clip": (1e-7, "rounds"),
    "adversarial.matcher.r1_penalty": (9, "rounds"),
    "adversarial.matcher.history": (0, "history"),
    "adversarial.matcher.history_every": (2, "history"),
    "adversarial.matcher.history_reward": ("min", "history"),
    "adversarial.gate.window": (1, "closed gate"),
    "adversarial.gate.low": (9, "gate"),
    "adversarial.gate.high": (0, "gate"),
    "adversarial.value.inputs": (["u"], "rounds"),
    "adversarial.value.lr": (0.1, "rounds"),
    "adversarial.value.clip": (1e-7, "rounds"),
    "adversarial.value.explosion_loss": (1e9, "explosion"),
    "adversarial.value.explosion_window": (50, "explosion"),
    "selection.measure": ("mse", "rounds"),
    "selection.horizon": (2, "rounds"),
    "selection.quick_every": (1, "rounds"),
    "selection.quick_windows": (3, "rounds"),
    "selection.full_every": (1, "rounds"),
    "selection.full_windows": (3, "rounds"),
} | {
    f"{network}.{key}": (value, "rounds" if "." in network else "cloning")
    for network in NETWORKS
    for key, value in SHAPE.items()
}


def outcome(base, change):
    plant, settings = BASES[base]
    learner = PLANTS[plant].learner(flatten(read_settings(Settings(), TINY, settings)) | change)
    return train(learner).lines, weights(learner.simulator).tolist()


@cache
def unchanged(base):
    return outcome(base, {})


@pytest.mark.sweep
@pytest.mark.parametrize("name", CHANGES)
def test_a_setting_has_an_effect(name):
    value, base = CHANGES[name]
    assert outcome(base, {name: value}) != unchanged(base)


def test_a_run_without_a_change_repeats_itself():
    assert outcome("rounds", {}) == unchanged("rounds")


def test_strictness_decides_whether_logs_that_contradict_themselves_are_refused():
    plant = PLAIN.with_arrays(next_x=np.roll(LOGS["next_x"], 1))
    with pytest.raises(ReviveError, match=r"data\.strict=false"):
        plant.job({"data.strict": True})
    assert plant.job({"data.strict": False}).logs.rows == 192


def test_no_setting_of_these_sections_is_left_out():
    assert {name for name in flatten(Settings()) if name.startswith(SECTIONS)} == {
        *CHANGES,
        "data.strict",
        "data.mask_faults",
        "adversarial.patience",  # these three are tested with the adversarial phase
        "adversarial.least_gain",
        "selection.replay_tolerance",
    }


SHAPE_KEYS = {
    "hidden_features": "width",
    "hidden_layers": "depth",
    "activation": "activation",
    "normalization": "normalization",
}
REVIVE_P = {
    "bc_epoch": "cloning.steps",
    "bc_batch_size": "cloning.batch",
    "bc_lr": "cloning.lr",
    "bc_weight_decay": "cloning.weight_decay",
    "revive_epoch": "adversarial.rounds",
    "revive_batch_size": "adversarial.batch",
    "g_steps": "adversarial.generator_steps",
    "d_steps": "adversarial.matcher.steps",
    "g_lr": "adversarial.lr",
    "d_lr": "adversarial.matcher.lr",
    "fintune": "adversarial.cloning_steps",
    "finetune_fre": "adversarial.cloning_every",
    "mae_reward_weight": "adversarial.error_weight",
    "matcher_pretrain_epoch": "adversarial.warm_up",
    "matcher_sample": "adversarial.matcher.sample",
    "matching_nodes": "adversarial.matcher.groups",
    "matching_fit_nodes": "adversarial.matcher.groups",
    "state_nodes": "adversarial.value.inputs",
    "policy_backbone": "policy.backbone",
    "transition_backbone": "transition.backbone",
    "matcher_type": "adversarial.matcher.backbone",
    "birnn": "adversarial.matcher.bidirectional",
    "matcher_loss_length": "adversarial.gate.window",
    "matcher_loss_low": "adversarial.gate.low",
    "matcher_loss_high": "adversarial.gate.high",
    "generator_algo": "adversarial.generator",
    "ppo_runs": "adversarial.ppo_passes",
    "ppo_epsilon": "adversarial.ppo_epsilon",
    "gae_gamma": "adversarial.gamma",
    "gae_lambda": "adversarial.gae_lambda",
    "generator_data_repeat": "adversarial.repeats",
    "std_adapt_strategy": "adversarial.adapt_std",
    "history_matcher_num": "adversarial.matcher.history",
    "history_matcher_save_epochs": "adversarial.matcher.history_every",
} | {
    f"{network.split('.')[-1]}_{theirs}": f"{network}.{ours}"
    for network in NETWORKS
    for theirs, ours in SHAPE_KEYS.items()
}


def test_every_core_key_of_revive_p_has_a_setting_with_an_effect():
    assert not {key: name for key, name in REVIVE_P.items() if name not in CHANGES}
