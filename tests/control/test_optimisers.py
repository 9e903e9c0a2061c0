import json

import numpy as np
import pytest
import torch
from control_plants import NUMBER, STEPS, Tank, copied, deployed, optimize, reward, sluggish

import revive
from revive.errors import ReviveError

LONGER = {"gradient.steps": 25, "ppo.steps": 20, "ppo.lr": 0.01, "sac.steps": 20, "sac.updates": 8, "sac.lr": 0.01}
LONGER |= {f"{name}.critic_lr": 0.01 for name in ("ppo", "sac")} | {"ppo.gamma": 0.8, "sac.gamma": 0.7}
BRIEF = {"imitation.steps": 1, "gradient.steps": 1, "ppo.steps": 1, "verdict.horizon": 4}


def record(run):
    return json.loads(max((run / "policies").glob("*/policy.json")).read_text())


@pytest.mark.sweep
@pytest.mark.parametrize("valve", ["continuous", "category"])
@pytest.mark.parametrize("optimiser", ["gradient", "ppo", "sac"])
def test_each_optimiser_beats_the_logged_controller_on_the_true_plant(tanks, tmp_path, optimiser, valve):
    run, tank = copied(tanks[valve], tmp_path), Tank(valve)
    verdict = optimize(run, LONGER | {"optimiser": optimiser, "gradient.lr": 0.03})
    true, logged = tank.true_return(deployed(run)), tank.true_return(sluggish)
    assert true > 0.6 * logged
    assert verdict["conclusive"], verdict["sentences"]
    assert verdict["gain"]["mean"] == pytest.approx(true - logged, rel=0.25)
    assert verdict["logged"]["mean"] == pytest.approx(logged, rel=0.15)


@pytest.mark.parametrize(
    ("score", "chosen"),
    [
        (reward, "gradient"),
        (lambda data: (500 * data["next_level"]).sin(), "gradient"),
        (lambda data: reward(data) + 0 * (data["next_level"][:, 0] - 0.45).sqrt(), "gradient"),
        (lambda data: (data["next_level"] > 2).float(), "ppo"),
        (lambda data: -np.abs(data["next_level"].numpy() - 3), "ppo"),
        (lambda data: (data["next_level"] > 1.5).float() - 0.001 * data["valve"], "ppo"),
        (lambda data: data["next_level"] - 9.0 * (data["next_level"] > 4.3), "ppo"),
    ],
    ids=[
        "smooth",
        "sharply bent",
        "NaN on a few rows",
        "threshold",
        "numpy",
        "threshold beside a smooth cost",
        "cliff beyond the logs",
    ],
)
def test_auto_notices_what_gradients_cannot_see(run, score, chosen):
    optimize(run, BRIEF, score)
    assert record(run)["optimiser"] == chosen


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda data: data["level"].neg().log(), "NaN or infinite on .* logged rows, such as: demand = "),
        (lambda data: data["level"][:, 0] + data["valve"], r"one number for each row.* gave the shape \[(\d+), \1\]"),
        (lambda data: 1.0, "gave a float"),
        (lambda data: data["levle"], "levle.*\n.*keys .*level"),
        (lambda data: (data["level"] > 2).float(), "passes no gradient"),
    ],
)
def test_a_bad_reward_is_refused_before_anything_is_written(run, score, message):
    with pytest.raises(ReviveError, match=message):
        optimize(run, {"optimiser": "gradient"}, score)
    assert not (run / "policies").exists()


@pytest.mark.slow
def test_caution_keeps_the_policy_near_a_narrow_log_and_the_verdict_says_when_it_left(tmp_path):
    """The true valve does nothing more above 45, which logs from 25 to 35 cannot show."""
    tank = Tank()
    run = tank.train(tmp_path, tank.logs(lambda level, demand, rng: rng.uniform(25, 35, level.shape)))
    outcomes = {}
    for caution in (0, 1, 30):
        settings = {"caution": caution, "gradient.steps": 25, "gradient.lr": 0.08}
        verdict = optimize(run, settings, lambda data: data["next_level"])
        control = deployed(run)
        capped = tank.true_return(lambda *seen, control=control: control(*seen).clip(0, 45), lambda d: d["next_level"])
        outcomes[caution] = verdict["new"]["outside_logs"], verdict["new"]["returns"]["mean"] / capped - 1, verdict
    assert outcomes[0][0] > 0.9
    assert outcomes[0][1] > 0.3
    assert "extrapolates" in " ".join(outcomes[0][2]["sentences"])
    assert abs(outcomes[1][1]) < 0.15
    assert not outcomes[0][2]["conclusive"]
    assert outcomes[1][2]["conclusive"]
    assert outcomes[30][0] < 0.5
    assert outcomes[30][2]["gain"]["mean"] > 0


