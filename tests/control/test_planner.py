import csv
import itertools
import json
import shutil

import numpy as np
import pytest
import storage_plant
import torch
from control_plants import Tank, copied, optimize, reward
from formats.stored import CASE_FOLDERS
from storage_plant import AHEAD, cost, play, steady

import revive
from revive.control.planning.responses import Responses
from revive.errors import ReviveError
from revive.pipelines.export import export
from revive.pipelines.simulate import simulate
from revive.serve.planner import DeployedPlanner
from revive.store import RunFolder, finished_policy, read_scaling
from revive.task import ControlSettings, flatten

NOW = {"store": [1.2], "load": [0.3], "price": [0.1]}
DEAR = {"load": [[0.3]], "price": [[1.0]]}
CHEAP = {"load": [[0.3]], "price": [[0.1]]}


def planned(run, forecast=DEAR, values=NOW, **loading):
    policy = revive.load_policy(run, **loading)
    policy.infer(values, forecast, {"heat": [0.35]})
    return policy.plan


def test_it_is_confirmed_and_buys_ahead_of_the_price_on_the_true_plant(look_ahead):
    verdict = look_ahead({"mpc.gradient_steps": 40, "verdict.horizon": 30, "mpc.rollouts": 12}, judged=True)
    assert verdict["conclusive"]
    assert verdict["new"]["name"] == "the planner"
    assert [attempt["distance"] for attempt in verdict["attempts"]] == [4]
    assert verdict["forecast"] == "perfect"
    assert "assumes perfect forecasts of load and price, 8 steps (4h)" in " ".join(verdict["warnings"])
    assert "with 1 member" in verdict["sentences"][-1]
    assert len(verdict["first_rows"]) == verdict["starts"]
    assert cost(play(revive.load_policy(look_ahead.run).infer)) < 0.75 * cost(play(steady))


def test_the_plan_is_the_hand_worked_optimum(look_ahead):
    """Heat is cheap only now, so it buys all that it can, and later just what keeps the store at 1."""
    look_ahead({"mpc.gradient_steps": 200, "caution": 0})
    policy = revive.load_policy(look_ahead.run)
    policy.infer(NOW, CHEAP)
    policy.infer(NOW, DEAR, {"heat": [0.35]})
    plan = policy.plan
    assert plan["heat"][[0, 1, -1], 0] == pytest.approx([1, 0, 0], abs=0.02)
    assert plan["heat"][2:].sum() == pytest.approx(0.29 + 3 * 0.35, abs=0.15)
    assert plan["next_store"][:2, 0] == pytest.approx([1.19, 1.83], abs=0.1)
    assert plan["next_store"][4:, 0] == pytest.approx(1, abs=0.06)
    assert planned(look_ahead.run, CHEAP)["heat"][0, 0] < 0.4


def test_what_was_applied_enters_the_estimate_of_the_state(look_ahead):
    look_ahead()
    expected = []
    for applied in (0.0, 1.0):
        policy = revive.load_policy(look_ahead.run)
        advice = policy.infer(NOW, CHEAP)
        policy.infer(NOW, CHEAP, {"heat": [applied]})
        expected.append(policy.plan["next_store"][0, 0])
    assert expected[1] - expected[0] == pytest.approx(1, abs=0.15)
    told, untold = revive.load_policy(look_ahead.run), revive.load_policy(look_ahead.run)
    told.infer(NOW, CHEAP), untold.infer(NOW, CHEAP)
    assert told.infer(NOW, CHEAP, {"heat": advice}) == untold.infer(NOW, CHEAP)


def test_the_linearised_simulator_agrees_with_the_simulator_between_its_probes(look_ahead):
    look_ahead({"action_steps": 2, "mpc.horizon": 14})
    folder = RunFolder(look_ahead.run)
    deployed = revive.load_policy(look_ahead.run)
    deployed.infer(NOW, DEAR)
    problem, scaling = deployed._loop._problem({}), finished_policy(folder).load(*read_scaling(folder)).setup.scaling
    plans = torch.rand(1, 5, 7, 1, generator=torch.Generator().manual_seed(0)) - 0.5
    linear = Responses(problem.space, scaling, problem.simulate, plans[:, 0], 3, ["heat", "load", "price"])(plans)
    true = problem.simulate(plans)
    assert (true["next_store"] - true["next_store"][:, :, :1]).abs().max() > 0.3
    torch.testing.assert_close(linear, true, atol=0.03, rtol=0)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("valve", "score"),
    [
        ("category", reward),
        ("continuous", lambda data: ((data["next_level"] - 3).abs() < 0.3).float()),
        ("continuous", lambda data: -np.abs(data["next_level"].numpy() - 3)),
    ],
    ids=["choice", "threshold", "numpy"],
)
def test_it_samples_where_gradients_fail(tanks, tmp_path, valve, score):
    run = copied(tanks[valve], tmp_path)
    optimize(
        run, {"optimiser": "mpc", "mpc.horizon": 4, "caution": 0, "mpc.generations": 6, "verdict.horizon": 2}, score
    )
    policy = revive.load_policy(run, reward=score)
    played = Tank(valve).play(lambda level, demand, _: policy.infer({"level": level, "demand": demand}), count=8)
    assert np.abs(played["next_level"][:, 5:] - 3).mean() < 0.3


