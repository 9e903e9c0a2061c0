import json
import math
import shutil

import numpy as np
import pytest
from data_plants import column, warnings_logged
from evaluation_plants import NOISE, NUMBER, linear_run, record, saved, train

import revive
from revive.cli import main
from revive.errors import ReviveError
from revive.evaluation import replay
from revive.evaluation.tables import cautions


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return linear_run(tmp_path_factory)


@pytest.fixture(scope="module")
def figures(run):
    return revive.evaluate(run, record(1))


def level(figures, kind="free_run"):
    return figures[kind]["columns"]["level"]


def by_step(entry, guess, measure="rmse"):
    return [step[guess][measure] for step in entry["by_horizon"]]


def test_the_promised_keys(figures):
    assert list(figures) == ["format", "period", "files", "free_run", "one_step", "effects"]
    assert figures["files"] == {"data[0]": {"rows": 1200, "seen_in_training": "no"}}
    assert list(figures["free_run"]) == ["horizon", "windows", "samples", "replayed", "columns"]
    assert list(figures["one_step"]) == ["horizon", "windows", "columns"]
    about, free = {"node", "kind", "size", "by_file"}, {"sampled", "linear", "coverage", "clamped", "outside_logs"}
    both = {"cells", "best", "unchanged"}
    assert set(level(figures)) == about | both | free | {"by_horizon"}
    assert set(level(figures)["by_horizon"][0]) == both | free | {"step"}
    assert set(level(figures)["by_file"]["data[0]"]) == both | free
    assert set(level(figures, "one_step")) == about | both | {"accuracy", "perplexity"}
    assert list(level(figures)["best"]) == ["mse", "rmse", "mae", "relative"]
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures


def test_errors_grow_with_the_horizon_as_the_plants_noise_does(figures):
    expected = NOISE * np.sqrt(np.cumsum(0.64 ** np.arange(10)))
    assert by_step(level(figures), "best") == pytest.approx(expected, rel=0.15)
    assert by_step(level(figures), "linear") == pytest.approx(expected, rel=0.15)
    assert by_step(level(figures), "sampled") == pytest.approx(math.sqrt(2) * expected, rel=0.15)
    assert level(figures, "one_step")["best"]["rmse"] == pytest.approx(NOISE, rel=0.1)
    assert figures["one_step"]["columns"]["pump"]["best"]["rmse"] == pytest.approx(3**-0.5, rel=0.1)


def test_the_band_holds_nine_in_ten_unless_the_plant_got_noisier(run, figures):
    assert [step["coverage"] for step in level(figures)["by_horizon"]] == pytest.approx([0.9] * 10, abs=0.05)
    assert level(revive.evaluate(run, record(1, noise=4 * NOISE), windows=100))["coverage"] < 0.5


def test_hand_worked_errors_with_a_gap(run):
    logs = {"x": column(1, 2, np.nan, 5), "u": column(0, 0, 0, 0), "index": np.array([4])}
    entry = level(revive.evaluate(run, logs, 4))
    assert by_step(entry, "unchanged", "mse") == [pytest.approx(1), None, pytest.approx(16), None]
    assert entry["cells"] == 2
    assert entry["size"] == pytest.approx(record()["next_x"].std())
    expected = {"mse": 8.5, "rmse": 8.5**0.5, "mae": 2.5, "relative": 8.5**0.5 / entry["size"]}
    assert entry["unchanged"] == pytest.approx(expected, rel=1e-5)
    # The run goes 0.8, 0.64, 0.512 from its start, whatever the logged states do later.
    assert by_step(entry, "best")[::2] == pytest.approx([2 - 0.8, 5 - 0.512], abs=0.05)


def test_each_file_has_its_own_figures_and_neither_model_learns_from_them(run, tmp_path):
    files = [saved(tmp_path / "same.npz", record(1)), saved(tmp_path / "odd.npz", record(2, trajectories=1, gain=-1))]
    entry = level(revive.evaluate(run, files, windows=20))
    same, odd = entry["by_file"].values()
    assert max(same["best"]["rmse"], same["linear"]["rmse"]) < 0.2
    assert min(odd["best"]["rmse"], odd["linear"]["rmse"]) > 0.6
    assert entry["cells"] == same["cells"] + odd["cells"]
    pooled = sum(each["cells"] * each["best"]["mse"] for each in (same, odd)) / entry["cells"]
    assert entry["best"]["mse"] == pytest.approx(pooled)


