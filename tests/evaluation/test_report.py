import base64
import html
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from evaluation_plants import NUMBER, linear_run, record, saved, train

from revive.cli import main
from revive.evaluation.metrics_log import MetricsLog
from revive.evaluation.report.assessment import assess_prediction
from revive.evaluation.report.conditions import unlogged_conditions
from revive.evaluation.report.plots import training_curves
from revive.evaluation.report.responses import step_responses
from revive.pipelines.evaluate import open_replay
from revive.pipelines.report import report
from revive.store.run_folder import RunFolder

LEVEL, PUMP = "<script>$x^$ & 水</script>", '"><b id=made>{{ 7 }}'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_BACKGROUND_NETWORKING = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def only_when_high(x, rng):
    """Like a solar pump: off while the level is low, and at some speed otherwise."""
    return -rng.uniform(0.2, 0.6, x.shape) * (x > 0.5) * (rng.random(x.shape) < 0.7)


def section(page, name):
    """The text from that element's start up to the next named one."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.split(f'id="{name}">')[1].split(' id="')[0])).split())


def svg_text(address):
    return "".join(ElementTree.fromstring(base64.b64decode(address.split(",")[1])).itertext())


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Of a run with awkward names, a gap in its logs and a policy."""
    folder = tmp_path_factory.mktemp("report")
    data = record(noise=0.3, pole=0.97, act=only_when_high)
    run = train(folder, data, columns={LEVEL: {"dim": "x", **NUMBER}, PUMP: {"dim": "u", **NUMBER}})
    for number, sentence in ((9, "An older policy."), (10, "It gains <i>3%</i>.")):
        (run / f"policies/{number}").mkdir(parents=True)
        stored = json.loads(
            (Path(__file__).parents[1] / "formats/cases/0.1.0/backbones/run/policies/1/verdict.json").read_text()
        )
        (run / f"policies/{number}/verdict.json").write_text(json.dumps(stored | {"sentences": [sentence]}))
    shutil.copy(run / "free_run.png", run / "policies/10/verdict.png")
    assert main(["report", str(run), "--data", str(saved(folder / "<u>.npz", data)), "--windows", "20"]) == 0
    return run / "report.html"


def test_a_well_excited_plant_earns_a_yes_on_both_counts(tmp_path_factory, tmp_path):
    run = shutil.copytree(linear_run(tmp_path_factory), tmp_path / "run")
    path, sentences = report(run, record(1), "3h", windows=50)
    assert sentences == [
        "It predicts level over the whole test of 3h.",
        "It supports what-ifs on pump within the logged range.",
    ]
    page = path.read_text("utf-8")
    assert "This data was not seen in training." in section(page, "verdict")
    assert "Logged from -1 to 1" in section(page, "what-ifs")
    assert "cannot vouch" not in page
    assert 'id="policy"' not in page


def test_out_leaves_the_run_alone(tmp_path_factory, tmp_path, capsys):
    run, page = linear_run(tmp_path_factory), tmp_path / "pages" / "may.html"
    arguments = ["report", str(run), "--data", str(saved(tmp_path / "logs.npz", record(1, 2))), "--windows", "4"]
    assert main([*arguments, "--out", str(page)]) == 0
    assert "How far to trust" in page.read_text("utf-8")
    assert not (run / "report.html").exists()
    assert main([*arguments, "--out", str(page.parent)]) == 1
    assert "is a folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (lambda x, rng: 0.1 * x + 1e-3 * rng.normal(size=x.shape), "other inputs explain"),
        (lambda x, rng: 0, "never moved"),
    ],
)
def test_predicting_the_log_does_not_pass_for_supporting_what_ifs(tmp_path, act, reason):
    path, sentences = report(train(tmp_path, record(act=act, noise=0.01)), record(1, act=act, noise=0.01), windows=100)
    assert sentences[:2] == [
        "It predicts level over the whole test of 10 steps.",
        "It does not support what-ifs on pump.",
    ]
    assert reason in section(path.read_text("utf-8"), "what-ifs")


def test_categories_flat_columns_one_member_and_thin_logs(tmp_path):
    def logs(data):
        return {"x": np.hstack([(data["x"] > 0) * 5, 1e9 + 0 * data["x"]]), "u": 2 + 7 * (data["u"] > 0)} | {
            "index": data["index"]
        }

    columns = {
        "mode": {"dim": "x", "type": "category", "values": [0, 5]},
        "flat": {"dim": "x", **NUMBER},
        "valve": {"dim": "u", "type": "category", "values": [2, 9]},
    }
    run = train(tmp_path, logs(record()), None, columns, {"model.members": 1})
    text = report(run, logs(record(1, 1, 12)))[0].read_text("utf-8")
    assert "The test is thin: 12 rows" in section(text, "verdict")
    assert "flat It never moved in training" in section(text, "predicts")
    assert "% wrong" in section(text, "predicts")
    assert "A step from 2 to 9" in section(text, "what-ifs")
    assert "one member" in section(text, "what-ifs")


