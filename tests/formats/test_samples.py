"""The first stored sample, which has a layout of its own, still opens and resumes. `test_cases.py` has the rest."""

import shutil
from pathlib import Path

import pytest
from formats.stored import assert_close, assert_same_course, expected, find_policy, learn, metrics

import revive

SAMPLE = Path(__file__).parent / "samples" / "0.1.0"


def assert_outputs(run, tolerance, policy=True):
    arguments, stored = expected(SAMPLE)["arguments"], expected(SAMPLE)["outputs"]
    found = revive.load(run).rollout(**arguments["rollout"])
    if policy:
        found["policy"] = revive.load_policy(run).infer(arguments["policy"])
    else:
        del stored["policy"]
    assert_close(found, stored, tolerance)


def test_the_stored_run_and_policy_give_their_stored_outputs():
    assert_outputs(SAMPLE / "run", 1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("stopped", sorted(SAMPLE.glob("stopped/*")), ids=lambda run: run.name)
def test_a_stored_checkpoint_ends_as_the_unbroken_run_did(stopped, tmp_path):
    """No settings are given, so the stored ones count."""
    run, number = shutil.copytree(stopped, tmp_path / "run"), int((stopped / "policies").exists())
    if number:
        find_policy(SAMPLE / "inputs", run, {"nodes": ["level"]}, resume=True)
    else:
        learn(SAMPLE / "inputs", run, {})
    assert_same_course(metrics(stopped, number), metrics(run, number), metrics(SAMPLE / "run", number))
    assert_outputs(run, 1e-3, policy=bool(number))
