"""What env.pkl and policy.pkl offer."""

import json
import os
import pickle
import pickletools
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from compat.projects import BOTH, Project, columns, record

from revive.errors import ReviveError

STATE = {"x": np.array([0.5, -0.5]), "w": np.array([0.25])}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    arrays = record()
    arrays["v"] = arrays["w"] ** 2
    metadata = {
        "graph": {"u": ["x"], "v": ["x"], "bill": ["u"], "next_x": ["x", "u", "v", "w"]},
        "columns": columns(x=2, u=1, v=1, w=1, bill=1),
        "expert_functions": {"bill": {"node_function": "tariff.bill"}},
        "nodes": {"v": {"backbone": "gru"}},
    }
    tariff = "import torch\ndef bill(data):\n    return 2 * data['u']\n"
    project = Project(tmp_path_factory.mktemp("models"), metadata, arrays, tariff=tariff)
    project.train(f"{BOTH} --venv_algo bc -tpn u,v --action_steps 2")
    project.assert_agrees(policy_run="venv_train")
    return project


@pytest.fixture
def env(project):
    return project.load("env.pkl")


def test_the_log_folder_has_revives_files(project):
    listed = """env.pkl policy.pkl graph.pkl config.json revive.log train_venv.json venv_train/venv.pkl
        policy_train/policy.pkl policy_train/double_validation.png policy_train/tensorboard venv_train/tensorboard"""
    assert [name for name in listed.split() if not (project.logs / name).exists()] == []
    assert 0 < json.loads((project.logs / "train_venv.json").read_text())["venv_acc"] <= 0.9
    assert dict(project.load("graph.pkl")) == {"u": ["x"], "bill": ["u"], "v": ["x"], "next_x": ["u", "v", "w", "x"]}


@pytest.mark.slow
def test_the_pickles_open_elsewhere_in_a_fresh_process(project, env, tmp_path):
    for name in ("env.pkl", "policy.pkl"):
        shutil.copy(project.logs / name, tmp_path)
    code = (
        "import pickle, sys; env, policy = (pickle.load(open(name, 'rb')) for name in ('env.pkl', 'policy.pkl'));"
        "state = {'x': [0.5, -0.5], 'w': [0.25]}; import revive.server; assert 'ray' not in sys.modules;"
        "print(*env.infer_one_step(state)['bill'], *policy.infer(state))"
    )
    hidden = project.folder.rename(project.folder.with_name("hidden"))
    try:
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=variables, text=True)
    finally:
        hidden.rename(project.folder)
    expected = [*env.infer_one_step(STATE)["bill"], *project.load("policy.pkl").infer(STATE)]
    assert list(map(float, printed.split())) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["env.pkl", "policy.pkl", "graph.pkl"])
def test_a_pickle_names_one_promised_path_and_nothing_else(project, name):
    codes = list(pickletools.genops((project.logs / name).read_bytes()))
    assert sum("GLOBAL" in code.name for code, _, _ in codes) == 1
    assert next(value for _, value, _ in codes if isinstance(value, str)).startswith("revive.computation.")


def test_a_later_format_is_refused_and_a_policy_holds_no_logs(project, env):
    env.packed["format"] = 99
    with pytest.raises(ReviveError, match=r"format 99.*up to format 2"):
        pickle.loads(pickle.dumps(env))
    assert b"sample.safetensors" not in (project.logs / "policy.pkl").read_bytes()


def test_a_given_node_is_imposed_and_shapes_are_kept(env):
    one = env.infer_one_step(STATE | {"u": [0.25], "v": [0]})
    assert {name: array.shape for name, array in one.items()} == dict.fromkeys(one, (1,)) | {"x": (2,), "next_x": (2,)}
    assert (one["u"].item(), one["bill"].item()) == pytest.approx((0.25, 0.5))
    many = env.infer_one_step({name: np.tile(one[name], (3, 1)) for name in "xwuv"})
    np.testing.assert_allclose(many["next_x"], [one["next_x"]] * 3, atol=1e-6)
    np.testing.assert_allclose(env.node_infer("next_x", one | {"next_x": [9, 9]}), one["next_x"], atol=1e-5)


def test_clip_limits_functions_too(project, env):
    assert env.node_infer("bill", {"u": [3.0]}, clip=False).item() == pytest.approx(6)
    assert env.node_infer("bill", {"u": [3.0]}).item() == pytest.approx(2 * project.arrays["u"].max())


def test_k_steps_carry_the_states_and_ask_for_the_externals(env):
    steps = env.infer_k_steps([STATE, {"x": [9, 9], "w": [1], "u": [0]}, {"w": [0]}], k=2)
    assert (len(steps), steps[1]["x"].tolist(), steps[1]["u"].item()) == (2, steps[0]["next_x"].tolist(), 0)
    with pytest.raises(ReviveError, match=r"Step 1 lacks 'w'.*one dict for each step"):
        env.infer_k_steps(STATE, 2)
    with pytest.raises(ReviveError, match="'w' is missing"):
        env.infer_one_step({"x": [0, 0]})


def test_only_a_recurrent_node_remembers_and_reset_clears_it(env):
    first, second = env.infer_one_step(STATE), env.infer_one_step(STATE)
    assert (first["u"] == second["u"], first["v"] == second["v"]) == (True, False)
    assert env.reset() is None
    assert env.to("cpu").infer_one_step(STATE)["v"] == first["v"]


def test_samples_follow_the_members_distributions(env):
    torch.manual_seed(0)
    draws = env.node_infer("u", {"x": np.tile(STATE["x"], (4000, 1))}, deterministic=False, clip=False)
    members = [member.node_infer("u", STATE) for member in env.env_list]
    distribution = env.node_dist("u", STATE)
    assert members[0] != members[1]
    assert env._env._data_postprocess(distribution.mode, "u") == pytest.approx(members[0])
    assert env.node_infer("u", STATE) == pytest.approx(np.mean(members), abs=1e-6)
    assert (draws.mean(), draws.std()) == pytest.approx((np.mean(members), distribution.std.item()), abs=0.08)


def test_a_policy_gives_its_first_nodes_decision_at_every_call(project):
    policy, states = project.load("policy_train/policy.pkl").to("cpu"), project.arrays["x"][:5]
    together = policy.infer({"x": states}, additional_info={})
    np.testing.assert_allclose([policy.infer({"x": state}) for state in states], together, atol=1e-6)
    assert (policy.target_policy_name, together.shape, len(set(together.ravel()))) == ("u", (5, 1), 5)
    assert (policy.infer({"x": states}, deterministic=False) != together).all()
    assert (policy.infer({"x": states}) == together).all()


def test_a_gpu_that_is_not_there_is_named_and_the_env_still_works(env, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for device in ("cuda", "cuda:1", torch.device("cuda")):
        with pytest.raises(ReviveError, match="finds no GPU"):
            env.to(device)
    assert env.to("cpu").infer_one_step(STATE)["next_x"].shape == (2,)
