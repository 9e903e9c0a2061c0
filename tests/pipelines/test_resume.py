"""Whenever a run is cut off, its folder is whole, and resuming gives the unbroken run."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from run_plants import Plant, contents, edit, metrics, record, rollout, weights

from revive import ReviveError
from revive.store.files import read_tensors
from revive.store.recorder import FolderRecorder

pytestmark = pytest.mark.usefixtures("no_summary")

EVERYTHING = {
    "transition.backbone": "gru",
    "model.history": 2,
    "policy.normalization": "bn",
    "adversarial": {
        "rounds": 9,
        "gate": {"window": 2, "low": 1.3, "high": 1.39},
        "matcher": {"history": 2, "history_every": 2, "tries": 2, "lr": 0.03},
        "cloning_steps": 1,
        "adapt_std": "mean",
    },
}


def assert_whole(run):
    if (run / "run.json").exists():
        assert np.isfinite(rollout(run)).all()
        for path in run.glob("*.safetensors"):
            assert read_tensors(path)[0]
    if (run / "metrics.jsonl").exists():
        metrics(run)


def assert_same(run, unbroken):
    assert weights(run) == weights(unbroken)
    assert metrics(run) == metrics(unbroken)
    assert (run / "run.json").read_text() == (unbroken / "run.json").read_text()
    assert not list(run.rglob("*.partial"))


def place(run):
    path = run / "checkpoint.safetensors"
    notes = read_tensors(path)[1] if path.exists() else {}
    return (run / "run.json").exists(), notes.get("phase"), notes.get("step")


def interrupt(monkeypatch, phase, step):
    log = FolderRecorder.log

    def log_or_interrupt(self, line):
        log(self, line)
        if (line["phase"], line["step"]) == (phase, step):
            monkeypatch.setattr(FolderRecorder, "log", log)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(FolderRecorder, "log", log_or_interrupt)


@pytest.mark.slow
def test_a_folder_frozen_in_the_middle_of_any_write_is_whole_and_resumes_exactly(tmp_path, monkeypatch):
    """A copy made then is what `kill -9` would leave."""
    plant, run, copies, fsync = Plant(tmp_path, user_code=True), tmp_path / "run", [], os.fsync

    def copy_then_sync(descriptor):
        copies.append(shutil.copytree(run, tmp_path / f"copy{len(copies)}"))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_then_sync)
        plant.train(run, overrides=EVERYTHING)
    paused = [line.get("generator0/paused") for line in metrics(run)]
    assert any(paused), "the gate must act"
    assert any(share is not None and share < 1 for share in paused), "the generator must learn"
    for copy in copies:
        assert_whole(copy)
    latest = {place(copy): copy for copy in copies}
    assert {phase for _, phase, step in latest if step} == {"cloning", "free_run", "adversarial"}
    for copy in latest.values():
        assert_same(plant.train(copy, overrides=EVERYTHING, resume=True), run)


def test_ctrl_c_in_every_phase_gives_advice_and_loses_nothing(plain, tmp_path, monkeypatch, command):
    (plant, unbroken), run = plain, tmp_path / "run"
    for phase, step in [("cloning", 4), ("free_run", 0), ("adversarial", 3), ("adversarial", 6)]:
        interrupt(monkeypatch, phase, step)
        status, printed = command(plant.command(run, "--resume"))
        assert (status, "--resume" in printed, "Traceback" in printed) == (130, True, False)
        assert_whole(run)
    assert command(plant.command(run, "--resume"))[0] == 0
    assert_same(run, unbroken)
    seconds = [json.loads(line)["seconds"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert seconds == sorted(seconds)


@pytest.mark.slow
def test_a_full_disk_at_each_write_in_turn_loses_nothing(plain, tmp_path, monkeypatch):
    (plant, unbroken), run, fsync = plain, tmp_path / "run", os.fsync
    for allowed in (0, 1, 2, 0, 1, 5, 6, 7):
        room = iter(range(allowed))

        def sync_while_there_is_room(descriptor, room=room):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync_while_there_is_room)
            with pytest.raises(ReviveError, match=r"No space left.*--resume"):
                plant.train(run, resume=True)
        assert_whole(run)
        assert not list(run.rglob("*.partial"))
    assert_same(plant.train(run, resume=True), unbroken)


def test_a_write_that_the_system_cuts_short_leaves_no_half_line(plain, tmp_path):
    """A limit on the size of files fails a write half way, as a full disk does."""
    (plant, unbroken), run = plain, tmp_path / "run"
    limits, once = resource.getrlimit(resource.RLIMIT_FSIZE), {"run.checkpoints": 1}
    size = (unbroken / "metrics.jsonl").stat().st_size
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size - 300, limits[1]))
        with pytest.raises(ReviveError, match="Could not write"):
            plant.train(run, overrides=once)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert metrics(run) == metrics(unbroken)[:-1]
    assert_same(plant.train(run, resume=True), unbroken)


@pytest.mark.slow
def test_a_second_process_is_refused_until_the_first_is_killed(plain, tmp_path):
    (plant, unbroken), run, waiting = plain, tmp_path / "run", tmp_path / "waiting"
    script = f"""
