"""`init` and `check` recognise a column that comes round."""

import numpy as np
import pandas as pd
import pytest
from data_plants import NUMBER, make_task

from revive.logs.audit.audit import audit
from revive.logs.reading import read_logs
from revive.pipelines.prepare import check, init
from revive.task import read_task

ROWS = 1500
RNG = np.random.default_rng(0)
RUDDER = np.repeat(RNG.uniform(-6, 6, ROWS), RNG.integers(5, 40, ROWS))[:ROWS]
COURSE = np.cumsum(np.roll(RUDDER, 7) + RNG.normal(0, 0.05, ROWS))
NOISE = RNG.normal(size=ROWS)


def findings(x, kind, index=(ROWS,), **column):
    task = make_task({"u": ["x"], "next_x": ["x", "u"]}, {"x": [NUMBER | column], "u": [NUMBER]})
    logs = read_logs(task, {"x": x, "u": RUDDER, "index": list(index)}, {}, masking=True)
    return [each.text for each in audit(task, logs).findings if each.kind == kind]


@pytest.mark.parametrize(
    ("cells", "bounds"),
    [
        (COURSE % 360, "min: 0, max: 360"),
        (COURSE % 360 - 180, "min: -180, max: 180"),
        (np.radians(COURSE % 360), "min: 0, max: 6.28318"),
        (np.radians(COURSE % 360 - 180).round(3), "min: -3.141592654, max: 3.14159"),
        ((30 * NOISE).round(-1) % 360, "min: 0, max: 360"),
        (np.where(np.arange(ROWS) % 3, np.nan, COURSE % 360), "min: 0, max: 360"),
    ],
)
def test_check_suggests_the_declaration(cells, bounds):
    (text,) = findings(cells, "wraps")
    assert f"wraps: true, {bounds}" in text


@pytest.mark.parametrize(
    "cells",
    [
        np.random.default_rng(1).uniform(0, 360, ROWS),
        NOISE.clip(-3.1, 3.1),
        170 * np.sin(COURSE / 50),
        360.0 * (NOISE > 0),
        np.arange(ROWS) % 100.0,
        np.where(np.arange(ROWS) % 300 < 40, 0, 356 + NOISE),
        np.arange(ROWS) % 250.0,
        np.arange(ROWS) // 24 % 7.0,
    ],
    ids=["uniform", "normal", "swinging", "two levels", "a counter", "switched off", "batches", "weekdays"],
)
def test_other_jumps_are_no_turn(cells):
    assert findings(cells, "wraps") == []


def test_a_jump_between_trajectories_is_no_turn():
    assert findings(np.arange(ROWS) % 360.0, "wraps", index=[360, 720, 1080, 1440, ROWS]) == []


@pytest.mark.parametrize("column", [{}, {"min": 0, "max": 360, "wraps": True}])
def test_the_audit_measures_changes_the_short_way(column):
    assert "7 steps (up)" in findings(COURSE % 360, "delay", **column)[0]
    assert findings(COURSE % 360, "spike", **column) == []


def test_init_declares_it_and_check_is_then_content(tmp_path):
    table = {"Heading": COURSE % 360, "Shaft": np.arange(ROWS) * 0.011 % (2 * np.pi), "Rudder": RUDDER, "Roll": NOISE}
    pd.DataFrame(table).to_csv(tmp_path / "ship.csv", index=False)
    proposal, _ = init(tmp_path / "ship.csv", tmp_path / "task.yaml", {"action": ["Rudder"]})
    assert any("'Heading' is an angle" in guess for guess in proposal.guesses)
    assert [each.period for each in read_task(tmp_path / "task.yaml").columns["state"]] == [360, 2 * np.pi, None]
    assert "wraps" not in {each.kind for each in check(tmp_path / "task.yaml", tmp_path / "ship.csv").findings}
