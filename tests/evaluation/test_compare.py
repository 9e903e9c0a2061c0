import json
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
from evaluation_plants import linear_run

from revive.cli import main
from revive.errors import ReviveError
from revive.evaluation.comparison.groups import readings
from revive.evaluation.metrics_log import MetricsLog
from revive.pipelines import compare as comparing


def lines(*values, name="held_out", phase="cloning", first=0):
    return "".join(
        json.dumps({"phase": phase, "step": step, name: value}) + "\n" for step, value in enumerate(values, first)
    )


@pytest.fixture
def make_run(tmp_path_factory, tmp_path):
    def make(name, metrics, seed=0, lr=0.1, finished=True, checkpoints=1):
        record = json.loads((linear_run(tmp_path_factory) / "run.json").read_text())
        record["settings"]["cloning"]["lr"], record["settings"]["run"]["checkpoints"] = lr, checkpoints
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "run.json").write_text(json.dumps(record | {"seed": seed, "finished": finished}))
        (tmp_path / name / "metrics.jsonl").write_text(metrics)
        return str(tmp_path / name)

    return make


def test_hand_worked_readings():
    curve = dict(enumerate([9, 1, 8, 4, 3, 5, 7]))
    training, validation = {2: 0.1, 3: 0.2, 4: 0.9, 6: 0.3, 99: 0.0}, {0: 5, 4: 2, 5: 1}
    assert readings(curve, training, validation, True, k=3) == pytest.approx(
        {
            "best": 1,
            "around_best": 6,
            "best_moving_mean": 4,
            "at_lowest_training_loss": 8,
            "at_lowest_validation_loss": 5,
            "mean_at_lowest_training_losses": 19 / 3,
            "mean_at_lowest_validation_losses": 17 / 3,
            "last": 7,
        }
    )
    higher = readings(curve, {}, {}, False, k=2)
    assert (higher["best"], higher["around_best"], higher["best_moving_mean"]) == (9, 5, 6)
    assert higher["at_lowest_training_loss"] is None


def test_seeds_are_grouped_up_to_the_step_that_all_have_reached(make_run, tmp_path, capsys):
    runs = [
        make_run("a", lines(5, 2, 0)),
        make_run("_$b^$", lines(7, 6, None), lr=0.2),
        make_run("c", lines(6, 4), seed=1, checkpoints=5),
    ]
    assert main(["compare", *runs, runs[0] + "/", "--json", "--out", str(tmp_path / "out")]) == 0
    pair, single = json.loads(capsys.readouterr().out)["groups"]
    assert (pair["seeds"], pair["differences"], single["differences"]) == (
        [0, 1],
        {"cloning.lr": 0.1, "cloning.rate": 0.1},
        {"cloning.lr": 0.2, "cloning.rate": 0.2},
    )
    assert pair["keys"]["cloning/held_out"]["step"] == 1
    assert pair["keys"]["cloning/held_out"]["best"] == pytest.approx({"mean": 3, "spread": 2**0.5})
    assert single["keys"]["cloning/held_out"]["last"] == {"mean": 6, "spread": None}
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["compare.png"]
    assert main(["compare", *runs, "--out", str(tmp_path)]) == 0
    assert "3 ± 1.4" in capsys.readouterr().out


def test_keys_know_which_way_is_better(make_run, tmp_path):
    names = ["m/accuracy_logged", "return", "loss/reward/x", "full/score"]
    run = make_run("a", "".join(lines(1, 2, name=name) for name in names) + lines(1, 2, name="loss", phase="other"))
    [summary] = comparing.compare([run], [*names, "other/loss:max"], tmp_path)
    assert [entry["best"]["mean"] for entry in summary["groups"][0]["keys"].values()] == [2, 2, 1, 1, 2]
    with pytest.raises(ReviveError, match="Did you mean 'return'"):
        list(comparing.compare([run], ["retrun"], tmp_path))


