"""What a guard does, step by step. In the logs `x` lies within ±3, `e` within ±4 and `u` within ±2."""

from functools import cache

import numpy as np
import pytest
from control_plants import optimize
from data_plants import warnings_logged
from hypothesis import given, settings
from hypothesis import strategies as st
from plants import LOGS, NUMBER, PLANTS, Plant
from untrained_policies import WITH_MEMORY, Exported, guarded, rules_of, untrained

import revive
from revive.errors import ReviveError
from revive.serve.onnx_export import policy_model
from revive.serve.policy import DeployedPolicy

HELD, FAILED, UNFAMILIAR, INTERLOCK, WAITING, NO_EXISTING, NO_FORECAST = 1, 2, 4, 8, 16, 32, 64
NAN, INF = np.nan, np.inf
X = {"column": "x", "min": -50, "max": 50, "familiar": [-3, 3]}
COLD = {"column": "x", "below": -2, "until": -1, "set": {"u": 1.0}}


@cache
def plain(change=None):
    return untrained(PLANTS["plain"], limits=[{"column": "u", "change": change}] if change else [])[2]


def guard(x=(), change=None, **keys):
    return guarded(plain(change), {"inputs": [X | dict(x)], "fallback": {"u": 0.25}} | keys)


def play(policy, readings, **others):
    """The actions and the statuses."""
    actions, statuses = [], []
    for step, x in enumerate(readings):
        actions.append(float(policy.infer({"x": [x]} | {name: [cells[step]] for name, cells in others.items()})[0]))
        statuses.append(int(policy.status))
    return actions, statuses


def advice(x):
    return pytest.approx(DeployedPolicy(plain()).infer({"x": [x]})[0], abs=1e-6)


@pytest.mark.parametrize("bad", [NAN, INF, -INF, None, -999.9, 50.1, 7.7])
def test_the_last_good_value_stands_in_for_as_long_as_it_may(bad):
    actions, statuses = play(guard({"hold": 2, "markers": [7.7]}), [1, bad, bad, bad, bad, -1, bad])
    assert statuses == [0, HELD, HELD, FAILED, FAILED, 0, HELD]
    assert actions == [advice(1)] * 3 + [0.25] * 2 + [advice(-1)] * 2


def test_nothing_stands_in_before_the_first_good_reading_or_after_a_reset():
    policy = guard({"hold": 5})
    assert play(policy, [NAN, 1, NAN])[1] == [FAILED, 0, HELD]
    policy.reset()
    assert play(policy, [NAN])[1] == [FAILED]


def test_an_input_without_an_entry_still_refuses_a_marker_and_knows_the_logs():
    assert play(guarded(plain(), {"fallback": {"u": 0}}), [1, -999.9, 1, 9])[1] == [0, FAILED, 0, UNFAMILIAR]


def test_a_frozen_input_fails_until_it_moves_and_blanks_do_not_hide_it():
    statuses = play(guard({"frozen": 2, "hold": 9}), [1, 1, NAN, 1, NAN, 1, 2])[1]
    assert statuses == [0, 0, HELD, FAILED, FAILED, FAILED, 0]


def test_the_fallback_acts_in_unfamiliar_conditions_and_for_a_while_after():
    actions, statuses = play(guard(back_after=2), [0, -4, 0, 4, 0, 0, 0])
    assert statuses == [0, UNFAMILIAR, WAITING, UNFAMILIAR, WAITING, WAITING, 0]
    assert actions == [advice(0), *[0.25] * 5, advice(0)]


@pytest.mark.parametrize(("fallback", "last"), [("existing", -0.5), (["existing", 0.25], 0.25)])
@pytest.mark.parametrize("bad", [NAN, -999.9])
def test_the_existing_controller_takes_over_unless_it_has_failed_too(fallback, last, bad):
    actions, statuses = play(guard(fallback={"u": fallback}), [0, NAN, NAN], existing_u=[bad, -0.5, bad])
    assert (actions, statuses) == ([advice(0), -0.5, last], [0, FAILED, FAILED | NO_EXISTING])


def test_handing_over_and_back_keeps_the_limit_on_change():
    policy = guard(change=0.1, fallback={"u": 1.0})
    policy.reset({"u": [0.65]})
    actions = play(policy, [NAN] * 5 + [0] * 3)[0]
    assert actions[:5] == pytest.approx([0.75, 0.85, 0.95, 1, 1])
    assert 0 < np.abs(np.diff(actions[4:])).max() <= 0.1 + 1e-9


@pytest.mark.parametrize(("applied", "action"), [(-1.0, -0.9), (NAN, 0.2), (-999.9, 0.2), (None, 0.2)])
def test_it_moves_on_from_what_was_applied_or_else_from_its_own_last_action(applied, action):
    policy = guard(change=0.1)
    policy.reset({"u": [0.0]})
    policy.infer({"x": [NAN]})
    assert policy.infer({"x": [NAN]}, applied={"u": [applied]}) == pytest.approx([action])
    assert policy.status == FAILED | HELD * (applied != -1)


