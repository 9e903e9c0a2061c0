import numpy as np
import pytest
from feedback_plants import dither, logged, noise, replay_error

from revive.learn.structure.held_out_runs import correlation_time
from revive.serve.simulator import Environment

AUTO = {"model.candidates": "all", "model.latent_effort": 0, "model.memory": "auto", "selection.horizon": 20}


def slow(response):
    """One long recording of a plant that gusts push around. A gust lasts for some ten steps."""
    gust = np.zeros(1)

    def step(x, u, rng):
        gust[:] = 0.9 * gust + noise(0.002, x, rng)
        return 0.9995 * x + response(u) + gust

    return logged(step, dither, count=1, steps=2000)


def lags(plant):
    return plant.learner(AUTO).simulator.structure.nodes["next_x"].lags


def test_a_swing_is_timed_in_doubling_steps_for_the_median_column():
    steps = np.arange(4800)[:, None]
    waves = np.sin(2 * np.pi * steps / np.array([20, 300, 4000]))  # a sine is half alike after a sixth of its period
    waves[::7] = np.nan
    assert correlation_time(waves, [4800]) == 64


def test_the_jump_between_two_trajectories_is_no_swing():
    levels = np.repeat([1.0, -1.0] * 20, 3)[:, None]
    assert correlation_time(levels, [120]) == 1
    assert correlation_time(levels, np.arange(3, 121, 3)) == 2


def test_the_momentum_of_gusts_is_not_taken_for_the_effect_of_an_action():
    env = Environment(slow(lambda u: 0.001 * u[-1]).learner(AUTO).simulator)
    pulse, history = np.zeros((2, 20, 1)), {"x": np.zeros((2, 32, 1)), "u": np.zeros((2, 32, 1))}
    pulse[1, 0] = 1
    still, pushed = env.rollout({"x": np.zeros((2, 1))}, {"u": pulse}, history=history)["next_x"]
    assert (pushed - still).max() == pytest.approx(0.001, rel=0.25)  # carried on like a gust, it would grow ninefold


def test_a_slow_plant_keeps_the_memory_that_its_dead_time_needs():
    plant = slow(lambda u: 0.1 * u[-6])
    assert correlation_time(plant.arrays["x"], [2000]) > 125
    assert lags(plant) >= 5


def test_a_slower_plant_is_judged_on_longer_runs():
    def horizon(decay):
        plant = logged(lambda x, u, rng: decay * x + 0.1 * u[-1] + noise(0.002, x, rng), dither, count=1, steps=4000)
        return plant.learner(AUTO | {"model.memory": "none"}).comparisons["next_x"].horizon

    assert 2 * AUTO["selection.horizon"] < horizon(0.8) < horizon(0.98) / 4


@pytest.mark.parametrize("decay", [0.8, 0.98])
def test_a_dead_time_is_remembered_well_enough_for_long_runs(decay):
    plant = logged(lambda x, u, rng: decay * x + 0.1 * u[-3] + noise(0.002, x, rng), dither, count=1, steps=4000)
    least = 0.002 / np.sqrt(1 - decay**2)
    assert replay_error(plant.learner(AUTO), plant, past=10, steps=3000) < 1.2 * least
