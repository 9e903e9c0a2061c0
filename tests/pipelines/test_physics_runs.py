"""One run with equations and a cloned controller, and all that a user can do with it."""

import contextlib
import csv
import io
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from physics_plants import LAG, QUICK, SPRING
from run_plants import TINY, metrics, weights

import revive
from revive.dataset import Rows
from revive.model import pick_point
from revive.store import RunFolder

PLANT = SPRING.changed(keys=SPRING.keys | {"mass": {"min": 0, "unit": "<i>[red]kg"}})
GRAPH = {"u": ["x"], "next_x": ["x", "u"]}
SEARCH = {"imitation.steps": 2, "verdict": {"horizon": 12, "rollouts": 8}, "sac.updates": 2, "ppo.minibatches": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, logs = tmp_path_factory.mktemp("physics"), PLANT.logs()
    np.savez(folder / "new.npz", **PLANT.logs(seed=1))
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as printed:
        patch.setenv("COLUMNS", "160")
        run = revive.train(PLANT.write(folder, GRAPH), logs, folder / "run", config=TINY, overrides=QUICK, device="cpu")
    return SimpleNamespace(folder=folder, run=run, logs=logs, new=folder / "new.npz", printed=printed.getvalue())


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.run, tmp_path / "run")


def test_train_prints_each_constant_with_its_unit_and_interval(trained):
    value, low, high = map(float, re.search(r"mass +<i>\[red\]kg +(\S+) +(\S+) to (\S+)", trained.printed).groups())
    found = revive.load(trained.run).parameters["mass"]
    assert low < value < high
    assert [value, low, high] == pytest.approx([found[key] for key in ("value", "low", "high")], abs=(high - low) / 20)


def test_the_closing_error_is_of_runs_that_know_their_hidden_state(trained):
    assert float(re.search(r"│ y +│ +(\S+) │ +\S+ │\n└", trained.printed)[1]) < 0.015


def test_the_report_gives_them_too_and_their_units_stay_text(trained, run, command):
    assert command(["report", str(run), "--data", str(trained.new), "--windows", "8"])[0] == 0
    page = (run / "report.html").read_text(encoding="utf-8")
    assert re.search(r"<td>mass</td><td>&lt;i&gt;\[red\]kg</td><td[^>]*>[\d.]+</td><td[^>]*>[\d.]+ to [\d.]+<", page)
    assert not re.search(r">\s*nan\b", page)


def test_on_new_logs_only_the_sensors_noise_is_left_and_the_band_holds_it(trained):
    column = revive.evaluate(trained.run, trained.new, horizon=40)["free_run"]["columns"]["y"]
    assert column["best"]["rmse"] < 0.05
    assert 0.8 < column["coverage"] < 0.98


def test_the_hidden_speed_comes_from_the_history(trained):
    logs, now = trained.logs, np.arange(50, 350, 7)[:, None]
    start, given = {"x": logs["x"][now[:, 0]]}, {"u": logs["u"][now + np.arange(3)]}
    history = {name: logs[name][now + np.arange(-20, 0)] for name in "xu"}
    found = [revive.load(trained.run).rollout(start, given, history=each)["next_x"] for each in (history, None)]
    with_history, without = (np.std(each - logs["next_x"][now + np.arange(3)]) for each in found)
    assert with_history < 0.013 < 0.1 < without


def test_a_what_if_beyond_the_logs_settles_where_the_spring_would(trained, run, tmp_path, command):
    words = [
        "simulate",
        run,
        "--data",
        trained.new,
        "--from",
        100,
        "--steps",
        60,
        "--hold",
        "u=2",
        "--out",
        tmp_path / "a",
    ]
    assert command(list(map(str, words)))[0] == 0
    (table,) = (tmp_path / "a").glob("*.csv")
    assert float([*csv.DictReader(table.read_text().splitlines())][-1]["y"]) == pytest.approx(2 / 0.8, rel=0.01)


