"""The arithmetic of fitting a state-space system, on plain arrays."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from latent_plants import lagging
from scipy.signal import lfilter

from revive.model.state_space.dead_time import dead_times
from revive.model.state_space.first_states import with_first_states
from revive.model.state_space.identification import Budget, Estimate, fitting_windows
from revive.model.state_space.marquardt import Problem
from revive.model.state_space.records import Records, Windows
from revive.model.state_space.subspace import Subspace
from revive.model.state_space.system import System

POLES = 0.9 * np.exp([-0.4j, 0.4j])
NO_LIMITS = np.array([[-np.inf], [np.inf]])


def random_system(rng, order=3, units=2, inputs=2, outputs=2):
    width = order + inputs + 1
    shapes = (order, width + units), (units, width), (outputs, order + 1), (order, outputs)
    return System(*(0.3 * rng.normal(size=shape) for shape in shapes))


def random_windows(rng, blank=0.0, limit=np.inf):
    known = rng.random((12, 2, 2)) >= blank
    outputs = rng.normal(size=known.shape).clip(-limit, limit) * known
    return Windows(rng.normal(size=known.shape), outputs, known, np.array([[-limit] * 2, [limit] * 2]))


def records(inputs, outputs):
    return Records(inputs, outputs, np.array([len(inputs)]), NO_LIMITS)


def ringing(noise, rows=2000):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(rows, 1))
    return records(u, lfilter([0.2, 0.1], np.poly(POLES).real, u, axis=0) + noise * rng.normal(size=u.shape))


def fitted(logs, order, criterion, radius=1.0):
    start = Estimate.begin(Subspace(logs).system(order), fitting_windows(logs, 50, 2000), criterion, radius)
    return start.improved(30, Budget(0.0))


def poles(system):
    return np.sort_complex(np.linalg.eigvals(system.linear_part))


@pytest.mark.parametrize(
    ("filtering", "states", "errors"), [(False, [3, 1.5, 0.75], [2, 0, -1]), (True, [3, 1.75, 0.875], [2, 0, -1.25])]
)
def test_a_run_by_hand(filtering, states, errors):
    """x⁻ = x / 2 + u and y = 2 x⁻ + 1, with a gain of 1/4. The second reading is blank."""
    system = System(np.array([[0.5, 1, 0]]), np.zeros((0, 3)), np.array([[2.0, 1]]), np.array([[0.25]]))
    inputs, outputs = np.reshape([[2.0, 0, 0], [9, 0, 1.5]], (2, 3, 1, 1))
    trace = system.run(np.array([[2.0]]), Windows(inputs, outputs, outputs != 0, NO_LIMITS), filtering)
    assert (trace.states.ravel().tolist(), trace.errors.ravel().tolist()) == (states, errors)


def test_a_reading_on_a_limit_counts_only_while_the_model_falls_short_of_it():
    copying = System(np.array([[0.0, 1, 0]]), np.zeros((0, 3)), np.array([[1.0, 0]]), np.zeros((1, 1)))
    inputs, outputs = np.reshape([[3, 0.5, -3, -0.5, 3], [1, 1, -1, -1, 0]], (2, 5, 1, 1))
    windows = Windows(inputs, outputs, np.ones((5, 1, 1), bool), np.array([[-1.0], [1]]))
    assert copying.run(np.zeros((1, 1)), windows, False).errors.ravel().tolist() == [0, 0.5, 0, -0.5, -3]


@pytest.mark.parametrize("filtering", [False, True])
@pytest.mark.parametrize(("blank", "limit", "fixed"), [(0, np.inf, 0), (0.3, np.inf, 0), (0, 0.2, 0), (0.3, 0.2, 0.5)])
def test_sensitivities_are_the_finite_differences(filtering, blank, limit, fixed):
    rng = np.random.default_rng(0)
    system, windows, first = random_system(rng), random_windows(rng, blank, limit), rng.normal(size=(2, 3))
    free = system.with_flat(rng.random(system.flat().shape) >= fixed)._replace(hidden=np.ones((2, 6), bool))
    free.gain[:] &= filtering  # a simulation has no gain to fit
    trace = system.run(first, windows, filtering)
    assert (trace.counted != windows.known).any() == np.isfinite(limit)
    weights, chosen = rng.uniform(1, 2, trace.errors.shape) * trace.counted, free.flat()

    def predictions(change):
        flat = system.flat()
        flat[chosen] += change[:-3]
        errors = system.with_flat(flat).run(first + change[-3:], windows, filtering).errors
        return -(weights * errors).swapaxes(0, 1).reshape(2, -1)

    differences = [(predictions(step) - predictions(-step)) / 2e-6 for step in 1e-6 * np.eye(chosen.sum() + 3)]
    found = system.sensitivities(trace, free, filtering, weights)
    np.testing.assert_allclose(found, np.stack(differences, -1), atol=1e-7)


def test_another_basis_and_new_hidden_units_change_no_prediction():
    rng = np.random.default_rng(0)
    system, windows, first = random_system(rng), random_windows(rng, 0.3), rng.normal(size=(2, 3))
    basis, origin = rng.normal(size=(3, 3)), rng.normal(size=3)
    changed = system.in_basis(basis, origin).grown(5, rng)
    errors = changed.run(np.linalg.solve(basis, (first - origin).T).T, windows, True).errors
    np.testing.assert_allclose(errors, system.run(first, windows, True).errors, atol=1e-9)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**16), st.integers(1, 4), st.sampled_from([0, 2]), st.floats(0.3, 1), st.booleans())
def test_no_pole_leaves_the_radius_even_if_the_outputs_run_away(seed, order, units, radius, filtering):
    rng = np.random.default_rng(seed)
    system, windows = random_system(rng, order, units), random_windows(rng)
    system = system._replace(dynamics=4 * system.dynamics)
    windows = windows._replace(outputs=0.1 * windows.outputs + 1.3 ** np.arange(12)[:, None, None])
    free = system.with_flat(np.ones(system.flat().shape, bool))
    fit = Problem(windows, free, filtering, radius).fit(system, np.zeros((2, order)), 6)
    assert fit.system.radius <= radius + 1e-6


def test_only_the_poles_beyond_the_radius_are_drawn_in():
    dynamics = np.array([[0, -2, 5, 7], [2, 0, 5, 8], [0, 0, 0.5, 9]])
    drawn_in = System(dynamics, np.zeros((0, 4)), np.ones((1, 4)), np.ones((3, 1))).within(0.9)
    assert poles(drawn_in) == pytest.approx([-0.9j, 0.9j, 0.5])
    assert drawn_in.dynamics[:, 3].tolist() == [7, 8, 9]


def test_the_subspace_start_finds_the_poles_of_a_resonance():
    assert poles(Subspace(ringing(0.01)).system(2)) == pytest.approx(POLES, abs=0.005)


def test_too_few_rows_allow_no_order():
    assert Subspace(ringing(0.01, rows=10)).most_order == 0


@pytest.mark.parametrize("criterion", ["simulation", "prediction"])
def test_the_fit_finds_them_through_heavy_noise_and_blanks(criterion):
    logs = ringing(0.3).only(np.random.default_rng(1).random(2000) > 0.3)
    estimate = fitted(logs, 2, criterion)
    assert poles(estimate.fit.system) == pytest.approx(POLES, abs=0.01)
    assert estimate.identified(Budget(0.0)).covariance.item() == pytest.approx(0.3**2, rel=0.1)


def test_the_fit_finds_them_exactly_from_a_poor_start():
    windows = ringing(0.0).windows(200, 1000)
    start = System(np.array([[0.6, -0.2, 0.3, 0], [0.2, 0.6, 0, 0]]), np.zeros((0, 4)), np.eye(1, 3), np.zeros((2, 1)))
    estimate = Estimate.begin(start, windows, "simulation", 1.0).improved(60, Budget(0.0))
    assert poles(estimate.fit.system) == pytest.approx(POLES, abs=1e-5)


def test_hidden_units_learn_a_saturating_actuator():
    u = np.random.default_rng(0).normal(size=(800, 1))
    linear = fitted(records(u, 5 * lagging(np.tanh(2 * u))), 1, "simulation")
    assert linear.grown(2, np.random.default_rng(0)).improved(60, Budget(0.0)).error < linear.error - np.log(10)


def test_prediction_error_finds_an_unstable_pole_under_feedback():
    dither, gusts = np.random.default_rng(0).normal(size=(2, 2000, 1))
    y = lfilter([1], [1, -0.5], dither + 0.3 * gusts, axis=0)  # y' = 1.1 y + u + gust, with u = dither - 0.6 y
    logs = records(dither[1:] - 0.6 * y[:-1], y[1:])
    assert fitted(logs, 1, "prediction", np.inf).fit.system.radius == pytest.approx(1.1, abs=0.02)


@pytest.mark.parametrize("delays", [(0,), (120,), (120, 0), (7, 45)])
def test_each_inputs_dead_time_is_found_and_never_overstated(delays):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(3000, len(delays)))
    y = sum(lagging(u[:, [column]], delay) for column, delay in enumerate(delays)) + 0.02 * rng.normal(size=(3000, 1))
    assert set(np.subtract(delays, dead_times(records(u, y)))) <= {0, 1}


def test_an_input_without_effect_has_no_dead_time():
    u, y = np.random.default_rng(0).normal(size=(2, 3000, 1))
    assert dead_times(records(u, lagging(y))) == (0,)


def test_no_window_holds_a_row_that_answers_an_input_from_before_its_trajectory():
    rows = np.arange(12.0)[:, None]
    windows = replace(records(rows, rows), ends=np.array([5, 7, 12])).after_dead_times((3,)).windows(10, 100)
    assert (windows.outputs[..., 0].T.tolist(), windows.inputs[0, :, 0].tolist()) == ([[3, 4], [10, 11]], [0, 7])


def test_neither_a_delay_nor_a_bridged_gap_crosses_into_another_trajectory():
    outputs = np.array([0, np.nan, 2, np.nan, np.nan, 5, 6])[:, None]
    logs = Records(np.arange(7.0)[:, None], outputs, np.array([4, 7]), NO_LIMITS)
    assert logs.delayed((2,)).inputs.ravel().tolist() == [0, 0, 0, 1, 4, 4, 4]
    np.testing.assert_array_equal(logs.interpolated(5).ravel(), [0, 1, 2, np.nan, np.nan, 5, 6])


@pytest.mark.parametrize("sharpness", [1, 3, 10])
def test_first_states_are_found_behind_a_sensor_that_saturates(sharpness):
    """Whole Gauss-Newton steps overshoot on the flat part of tanh."""
    dynamics = np.array([[0, 0, 0, 0, 1.0], [0, 0.99, 0.01, 0, 0]])
    system = System(dynamics, np.array([[0.0, sharpness, 0, 2]]), np.array([[1.0, 0, 0]]), np.zeros((2, 1)))
    rng = np.random.default_rng(0)
    first, inputs = rng.normal(size=(20, 2)), rng.normal(size=(100, 20, 1))
    blank = Windows(inputs, 0 * inputs, np.ones(inputs.shape, bool), NO_LIMITS)
    windows = blank._replace(outputs=-system.run(first, blank, False).errors)
    assert np.abs(with_first_states(system, windows, False).trace.errors).max() < 1e-3