import pathlib, sys, time
from revive.cli import main
from revive.store.recorder import FolderRecorder

def wait(self, phase, step, steps):
    if (phase, step) == ("adversarial", 3):
        pathlib.Path({str(waiting)!r}).touch()
        time.sleep(600)

FolderRecorder.progress = wait
main(sys.argv[1:])
"""
    with subprocess.Popen([sys.executable, "-c", script, *plant.command(run)], stdout=subprocess.DEVNULL) as first:
        try:
            while not waiting.exists():
                assert first.poll() is None
                time.sleep(0.05)
            before = contents(run)
            with pytest.raises(ReviveError, match="Another process is writing"):
                plant.train(run, resume=True)
            assert {
                name: kept for name, kept in contents(run).items() if "lock" not in name.name
            }.items() <= before.items()
        finally:
            first.kill()
    assert_whole(run)
    assert_same(plant.train(run, resume=True), unbroken)


def test_resuming_a_finished_run_changes_nothing(plain, command):
    plant, run = plain
    before = contents(run)
    status, printed = command(plant.command(run, "--resume"))
    assert (status, "finished already" in printed) == (0, True)
    assert contents(run) == before


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    plant = Plant(tmp_path_factory.mktemp("unfinished"), user_code=True)
    with pytest.MonkeyPatch.context() as patch:
        interrupt(patch, "cloning", 4)
        with pytest.raises(KeyboardInterrupt):
            plant.train(plant.folder / "run")
    return plant.folder / "run"


def one_cell_changed(plant):
    arrays = record()
    arrays["x"][17] += 1e-3
    np.savez(plant.data, **arrays)


CHANGES = {
    "logs.npz is not the logs.npz": one_cell_changed,
    r"began with logs.npz, and now has logs.npz, data\[1\]": lambda plant: {"data": [plant.data, record(1)]},
    "task.yaml has changed at metadata.graph.next_x": lambda plant: edit(
        plant.task, "    - x\n    - u\n", "    - x\n    - cost\n"
    ),
    "tariff.py has changed": lambda plant: edit(plant.folder / "tariff.py", "2 *", "3 *"),
    "losses/losses.py has changed": lambda plant: edit(plant.folder / "losses.py", "square", "abs"),
    "losses/weighting.py has changed": lambda plant: edit(plant.folder / "weighting.py", "2", "3"),
    "rules/rules.py is not given": lambda plant: {"rules": None},
    "cloning.steps was 6 and is now 7": lambda plant: {"overrides": ["cloning.steps=7"]},
    "--seed was 0 and is now 1": lambda plant: {"seed": 1},
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_is_refused_by_name(message, unfinished, tmp_path):
    plant, before = Plant(tmp_path, user_code=True), contents(unfinished)
    changes = CHANGES[message](plant) or {}
    with pytest.raises(ReviveError, match=f"cannot be resumed: .*{message}"):
        plant.train(unfinished, resume=True, **changes)
    assert contents(unfinished) == before


def test_moved_files_lost_metrics_and_other_checkpoints_do_not_change_the_result(unfinished, tmp_path):
    plant, run = Plant(tmp_path, user_code=True), shutil.copytree(unfinished, tmp_path / "moved")
    os.truncate(run / "metrics.jsonl", 50)
    plant.train(run, resume=True, config=None, overrides=["run.checkpoints=1"])
    unbroken = plant.train(tmp_path / "unbroken")
    assert weights(run) == weights(unbroken)
    assert metrics(run) == metrics(unbroken)[3:]


def test_a_damaged_checkpoint_is_an_error_and_not_a_new_start(unfinished, tmp_path):
    plant, run = Plant(tmp_path, user_code=True), shutil.copytree(unfinished, tmp_path / "run")
    os.truncate(run / "checkpoint.safetensors", 100)
    with pytest.raises(ReviveError, match=r"checkpoint\.safetensors is missing or damaged"):
        plant.train(run, resume=True)
    assert metrics(run) == metrics(unfinished)