def test_an_action_from_beyond_the_logs_is_brought_within_the_limits_unless_its_entry_calls_it_bad():
    most = guard(fallback={"u": "max"}).infer({"x": [NAN]})[0]
    assert most == pytest.approx(LOGS["u"].max())
    assert play(guard(fallback={"u": ["existing", 0]}), [NAN], existing_u=[3 * most]) == ([most], [FAILED])
    policy = guard(change=0.1)
    policy.reset({"u": [3 * most]})
    assert play(policy, [0]) == ([most], [0])
    strict = guard(fallback={"u": ["existing", 0]}, inputs=[{"column": "u", "max": 2 * most, "markers": [0.7]}])
    assert play(strict, [NAN] * 2, existing_u=[3 * most, 0.7]) == ([0, 0], [FAILED | NO_EXISTING] * 2)


def test_a_fault_code_is_bad_within_the_valid_range_too_unless_it_is_familiar():
    wide = {"min": -1e4, "max": 1e4, "familiar": [-3, 1000]}
    assert play(guard(wide), [-999.9, -999.8, 9999, 999])[1] == [FAILED, UNFAMILIAR, FAILED, 0]


def test_none_stands_for_a_whole_variable():
    policy = guard(fallback={"u": ["existing", 0.25]})
    assert policy.infer({"x": None, "existing_u": None}, applied={"u": None}).tolist() == [0.25]
    policy.reset()
    assert policy.infer({"x": None, "existing_u": [[0.5], [1]]}).tolist() == [[0.5], [1]]
    assert policy.infer({"x": None, "existing_u": None}).tolist() == [[0.25]] * 2


def test_an_interlock_overrules_the_fallback_and_only_a_good_reading_lets_it_go():
    actions, statuses = play(guard(interlocks=[COLD]), [-1.5, -2.5, -1.5, -9, NAN, -0.5, -999.9])
    assert statuses == [0, INTERLOCK, INTERLOCK, INTERLOCK | UNFAMILIAR, INTERLOCK | FAILED, 0, FAILED]
    assert actions == [advice(-1.5), 1, 1, 1, 1, advice(-0.5), 0.25]


@pytest.mark.parametrize(("ramp", "expected"), [(False, [1, 1, 0.9]), (True, [0.1, 0.2, 0.25])])
def test_an_interlock_acts_at_once_unless_it_ramps_and_always_hands_back_slowly(ramp, expected):
    policy = guard(change=0.1, interlocks=[COLD | {"ramp": ramp}])
    policy.reset({"u": [0.0]})
    assert play(policy, [-2.5, -2.5, 9])[0] == pytest.approx(expected)


def test_the_first_interlock_wins_and_may_read_a_column_that_the_policy_does_not():
    policy = guard(interlocks=[{"column": "e", "above": 5, "set": {"u": -1}}, COLD])
    assert policy.inputs == ("e", "x")
    assert play(policy, [-2.5, -2.5, 0, 0], e=[0, 6, 0, NAN]) == ([1, -1, advice(0), 0.25], [8, 8, 0, FAILED])


def test_each_plant_of_a_batch_has_its_own_status_and_the_column_is_named():
    wide = Plant(columns={"x": [NUMBER] * 2}).with_arrays(x=np.hstack([LOGS["x"], LOGS["y"]]), next_x=None)
    policy = guarded(untrained(wide)[2], {"fallback": {"u": 0}})
    with warnings_logged() as said:
        for _ in range(3):
            policy.infer({"x": [[0, 0], [0, NAN], [9, 0]]})
    assert policy.status.tolist() == [0, FAILED, UNFAMILIAR]
    assert {name: flags.tolist() for name, flags in policy.input_status.items()} == {"x0": [0, 0, 4], "x1": [0, 2, 0]}
    assert said[1:] == ["The guard's status is now: failed, unfamiliar (x0, x1)."]


def test_an_unlisted_state_is_a_bad_reading_and_an_angle_is_familiar_a_turn_later():
    columns = {"x": [{"type": "category", "values": [0, 2]}, NUMBER | {"min": 0, "max": 360, "wraps": True}]}
    x = np.hstack([2.0 * (LOGS["x"] > 0), (10 * LOGS["y"]) % 360])
    policy = guarded(
        untrained(Plant({"u": ["x"]}, columns=columns).with_arrays(x=x, next_x=None))[2], "fallback: {u: 0}"
    )
    policy.infer({"x": [[2, 355], [1, 355], [0, -5], [0, 365], [0, 180]]})
    assert policy.status.tolist() == [0, FAILED, 0, 0, UNFAMILIAR]


