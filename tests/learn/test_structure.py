import numpy as np
import pytest
from feedback_plants import CLOSED, OPEN, dither, gain, logged, noise, replay_error
from plants import train

from revive.serve.simulator import Environment

AUTO = {"model.memory": "auto", "model.mixture": 3, "adversarial.rounds": 0}
LINEAR = logged(lambda x, u, rng: 0.8 * x + 0.5 * u[-1] + noise(0.05, x, rng), dither)
DELAYED = logged(lambda x, u, rng: 0.8 * x + 0.5 * u[-4] + noise(0.02, x, rng), dither)
CUBIC = logged(lambda x, u, rng: 0.8 * x - 0.1 * x**3 + 0.3 * u[-1] + noise(0.001, x, rng), dither)
OVERFLOWING = logged(lambda x, u, rng: np.minimum(0.9 * x + 0.3 * u[-1] + noise(0.02, x, rng), 0.7), dither)


def plan(plant, settings=None):
    return plant.learner(AUTO | (settings or {})).simulator.structure.nodes["next_x"]


def test_a_plain_plant_gets_nothing_extra():
    chosen = plan(LINEAR)
    assert (chosen.lags, chosen.degree, chosen.noise.components, chosen.noise.point_masses, chosen.noise.limits) == (
        0,
        1,
        1,
        (),
        (),
    )


@pytest.mark.slow
def test_a_curve_is_not_mistaken_for_memory():
    curved = logged(lambda x, u, rng: np.sin(2 * x) + 0.3 * u[-1] + noise(0.02, x, rng), dither)
    cloning = {"steps": 3000, "batch": 256, "validate_every": 100, "validation_rows": 512}
    trained = {"cloning": cloning, "transition": {"width": 32, "depth": 2}, "model.mixture": 1}
    assert plan(curved, trained).lags == 0


def test_dead_time_is_found_and_history_then_helps():
    learner = DELAYED.learner(AUTO)
    assert learner.simulator.structure.nodes["next_x"].lags >= 3
    assert replay_error(learner, DELAYED, past=10, steps=4) < 0.05 < replay_error(learner, DELAYED, steps=4)


@pytest.mark.sweep
@pytest.mark.parametrize("steps", [1, 2, 40])
def test_without_history_memory_is_no_worse_than_none(steps):
    remembering, forgetful = DELAYED.learner(AUTO), DELAYED.learner(AUTO | {"model.memory": "none"})
    assert replay_error(remembering, DELAYED, steps=steps) <= 1.02 * replay_error(forgetful, DELAYED, steps=steps)


@pytest.mark.parametrize(
    ("plant", "settings", "lags"),
    [
        (DELAYED, {"model.memory": "none"}, 0),
        (DELAYED, {"model.most_lags": 3}, 3),
        (DELAYED.with_nodes(next_x={"memory": "none"}), {}, 0),
        (LINEAR.with_nodes(next_x={"memory": {"lags": 5}}), {"model.memory": "none"}, 5),
    ],
)
def test_settings_and_the_task_file_overrule_the_choice(plant, settings, lags):
    assert plan(plant, settings).lags == lags


def test_the_linear_start_knows_the_gain_far_outside_the_log():
    assert gain(LINEAR.learner(AUTO), at=6.0) == pytest.approx(0.5, abs=0.01)
    assert gain(LINEAR.learner(AUTO | {"model.linear_start": False}), at=6.0) == pytest.approx(0, abs=1e-4)


def test_products_are_chosen_where_they_explain_the_plant():
    learner = CUBIC.learner(AUTO)
    assert learner.simulator.structure.nodes["next_x"].degree == 3
    assert replay_error(learner, CUBIC) < 0.004
    assert plan(CUBIC, {"model.most_degree": 1}).degree == 1


@pytest.mark.parametrize("bend", [np.tanh, np.sin, lambda x: x.clip(-1, 1), lambda x: x / (1 + np.abs(x))])
def test_products_that_only_approximate_the_plant_are_left_out(bend):
    plant = logged(lambda x, u, rng: 0.8 * x + bend(2 * u[-1]) + noise(0.01, x, rng), dither)
    assert plan(plant, {"model.memory": "none"}).degree == 1


def test_a_state_that_piles_up_on_an_end_saturates_there():
    def highest(settings):
        env = Environment(OVERFLOWING.learner(AUTO | settings).simulator)
        return env.rollout({"x": np.zeros((1, 1))}, {"u": np.full((1, 20, 1), 2.0)})["next_x"].max()

    assert highest({}) == pytest.approx(0.7, abs=1e-4)
    assert highest({"model.saturation": False}) > 0.75


def test_a_coarse_sensor_is_not_taken_for_a_point_mass():
    coarse = logged(lambda x, u, rng: 0.5 * x + 0.3 * u[-1], dither, read=lambda x, rng: x.round(1))
    assert plan(coarse).noise.point_masses == ()


