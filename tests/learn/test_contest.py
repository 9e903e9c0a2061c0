"""Which candidate wins, and why."""

from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import pytest
from data_plants import make_task
from feedback_plants import CLOSED, OPEN, dither, gain, logged, noise
from latent_plants import LATENT, MURKY, lagging, murky
from plants import SQUARED_LOSS, Plant, train

from revive.dataset import Split, Table, fit_scaling
from revive.learn.structure.choice import Candidate, simplest_within_one_standard_error, without_needless_memory
from revive.learn.structure.held_out_runs import Errors, HeldOutRuns
from revive.learn.structure.simulation_test import SimulationTest
from revive.logs.reading import read_logs
from revive.serve.simulator import Environment

NO_SEARCH = LATENT | {"model.latent_effort": 0}
FITTING = {"cloning.steps": 0, "adversarial.rounds": 0, "free_run": {"steps": 2, "feedback": "auto"}}


def errors(size, unevenness=0.0):
    """Of this root mean square. The mean squares of alternate blocks are `unevenness` of it above and below."""
    squares = size**2 * (1 + unevenness * np.resize([1, -1], 16)).reshape(1, 16, 1)
    return Errors(squares, np.ones_like(squares))


def winner(*entries, plain=None):
    """Each entry is a number of weights and its errors."""
    candidates = [Candidate(None, "", weights, each, plain=weights == plain) for weights, each in entries]
    return simplest_within_one_standard_error(candidates).weights


def step_response(learner, steps):
    """What a unit step of u adds to each sensor, [steps, W]."""
    rest = {"x": np.zeros((2, 8, learner.simulator.scaling["x"].width)), "u": np.zeros((2, 8, 1))}
    actions = np.array([0.0, 1.0]).reshape(2, 1, 1).repeat(steps, 1)
    run = Environment(learner.simulator).rollout({"x": rest["x"][:, 0]}, {"u": actions}, history=rest)["next_x"]
    return run[1] - run[0]


def true_response(steps, delay=0):
    return lagging(np.ones((steps, 1)), delay)


def entered(learner):
    """The sorts of candidate that could have won."""
    structures = [each.structure for each in learner.comparisons["next_x"].candidates if each.eligible]
    return {"latent" if each.kind != "network" else "network" if each.learns_mean else "arx" for each in structures}


@cache
def searched():
    return MURKY.learner(LATENT)


def test_the_score_is_the_mean_log_error_of_the_columns_that_have_any():
    squares, counts = np.zeros((2, 1, 16, 3))
    squares[0, :2, :2], counts[0, :2, :2] = [[1, 100], [7, 156]], [[1, 2], [1, 2]]
    assert Errors(squares, counts).score == pytest.approx(np.log(4))  # errors of 2 and 8


def test_the_standard_error_is_that_of_the_paired_difference():
    """Each block's log error differs by ±0.2, and there are 16."""
    assert errors(3, 0.4).standard_error(errors(1)) == pytest.approx(0.2 / 15**0.5)
    assert errors(3, 0.4).standard_error(errors(1, 0.4)) == pytest.approx(0)


@pytest.mark.parametrize(
    ("size", "unevenness", "weights"), [(1.04, 0.4, 5), (1.06, 0.4, 50), (1.04, 0, 50), (1.005, 0, 5)]
)
def test_the_simpler_wins_within_a_standard_error_or_a_percent(size, unevenness, weights):
    assert winner((50, errors(1)), (5, errors(size, unevenness))) == weights


def test_of_two_equally_simple_the_better_wins():
    worse, better = (Candidate(None, "", 5, errors(size)) for size in (1.005, 1))
    assert simplest_within_one_standard_error([worse, better]) is better


def test_no_simpler_model_wins_that_is_worse_than_plain_arx():
    entries = (50, errors(1)), (20, errors(1.02, 0.4)), (5, errors(1.04, 0.4))
    assert (winner(*entries), winner(*entries, plain=20)) == (5, 20)


@pytest.mark.parametrize(("size", "weights"), [(1.005, 500), (1.02, 5)])
def test_no_memory_is_simpler_than_few_weights(size, weights):
    candidates = [Candidate(None, "", 5, errors(1), remembers=True), Candidate(None, "", 500, errors(size))]
    assert simplest_within_one_standard_error(candidates).weights == weights


@pytest.mark.parametrize(
    ("first", "remembers", "stays"), [(1.1, True, False), (1.005, True, True), (0.9, True, True), (1.1, False, True)]
)
def test_under_feedback_memory_may_not_be_worse_than_none_in_the_first_steps(first, remembers, stays):
    def over_two_horizons(*sizes):
        return Errors(np.concatenate([errors(size).sums for size in sizes]), np.ones((2, 16, 1)))

    forgetful = Candidate(None, "", 500, over_two_horizons(1, 10))
    other = Candidate(None, "", 5, over_two_horizons(first, 2), remembers=remembers)
    assert len(without_needless_memory([forgetful, other])) == 1 + stays