def test_gradients_pass_through_the_equations(trained):
    simulator = RunFolder(trained.run).load()
    zeros = {name: torch.zeros(2, 1, 1, 1) for name in ("x", "u", "next_x")}
    state = simulator.begin(Rows.from_gaps(zeros, torch.ones(2, 1, 1, dtype=torch.bool)))

    def last(u):
        return simulator.rollout(state, {"u": u.expand(2, 6, 1, 1)}, 6, pick_point)["next_x"][:, -1].mean()

    u = torch.tensor(0.1, requires_grad=True)
    assert torch.autograd.grad(last(u), u)[0].item() == pytest.approx((last(u + 0.1) - last(u)).item() / 0.1, rel=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["gradient", "ppo", "sac"])
def test_every_policy_search_runs_on_it(run, optimiser):
    config = SEARCH | {"optimiser": optimiser, optimiser: {"steps": 3, "batch": 8, "horizon": 12}}
    revive.optimize(run, lambda data: -(data["next_x"] - 1).square(), config=config, quiet=True)
    lines = [line for line in metrics(run / "policies" / "1") if line["phase"] == optimiser and line["step"]]
    assert all(line["gradient_norm"] > 0 and not line["skipped"] for line in lines)
    assert lines[-1]["step"] == 3


@pytest.mark.slow
def test_the_exported_file_follows_a_long_rollout(trained, run, tmp_path, command):
    assert command(["export", str(run), "--what", "simulator", "--out", str(tmp_path / "plant.onnx")])[0] == 0
    session, logs = onnxruntime.InferenceSession(tmp_path / "plant.onnx"), trained.logs
    x, memory, found = np.float32(logs["x"][:1]), np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32), []
    for u in np.float32(logs["u"][:100, None]):
        x, memory = session.run(None, {"x": x, "u": u, "memory": memory})
        found.append(x)
    expected = revive.load(run).rollout({"x": logs["x"][:1]}, {"u": logs["u"][None, :100]})["next_x"][0]
    assert np.vstack(found) == pytest.approx(expected, abs=1e-3)


def test_a_resumed_run_fits_nothing_again(trained, run, monkeypatch, no_summary):
    monkeypatch.setattr("revive.model.physics.filtering.Run.of", lambda *_: pytest.fail("the run has its fit"))
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"finished": False}))
    revive.train(trained.folder / "task.yaml", trained.logs, run, resume=True, quiet=True)
    assert weights(run) == weights(trained.run)
    assert revive.load(run).parameters == revive.load(trained.run).parameters


def test_distilling_keeps_the_equations(trained, run, tmp_path, command):
    small = ["--rows", "2000", "--set", "cloning.steps=4", "cloning.batch=32", "policy.width=4"]
    assert command(["distill", str(run), "--out", str(tmp_path / "small"), *small])[0] == 0
    assert (
        revive.evaluate(tmp_path / "small", trained.new, horizon=40)["free_run"]["columns"]["y"]["best"]["rmse"] < 0.05
    )


@pytest.mark.slow
def test_with_equations_alone_no_phase_runs_and_what_would_act_through_one_says_so(tmp_path, command):
    task, rules = LAG.write(tmp_path), tmp_path / "rules.py"
    task.write_text(task.read_text() + "  effects: [u raises y]\n")
    rules.write_text('def get_reward(data, graph):\n    return data["next_x"]\n')
    run = revive.train(task, LAG.logs(), tmp_path / "run", overrides=QUICK, rules=rules)
    told = (run / "train.log").read_text(encoding="utf-8")
    assert "“u raises y” is only checked" in told
    assert metrics(run) == []
    assert "no network to distil" in command(["distill", str(run), "--out", str(tmp_path / "small")])[1]
    np.savez(tmp_path / "new.npz", **LAG.logs(seed=1))
    assert command(["report", str(run), "--data", str(tmp_path / "new.npz"), "--windows", "8"])[0] == 0


def test_a_run_from_before_the_section_had_a_meaning_still_opens(plain, tmp_path):
    run = shutil.copytree(plain[1], tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    record["task"]["metadata"]["physics"] = {"next_state": {"rates": "never_stored.rates"}}
    (run / "run.json").write_text(json.dumps(record))
    assert revive.load(run).parameters == {}
