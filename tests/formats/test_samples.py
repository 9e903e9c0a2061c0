"""Runs, policies and checkpoints that earlier releases stored still open, whole."""

import json
import shutil

import numpy as np
import pytest
from formats.make_sample import SAMPLES, learn, make_sample, outputs, search

import revive


def assert_reproduced(folder):
    expected = json.loads((folder / "expected.json").read_text())
    found = outputs(folder / "run", expected["arguments"])
    assert found.keys() == expected["outputs"].keys()
    for name, array in found.items():
        np.testing.assert_allclose(array, expected["outputs"][name], rtol=1e-4, atol=1e-4)


def test_this_release_has_a_sample():
    assert (SAMPLES / revive.__version__ / "expected.json").exists()


@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*")), ids=lambda folder: folder.name)
def test_a_stored_run_and_policy_give_their_stored_outputs(folder):
    assert_reproduced(folder)


@pytest.mark.parametrize("stopped", sorted(SAMPLES.glob("*/stopped/*")), ids=lambda run: "-".join(run.parts[-3:]))
def test_a_stored_checkpoint_goes_on_to_the_end(stopped, tmp_path):
    run, sample = shutil.copytree(stopped, tmp_path / "run"), stopped.parents[1]
    go_on, metrics = (search, "policies/1/metrics.jsonl") if (run / "policies").exists() else (learn, "metrics.jsonl")
    go_on(sample / "inputs", run)
    before, after, unbroken = ((each / metrics).read_text().splitlines() for each in (stopped, run, sample / "run"))
    assert len(before) < len(after)
    assert after[: len(before)] == before  # they hold the seconds, which a fresh start would not repeat
    assert [json.loads(after[-1])[key] for key in ("phase", "step")] == [
        json.loads(unbroken[-1])[key] for key in ("phase", "step")
    ]


def test_a_new_sample_can_be_made(tmp_path):
    assert_reproduced(make_sample(tmp_path / "sample"))
