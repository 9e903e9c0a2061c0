"""The constants of known equations, from logs with one difficulty each."""

import json

import numpy as np
import pytest
from physics_plants import LAG, SPRING, Known
from scipy.signal import lfilter

import revive

pytestmark = pytest.mark.usefixtures("no_summary")


def assert_found(run, truth, within):
    found = revive.load(run).parameters
    for name, true in truth.items():
        assert found[name]["value"] == pytest.approx(true, rel=within), name
        assert found[name]["high"] - found[name]["low"] < 4 * within * abs(true), name
        # Twice the interval, so that a sound fit passes on any seed.
        assert abs(found[name]["value"] - true) <= found[name]["high"] - found[name]["low"], name


def structure(run):
    return json.loads((run / "run.json").read_text())["structure"]["nodes"]["next_x"]


def told(run):
    return (run / "train.log").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("factors", [(10, 0.1, 10), (0.1, 10, 10), (0.1, 0.1, 0.1)])
def test_starts_that_are_off_by_ten_times(tmp_path, factors):
    keys = {
        name: {"start": value * by, "min": 0} for (name, value), by in zip(SPRING.truth.items(), factors, strict=True)
    }
    assert_found(SPRING.changed(keys=keys).train(tmp_path), SPRING.truth, 0.01)


@pytest.mark.slow
def test_parameters_and_hidden_states_of_very_different_sizes_that_start_at_zero(tmp_path):
    body = '{"y": 1e9 * x["tiny"] - x["y"] / 3 + p["offset"] / 1e8, "tiny": p["gain"] * x["u"] - x["tiny"] / 2}'
    truth = {"gain": 3e-10, "offset": 4e7}
    plant = Known(body, truth, hidden={"tiny": 0.0}, keys={"offset": {"start": 0}})
    logs = Known(body.replace("1e9", "1"), truth | {"gain": 0.3}, hidden={"tiny": 0.0}).logs()
    assert_found(plant.train(tmp_path, logs), truth, 0.01)


@pytest.mark.sweep
@pytest.mark.parametrize("keys", [{"gain": {"start": -0.2}}, {"time": {"start": 5 / 3600}}, {"time": {"start": 5000}}])
def test_a_start_with_the_wrong_sign_or_in_the_wrong_unit(tmp_path, keys):
    assert_found(LAG.changed(keys=keys).train(tmp_path), LAG.truth, 0.01)


def test_starts_whose_run_leaves_the_equations_domain(tmp_path):
    body = LAG.body.replace("]}", '] + 0 * (9 - x["y"] ** 2).sqrt()}')
    plant = LAG.changed(body=body, keys={"gain": {"start": 20}, "time": {"start": 0.5}})
    assert_found(plant.train(tmp_path), LAG.truth, 0.01)


@pytest.mark.slow
def test_a_hidden_state_that_begins_far_from_its_mean(tmp_path):
    """A cell that runs down, and whose voltage falls off a cliff at the end."""
    volts = 'x["charge"] + (6 * x["charge"]).tanh() - p["resistance"] * x["u"]'
    body = f'{{"y": 2 * ({volts} - x["y"]), "charge": -(x["u"] + 1) / p["capacity"]}}'
    cell = Known(body, {"capacity": 450.0, "resistance": 0.1}, measured={"y": 2.0}, hidden={"charge": 1.0})
    run = cell.changed(hidden={"charge": 0.3}).train(tmp_path, cell.logs(sensor=0.002))
    assert_found(run, cell.truth, 0.005)
    assert "miss something" not in told(run)


@pytest.mark.slow
def test_logs_without_noise(tmp_path):
    found = revive.load(SPRING.changed(residual=True).train(tmp_path, SPRING.logs(sensor=0))).parameters
    assert {name: each["value"] for name, each in found.items()} == pytest.approx(SPRING.truth, rel=1e-4)
    assert structure(tmp_path / "run")["units"] == 0
    assert "WARNING" not in told(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "share"), [("x", 0.7), ("u", 0.2)])
