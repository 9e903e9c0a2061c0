from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from data_plants import warnings_logged
from plants import LOGS, NOISE, NUMBER, PLAIN, PLANTS, Plant, record, scramble

from revive.errors import ReviveError
from revive.model.simulator import pick_agreed
from revive.serve.simulator import Environment

START = {"x": [[0.5], [-1.0]]}
CALM = {"e": np.zeros((2, 3, 1))}


@cache
def plain():
    return Environment(PLAIN.learner().simulator)


def with_means(plant, name, means):
    """A simulator whose members predict these constant normalised values, or changes for a state."""
    simulator = plant.learner().simulator
    narx = simulator.networks[name].narx
    narx.weights.zero_()
    narx.weights[:, :, -1] = torch.tensor(means)[:, None, None]
    return simulator


@pytest.mark.sweep
@pytest.mark.parametrize("past", [0, 1, 5])
@pytest.mark.parametrize("kind", [kind for kind in PLANTS if "mixed" not in kind and "one-row" not in kind])
def test_raw_arrays_give_the_free_run_that_learning_sees(kind, past):
    learner = cached_learner(kind)
    simulator, table = learner.simulator, learner.context.training.table
    task, logs = simulator.task, table.logs
    whole = ~np.isnan(np.hstack(list(logs.values.values()))).any(1)
    starts = [at for at, end in zip(logs.begins + past, logs.ends, strict=True) if at + 2 <= end]
    starts = [at for at in starts if whole[at : at + 2].all()]
    index = torch.tensor(starts) + torch.arange(-past, 2)[:, None]
    arrays = {name: values[index.T] for name, values in logs.values.items()}
    imposed = [stack.source for stack in task.stacks.values() if stack.source in task.nodes and not past]
    result = Environment(simulator).rollout(
        {name: arrays[name][:, past] for name in (*task.states, *task.counters) if name in arrays},
        {name: arrays[name][:, past:] for name in (*task.externals, *imposed)},
        steps=2,
        history={name: array[:, :past] for name, array in arrays.items()},
    )
    with torch.no_grad():
        index = index.expand(2, -1, -1)
        made = simulator.free_run(table.gather(index, index >= 0, past), pick_agreed, imposed)
    assert list(result) == list(task.nodes)
    for name, array in result.items():
        expected = simulator.scaling[name].decode(made[name].mean(0).transpose(0, 1).numpy())
        np.testing.assert_allclose(array, expected, atol=1e-4)


@cache
def cached_learner(kind):
    learner = PLANTS[kind].learner()
    scramble(learner.simulator)
    return learner


def test_imposed_actions_act_with_exactly_one_step_of_delay_and_are_returned():
    u = np.random.default_rng(0).normal(size=(192, 1))
    environment = Environment(PLAIN.with_arrays(u=u, x=np.roll(u, 1), next_x=None).learner().simulator)
    pulse = np.array([[[0.0], [1.0], [0.0]]])
    result = environment.rollout({"x": [[0.7]]}, {"u": pulse, "e": 0 * pulse})
    np.testing.assert_allclose(result["next_x"], pulse, atol=1e-3)
    np.testing.assert_array_equal(result["u"], pulse)


def test_a_mean_leaves_the_logged_range_with_a_warning_unless_a_bound_is_declared():
    push = {"e": np.zeros((1, 6, 1)), "u": np.full((1, 6, 1), 2.0)}
    with warnings_logged() as warnings:
        free = plain().rollout({"x": [[0.0]]}, push)["next_x"]
    assert free[0, -1, 0] == pytest.approx(5 * (1 - 0.8**6), rel=0.1)
    assert free.max() > 1.5 * LOGS["x"].max()
    assert "'next_x' left the logged range" in warnings[-1]
    bounded = Environment(Plant(columns={"x": [NUMBER | {"max": 3}]}).learner().simulator)
    assert bounded.rollout({"x": [[0.0]]}, push)["next_x"].max() == pytest.approx(3, abs=1e-4)


def test_a_blank_in_the_start_takes_the_last_reading_and_needs_one():
    history = {"x": [[[0.1], [0.5], [np.nan]], [[np.nan]] * 3]}
    filled = plain().rollout({"x": [[np.nan], [-1.0]]}, CALM, history=history)["next_x"]
    np.testing.assert_allclose(filled, plain().rollout(START, CALM)["next_x"], atol=1e-6)
    with pytest.raises(ReviveError, match=r"at \[1, 0\]. A cell may be blank only if `history` has a reading"):
        plain().rollout({"x": [[0.5], [np.nan]]}, CALM, history=history)


