import random
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import torch
from data_plants import warnings_logged
from run_plants import Plant, edit, metrics, record, rollout, weights
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

import revive
from revive import ReviveError
from revive.store.run_folder import RunFolder
from revive.store.sample import read_sample

FAILING_LOSS = """
CALLS = []

def fit(kwargs):
    CALLS.append(1)
    return (kwargs["node_dist"].mode - 1).square().mean() * (1 if len(CALLS) < 30 else float("nan"))
"""


def test_the_command_shows_the_graph_the_errors_and_the_folder(plain, tmp_path, command):
    status, printed = command(plain[0].command(tmp_path / "run"))
    assert status == 0
    assert printed.index("next_x") < printed.index("cloning") < printed.index("nothing changes")
    assert printed.rstrip().endswith(f"revive evaluate {tmp_path / 'run'} --data FILE")
    assert (tmp_path / "run" / "free_run.png").read_bytes().startswith(b"\x89PNG")
    assert "adversarial step 6: held-out score" in (tmp_path / "run" / "train.log").read_text()
    assert (weights(tmp_path / "run"), metrics(tmp_path / "run")) == (weights(plain[1]), metrics(plain[1]))


def test_each_phase_logs_its_first_and_last_step(plain):
    logged = {(line["phase"], line["step"]) for line in metrics(plain[1])}
    assert logged >= {("cloning", 1), ("cloning", 6), ("adversarial", 1), ("adversarial", 6)}


def test_tensorboard_events_have_valid_checksums_and_the_metrics(plain):
    (path,) = (plain[1] / "tensorboard").glob("events.out.tfevents.*")
    events = []
    with path.open("rb") as file:
        while header := file.read(8):
            assert file.read(4) == struct.pack("<I", masked_crc32c(header))
            body = file.read(struct.unpack("<Q", header)[0])
            assert file.read(4) == struct.pack("<I", masked_crc32c(body))
            events.append(Event.FromString(body))
    assert events[0].file_version == "brain.Event:2"
    for event, line in zip(events[1:], metrics(plain[1]), strict=True):
        figures = {value.tag: value.simple_value for value in event.summary.value}
        assert event.step == line["step"]
        assert figures == pytest.approx({f"{line['phase']}/{name}": line[name] for name in line["members"]})


@pytest.mark.slow
@pytest.mark.usefixtures("no_summary")
def test_one_seed_covers_everything_and_leaves_the_callers_generators_alone(tmp_path):
    def draws():
        return random.random(), np.random.rand(), float(torch.rand(()))

    def seed_all(seed):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)

    plant = Plant(tmp_path, user_code=True)
    seed_all(1)
    expected = draws()
    seed_all(1)
    first = plant.train(tmp_path / "first", seed=5)
    assert draws() == expected
    again, other = plant.train(tmp_path / "again", seed=np.int64(5)), plant.train(tmp_path / "other", seed=6)
    assert (weights(first), metrics(first)) == (weights(again), metrics(again))
    assert weights(first) != weights(other)
    assert (read_sample(first / "sample.safetensors")[1] != read_sample(other / "sample.safetensors")[1]).any()


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("losses.py", "    return WEIGHT * error.square().mean()"),
        ("rules.py", "TARGET = torch.rand(())"),
        ("rules.py", '    return -(data["u"] - TARGET).abs()'),
        ("tariff.py", "    return 2 * data['u']"),
    ],
)
def test_an_error_in_user_code_shows_its_frames_and_makes_no_folder(file, line, tmp_path, command):
    plant = Plant(tmp_path, user_code=True)
    edit(tmp_path / file, line, f"{line} + undefined")
    status, printed = command(plant.command(tmp_path / "run"))
    assert status == 1
    assert f'File "{tmp_path / file}", line' in printed
    assert printed.count('File "') == 1, "only the user's frames are shown"
    assert "+ undefined" in printed
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--set", "cloning.step=5"], "Did you mean 'cloning.steps'?"),
        (["--data", "absent.npz"], "absent.npz: there is no such file"),
        (["--rules", "absent.py"], "absent.py: cannot read the file"),
        (["--set", "adversarial.matcher.groups=[{sees: [xx]}]"], "cannot hold 'xx'"),
        (["--workers", "0"], "--workers must be at least 1"),
        (["--workers", "2", "--set", "policy.normalization=bn"], "The node 'u' has `normalization: bn`"),
        (["--workers", "2", "--set", "adversarial.matcher.normalization=bn"], "adversarial.matcher has `norm"),
    ],
)
def test_a_mistake_gives_one_message_and_makes_no_folder(more, message, plain, tmp_path, command, monkeypatch):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray must not start"))
    status, printed = command(plain[0].command(tmp_path / "run", *more))
    assert (status, printed.count("error: "), "Traceback" in printed) == (1, 1, False)
    assert message in printed
    assert not (tmp_path / "run").exists()


