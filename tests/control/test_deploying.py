import json

import numpy as np
import onnxruntime
import pytest
import torch
from control_plants import NUMBER, Tank, optimize
from plants import PLANTS, Plant, experts, scramble
from untrained_policies import WITH_MEMORY, untrained

import revive
from revive.errors import ReviveError
from revive.model.simulator import pick_point
from revive.serve.onnx_export import policy_model, simulator_model
from revive.serve.policy import DeployedPolicy
from revive.serve.simulator import Environment
from revive.serve.simulator_step import SimulatorStep


def test_the_exported_policy_is_the_python_one_also_at_its_limits(run, tmp_path, revive_command):
    optimize(run)
    assert revive_command("export", run, "--out", tmp_path / "policy.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    # A briefly trained policy reaches each limit in some direction, and which one is luck.
    grid = np.meshgrid(*[np.float32([-1e30, -50, 1, 2.5, 3, 50, 1e30])] * 2)
    inputs = {name: values.reshape(-1, 1) for name, values in zip(("level", "demand"), grid, strict=True)}
    (valve,) = session.run(["valve"], inputs)
    assert valve == pytest.approx(revive.load_policy(run).infer(inputs), abs=1e-3)
    assert (valve.min(), valve.max()) == (0, 100)
    described = json.loads(session.get_modelmeta().custom_metadata_map["outputs"])
    assert described == {"valve": [{"name": "valve", "type": "continuous", "min": 0, "max": 100}]}
    assert b"site-packages" not in (tmp_path / "policy.onnx").read_bytes()


@pytest.mark.slow
def test_limits_holding_and_recurrent_state_are_the_same_in_the_search_in_python_and_in_onnx():
    simulator, table, policy = untrained(PLANTS["mixed columns"], **WITH_MEMORY)
    index = table.tensor(np.arange(-1, 12)[:, None] + [0, 24, 48, 72]).expand(2, -1, -1)
    rows = table.gather(index.clamp(min=0), (index >= 0) & (torch.arange(13) > 0)[:, None], past=1)
    values = simulator.rollout(
        simulator.begin(rows), {"e": rows.window.values["e"]}, 12, pick_point, policy.acting(rows)
    )
    levels, searched = (simulator.scaling[name].decode(values[name][0].numpy()) for name in "xu")
    deployed, session = DeployedPolicy(policy), onnxruntime.InferenceSession(policy_model(policy, table)[0])
    memory = np.zeros((4, session.get_inputs()[-1].shape[1]), np.float32)
    for level, expected in zip(levels, searched, strict=True):
        action, memory = session.run(None, {"x": level.astype(np.float32), "memory": memory})
        assert action == pytest.approx(expected, abs=1e-4)
        assert deployed.infer({"x": level}) == pytest.approx(expected, abs=1e-4)
    assert (searched[::2] == searched[1::2]).all()
    assert np.abs(np.diff(searched[..., 2], axis=0)).max() == 0.5
    assert ((searched[..., 0] == -0.5) | (searched[..., 0] >= 0.1)).all()


def test_a_policy_takes_over_from_the_plants_own_action_without_a_bump():
    policy = DeployedPolicy(untrained(PLANTS["plain"], limits=[{"column": "u", "change": 0.01}])[2])
    for previous in (-0.5, 0.5):
        policy.reset({"u": [previous]})
        assert policy.infer({"x": [0.0]}) == pytest.approx([previous], abs=0.0101)
    with pytest.raises(ReviveError, match=r"remembers 1 trajectories, but got 2\. Call reset"):
        policy.infer({"x": [[0.0], [1.0]]})


@pytest.mark.parametrize(
    ("values", "message"),
    [({}, "'x' is missing"), ({"x": [1, 2]}, "W = 1"), ({"x": [np.nan]}, "not finite"), ([1.0], "Give a dict")],
)
def test_bad_inputs_of_a_policy_are_named(values, message):
    with pytest.raises(ReviveError, match=message):
        DeployedPolicy(untrained(PLANTS["plain"])[2]).infer(values)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in PLANTS if "carried" not in name and name != "learned stack"])
