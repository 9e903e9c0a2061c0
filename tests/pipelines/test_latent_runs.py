"""One run whose contests chose latent states, and all that a user can do with it."""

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
import yaml
from latent_plants import LATENT, lagging
from run_plants import TINY, metrics, weights

import revive
from revive.store.recorder import FolderRecorder

DELAY, NOISE, ROWS = 8, 0.1, 800
GRAPH = {"u": ["x"], "y": ["w"], "next_x": ["x", "u"], "next_z": ["z"]}
SEARCH = {"imitation.steps": 2, "verdict": {"horizon": 12, "rollouts": 8}, "sac.updates": 2, "ppo.minibatches": 1}


def record(seed):
    """`x` follows `u` after a dead time, `y` follows `w`, and `z` swings by itself. Every sensor is noisy."""
    rng = np.random.default_rng(seed)
    u, w = rng.normal(size=(2, ROWS, 1))
    exact = {"x": 2 * lagging(u, DELAY + 1), "y": 2 * lagging(w), "z": np.sin(0.3 * np.arange(ROWS))[:, None]}
    read = {name: cells + NOISE * rng.normal(size=cells.shape) for name, cells in exact.items()}
    return read | {"u": u, "w": w, "index": [ROWS]}


def reward(data):
    return -(data["next_x"] - 1).square()