def test_an_error_code_in_the_history_is_named_beside_blanks():
    with warnings_logged() as warnings:
        plain().rollout(START, CALM, history={"x": [[[np.nan], [-9999]]] * 2})
    assert warnings[0].startswith("history['x'] has x0 = -9999, but the logs cover")


def test_an_input_far_outside_the_logs_is_named():
    with warnings_logged() as warnings:
        plain().rollout(START, {"e": np.full((2, 1, 1), LOGS["e"].max())})
        assert not warnings
        plain().rollout(START, {"e": [[[0.0]], [[-7.0]]]})
    assert warnings[0].startswith("given['e'] has e0 = -7, but the logs cover only -")


def test_a_long_runaway_stays_finite_and_is_reported():
    environment = Environment(with_means(PLAIN, "next_x", [1.0, 1.0]))
    with warnings_logged() as warnings:
        result = environment.rollout(START, {"e": np.zeros((2, 300, 1))})
    assert np.isfinite(result["next_x"]).all()
    assert any("'next_x' ran away: the safety clamp acted on 9" in warning for warning in warnings)


def test_a_flat_sensor_is_predicted_as_its_constant_and_a_later_reading_moves_nothing():
    flat = np.full((192, 1), 1e6)
    plant = Plant({"next_x": ["x", "y", "u"], "next_y": ["y", "x"]}).with_arrays(y=flat, next_y=flat)
    start = {"x": [[0.5], [0.5]], "y": [[1e6], [1e6 + 0.5]]}
    result = Environment(plant.learner().simulator).rollout(start, {"u": np.ones((2, 3, 1))})
    np.testing.assert_allclose(result["next_y"][0], 1e6, atol=1e-3)
    np.testing.assert_allclose(result["next_x"][0], result["next_x"][1], atol=1e-6)


def test_the_mean_averages_the_members_runs_and_a_sample_follows_one_member():
    simulator = with_means(replace(PLAIN, columns={"x": [NUMBER | {"min": -100, "max": 100}]}), "next_x", [0.03, -0.01])
    environment, start, given = Environment(simulator), {"x": np.zeros((7, 1))}, {"e": np.zeros((7, 3, 1))}
    np.testing.assert_allclose(environment.rollout(start, given)["next_x"][..., 0], [[1, 2, 3]] * 7, atol=1e-3)
    steps = np.diff(environment.rollout(start, given, sample=True, seed=0)["next_x"][..., 0], prepend=0).round()
    assert sorted(steps.tolist()) in ([[-1] * 3] * few + [[3] * 3] * (7 - few) for few in (3, 4))


def test_each_sampled_trajectory_keeps_its_own_start_and_inputs():
    start, e = np.linspace(-1, 1, 5)[:, None], np.linspace(2, -2, 5)[:, None, None]
    for seed in range(4):
        result = plain().rollout({"x": start}, {"e": e, "u": 0 * e}, sample=True, seed=seed)
        np.testing.assert_allclose(result["next_x"], 0.8 * start[:, None] + 0.2 * e, atol=4 * NOISE)


def test_samples_have_the_plants_noise_and_follow_their_seed():
    start, given = {"x": np.zeros((2000, 1))}, {"e": np.zeros((2000, 1, 1)), "u": np.zeros((2000, 1, 1))}
    seeds = (1, np.int64(1), 2, None, None)
    first, again, *others = (plain().rollout(start, given, sample=True, seed=seed)["next_x"] for seed in seeds)
    assert first.std() == pytest.approx(NOISE, rel=0.2)
    assert np.array_equal(first, again)
    assert len({run.tobytes() for run in (first, *others)}) == 4


@pytest.mark.parametrize("sample", [False, True])
def test_mixed_columns_come_back_in_declared_order_on_allowed_values(sample):
    environment = Environment(cached_learner("mixed stack").simulator)
    u = environment.rollout({"x": LOGS["x"]}, {"e": np.zeros((192, 2, 1))}, sample=sample, seed=0)["u"]
    assert np.abs(u[..., 0]).max() <= 0.5
    assert set(u[..., 1].flat) <= {7, 0, 2}
    assert set(u[..., 2].flat) <= {-1, -0.5, 0, 0.5, 1}


def test_categories_are_averaged_as_probabilities():
    simulator = PLANTS["mixed columns"].learner().simulator
    bias = simulator.networks["u"].backbone.head.bias.detach()
    bias[:, 0, :3] = torch.tensor([[0.55, 0.44, 0.01], [0.01, 0.44, 0.55]]).log()  # no member's own favourite wins
    assert (Environment(simulator).rollout(START, CALM)["u"][..., 1] == 0).all()


