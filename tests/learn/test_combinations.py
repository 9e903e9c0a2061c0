"""Every kind of graph and every backbone goes through every phase."""

import numpy as np
import pytest
import torch
from plants import BACKBONES, HIDDEN, PLAIN, PLANTS, SQUARED_LOSS, scramble, train, weights

from revive.learn.adversarial.phase import Adversarial
from revive.model.simulator import pick_point


def assert_sound(notes):
    figures = [figure for line in notes.lines for members in line["members"].values() for figure in members]
    assert None not in figures
    assert not any(line["skipped"] for line in notes.lines)


def assert_every_network_moves_in_a_round(learner, but=None):
    simulator = learner.simulator
    networks = {name: scramble(simulator.networks[name], 0.01) for name in simulator.task.trained if name != but}
    before = {name: weights(node) for name, node in networks.items()}
    assert all(
        figure.isfinite().all() for figure in Adversarial(learner.simulator, learner.context).advance(1).values()
    )
    assert all((weights(node) != before[name]).any(1).all() for name, node in networks.items())
    assert not any(module.training for module in learner.simulator.modules())


@pytest.mark.sweep
@pytest.mark.parametrize("generator", ["ppo", "svg"])
@pytest.mark.parametrize("kind", PLANTS)
def test_every_kind_of_graph_trains(kind, generator):
    extras = {"free_run.steps": 1, "adversarial.adapt_std": "max", "selection.measure": "nll"}
    extras |= {"selection.measure": "wdist"} if kind == "denoisers" else {}  # which have no likelihood
    chosen = {"adversarial.generator": generator, "adversarial.rounds": 1, "adversarial.cloning_weight": 0}
    chosen["adversarial.plant"] = "all"
    learner = PLANTS[kind].learner(chosen | (extras if generator == "ppo" else {"adversarial.cloning_steps": 1}))
    assert_sound(train(learner))
    has_no_ratio = (kind, generator) == ("hidden behind a transition function", "ppo")  # nothing after it is sampled
    assert_every_network_moves_in_a_round(learner, but="h" if has_no_ratio else None)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", [kind for kind in PLANTS if kind != "no state"])
def test_every_kind_of_graph_beats_nothing_changes(kind):
    steps = 100 if "hidden" in kind or kind == "custom" else 0  # least squares is enough for the others
    learner = PLANTS[kind].learner(
        {"cloning.steps": steps, "cloning.lr": 0.03, "cloning.validate_every": 50, "adversarial.rounds": 0}
    )
    train(learner)
    simulator = learner.simulator
    logged = learner.context.validation_batch(64, 3, simulator.past, rollout=True)
    with torch.no_grad():
        made, window = simulator.free_run(logged, pick_point, simulator.cloned_actions), logged.window
    for name in simulator.task.transitions:
        known, start = window.known[name], window.values[simulator.task.base(name)][:, :1]
        error, unchanged = ((each - window.values[name])[known].square().mean() for each in (made[name], start))
        assert (error / unchanged).sqrt() < 0.7


@pytest.mark.sweep
@pytest.mark.parametrize(("backbone", "normalization"), list(zip(BACKBONES, ["bn", "ln"] * 3, strict=True)))
@pytest.mark.parametrize("loss_type", ["nll", "mae", "mse", "user_module.fit"])
def test_every_backbone_combines_with_every_loss_and_with_hidden_nodes(backbone, normalization, loss_type):
    plant = HIDDEN.with_nodes(u={"loss_type": loss_type}, next_x={"loss_type": loss_type, "memory": {"lags": 1}})
    plant = plant.with_files(losses=SQUARED_LOSS) if "user" in loss_type else plant
    shape = {"backbone": backbone, "normalization": normalization}
    generator = "ppo" if loss_type in ("nll", "user_module.fit") else "svg"
    adversarial = {"rounds": 0, "generator": generator, "plant": "all", "lr_decay": False}
    learner = plant.learner({"policy": shape, "transition": shape, "adversarial": adversarial})
    assert_sound(train(learner))
    assert_every_network_moves_in_a_round(learner)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "shape",
    [{"backbone": name} for name in BACKBONES]
    + [{"backbone": name, "bidirectional": True, "normalization": "bn"} for name in ("gru", "lstm")],
    ids=str,
)
def test_every_backbone_of_a_penalised_matcher_learns_to_spot_a_spoiled_simulator(shape):
    value = {name: shape[name] for name in shape.keys() - {"bidirectional"}}
    matcher = shape | {"lr": 0.03, "r1_penalty": 0.01}
    learner = PLANTS["gaps"].learner(
        {"adversarial": {"rounds": 40, "warm_up": 20, "batch": 16, "matcher": matcher, "value": value}}
    )
    learner.simulator.networks["u"].narx.weights[:, :, -1] += 1
    phase = Adversarial(learner.simulator, learner.context)
    assert (torch.stack([phase.advance(step)["matcher0/loss"] for step in range(1, 22)])[-3:].mean(0) < 0.9).all()


def test_two_fresh_runs_agree_exactly_and_another_seed_differs():
    first, again, other = (train(PLANTS["rebuilt stacks"].learner(seed=seed)).lines for seed in (0, 0, 1))
    assert first == again != other


def test_together_the_members_have_learned_from_every_row_and_none_from_its_own_exam():
    context = PLAIN.learner().context
    assert context.training.allowed.any(0).all()
    assert not (context.training.allowed & context.held_out.allowed).any()


def test_junk_in_one_members_held_out_rows_does_not_reach_its_weights():
    def learned(junk):
        learner = PLAIN.learner({"cloning.steps": 0})
        table, held_out = learner.context.training.table, learner.context.held_out
        table.cells[np.flatnonzero(held_out.allowed[0])] *= junk
        learner.prepare()
        learner.seeds.reseed("test")
        Adversarial(learner.simulator, learner.context).advance(1)
        return weights(learner.simulator)

    clean, spoiled = learned(1.0), learned(-3.0)
    assert torch.equal(clean[0], spoiled[0])
    assert not torch.equal(clean[1], spoiled[1])