def test_blanks(tmp_path, name, share):
    logs = SPRING.logs(600)
    logs[name][np.random.default_rng(1).random(600) < share] = np.nan
    logs[name][200:230] = np.nan
    del logs["next_x"]
    assert_found(SPRING.train(tmp_path, logs), SPRING.truth, 0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("plant", "episodes"), [(LAG, 400), (SPRING, 50)])
def test_short_trajectories(tmp_path, plant, episodes):
    assert_found(plant.train(tmp_path, plant.logs(episodes=episodes, sensor=0.003)), plant.truth, 0.02)


def test_spikes_in_the_readings(tmp_path):
    logs = LAG.logs()
    logs["next_x"][30::90] += 1
    logs["x"][31::90] += 1
    assert_found(LAG.train(tmp_path, logs, **{"data.mask_faults": False}), LAG.truth, 0.03)


def test_an_unstable_plant_under_feedback(tmp_path):
    plant = Known('{"y": p["growth"] * x["y"] + p["gain"] * x["u"]}', {"growth": 0.2, "gain": 0.5}, residual=True)
    logs = plant.logs(
        600, push=0.02 * np.random.default_rng(1).normal(size=600), control=lambda y, blind: blind - 1.5 * y
    )
    assert_found(plant.train(tmp_path, logs), plant.truth, 0.03)


@pytest.mark.slow
def test_a_controller_that_answers_a_lasting_disturbance(tmp_path):
    push = lfilter([0.03], [1, -0.95], np.random.default_rng(1).normal(size=1500))
    run = LAG.train(tmp_path, LAG.logs(1500, sensor=0.003, push=push, control=lambda y, blind: 0.25 * blind - y))
    found = revive.load(run).parameters
    assert structure(run)["criterion"] == "prediction with disturbances"
    assert all(found[name]["low"] < true < found[name]["high"] for name, true in LAG.truth.items())


@pytest.mark.slow
@pytest.mark.parametrize("periodic", [False, True])
def test_disturbances_stay_unless_they_spoil_free_runs(tmp_path, periodic):
    # Both pushes help to predict one step. The periodic one soon turns round, while its estimate is carried on.
    lasting = lfilter([0.02], [1, -0.95], np.random.default_rng(1).normal(size=1500))
    push = 0.1 * np.sin(np.arange(1500) / 4) if periodic else lasting
    plant = LAG.changed(truth={"gain": 10.0, "time": 50.0})
    run = plant.train(tmp_path, plant.logs(1500, sensor=0.001, push=push))
    assert structure(run)["disturbances"] != periodic


@pytest.mark.slow
def test_stiff_equations(tmp_path):
    body = '{"y": p["gain"] * x["fast"] - x["y"] / p["time"], "fast": 1e6 * (x["u"] - 0.3 * x["y"] - x["fast"])}'
    plant = Known(body, {"gain": 0.7, "time": 5.0}, hidden={"fast": 0.0})
    run = plant.train(tmp_path, Known('{"y": 0.7 * (x["u"] - 0.3 * x["y"]) - x["y"] / 5}', {}).logs())
    assert_found(run, plant.truth, 0.02)
    assert structure(run)["integrator"]["method"] == "rosenbrock"


@pytest.mark.slow
def test_a_swing_of_nearly_half_a_turn_in_a_row_gets_more_substeps(tmp_path):
    plant = SPRING.changed(truth={"mass": 0.2, "stiffness": 1.0, "damping": 0.05})
    run = plant.train(tmp_path)
    assert_found(run, plant.truth, 0.01)
    assert structure(run)["integrator"]["substeps"] >= 8
    assert "Halving" not in told(run)


