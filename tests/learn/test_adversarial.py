"""The adversarial phase as a whole: it learns, it keeps its order of play, and it never makes things worse."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from noisy_plants import LEARNING, driven_by, shared
from plants import NOISE, PLAIN, PLANTS, Notes, custom, draw, train, weights

from revive.learn.adversarial.generators import Generator
from revive.learn.adversarial.phase import Adversarial, adapt_std
from revive.learn.adversarial.selection import Validation
from revive.learn.dry_run import dry_run
from revive.model.simulator import pick_point


def adversarial(plant=PLAIN, selection=None, cloning=0, **settings):
    settings = {"lr_decay": False} | settings
    return plant.learner({"cloning.steps": cloning, "adversarial": settings, "selection": selection or {}})


def spoil(learner, name="next_x", residuals=3):
    """Shifts a node's mean by so many of its residuals, in a weight that the generator can move back."""
    learner.simulator.networks[name].backbone.head.bias.detach()[..., 0] += residuals
    return learner


@torch.no_grad()
def bias(learner, name="next_x"):
    """[M]. The mean one-step error, in residuals."""
    rows = draw(learner, steps=1, batch=512)
    forecast = learner.simulator.networks[name].teacher_forced(rows)
    return ((forecast.loc - rows.window.values[name]) / forecast.residual_std).mean((1, 2, 3))


def play(learner):
    phase = Adversarial(learner.simulator, learner.context)
    return phase, [phase.advance(step) for step in range(1, phase.steps + 1)]


@pytest.mark.parametrize("generator", ["ppo", "svg"])
def test_the_matchers_reward_alone_mends_a_spoiled_controller(generator):
    only_the_matcher = {"cloning_weight": 0, "error_weight": 0, "ema_decay": 0, "matcher": {"lr": 0.02, "width": 16}}
    learner = adversarial(
        generator=generator, rounds=70, warm_up=10, batch=64, lr=0.02, lr_decay=True, **only_the_matcher
    )
    assert (bias(spoil(learner, "u", 2), "u") > 1.8).all()
    play(learner)
    assert (bias(learner, "u").abs() < 0.6).all()


@pytest.mark.parametrize("generator", ["ppo", "svg"])
def test_the_error_reward_alone_mends_a_spoiled_transition_and_selection_keeps_the_result(generator):
    selection = {"measure": "mae", "quick_every": 10, "quick_windows": 64, "full_windows": 64, "full_every": 20}
    only_the_error = {"cloning_weight": 0, "error_weight": 1, "ema_decay": 0, "gamma": 0.5}
    plant = PLANTS["no controller"]
    learner = spoil(adversarial(plant, selection, generator=generator, rounds=40, batch=64, lr=0.03, **only_the_error))
    notes = train(learner)
    assert (bias(learner).abs() < 0.7).all()
    assert (notes.figures("best/score")[-1] < 0.6 * notes.figures("best/score")[0]).all()


@pytest.mark.parametrize("generator", ["ppo", "svg"])
def test_a_rule_pulls_the_simulator_its_way(generator):
    ruled = PLAIN.with_files(rules="weight = 30\ndef get_reward(data, graph):\n    return -data['u']\n")
    learner = adversarial(ruled, generator=generator, rounds=12, batch=32, lr=0.03, cloning_weight=0, gamma=0)
    play(learner)
    assert (bias(learner, "u") < -0.5).all()


@pytest.mark.parametrize("measure", ["energy", "balanced", "mae", "mse", "nll", "wdist"])
def test_a_phase_that_wrecks_the_model_gives_back_the_clone(measure):
    ruled = PLAIN.with_files(rules="weight = 100\ndef get_reward(data, graph):\n    return data['u']\n")
    selection = {"measure": measure, "quick_windows": 32, "full_windows": 32}
    learner = adversarial(ruled, selection, generator="svg", rounds=4, lr=1.0, cloning_weight=0, ema_decay=0)
    clone = weights(learner.simulator)
    notes = train(learner)
    assert (notes.figures("held_out")[-1] > notes.figures("held_out")[0]).all()
    assert torch.equal(weights(learner.simulator), clone)


def moved_by_the_phase(learner, of):
    """The nodes whose predictions on logged rows change in this respect."""
    simulator, rows = learner.simulator, draw(learner)

    @torch.no_grad()
    def predictions():
        filled = simulator.fill(rows, simulator.hidden)
        logged = {name: node for name, node in simulator.networks.items() if name in simulator.observed}
        return {name: of(node.teacher_forced(filled)) for name, node in logged.items()}

    before = predictions()
    play(learner)
    return {name for name, after in predictions().items() if not torch.equal(after, before[name])}


