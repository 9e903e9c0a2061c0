"""The audit's advice fits the plant: a rest is no stuck sensor, and actions that move together are named."""

import numpy as np
import pytest
from data_plants import NUMBER, make_task

from revive.logs.audit.audit import audit
from revive.logs.reading import read_logs

ROWS, DAY = 3000, 288
HOUR = np.arange(ROWS) % DAY / 12
BY_DAY = (HOUR > 8) & (HOUR < 19)


def noise(seed=0, size=1.0):
    return np.random.default_rng(seed).normal(0, size, ROWS)


def held(seed):
    rng = np.random.default_rng(seed)
    return np.repeat(rng.uniform(0, 100, ROWS), rng.integers(10, 50, ROWS))[:ROWS]


def lagged(drive, pole=0.9):
    x = np.full(ROWS, float(drive[0]))
    for row in range(1, ROWS):
        x[row] = pole * x[row - 1] + (1 - pole) * drive[row - 1]
    return x


def put(cells, rows, value):
    cells = cells.astype(float)
    cells[rows] = value
    return cells


def deadband(cells, share=0.005):
    cells, width = cells.copy(), share * np.ptp(cells)
    for row in range(1, ROWS):
        if abs(cells[row] - cells[row - 1]) <= width:
            cells[row] = cells[row - 1]
    return cells


def found(states, actions, *kinds):
    task = make_task({"u": ["x"], "next_x": ["x", "u"]}, {"x": [NUMBER] * len(states), "u": [NUMBER] * len(actions)})
    logs = read_logs(task, {"x": np.stack(states, 1), "u": np.stack(actions, 1), "index": [ROWS]}, {}, masking=True)
    return [each for each in audit(task, logs).findings if each.kind in kinds]


def room():
    """People come and go one at a time, and once all are away."""
    count = np.abs(np.cumsum(np.random.default_rng(0).integers(-1, 2, ROWS)) % 12 - 6)
    leave = 1000 + int(np.argmax(count[1000:] == 0))
    return np.insert(count, leave, np.zeros(600))[:ROWS].astype(float)


ONCE = slice(1000, 1400)
NIGHTLY = noise(1, 0.05)[(np.arange(ROWS) + 60) // DAY]
AT_REST = {
    "an empty room": (room(), held(0)),
    "a valve that reads a little differently each night": (np.where(BY_DAY, 45 + noise(), 1.6 + NIGHTLY), held(0)),
    "the flow through a valve that is shut once": (put(900 + noise(), ONCE, 0), put(held(0), ONCE, 0)),
    "a duct that settles while its fan is off": (put(20 + noise(), slice(1100, 1402), 20.5), put(held(0), ONCE, 0)),
    "a tank that is full once": (np.minimum(20 - np.abs(np.arange(ROWS) - 1500) / 100 + noise(0, 0.1), 19), held(0)),
    "a staircase that settles": (deadband(lagged(np.repeat(noise(3)[:10], 300))), held(0)),
}


@pytest.mark.parametrize("case", AT_REST)
def test_a_column_at_rest_is_not_stuck(case):
    state, action = AT_REST[case]
    assert found([state], [action], "stuck", "spike") == []


WARM = 20 + lagged(noise(2, 10), 0.95)
FAILED = {
    "frozen": (put(WARM, ONCE, WARM[1000]), held(0)),
    "fallen to zero": (put(900 + noise(), ONCE, 0), held(0)),
    "frozen in a staircase": (put(deadband(WARM, 0.02), ONCE, deadband(WARM, 0.02)[1000]), held(0)),
    "frozen with the logger": (put(WARM, ONCE, WARM[1000]), put(held(0), ONCE, 50)),
    "frozen during a longer rest of the action": (put(WARM, ONCE, WARM[1000]), put(held(0), slice(900, 1600), 0)),
    "dead to the end, beside an idle action": (put(WARM, slice(1000, None), WARM[1000]), np.zeros(ROWS)),
    "frozen while it climbs": (np.minimum(np.arange(ROWS) + noise(0, 0.1), 999.5), held(0)),
    "a valve that sticks half open": (put(np.where(BY_DAY, 45 + noise(), 1.6 + NIGHTLY), ONCE, 44), held(0)),
}


@pytest.mark.parametrize("case", FAILED)
def test_a_stuck_sensor_is_found(case):
    state, action = FAILED[case]
    assert [each.row for each in found([state], [action], "stuck")] == [1000]


def test_a_pulse_that_a_deadband_holds_flat_is_no_dropout():
    slow, pulse = np.sin(np.arange(ROWS) / 100) + 3, slice(700, 710)
    assert found([deadband(put(slow, pulse, 5.3))], [held(0)], "spike") == []
    assert [each.count for each in found([deadband(put(slow, pulse, 0))], [held(0)], "spike")] == [10]


TOGETHER = {
    "the same": ([held(0), held(1), 2 * held(0)], "moves together with 'u2'"),
    "nearly the same": ([held(0), held(0) + noise(0, 6), -held(0)], "moves together with 'u1' and 'u2'"),
    "on together": ([BY_DAY * (5 + held(0)), BY_DAY * (5 + held(1))], "switched on and off together with 'u1'"),
    "duty and standby": ([BY_DAY * (5 + held(0)), ~BY_DAY * (5 + held(1))], "is on just when 'u1' is off"),
    "a mix": ([held(0), held(1), held(2), held(0) - held(2) + noise()], "is a mix of 'u0' and 'u2'"),
}


@pytest.mark.parametrize("case", TOGETHER)
def test_actions_that_move_together_get_one_warning(case):
    actions, phrase = TOGETHER[case]
    (finding,) = found([WARM], actions, "joint_actions", "duplicate_column")
    assert phrase in finding.text
    assert "cannot be told apart" in finding.text


@pytest.mark.parametrize(
    "actions",
    [
        [held(seed) for seed in range(12)],
        [held(0), held(0) + held(1)],
        [np.maximum(held(0) - 60, 0), np.maximum(40 - held(0), 0)],
        [held(0), np.zeros(ROWS), np.zeros(ROWS)],
    ],
    ids=["independent", "loosely related", "heating and cooling", "idle"],
)
def test_actions_that_can_be_told_apart_get_none(actions):
    assert found([WARM], actions, "joint_actions") == []


def test_the_read_back_of_an_action_is_named():
    (finding,) = found([WARM, held(0) + noise()], [held(0)], "determined_action")
    assert "'x1' alone explains" in finding.text
    assert "leave it out" in finding.text


def test_a_timetable_is_no_delay_of_a_day():
    fan = BY_DAY * (35 + noise(1))
    (finding,) = found([5 * fan + noise(2, 3)], [fan], "delay")
    assert not any(f"{steps} steps" in finding.text for steps in range(60, 500))
