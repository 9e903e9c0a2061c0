import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from data_plants import warnings_logged
from run_plants import Plant, contents, edit, record, rollout

import revive
from revive import ReviveError
from revive.logs.logs import Logs, Source
from revive.model.nodes.base import DEEP, SHALLOW
from revive.store import sample
from revive.store.files import FORMAT, read_tensors, write_tensors

pytestmark = pytest.mark.usefixtures("no_summary")


@pytest.fixture
def run(plain, tmp_path):
    return shutil.copytree(plain[1], tmp_path / "run")


def test_a_run_is_never_overwritten(plain, run):
    before = contents(run)
    with pytest.raises(ReviveError, match=r"already holds a run.*--resume"):
        plain[0].train(run)
    assert contents(run) == before


@pytest.mark.parametrize("resume", [False, True])
def test_a_run_that_has_lost_its_record_is_not_taken_for_a_free_folder(plain, run, resume):
    (run / "run.json").unlink()
    with pytest.raises(ReviveError, match="is not empty"):
        plain[0].train(run, resume=resume)


@pytest.mark.parametrize("name", ["notes.txt", "weights.safetensors", ".lock"])
def test_other_files_are_never_overwritten(plain, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ReviveError, match="is not empty"):
        plain[0].train(tmp_path, resume=True)
    with pytest.raises(ReviveError, match="is a file"):
        plain[0].train(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_moved_run_loads_in_a_fresh_process_without_the_users_files(tmp_path):
    plant = Plant(tmp_path / "plant", user_code=True)
    given = set(plant.folder.iterdir())
    trained = plant.train(tmp_path / "run")
    assert set(plant.folder.iterdir()) == given, "nothing is written beside the user's files"
    expected = rollout(trained)
    shutil.rmtree(plant.folder)
    moved = trained.rename(tmp_path / "elsewhere [1]")
    for role in ("losses", "rules"):
        (moved / "code" / role / f"{role}.py").write_text("raise SystemExit('only expert functions are run')")
    script = (
        "import json, sys, revive\n"
        "result = revive.load(sys.argv[1]).rollout({'x': [[0.5], [-1.0]]}, steps=5)\n"
        "print(json.dumps([result['next_x'].tolist(), 'ray' in sys.modules]))"
    )
    printed = subprocess.run([sys.executable, "-c", script, moved], cwd="/", check=True, capture_output=True).stdout
    assert json.loads(printed) == [expected.tolist(), False]
    (moved / "code" / "tariff.py").unlink()
    with pytest.raises(ReviveError, match=r"no file .*tariff\.py"):
        revive.load(moved)


def test_loading_runs_no_code(run, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (run / "code").mkdir()
    (run / "code" / "__init__.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    revive.load(run)
    (run / "weights.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ReviveError, match="damaged"):
        revive.load(run)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors"])
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 200)])
def test_a_missing_or_cut_file_is_an_error_that_names_it(run, name, harm):
    harm(run / name)
    with pytest.raises(ReviveError, match=name):
        revive.load(run)


def test_a_mistyped_folder_is_said_not_to_exist(tmp_path):
    with pytest.raises(ReviveError, match="There is no folder"):
        revive.load(tmp_path / "rnu")


def test_a_missing_part_of_the_record_is_an_error(run):
    whole = (run / "run.json").read_text()
    inner = [("scaling", "x"), ("structure", "observed"), ("structure", "nodes", "u"), ("task", "metadata", "graph")]
    needed = [(key,) for key in json.loads(whole) if key != "origin"]  # earlier releases did not write that
    for *sections, key in [*needed, *inner]:
        part = payload = json.loads(whole)
        for section in sections:
            part = part[section]
        del part[key]
        (run / "run.json").write_text(json.dumps(payload))
        with pytest.raises(ReviveError):
            revive.load(run)


def test_a_missing_tensor_is_an_error(run):
    tensors = read_tensors(run / "weights.safetensors")[0]
    tensors.popitem()
    write_tensors(run / "weights.safetensors", tensors)
    with pytest.raises(ReviveError, match=r"weights\.safetensors .* do not fit the model"):
        revive.load(run)


@pytest.mark.parametrize("name", ["weights", "checkpoint", "sample"])
def test_no_change_to_a_stored_file_goes_unnoticed(run, name):
    path = run / f"{name}.safetensors"
    whole, (tensors, notes) = path.read_bytes(), read_tensors(path)
    places = np.random.default_rng(0).integers(len(whole), size=100)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    tail = len(whole) // 4
    for content in [whole[:-tail] + bytes(tail), whole.replace(b'format\\": 2', b'format\\": 1'), *flipped]:
        assert content != whole
        path.write_bytes(content)
        with pytest.raises(ReviveError, match=name):
            read_tensors(path)
    path.write_bytes(whole)
    assert (read_tensors(path)[0].keys(), read_tensors(path)[1]) == (tensors.keys(), notes)


def test_weights_that_end_in_zeros_are_not_loaded(run):
    path = run / "weights.safetensors"
    path.write_bytes(path.read_bytes()[:-256] + bytes(256))
    with pytest.raises(ReviveError, match="checksum"):
        revive.load(run)


def test_a_changed_default_does_not_reach_a_stored_run(plain, tmp_path, monkeypatch, no_summary):
    run = plain[0].train(tmp_path / "run", overrides={"transition.depth": None, "transition.activation": None})
    arguments = {"x": np.linspace(-2, 2, 5)[:, None]}, None, 5
    before = revive.load(run).rollout(*arguments)["next_x"]
    for defaults in (DEEP, SHALLOW):
        monkeypatch.setitem(defaults, "activation", "tanh")
        monkeypatch.setitem(defaults, "depth", 2)
    np.testing.assert_array_equal(revive.load(run).rollout(*arguments)["next_x"], before)


def test_another_format_is_refused_with_both_versions(run):
    (run / "run.json").write_text('{"format": 99, "unheard of": true}')
    with pytest.raises(ReviveError, match=f"has format 99, and this revive reads up to format {FORMAT}"):
        revive.load(run)


def test_an_unfinished_run_loads_with_a_warning(run):
    edit(run / "run.json", '"finished": true', '"finished": false')
    with warnings_logged() as warnings:
        revive.load(run)
    assert "has not finished" in warnings[0]


def test_tensors_are_stored_without_their_device_or_layout(tmp_path):
    shared = torch.arange(6.0).view(2, 3)
    write_tensors(tmp_path / "t", {"a": shared, "b": shared.T}, {"step": 3})
    tensors, notes = read_tensors(tmp_path / "t")
    assert (tensors["b"].tolist(), notes) == ([[0, 3], [1, 4], [2, 5]], {"step": 3, "format": FORMAT})


def test_small_logs_are_sampled_whole(run):
    logs, folds = sample.read_sample(run / "sample.safetensors")
    np.testing.assert_allclose(logs.values["x"], record()["x"], rtol=1e-6)
    assert logs.ends.tolist() == record()["index"].tolist()
    assert set(folds) == {0, 1}


def test_a_sample_of_large_logs_is_bounded_and_joins_no_rows_that_were_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_CELLS", 20_000)
    rows, ends = np.arange(100_000), np.array([30_500, 100_000])
    logs = Logs({"row": rows[:, None] * 1.0}, ends, np.array([True, False]), (Source("logs", 0, 100_000),))
    sample.write_sample(tmp_path / "sample", logs, (rows >= 30_500).astype(np.int8))
    kept, folds = sample.read_sample(tmp_path / "sample")
    row = kept.values["row"][:, 0]
    assert 10_000 < kept.rows <= 20_000
    assert set(np.flatnonzero(np.diff(row) != 1) + 1) <= set(kept.ends)
    assert (folds == (row >= 30_500)).all()
    assert row[kept.ends[kept.terminal] - 1].tolist() == [30_499]
