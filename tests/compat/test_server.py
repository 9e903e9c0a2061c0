"""The server's tasks: how they start, stop, fail, and meet what is in the log folder already."""

import json
import pickle
import sys
import threading
import time

import pytest
from cluster import confinement
from compat.projects import BOTH, Project, entries, hurried
from revive.server import ReviveServer

from revive.errors import ReviveError
from revive.evaluation.metrics_log import MetricsLog
from revive.store.policy_folder import PolicyFolder
from revive.store.run_folder import RunFolder

CLONE = "-vm once -pm None --venv_algo bc"


@pytest.fixture
def build(tmp_path, monkeypatch):
    def server_of(project, flags="", **arguments):
        monkeypatch.setattr(sys, "argv", ["train.py", *flags.split()])
        files = {
            "reward_file_path": project.data / "reward.py",
            "revive_config_file_path": project.data / "config.json",
        }
        usual = files | {"log_dir": project.logs.parent, "run_id": "demo", "venv_mode": "once", "policy_mode": "once"}
        return ReviveServer(project.data / "logs.npz", project.data / "task.yaml", **usual | arguments)

    with hurried():
        yield server_of


def states(server):
    getters = server.get_virtualenv_env, server.get_policy_model, server.get_parameter
    return [getter()[1]["task_state"] for getter in getters]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_train_returns_at_once_and_stop_train_leaves_no_thread(tmp_path, build):
    project = Project(tmp_path)
    server = build(project, "--revive_epoch 1000000", unheard_of=1)
    assert states(server) == ["Wait", "Wait", "End"]
    server.train()
    wait_for(lambda: MetricsLog(project.logs / "venv_train/metrics.jsonl").series("adversarial", "held_out"))
    assert (states(server), server.get_virtualenv_env()[0]) == (["Run", "Wait", "End"], None)
    server.stop_train()
    assert states(server) == ["Shutdown", "Shutdown", "End"]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("revive")]
    with RunFolder(project.logs / "venv_train").locked():
        assert (project.logs / "venv_train/checkpoint.safetensors").exists()


def test_a_failed_task_ends_and_no_policy_is_sought_in_an_older_simulator(tmp_path):
    project = Project(tmp_path, rule="def get_reward(data, graph):\n    return 1 / 0\n")
    server = project.train(f"{BOTH} -mrf data/rule.py")
    assert "ZeroDivisionError" in server.get_virtualenv_env()[2]
    assert server.get_policy_model()[::2] == (
        None,
        "Failed: There is no simulator, because its training did not finish.",
    )
    assert "Training the simulator failed: get_reward() in" in project.log


def test_a_missing_or_foreign_env_is_explained(tmp_path):
    project = Project(tmp_path)
    assert "Train one under this --run_id first" in project.train("-vm None -pm once").get_policy_model()[2]
    for content in (b"crevive.computation.inference\nVirtualEnvDev\n.", pickle.dumps([1])[:-2]):
        (project.logs / "env.pkl").write_bytes(content)
        assert "REVIVE itself wrote it" in project.train("-vm None -pm once").get_policy_model()[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"venv_mode": "onse"}, "Did you mean 'once'"),
        ({"tuning_mode": "max"}, "Give -pm None"),
        ({"tuning_mode": "max", "policy_mode": "None"}, "`tunable` in the YAML"),
        ({"target_policy_name": "next_x"}, "not a variable that a controller can set"),
    ],
)
def test_a_mistake_is_raised_before_anything_is_written(tmp_path, build, arguments, message):
    with pytest.raises(ReviveError, match=message):
        build(Project(tmp_path), **arguments)
    assert not (tmp_path / "logs").exists()


def test_the_same_command_keeps_its_run_and_another_sets_it_aside(tmp_path, build):
    project = Project(tmp_path)
    project.train(f"{CLONE} -gs 3")
    first = (project.logs / "env.pkl").read_bytes()
    project.train(f"{CLONE} -gs 3")
    assert not list(project.logs.glob("former-*"))
    project.train(f"{CLONE} -gs 4")
    assert (project.logs / "former-1/env.pkl").read_bytes() == first != (project.logs / "env.pkl").read_bytes()
    assert RunFolder(project.logs / "venv_train").read_record().seed == 4

    earlier = project.logs / "former-1/env.pkl"
    server = build(project, "--bc_epoch 0 --revive_epoch 0", run_id="next", env_save_path=earlier)
    server.train(env_save_path=project.logs / "env.pkl")
    wait_for(lambda: states(server) == ["End"] * 3)
    weights = pickle.loads(first).simulator.state_dict()
    assert all(
        tensor.equal(weights[key]) for key, tensor in server.get_virtualenv_env()[0].simulator.state_dict().items()
    )
    assert RunFolder(tmp_path / "logs/next/policy_train/run").read_record().seed == 4
    assert server.get_policy_model()[2] == "Finished."


@pytest.mark.slow
def test_tune_mode_searches_with_ray_and_keeps_the_best_of_each_task(tmp_path, monkeypatch):
    rates = [{"name": "g_lr", "default": 1e-4, "search_mode": "continuous", "search_values": [1e-3, 1e-1]}]
    config = {
        "base_config": entries(venv_algo="bc"),
        "venv_algo_config": {"bc": rates},
        "policy_algo_config": {"ppo": rates},
    }
    project = Project(tmp_path, config=config)
    (tmp_path / "command.json").write_text(json.dumps(project.command("-tvt 2 -tpt 3 --ppo_epoch 3 -vgpw 0.25")))
    monkeypatch.setattr(confinement, "__file__", __file__)  # it looks for its scripts beside itself
    confinement.run_confined("tune_script.py", tmp_path)
    project.assert_agrees(policy_run="venv_train")

    trials = json.loads((project.logs / "venv_tune/search.json").read_text())["trials"]
    best = min((trial for trial in trials if trial["status"] == "finished"), key=lambda trial: trial["score"])
    assert len(trials) == 2
    assert RunFolder(project.logs / "venv_train").read_record().settings.cloning.lr == best["settings"]["cloning.lr"]

    def outcome(path):
        cost = min(MetricsLog(path / "metrics.jsonl").series("ppo", "held_out").values())
        return cost, PolicyFolder(path).read_record().settings.ppo.lr

    tried = [outcome(path) for path in project.logs.glob("policy_tune/*")]
    (kept,) = map(outcome, project.logs.glob("venv_train/policies/*"))
    assert (len({rate for _, rate in tried}), kept in tried, kept[0]) == (3, True, min(tried)[0])