def test_a_coarse_sensor_sets_the_least_spread():
    coarse = logged(lambda x, u, rng: 0.5 * x + 0.3 * u[-1], dither, read=lambda x, rng: x.round(2))
    simulator = coarse.learner(AUTO).simulator
    (floor,), (slot,) = simulator.structure.nodes["next_x"].noise.floors, simulator.scaling["next_x"].slots
    assert floor * slot.half_range == pytest.approx(0.01 / 12**0.5, rel=1e-3)
    assert plan(LINEAR).noise.floors == ()


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        ({}, {(3, "swish"), (1, "relu")}),
        ({"transition.depth": 2}, {(2, "swish"), (2, "relu")}),
        ({"transition.activation": "tanh"}, {(3, "tanh"), (1, "tanh")}),
        ({"transition.depth": 2, "transition.activation": "tanh"}, {(2, "tanh")}),
    ],
)
def test_a_deep_and_a_shallow_network_compete_in_what_the_settings_leave_open(settings, shapes):
    compared = LINEAR.learner({"transition.depth": None, "transition.width": 64} | settings).comparisons["next_x"]
    networks = [each.structure.shape for each in compared.candidates if each.eligible]
    assert {(shape.depth, shape.activation) for shape in networks} == shapes


@pytest.mark.parametrize(("steps", "chosen"), [(20, (1, "relu")), (150, (3, "swish"))])
def test_the_shallow_network_is_for_logs_with_fewer_values_than_the_deep_one_has_weights(steps, chosen):
    plant = logged(lambda x, u, rng: 0.5 * x + u[-1] + noise(0.05, x, rng), dither, steps=steps)
    shape = plan(plant, {"transition.depth": None, "transition.width": 16}).shape
    assert (shape.depth, shape.activation) == chosen


@pytest.mark.sweep
@pytest.mark.parametrize("graph", [OPEN, CLOSED])
@pytest.mark.parametrize(("control", "feedback"), [(dither, False), (lambda x, rng: -x + noise(0.3, x, rng), True)])
def test_feedback_is_found_in_the_logs_whatever_the_graph_says(control, graph, feedback):
    plant = logged(lambda x, u, rng: 0.8 * x + 0.5 * u[-1] + noise(0.1, x, rng), control, graph)
    assert plant.learner(AUTO).simulator.structure.feedback is feedback


def sampled_actions(control, settings, **keywords):
    plant = logged(lambda x, u, rng: 0.5 * x + noise(0.3, x, rng), control, CLOSED, **keywords)
    learner = plant.learner(
        AUTO
        | {"cloning": {"steps": 200, "batch": 128, "lr": 0.05, "validation_rows": 512}}
        | settings
        | {"cloning.validate_every": 50}
    )
    train(learner)
    return Environment(learner.simulator).rollout({"x": np.zeros((4000, 1))}, steps=1, sample=True, seed=0)["u"]


@pytest.mark.slow
def test_two_peaked_noise_keeps_its_gap_and_its_mean():
    def two_peaks(x, rng):
        return np.where(rng.random(x.shape) < 0.25, 3.0, -1.0) + noise(0.2, x, rng)

    mixed, plain = (sampled_actions(two_peaks, {"model.mixture": parts}) for parts in (3, 1))
    assert np.mean(abs(mixed - 1) < 1) < 0.05 < 0.3 < np.mean(abs(plain - 1) < 1)
    assert mixed.mean() == pytest.approx(0, abs=0.2)


@pytest.mark.slow
def test_off_or_some_amount_is_exactly_off_as_often_as_in_the_log():
    def heater(x, rng):
        return np.where(rng.random(x.shape) < 0.4, 0.0, 60 + noise(8, x, rng))

    with_mass, without = (
        sampled_actions(heater, {"model.point_masses": atoms, "model.mixture": 1}) for atoms in (True, False)
    )
    assert np.mean(abs(with_mass) < 1e-4) == pytest.approx(0.4, abs=0.05)
    assert np.mean((with_mass > 1e-4) & (with_mass < 25)) < 0.01
    assert np.mean(abs(without) < 1e-4) < 0.01


def test_each_bound_has_a_probability_of_its_own():
    def valve(x, rng):
        return np.choose(rng.choice(3, x.shape, p=[0.1, 0.6, 0.3]), [-1.0, noise(0.1, x, rng), 1.0])

    actions = sampled_actions(valve, {}, columns={"u": [{"type": "continuous", "min": -1, "max": 1}]})
    shares = [np.mean(actions == -1), np.mean(abs(actions) < 0.4), np.mean(actions == 1)]
    assert shares == pytest.approx([0.1, 0.6, 0.3], abs=0.05)