@pytest.mark.slow
def test_a_limit_on_a_state_is_penalised_and_counted(run):
    settings = LONGER | {"limits": [{"column": "level", "max": 2.5}], "gradient.lr": 0.03, "gradient.steps": 70}
    careless, careful = (optimize(run, settings | {"limit_weight": weight}) for weight in (0, 10))
    assert careless["new"]["limits"]["level at most 2.5"] > 0.6
    assert careful["new"]["limits"]["level at most 2.5"] < 0.2
    assert any("level at most 2.5 is broken" in sentence for sentence in careful["sentences"])


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["auto", "sac"])
def test_a_policy_learns_to_put_off_the_end_of_an_episode(tmp_path, optimiser):
    (tmp_path / "rules.py").write_text(
        "import torch\ndef dry(data) -> torch.Tensor:\n    return (data['next_level'] < 0.8).float()"
    )
    graph, experts = Tank().graph | {"done": ["next_level"]}, {"done": {"node_function": "rules.dry"}}
    tank = Tank(graph=graph, columns={"done": [NUMBER]}, sections={"expert_functions": experts})
    run = tank.train(tmp_path, overrides={"cloning.steps": 20})
    verdict = optimize(
        run,
        LONGER | {"optimiser": optimiser, "sac.steps": 10, "ppo.steps": 10},
        lambda data: torch.ones_like(data["level"]),
    )
    assert record(run)["optimiser"] == {"auto": "ppo"}.get(optimiser, optimiser)
    assert verdict["old"]["returns"]["mean"] < 0.8 * STEPS
    assert verdict["gain"]["low"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["ppo", "sac"])
def test_several_mixed_actions_of_which_one_was_external(tmp_path, optimiser):
    """A pump of three speeds adds to the valve, and was set by hand. A mode costs, and does nothing."""
    rng, logs = np.random.default_rng(0), Tank().logs()
    pump = np.concatenate([rng.integers(3, size=(1200, 1)) * 10, rng.choice([7, 2], (1200, 1))], 1)
    logs |= {"pump": pump, "valve": logs["valve"] - pump[:, :1] + 20}
    columns = {
        "valve": [NUMBER | {"min": 0, "max": 120}],
        "pump": [
            {"name": "speed", "type": "discrete", "min": 0, "max": 20, "num": 3},
            {"name": "mode", "type": "category", "values": [7, 2]},
        ],
    }
    graph = {"valve": ["level", "demand", "pump"], "next_level": ["level", "demand", "valve", "pump"]}
    run = Tank(graph=graph, columns=columns).train(tmp_path, logs, {"cloning.steps": 20})
    settings = LONGER | {
        "optimiser": optimiser,
        "inputs": [{"node": "pump", "reads": ["level"]}],
        "ppo.steps": 12,
        "sac.steps": 12,
    }
    verdict = optimize(run, settings, lambda data: reward(data) - 0.1 * data["pump"][:, 1], nodes=["valve", "pump"])
    assert record(run)["actions"] == {"pump": ["level"], "valve": ["demand", "level", "pump"]}
    actions = revive.load_policy(run).infer({"level": [[1.0], [2.0]], "demand": [[1.0], [1.0]]})
    assert actions["pump"][:, 1].tolist() == [2, 2]
    assert set(actions["pump"][:, 0]) <= {0, 10, 20}
    assert verdict["gain"]["low"] > 5


def test_the_search_starts_from_the_logged_controller_unless_told_not_to(run):
    still = {"gradient.steps": 1, "gradient.lr": 1e-9}
    levels = {"level": [[0.5], [2.5]], "demand": [[1.0], [1.0]]}
    verdict = optimize(run, still | {"imitation.steps": 100})
    assert revive.load_policy(run).infer(levels)[:, 0] == pytest.approx([40, 32], abs=3.5)
    assert abs(verdict["gain"]["mean"]) < 3
    optimize(run, still | {"imitation.steps": 0})
    assert np.ptp(revive.load_policy(run).infer(levels)) < 1e-3
