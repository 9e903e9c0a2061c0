"""The benchmark's two sides do the same work, and its script runs. Nothing here is timed."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from plants import LOGS
from torch.utils.flop_counter import FlopCounterMode

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def speed():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
        yield __import__("speed")
    sys.modules.pop("speed")


@pytest.fixture
def folder(tmp_path, speed, monkeypatch):
    """Short rounds on both sides: windows of 4 steps, and 2 cloning steps."""
    monkeypatch.setattr(speed.textbook, "STEPS", 4)
    monkeypatch.setattr(speed.textbook, "CLONING_STEPS", 2)
    names = {"state": "x", "external": "e", "action": "u", "next_state": "next_x"}
    np.savez(tmp_path / "train.npz", index=LOGS["index"], **{name: LOGS[ours] for name, ours in names.items()})
    graph = {"action": ["state", "external"], "next_state": ["state", "external", "action"]}
    columns = [{name: {"dim": name, "type": "continuous"}} for name in graph["next_state"]]
    (tmp_path / "task.yaml").write_text(yaml.safe_dump({"metadata": {"graph": graph, "columns": columns}}))
    return tmp_path


SHORT = ["adversarial.horizon=4", "adversarial.cloning_steps=2"]


def test_the_textbook_settings_have_the_loops_sizes(speed):
    settings = speed.read_settings(speed.Settings(), speed.TEXTBOOK)
    assert settings == speed.textbook_settings(1024)
    assert settings.adversarial.horizon == speed.textbook.STEPS
    assert settings.adversarial.cloning_steps == speed.textbook.CLONING_STEPS


def test_both_rounds_multiply_as_much_but_for_one_pass_that_the_textbook_repeats(speed, folder):
    products = []
    for play in (speed.Rounds(folder, speed.textbook_settings(3, SHORT), CPU), speed.textbook_rounds(folder, 3, CPU)):
        with FlopCounterMode(display=False) as counter:
            play()
        products.append(counter.get_total_flops())
    assert products[0] / products[1] == pytest.approx(32 / 34, abs=0.005)  # in passes of one residual network


@pytest.mark.slow
def test_the_script_prints_its_table(speed, folder, capsys):
    speed.main([str(folder), "--batch=2", "--rounds=1", "--device=cpu", *(f"--set={change}" for change in SHORT)])
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(":")[0] for line in lines[1:4]] == ["revive", "textbook", "ratio"]
    assert "gradients: 9 calls" in lines[4]  # a matcher, two passes of generator and value, two nodes cloned twice


@pytest.mark.parametrize(("flags", "precision"), [([], "highest"), (["--same-products"], "medium")])
def test_the_textbook_loop_gets_our_products_only_if_asked(speed, folder, flags, precision, monkeypatch):
    seen = {}
    for check in ("_gains", "_stays_exact"):
        monkeypatch.setattr(f"revive.training.products.{check}", lambda: True)
    monkeypatch.setattr(
        speed, "report", lambda name, *_: seen.update({name: torch.get_float32_matmul_precision()}) or 1
    )
    monkeypatch.setattr(speed, "report_exchanges", lambda *_: None)
    speed.main([str(folder), "--device=cpu", *flags])
    assert seen["textbook"] == precision


def test_the_textbook_loop_gives_a_simulator_to_score(speed, folder):
    simulate = speed.textbook.fit(speed.Log.read(folder), rounds=1, batch=2)
    action = np.full((3, 5, 1), 0.25)
    replayed, sampled = (simulate(np.zeros((3, 1)), 0 * action, forced) for forced in (action, None))
    np.testing.assert_allclose(replayed["action"], action, atol=1e-6)
    assert sampled["next_state"].shape == (3, 5, 1)
    assert sampled["action"].std() > 0