@pytest.mark.slow
def test_an_angle_that_comes_round(tmp_path):
    body = '{"y": x["speed"], "speed": 0.1 + p["gain"] * x["u"] - 0.1 * torch.sin(x["y"]) - p["drag"] * x["speed"]}'
    keys = {"y": {"min": -np.pi, "max": np.pi, "wraps": True}}
    plant = Known(body, {"gain": 0.2, "drag": 0.3}, hidden={"speed": 0.0}, keys=keys, residual=True)
    logs = plant.logs()
    assert np.ptp(logs["x"]) > 40
    logs |= {name: (logs[name] + np.pi) % (2 * np.pi) - np.pi for name in ("x", "next_x")}
    run = plant.train(tmp_path, logs)
    assert_found(run, plant.truth, 0.01)
    assert revive.evaluate(run, logs, horizon=20)["free_run"]["columns"]["y"]["best"]["rmse"] < 0.1


def test_a_state_stops_at_its_declared_bound(tmp_path):
    plant = Known('{"y": p["gain"] * (x["u"] + 1) - p["drain"] * x["y"].sqrt()}', {"gain": 0.2, "drain": 0.21})
    logs, level = {"x": [], "u": np.random.default_rng(0).uniform(-1, 1, 40).repeat(10), "index": [400]}, 0.5
    for u in logs["u"]:
        logs["x"].append(level)
        for _ in range(200):
            level = np.clip(level + (0.2 * (u + 1) - 0.21 * level**0.5) / 200, 0, 1.2)
    logs["x"] = np.clip(logs["x"] + 0.003 * np.random.default_rng(1).normal(size=400), 0, 1.2)
    run = plant.changed(keys={"y": {"min": 0, "max": 1.2}}).train(tmp_path, logs)
    assert_found(run, plant.truth, 0.02)
    assert revive.load(run).rollout({"x": [[1.0]]}, {"u": np.ones((1, 20, 1))})["next_x"].max() == pytest.approx(1.2)


def test_whole_numbers_and_zero_reach_the_function_exactly(tmp_path):
    body = '{"y": p["third"] * (x["u"] == 3) + p["running"] * x["u"].sign() - x["y"] / 5}'
    plant = Known(body, {"third": 0.5, "running": 0.2})
    logs = plant.logs(control=lambda _, blind: float(round(2.5 + 4 * blind)))
    assert_found(plant.train(tmp_path, logs, **{"free_run.feedback": "no"}), plant.truth, 0.01)


def test_equations_without_inputs_or_parameters(tmp_path):
    plant = Known('{"y": x["z"] / 3, "z": -x["y"] / 3}', {}, measured={"y": 1.0, "z": 0.0})
    task = plant.write(tmp_path, {"next_x": ["x"]})
    task.write_text(task.read_text().replace("  - u:\n      dim: u\n      type: continuous\n", ""))
    logs = {name: cells for name, cells in plant.logs(100).items() if name != "u"}
    loaded = revive.load(revive.train(task, logs, tmp_path / "run", overrides={"selection.horizon": 8}))
    assert loaded.parameters == {}
    assert loaded.rollout({"x": [[1, 0]]}, steps=9)["next_x"][0, -1] == pytest.approx([np.cos(3), -np.sin(3)], abs=0.01)


@pytest.mark.slow
def test_the_residual_learns_a_missing_term_and_leaves_the_constants_alone(tmp_path):
    true = LAG.changed(body=LAG.body.replace('x["y"])', 'x["y"] - 0.8 * x["y"] ** 2 * x["y"].sign() + x["u"] ** 2)'))
    runs = [LAG.changed(residual=each).train(tmp_path / str(each), true.logs()) for each in (False, True)]
    plain, helped = (revive.evaluate(run, true.logs(seed=1), horizon=20)["free_run"]["columns"]["y"] for run in runs)
    assert helped["best"]["rmse"] < 0.2 * plain["best"]["rmse"]
    assert [structure(run)["units"] > 0 for run in runs] == [False, True]
    assert all("The equations of 'next_x' miss something" in told(run) for run in runs)
    assert revive.load(runs[0]).parameters == revive.load(runs[1]).parameters


