"""The Kalman filter, and the node around it. `plants.PLANTS` takes such nodes through the tests of all graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from latent_plants import LATENT, MURKY, lagging, murky
from plants import draw, scramble, train

from revive.errors import ReviveError
from revive.model.simulator import pick_point
from revive.model.state_space.identification import Identified
from revive.model.state_space.kalman import KalmanFilter
from revive.model.state_space.system import System
from revive.serve.simulator import Environment

A, B = np.array([[0.8, 0.3], [-0.2, 0.7]]), np.array([[1.0], [0.5]])
C, GAIN = np.array([[1.0, 0.0], [0.5, -1.0]]), np.array([[0.4, 0.1], [0.2, -0.3]])
INNOVATIONS = np.array([[0.04, 0.01], [0.01, 0.09]])
MEAN, STD = np.array([0.5, -1.0]), np.array([2.0, 0.5])
UNCHOSEN = LATENT | {"model.candidates": "network", "model.memory": "none"}


def kalman(system=None):
    system = system or System(np.hstack([A, B, 0 * B]), np.zeros((0, 4)), np.hstack([C, 0 * B]), GAIN)
    module = KalmanFilter(1, 2, system.units, 1, 2)
    module.load([Identified(system, A, INNOVATIONS)], MEAN, STD)
    return module


def forecasts(module, inputs, readings):
    """The mean and the std of each row's outputs, before they are read."""
    belief, found = module.prior(1), []
    for u, y in zip(*(torch.tensor(each)[:, None, None, None] for each in (inputs, readings)), strict=True):
        belief = module.predicted(belief, u)
        found.append(torch.stack(belief.outputs(2)).view(2, 2))
        belief = belief.updated(y.nan_to_num() - belief.mean[..., 2:], ~y.isnan())
    return torch.stack(found, 1).numpy()


def conditioned(inputs, readings):
    """The same without a filter: all outputs are one joint normal, which is conditioned on the earlier readings."""
    steps = len(inputs)
    first, *innovations = (
        np.linalg.cholesky(INNOVATIONS) @ part for part in np.split(np.eye(4 + 2 * steps)[2:], steps + 1)
    )
    mean, state, means, maps = np.zeros(2), np.eye(2, 4 + 2 * steps) + GAIN @ first, [], []
    for u, innovation in zip(inputs, innovations, strict=True):
        mean, state = A @ mean + B @ u, A @ state
        means.append(MEAN + STD * (C @ mean))
        maps.append(STD[:, None] * (C @ state + innovation))
        state = state + GAIN @ innovation
    means, cells, joint, found = np.hstack(means), readings.ravel(), np.vstack(maps) @ np.vstack(maps).T, []
    for now in np.arange(2 * steps).reshape(steps, 2):
        seen = np.flatnonzero(np.isfinite(cells[: now[0]]))
        slopes = np.linalg.solve(joint[np.ix_(seen, seen)], joint[np.ix_(seen, now)]).T
        variance = (joint[np.ix_(now, now)] - slopes @ joint[np.ix_(seen, now)]).diagonal()
        found.append([means[now] + slopes @ (cells - means)[seen], np.sqrt(variance)])
    return np.swapaxes(found, 0, 1)


def test_an_unknown_input_adds_twice_the_square_of_its_effect():
    module = kalman()
    before = module.predicted(module.prior(2), torch.zeros(1, 1, 2, 1))
    after = module.doubted(before, torch.tensor([True, False]).view(1, 1, 2, 1))
    effect = np.append(B, STD * (C @ B).ravel())
    added = (after.covariance - before.covariance).view(2, 4, 4)
    np.testing.assert_allclose(added, [2 * np.outer(effect, effect), np.zeros((4, 4))], atol=1e-6)


def latent(plant, name="next_x", settings=None, **fields):
    return replace(plant, state_spaces={name: {"order": 1, "delays": (0,)} | fields}).learner(
        UNCHOSEN | (settings or {})
    )


@pytest.mark.parametrize("blank", [0, 0.4, 1])
def test_the_filter_is_the_conditional_normal(blank):
    rng = np.random.default_rng(0)
    inputs, readings = rng.normal(size=(15, 1)), np.where(rng.random((15, 2)) < blank, np.nan, rng.normal(size=(15, 2)))
    np.testing.assert_allclose(forecasts(kalman(), inputs, readings), conditioned(inputs, readings), atol=1e-4)


def test_with_complete_readings_the_filter_settles_on_the_fitted_innovation_model():
    rng = np.random.default_rng(0)
    dynamics, hidden = np.hstack([A, B, B, 0.1 * rng.normal(size=(2, 3))]), rng.normal(size=(3, 4))
    system = System(dynamics, hidden, np.hstack([C, B]), GAIN)
    inputs, outputs, state = rng.normal(size=(80, 1)), rng.normal(size=(80, 2)), np.zeros(2)
    for u, y in zip(inputs, outputs, strict=True):
        features = np.hstack([state, u, 1])
        state = dynamics @ np.hstack([features, np.tanh(hidden @ features)])
        predicted = C @ state + B[:, 0]
        state = state + GAIN @ (y - predicted)
    mean, std = forecasts(kalman(system), inputs, MEAN + STD * outputs)[:, -1]
    assert mean == pytest.approx(MEAN + STD * predicted, abs=1e-4)
    assert std == pytest.approx(STD * [0.2, 0.3], rel=1e-4)