def test_the_page_names_what_was_never_logged_and_what_was_seen(page):
    text = page.read_text("utf-8")
    assert "cannot vouch" in section(text, "never-logged")
    assert f"{PUMP} is never below 0 while {LEVEL} is below 0.5" in section(text, "never-logged")
    assert "Seen in training: <u>.npz" in section(text, "verdict")
    assert "not seen" not in text
    assert section(text, "policy") == "Policy 10 It gains <i>3%</i>."


def test_names_stay_text_in_plots(page):
    addresses = re.findall(r'src="(data:image/svg[^"]*)"', page.read_text("utf-8"))
    assert len(addresses) == 6
    assert all(LEVEL in svg_text(address) for address in addresses)


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")
def test_a_browser_shows_it_without_errors_or_requests(page):
    playwright = pytest.importorskip("playwright.sync_api")
    faults, requests = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=NO_BACKGROUND_NETWORKING)
        tab = browser.new_page(offline=True)
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("request", lambda request: requests.append(request.url))
        tab.set_default_timeout(120_000)
        tab.goto(page.as_uri())
        assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
        assert tab.locator("script, #made, u").count() == 0
        assert LEVEL in tab.inner_text("#predicts")
        for width in (1200, 360):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert faults == []
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]


def test_a_step_response_is_that_of_the_plant(tmp_path_factory):
    [response] = step_responses(open_replay(RunFolder(linear_run(tmp_path_factory)), record(1), "cpu"), 5)
    assert response.step == "up by 0.5"
    assert response.supported > 0.8
    for member in response.change[..., 0]:
        assert member == pytest.approx(0.5 * np.cumsum(0.8 ** np.arange(5)), rel=0.04)


def test_a_few_stray_rows_do_not_hide_a_gap(tmp_path):
    data = record(trajectories=60, noise=0.3, pole=0.97, act=only_when_high)
    data["u"] = -data["u"]
    data["u"][data["x"].argmin()] = 0.4
    [condition] = unlogged_conditions(open_replay(RunFolder(train(tmp_path, data)), data, "cpu"))
    assert condition.text.startswith("pump is hardly ever (1 row) above 0 while level is below 0.5,")
    assert condition.share == pytest.approx((data["x"] < 0.5).mean())


@pytest.mark.parametrize(
    ("errors", "unchanged", "clamped", "grade", "phrase"),
    [
        ([1, 2, 3], 9, 0, "yes", "over the whole test of 3 steps (3min)"),
        ([1, 3, 4, 1], 9, 0, "partly", "for 2 steps (2min); then its error passes"),
        ([1, 1, 4], 9, 0, "partly", "Until then its error is 1"),
        ([4, 1], 9, 0, "no", "misses by more than a third"),
        ([1, 1], 0.5, 0, "no", "No better than"),
        ([1, 1], 9, 0.1, "no", "runs away"),
    ],
)
def test_trust_ends_at_a_third_of_the_columns_size(errors, unchanged, clamped, grade, phrase):
    others = {"cells": 1, "clamped": clamped, "unchanged": {"mse": unchanged**2}, "linear": {"mse": 1}}
    steps = [others | {"step": at, "best": {"mse": e**2, "relative": e / 10}} for at, e in enumerate(errors, 1)]
    assessment = assess_prediction("x", {"kind": "continuous", "size": 10, "coverage": 0.9, "by_horizon": steps}, 60)
    assert assessment.grade == grade
    assert phrase in assessment.text


def test_training_curves_shade_the_gates_pauses(tmp_path):
    def drawn(paused):
        line = {"phase": "adversarial", "held_out": 1, "matcher0/loss": 1.2, "matcher0/paused": paused}
        (tmp_path / "m.jsonl").write_text("".join(json.dumps(line | {"step": step}) + "\n" for step in range(3)))
        held_out, matcher = training_curves(MetricsLog(tmp_path / "m.jsonl"))
        assert "adversarial: held-out" in svg_text(held_out.address)
        return base64.b64decode(matcher.address.split(",")[1])

    assert b"#c0392b" in drawn(0.5)
    assert b"#c0392b" not in drawn(0)


def test_a_column_that_is_trusted_in_part_shows_its_error_over_the_whole_horizon_too():
    def entry(step, error):
        errors = {"best": error, "unchanged": 2.0, "linear": 3.0}
        figures = {name: {"mse": each**2, "relative": each} for name, each in errors.items()}
        return {"step": step, "cells": 1, "clamped": 0} | figures

    column = {"by_horizon": [entry(1, 0.1), entry(2, 0.7)], "size": 1.0, "kind": "continuous", "coverage": None}
    text = assess_prediction("level", column, None).text
    assert "Until then its error is 0.1," in text
    assert "Over all 2 steps it is 0.5, against 2 and 3." in text