@pytest.mark.parametrize(
    ("plant", "ruled", "cloned", "moves"),
    [("auto", 0, 3, False), ("auto", 1, 3, True), ("auto", 0, 0, True), ("all", 0, 3, True), ("noise", 1, 0, False)],
)
def test_the_plants_mean_stays_unless_there_is_a_reason_to_move_it(plant, ruled, cloned, moves):
    task = PLAIN.with_files(rules="def get_reward(data, graph):\n    return data['u']\n") if ruled else PLAIN
    learner = task.learner({"cloning.steps": cloned, "adversarial.plant": plant})
    assert moved_by_the_phase(learner, lambda each: each.loc) == ({"u", "next_x"} if moves else {"u"})


@pytest.mark.sweep
@pytest.mark.parametrize("name", PLANTS)
def test_every_kind_of_transition_keeps_its_mean(name):
    learner = PLANTS[name].learner({"adversarial.plant": "noise", "adversarial.lr": 0.01})
    assert not any(map(learner.simulator.task.is_plant, moved_by_the_phase(learner, lambda each: each.loc)))


@pytest.mark.parametrize("plant", [PLAIN, custom(PLAIN, next_x="Line"), PLAIN.with_nodes(next_x={"noise": "denoiser"})])
def test_a_transition_that_keeps_its_mean_learns_its_noise(plant):
    assert "next_x" in moved_by_the_phase(plant.learner(), lambda each: each.scale)


@pytest.mark.parametrize(("decay", "last"), [(False, 1), (True, 0.01 + 0.99 / 2)])
def test_the_generators_rate_falls_over_the_rounds_that_it_plays(decay, last):
    phase, _ = play(adversarial(rounds=4, warm_up=2, lr=1e-3, lr_decay=decay))
    assert float(phase._generators[0].optimiser.lr) == pytest.approx(1e-3 * last)


@pytest.mark.parametrize(
    ("generator", "ruled", "expected"),
    [("auto", False, "sspppp"), ("auto", True, "pppppp"), ("ppo", False, "pppppp"), ("svg", False, "ssssss")],
)
def test_by_default_svg_takes_the_first_third_of_the_rounds(monkeypatch, generator, ruled, expected):
    plant = PLAIN.with_files(rules="def get_reward(data, graph):\n    return data['u']\n") if ruled else PLAIN
    learner, taken = adversarial(plant, generator=generator, rounds=8, warm_up=2), []
    for way in ("svg", "ppo"):
        monkeypatch.setattr(Generator, way, lambda _, way=way: taken.append(way[0]) or {})
    play(learner)
    assert "".join(taken) == expected


def test_ppo_goes_on_from_the_best_weights_that_svg_has_left():
    selection = {"quick_windows": 32, "full_windows": 32, "quick_every": 99, "full_every": 99}
    learner = adversarial(PLAIN, selection, generator="auto", rounds=9, lr=1.0, ema_decay=0.1)
    phase, clone = Adversarial(learner.simulator, learner.context), weights(learner.simulator)
    phase.validate(0, last=False)
    for step in (1, 2, 3):
        phase.advance(step)
    assert not torch.equal(weights(learner.simulator), clone)
    assert phase.validates(3)
    phase.validate(3, last=False)
    assert torch.equal(weights(learner.simulator), clone)
    assert torch.equal(phase.ema.weights, phase.ema.live())


def test_the_energy_sees_a_narrow_gap_between_columns_that_has_widened():
    plant = replace(driven_by(shared), noises={"next_x": {"rank": 1}})
    learner = plant.learner(LEARNING | {"selection.horizon": 8, "model.mixture": 1})
    train(learner)
    validate = Validation(learner.simulator, learner.context, learner.context.training.statistics_sample(), 256)
    before = validate()["energy"]
    learner.simulator.networks["next_x"].head.std_factor[..., 0] *= 1.15  # the gap doubles
    assert (validate()["energy"] > 3 * before).all()


@pytest.mark.parametrize(("tolerance", "kept"), [(0.04, False), (10, True)])
def test_more_realism_is_not_kept_if_it_costs_accuracy_under_the_logged_actions(tolerance, kept):
    learner = spoil(
        adversarial(selection={"replay_tolerance": tolerance, "quick_windows": 64, "full_windows": 64}), "u"
    )
    phase = Adversarial(learner.simulator, learner.context)
    first = phase.validate(0, last=False)
    spoil(spoil(learner, "u", -3), "next_x", 1)
    phase.ema.update_ema(0)
    second = phase.validate(4, last=True)
    assert (second["held_out"] < first["held_out"] / 2).all()
    assert second["best/round"].tolist() == [4 * kept] * 2