def test_the_linear_model_leaves_out_validation_files_which_count_as_seen(tmp_path):
    other = record(1, gain=-1)
    figures = revive.evaluate(train(tmp_path, val=other), other, 1)
    assert level(figures)["linear"]["rmse"] == pytest.approx(2 * 3**-0.5, rel=0.1)
    assert figures["files"]["data[0]"]["seen_in_training"] == "yes"


def test_training_rows_are_recognised_however_they_are_cut(run):
    old, new = record(), record(5)
    cut = {name: old[name][:300] for name in ("x", "u")} | {"index": old["index"][:5]}
    mixed = {name: np.concatenate([old[name][:300], new[name][300:]]) for name in ("x", "u")} | {"index": old["index"]}
    figures = revive.evaluate(run, [old, cut, mixed, new], 1, windows=4)
    assert [file["seen_in_training"] for file in figures["files"].values()] == ["yes", "yes", "partly", "no"]
    assert next(cautions(figures)).startswith("Seen in training: data[0] and data[1].")


def test_no_window_crosses_a_trajectorys_border(run):
    logs = {"x": column(1, 1, 1, 3, 3, 3), "u": column(*[0.2] * 3, *[0.6] * 3), "index": np.array([3, 6])}
    with warnings_logged() as messages:
        figures = revive.evaluate(run, logs, 50)
    assert figures["free_run"]["horizon"] == 3
    assert any("cut from 50 steps to 3" in message for message in messages)
    assert level(figures)["unchanged"]["mse"] == 0


def test_windows_do_not_fall_in_step_with_a_cycle(run):
    wave = column(*np.sin(np.arange(800) * np.pi / 25))
    figures = revive.evaluate(run, {"x": wave, "u": 0 * wave, "index": np.array([800])}, 25, windows=16)
    assert level(figures)["by_horizon"][-1]["unchanged"]["mse"] == pytest.approx(2, rel=0.25)


def test_pieces_change_no_error_and_the_seed_only_the_samples(run, figures, monkeypatch):
    first = revive.evaluate(run, record(1), windows=30)
    assert first["free_run"]["windows"] <= 30 < figures["free_run"]["windows"]
    assert revive.evaluate(run, record(1), windows=30) == first
    monkeypatch.setattr(replay, "_MOST_TRAJECTORIES", 200)
    second = revive.evaluate(run, record(1), windows=30, seed=1)
    assert level(second)["best"] == pytest.approx(level(first)["best"], rel=1e-5)
    assert level(second)["sampled"] != level(first)["sampled"]


def test_runaways_are_reported(run, figures):
    assert (level(figures)["clamped"], list(cautions(figures))) == (0, [])
    for push, phrase in ((2, "left the range"), (100, "ran away")):
        pushed = revive.evaluate(run, record(1, 2, act=lambda x, rng, push=push: push), windows=4)
        assert level(pushed)["outside_logs"] > 0.5
        assert (level(pushed)["clamped"] > 0) == (push == 100)
        assert phrase in next(cautions(pushed))


def test_a_declared_effect_that_fails_is_reported(run, figures, tmp_path):
    assert figures["effects"] == {"pump raises level": {"logged": 0, "anywhere": 0}}
    saved_task = shutil.copytree(run, tmp_path / "run") / "run.json"  # training would have enforced it
    saved_task.write_text(saved_task.read_text().replace("pump raises", "pump lowers"))
    wrong = revive.evaluate(saved_task.parent, record(1), 1, windows=4)
    assert wrong["effects"] == {"pump lowers level": {"logged": 1, "anywhere": 1}}


