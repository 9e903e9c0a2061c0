"""A pile of rows on one value is a limit only if the state was driven against it."""

import json

import numpy as np
import pytest
from plants import TINY, Plant

import revive
from revive.model.narx.noise import describe_limits
from revive.serve.simulator import Environment

AUTO = {"model.memory": "auto"}


def levels(rng, rows, low, high):
    return np.repeat(rng.uniform(low, high, rows), rng.integers(10, 60, rows))[:rows]


def plant_of(x, u, **column):
    arrays = {"x": np.reshape(x, (-1, 1)), "u": np.reshape(u, (-1, 1)), "index": [len(x)]}
    return Plant({"next_x": ["x", "u"]}, arrays, {"x": [{"type": "continuous", **column}]})


def oven(seed=0, digits=1, curve=0.0, noise=0.0, sign=1, offset=0.0, gain=0.2, rows=3000, **column):
    """Held at 80 for most of each batch, and never logged above it."""
    rng, x, u = np.random.default_rng(seed), np.full(rows + 1, 30.0), np.zeros(rows)

    def loss(temperature):
        return (1 - curve) * (temperature - 20) + curve * 60 * ((temperature - 20) / 60) ** 4

    for t in range(rows):
        u[t] = np.clip(0.6 + gain * (80 - x[t]), 0, 0.9 + 0.1 * np.sin(t / 7)) * (t % 400 < 300)
        x[t + 1] = x[t] + (100 * u[t] - loss(x[t])) / 30 + noise * rng.normal()
    return plant_of(offset + sign * x[:-1].round(digits), u, **column)


def tank(seed=0, noise=0.01, delay=0, inertia=0.0, sign=1, digits=6, on_off=False, rows=3000, **column):
    """It overflows at 8."""
    rng, x, inflow = np.random.default_rng(seed), np.full(rows + 1, 4.0), 0.0
    u = levels(rng, rows, 0.2, 1.2)
    u = np.where(u > 0.7, 1.2, 0.2) if on_off else u
    for t in range(rows):
        inflow = inertia * inflow + (1 - inertia) * u[max(t - delay, 0)]
        x[t + 1] = min(x[t] + 0.5 * (inflow - 0.3 * x[t] ** 0.5) + noise * rng.normal(), 8)
    return plant_of(sign * x[:-1].round(digits), u, **column)


def node_of(plant, settings=None):
    return plant.learner(AUTO | (settings or {})).simulator.networks["next_x"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "traits",
    [
        {},
        {"digits": 0},
        {"digits": 4},
        {"curve": 0.5},
        {"curve": 1.0, "digits": 3},
        {"curve": -0.2, "digits": 2},
        {"noise": 0.005},
        {"sign": -1},
        {"offset": -80.0},
        {"gain": 0.03},
        {"rows": 500},
    ],
    ids=str,
)
def test_a_held_setpoint_is_neither_a_bound_nor_a_point_mass(traits):
    noise = node_of(oven(**traits)).structure.noise
    assert (noise.limits, noise.point_masses) == ((), ())


def test_full_power_overheats_an_oven_that_was_always_held():
    env = Environment(oven().learner().simulator)
    end = env.rollout({"x": [[80.0]]}, {"u": np.full((1, 20, 1), 0.9)})["next_x"][0, -1, 0]
    assert end == pytest.approx(80 + 30 * (1 - (29 / 30) ** 20), abs=1)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "traits",
    [{}, {"noise": 0}, {"noise": 0.06}, {"delay": 5}, {"inertia": 0.8}, {"digits": 2}, {"on_off": True}, {"rows": 500}],
    ids=str,
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_state_that_was_driven_against_an_end_stops_there(traits, sign):
    noise = node_of(tank(sign=sign, **traits)).structure.noise
    assert noise.limits == (((None, 1.0),) if sign > 0 else ((-1.0, None),))
    assert noise.point_masses == ()


def test_the_user_is_told_of_a_limit_unless_it_is_declared_or_switched_off():
    def told(plant, settings=None):
        node = node_of(plant, settings)
        return describe_limits(node.setup, node.structure.noise.limits)

    (sentence,) = told(tank())
    assert all(part in sentence for part in ("'x0'", "above", "`max: 8`", "model.saturation=false"))
    assert "`min: -8`" in told(tank(sign=-1, max=0))[0]
    assert told(tank(max=8)) == told(tank(), {"model.saturation": False}) == []


def test_a_declared_bound_needs_no_proof():
    assert node_of(oven(max=80)).structure.noise.limits == ((None, 1.0),)


def rain(rng, u):
    x = np.zeros(len(u))
    for t in range(len(u) - 1):
        x[t + 1] = 0.5 * x[t] + rng.exponential() if rng.random() < (0.8 if x[t] else 0.1) else 0
    return x


def switched_flow(rng, u):
    return np.roll(np.where(u > 0, 5 + u + rng.normal(0, 0.1, len(u)), 0), 1)


def stiction(rng, u):
    x = np.zeros(len(u))
    for t in range(len(u) - 1):
        free = 0.9 * x[t] + u[t]
        x[t + 1] = 0 if abs(free) < 0.5 else free - 0.5 * np.sign(free) + rng.normal(0, 0.01)
    return x


@pytest.mark.parametrize("process", [rain, switched_flow, stiction])
def test_a_zero_that_the_ordinary_dynamics_do_not_explain_keeps_its_probability(process):
    rng = np.random.default_rng(0)
    u = levels(rng, 3000, -1, 1)
    noise = node_of(plant_of(process(rng, u), u)).structure.noise
    assert noise.limits == ()
    assert len(noise.point_masses[0]) == 1


def test_train_says_which_limit_it_has_inferred(tmp_path):
    columns = [{name: {"dim": dim, "type": "continuous"}} for name, dim in (("level", "x"), ("pump", "u"))]
    (tmp_path / "task.yaml").write_text(json.dumps({"metadata": {"graph": tank().graph, "columns": columns}}))
    run = revive.train(tmp_path / "task.yaml", tank().arrays, tmp_path / "run", config=TINY, quiet=True)
    assert "Column 'level' stayed at 8 while" in (run / "train.log").read_text()