def test_it_keeps_a_limit_on_change_and_moves_early_because_of_it(look_ahead):
    """Heat pays only in the fourth step, and costs a little in all others."""

    def score(data):
        return -data["price"] * data["heat"]

    limits = [{"column": "heat", "change": 0.2, "max": 0.9}]
    look_ahead({"limits": limits, "mpc.gradient_steps": 100, "caution": 0}, score)
    heat = planned(look_ahead.run, {"load": [[0.3]], "price": [[0.1], [0.1], [-2], [0.1]]}, reward=score)["heat"][:, 0]
    assert heat == pytest.approx([0.3, 0.5, 0.7, 0.9, 0.7, 0.5, 0.3, 0.1], abs=0.02)
    assert np.abs(np.diff(heat, prepend=0.35)).max() <= 0.2 + 1e-6


def test_by_default_it_plans_until_the_plant_has_settled(look_ahead):
    look_ahead({"mpc.horizon": None})
    assert 40 <= len(planned(look_ahead.run)["heat"]) <= 64


@pytest.mark.slow
def test_a_limit_on_a_state_and_caution_hold_a_plan_back(look_ahead):
    greedy, highest = (lambda data: data["next_store"] + 0 * data["price"]), {}
    cases = {"free": {"caution": 0}, "limit": {"caution": 0, "limits": [{"column": "store", "max": 2}]}}
    for name, settings in (cases | {"cautious": {"caution": 100}}).items():
        look_ahead(settings | {"mpc.gradient_steps": 60}, greedy)
        highest[name] = planned(look_ahead.run, reward=greedy)["next_store"].max()
    assert highest["limit"] < 2.2
    assert highest["cautious"] < highest["free"] - 0.2  # it stops at the edge of the logs


def test_the_distance_holds_a_plan_near_the_clone_which_acts_alone_at_zero(look_ahead):
    look_ahead({"imitation.steps": 200, "mpc.gradient_steps": 60})
    folder, firsts = RunFolder(look_ahead.run), []
    planner = finished_policy(folder).load(*read_scaling(folder))
    for distance in (0, 0.1, 4):
        planner.distance.fill_(distance)
        firsts.append(DeployedPlanner(planner).infer(NOW, DEAR)[0])
    assert firsts[0] == pytest.approx(0.5, abs=0.1)
    assert 0 < abs(firsts[1] - firsts[0]) < 0.1 < 0.3 < firsts[2] - firsts[0]


@pytest.mark.slow
def test_a_column_that_the_logs_cannot_identify_stays_with_the_clone(tmp_path):
    run = shutil.copytree(next(CASE_FOLDERS.glob("*/judged/run")), tmp_path / "run")
    optimize(run, {"optimiser": "mpc", "imitation.steps": 300, "distances": []}, score := lambda data: data["next_x"])
    follower, drive = revive.load_policy(run, reward=score).infer({"x": [0.0], "w": [-1.0]})
    assert follower == pytest.approx(-0.5, abs=0.15)
    assert drive > 1


