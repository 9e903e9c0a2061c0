import json
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from control_plants import QUICK, SIMULATOR, copied, optimize

import revive
from revive.errors import ReviveError
from revive.pipelines.export import export
from revive.pipelines.simulate import simulate
from revive.store.recorder import FolderRecorder

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def oven(tmp_path_factory):
    """The tuning example's names, its run, and the share of the miss that it left on the true oven."""
    example, run = runpy.run_path(str(EXAMPLES / "tuned_pid" / "train.py")), tmp_path_factory.mktemp("oven")
    return example, run, example["main"](run, SIMULATOR, QUICK)


@pytest.mark.slow
def test_stable_baselines_learns_a_controller_that_works_on_the_true_tank(tmp_path):
    pytest.importorskip("stable_baselines3")
    assert runpy.run_path(str(EXAMPLES / "stable_baselines" / "train.py"))["main"](tmp_path, SIMULATOR, 1500) < 0.7


@pytest.mark.slow
def test_the_day_ahead_page_runs_as_written_and_avoids_the_dear_hours(tmp_path, monkeypatch, revive_command):
    monkeypatch.chdir(shutil.copytree(EXAMPLES / "day_ahead", tmp_path / "day_ahead"))
    quick = {
        "train": ["--config", EXAMPLES.parent / "configs" / "quick.yaml"],
        "optimize": ["--set", "imitation.steps=50", "verdict.horizon=24", "mpc.simulated_every=12", "distances=[]"],
    }
    page = (EXAMPLES.parent / "docs" / "planning.md").read_text(encoding="utf-8")
    for line in page.split("```sh\n")[1].split("```")[0].splitlines()[1:]:
        program, first, *words = shlex.split(line, comments=True)
        if program == "python":
            schedule = runpy.run_path(first)["main"](Path())
        else:
            status, printed = revive_command(first, *words, *quick.get(first, []))
            assert status == 0, printed
    assert len(schedule) == 25
    assert schedule["heater"][schedule["price"] > 0.25].mean() < 0.3 * schedule["heater"].mean()
    assert schedule["next_room"][3:24].between(19.5, 23.5).all()


def test_tuned_gains_are_better_on_the_true_oven_and_get_the_same_verdict(oven):
    _, run, left = oven
    verdict, controller = json.loads((run / "policies/1/verdict.json").read_text()), revive.load_policy(run)
    assert left < 0.6
    assert verdict["conclusive"]
    assert verdict["old"]["returns"]["mean"] == pytest.approx(verdict["logged"]["mean"], rel=0.1)
    kp, ki = controller.parameters["gains"]
    assert f"kp = {kp:.5g}" in verdict["sentences"][-1]
    assert controller.infer({"oven": [99], "setpoint": [100], "integral": [2]}) == pytest.approx([40 + kp + 2 * ki])


def test_tuned_gains_can_be_replayed_but_not_exported(oven, tmp_path):
    example, run, _ = oven
    logs = example["true_oven"]([0.8, 0.02])
    simulate(run, logs, tmp_path, steps=1, policy=True)
    header, first, _ = (line.split(",") for line in (tmp_path / "what_if.csv").read_text().splitlines())
    expected = revive.load_policy(run).infer({name: logs[name][0] for name in ("oven", "setpoint", "integral")})
    assert float(first[header.index("power")]) == pytest.approx(expected[0], abs=1e-2)
    with pytest.raises(ReviveError, match="no network to export"):
        export(run, tmp_path / "policy.onnx")


def test_a_tuned_controller_can_be_guarded_also_against_its_own_faults(oven, monkeypatch):
    run, values = oven[1], {"oven": [99], "setpoint": [100], "integral": [2], "existing_heater": [55]}
    bare, guarded = revive.load_policy(run), revive.load_policy(run, guard=run / "policies/1/guard.yaml")
    assert guarded.infer(values) == pytest.approx(bare.infer(values))
    assert np.array_equal(guarded.parameters["gains"], bare.parameters["gains"])

    def fail(*_):
        raise ReviveError("the controller's code failed")

    for fault in (fail, lambda *_: np.array([np.nan])):
        monkeypatch.setattr(type(bare), "infer", fault)
        assert (guarded.infer(values), guarded.status) == (55, 2)


def test_interrupted_tuning_resumes_exactly(oven, tmp_path, monkeypatch):
    run, show = copied(oven[1], tmp_path), FolderRecorder.progress
    monkeypatch.setattr(FolderRecorder, "progress", lambda _, phase, step, steps: 1 / (11 - step))
    with pytest.raises(ZeroDivisionError):
        optimize(run, score=oven[0]["reward"])
    monkeypatch.setattr(FolderRecorder, "progress", show)
    optimize(run, score=oven[0]["reward"], resume=True)
    losses = [json.loads((run / f"policies/{n}/metrics.jsonl").read_text().splitlines()[-1])["loss"] for n in (1, 2)]
    assert losses[0] == losses[1]
    assert np.array_equal(*(revive.load_policy(run, n).parameters["gains"] for n in (1, 2)))


def test_the_settings_of_tuning_have_an_effect(oven, tmp_path):
    run = copied(oven[1], tmp_path)
    for batch in (2, 6):
        optimize(run, {"tuning.trials": 1, "tuning.batch": batch}, oven[0]["reward"])
    few, more = (json.loads((run / f"policies/{n}/metrics.jsonl").read_text().splitlines()[-1]) for n in (2, 3))
    assert few["step"] == more["step"] == 1
    assert few["loss"] != more["loss"]
