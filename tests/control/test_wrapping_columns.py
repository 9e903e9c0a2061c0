"""Columns that wrap, in policies, what-ifs and exported files."""

import json

import numpy as np
import onnx
import pytest
import torch
from plants import scramble
from wrapping_plants import DEGREES, STEERED, apart, ship, wrapping

from revive.control.actions import choose_actions
from revive.control.controller import ControllerSetup
from revive.control.policy.limits import Limiter, sort_limits
from revive.control.policy.network import Policy
from revive.control.what_if.replay import what_if
from revive.errors import ReviveError
from revive.serve.onnx_export import policy_model, simulator_model
from revive.serve.policy import DeployedPolicy
from revive.task.settings.control import ControlSettings


def steered_near_north():
    """The action is a course that stays within 10 degrees of north."""
    plant = ship(graph=STEERED | {"u": ["x"]})
    plant.columns["u"] = [DEGREES]
    return plant.with_arrays(u=plant.arrays["u"] % 360).learner()


def policy_for(learner, **settings):
    simulator = learner.simulator
    actions = choose_actions(simulator.task, ["u"])
    setup = ControllerSetup(simulator.task, simulator.scaling, actions, ControlSettings(**settings))
    policy = Policy(setup, torch.Generator()).requires_grad_(False)
    policy.fit(learner.context.training.statistics_sample())
    return policy


def limits_of(*limits):
    simulator = steered_near_north().simulator
    return simulator, *sort_limits(simulator.task, simulator.scaling, ["u"], ControlSettings(limits=limits).limits)


def test_a_policy_starts_at_the_circular_mean_and_reads_no_jump():
    policy = policy_for(steered_near_north())
    assert apart(DeployedPolicy(policy).infer({"x": [90.0]}), 2) < 3
    actions = DeployedPolicy(scramble(policy)).infer({"x": [[359.99], [0.01], [720.01]]})
    assert ((actions >= 0) & (actions < 360)).all()
    assert apart(actions, actions[0]).max() < 0.05


@pytest.mark.parametrize(
    ("limit", "previous", "wanted", "allowed"),
    [
        ({"change": 5}, 358, 20, 3),
        ({"change": 5}, 180, 200, 185),
        ({"change": 5}, 186, 170, 181),
        ({"min": -10, "max": 10}, 0, 300, 350),
        ({"min": 350, "max": 370}, 0, 40, 10),
        ({"min": 10, "max": 350, "change": 5}, 349, 12, 344),
    ],
)
def test_limits_on_an_angle(limit, previous, wanted, allowed):
    simulator, ranges, _ = limits_of({"column": "u0", **limit})
    cells = (torch.tensor([float(each)], dtype=torch.float64) for each in (wanted, previous))
    assert Limiter(simulator.scaling["u"], ranges["u"])(*cells, torch.tensor([True])).item() == pytest.approx(allowed)


def test_a_constraint_may_run_through_north_but_not_round_twice():
    (constraint,) = limits_of({"column": "x0", "min": -18, "max": 18})[2]
    headings = torch.tensor([[350.0], [10], [36], [324]]) / 180 - 1
    assert constraint.excess({"next_x": headings}).tolist() == pytest.approx([0, 0, 0.1, 0.1], abs=1e-6)
    with pytest.raises(ReviveError, match="cannot reach"):
        limits_of({"column": "u0", "min": 0, "max": 400})


def test_the_band_of_a_what_if_stays_narrow_at_north():
    learner = ship(noise=0.5).learner()
    table = learner.context.training.table
    first = int(apart(table.logs.values["x"][:500, 0], 350).argmin())
    course = np.full(5, (360 - table.logs.values["x"][first, 0]) / 5)
    result = what_if(learner.simulator, table, table.logs, first, 5, {("u", 0): course}, None, (), 0)
    (heading,) = (trace for trace in result.traces if trace.role == "state")
    assert apart(heading.simulated[-1], 0) < 1
    assert 0 <= heading.simulated[-1] < 360
    assert heading.simulated[-1] - 3 < heading.low[-1] < heading.high[-1] < heading.simulated[-1] + 3


@pytest.mark.slow
def test_exported_files_agree_with_python_and_say_which_columns_wrap():
    learner = wrapping("lags").learner()
    simulator, table = scramble(learner.simulator, 0.05).requires_grad_(False), learner.context.training.table
    policy = scramble(policy_for(learner, limits=[{"column": "u0", "change": 0.1}]))
    with torch.no_grad():
        exported = simulator_model(simulator, [], table), policy_model(policy, table)
    for content, difference in exported:
        described = {entry.key: json.loads(entry.value) for entry in onnx.load_from_string(content).metadata_props}
        assert described["outputs"]["u"][0]["wraps"]
        assert difference < 1e-4