def test_accuracy_and_perplexity_of_a_certain_and_a_random_column(tmp_path):
    def logs(seed):
        rng = np.random.default_rng(seed)
        x = rng.choice([-1.0, 1.0], (600, 1))
        return {"x": x, "y": np.hstack([x, rng.choice([1, 5, 7], (600, 1))])}

    columns = {
        "x": {"dim": "x", **NUMBER},
        "sign": {"dim": "y", "type": "discrete", "min": -1, "max": 1, "num": 2},
        "die": {"dim": "y", "type": "category", "values": [1, 5, 7]},
    }
    figures = revive.evaluate(train(tmp_path, logs(0), {"y": ["x"]}, columns), logs(1))
    sign, die = figures["one_step"]["columns"].values()
    assert (sign["accuracy"], sign["perplexity"]) == pytest.approx((1, 1), abs=0.02)
    assert (die["accuracy"], die["perplexity"]) == pytest.approx((1 / 3, 3), abs=0.06)
    assert die["best"]["mae"] == pytest.approx(1 - die["accuracy"])
    assert figures["free_run"]["columns"]["die"]["coverage"] is None


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("graph", "sections", "replayed", "scored"),
    [
        ({"next_x": ["x", "u"]}, {}, ["u"], ["level"]),
        ({"u": ["x"], "delta_x": ["x", "u"], "next_x": ["x", "delta_x"]}, {}, ["u"], ["level"]),
        ({"u": ["x"], "next_x": ["x", "u", "ts_u"]}, {"nodes": {"u": {"ts": 2}}}, ["u"], ["level"]),
        ({"next_x": ["ts_x", "u"], "next_ts_x": ["ts_x", "next_x"]}, {"nodes": {"x": {"ts": 2}}}, ["u"], ["level"]),
        ({"u": ["x"], "next_x": ["x"]}, {}, [], ["level", "pump"]),
    ],
)
def test_actions_are_replayed_and_readings_predicted(tmp_path, graph, sections, replayed, scored):
    free_run = revive.evaluate(train(tmp_path, graph=graph, **sections), record(1), windows=40)["free_run"]
    assert (free_run["replayed"], list(free_run["columns"])) == (replayed, scored)
    assert (free_run["columns"]["level"]["best"]["rmse"] < 0.25) == bool(replayed)


@pytest.mark.parametrize(
    ("graph", "replayed", "scored"),
    [
        ({"action": ["x"]}, ["x"], ["action"]),
        ({"u": ["x"], "action": ["u"]}, ["x"], ["u", "action"]),
        ({"u": ["x"], "y": ["u"]}, ["x"], ["u", "y"]),
    ],
)
def test_an_action_that_drives_no_transition_is_predicted(tmp_path, graph, replayed, scored):
    logs, names = record(), ["x", *graph]
    data = dict.fromkeys(names, logs["x"]) | {"index": logs["index"]}
    run = train(tmp_path, data, graph, {name: {"dim": name, **NUMBER} for name in names})
    free_run = revive.evaluate(run, data, windows=8)["free_run"]
    assert (free_run["replayed"], list(free_run["columns"])) == (replayed, scored)


def test_a_horizon_may_be_a_duration(run):
    figures = revive.evaluate(run, record(1), "2h", windows=4)
    assert (figures["period"], figures["free_run"]["horizon"]) == (1800, 4)


@pytest.mark.parametrize("wrong", [0, -1, 2.5, True, "soon", "0"])
def test_a_bad_horizon_is_refused(run, wrong):
    with pytest.raises(ReviveError, match="horizon"):
        revive.evaluate(run, record(1), wrong)


def test_logs_without_the_action_are_refused(run):
    with pytest.raises(ReviveError, match="lacks 'u'"):
        revive.evaluate(run, {name: array for name, array in record(1).items() if name != "u"})


def test_the_command_says_what_each_figure_is(run, tmp_path, capsys):
    files = [str(saved(tmp_path / name, record(seed))) for seed, name in enumerate(["[bold].npz", "b.npz"])]
    assert main(["evaluate", str(run), "--data", *files, "--horizon", "4", "--windows", "8"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for phrase in ("Free-running error over 4 steps (2h)", "replaying the logged u", "by file", "One-step error"):
        assert phrase in printed
    assert "pump raises level" in printed
    assert "Seen in training: [bold].npz" in printed


def test_json_is_all_that_is_printed_even_by_an_expert_function(tmp_path, capsys):
    (tmp_path / "bill.py").write_text("def cost(data):\n    print('chatter')\n    return 2 * data['u']\n")
    columns = {name: {"dim": name, **NUMBER} for name in ("x", "u", "cost")}
    graph, experts = {"cost": ["u"], "next_x": ["x", "u"]}, {"cost": {"node_function": "bill.cost"}}
    run, data = train(tmp_path, None, graph, columns, expert_functions=experts), saved(tmp_path / "a.npz", record(1))
    capsys.readouterr()
    assert main(["evaluate", str(run), "--data", str(data), "--horizon", "999", "--windows", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["free_run"]["horizon"] == 60
