"""Forecasts, columns that only the reward reads, the previous action, and the network that looks ahead."""

import json

import numpy as np
import onnxruntime
import pytest
import storage_plant
from control_plants import copied, optimize
from gymnasium.utils.env_checker import check_env
from storage_plant import AHEAD, cost, play, steady

import revive
from revive.control.forecast import Around, Forecast
from revive.control.learner import around_for
from revive.control.starts import logged_table, same_for_all
from revive.errors import ReviveError
from revive.model import pick_point
from revive.pipelines.control_inputs import logs_for
from revive.pipelines.export import export
from revive.pipelines.simulate import simulate
from revive.store import RunFolder, finished_policy, read_sample, read_scaling
from revive.task import ForecastSettings

NOW = {"store": [1.2], "load": [0.3], "price": [0.1]}
NETWORK = {"optimiser": "gradient"}


def issued(store, starts, count=2, **settings):
    """[count, B, H] in plant units, and the logged load."""
    simulator, logs = RunFolder(store).load(), read_sample(RunFolder(store).sample)[0]
    forecast = Forecast(simulator.task, simulator.scaling, ["heat"], ForecastSettings(**settings))
    table, allowed = logged_table(simulator, logs), np.isin(np.arange(logs.rows), starts)
    rows = same_for_all(table, allowed, simulator, "", Around(forecast)).windows(table.tensor([starts] * 2), count, 1)
    return simulator.scaling["load"].decode(forecast.issued(rows, 0, count)["load"][0].numpy())[..., 0], logs.values[
        "load"
    ][:, 0]


def test_a_forecast_holds_the_rows_after_this_one_and_keeps_the_last_at_the_end_of_the_logs(store):
    forecast, load = issued(store, [10, 1197], steps=3)
    assert forecast[:, 0] == pytest.approx(load[[[11, 12, 13], [12, 13, 14]]])
    assert forecast[:, 1] == pytest.approx(load[[[1198, 1199, 1199], [1199] * 3]])


def test_an_error_grows_with_the_root_of_the_lead_and_the_next_issue_revises_it_only_a_little(store):
    starts = list(range(1100))
    forecast, load = issued(store, starts, steps=16, errors=[{"column": "load", "std": 0.002, "at": 4}])
    error = forecast - load[np.add.outer(np.add.outer([1, 2], starts), np.arange(16))]
    assert error[0].std(0)[[0, 3, 15]] == pytest.approx([0.001, 0.002, 0.004], rel=0.1)
    assert (error[0, :, 15] - error[1, :, 14]).std() == pytest.approx(0.001, rel=0.1)


@pytest.mark.slow
def test_errors_cost_in_the_verdict_which_says_what_it_assumed(look_ahead):
    longer = {"verdict.horizon": 16, "mpc.rollouts": 8}
    perfect, blurred = (
        look_ahead(longer | {"forecast.errors": each}) for each in ([], [{"column": "price", "std": 3}])
    )
    assert (perfect["forecast"], blurred["forecast"]) == ("perfect", "imperfect")
    assert blurred["new"]["returns"]["mean"] < perfect["new"]["returns"]["mean"]
    assert blurred["old"] == perfect["old"]
    assert "8 steps (4h) ahead was 3 for price. Those of load were taken to be perfect" in " ".join(
        blurred["sentences"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, NETWORK], ids=["planner", "network"])