def test_history_sharpens_a_plant_with_memory_and_may_have_any_length():
    arrays = record((400,))
    arrays["x"] = np.vstack([[[0.0]] * 2, arrays["u"][:-2]])  # next_x is the action before last
    plant = Plant({"next_x": ["x", "u"]}, arrays).with_arrays(next_x=None).with_nodes(next_x={"memory": {"lags": 2}})
    environment, start, given = Environment(plant.learner().simulator), {"x": [[0.0]]}, {"u": [[[0.0]]]}
    for length in (1, 2, 9):
        history = {"x": np.zeros((1, length, 1)), "u": np.eye(length)[None, :, -1:]}
        assert environment.rollout(start, given, history=history)["next_x"].item() == pytest.approx(1, abs=0.01)
    with warnings_logged() as warnings:
        assert abs(environment.rollout(start, given, history={"x": history["x"]})["next_x"].item()) < 0.2
    assert warnings == ["`history` lacks 'u', so 'next_x' starts without its memory."]


@pytest.mark.parametrize("kind", ["carried state stack", "rebuilt stacks", "lags", "recurrent"])
def test_history_that_is_padded_with_nan_is_a_shorter_history(kind):
    environment = Environment(cached_learner(kind).simulator)
    short = {name: LOGS[name][:2, None] for name in ("x", "u", "e")}
    padded = {name: np.concatenate([np.full((2, 3, 1), np.nan), array], 1) for name, array in short.items()}
    first, second = (environment.rollout(START, CALM, history=history)["next_x"] for history in (short, padded))
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_learned_stack_starts_from_its_frames_or_from_one_and_needs_no_future_of_them():
    environment, given = Environment(cached_learner("learned stack").simulator), CALM | {"u": CALM["e"]}
    stacked = environment.rollout({"ts_x": [[0.5, 0.5], [-1, -1]]}, given)["next_ts_x"]
    np.testing.assert_allclose(environment.rollout(START, given)["next_ts_x"], stacked)
    with pytest.raises(ReviveError, match="`start` lacks 'ts_x'"):
        environment.rollout({}, given)


def test_steps_may_shorten_the_given_arrays_and_is_needed_without_them():
    assert plain().rollout(START, CALM, steps=2)["next_x"].shape == (2, 2, 1)
    closed = Environment(Plant({"u": ["x"], "next_x": ["x", "u"]}).learner().simulator)
    assert closed.rollout(START, {}, steps=4)["u"].shape == (2, 4, 1)
    with pytest.raises(ReviveError, match="say how many `steps`"):
        closed.rollout(START, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": np.zeros((2, 1))}, "`start` must be a dict"),
        ({"given": np.zeros((2, 3, 1))}, "`given` must be a dict"),
        ({"start": {}}, "`start` lacks 'x'"),
        ({"given": {}, "steps": 3}, "`given` lacks 'e'"),
        ({"given": CALM | {"next_xx": CALM["e"]}}, "`given` cannot hold 'next_xx'.*'next_x'"),
        ({"given": CALM | {"x": CALM["e"]}}, "`given` cannot hold 'x'"),
        ({"start": {"x": [0.5]}}, r"start\['x'\] must be \[B, W\] with W = 1, but is \[1\]\. Its columns are: x0"),
        ({"start": {"x": [[0.5, 1.0]]}}, r"W = 1, but is \[1, 2\]"),
        ({"start": {"x": [["hot"]]}}, "must be an array of numbers"),
        ({"start": {"x": [[0.5], [np.nan]]}}, r"start\['x'\] is not finite at \[1, 0\]"),
        ({"start": {"x": [[0.5], [1e300]]}}, r"start\['x'\] is absurdly far from the logged range at \[1\]"),
        ({"history": {"x": np.full((2, 1, 1), np.inf)}}, r"history\['x'\] is not finite"),
        ({"start": {"x": [[0.5]]}}, r"trajectories: start\['x'\] has 1, given\['e'\] has 2"),
        ({"given": CALM | {"u": np.zeros((2, 4, 1))}}, "disagree on the number of steps"),
        ({"history": {"x": np.zeros((2, 1, 1)), "u": np.zeros((2, 2, 1))}}, "disagree on the number of rows"),
        ({"steps": 4}, "`steps` is 4, but the arrays in `given` hold only 3"),
        ({"steps": 0}, "whole number of steps"),
        ({"steps": 1.5}, "whole number of steps"),
        ({"seed": 0.5}, "`seed` must be a whole number"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ReviveError, match=message):
        plain().rollout(**{"start": START, "given": CALM} | arguments)


def test_a_number_that_is_not_in_its_category_is_named_with_its_argument():
    environment = Environment(cached_learner("mixed columns").simulator)
    with pytest.raises(ReviveError, match=r"given\['u'\]: Column 'u1' is a category .* but got 1"):
        environment.rollout(START, CALM | {"u": np.ones((2, 3, 3))})
