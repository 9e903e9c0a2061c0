import re

import numpy as np
import pytest
from data_plants import NUMBER, make_task, warnings_logged

from revive.logs.audit import relations
from revive.logs.audit.audit import audit
from revive.logs.reading import read_logs

ROWS = 1500


def plant(delay=1, controller=None):
    rng = np.random.default_rng(0)
    x, u = np.zeros(ROWS), np.zeros(ROWS)
    for row in range(ROWS - 1):
        u[row] = controller(x[row]) if controller else rng.normal()
        x[row + 1] = 0.9 * x[row] - (u[row + 1 - delay] if row >= delay else 0) + rng.normal(0, 0.3)
    return x, u, rng.normal(size=ROWS)


def audited(x, u, *others):
    task = make_task({"u": ["x"], "next_x": ["x", "u"]}, {"x": [NUMBER] * (1 + len(others)), "u": [NUMBER]})
    return audit(task, read_logs(task, {"x": np.stack([x, *others], 1), "u": u, "index": [ROWS]}, {}))


def warnings(result):
    return [(each.kind, each.column, each.row) for each in result.findings if each.level == "warning"]


@pytest.mark.parametrize("delay", [1, 4, 17, 100, 333])
def test_a_healthy_plant_gets_no_warning_and_its_delay(delay):
    (finding,) = audited(*plant(delay)).findings
    assert f"to x0: {delay} step{'s' * (delay > 1)} (down); to x1: no clear effect" in finding.text


def spoiled(cells, rows, value):
    cells = cells.copy()
    cells[rows] = value
    return cells


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x, u, noise: spoiled(noise, [7, 9], np.nan), ("missing", "x1", 7)),
        (lambda x, u, noise: spoiled(noise, 70, 888.8), ("outlier", "x1", 70)),
        (lambda x, u, noise: spoiled(noise, slice(200, 260), 0.5), ("stuck", "x1", 200)),
        (lambda x, u, noise: 0 * noise + 3, ("constant", "x1", None)),
        (lambda x, u, noise: 1.8 * x + 32, ("duplicate_column", "x1", None)),
        (lambda x, u, noise: 100 * u, ("action_copy", "x1", None)),
        (lambda x, u, noise: 1.0 * (u > 0.3), ("action_copy", "x1", None)),
        (lambda x, u, noise: np.append(0, u[:-1]), ("action_copy", "x1", None)),
    ],
)
def test_a_faulty_column_gets_exactly_its_warning(make, expected):
    x, u, noise = plant()
    assert warnings(audited(x, u, make(x, u, noise))) == [expected]


def test_nights_and_coarse_sensors_are_not_stuck():
    x, u, noise = plant()
    sun = np.maximum(0, np.sin(np.arange(ROWS) / 40)) * (5 + noise)
    cooling = np.round(20 * np.exp(-(np.arange(ROWS) % 750) / 300), 1)
    assert warnings(audited(x, u, sun, cooling)) == []


@pytest.mark.parametrize("controller", [lambda x: 0.5 * x, lambda x: np.sign(x)])
def test_an_action_that_the_state_determines(controller):
    assert ("determined_action", "u0", None) in warnings(audited(*plant(controller=controller)))


@pytest.mark.parametrize("rows", [slice(0), slice(5, 15), slice(700, None)])
def test_an_action_that_hardly_varies(rows):
    x, _, noise = plant()
    assert warnings(audited(x, spoiled(np.zeros(ROWS), rows, 1), noise)) == [("idle_action", "u0", None)]


def test_only_a_few_warnings_are_logged():
    x, u, _ = plant()
    with warnings_logged() as messages:
        audited(x, u, *np.ones((30, ROWS))).warn()
    assert len(messages) == 3
    assert "29 other warnings" in messages[-1]


@pytest.mark.parametrize("seed", range(10))
def test_signals_that_are_merely_set_at_the_same_times_do_not_explain_each_other(seed):
    valve, other, switch = np.random.default_rng(seed).normal(size=(3, 24)).repeat(12, 1)
    assert not relations.copies(valve, 1.0 * (switch > 0))
    assert relations.explained_by(other, valve) < 0.95
    assert relations.copies(valve, 1.0 * (valve > 0))


@pytest.mark.parametrize("delay", [2, 70, 150, 400])
@pytest.mark.parametrize("trait", ["held", "blanks", "repeating"])
def test_a_long_dead_time_is_found_under_slow_actions(delay, trait):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(size=ROWS), rng.integers(5, 40, ROWS))[:ROWS]
    u = np.resize(u[: delay + 45], ROWS) if trait == "repeating" else u
    x = np.zeros(ROWS)
    for row in range(ROWS - 1):
        x[row + 1] = 0.8 * x[row] + 0.4 * u[max(row + 1 - delay, 0)] + rng.normal(0, 0.003)
    u = spoiled(u, slice(None, None, 50), np.nan) if trait == "blanks" else u
    (text,) = (each.text for each in audited(x, u).findings if each.kind == "delay")
    assert f"to x0: {delay} steps (up)" in text


def test_a_daily_cycle_is_no_dead_time():
    rng, day = np.random.default_rng(0), 2 * np.pi * np.arange(ROWS) / 288
    u = np.sin(day) + rng.normal(0, 0.2, ROWS)
    x = np.cumsum(0.3 * np.sin(day - 2.5) + rng.normal(size=ROWS))
    (text,) = (each.text for each in audited(x, u).findings if each.kind == "delay")
    assert not re.search(r"\d{3} steps", text)