def test_least_squares_wins_a_linear_plant_and_training_leaves_its_mean():
    plant = logged(lambda x, u, rng: 0.8 * x + 0.5 * u[-1] + noise(0.05, x, rng), dither)
    learner = plant.learner(NO_SEARCH | {"cloning.lr": 0.1, "free_run.steps": 2})
    before = gain(learner)
    train(learner)
    assert learner.comparisons["next_x"].winner.plain
    assert gain(learner) == before == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("echo", "lags"), [(0.005, {1, 2}), (0.2, {2})])
def test_a_network_is_also_tried_without_the_lags_that_barely_help(echo, lags):
    plant = logged(lambda x, u, rng: 0.5 * u[-2] + echo * u[-5] + noise(0.05, x, rng), dither)
    candidates = plant.learner(NO_SEARCH).comparisons["next_x"].candidates
    assert {each.structure.lags for each in candidates if each.structure.learns_mean} == lags


@pytest.mark.parametrize("name", ["u", "next_x"])
def test_under_feedback_a_network_without_lags_competes_however_much_they_gain(name):
    phases = count()

    def swinging(x, rng):
        return np.sin(0.7 * next(phases) + np.arange(len(x))) - 0.1 * x + noise(0.01, x, rng)

    plant = logged(lambda x, u, rng: 0.5 * x + u[-3] + noise(0.01, x, rng), swinging, graph=CLOSED)
    candidates = plant.learner(NO_SEARCH | {"free_run.feedback": "yes"}).comparisons[name].candidates
    plain = {each.structure.lags: each.errors.score for each in candidates if each.plain}
    assert plain[0] > min(plain.values()) + 0.5
    assert 0 in {each.structure.lags for each in candidates if each.structure.learns_mean}


def test_an_exact_candidate_ends_the_contest():
    assert entered(logged(lambda x, u, rng: 0.8 * x + 0.5 * u[-1], dither).learner(LATENT)) == {"arx"}


def test_a_latent_state_wins_behind_a_noisy_sensor():
    chosen = searched().simulator.structure.nodes["next_x"]
    assert (chosen.kind, chosen.order, chosen.units, chosen.delays) == ("state_space", 1, 0, (0,))
    assert step_response(searched(), 40) == pytest.approx(true_response(40), abs=0.06)


@pytest.mark.parametrize(
    ("settings", "sorts"),
    [
        ({"model.latent_effort": 0}, {"arx", "network"}),
        ({"model.memory": "none"}, {"arx", "network"}),
        ({"model.candidates": "network"}, {"network"}),
        ({"model.linear_start": False}, {"network"}),
        ({"transition.backbone": "gru"}, {"network"}),
    ],
)
def test_settings_narrow_the_field(settings, sorts):
    assert entered(searched()) == {"arx", "network", "latent"}
    assert entered(MURKY.learner(LATENT | settings)) == sorts


def test_less_effort_tries_fewer_latent_models():
    less = MURKY.learner(LATENT | {"model.latent_effort": LATENT["model.latent_effort"] / 2})
    assert len(less.comparisons["next_x"].candidates) < len(searched().comparisons["next_x"].candidates)


@pytest.mark.parametrize(
    "plant",
    [
        MURKY.with_nodes(next_x={"loss_type": "mae"}),
        MURKY.with_nodes(next_x={"loss_type": "user_module.fit"}).with_files(losses=SQUARED_LOSS),
        MURKY.with_files(rules="def get_reward(data, graph):\n    return data['next_x']\n"),
        replace(MURKY, sections={"effects": ["u0 raises x0"]}),
    ],
    ids=["loss", "own loss", "rule", "effect"],
)
def test_what_acts_through_a_network_gets_one(plant):
    assert entered(plant.learner(LATENT)) == {"network"}


def test_a_dead_time_far_beyond_the_lags_is_simulated():
    learner = murky(2000, delay=120, noise=0.03).learner(LATENT)
    assert step_response(learner, 160) == pytest.approx(true_response(160, 120), abs=0.05)


def test_lab_values_in_every_tenth_row_give_the_response_between_them():
    plant = murky(3000, noise=0.01)
    sparse = np.where(np.arange(3000)[:, None] % 10, np.nan, plant.arrays["x"])
    learner = plant.with_arrays(x=sparse, next_x=None).learner(LATENT)
    assert step_response(learner, 40) == pytest.approx(true_response(40), abs=0.05)


