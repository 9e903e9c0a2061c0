"""A verdict is never wrongly sure, and caution sets itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from control_plants import NUMBER, Tank, copied, deployed, optimize, reward, sluggish
from plants import PLANTS, Plant, scramble

import revive
from revive.control.judging.judges import Judges
from revive.control.learner import PolicyJob
from revive.control.policy.user_controller import UserController
from revive.control.reward import read_reward
from revive.control.verdict import Estimate
from revive.evaluation.identification import unidentified
from revive.model import SharedAct, pick_point
from revive.store import RunFolder, read_sample, write_weights
from revive.task import ControlSettings, Effect, read_settings

SEARCH = {"gradient.steps": 30, "gradient.lr": 0.03, "imitation.steps": 100}
SEEN = {"level": np.linspace(0.5, 3, 9)[:, None], "demand": np.ones((9, 1))}


def causes(record):
    return [doubt["cause"] for doubt in record["doubts"]]


def env_of(simulator, logs, score=reward, actions=None, **changes):
    settings = read_settings(ControlSettings(), changes)
    job = PolicyJob(actions or {"valve": ("demand", "level")}, False, logs, settings, 0)
    return job, job.env(simulator, read_reward(score))


def rewritten(run, change):
    """Changes the stored simulator in place."""
    simulator = RunFolder(run).load()
    with torch.no_grad():
        change(simulator)
    write_weights(RunFolder(run).weights, simulator)


def test_the_judges_give_the_mean_and_all_members_and_the_error_give_the_reach():
    estimate = Estimate.of(np.array([[9.0] * 4, [1.0] * 4, [2.0] * 4]), first_judge=1, error=0.5)
    assert estimate.mean == 1.5
    assert estimate.high == pytest.approx(1.5 + 1.96 * np.sqrt(19) + 0.5)


def test_overlapping_windows_count_as_fewer_starts():
    returns = np.random.default_rng(0).normal(size=(1, 16))
    apart, overlapping = (Estimate.of(returns, independent=count) for count in (16, 4))
    assert (overlapping.high - returns.mean()) / (apart.high - returns.mean()) == pytest.approx(2 * 3.182 / 2.131, 1e-3)


@pytest.mark.sweep
@pytest.mark.parametrize("name", PLANTS)
def test_the_first_members_run_alone_as_they_do_among_all(name):
    learner = PLANTS[name].learner()
    simulator, training = scramble(learner.simulator), learner.context.training
    rows = training.windows(training.evenly_spaced(3, 3, True), 3, simulator.past)
    with torch.no_grad():
        whole = simulator.free_run(rows, pick_point)
        part = simulator.first_members(1).free_run(rows.map(lambda cells: cells[:1]), pick_point)
    torch.testing.assert_close(part, {key: cells[:1] for key, cells in whole.items()}, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("plant", ["plain", "no controller"])
def test_a_shared_action_leaves_its_columns_to_the_graph(plant):
    learner = PLANTS[plant].learner()
    _, env = env_of(scramble(learner.simulator), learner.context.training.table.logs, lambda d: d["u"], {"u": ("x",)})
    rows = env.starts.sample(3, 4)

    def actions(acting):
        return env.rollout(rows, acting, pick_point).values["u"]

    def half(values, state):
        return torch.full_like(values["x"][..., :1], 0.5)

    assert torch.equal(actions({"u": SharedAct(half, torch.tensor([True]))}), actions({}))
    assert (actions({"u": SharedAct(half, torch.tensor([False]))}) == 0.5).all()


@pytest.mark.slow
def test_the_search_never_meets_a_judge_and_a_judge_that_objects_leaves_the_clone(run, revive_command):
    settings = SEARCH | {"margin": 0}
    assert not optimize(run, settings)["cloned"]

    def invert(simulator):
        simulator.networks["next_level"].features.inverse_std[1:] *= -1

    rewritten(run, invert)
    verdict = optimize(run, settings)
    courses = [(run / f"policies/{number}/metrics.jsonl").read_text().splitlines() for number in (1, 2)]
    assert [line.partition('"held_out"')[2] for line in courses[0]] == [
        line.partition('"held_out"')[2] for line in courses[1]
    ]
    assert verdict["cloned"]
    assert verdict["sentences"][0].startswith("No better controller was confirmed")
    assert revive.load_policy(run).infer(SEEN) == pytest.approx(30 + 4 * (3 - SEEN["level"]), abs=5)
    assert "keep your present one" in revive_command("export", run, "--out", run / "policy.onnx")[1]
    assert "keep your present one" not in revive_command("export", run, "--policy", 1, "--out", run / "policy.onnx")[1]


def test_without_a_judge_no_gain_is_conclusive(run):
    verdict = optimize(run, SEARCH | {"verdict.judges": 0})
    assert verdict["gain"]["low"] > 0
    assert (verdict["conclusive"], causes(verdict), verdict["cloned"]) == (False, ["no_judge"], False)


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["gradient", "ppo", "sac"])
def test_an_attempt_goes_as_far_from_the_clone_as_it_may(run, optimiser):
    settings = {"optimiser": optimiser, f"{optimiser}.steps": 20, f"{optimiser}.lr": 0.01, "imitation.steps": 100}
    logs, moved = Tank().logs(), []
    for distance in (0.2, 0.6):
        optimize(run, settings | {"distances": [distance], "sac.updates": 8, "sac.gamma": 0.7, "ppo.gamma": 0.8})
        gaps = deployed(run)(logs["level"], logs["demand"], None) - logs["valve"]
        moved.append(gaps.mean() / logs["valve"].std())
    assert 0.1 < moved[0] < 0.4 < moved[1] < 1.2


def test_a_gain_that_rests_on_steps_outside_the_logs_names_the_test_to_log(tmp_path):
    tank = Tank()
    run = tank.train(tmp_path, tank.logs(lambda level, demand, rng: rng.uniform(25, 35, level.shape)))
    near, far = (optimize(run, score=lambda d: d["next_level"], controller=lambda _, at=at: at) for at in (34, 80))
    assert near["conclusive"]
    assert far["gain"]["low"] > near["gain"]["high"]
    assert (far["conclusive"], causes(far)) == (False, ["outside_logs"])
    assert "Log a test of valve at 80 together with level from" in far["doubts"][0]["text"]


def test_many_steps_outside_do_not_matter_if_the_gain_is_made_inside(tmp_path):
    tank = Tank()
    run = tank.train(tmp_path, tank.logs(lambda level, demand, rng: rng.uniform(25, 35, level.shape)))

    def control(values, memory):
        memory["steps"] = memory.get("steps", 0) + 1
        return 34 if memory["steps"] <= 12 else 80

    verdict = optimize(run, score=lambda data: 1.0 * ((data["valve"] - 34).abs() < 0.5), controller=control)
    assert verdict["new"]["outside_logs"] > 0.35
    assert verdict["conclusive"]


def test_a_gain_from_a_run_that_was_clamped_is_not_conclusive(run):
    simulator, logs = RunFolder(run).load(), read_sample(RunFolder(run).sample)[0]
    simulator.clamps["next_level"].high.fill_(simulator.scaling["level"].slots[0].normalise(3.9))
    judges = Judges(env_of(simulator, logs, lambda data: data["next_level"])[1])

    controller = UserController(lambda values: 85, simulator, {"valve": ("level",)})
    finding = judges.compare(judges.trial(controller, judges.held_out), judges.old[1])
    assert finding.gain.is_gain
    assert "clamped" in finding.causes


def test_the_interval_is_widened_by_the_error_on_the_logged_controller(run):
    shifted = Tank().logs(lambda *seen: sluggish(*seen) + 8)
    plain, biased = (optimize(run, data=data, controller=lambda values: 60) for data in (None, shifted))
    reach = [verdict["gain"]["high"] - verdict["gain"]["mean"] for verdict in (plain, biased)]
    assert reach[1] - reach[0] == pytest.approx(abs(biased["bias"]["mean"]), rel=0.35)


def test_a_cliff_costs_within_the_simulators_error_and_a_slope_never(run):
    rewritten(run, lambda simulator: scramble(simulator.networks["next_level"].skip, 0.3))
    simulator, logs = RunFolder(run).load(), read_sample(RunFolder(run).sample)[0]

    def cost(score, level, margin=1):
        env = env_of(simulator, logs, score, margin=margin)[1]
        rollout = env.rollout(env.starts.sample(100, 1), {}, pick_point)
        values = rollout.values | {
            "next_level": 0 * rollout.values["level"] + simulator.scaling["level"].slots[0].normalise(level)
        }
        return float(env.cliff_cost(rollout._replace(values=values, reward=env.reward(values, rollout.running))).mean())

    def cliff(data):
        return -1.0 * (data["next_level"] > 3)

    assert cost(cliff, 2.9999) == pytest.approx(0.5, abs=0.05)
    assert cost(cliff, 1.0) == 0 < cost(cliff, 1.0, margin=1000)
    assert cost(lambda data: 5 * data["next_level"] - data["level"], 2.0) < 1e-5


def test_a_wider_margin_keeps_the_policy_farther_from_a_cliff(run):
    def score(data):
        return data["next_level"] - 3 * torch.sigmoid(30 * (data["next_level"] - 2.8))

    settings, highest = SEARCH | {"optimiser": "gradient", "distances": []}, []
    for margin in (0, 30):
        optimize(run, settings | {"margin": margin}, score)
        highest.append(Tank().play(deployed(run))["next_level"][:, 10:].mean())
    assert highest[1] < highest[0] - 0.05


def narrow_tank_that_may_end(tmp_path):
    (tmp_path / "rules.py").write_text(
        "import torch\ndef dry(data) -> torch.Tensor:\n    return (data['next_level'] < -9).float()"
    )
    experts = {"expert_functions": {"done": {"node_function": "rules.dry"}}}
    tank = Tank(graph=Tank().graph | {"done": ["next_level"]}, columns={"done": [NUMBER]}, sections=experts)
    return tank.train(tmp_path, tank.logs(lambda level, demand, rng: rng.uniform(25, 35, level.shape)))


def test_an_episode_that_strays_far_from_the_logs_is_ended_and_that_is_no_sure_loss(tmp_path):
    run = narrow_tank_that_may_end(tmp_path)
    ended, free = (
        optimize(run, {"farthest": at}, lambda d: d["next_level"], controller=lambda _: 100) for at in (2.5, None)
    )
    assert free["new"]["lost"] == 0 <= ended["old"]["lost"] < 0.05 < 0.95 < ended["new"]["lost"]
    assert ended["gain"]["high"] < 0 < free["gain"]["low"]
    assert not ended["conclusive"]
    assert any("strayed so far" in warning for warning in ended["warnings"])


def judged_steps(arrays, **changes):
    plant = Plant({"next_x": ["x", "u"]}, arrays)
    _, env = env_of(plant.learner().simulator, plant.job().logs, lambda d: d["next_x"], {"u": ("x",)}, **changes)
    judges = Judges(env)
    assert judges.held_out.whole
    assert judges.held_out.distinct > 2
    return judges.horizon


def lag(steps, rows=8000):
    rng, x = np.random.default_rng(0), np.zeros((rows, 1))
    u = rng.normal(size=(rows, 1))
    for t in range(rows - 1):
        x[t + 1] = x[t] + (u[t] - x[t]) / steps
    return {"x": x, "u": u}


def test_a_verdict_covers_a_whole_episode_or_four_time_constants():
    assert judged_steps(lag(3) | {"index": np.arange(500, 8001, 500)}) == 500
    assert judged_steps(lag(3) | {"index": np.array([8000])}) == 200
    assert judged_steps(lag(150) | {"index": np.array([8000])}) == pytest.approx(600, rel=0.1)


@pytest.mark.slow
def test_a_learned_value_sees_past_the_end_of_a_short_rollout(run):
    """Within a rollout the valve costs more than it brings. It pays over the steps after."""
    settings, opened = SEARCH | {"gradient.horizon": 2, "gradient.steps": 80, "gradient.gamma": 0.9, "caution": 0}, []
    for learned in (False, True):
        optimize(run, settings | {"gradient.terminal_value": learned}, lambda d: d["level"] - 0.03 * d["valve"])
        opened.append(revive.load_policy(run).infer(SEEN).mean())
    assert opened[0] < 40 < 50 < opened[1]


@pytest.fixture(scope="module")
def confounded(tmp_path_factory):
    """The logged `valve` follows the demand exactly. A `pump` beside it was moved at random."""
    rng = np.random.default_rng(0)
    pump = rng.uniform(0, 30, (1200, 1))
    steps = iter(pump.reshape(60, 20, 1).transpose(1, 0, 2))
    logs = Tank().logs(lambda level, demand, _: 20 * demand + next(steps))
    logs["valve"] = np.hstack([logs["valve"] - pump, pump])
    columns = {"valve": [NUMBER | {"name": name, "min": 0, "max": 50} for name in ("inlet", "pump")]}
    return Tank(columns=columns), logs, Tank(columns=columns).train(tmp_path_factory.mktemp("confounded"), logs)


def paid(data):
    return 0.05 * data["next_level"] - 0.05 * data["inlet"] + 0.02 * data["pump"]


@pytest.mark.slow
def test_an_unidentified_action_stays_with_the_logged_controller_and_export_says_so(
    confounded, tmp_path, revive_command
):
    run = copied(confounded[2], tmp_path)
    verdict = optimize(run, SEARCH, paid)
    assert (verdict["unidentified"], verdict["conclusive"], verdict["cloned"]) == (["inlet"], True, False)
    inlet, pump = revive.load_policy(run).infer(SEEN).T
    assert inlet == pytest.approx(20, abs=1)
    assert pump.mean() > 18
    printed = revive_command("export", run, "--out", tmp_path / "policy.onnx")[1]
    assert "cannot identify the effect of inlet" in printed
    assert "Declare its effect" in printed
    optimize(run, SEARCH | {"keep_unidentified": False, "distances": []}, paid)
    assert revive.load_policy(run).infer(SEEN)[:, 0].mean() < 18


def test_a_difference_that_rests_on_such_an_action_is_not_conclusive(confounded, tmp_path):
    run = copied(confounded[2], tmp_path)
    for factor in (15, 25):
        verdict = optimize(run, score=paid, controller=lambda values, factor=factor: [factor * values["demand"], 15])
        assert verdict["gain"]["low"] * verdict["gain"]["high"] > 0
        assert not verdict["conclusive"]
        assert "unidentified" in causes(verdict)


def test_a_declared_effect_or_a_setpoint_identifies_an_action():
    rng = np.random.default_rng(0)
    x, e = np.zeros((400, 1)), rng.normal(size=(400, 1))
    for t in range(399):
        x[t + 1] = 0.8 * x[t] + 0.5 * (e[t] - x[t])
    arrays = {"x": x, "e": e, "u": e - x, "index": np.array([400])}

    def found(reads, effects=()):
        plant = Plant({"u": ["x", "e"], "next_x": reads}, arrays)
        simulator = plant.learner().simulator
        simulator.task = replace(simulator.task, effects=effects)
        return [list(each) for each in unidentified(simulator, plant.job().logs, ["u"])]

    assert found(["x", "e", "u"]) == [[("u", 0)], []]
    assert found(["x", "u"]) == [[], []]
    assert found(["x", "e", "u"], (Effect("u", 0, "next_x", 0, 1, "u raises x"),)) == [[], [("u", 0)]]
    assert found(["x", "u"], (Effect("u", 0, "next_x", 0, -1, "u lowers x"),)) == [[("u", 0)], []]


@pytest.mark.parametrize(("insight", "found"), [(0.0, ""), (0.15, "no lasting effect"), (0.1, "seems to cause")])
def test_an_action_that_answers_a_load_which_was_not_logged_is_unidentified(insight, found):
    """The drive truly raises x. The controller feeds back, and it may also see the load."""
    rng, (x, u), load = np.random.default_rng(0), np.zeros((2, 6000, 1)), 0.0
    for t in range(5999):
        load = 0.95 * load + 0.31 * rng.normal()
        u[t] = insight * load - 0.05 * x[t] + 0.04 * rng.normal()
        x[t + 1] = x[t] + (4 * u[t] - 0.6 * load - x[t]) / 3 + 0.01 * rng.normal()
    plant = Plant({"next_x": ["x", "u"]}, {"x": x, "u": u, "index": np.array([6000])})
    simulator = plant.with_nodes(next_x={"memory": {"lags": 8}}).learner().simulator
    reason = unidentified(simulator, plant.job().logs, ["u"]).reasons.get(("u", 0), "")
    assert (found in reason, bool(reason)) == (True, bool(found))


@pytest.mark.slow
def test_the_clone_of_a_short_noisy_log_does_not_fit_its_noise(run):
    logs = Tank().logs(lambda level, demand, rng: rng.uniform(10, 60, level.shape), count=4)
    optimize(run, {"imitation.steps": 1500, "policy.width": 64, "gradient.steps": 1, "gradient.lr": 1e-9}, data=logs)
    assert deployed(run)(logs["level"], logs["demand"], None).std() < 0.4 * logs["valve"].std()


def test_a_plant_that_is_wholly_known_is_not_doubted_outside_the_logs(tmp_path):
    formula = "0.7 * data['level'] + 0.02 * data['valve'] - 0.3 * data['demand']"
    (tmp_path / "known.py").write_text(f"import torch\ndef level(data) -> torch.Tensor:\n    return {formula}")
    tank = Tank(sections={"expert_functions": {"next_level": {"node_function": "known.level"}}})
    logs = tank.logs(lambda level, demand, rng: rng.uniform(25, 35, level.shape))
    exact = {"next_level": 0.7 * logs["level"] + 0.02 * logs["valve"] - 0.3 * logs["demand"]}
    run = tank.train(tmp_path, logs | exact | {"index": np.arange(1, 1201)})
    verdict = optimize(run, score=lambda data: data["next_level"], controller=lambda _: 80)
    assert (verdict["conclusive"], verdict["new"]["outside_logs"]) == (True, 0)


def test_what_lost_episodes_gained_before_they_strayed_is_not_conclusive(tmp_path):
    run = narrow_tank_that_may_end(tmp_path)

    def control(values, memory):
        memory["steps"] = memory.get("steps", 0) + 1
        return 34 if memory["steps"] < 19 else 100

    verdict = optimize(run, score=lambda data: 1.0 * ((data["valve"] - 34).abs() < 0.5), controller=control)
    assert verdict["gain"]["low"] > 0 > verdict["pessimistic"]["mean"]
    assert causes(verdict) == ["outside_logs"]