def test_logs_in_both_data_and_val_are_refused(plain, tmp_path):
    plant = plain[0]
    for val in (plant.data, shutil.copy(plant.data, tmp_path / "copy.npz")):
        with pytest.raises(ReviveError, match=r"\.npz in --val holds the same rows as .*logs\.npz in --data"):
            plant.train(tmp_path / "run", val=val)


@pytest.mark.usefixtures("no_summary")
def test_validation_logs_are_the_first_members_held_out_rows(plain, tmp_path):
    run = plain[0].train(tmp_path / "run", val=record(1, trajectories=2), overrides=["adversarial.rounds=0"])
    assert (read_sample(run / "sample.safetensors")[1] == 0).tolist() == [False] * 240 + [True] * 60
    assert [file.validation for file in RunFolder(run).read_record().data] == [False, True]
    assert "adversarial" not in {line["phase"] for line in metrics(run)}


@pytest.mark.usefixtures("no_summary")
def test_a_node_whose_array_was_forgotten_is_not_hidden_in_silence(plain, tmp_path):
    data = {name: array for name, array in record().items() if name != "u"}
    with warnings_logged() as warnings:
        plain[0].train(tmp_path / "run", data=data, overrides=["free_run.steps=0", "adversarial.rounds=0"])
    assert any("The data has no 'u'" in warning for warning in warnings)


@pytest.mark.usefixtures("no_summary")
def test_the_audits_warnings_come_first_and_reach_the_log_file(plain, tmp_path):
    data = record()
    data["u"][:] = 1.0
    run = plain[0].train(tmp_path / "run", data=data, overrides=["free_run.steps=0", "adversarial.rounds=0"])
    first = (run / "train.log").read_text().splitlines()[0]
    assert ("WARNING" in first, "u0" in first) == (True, True)


def test_a_loss_that_turns_non_finite_stops_the_run_and_keeps_the_best_model(tmp_path, command):
    plant, run = Plant(tmp_path, user_code=True), tmp_path / "run"
    (tmp_path / "losses.py").write_text(FAILING_LOSS)
    settings = ["cloning.steps=500", "run.patience=4", "model.memory=none"]  # no trial uses up the sound calls
    status, printed = command(plant.command(run, "--set", *settings))
    assert status == 1
    assert "The cloning phase stopped: its loss or gradient was not finite" in printed
    assert metrics(run)[-1]["step"] < 30
    assert metrics(run)[-1]["loss"] is None
    assert np.isfinite(rollout(run)).all()
    edit(tmp_path / "losses.py", "len(CALLS) < 30", "len(CALLS) < 5")
    with pytest.raises(ReviveError, match="not finite"):
        plant.train(tmp_path / "untrained", overrides=settings)
    actions = [revive.load(each).rollout({"x": [[1.0]]}, steps=1)["u"] for each in (run, tmp_path / "untrained")]
    assert actions[0] > actions[1], "what was learned before the fault is kept"


def test_help_imports_neither_torch_nor_ray():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "revive", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "train" in result.stdout) == (0, True)
    assert "revive.cli" in imported
    assert not imported & {"torch", "ray", "pandas", "matplotlib"}


@pytest.mark.usefixtures("no_summary")
@pytest.mark.parametrize("members", [1, 2])
def test_one_member_trains_and_says_what_it_cannot_do(plain, tmp_path, members):
    with warnings_logged() as warnings:
        run = plain[0].train(tmp_path / "run", overrides=[f"model.members={members}"])
    assert any("cannot state its uncertainty" in warning for warning in warnings) == (members == 1)
    assert np.isfinite(revive.load(run).rollout({"x": [[0.0]]}, steps=3)["next_x"]).all()


def test_a_loaded_simulator_in_place_of_its_folder_gets_a_message(plain):
    with pytest.raises(ReviveError, match=r"folder's path.*Environment"):
        revive.evaluate(revive.load(plain[1]), record())