@cache
def with_memory():
    return untrained(PLANTS["mixed columns"], **WITH_MEMORY)[1:]


MIXED_GUARD = {"inputs": [X | {"hold": 1}], "fallback": {"u0": -0.5, "u1": 7, "u2": ["existing", 1]}}


def test_with_good_readings_it_changes_nothing():
    policy = with_memory()[1]
    bare, behind = DeployedPolicy(policy), guarded(policy, MIXED_GUARD)
    for x in np.random.default_rng(0).uniform(-3, 3, (30, 20, 1)):
        assert behind.infer({"x": x, "existing_u": np.zeros((20, 3))}) == pytest.approx(bare.infer({"x": x}), abs=1e-9)


_ANY = st.floats(width=32) | st.floats(-4, 4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(_ANY, _ANY, _ANY), min_size=2, max_size=12))
def test_whatever_it_reads_or_is_told_the_action_is_allowed(rows):
    policy = guarded(with_memory()[1], MIXED_GUARD)
    for x, existing, applied in rows:
        u0, u1, u2 = policy.infer({"x": [x], "existing_u": [existing] * 3}, applied={"u": [applied] * 3})
        assert u0 == -0.5 or 0.1 <= u0 <= 0.5
        assert u1 in (7, 0, 2)
        assert u2 in (-1, -0.5, 0, 0.5, 1)


@pytest.mark.slow
def test_in_onnx_a_caller_takes_over_without_a_bump_as_without_a_guard():
    _, table, policy = untrained(PLANTS["plain"], limits=[{"column": "u", "change": 0.1}])
    file = Exported(policy_model(policy, table, rules_of(policy, {"fallback": {"u": 1}}))[0])
    file.memory = np.zeros((1, file.notes["memory"]["width"]), np.float32)
    file.memory[:, file.notes["takeover"]["known"]], file.memory[:, file.notes["takeover"]["applied"]["u"]] = 1, -1
    outputs = file.step(x=NAN)
    assert {name: cells.item() for name, cells in outputs.items()} == pytest.approx(
        {"u": -0.9, "status": FAILED, "input_status": FAILED}
    )


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["gradient", "mpc"])
def test_a_gap_in_a_forecast_takes_the_value_before_it(look_ahead, optimiser):
    look_ahead({"optimiser": optimiser})
    now = {"store": [1.5], "load": [0.3], "price": [0.1], "existing_heat": [0.5]}
    prices = np.array([0.1, 1, 1, 1, 0.1, 0.1, 1, 1])[:, None]
    ahead = {"load": np.full((8, 1), 0.3), "price": prices}
    expected = revive.load_policy(look_ahead.run).infer(now, ahead)
    policy = revive.load_policy(look_ahead.run, guard=look_ahead.run / "policies/1/guard.yaml")
    holed = np.where(np.diff(prices, axis=0, prepend=0.1) == 0, [[NAN], [-999.9]] * 4, prices)
    assert policy.infer(now, ahead | {"price": holed}) == pytest.approx(expected, abs=1e-6)
    assert (policy.status, policy.input_status["price"]) == (NO_FORECAST, NO_FORECAST)
    for nothing in (None, ahead | {"load": None}):
        assert 0 <= policy.infer(now, nothing)[0] <= 1
        assert policy.input_status["load"] == NO_FORECAST
    assert hasattr(policy, "plan") == (optimiser == "mpc")
    for reading, status in ((NAN, HELD), (1.4, 0), (6.0, UNFAMILIAR)):
        assert 0 <= policy.infer(now | {"store": [reading]}, ahead)[0] <= 1
        assert policy.status == status


@pytest.mark.slow
def test_the_written_guard_lets_the_policy_act_on_the_logs_and_is_exported(run, tmp_path, revive_command):
    optimize(run)
    file = run / "policies/1/guard.yaml"
    assert revive_command("export", run, "--guard", file, "--out", tmp_path / "policy.onnx")[0] == 0
    exported, policy = Exported(tmp_path / "policy.onnx"), revive.load_policy(run, guard=file)
    for level, status in ((2, 0), (-999.9, HELD), (-3, UNFAMILIAR | NO_EXISTING)):
        values = {"level": [level], "demand": [1], "existing_valve": [NAN]}
        valve, outputs = policy.infer(values), exported.step(**values)
        assert (policy.status, outputs["status"]) == (status, status)
        assert outputs["valve"][0] == pytest.approx(valve, abs=1e-3)
    assert valve == pytest.approx(35, abs=3)  # the mean of the logs
    printed = revive_command("export", run, "--what", "simulator", "--guard", file, "--out", tmp_path / "plant.onnx")[1]
    assert "--guard are for `--what policy`" in printed
    with pytest.raises(ReviveError, match="path of a guard file"):
        revive.load_policy(run, guard=True)
