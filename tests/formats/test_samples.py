"""Runs that earlier releases stored still load, with the same outputs."""

import json

import numpy as np
import pytest
from formats.make_sample import SAMPLES, make_sample

import revive


def assert_reproduced(folder):
    expected = json.loads((folder / "expected.json").read_text())
    outputs = revive.load(folder).rollout(**expected["arguments"])
    assert outputs.keys() == expected["outputs"].keys()
    for name, array in outputs.items():
        np.testing.assert_allclose(array, expected["outputs"][name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*")), ids=lambda folder: folder.name)
def test_a_stored_run_gives_its_stored_outputs(folder):
    assert_reproduced(folder)


def test_a_new_sample_can_be_made(tmp_path):
    assert_reproduced(make_sample(tmp_path / "sample"))