def test_single_steps_with_explicit_memory_are_the_public_rollout(name):
    simulator, table, _ = untrained(PLANTS[name])
    for node in simulator.networks.values():
        for tensor in scramble(node).state_dict().values():
            tensor.copy_(tensor[:1].clone().expand_as(tensor))  # so that the members' mean is each one's own run
    first = table.tensor(np.flatnonzero(table.can_start())[:1]).expand(2, 1, 1)
    step, task = SimulatorStep(simulator, [], table.gather(first, first >= 0)), simulator.task
    states = {each: np.full((3, len(simulator.scaling[each].slots)), 0.5) for each in task.states}
    given = {each: np.random.default_rng(0).normal(0, 0.5, (3, 5, 1)) for each in task.externals}
    expected, memory = Environment(simulator).rollout(states, given, steps=5), None
    for t in range(5):
        inputs = states | {each: cells[:, t] for each, cells in given.items()}
        outputs, memory = step([torch.as_tensor(inputs[each]) for each in step.inputs], memory)
        outputs, memory = dict(zip(step.outputs, outputs, strict=True)), memory if step.memory_width else None
        states = {each: outputs[f"next_{each}"] for each in states}
    for each, value in outputs.items():
        assert value.numpy() == pytest.approx(expected[each][:, -1], rel=1e-4, abs=1e-4)


@pytest.mark.slow
def test_a_simulator_with_memory_stacks_mixed_columns_and_a_function_is_exported():
    base = PLANTS["mixed stack"].with_nodes(next_x={"backbone": "gru", "memory": {"lags": 2}})
    graph, sections = base.graph | {"next_y": ["y", "next_x"]}, base.sections | experts(next_y="follow")
    simulator, table, _ = untrained(Plant(graph, base.arrays, base.columns, sections, PLANTS["torch transition"].files))
    session = onnxruntime.InferenceSession(simulator_model(scramble(simulator), [], table)[0])
    assert [each.name for each in session.get_inputs()] == ["e", "x", "y", "memory"]
    assert [each.name for each in session.get_outputs()] == ["u", "next_x", "next_y", "next_memory"]


def test_the_exported_simulator_takes_the_action_and_answers_in_plant_units(run, tmp_path, revive_command):
    assert revive_command("export", run, "--what", "simulator", "--out", tmp_path / "plant.onnx")[0] == 0
    inputs = {"level": np.float32([[2]]), "demand": np.float32([[1]]), "valve": np.float32([[50]])}
    assert onnxruntime.InferenceSession(tmp_path / "plant.onnx").run(None, inputs)[0] == pytest.approx(2.1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        "def bill(data):\n    return 2 * data['valve']",
        "import torch\ndef bill(data) -> torch.Tensor:\n    return data['valve'] if data['valve'].max() > -1 else 0",
    ],
    ids=["numpy", "branch on a value"],
)
def test_a_node_that_cannot_be_exported_is_named(tmp_path, revive_command, function):
    (tmp_path / "tariff.py").write_text(function)
    sections = {"expert_functions": {"bill": {"node_function": "tariff.bill"}}}
    tank = Tank(graph=Tank().graph | {"bill": ["valve"]}, columns={"bill": [NUMBER]}, sections=sections)
    run = tank.train(tmp_path, overrides={"cloning.steps": 1})
    status, printed = revive_command("export", run, "--what", "simulator", "--out", tmp_path / "plant.onnx")
    assert status == 1
    assert "The node 'bill' cannot be exported" in printed
    assert not (tmp_path / "plant.onnx").exists()


@pytest.mark.slow
def test_a_file_that_disagrees_with_python_is_refused(monkeypatch):
    _, table, policy = untrained(PLANTS["plain"], policy={"width": 2, "depth": 1})
    exact = policy.actors[0].observe
    monkeypatch.setattr(policy.actors[0], "observe", lambda *each: exact(*each) + 0.1 * torch.compiler.is_exporting())
    with pytest.raises(ReviveError, match=r"'u' cannot be exported.*differs from Python"):
        policy_model(policy, table)


@pytest.mark.slow
def test_a_file_with_every_kind_of_limit_loads_without_a_warning(capfd):
    _, table, policy = untrained(PLANTS["mixed columns"], limits=WITH_MEMORY["limits"])
    content = policy_model(policy, table)[0]
    capfd.readouterr()
    onnxruntime.InferenceSession(content)
    assert capfd.readouterr().err == ""


def test_a_policy_that_is_named_in_another_way_is_pointed_to(run, tmp_path, revive_command):
    optimize(run)
    with pytest.raises(ReviveError, match=r"load_policy\(run, 1\)"):
        revive.load_policy(run / "policies" / "1")
    assert "--policy 1" in revive_command("export", run / "policies" / "1", "--out", tmp_path / "policy.onnx")[1]
    with pytest.raises(ReviveError, match="by its number"):
        revive.load_policy(run, "1")


def test_a_simulator_that_would_compute_nothing_is_refused():
    simulator, table, _ = untrained(PLANTS["plain"])
    with pytest.raises(ReviveError, match="--closed-loop"):
        simulator_model(simulator, list(simulator.nodes), table)