def test_right_equations_get_no_residual_and_no_warning(tmp_path):
    run = LAG.changed(residual=True).train(tmp_path)
    assert structure(run)["units"] == 0
    assert "WARNING" not in told(run)


def test_an_interval_is_that_of_linear_regression(tmp_path):
    """y' = gain * u is a regression of the changes on u, whose standard error is known."""
    plant, push = Known('{"y": p["gain"] * x["u"]}', {"gain": 1.0}), 0.1 * np.random.default_rng(1).normal(size=2000)
    logs = plant.logs(2000, sensor=0, push=push)
    found, u, change = (
        revive.load(plant.train(tmp_path, logs)).parameters["gain"],
        logs["u"],
        logs["next_x"] - logs["x"],
    )
    error = 0.1 / np.linalg.norm(u)
    assert found["value"] == pytest.approx((u * change).sum() / (u * u).sum(), abs=0.3 * error)
    assert 0.95 < (found["high"] - found["low"]) / (2 * 1.96 * error) < 1.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("term", "truth", "keys"),
    [
        ('p["a"] * p["b"] * x["u"]', {"a": 1.0, "b": 2.0}, {"a": {"min": 0}, "b": {"min": 0}}),
        ('2 * x["u"] + p["a"] + p["b"]', {"a": 0.2, "b": 0.3}, {"b": {"start": 0}}),
        ('p["a"] * p["b"] / p["c"] * x["u"]', {"a": 1.0, "b": 6.0, "c": 3.0}, {}),
    ],
)
def test_parameters_that_the_logs_cannot_tell_apart_are_named(tmp_path, term, truth, keys):
    run = Known(f'{{"y": ({term} - x["y"]) / p["time"]}}', truth | {"time": 5.0}, keys=keys).train(tmp_path)
    found = revive.load(run).parameters
    assert f"cannot tell {', '.join([*truth][:-1])} and {[*truth][-1]} apart" in told(run)
    assert all(found[name]["low"] < true / 5 and found[name]["high"] > 5 * true for name, true in truth.items())
    assert_found(run, {"time": 5.0}, 0.01)


@pytest.mark.slow
def test_a_parameter_that_never_matters_is_named_and_one_near_zero_is_not(tmp_path):
    body = LAG.body.replace('x["y"])', 'x["y"] + p["offset"] - p["relief"] * (x["y"] - 50).clamp(min=0))')
    plant = Known(body, LAG.truth | {"offset": 0.0, "relief": 1.0}, keys={"relief": {"min": 0}, "offset": {"start": 1}})
    run = plant.train(tmp_path)
    found = revive.load(run).parameters
    assert "say little about relief" in told(run)
    assert "offset" not in "".join(line for line in told(run).splitlines() if "WARNING" in line)
    assert (found["relief"]["low"], found["relief"]["high"]) == (0, np.inf)
    assert -0.005 < found["offset"]["low"] < 0 < found["offset"]["high"] < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "value"), [({"start": 1, "max": 1.5}, 1.5), ({"min": 2.5}, 2.5)])
def test_a_parameter_on_a_bound_is_named(tmp_path, keys, value):
    run = LAG.changed(keys={"gain": keys}).train(tmp_path)
    assert revive.load(run).parameters["gain"]["value"] == value
    assert f"gain sits on its `{[*keys][-1]}`, {value}" in told(run)


def test_a_fixed_parameter_keeps_its_start(tmp_path):
    found = revive.load(
        LAG.changed(keys={"gain": {"start": 2.2, "fixed": True, "unit": "K"}}).train(tmp_path)
    ).parameters
    assert found["gain"] == {"value": 2.2, "low": 2.2, "high": 2.2, "unit": "K"}
    assert found["time"]["low"] > 5.1
