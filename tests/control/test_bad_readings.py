"""Without a guard, a bad reading spoils its own step and no later one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from data_plants import warnings_logged
from plants import PLANTS, scramble
from untrained_policies import WITH_MEMORY, Exported, untrained

import revive
from revive.serve.onnx_export import policy_model, simulator_model
from revive.serve.policy import DeployedPolicy
from revive.serve.simulator_step import SimulatorStep

BAD = np.float32([np.nan, np.inf, -np.inf, -999.9, 3e38])[:, None]


@pytest.mark.slow
def test_an_exported_policy_goes_on_as_if_the_bad_step_had_not_been():
    _, table, policy = untrained(PLANTS["mixed columns"], **WITH_MEMORY | {"action_steps": 1})
    model = policy_model(policy, table)[0]
    broken, clean, count = Exported(model), Exported(model), len(BAD)
    for x in (0.5, -0.5):
        for file in (broken, clean):
            file.step(x=np.full((count, 1), x))
    spoilt = broken.step(x=BAD)["u"]
    assert np.isnan(spoilt[:3]).all()
    broken.memory[3:, 2:5] = clean.memory[3:, 2:5]  # a marker gets an action, which the plant was spared
    for x in (1.0, 0.0, -1.0):
        assert (broken.step(x=np.full((count, 1), x))["u"] == clean.step(x=np.full((count, 1), x))["u"]).all()
    broken.memory[:, 2:5] = spoilt  # as a caller does who reports what was applied
    assert np.isfinite(broken.step(x=np.zeros((count, 1)))["u"]).all()


@pytest.mark.slow
def test_a_bad_reading_or_forecast_stays_out_of_the_averages(look_ahead):
    look_ahead({"optimiser": "gradient"})
    step = revive.load_policy(look_ahead.run)._step
    good = [torch.full((len(BAD), 1), 0.3)] * len(step.inputs) + [torch.full((len(BAD), 8, 1), 0.3)] * 2
    memory = step(good)[1]
    assert step.sizes[-1] > 0
    for place, cells in enumerate(good):
        inputs = [
            *good[:place],
            0 * cells + torch.from_numpy(BAD).view(-1, *[1] * (cells.ndim - 1)),
            *good[place + 1 :],
        ]
        after = step(inputs, memory)[1]
        assert after[:, -step.sizes[-1] :].abs().max() < 2
        assert step(good, after)[0][0].isfinite().all()


def stepper(name):
    simulator, table, _ = untrained(PLANTS[name])
    for node in simulator.networks.values():
        scramble(node, 0.05)
    first = table.tensor(np.flatnonzero(table.can_start())[:1]).expand(2, 1, 1)
    step = SimulatorStep(simulator, [], table.gather(first, first >= 0))
    return step, [torch.full((len(BAD), len(simulator.scaling[each].slots)), 0.5) for each in step.inputs]


REMEMBERING = [
    "hidden with memory",
    "hidden and recurrent",
    "lags",
    "latent",
    "rebuilt stacks",
    "own stack",
    "mixed stack",
    "denoisers",
    "state space and gaps",
    "state-space measurement",
    "physics and gaps",
    "contextual",
]


@pytest.mark.sweep
@pytest.mark.parametrize("name", REMEMBERING)
def test_a_simulator_recovers_on_the_first_good_reading(name):
    step, good = stepper(name)
    for before in (0, 30):
        memory = None
        for _ in range(before):
            memory = step(good, memory)[1]
        expected = torch.cat(step(good, memory)[0], -1)
        for place, cells in enumerate(good):
            after = step([*good[:place], 0 * cells + torch.from_numpy(BAD), *good[place + 1 :]], memory)[1]
            found = torch.cat(step(good, after)[0], -1)
            assert found.isfinite().all()
            assert (found - expected).abs().max() < (0.05 if before else 1.0), (before, step.inputs[place])


@pytest.mark.parametrize("code", [-999.9, -99, 999, 888.8])
def test_a_fault_code_leaves_no_trace_though_the_column_is_of_its_size(code):
    plant = replace(PLANTS["lags"], sections=PLANTS["lags"].sections | {"data": {"missing": [888.8]}})
    simulator, table, _ = untrained(plant.with_arrays(e=100 + 15 * plant.arrays["e"]))
    first = table.tensor(np.zeros((2, 1, 1), np.int64))
    step, memory = SimulatorStep(scramble(simulator), [], table.gather(first, first >= 0)), None
    for e in ([100.0] * 3, [np.nan, code, code + 0.5], [100.0] * 3):
        outputs, memory = step([torch.tensor(e)[:, None], torch.zeros(3, 1)], memory)
    blank, coded, real = outputs[-1][:, 0].tolist()
    assert coded == pytest.approx(blank, abs=1e-6)
    assert real != pytest.approx(blank, abs=0.01)


@pytest.mark.slow
def test_an_exported_simulator_recovers_too():
    plant = PLANTS["latent"].with_nodes(u={"backbone": "gru"})
    simulator, table, _ = untrained(replace(plant, state_spaces={"next_x": {"order": 2, "delays": (0, 1)}}))
    file, good = Exported(simulator_model(simulator, [], table)[0]), np.full(BAD.shape, 0.5)
    settled = good
    for _ in range(100):
        settled = file.step(x=settled, e=good)["next_x"]
    for inputs in ({"x": BAD, "e": good}, {"x": settled, "e": BAD}):
        file.step(**inputs)
        assert file.step(x=settled, e=good)["next_x"] == pytest.approx(settled, abs=1e-2)


def test_a_policy_warns_once_each_time_that_it_leaves_the_logs():
    policy = DeployedPolicy(untrained(PLANTS["plain"])[2])
    with warnings_logged() as said:
        for x in (0, -9, -10, 0, 11):
            policy.infer({"x": [x]})
    assert [each.partition(", but the logs cover only")[0] for each in said] == [
        "values['x'] has x0 = -9",
        "values['x'] has x0 = 11",
    ]


def test_a_planner_warns_of_a_forecast_unlike_the_logs(look_ahead):
    look_ahead({"optimiser": "mpc"})
    policy = revive.load_policy(look_ahead.run)
    with warnings_logged() as said:
        policy.infer({"store": [1.5], "load": [0.3], "price": [0.1]}, {"load": [[0.3]], "price": [[0.1], [7]]})
    assert [each.partition(",")[0] for each in said] == ["forecast['price'] has price = 7"]
