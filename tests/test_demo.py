import contextlib
import io
import json
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

import revive
from revive.cli import main
from revive.demo import greenhouse

pytestmark = pytest.mark.slow

QUICK = ["model.members=2", "cloning.steps=100", "free_run.steps=3", "adversarial.rounds=4"]
QUICK_SEARCH = ["imitation.steps=50", "gradient.steps=20", "gradient.horizon=12", "verdict.horizon=30"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder, whose name a shell or a glob would misread, and what the demo printed."""
    folder, began_in = tmp_path_factory.mktemp("demo") / "my [first] $try", Path.cwd()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["demo", "--out", str(folder), "--set", *QUICK_SEARCH, *QUICK]) == 0
    assert Path.cwd() == began_in
    return folder, printed.getvalue()


def test_the_simulator_follows_unseen_days_far_better_than_nothing_changes(demo):
    folder, _ = demo
    with np.load(folder / "test.npz") as logs:
        days = {
            name: logs[name].reshape(len(logs["index"]), greenhouse.STEPS_A_DAY, -1) for name in set(logs) - {"index"}
        }
    start, given = days["climate"][:, 0], {"heater": days["heater"], "weather": days["weather"]}
    simulated = revive.load(folder / "run").rollout({"climate": start}, given)["next_climate"]
    error, unchanged = (np.abs(guess - days["next_climate"]).mean((0, 1)) for guess in (simulated, start[:, None]))
    assert (error < unchanged / 4).all()


def test_it_prints_commands_that_can_be_typed(demo):
    folder, printed = demo
    cd, train, _, optimize, _ = [shlex.split(line[2:]) for line in printed.splitlines() if line.startswith("$ ")]
    assert optimize[-len(QUICK_SEARCH) - 1 :] == ["--set", *QUICK_SEARCH]
    assert cd == ["cd", str(folder)]
    assert train == [
        *shlex.split("revive train task.yaml --data logs.npz --out run --config settings.yaml --set"),
        *QUICK,
    ]


def test_set_beats_the_settings_file_and_leaves_the_rest_of_it(demo):
    settings = json.loads((demo[0] / "run" / "run.json").read_text())["settings"]
    assert (settings["cloning"]["steps"], settings["adversarial"]["horizon"]) == (100, 24)


def test_the_policy_halves_the_logged_controllers_cost_on_the_true_plant(demo):
    get_reward = runpy.run_path(str(demo[0] / "reward.py"))["get_reward"]

    def cost(controller):
        logs = greenhouse.record(8, 2, controller)
        return -get_reward({name: torch.tensor(array) for name, array in logs.items()}).mean()

    assert cost(revive.load_policy(demo[0] / "run").infer) < cost(None) / 2


def test_it_ends_with_a_report(demo):
    assert "soil" in (demo[0] / "run" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("out", [".", "task.yaml", "task.yaml/below"])
def test_it_overwrites_nothing(tmp_path, capsys, out):
    (tmp_path / "task.yaml").write_text("mine")
    assert main(["demo", "--out", str(tmp_path / out)]) == 1
    assert str(tmp_path / out) in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"task.yaml": "mine"}


@pytest.mark.parametrize("name", ["cloning.steps", "gradient.steps"])
def test_a_mistyped_setting_is_refused_before_anything_is_written(tmp_path, capsys, name):
    assert main(["demo", "--out", str(tmp_path / "demo"), "--set", f"{name[:-1]}=5"]) == 1
    assert f"Did you mean {name!r}?" in capsys.readouterr().err
    assert not (tmp_path / "demo").exists()