def test_a_cost_of_change_smooths_the_plan(look_ahead):
    def smooth(data):
        return -data["price"] * data["heat"] - 100 * (data["heat"] - data["previous_heat"]).square()

    look_ahead({"caution": 0, "mpc.gradient_steps": 100}, smooth)
    heat = planned(look_ahead.run, reward=smooth)["heat"][:, 0]
    assert heat[0] == pytest.approx(0.35 - 7.1 / 200, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("ticks", [1, 150, 250])
def test_it_answers_within_its_limits_whenever_its_time_runs_out(look_ahead, monkeypatch, ticks):
    look_ahead({"mpc.seconds": ticks, "mpc.gradient_steps": 500, "limits": [{"column": "heat", "change": 0.1}]})
    policy, clock = revive.load_policy(look_ahead.run), itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    began, warnings = next(clock), []
    monkeypatch.setattr("revive.serve.planner.logger.warning", warnings.append)
    action = policy.infer(NOW, DEAR, {"heat": [0.35]})
    assert next(clock) - began < ticks + 8
    assert 0.25 - 1e-6 <= action[0] <= 0.45 + 1e-6
    assert bool(policy.plan) == (not warnings) == (ticks > 1)


def test_each_plant_of_a_batch_gets_the_plan_that_it_would_get_alone(look_ahead, monkeypatch):
    look_ahead()
    both = {name: [DEAR[name], CHEAP[name]] for name in DEAR}
    for cells in (10**9, 1):
        monkeypatch.setattr("revive.control.planning.receding.MOST_CELLS", cells)
        actions = revive.load_policy(look_ahead.run).infer({name: [row, row] for name, row in NOW.items()}, both)
        alone = [revive.load_policy(look_ahead.run).infer(NOW, forecast) for forecast in (DEAR, CHEAP)]
        assert actions == pytest.approx(np.array(alone), abs=0.02)


CHANGED = {"horizon": 5, "rounds": 2, "probes": 2, "gradient_steps": 0, "generations": 0, "samples": 2}
CHANGED |= {"simulated_every": 3, "rollouts": 3}


@pytest.mark.slow
def test_each_setting_has_an_effect(look_ahead):
    def outcome(**changes):
        small = {"gradient_steps": 5, "generations": 1, "rollouts": 2} | changes
        limits = [{"column": "heat", "off": 0, "min": 0.2}]
        settings = {f"mpc.{name}": value for name, value in small.items()} | {"limits": limits, "verdict.horizon": 3}
        verdict = look_ahead(settings | {"imitation.steps": 1})
        return verdict["new"]["returns"], planned(look_ahead.run)["heat"].tolist()

    assert {f"mpc.{name}" for name in (*CHANGED, "seconds")} == {n for n in flatten(ControlSettings()) if "mpc." in n}
    unchanged = outcome()
    assert outcome() == unchanged
    assert [name for name, value in CHANGED.items() if outcome(**{name: value}) == unchanged] == []


def test_a_what_if_shows_the_first_plan_and_the_planner_foresees_a_schedule(look_ahead, tmp_path, pictures):
    look_ahead()
    (tmp_path / "prices.csv").write_text("step,price\n0,0.1\n2,5\n")
    simulate(
        look_ahead.run,
        storage_plant.logs(),
        tmp_path,
        start=int(storage_plant.logs()["store"].argmin()),
        steps=12,
        policy=True,
        schedule=tmp_path / "prices.csv",
    )
    rows = list(csv.DictReader((tmp_path / "what_if.csv").read_text("utf-8-sig").splitlines()))
    assert [bool(row["heat planned"]) for row in rows] == [True] * AHEAD + [False] * 5
    assert [bool(row["store planned"]) for row in rows] == [True] * (AHEAD + 1) + [False] * 4
    assert float(rows[1]["heat planned"]) > 0.8 > 0.2 > float(rows[2]["heat planned"])
    assert (tmp_path / "what_if.png").exists()


def test_it_needs_only_its_run_unless_the_reward_was_a_function(look_ahead, tmp_path):
    (own := tmp_path / "own.py").write_text(storage_plant.REWARD)
    look_ahead(score=own)
    own.unlink()
    assert planned(shutil.move(look_ahead.run, tmp_path / "moved"))["heat"].shape == (AHEAD, 1)
    shutil.move(tmp_path / "moved", look_ahead.run)
    with pytest.raises(ReviveError, match=r"holds a planner.*optimiser=gradient"):
        export(look_ahead.run, tmp_path / "policy.onnx")
    look_ahead(score=lambda data: -data["price"] * data["heat"])
    with pytest.raises(ReviveError, match="reward=function"):
        revive.load_policy(look_ahead.run)


def test_a_plan_that_is_too_large_is_refused_before_anything_is_written(look_ahead, monkeypatch):
    monkeypatch.setattr("revive.control.planning.planner.MOST_CELLS", 10)
    with pytest.raises(ReviveError, match=r"mpc\.horizon.*action_steps"):
        look_ahead()
    assert not (look_ahead.run / "policies").exists()


def test_an_interrupted_planner_resumes(look_ahead, monkeypatch):
    whole = look_ahead({"distances": [4]})
    with monkeypatch.context() as patch:
        patch.setattr("revive.store.recorder.FolderRecorder.progress", lambda _, phase, step, steps: 1 / (20 - step))
        with pytest.raises(ZeroDivisionError):
            look_ahead({"distances": [4]})
    assert look_ahead({"distances": [4]}, resume=True) == whole
    assert json.loads((look_ahead.run / "policies/2/policy.json").read_text())["finished"]