def test_following_waits_for_whole_lines_and_ends_with_the_run(make_run, tmp_path, monkeypatch):
    run = make_run("a", "", finished=False)
    stages = [(lines(5, 4)[:-9], False), (lines(5, 4)[:-3], False), (lines(5, 4), False), (lines(5, 4, 3), True)]

    def train_on(seconds):
        metrics, finished = stages.pop(0)
        make_run("a", metrics, finished=finished)

    monkeypatch.setattr(comparing.time, "sleep", train_on)
    summaries = list(comparing.compare([run], [], tmp_path, follow=True))
    assert [each["groups"][0]["keys"]["cloning/held_out"]["last"]["mean"] for each in summaries] == [5, 4, 3]
    assert [json.loads(line) for line in (tmp_path / "compare.jsonl").read_text().splitlines()] == summaries


@pytest.mark.parametrize("resumed", [(5,), (5, 1, 2), (5, 1, 2, 8, 9)])
def test_a_log_that_a_resume_cut_back_is_read_anew(tmp_path, resumed):
    path = tmp_path / "metrics.jsonl"
    path.write_text(lines(5, 4, 3))
    log = MetricsLog(path)
    assert not log.refresh()
    path.write_text(lines(*resumed))
    assert log.refresh()
    assert log.series("cloning", "held_out") == dict(enumerate(resumed))


@pytest.mark.parametrize("line", ["{", "[]", "3", '{"phase": "a"}', '{"phase": "a", "step": "b"}'])
def test_a_damaged_line_is_named(tmp_path, line):
    (tmp_path / "metrics.jsonl").write_text(lines(1) + line + "\n")
    with pytest.raises(ReviveError, match=r"metrics\.jsonl, line 2"):
        MetricsLog(tmp_path / "metrics.jsonl")


@pytest.mark.slow
def test_wandb_gets_each_run_offline(make_run, tmp_path):
    pytest.importorskip("wandb")
    homes = {f"WANDB_{kind}_DIR": str(tmp_path / "home") for kind in ("CACHE", "CONFIG", "DATA")}
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    runs = [make_run("a", lines(5, 0.125)), make_run("b", lines(6, 0.375), seed=1)]
    command = [sys.executable, "-m", "revive", "compare", *runs, "--json", "--out", tmp_path, "--wandb", "plant"]
    done = subprocess.run(command, env=os.environ | homes | offline, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["groups"][0]["seeds"] == [0, 1]
    copies = [path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    assert sorted((b"0.125" in copy, b"0.375" in copy) for copy in copies) == [(False, True), (True, False)]
    assert all(b"cloning/held_out" in copy and b"a +1" in copy for copy in copies)


def test_repeating_the_command_adds_only_new_steps_to_the_same_copies(make_run, tmp_path, monkeypatch):
    server = {}

    def init(resume=None, **options):
        name = options.get("id", len(server))
        assert resume == "allow" or name not in server
        rows = server.setdefault(name, [])
        return Mock(log=rows.append, summary={key: value for row in rows for key, value in row.items()})

    def steps_after(*runs):
        list(comparing.compare(runs, [], tmp_path / f"out{len(runs)}", wandb="plant"))
        return [[value for row in rows for key, value in row.items() if "/step" in key] for rows in server.values()]

    monkeypatch.setitem(sys.modules, "wandb", Mock(init=init, Error=OSError))
    monkeypatch.chdir(tmp_path)
    assert steps_after(make_run("a", lines(5, 4))) == steps_after("a") == [[0, 1]]
    longer = lines(5, 4, 3) + lines(2, phase="free_run")
    assert steps_after(make_run("a", longer), make_run("twin", lines(5))) == [[0, 1, 2, 0], [0]]
    assert len(steps_after(make_run("a", lines(5), seed=1))) == 3, "another training in the same folder"
    assert len(steps_after(make_run("a", lines(5), lr=0.2))) == 4


def test_without_wandb_the_message_says_how_to_get_it(make_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ReviveError, match="pip install wandb"):
        list(comparing.compare([make_run("a", lines(1))], [], tmp_path, wandb="plant"))
