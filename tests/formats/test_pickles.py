"""Pickles that earlier releases stored still open, with the same outputs."""

import json

import pytest
from formats.make_pickles import PICKLES, make_pickles, outputs


def assert_reproduced(folder):
    expected = json.loads((folder / "expected.json").read_text())
    found = outputs(folder, expected["steps"])
    assert found.keys() == expected["outputs"].keys() == {"u", "bill", "next_x", "policy"}
    for name, values in found.items():
        assert values == pytest.approx(expected["outputs"][name], abs=1e-4), name


@pytest.mark.parametrize("folder", sorted(PICKLES.glob("*")), ids=lambda folder: folder.name)
def test_stored_pickles_give_their_stored_outputs(folder):
    assert_reproduced(folder)


def test_new_pickles_can_be_made(tmp_path):
    assert_reproduced(make_pickles(tmp_path / "sample"))
