"""For each kind of project that REVIVE's examples and book hold, a small one with the same features and flags."""

import json

import numpy as np
import pytest
from compat.projects import BOTH, TWO_RUNS, Project, columns, entries, record, without
from revive.utils.common_utils import save_h5

from revive.cli import main
from revive.model.stored_keys import stored_tensors
from revive.store.files import read_tensors
from revive.store.policy_folder import finished_policy
from revive.store.run_folder import RunFolder


def expert(body, hint=" -> torch.Tensor", name="f"):
    return f"import torch\ndef {name}(data){hint}:\n    return {body}\n"


def functions(**references):
    return {"expert_functions": {node: {"node_function": reference} for node, reference in references.items()}}


def settings_of(project):
    return RunFolder(project.logs / "venv_train").read_record().settings


def policy_of(project, run="venv_train"):
    return finished_policy(RunFolder(project.logs / run)).read_record()


@pytest.mark.slow
def test_mixed_types_an_expert_a_frozen_node_and_gaps(tmp_path):
    arrays = record()
    arrays["gear"] = np.stack([np.sign(arrays["x"][:, 0]) + 1, np.arange(96) % 4, arrays["x"][:, 1]], 1)
    arrays["bill"] = 2 * arrays["u"] + 0.01
    arrays["w"][20] = np.nan
    gear = [{"type": "category", "values": [0, 2]}, {"type": "discrete", "min": 0, "max": 3, "num": 4}, {"fit": False}]
    metadata = functions(bill="tariff.f") | {
        "graph": {"gear": ["x"], "u": ["x"], "bill": ["u"], "next_x": ["x", "u", "w", "gear"]},
        "columns": columns(x=2, u=1, w=1, gear=gear, bill=1),
        "metric_nodes": ["next_x"],
        "nodes": {"u": {"freeze": True}},
    }
    project = Project(tmp_path, metadata, arrays, tariff=expert("2 * data['u']"))
    flags = "--revive_epoch 5 --ppo_epoch 5 --venv_algo revive -vgpw 0.25 --ignore_check 1"
    server = project.train(f"{BOTH} {flags}", onnx=True)
    assert {path.name for path in project.logs.glob("*.onnx")} == {"env.onnx", "policy.onnx"}
    project.assert_agrees(policy_run="venv_train")
    assert (settings_of(project).adversarial.rounds, settings_of(project).data.strict) == (5, False)
    assert (policy_of(project).optimiser, policy_of(project).settings.ppo.steps) == ("ppo", 5)
    assert server.get_policy_model()[0].target_policy_name == "gear"
    assert "--venv_gpus_per_worker: 0.25" in project.log


def test_a_loss_module(tmp_path):
    loss = "def miss(kwargs):\n    return (kwargs['node_dist'].mode - kwargs['expert_data']['u']).abs().mean()\n"
    project = Project(tmp_path, {"nodes": {"u": {"loss_type": "user_module.miss"}}}, losses=loss)
    project.train("-vm once -pm None -umf data/losses.py --venv_algo bc --loss_type mse")
    project.assert_agrees()
    nodes = project.load("env.pkl").simulator.task.nodes
    assert [node.options.loss_type for node in nodes.values()] == ["user_module.miss", "mse"]


def test_refrigerator_one_trajectory_with_a_rule(tmp_path):
    rule = "import torch\nweight = 0.5\ndef get_reward(data, graph):\n    return -data['next_x'][..., :1].abs()\n"
    config = {"venv_algo_config": {"revive_p": entries(mae_reward_weight=0.5, revive_epoch=9)}}
    project = Project(tmp_path, arrays=record((96,)), config=config, rule=rule)
    project.train(f"{BOTH} -mrf data/rule.py --revive_epoch 2 --ppo_epoch 2")
    project.assert_agrees(policy_run="venv_train")
    assert (settings_of(project).adversarial.rounds, settings_of(project).adversarial.error_weight) == (2, 0.5)
    assert (project.logs / "venv_train/code/rules/rule.py").read_text() == rule


def test_refrigerator_with_a_learned_stack_and_the_step_number(tmp_path):
    metadata = {
        "graph": {"u": ["ts_x"], "next_ts_x": ["ts_x", "u", "w"]},
        "nodes": {"x": {"ts": 2}, "next_ts_x": {"step_input": True}},
    }
    reward = expert("-data['next_ts_x'][:, -1:] ** 2", name="reward")
    project = Project(tmp_path, metadata, without(record((96,)), "next_x"), reward=reward)
    project.train(f"{BOTH} --venv_algo bc --time_step_embed_size 4")
    project.assert_agrees(policy_run="venv_train")
    assert (settings_of(project).adversarial.rounds, settings_of(project).model.step_embedding) == (0, 4)

    env, state = project.load("env.pkl"), {"ts_x": np.ones(4), "w": [0.0]}
    waves = [np.sin(7), np.cos(7), np.sin(0.07), np.cos(0.07)]
    first, embedded, counted = (
        env.node_infer("next_ts_x", state | {"u": [0], "step_node_": each}) for each in ([0], waves, [7])
    )
    assert embedded.tolist() == counted.tolist() != first.tolist()
    assert [step["step_node_"].item() for step in env.infer_k_steps([state] * 3)] == [0, 1, 2]


