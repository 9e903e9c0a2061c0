"""A marker that one column shows is looked for in all, and a code is masked or named however often it comes."""

import numpy as np
import pytest
from data_plants import NUMBER, make_task

from revive.logs.audit.audit import audit
from revive.logs.faults.codes import USUAL_CODES, codes_in, codes_shared, is_code
from revive.logs.reading import read_logs

ROWS = 400
SOME = [40, 41, 170, 300]
GRAPH = {"u": ["x"], "next_x": ["x", "u"]}


def signals(rows=ROWS):
    rng = np.random.default_rng(0)
    return rng.normal(50, 3, rows).round(2), rng.uniform(0, 12_000, rows).round(), rng.uniform(0, 12_000, rows).round()


def put(cells, rows, value):
    cells = cells.astype(float)
    cells[rows] = value
    return cells


def read(heat, flow, u, keys=NUMBER, **sections):
    """The masked rows of the flow, and the kinds of warning for each column."""
    task = make_task(GRAPH, {"x": [NUMBER, keys], "u": [NUMBER]}, **sections)
    logs = read_logs(task, {"x": np.stack([heat, flow], 1), "u": u, "index": [len(u)]}, {}, masking=True)
    assert np.array_equal(logs.values["u"][:, 0], u), "an action is never masked"
    assert np.array_equal(logs.values["next_x"][:-1], logs.values["x"][1:], equal_nan=True)
    kinds = {}
    for each in audit(task, logs).findings:
        if each.kind in ("absurd", "spike", "marker", "outlier"):
            kinds.setdefault(each.column, []).append(each.kind)
    return np.flatnonzero(np.isnan(logs.values["x"][:, 1])).tolist(), kinds


@pytest.mark.parametrize(
    ("readings", "known", "expected"),
    [
        ([-9999, 0, 700, 5000, 12_000], [-9999], [-9999]),
        ([-9999, -9998, 0, 700, 12_000], [-9998, -9999, 888.8], [-9999, -9998]),
        ([-9999, 0, 700, 5000, 12_000], [-999], []),
        ([*range(0, 7000, 50), 9999], [9999], [9999]),
        ([*range(0, 9900, 50), 9999], [9999], []),
        ([0, 500, 999, 4000], [999], []),
        ([0, *range(900, 970)], [0], []),
        ([0, 20, 100], [100], []),
        ([-500, *range(30)], [-500], [-500]),
    ],
)
def test_which_known_codes_count_in_another_column(readings, known, expected):
    assert codes_shared(np.array(readings, float), known) == expected


def test_the_codes_of_deployed_models_are_codes_in_logs_too():
    assert all(is_code(float(np.float32(each))) for each in USUAL_CODES)
    assert codes_in(np.array([-9998, 40, 50, 60, 99.9])) == [-9998]


@pytest.mark.parametrize("rows", [12, ROWS])
@pytest.mark.parametrize("code", [-9999, -999.9])
def test_a_code_that_is_masked_in_one_column_is_masked_in_a_wide_one(rows, code):
    heat, flow, u = signals(rows)
    flow[:2] = 0, 12_000
    assert read(put(heat, 4, code), put(flow, 7, code), u) == ([7], {"x0": ["absurd"], "x1": ["absurd"]})
    assert read(heat, put(flow, 7, code), u) == ([], {"x1": ["marker"]}), "alone it is only named"


def test_a_declared_marker_is_looked_for_in_the_other_columns_and_named_in_an_action():
    heat, flow, u = signals()
    found = read(heat, put(flow, SOME, -9999), put(u, 9, -9999), data={"missing": {"x0": [-9999]}})
    assert found == (SOME, {"x1": ["absurd"], "u0": ["marker"]})


def test_a_switch_loses_a_known_marker_and_a_declared_range_keeps_it():
    heat, flow, u = signals()
    heat, switch = put(heat, 4, -9999), {"type": "discrete", "min": 0, "max": 1, "num": 2}
    assert read(heat, put(flow > 6000, SOME, -9999), u, switch)[0] == SOME
    assert read(heat, put(flow, SOME, -9999), u, NUMBER | {"min": -20_000, "max": 20_000}) == ([], {"x0": ["absurd"]})


def test_a_known_code_among_the_readings_is_named_only_if_something_speaks_against_it():
    heat, flow, u = signals()
    heat, ramp = put(heat, SOME, 9999), np.arange(ROWS) * 33.0
    assert 9999 in ramp
    assert read(heat, ramp, u) == ([], {"x0": ["absurd"]})
    assert read(heat, put(flow, SOME, 9999), u) == ([], {"x0": ["absurd"], "x1": ["marker"]})
    assert read(heat, put(ramp, slice(60, 85), 9999), u) == ([], {"x0": ["absurd"], "x1": ["marker"]})


def test_a_zero_that_one_column_declares_leaves_a_shut_valve_alone():
    heat, flow, u = signals()
    shut = put(900 + flow / 200, np.arange(ROWS) % 100 < 40, 0)
    assert read(put(heat, SOME, np.nan), shut, u, data={"missing": {"x0": [0]}}) == ([], {})


def test_the_number_that_one_column_spikes_to_is_masked_where_it_lasts():
    heat, _, u = signals()
    lasting = list(range(200, 260))
    found = read(put(heat, SOME, 500), put(heat[::-1], lasting, 500), u)
    assert found == (lasting, {"x0": ["spike"], "x1": ["absurd"]})


@pytest.mark.parametrize("share", [0.04, 0.3, 0.9])
@pytest.mark.parametrize("code", [-9998, 888.8, -1234, 700, -60])
def test_a_far_code_is_masked_or_named_however_often_it_comes(share, code):
    heat, _, u = signals()
    rows = list(range(10, 10 + int(share * ROWS)))
    masked, kinds = read(heat, put(heat[::-1], rows, code), u)
    assert len(kinds["x1"]) == 1
    assert masked == (rows if kinds["x1"] != ["outlier"] else [])
    assert masked or not is_code(code)


def test_an_absent_sensor_is_called_one_and_not_masked_away():
    heat, flow, u = signals()
    task = make_task(columns={"x": [NUMBER, NUMBER], "u": [NUMBER]})
    arrays = {"x": np.stack([put(heat, 4, -9999), 0 * flow - 9999], 1), "u": u, "index": [ROWS]}
    findings = audit(task, read_logs(task, arrays, {}, masking=True)).findings
    assert ["absent sensor" in each.text for each in findings if each.column == "x1"] == [True]