def test_the_call_takes_short_and_long_forecasts_and_names_what_is_wrong(look_ahead, settings):
    look_ahead(settings | {"forecast.known": ["price"]})
    policy = revive.load_policy(look_ahead.run)
    assert (policy.forecasts, policy.forecast_steps) == (("price",), AHEAD)

    def action(prices):
        policy.reset()
        return policy.infer(NOW, {"price": np.reshape(prices, (-1, 1))})

    whole = [0.1, *[1.0] * (AHEAD - 1)]
    assert action(whole[:2]) == action(whole) == action([*whole, np.nan]) != action([]) == action([0.1])
    for arguments, message in [
        ((), "looks 8 steps ahead.*price"),
        (({"load": [[1]]},), "forecast: 'price' is missing"),
        (({"price": [1, 1]},), r"must be \[H, 1\]"),
        (({"price": [[1], [np.nan]]},), "forecast: 'price' is not finite"),
        (({"price": [[1]]}, {"pump": [1]}), "applied: 'heat' is missing"),
        (({"price": [[1]]}, {"heat": [[1], [1]]}), "applied: there are 2"),
    ]:
        with pytest.raises(ReviveError, match=message):
            policy.infer(NOW, *arguments)
    with pytest.raises(ReviveError, match=r"\[2, H, 1\]"):
        policy.infer({name: [row, row] for name, row in NOW.items()}, {"price": [[1], [1]]})


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"forecast": "45min"}, "--forecast"),
        ({}, {"forecast": 10**6}, "--forecast must be"),
        ({"forecast.known": ["store"]}, {}, "takes externals"),
        ({"forecast.known": ["price"]}, {"forecast": None}, "how far ahead"),
        ({"forecast.known": ["price"], "forecast.errors": [{"column": "load", "std": 1}]}, {}, "'load' is not a"),
        ({"policy.backbone": "gru"}, {}, "^settings: a planner reads everything"),
        ({}, {"data": None}, "reads 'price', which is not in the graph.*--data"),
        ({}, {"data": {"store": [[1.0]], "load": [[1.0]], "heat": [[1.0]]}}, "looked for in the data.*\n.*price"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(look_ahead, settings, arguments, message):
    with pytest.raises(ReviveError, match=message):
        look_ahead(settings, **arguments)
    assert not (look_ahead.run / "policies").exists()


@pytest.mark.slow
def test_the_exported_network_buys_ahead_of_the_price_on_the_true_plant(look_ahead, tmp_path):
    look_ahead(NETWORK | {"gradient.steps": 100, "gradient.horizon": 12, "caution": 0})
    export(look_ahead.run, tmp_path / "policy.onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), revive.load_policy(look_ahead.run)
    notes = json.loads(session.get_modelmeta().custom_metadata_map["forecast"])
    assert notes == {"inputs": ["forecast_load", "forecast_price"], "steps": AHEAD}
    memory = np.zeros((6, session.get_inputs()[-1].shape[1]))

    def control(values, forecast):
        nonlocal memory
        given = values | {f"forecast_{name}": cells for name, cells in forecast.items()} | {"memory": memory}
        heat, memory = session.run(None, {name: np.float32(cells) for name, cells in given.items()})
        assert policy.infer(values, forecast) == pytest.approx(heat, abs=1e-3)
        return heat

    assert cost(play(control)) < 0.75 * cost(play(steady))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "settings", [NETWORK, NETWORK | {"action_steps": 2}, {"optimiser": "ppo", "policy.backbone": "lstm"}]
)
def test_a_deployed_network_that_is_told_the_history_acts_as_it_did_in_the_search(look_ahead, settings):
    look_ahead(settings | {"caution": 0})
    folder, logs = RunFolder(look_ahead.run), storage_plant.logs()
    stored, record = finished_policy(folder).load(*read_scaling(folder)), finished_policy(folder).read_record()
    assert record.resolved.time_constants
    simulator = folder.load().for_task(stored.setup.task, stored.scaling)
    table = logged_table(simulator, logs_for(folder, simulator, logs))
    around = around_for(simulator, record.actions, record.settings, record.resolved)
    first = 0 if record.settings.policy.recurrent else 6  # a learned state begins blank in the search
    split = same_for_all(table, np.ones(1200, bool), simulator, "", around)
    rows = split.windows(table.tensor([[first]] * 2), 5, 1)
    given = {name: rows.window.held(name) for name in ("load", "price")}
    values = simulator.rollout(simulator.begin(rows), given, 5, pick_point, stored.acting(rows))
    for name in ("store", "heat"):
        logs[name][first : first + 5] = simulator.scaling[name].decode(values[name][0, :, 0].numpy())
    policy, actions = revive.load_policy(look_ahead.run), []
    for t in range(first + 5):
        forecast = {name: logs[name][t + 1 :] for name in policy.forecasts}
        applied = {"heat": logs["heat"][t - 1]} if t else None
        actions.append(policy.infer({name: logs[name][t] for name in policy.inputs}, forecast, applied))
    assert np.array(actions[first:]) == pytest.approx(logs["heat"][first : first + 5], abs=2e-3)


def test_the_default_discount_outlasts_the_forecast(run):
    short = {"imitation.steps": 0, "gradient.steps": 1, "verdict.horizon": 1, "ppo.gamma": 0.5}
    revive.optimize(run, lambda data: data["next_level"], forecast=100, overrides=NETWORK | short, quiet=True)
    settings = finished_policy(RunFolder(run)).read_record().settings
    assert (settings.gradient.gamma, settings.ppo.gamma) == (0.99667, 0.5)
    assert (settings.gradient.horizon, settings.gradient.batch) == (64, 64)


@pytest.mark.slow
def test_memory_comes_only_with_a_forecast_and_a_plant_that_has_some(look_ahead, run):
    def time_constants(run):
        return finished_policy(RunFolder(run)).read_record().resolved.time_constants

    look_ahead(NETWORK, forecast=None)
    assert time_constants(look_ahead.run) == ()
    assert revive.load_policy(look_ahead.run).inputs == ("price", "store")
    optimize(run, NETWORK, forecast=3)
    assert time_constants(run) == ()
    assert revive.load_policy(run).infer({"level": [1], "demand": [1]}, {"demand": [[1]]}).shape == (1,)


def test_a_variable_that_only_the_reward_reads_may_be_declared_in_the_task_file(tmp_path):
    spare = [{name: {"dim": "tariff", "type": "continuous"}} for name in ("fee", "price")]
    run, logs = storage_plant.train(tmp_path, spare), storage_plant.logs()
    logs["tariff"] = np.hstack([np.ones((1200, 1)), logs.pop("price")])
    optimize(
        run,
        {"forecast.known": ["price"], "distances": [], "verdict.horizon": 2},
        tmp_path / "reward.py",
        data=logs,
        forecast=3,
    )
    policy = revive.load_policy(run)
    policy.infer({"store": [1], "load": [0.3], "tariff": [1, 0.1]}, {"tariff": [[7, 0.5]]})
    assert policy.plan["tariff"][1] == pytest.approx([1, 0.5])


def test_a_short_gap_in_a_price_is_held_with_a_warning_and_a_long_one_is_refused(look_ahead, monkeypatch):
    warnings, seen, logs = [], set(), storage_plant.logs()
    monkeypatch.setattr("revive.control.extras.logger.warning", warnings.append)
    logs["price"][np.arange(1200) % 3 > 0] = np.nan  # written only where it may change
    verdict = look_ahead(data=logs, controller=lambda values: seen.update(values["forecast_price"].round(3)) or 0.3)
    assert verdict == look_ahead(controller=lambda values: 0.3)
    assert seen == {0.1, 1.0}
    assert "'price' is missing in 800 of 1,200 rows" in warnings[0]
    logs["price"][601:] = np.nan
    with pytest.raises(ReviveError, match=r"'price' is missing from row 601.* to row 1,?199"):
        look_ahead(data=logs)


def test_a_reward_that_does_without_a_key_is_left_alone(run):
    def tolerant(data):
        try:
            return data["bonus"]
        except KeyError:
            return -data["next_level"].square() + data.get("price", 0)

    optimize(run, score=tolerant)
    assert revive.load_policy(run).inputs == ("demand", "level")


def test_the_users_controller_sees_the_forecast_in_a_what_if_and_in_its_verdict(look_ahead, tmp_path):
    logs = storage_plant.logs()
    simulate(
        look_ahead.run, logs, tmp_path, steps=3, controller=lambda values: values["forecast_load"][1], forecast="1h"
    )
    header, *rows = (line.split(",") for line in (tmp_path / "what_if.csv").read_text().splitlines())
    assert [float(row[header.index("heat")]) for row in rows[:3]] == pytest.approx(logs["load"][2:5, 0])

    def ahead(values):
        return steady(values, None) + (values["forecast_price"][:3].mean() > values["price"])

    seeing, blind = (
        look_ahead({"verdict.horizon": 20}, controller=control)
        for control in (ahead, lambda values: steady(values, None))
    )
    assert seeing["forecast"] == "perfect"
    assert seeing["new"]["returns"]["mean"] > blind["new"]["returns"]["mean"]


def test_gymnasium_shows_forecasts_that_come_true_and_scores_the_previous_action(store):
    def score(data):
        return data["previous_heat"] + 0 * data["price"]

    arguments = {"data": storage_plant.logs(), "forecast": 2, "config": {"forecast.known": ["load"]}}
    check_env(revive.make_env(store, score, **arguments), skip_render_check=True)
    envs = revive.make_env(store, score, **arguments, num_envs=3, horizon=3)
    assert envs.observation_names == ("load", "price", "store", "load+1", "load+2")
    seen = envs.reset(seed=0)[0]
    for step in range(7):
        before, (seen, earned, *_) = seen, envs.step(np.full((3, 1), step / 10))
        if step != 3:  # there it resets
            assert seen[:, [0, 3]] == pytest.approx(before[:, [3, 4]])
        if step not in (0, 3, 4):
            assert earned == pytest.approx((step - 1) / 10, abs=1e-6)
    with pytest.raises(ReviveError, match="only the settings under `forecast`"):
        revive.make_env(store, score, config={"caution": 0})


@pytest.mark.slow
def test_the_reward_reads_the_previous_action_in_the_logs_and_in_rollouts(store, tmp_path):
    def score(data):
        return {
            "moved": (data["heat"] - data["previous_heat"]).abs(),
            "reward": -(data["heat"] - data["previous_heat"]).square(),
        }

    run, heat = copied(store, tmp_path), storage_plant.logs()["heat"][:, 0]
    verdict = optimize(run, {"verdict.horizon": 5}, score, controller=lambda values: 0.25)
    before = heat[np.maximum(np.array(verdict["first_rows"])[:, None] + np.arange(-1, 5), 0)]
    (moved,) = verdict["terms"]
    assert moved["logged"]["mean"] == pytest.approx(np.abs(np.diff(before)).sum(1).mean(), rel=1e-4)
    assert moved["new"]["mean"] == pytest.approx(
        (np.abs(before[:, 0] - 0.25) * (np.array(verdict["first_rows"]) > 0)).mean(), rel=1e-4
    )
    optimize(run, NETWORK | {"caution": 0, "gradient.steps": 60}, score)
    low, high = (revive.load_policy(run).infer({"store": [1.5]}, applied={"heat": [value]}) for value in (0.2, 0.8))
    assert high - low > 0.3