def test_lander_a_category_action_uneven_lengths_and_derived_transitions(tmp_path):
    arrays = without(record((9, 15, 4, 20, 12, 16, 8, 12), choices=[0, 1, 3]), "next_x")
    arrays |= {"rew": np.zeros((96, 1)), "done": np.isin(np.arange(96), arrays["index"] - 1)[:, None]}
    metadata = {"columns": columns(x=2, w=1, u=[{"type": "category", "values": [0, 1, 3]}])}
    project = Project(tmp_path, metadata, arrays)
    project.train(f"{BOTH} --revive_epoch 2 --ppo_epoch 2")
    project.assert_agrees(policy_run="venv_train")
    assert set(project.load("policy.pkl").infer({"x": np.zeros((200, 2))}, deterministic=False).ravel()) == {0, 1, 3}


def test_ib_two_runs_two_yamls_and_an_expert_transition(tmp_path):
    arrays = record()
    arrays["shown"] = arrays["next_x"]
    first = functions(next_x="pass_on.f") | {
        "graph": {"shown": ["x", "u", "w"], "next_x": ["shown"]},
        "columns": columns(x=2, u=1, w=1, shown=2),
    }
    project = Project(tmp_path, first, arrays, pass_on=expert("data['shown']"))
    project.write_task("policy.yaml", first | {"graph": first["graph"] | {"u": ["x"]}})
    project.write_task("changed.yaml", first | {"graph": first["graph"] | {"u": ["x"], "shown": ["x", "u"]}})
    project.train(TWO_RUNS[0])
    project.train(f"{TWO_RUNS[1]} --target_policy_name u", "policy.yaml")
    project.assert_agrees(policy_run="policy_train/run")
    before, after = (RunFolder(project.logs / run).load().networks for run in ("venv_train", "policy_train/run"))
    assert all(tensor.equal(after["shown"].state_dict()[key]) for key, tensor in before["shown"].state_dict().items())
    assert policy_of(project, "policy_train/run").actions == {"u": ("x",)}

    _, log, status, _ = project.train(f"{TWO_RUNS[1]} -tpn u", "changed.yaml").get_policy_model()
    assert (log["task_state"], "'shown' read ['u', 'w', 'x'] there" in status) == ("End", True)
    assert (project.logs / "policy_train/run").exists()


def test_pipeline_and_halfcheetah_chained_experts_written_deltas_and_sac(tmp_path):
    arrays = record()
    arrays["delta_x"] = arrays["next_x"] - arrays["x"]
    metadata = functions(flow="parts.flow", push="parts.push", next_x="parts.add") | {
        "graph": {
            "u": ["x"],
            "flow": ["u"],
            "push": ["flow"],
            "delta_x": ["x", "push", "w"],
            "next_x": ["x", "delta_x"],
        },
        "columns": columns(x=2, u=1, w=1, flow=1, push=1, delta_x=2),
    }
    bodies = {"flow": "3 * data['u']", "push": "data['flow'] - 1", "add": "data['x'] + data['delta_x']"}
    parts = "".join(expert(body, name=name) for name, body in bodies.items())
    config = {"base_config": entries(policy_algo="sac"), "policy_algo_config": {"sac": entries(buffer_size=500.0)}}
    project = Project(tmp_path, metadata, arrays, config, parts=parts)
    project.train(f"{BOTH} --target_policy_name u --sac_epoch 2")
    project.assert_agrees(policy_run="venv_train")
    stored = policy_of(project)
    assert (stored.optimiser, stored.settings.sac.steps, stored.settings.sac.buffer) == ("sac", 2, 500)


CUSTOM = """
import torch
from revive.computation.graph import NetworkDecisionNode
from revive.computation.modules import MLP, DistributionWrapper

class Valve(NetworkDecisionNode):
    def initialize_network(self, output_dim, input_dim, dist_config, hidden_features, hidden_layers, **kwargs):
        body = MLP(input_dim, output_dim, hidden_features, hidden_layers, norm="ln", hidden_activation="tanh")
        self.network = torch.nn.Sequential(body, DistributionWrapper("mix", dist_config=dist_config))

    def __call__(self, data, *args, **kwargs):
        return self.network(torch.cat([data[name] for name in self.input_names], -1))
"""


def test_functions_a_custom_node_and_several_transitions(tmp_path):
    arrays = record()
    arrays["u"] = np.concatenate([-0.5 * arrays["x"][:, :1], arrays["x"][:, 1:] > 0], 1)
    arrays |= {"y": arrays["x"][:, :1], "next_y": arrays["next_x"][:, :1]}
    metadata = {
        "graph": {"u": ["x"], "next_x": ["x", "u", "w"], "next_y": ["y", "next_x"]},
        "columns": columns(x=2, y=1, w=1, u=[{}, {"type": "category", "values": [0, 1]}]),
        "custom_nodes": {"u": "nodes.Valve"},
    }
    project = Project(tmp_path, metadata, arrays, nodes=CUSTOM)
    project.train("-vm once -pm None --venv_algo bc --bc_epoch 25 --g_lr 0.05")
    project.assert_agrees()
    miss = np.abs(project.load("env.pkl").node_infer("u", arrays) - arrays["u"]).mean(0)
    assert (miss < 0.4 * np.abs(arrays["u"] - arrays["u"].mean(0)).mean(0)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "initial"), [("min", "-tisf data/start.h5"), ("max", "")])
