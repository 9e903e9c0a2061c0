"""The runs, policies, checkpoints, ONNX files and searches that earlier releases stored work as they did then."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from formats.case_plants import CASES
from formats.make_sample import make_case
from formats.stored import (
    CASE_FOLDERS,
    UNRELEASED,
    actions,
    assert_close,
    assert_same_course,
    expected,
    export,
    find_policy,
    forecast,
    learn,
    metrics,
    rollouts,
    stopped_run,
)
from untrained_policies import Exported

import revive
from revive.cli import main

STORED = {f"{folder.parent.name}-{folder.name}": folder for folder in sorted(CASE_FOLDERS.glob("*/*"))}
STOPS = [(name, stop) for name, folder in STORED.items() for stop in expected(folder)["stops"]]
EXPORTS = [(name, file.stem) for name, folder in STORED.items() for file in sorted(folder.glob("*.onnx"))]


def assert_reproduced(case):
    record = expected(case)
    assert_close(rollouts(case / "run", record["calls"]), record["rollouts"], 1e-4)
    for number, stored in enumerate(record["actions"], start=1):
        assert_close(actions(case / "run", number, record["steps"]), stored, 1e-4)


def assert_ends_as_unbroken(case, stop, run):
    record = expected(case)
    number = record["stops"][stop]["policy"]
    before = metrics(run, number)
    if number:
        find_policy(case / "inputs", run, record["policies"][number - 1], resume=True)
        assert_close(actions(run, number, record["steps"]), record["actions"][number - 1], 1e-3)
    else:
        learn(case / "inputs", run, record["train"])
        assert_close(rollouts(run, record["calls"]), record["rollouts"], 1e-3)
    assert_same_course(before, metrics(run, number), metrics(case / "run", number))


def interface(file):
    session = onnxruntime.InferenceSession(file)
    tensors = [
        [(each.name, each.type, [size if isinstance(size, int) else None for size in each.shape]) for each in side]
        for side in (session.get_inputs(), session.get_outputs())
    ]
    return tensors, {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


def inputs_at(steps, at):
    given = steps[at] | {f"forecast_{name}": cells for name, cells in forecast(steps, at).items()}
    return {name: np.float32(cells) for name, cells in given.items()}


def play(file, steps):
    """Each output, [T, B, W]. The memory starts as zeros and is fed back."""
    session, answers = onnxruntime.InferenceSession(file), []
    inputs, names = session.get_inputs(), [each.name for each in session.get_outputs()]
    memory = np.zeros((len(steps[0]["x"]), inputs[-1].shape[1]))
    for at in range(len(steps)):
        values = inputs_at(steps, at) | {"memory": memory}
        answer = session.run(None, {each.name: np.float32(values[each.name]) for each in inputs})
        answers.append(dict(zip(names, answer, strict=True)))
        memory = answers[-1].pop("next_memory", None)
    return {name: np.stack([answer[name] for answer in answers]) for name in answers[0]}


def test_this_release_has_every_case():
    folders = [*(CASE_FOLDERS / revive.__version__).iterdir(), *UNRELEASED.glob("*")]
    assert sorted(folder.name for folder in folders) == sorted(CASES)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_and_its_policies_give_their_stored_outputs(name):
    assert_reproduced(STORED[name])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stop"), STOPS)
def test_a_stored_checkpoint_ends_as_the_unbroken_run_did(name, stop, tmp_path):
    assert_ends_as_unbroken(STORED[name], stop, stopped_run(STORED[name], stop, tmp_path / "run"))


@pytest.mark.parametrize(("name", "what"), EXPORTS)
def test_a_stored_onnx_file_agrees_with_python(name, what):
    run, steps = STORED[name] / "run", expected(STORED[name])["steps"]
    found = play(STORED[name] / f"{what}.onnx", steps)
    if what == "policy":
        assert_close(found, actions(run, 1, steps), 1e-4)
    else:
        given = {key: np.array(steps[0][key])[:, None] for key in ("u", "w")}
        first = revive.load(run).rollout({"x": steps[0]["x"]}, given)
        assert_close({key: cells[0] for key, cells in found.items()}, {key: first[key][:, 0] for key in found}, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "what"), EXPORTS)
def test_a_fresh_export_can_replace_the_stored_one(name, what, tmp_path):
    stored, fresh, steps = STORED[name] / f"{what}.onnx", tmp_path / "fresh.onnx", expected(STORED[name])["steps"]
    export(STORED[name] / "run", what, fresh)
    (tensors, notes), (stored_tensors, stored_notes) = interface(fresh), interface(stored)
    assert tensors == stored_tensors
    lasting = stored_notes.keys() - {"revive_version", "test_vectors"}
    assert {key: notes.get(key) for key in lasting} == {key: stored_notes[key] for key in lasting}
    assert_close(play(fresh, steps), play(stored, steps), 1e-4)
    assert not [node.op_type for node in onnx.load(fresh).graph.node if re.search("Sequence|If|Loop", node.op_type)]
    file, fed_nan = Exported(fresh), {name: np.full_like(cells, np.nan) for name, cells in inputs_at(steps, 1).items()}
    for values in (inputs_at(steps, 0), fed_nan, inputs_at(steps, 2)):
        outputs = file.step(**{name: values[name] for name in notes["inputs"]})
    assert all(np.isfinite(cells).all() for cells in outputs.values())


@pytest.mark.parametrize("name", [name for name, folder in STORED.items() if (folder / "search").exists()])
def test_a_stored_search_goes_on_to_train_its_best_trial(name, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("all trials have ended, so Ray is not needed"))
    inputs, record = STORED[name] / "inputs", expected(STORED[name])
    folder = shutil.copytree(STORED[name] / "search", tmp_path / "search")
    words = ["search", inputs / "task.yaml", "--data", inputs / "logs.npz", "--space", inputs / "space.yaml"]
    words += ["--trials", record["search"]["trials"], "--seed", record["train"]["seed"], "--out", folder]
    assert main([*map(str, words), "--device", "cpu", "--resume"]) == 0
    steps = [line["step"] for line in metrics(folder / "best") if line["phase"] == "cloning"]
    assert steps[-1] == record["search"]["best_cloning_steps"]


def test_a_new_case_can_be_made(tmp_path):
    case = make_case(CASES["plain"], tmp_path / "case")
    assert_reproduced(case)
    assert_ends_as_unbroken(case, "free_run", stopped_run(case, "free_run", tmp_path / "run"))