def test_each_matcher_trains_its_own_nodes_with_a_value_network_of_its_own():
    groups = [{"sees": ["x", "u"]}, {"trains": ["next_x"]}]
    learner = adversarial(matcher={"groups": groups})
    phase, nodes = Adversarial(learner.simulator, learner.context), learner.simulator.networks
    phase._matchers[0].gate.generator_active[0] = False
    phase._matchers[1].gate.generator_active[1] = False
    watched = [nodes["u"], nodes["next_x"], *(generator.critic for generator in phase._generators)]
    before = [weights(module) for module in watched]
    phase.advance(1)
    moved = [(weights(module) != old).any(1).tolist() for module, old in zip(watched, before, strict=True)]
    assert moved == [[False, True], [True, False]] * 2


@pytest.mark.parametrize("trains", ["auto", ["u", "next_x", "done"]])
def test_ppo_does_not_reward_done_for_ending_episodes_unless_it_is_named(trains):
    plant = replace(PLANTS["done"], sections={}, files={})
    only_rewards = {"cloning_weight": 0, "matcher": {"groups": [{"trains": trains}]}}
    learner = adversarial(plant, rounds=2, **only_rewards)
    nodes = [learner.simulator.networks[name] for name in ("next_x", "done")]
    before = [weights(node) for node in nodes]
    play(learner)
    moved = [not torch.equal(weights(node), old) for node, old in zip(nodes, before, strict=True)]
    assert moved == [True, trains != "auto"]


@pytest.mark.parametrize(("target", "tries"), [(0.0, 3), (9.0, 1)])
def test_a_matcher_tries_until_its_loss_is_low_enough(target, tries):
    phase, rounds = play(adversarial(rounds=1, matcher={"tries": 3, "steps": 2, "target_loss": target}))
    assert rounds[0]["matcher_tries"].tolist() == [tries] * 2
    assert phase._matchers[0].optimiser.steps.tolist() == [2 * tries] * 2


def test_warm_up_trains_only_the_matchers_and_for_at_most_half_of_the_rounds():
    phase, _ = play(adversarial(rounds=6, warm_up=50, ppo_passes=1, matcher={"steps": 1}))
    assert (phase._matchers[0].optimiser.steps[0], phase._generators[0].optimiser.steps[0]) == (6, 3)


def test_a_gate_that_shuts_the_generator_out_is_logged_and_warned_of():
    notes = train(adversarial(rounds=6, gate={"window": 2, "high": 1.2}))
    assert notes.figures("generator0/paused")[:, 0].tolist() == [0, 1, 1, 1, 1, 1]
    assert "generator update in only 1 of 6 rounds" in notes.warnings[0]


def test_a_paused_matcher_is_still_scored():
    notes = train(adversarial(rounds=3, gate={"window": 1, "low": 2, "high": 2}))
    assert notes.figures("matcher0/paused")[:, 0].tolist() == [0, 1, 1]
    assert len(set(notes.figures("matcher0/loss")[:, 0])) == 3


def test_with_the_default_gate_and_matcher_the_generator_plays_every_round():
    notes = train(adversarial(rounds=5))
    assert not notes.figures("generator0/paused").any()
    assert not notes.warnings


def test_a_matcher_that_wins_is_warned_of():
    matcher = {"r1_penalty": 0, "lr": 0.1, "steps": 15}
    notes = train(spoil(adversarial(batch=16, matcher=matcher), residuals=100))
    assert "tells simulated rows from logged ones almost without error" in notes.warnings[0]


def test_exploding_values_stop_the_phase_only_after_a_full_window():
    ruled = PLAIN.with_files(rules="def get_reward(data, graph):\n    return 1e4 + data['u']\n")
    notes = train(adversarial(ruled, rounds=9, ppo_passes=1, value={"explosion_window": 4}))
    assert notes.lines[-1]["step"] == 4
    assert "the last 4 value losses were all above 10000" in notes.lines[-1]["stopped"]
    assert "`weight` of" in notes.warnings[0]


def test_without_a_rule_the_advice_on_exploding_values_names_none():
    notes = train(adversarial(rounds=9, value={"explosion_window": 2, "explosion_loss": 1e-9}))
    assert notes.warnings[0].endswith("above 1e-09. Lower adversarial.value.lr.")


