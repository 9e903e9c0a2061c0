"""One task with counters, a frozen node, a custom node, a cut stack and a contextual network, through every command."""

import shutil

import numpy as np
import onnxruntime
import pytest
import yaml
from plants import LOGS, NETWORKS, NUMBER, TINY, record

import revive
from revive.evaluation.overlap import seen_in_training
from revive.pipelines.evaluate import open_replay
from revive.pipelines.export import export
from revive.pipelines.report import report
from revive.store.recorder import FolderRecorder
from revive.store.run_folder import RunFolder

TASK = {
    "graph": {"u": ["x"], "next_x": ["x", "ts_x", "u", "e"], "next_y": ["y", "next_x"]},
    "columns": [{name: {"dim": name, **NUMBER}} for name in "xyue"],
    "custom_nodes": {"next_x": "networks.Noisy"},
    "nodes": {
        "x": {"ts": 3, "ts_length": 1},
        "u": {"step_input": True, "traj_id": True, "backbone": "contextual_gru"},
        "next_x": {"step_input": True},
        "next_y": {"freeze": True},
    },
}


def reward(data):
    return -data["next_x"].square()


def train(folder, out, **options):
    overrides = {"run.checkpoints": 2, "free_run.steps": 1}
    revive.train(folder / "task.yaml", LOGS, out, config=TINY, overrides=overrides, quiet=True, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The user's files have moved since, so only the run's own copies are where it knows them."""
    root = tmp_path_factory.mktemp("features")
    (folder := root / "first").mkdir()
    (folder / "task.yaml").write_text(yaml.safe_dump({"metadata": TASK}))
    (folder / "networks.py").write_text("import torch\n" + NETWORKS)
    train(folder, root / "run")
    shutil.move(folder, root / "files")
    return root / "run"


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights(run, tmp_path, monkeypatch):
    checkpoint = FolderRecorder.checkpoint

    def interrupted(*arguments):
        checkpoint(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(FolderRecorder, "checkpoint", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(run.parent / "files", tmp_path)
    monkeypatch.undo()
    train(run.parent / "files", tmp_path, resume=True)
    assert (tmp_path / "weights.safetensors").read_bytes() == (run / "weights.safetensors").read_bytes()


@pytest.mark.slow
def test_the_exported_simulator_counts_its_own_steps(run, tmp_path):
    assert export(run, tmp_path / "plant.onnx", "simulator") < 1e-3
    inputs = onnxruntime.InferenceSession(tmp_path / "plant.onnx").get_inputs()
    assert [each.name for each in inputs] == ["e", "u", "x", "y", "memory"]


def test_it_is_evaluated_and_reported_on_logs_without_counters(run):
    path, sentences = report(run, record((30, 30), seed=1))
    assert "step_node_" in path.read_text()
    assert sentences


def test_its_training_rows_are_recognised_whatever_their_numbers(run):
    later = {name: array[24:] for name, array in LOGS.items()} | {"index": LOGS["index"][:-1]}
    assert seen_in_training(open_replay(RunFolder(run), later, "cpu")) == ["yes"]


def test_a_policy_counts_its_own_steps_and_reads_no_trajectory_number(run):
    few = {"optimiser": "gradient", "gradient.steps": 2, "imitation.steps": 5, "verdict.horizon": 4}
    revive.optimize(run, reward, nodes="u", overrides=few | {"verdict.rollouts": 16}, quiet=True)
    policy = revive.load_policy(run)
    assert policy.inputs == ("step_node_", "x")
    counted = [policy.infer({"x": [0.0]}).item() for _ in range(3)]
    assert counted == [policy.infer({"x": [0.0], "step_node_": [step]}).item() for step in range(3)]
    assert len(set(counted)) == 3


def test_the_gymnasium_environment_counts_steps(run):
    env = revive.make_env(run, reward, record((30, 30), seed=1), nodes="u")
    first, second = env.reset(seed=0)[0], env.step(np.zeros(1, np.float32))[0]
    assert env.observation_names == ("step_node_", "x")
    assert second[0] - first[0] == pytest.approx(1, abs=1e-4)