def train(folder, out, **arguments):
    return revive.train(folder / "task.yaml", record(0), out, config=TINY, overrides=LATENT, device="cpu", **arguments)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The run, what `train` printed, and copies of the folder from the middle of each phase and from before all."""
    folder, stops, log = tmp_path_factory.mktemp("latent"), {}, FolderRecorder.log
    columns = [{name: {"dim": name, "type": "continuous"}} for name in "xyzuw"]
    (folder / "task.yaml").write_text(yaml.safe_dump({"metadata": {"graph": GRAPH, "columns": columns}}))
    np.savez(folder / "new.npz", **record(1))

    def copy_and_log(recorder, line):
        stop = line["phase"] if stops else "start"
        if stop not in stops and (line["step"] >= 4 or not stops):
            stops[stop] = shutil.copytree(folder / "run", folder / stop)
        log(recorder, line)

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as printed:
        patch.setenv("COLUMNS", "160")
        patch.setattr(FolderRecorder, "log", copy_and_log)
        run = train(folder, folder / "run")
    return SimpleNamespace(folder=folder, run=run, new=folder / "new.npz", stops=stops, printed=printed.getvalue())


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.run, tmp_path / "run")


def errors(run):
    columns = revive.evaluate(run, record(1), horizon=40)["free_run"]["columns"]
    return [columns[name]["best"]["rmse"] for name in "xyz"]


def test_a_transition_a_measurement_and_a_node_without_inputs_get_latent_states(run):
    nodes = json.loads((run / "run.json").read_text())["structure"]["nodes"]
    assert {name for name, node in nodes.items() if node["kind"] == "state_space"} == {"y", "next_x", "next_z"}
    assert [nodes[name]["delays"] for name in ("y", "next_x", "next_z")] == [[0], [DELAY], []]


def test_train_prints_each_nodes_comparison_and_marks_what_it_chose(trained):
    tables = dict(re.findall(r"Models for (\w+): held-out runs(.*?)The simplest within", trained.printed, re.DOTALL))
    assert tables.keys() >= {"y", "next_x", "next_z"}
    assert all(table.count("±") > 1 for table in tables.values()), "one candidate is no comparison"
    (chosen,) = (line for line in tables["next_x"].splitlines() if "chosen" in line)
    assert re.search(rf"1 latent state, linear, dead time of {DELAY} rows.*1\.\d\d ± 0\.\d\d", chosen)
    assert all(form in tables["next_x"] for form in ("least squares, no memory", "least squares, 2 lags", "mlp 1x8"))


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["start", "cloning", "adversarial"])
def test_it_resumes_exactly_and_fits_nothing_again(trained, stop, monkeypatch, no_summary):
    monkeypatch.setattr("revive.model.state_space.system.System.run", lambda *_: pytest.fail("the run has its fit"))
    assert (trained.stops[stop] / "checkpoint.safetensors").exists() == (stop != "start")
    resumed = train(trained.folder, trained.stops[stop], resume=True, quiet=True)
    assert weights(resumed) == weights(trained.run)
    assert metrics(resumed) == metrics(trained.run)


def test_on_new_logs_little_but_the_sensors_noise_is_left(run):
    assert max(errors(run)) < 1.5 * NOISE


def test_the_report_covers_it(trained, run, command):
    assert command(["report", str(run), "--data", str(trained.new), "--windows", "8"])[0] == 0
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "u up by" in page
    assert f"<b>next_x</b>: 1 latent state, linear, dead time of {DELAY} rows" in page
    assert not re.search(r">\s*nan\b", page)


def test_a_held_action_shows_only_after_the_dead_time(trained, run, tmp_path, command):
    def simulated(value):
        out = tmp_path / f"held at {value}"
        words = ["simulate", run, "--data", trained.new, "--from", 100, "--steps", 30, "--hold", f"u={value}"]
        assert command([*map(str, words), "--out", str(out)])[0] == 0
        (table,) = out.glob("*.csv")
        return np.array([float(row["x"]) for row in csv.DictReader(table.read_text().splitlines())])

    assert simulated(1) - simulated(0) == pytest.approx(2 * lagging(np.ones(31), DELAY + 1), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["gradient", "ppo", "sac"])
def test_every_policy_search_runs_on_it(run, optimiser):
    config = SEARCH | {"optimiser": optimiser, optimiser: {"steps": 3, "batch": 8, "horizon": 12}}
    revive.optimize(run, reward, config=config, quiet=True)
    lines = [line for line in metrics(run / "policies" / "1") if line["phase"] == optimiser and line["step"]]
    assert all(line["gradient_norm"] > 0 and not line["skipped"] for line in lines)
    assert lines[-1]["step"] == 3
    assert np.isfinite(revive.load_policy(run).infer({"x": [0.5]})).all()


def test_in_gymnasium_it_settles_where_the_plant_would_also_after_a_restart(run):
    env = revive.make_env(run, lambda data: data["next_x"], horizon=50, num_envs=8)
    env.reset(seed=0)
    for action in (0.5, -0.5):
        steps = [env.step(np.full((8, 1), action, np.float32)) for _ in range(50)]
        assert steps[-1][3].all()
        assert np.mean([step[1] for step in steps[-6:]]) == pytest.approx(2 * action, abs=0.12)
        env.step(np.zeros((8, 1), np.float32))  # the step after an episode's end restarts it


@pytest.mark.slow
def test_the_exported_file_follows_a_long_rollout(run, tmp_path, command):
    assert command(["export", str(run), "--what", "simulator", "--out", str(tmp_path / "plant.onnx")])[0] == 0
    session, logs = onnxruntime.InferenceSession(tmp_path / "plant.onnx"), record(1)
    start, given = {name: logs[name][:1] for name in "xz"}, {name: logs[name][None, :100] for name in "uw"}
    state, found = start | {"memory": np.zeros((1, session.get_inputs()[-1].shape[1]))}, []
    for step in range(100):
        inputs = state | {name: cells[:, step] for name, cells in given.items()}
        y, *after = session.run(
            ["y", "next_x", "next_z", "next_memory"], {name: np.float32(cells) for name, cells in inputs.items()}
        )
        state = dict(zip(state, after, strict=True))
        found.append(np.hstack([y, *after[:2]]))
    expected = revive.load(run).rollout(start, given)
    assert np.vstack(found) == pytest.approx(np.hstack([expected[name][0] for name in list(GRAPH)[1:]]), abs=2e-3)


@pytest.mark.slow
def test_a_lab_value_in_every_tenth_row_starts_a_rollout_from_any_row_and_exports(tmp_path, command):
    logs, task = record(0), tmp_path / "task.yaml"
    lab = np.where(np.arange(ROWS)[:, None] % 10, np.nan, exact := 2 * lagging(logs["w"], 1))
    columns = [{name: {"dim": name, "type": "continuous"}} for name in "xw"]
    task.write_text(yaml.safe_dump({"metadata": {"graph": {"next_x": ["x", "w"]}, "columns": columns}}))
    logs = {"x": lab, "w": logs["w"], "index": [ROWS]}
    run = revive.train(task, logs, tmp_path / "run", config=TINY, overrides=LATENT, device="cpu")
    history = {name: logs[name][None, :107] for name in "xw"}
    found = revive.load(run).rollout({"x": lab[107:108]}, {"w": logs["w"][None, 107:112]}, history=history)
    assert found["next_x"][0] == pytest.approx(exact[108:113], abs=0.02)
    assert command(["export", str(run), "--what", "simulator", "--out", str(tmp_path / "plant.onnx")])[0] == 0
    session, stepped = onnxruntime.InferenceSession(tmp_path / "plant.onnx"), []
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    for row in range(5, 112):
        after, memory = session.run(
            None, {name: np.float32(logs[name][row, None]) for name in "xw"} | {"memory": memory}
        )
        stepped.append(after)
    assert np.vstack(stepped)[-30:] == pytest.approx(exact[83:113], abs=0.02)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("every", "overrides", "warned"),
    [(10, {"model.latent_effort": 0}, True), (10, {}, False), (10, {"model.memory": "none"}, False), (1, {}, False)],
)
def test_train_warns_where_blanks_leave_no_memory_to_try(tmp_path, every, overrides, warned, no_summary):
    logs, task = record(0), tmp_path / "task.yaml"
    columns = [{name: {"dim": name, "type": "continuous"}} for name in "yw"]
    task.write_text(yaml.safe_dump({"metadata": {"graph": {"y": ["w"]}, "columns": columns}}))
    logs = {"y": np.where(np.arange(ROWS)[:, None] % every, np.nan, logs["y"]), "w": logs["w"], "index": [ROWS]}
    run = revive.train(task, logs, tmp_path / "run", config=TINY, overrides=LATENT | overrides, device="cpu")
    told = "could be tried for 'y': lags need rows without blanks, and there are many in 'y'."
    told += " A latent state takes blanks, but none was tried: model.latent_effort is 0." * warned
    assert (told in (run / "train.log").read_text(encoding="utf-8")) == warned


@pytest.mark.slow
def test_a_distilled_run_is_nearly_as_good(run, tmp_path, command):
    small = ["--rows", "2000", "--set", "cloning.steps=4", "cloning.batch=32", "transition.width=4", "policy.width=4"]
    assert command(["distill", str(run), "--out", str(tmp_path / "small"), *small])[0] == 0
    assert errors(tmp_path / "small") == pytest.approx(errors(run), rel=0.25)
