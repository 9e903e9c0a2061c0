"""Columns that wrap are scored the short way round."""

import numpy as np
import pytest
import torch
from wrapping_plants import STEERED, ship

from revive.evaluation.figures import measure
from revive.evaluation.replay import Replay, Training
from revive.evaluation.report.responses import step_responses
from revive.evaluation.support import Support


def replay_of(plant):
    learner = plant.learner()
    logs = learner.context.training.table.logs
    return Replay(learner.simulator, logs, Training(logs, np.ones(logs.rows, bool), [True]))


@pytest.fixture(scope="module")
def circling():
    return replay_of(ship(graph=STEERED | {"y": ["x"]}))


@pytest.fixture(scope="module")
def northbound():
    """Its heading swings by 10 degrees either side of north."""
    heading = 10 * np.sin(np.arange(601) / 5)[:, None] + np.random.default_rng(0).normal(0, 0.5, (601, 1))
    return replay_of(ship().with_arrays(x=heading[:-1] % 360, u=np.diff(10 * np.sin(np.arange(601) / 5))[:, None]))


def test_the_simulator_and_the_linear_model_both_follow_a_ship_round(circling):
    figures = measure(circling, 10, 200, 0)
    for name in ("x0", "y0"):
        column = figures["free_run"]["columns"][name]
        assert max(column[key]["rmse"] for key in ("best", "sampled", "linear")) < 0.3
        assert 10 < column["unchanged"]["rmse"] < 50
        assert 0.75 < column["coverage"] < 0.98
        assert column["clamped"] == 0


def test_size_and_bands_are_those_of_the_swing_about_north(northbound):
    column = measure(northbound, 5, 200, 0)["free_run"]["columns"]["x0"]
    assert column["size"] == pytest.approx(10 / 2**0.5, rel=0.05)
    assert column["best"]["rmse"] < 1.5
    assert column["outside_logs"] < 0.05
    assert column["coverage"] > 0.75


def test_only_headings_far_from_north_are_outside_those_logs(northbound):
    headings = torch.tensor([[359.0], [1], [90], [180]]) / 180 - 1
    assert northbound.simulator.clamps["next_x"].outside_logs(headings)[:, 0].tolist() == [False, False, True, True]
    support = Support(northbound.split.table, ["u"])
    assert support.outside({"x": headings, "u": torch.ones(4, 1)}).tolist() == [False, False, True, True]


def test_a_step_response_may_grow_beyond_half_a_turn(circling):
    (response,) = step_responses(circling, 100)
    heading = response.change[..., 0].mean(0)
    assert heading[-1] > 300
    np.testing.assert_allclose(heading, heading[0] * np.arange(1, 101), rtol=0.02)