def test_a_sensor_that_is_dead_for_a_whole_file_is_learned_from_the_others():
    plant = murky(1500, noise=0.05, sensors=2)
    readings = plant.arrays["x"].copy()
    readings[500:1000, 1] = np.nan
    learner = plant.with_arrays(x=readings, next_x=None, index=[500, 1000, 1500]).learner(LATENT)
    assert not any(line["skipped"] for line in train(learner).lines)
    assert step_response(learner, 40) == pytest.approx(true_response(40) * [1, 2], abs=0.08)


def regulated():
    """The true gain is 0.2. Replayed actions tell of the disturbances that they answered."""
    return logged(
        lambda x, u, rng: 0.98 * x + 0.2 * u[-1] + noise(0.05, x, rng), lambda x, rng: -2 * x + noise(0.1, x, rng)
    )


def test_under_feedback_a_model_that_exploits_the_leak_fails_the_test(monkeypatch):
    replaying = {"steps": 60, "batch": 16, "horizon": 16, "lr": 0.03, "validate_every": 15, "validation_windows": 32}
    settings = FITTING | {"free_run": replaying, "selection.horizon": 16}
    honest, leaky = regulated().learner(settings), regulated().learner(settings)
    train(leaky)
    assert gain(leaky) < 0.1

    def leaky_less_honest():
        test = SimulationTest("next_x", honest.context.held_out, honest.simulator.scaling, honest.context.settings)
        found = [test(each.simulator) for each in (leaky, honest)]
        return (found[0].score - found[1].score) / found[0].standard_error(found[1])

    assert leaky_less_honest() > 1
    monkeypatch.setattr("revive.learn.structure.feedback._CHANCE", 0)  # so the actions are replayed as they are
    assert leaky_less_honest() < -1


def test_under_feedback_the_winner_has_the_true_gain():
    assert step_response(regulated().learner(LATENT), 1).item() == pytest.approx(0.2, rel=0.12)


@pytest.mark.parametrize("graph", [OPEN, CLOSED, {"h": ["u"], "next_x": ["x", "h"]}], ids=["open", "action", "hidden"])
def test_an_open_loop_experiment_gets_free_run_fitting_whatever_its_graph(graph):
    learner = replace(MURKY, graph=graph).learner(FITTING)
    assert not learner.simulator.structure.feedback
    assert [line["step"] for line in train(learner).lines if line["phase"] == "free_run"] == [0, 1, 2]


def test_a_node_that_reads_a_hidden_node_gets_the_lags_that_it_needs():
    delayed = murky(delay=2, noise=0.01)
    plant = Plant({"h": ["x"], "next_x": ["x", "u", "h"]}, delayed.arrays)
    learner = plant.learner(NO_SEARCH)
    assert entered(learner) == {"network"}
    assert learner.simulator.structure.nodes["next_x"].lags == 2


@pytest.mark.slow
@pytest.mark.parametrize(("said", "criterion"), [("auto", "simulation"), ("yes", "prediction")])
def test_the_user_can_declare_feedback_to_the_latent_fit(said, criterion):
    learner = murky(600).learner(LATENT | {"free_run.feedback": said, "model.latent_effort": 0.2})
    structures = [each.structure for each in learner.comparisons["next_x"].candidates]
    assert next(each.criterion for each in structures if getattr(each, "units", 0)) == criterion


@pytest.mark.parametrize(("rows", "folds"), [(800, 8), (8000, 3)])
def test_short_logs_are_judged_on_every_fold_and_long_ones_on_enough(rows, folds, monkeypatch):
    judged, test = set(), SimulationTest.__call__
    monkeypatch.setattr(SimulationTest, "__call__", lambda self, model: judged.add(model.members) or test(self, model))
    murky(rows).learner(NO_SEARCH | {"model.members": 4, "data.folds": 8})
    assert judged == {folds}


@pytest.mark.parametrize("graph", [{"next_x": ["x", "u"]}, {"u": ["x"], "next_x": ["x", "u"]}])
@pytest.mark.parametrize(("blank", "all_known"), [(30, True), (190, False)])
def test_a_held_out_run_starts_where_its_inputs_are_known_if_that_is_near(graph, blank, all_known):
    task, rows = make_task(graph), np.arange(400.0)
    logs = read_logs(task, {"x": rows, "u": np.where(rows % 200 < blank, np.nan, rows), "index": [200, 400]}, {})
    runs = HeldOutRuns(Split.whole(Table(task, logs, fit_scaling(task, logs)), 1), [40], 64, history=0)
    assert bool(runs.rows(0).known["u"][:, 0].all()) == all_known
