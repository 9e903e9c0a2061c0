"""Each library fails in its own way when memory runs out. These are their real errors."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from system.commands import COMMANDS

import revive
from revive.cli import main
from revive.memory import out_of_memory_explained

TOO_MUCH = 2**58
EXHAUSTING = {
    "torch": lambda *_, **__: torch.empty(TOO_MUCH),
    "numpy": lambda *_, **__: np.empty(TOO_MUCH),
    "pyarrow": lambda *_, **__: pa.allocate_buffer(TOO_MUCH),
    "python": lambda *_, **__: bytes(TOO_MUCH),
}
READER = "revive.logs.tables.csv_files.CsvReader._read"
STEP = "revive.model.Simulator.step"


@pytest.mark.sweep
@pytest.mark.parametrize("library", EXHAUSTING)
def test_a_training_step_names_the_settings_to_lower(folder, monkeypatch, library):
    monkeypatch.setattr("revive.learn.adversarial.phase.Adversarial.advance", EXHAUSTING[library])
    with pytest.raises(revive.ReviveError, match=r"^The computer ran out of memory\. Lower adversarial\.batch"):
        revive.train("Δ.yaml", "Δ.csv", "new", config="tiny.yaml", quiet=True)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "place", "advice"),
    [
        *((name, READER, "fewer rows") for name in COMMANDS if "Δ.csv" in COMMANDS[name]),
        ("train", "revive.learn.learner.select_structure", "model.most_lags"),
        ("optimize", "revive.control.optimisers.imitation.Imitation.advance", "gradient.batch"),
        ("optimize", "revive.pipelines.optimize.judge", "verdict.rollouts"),
        ("distill", "revive.pipelines.distill.simulated_logs", "--rows"),
        ("simulate", STEP, "--steps"),
        ("evaluate", STEP, "--windows"),
        ("report", STEP, "--windows"),
    ],
)
def test_each_command_gives_advice_that_fits(folder, monkeypatch, capsys, name, place, advice):
    monkeypatch.setattr(place, EXHAUSTING["pyarrow" if place == READER else "torch"])
    assert main(COMMANDS[name].split()) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith("error: The computer ran out of memory.")
    assert advice in message


def test_other_errors_pass():
    with pytest.raises(RuntimeError, match="must match"), out_of_memory_explained():
        torch.ones(2) + torch.ones(3)
