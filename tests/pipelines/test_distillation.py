import json

import numpy as np
import pytest
import yaml
from plants import TINY, record

import revive
from revive.cli import main
from revive.pipelines.distill import _row

LOGS = {name: array for name, array in record((60,) * 12).items() if "y" not in name}
SMALL = ["--rows", "6000", "--set", "cloning.steps=60", "transition.width=4", "policy.width=4"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilling")
    columns = [{name: {"dim": name, "type": "continuous"}} for name in "xue"]
    task = {"metadata": {"graph": {"u": ["x"], "next_x": ["x", "u", "e"]}, "columns": columns}}
    (folder / "task.yaml").write_text(yaml.safe_dump(task))
    large = {"model.members": 3, "transition.width": 32, "selection.horizon": 20}
    revive.train(folder / "task.yaml", LOGS, folder / "members", config=TINY, overrides=large, quiet=True)
    assert main(["distill", str(folder / "members"), "--out", str(folder / "small"), *SMALL]) == 0
    return folder / "members", folder / "small"


def test_the_small_run_answers_what_ifs_and_samples_like_the_members(runs):
    start, given = {"x": np.zeros((2000, 1))}, {"e": np.zeros((2000, 10, 1))}
    held = given | {"u": np.full((2000, 10, 1), 0.8)}
    members, small = (revive.load(run) for run in runs)
    assert small.rollout(start, held)["next_x"] == pytest.approx(members.rollout(start, held)["next_x"], abs=0.05)
    spreads = [env.rollout(start, given, sample=True, seed=0)["u"].std() for env in (members, small)]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.1)


def test_the_stated_loss_is_what_evaluate_finds(runs):
    stated = json.loads((runs[1] / "distilled.json").read_text())
    found = [revive.evaluate(run, LOGS)["free_run"]["columns"]["x"]["best"]["rmse"] for run in runs]
    assert list(stated["rmse"]["x"].values()) == pytest.approx(found, rel=1e-3)
    assert stated["weights"]["distilled"] < stated["weights"]["members"] / 3


def test_it_overwrites_nothing_and_refuses_a_setting_that_would_do_nothing(runs, tmp_path, capsys):
    assert main(["distill", str(runs[0]), "--out", str(runs[1])]) == 1
    assert "already holds a run" in capsys.readouterr().err
    assert main(["distill", str(runs[0]), "--out", str(tmp_path / "new"), "--set", "adversarial.rounds=5"]) == 1
    assert "adversarial.rounds plays no part" in capsys.readouterr().err


@pytest.mark.parametrize(("rows", "seed"), [(1000, 0), (2000, 1), (2000, 2), (3000, 3)])
def test_the_fewest_rows_allowed_are_enough(runs, tmp_path, rows, seed, capsys):
    flags = ["--rows", str(rows), "--seed", str(seed), "--set", "cloning.steps=1"]
    assert main(["distill", str(runs[0]), "--out", str(tmp_path / "small"), *flags]) == 0
    assert json.loads((tmp_path / "small/distilled.json").read_text())["rmse"]["x"]["distilled"] < 0.5
    assert "smaller" in capsys.readouterr().out, "the default student outweighs these tiny members"


def test_a_category_is_stated_as_the_share_that_is_wrong():
    rmse = {"members": 0.4, "distilled": 0.6}
    assert _row("mode", rmse, is_category=True) == ["mode", "16% wrong", "36% wrong", "+125.0%"]
    assert _row("level", rmse, is_category=False) == ["level", "0.4", "0.6", "+50.0%"]


def test_a_shape_in_the_task_file_does_not_keep_the_student_large(runs, tmp_path):
    task = yaml.safe_load((runs[0].parent / "task.yaml").read_text())
    task["metadata"]["nodes"] = {"next_x": {"width": 48, "depth": 3, "backbone": "res"}}
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(task))
    revive.train(tmp_path / "task.yaml", LOGS, tmp_path / "large", config=TINY, quiet=True)
    assert main(["distill", str(tmp_path / "large"), "--out", str(tmp_path / "small"), *SMALL]) == 0
    shape = json.loads((tmp_path / "small/run.json").read_text())["structure"]["nodes"]["next_x"]["shape"]
    assert (shape["backbone"], shape["width"], shape["depth"]) == ("mlp", 4, 2)
    assert np.isfinite(revive.load(tmp_path / "small").rollout({"x": [[0.0]]}, {"e": np.zeros((1, 3, 1))})["u"]).all()


def test_a_student_that_diverges_names_a_setting_that_distilling_takes(runs, tmp_path, capsys):
    assert main(["distill", str(runs[0]), "--out", str(tmp_path / "small"), *SMALL, "cloning.lr=1e30"]) == 1
    assert "lower cloning.lr" in " ".join(capsys.readouterr().err.split())