@pytest.mark.parametrize(("generator", "patience", "last"), [("ppo", 8, 8), ("auto", 8, 16), ("ppo", 0, 24)])
def test_it_stops_without_a_warning_once_held_out_scores_do_not_improve(generator, patience, last):
    notes = train(adversarial(generator=generator, cloning=1, rounds=24, patience=patience, lr=1e-30))
    assert (notes.lines[-1]["step"], notes.warnings) == (last, [])
    assert ("has hardly fallen in 8 rounds" in notes.lines[-1].get("stopped", "")) == bool(patience)


def test_patience_counts_from_the_end_of_the_warm_up():
    assert train(adversarial(cloning=1, rounds=40, warm_up=12, patience=8, lr=1e-30)).lines[-1]["step"] == 20


def test_svg_hands_over_early_once_it_gains_nothing_and_a_resumed_run_knows_that():
    def learner():
        return PLAIN.learner({"adversarial": settings, "run.checkpoints": 10})

    settings = {"generator": "auto", "rounds": 60, "patience": 4, "least_gain": 0.99}
    notes, checkpoints = Notes(), []
    notes.checkpoint = lambda checkpoint: checkpoints.append(deepcopy(checkpoint))
    learner().learn(notes)
    assert notes.lines[-1]["step"] == 8
    learner().learn(
        resumed := Notes(), next(each for each in checkpoints if (each.phase, each.step) == ("adversarial", 6))
    )
    assert resumed.lines == notes.lines[-2:]


def test_a_phase_that_keeps_the_clone_says_so():
    assert "stays as it was" in train(adversarial(rounds=4, lr=1e-30)).told[-1]


@pytest.mark.parametrize("generator", ["ppo", "auto"])
def test_asking_for_ppo_without_a_likelihood_is_answered(generator):
    learner = PLANTS["denoisers"].learner({"adversarial.generator": generator})
    assert any("in place of `ppo`" in each for each in dry_run(learner.simulator, learner.context)) == (
        generator == "ppo"
    )


@pytest.mark.parametrize(("least_gain", "last"), [(0, 14), (0.99, 4)])
def test_it_goes_on_while_they_improve_by_enough(least_gain, last):
    selection = {"quick_windows": 64, "full_windows": 64}
    only_the_error = {"cloning_weight": 0, "error_weight": 1, "ema_decay": 0, "gamma": 0.5, "generator": "svg"}
    stopping = {"rounds": 14, "patience": 4, "least_gain": least_gain, "plant": "all", "lr": 0.01, "lr_decay": False}
    settings = {"cloning": {"steps": 1, "lr": 1e-9}, "selection": selection, "adversarial": stopping | only_the_error}
    learner = PLANTS["no controller"].learner(settings)
    notes = train(spoil(learner, residuals=20))
    assert notes.lines[-1]["step"] == last
    assert not any("stays as it was" in each for each in notes.told)


@pytest.mark.parametrize("how", ["mean", "max"])
@torch.no_grad()
def test_every_members_spread_adapts_to_its_rollout_error(how):
    learner = PLANTS["no controller"].learner()
    simulator, logged = learner.simulator, draw(learner)
    error = (simulator.free_run(logged, pick_point)["next_x"] - logged.values["next_x"]).abs().flatten(1)
    adapt_std(simulator, logged, how, learner.context.workers)
    spread = simulator.networks["next_x"].teacher_forced(logged).scale[:, 0, 0, 0]
    torch.testing.assert_close(spread, error.mean(1) if how == "mean" else error.amax(1) / 3, atol=1e-4, rtol=0)


@pytest.mark.parametrize("loss_type", ["mae", "mse", "user_module.fit"])
def test_held_out_residuals_set_a_spread_that_the_loss_does_not_train(loss_type):
    plant = PLANTS["no controller"].with_nodes(next_x={"loss_type": loss_type})
    losses = "def fit(kwargs):\n    return (kwargs['node_dist'].mode - kwargs['expert_data']['next_x']).abs().mean()\n"
    learner = (plant.with_files(losses=losses) if "user" in loss_type else plant).learner(
        {"adversarial.rounds": 0, "cloning.validation_rows": 96}
    )
    node = learner.simulator.networks["next_x"]
    node.head.std_factor.fill_(7)
    node.backbone.head.bias.detach()[..., 1] = 0.1 * ("user" not in loss_type)  # as free-run fitting may leave it
    train(learner)
    spread = (
        node.teacher_forced(draw(learner)).scale.detach().numpy() * learner.simulator.scaling["x"].slots[0].half_range
    )
    np.testing.assert_allclose(spread, NOISE, rtol=0.25)