def test_functions_tunables(tmp_path, mode, initial):
    arrays = record()
    arrays["gain"] = np.array([[0.0], [1.0], [2.0], [1.0]] * 2)
    metadata = functions(trim="pid.f") | {
        "graph": {"trim": ["gain", "x"], "next_x": ["x", "u", "w"]},
        "columns": columns(x=2, u=1, w=1, trim=1, gain=[{"type": "category", "values": [0, 1, 2]}]),
        "tunable": ["gain"],
    }
    reward = "import torch\ndef get_reward(data):\n    return float(data['gain'][0]) + data['w'][0]\n"
    project = Project(tmp_path, metadata, arrays, pid=expert("data['gain'] * data['x'][..., :1]"), reward=reward)
    save_h5(project.data / "start.h5", {"x": [0.5, 0.5], "u": np.zeros((4, 1)), "w": [[1], [0], [0], [0.5]]})
    server = project.train(f"-vm once -pm None --venv_algo bc -tm {mode} {initial} --parameter_tuning_budget 8")
    project.assert_agrees()
    parameters, log = server.get_parameter()
    assert parameters["gain"].tolist() == [{"min": 0, "max": 2}[mode]]
    assert json.loads((project.logs / "parameters.json").read_text()) == {"gain": parameters["gain"].tolist()}
    assert (log["searched_trail"], log["budget"]) == (8, 8)
    if initial:
        assert log["best_metric"] == pytest.approx(1.5, abs=1e-4), "the sum of the given w, over its four steps"


@pytest.mark.slow
def test_book_two_runs_with_no_keys_and_then_a_report(tmp_path):
    project = Project(tmp_path, arrays=without(record((96,)), "next_x"))
    project.train(TWO_RUNS[0])
    weights = read_tensors(project.logs / "venv_train/weights.safetensors")[0]
    server = project.train(TWO_RUNS[1])
    project.assert_agrees(policy_run="venv_train")
    served = stored_tensors(server.get_virtualenv_env()[0].simulator)
    assert all(tensor.equal(served[name]) for name, tensor in weights.items())
    assert main(["report", str(project.logs / "venv_train"), "--data", str(project.data / "logs.npz")]) == 0
    assert (project.logs / "venv_train/report.html").exists()


@pytest.mark.slow
def test_book_rocket_an_automatic_delta_an_expert_done_and_a_stacked_external(tmp_path):
    first = {"graph": {"delta_x": ["x", "u", "ts_w"], "next_x": ["x", "delta_x"]}, "nodes": {"w": {"ts": 3}}}
    second = functions(done="ends.f") | {
        "graph": first["graph"] | {"u": ["x", "ts_w"], "done": ["next_x"]},
        "columns": columns(x=2, u=1, w=1, done=[{"min": 0, "max": 1}]),
    }
    config = {
        "base_config": entries(venv_algo="bc", policy_algo="sac"),
        "venv_algo_config": {"bc": entries(transition_backbone="ft_transformer", loss_type="nll")},
    }
    project = Project(tmp_path, first, config=config, ends=expert("(data['next_x'][..., :1].abs() > 9).float()"))
    project.write_task("policy.yaml", first | second)
    project.train(TWO_RUNS[0])
    project.train(TWO_RUNS[1], "policy.yaml")
    project.assert_agrees(policy_run="policy_train/run")
    assert settings_of(project).transition.backbone == "ft_transformer"
    assert policy_of(project, "policy_train/run").optimiser == "sac"


@pytest.mark.slow
def test_book_simglucose_and_pipeline_rebuilt_stacks_a_flat_column_and_experts_without_hints(tmp_path):
    arrays = record()
    arrays |= {"delta_x": arrays["next_x"] - arrays["x"], "flat": np.full((96, 1), 5.0)}
    metadata = functions(next_x="history.f") | {
        "graph": {"u": ["ts_x", "ts_u"], "delta_x": ["ts_x", "u", "flat"], "next_x": ["x", "delta_x"]},
        "columns": columns(x=2, u=1, delta_x=2, flat=[{"min": 5, "max": 5}]),
        "nodes": {"x": {"ts": 2}, "u": {"ts": 2, "ts_repeat": False}},
    }
    project = Project(tmp_path, metadata, arrays, history=expert("data['x'] + data['delta_x']", hint=""))
    project.train(f"{TWO_RUNS[0]} --bc_loss nll --policy_backbone res", onnx=True)
    project.train(f"{TWO_RUNS[1]} --bc_loss nll --policy_backbone res")
    assert (project.logs / "env.onnx").exists()
    project.assert_agrees(policy_run="venv_train")
    assert (settings_of(project).policy.backbone, policy_of(project).settings.policy.backbone) == ("res", "res")
