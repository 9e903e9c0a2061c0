"""Two-valued columns that switch at a threshold."""

import numpy as np
import pytest
from plants import FLAG, PLANTS, Plant, record, train
from scipy.special import expit

from revive.model.narx.logistic import fit_logistic
from revive.serve.simulator import Environment

LOGS = record((100,) * 20)


def tripping(flag, name="trip"):
    graph = {"next_x": ["x", "u", "e"], name: ["next_x"]}
    return Plant(graph, LOGS | {name: flag}, {name: [FLAG]})


def chosen(plant, **settings):
    return plant.learner({"cloning.steps": 600, "cloning.batch": 64, "cloning.validate_every": 20} | settings)


def test_the_constant_balances_the_outcomes_against_its_prior():
    """Three of four: the likelihood's slope, 3 - 4p, equals the prior's, 2w / (2.5² + w²)."""
    (weight,) = fit_logistic(np.zeros((4, 0)), np.array([1.0, 1.0, 1.0, 0.0]))
    assert 3 - 4 * expit(weight) == pytest.approx(2 * weight / (6.25 + weight**2), abs=1e-3)
    assert weight == pytest.approx(0.8, abs=0.03)


def test_it_finds_the_weights_of_a_noisy_switch():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20_000, 3))
    outcomes = rng.random(20_000) < expit(inputs @ [2, -1, 0] - 1)
    assert fit_logistic(inputs, outcomes.astype(float)) == pytest.approx([2, -1, 0, -1], abs=0.07)


@pytest.mark.parametrize("outcomes", [[], [0.0] * 50, [1.0] * 50])
def test_a_column_that_never_switches_gets_finite_weights(outcomes):
    weights = fit_logistic(np.random.default_rng(0).normal(size=(len(outcomes), 2)), np.array(outcomes))
    assert np.abs(weights).max() < 10


@pytest.mark.parametrize("name", ["trip", "done"])
def test_a_rare_threshold_is_sharp_after_all_phases(name):
    limit = np.quantile(LOGS["next_x"], 0.95)
    flag = LOGS["next_x"] > limit
    plant = tripping(flag, name)
    learner = chosen(plant.with_arrays(index=np.union1d(np.flatnonzero(flag) + 1, LOGS["index"])))
    train(learner)
    near = limit + np.repeat([-0.05, 0.05], 200).reshape(-1, 1, 1)
    given = {"next_x": near, "u": 0 * near, "e": 0 * near}
    drawn = Environment(learner.simulator).rollout({"x": near[:, 0]}, given, sample=True, seed=0)[name]
    assert (drawn == (near > limit)).mean() > 0.98


def test_a_network_still_learns_what_no_plane_divides():
    learner = chosen(tripping(np.abs(LOGS["next_x"]) > 0.7), **{"cloning.lr": 0.05})
    train(learner)
    at = np.array([-1.2, 0.0, 1.2]).reshape(-1, 1, 1)
    found = Environment(learner.simulator).rollout({"x": at[:, 0]}, {"next_x": at, "u": 0 * at, "e": 0 * at})
    assert found["trip"].ravel().tolist() == [1, 0, 1]


@pytest.mark.parametrize("linear_start", [True, False])
def test_it_is_part_of_the_linear_start(linear_start):
    structure = PLANTS["threshold"].learner({"model.linear_start": linear_start}).simulator.structure
    assert structure.nodes["trip"].logistic == linear_start