@pytest.mark.parametrize(
    ("graph", "fields"),
    [
        ({"next_x": ["x", "u"]}, {"delays": (3,), "units": 1}),
        ({"next_x": ["x"]}, {"delays": ()}),
        ({"x": ["u"]}, {"delays": (3,), "order": 2}),
    ],
    ids=["dead time", "no inputs", "measurement"],
)
@torch.no_grad()
def test_stepping_forecasts_what_reading_the_rows_at_once_does(graph, fields):
    (name,), stepped = graph, []
    learner = latent(replace(murky(300, delay=3), graph=graph), name, **fields)
    simulator, logged = scramble(learner.simulator), draw(learner, steps=8)

    def pick(_, forecast):
        stepped.append(torch.cat([forecast.loc, forecast.scale], -1))
        return forecast.distribution.sample(learner.context.seeds.noise)

    rows = logged.continued(simulator.free_run(logged, pick), torch.ones_like(logged.window.valid))
    read = simulator.networks[name].teacher_forced(rows)
    torch.testing.assert_close(torch.cat([read.loc, read.scale], -1), torch.cat(stepped, 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rows", [0, 5, 30])
def test_samples_spread_about_as_far_as_the_error_whatever_part_of_the_dead_time_the_history_covers(rows):
    """The log is cut into short trajectories, which begin in motion."""
    plant = murky(4000, delay=10, noise=0.01).with_arrays(index=np.arange(50, 4001, 50))
    env = Environment(latent(plant, delays=(10,), criterion="simulation").simulator)
    x, u, following = (plant.arrays[name].reshape(80, 50, 1) for name in ("x", "u", "next_x"))
    history = {"x": x[:, 30 - rows : 30], "u": u[:, 30 - rows : 30]} if rows else None
    mean, sample = (
        env.rollout({"x": x[:, 30]}, {"u": u[:, 30:35]}, history=history, sample=drawn, seed=0)["next_x"]
        for drawn in (False, True)
    )
    error = np.std(mean - following[:, 30:35])
    assert (error < 0.012) == (rows == 30)
    assert 0.5 < np.std(sample - mean) / error < 2  # a stand-in's error lasts, and the noise for it is white


def test_a_refit_of_an_older_node_doubts_the_inputs_whose_rows_it_has_left_out():
    learner = latent(murky(300, delay=3), delays=(3,), doubts_inputs=False)
    learner.simulator.refit(learner.context.training, ["next_x"], feedback=False, rough=True)
    assert learner.simulator.structure.nodes["next_x"].doubts_inputs
    assert learner.simulator.networks["next_x"].most_seen == 4


def test_a_refit_to_trajectories_within_the_dead_time_is_refused():
    plant = murky(300, delay=10)
    short = plant.with_arrays(index=np.arange(10, 301, 10)).learner(UNCHOSEN).context.training
    with pytest.raises(ReviveError, match=r"dead time of 10 rows.*Add the earlier logs"):
        latent(plant, delays=(10,)).simulator.refit(short, ["next_x"], feedback=False, rough=True)


def test_the_contest_does_not_score_the_rows_that_answer_inputs_from_before_their_trajectory():
    plant = murky(2400, delay=12, noise=0.01).with_arrays(index=np.arange(60, 2401, 60))
    winner = plant.learner(LATENT | {"model.most_lags": 16}).comparisons["next_x"].winner
    assert (winner.structure.kind, np.exp(winner.errors.score) < 0.03) == ("state_space", True)


def test_history_sees_through_the_noise_of_the_first_reading():
    env, truth = Environment(latent(MURKY).simulator), lagging(MURKY.arrays["u"]).reshape(30, 40, 1)
    rows = {name: MURKY.arrays[name].reshape(30, 40, 1) for name in ("x", "u")}
    start, given = {"x": rows["x"][:, 30]}, {"u": rows["u"][:, 30:31]}
    with_history, without = (
        np.std(env.rollout(start, given, history=history)["next_x"] - truth[:, 30:31])
        for history in ({name: cells[:, :30] for name, cells in rows.items()}, None)
    )
    assert with_history < 0.02 < 0.05 < without


def test_samples_have_the_sensors_noise_and_it_does_not_pile_up():
    history = {"x": np.zeros((1000, 16, 1)), "u": np.zeros((1000, 16, 1))}
    start, given = {"x": np.zeros((1000, 1))}, {"u": np.zeros((1000, 30, 1))}
    run = Environment(latent(MURKY).simulator).rollout(start, given, history=history, sample=True, seed=0)["next_x"]
    assert run[:, [0, -1], 0].std(0) == pytest.approx([0.1, 0.1], rel=0.15)


@torch.no_grad()
def test_a_blank_first_state_is_estimated_from_the_history():
    learner = latent(murky(noise=0.01))
    logged = draw(learner, batch=64)
    blank = logged.map(torch.clone)
    for part in (blank.values, blank.known):
        part["x"][:, blank.past - 2 :] = 0
    warm = logged.valid.all(1, keepdim=True)
    error = learner.simulator.begin(blank).values["x"] - logged.window.values["x"][:, :1]
    assert error[warm].std() < 0.1 * logged.window.values["x"].std()


@pytest.mark.parametrize("generator", ["ppo", "svg"])
def test_the_phases_train_its_noise_and_leave_its_mean(generator):
    settings = {"adversarial.generator": generator, "free_run.steps": 2, "adversarial.adapt_std": "mean"}
    learner = latent(murky(300), settings=settings)
    simulator, logged = learner.simulator, draw(learner)

    def forecast():
        with torch.no_grad():
            return simulator.free_run(logged, pick_point), simulator.networks["next_x"].teacher_forced(logged).scale

    mean, std = forecast()
    assert {line["phase"] for line in train(learner).lines} == {"cloning", "adversarial"}
    torch.testing.assert_close(forecast()[0], mean)
    assert not torch.equal(forecast()[1], std)


def test_more_states_than_the_rows_allow_are_refused():
    with pytest.raises(ReviveError, match="too few to fit the 32 latent states of 'next_x'"):
        latent(murky(100), order=32)
