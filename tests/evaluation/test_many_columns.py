"""With many columns, the report and the terminal lead with the worst, and the report keeps the rest."""

import html
import re

import numpy as np
import pytest
from evaluation_plants import NUMBER, saved, train

from revive.cli import main
from revive.dataset import Split
from revive.evaluation.summary import summarise
from revive.pipelines.evaluate import open_replay
from revive.pipelines.report import report
from revive.store import RunFolder

pytestmark = pytest.mark.slow

ROWS, WIDTH = 2000, 40
NAMES = [*(f"<i>tag{at:02}" for at in range(WIDTH - 2)), "driven", "broken"]


def logs(seed, drift=0.0):
    rng = np.random.default_rng(seed)
    x, u = np.zeros((ROWS, WIDTH)), rng.uniform(-1, 1, (ROWS, 1))
    x[0] = rng.normal(size=WIDTH)
    for row in range(1, ROWS):
        x[row] = 0.995 * x[row - 1] + rng.normal(0, 0.1, WIDTH)
        x[row, -2] = 0.8 * x[row - 1, -2] + u[row - 1, 0] + rng.normal(0, 0.01)
    x[:, :14] = 1
    x[:, -1] += drift * rng.normal(size=ROWS)
    return {"x": x, "u": u, "index": [ROWS]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    columns = {name: {"dim": "x", **NUMBER} for name in NAMES} | {"pump": {"dim": "u", **NUMBER}}
    return train(tmp_path_factory.mktemp("many"), logs(0), None, columns, {"model.candidates": "network"})


def test_the_report_leads_with_the_worst_and_folds_the_rest_away(run):
    path, sentences = report(run, logs(1, drift=3), 3, windows=40)
    assert re.fullmatch(r"Of 26 columns, \d+ can be trusted for 3 steps, .* Another 14 never moved .*", sentences[0])
    assert sentences[1].startswith("Do not rely on it for broken")
    page = path.read_text("utf-8")
    assert "<i>" not in page
    graded = re.compile(r"<b>([^<]*)</b><br>")
    assert sorted(map(html.unescape, graded.findall(page))) == sorted([*NAMES, "pump"])
    unfolded = re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL)
    assert graded.findall(unfolded)[::6] == ["broken", "pump"]
    assert "<table>" not in unfolded
    assert (page.count("so nothing can be learned"), unfolded.count("so nothing can be learned")) == (14, 1)
    runs, responses = (re.findall('alt="([^"]*)"', page.split(f'id="{at}"')[1]) for at in ("free-runs", "responses"))
    assert (runs[0], runs[18], responses[0]) == ("broken", "driven", "driven")


def test_evaluate_prints_the_worst_columns(run, tmp_path, capsys):
    assert main(["evaluate", str(run), "--data", str(saved(tmp_path / "a.npz", logs(1, 3))), "--windows", "40"]) == 0
    out = capsys.readouterr().out
    names = re.findall(r"^ (broken|driven|<i>tag\d+) ", out, re.MULTILINE)
    assert (names[0], len(set(names))) == ("broken", 12)
    assert "12 of 40 columns" in out


def test_training_ends_with_the_columns_that_do_worst(run, tmp_path):
    replay = open_replay(RunFolder(run), logs(0), "cpu")
    split = Split.whole(replay.training_split.table, replay.simulator.members)
    _, note, table, *_ = summarise(replay.simulator, split, tmp_path).renderables
    shown = {str(cell) for cell in table.columns[0].cells}
    assert len(shown) == 12
    assert not shown & {"driven", *NAMES[:14]}
    assert "of 40 columns beat" in str(note)
