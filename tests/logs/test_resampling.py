"""Readings at any times, with a task that says how they become rows."""

import numpy as np
import pandas as pd
import pytest
from data_plants import NUMBER, make_task
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from revive.errors import ReviveError
from revive.logs.audit.audit import audit
from revive.logs.reading import read_logs
from revive.logs.tables.resampled import rows as resampled_rows
from revive.task import with_externals

nan = np.nan
LONG = {"time": "t", "tag": "tag", "value": "value", "period": "10s"}
WIDE = {"time": "t", "period": "10s", "resample": "hold"}
DAY = pd.Timestamp("2024-03-14")


def long(dated=False, **signals):
    """Each signal is a list of (seconds, value)."""
    rows = [(tag, second, value) for tag, readings in signals.items() for second, value in readings]
    table = pd.DataFrame(rows, columns=["tag", "t", "value"]).sort_values("t", kind="stable", ignore_index=True)
    return table.assign(t=DAY + pd.to_timedelta(table.t, "s")) if dated else table


def read(tables, columns=None, base=LONG, **data):
    return read_logs(make_task(columns=columns, data=base | data), tables, {})


def xs(logs):
    return logs.values["x"][:, 0]


def us(logs):
    return logs.values["u"][:, 0]


def kinds(logs):
    return [finding.kind for finding in logs.findings]


X = [(0, 1), (4, 2), (15, 6), (18, 3), (36, 12), (40, 0)]
U = [(0, 7)]


@pytest.mark.parametrize(
    ("rule", "age", "expected"),
    [
        ("hold", 60, [1, 2, 3, 3, 0]),
        ("hold", 6, [1, 2, 3, nan, 0]),
        ("interpolate", 60, [1, 2 + 4 * 6 / 11, 4, 9, 0]),
        ("interpolate", 11, [1, 2 + 4 * 6 / 11, nan, nan, 0]),
        ("blank", 60, [1, 2, 3, nan, 0]),
        ("blank", 3, [1, nan, 3, nan, 0]),
        ("average", 60, [1, (4 * 1 + 6 * 2) / 10, (5 * 2 + 3 * 6 + 2 * 3) / 10, 3, (6 * 3 + 4 * 12) / 10]),
        ("average", 5, [1, (4 * 1 + 5 * 2) / 9, (3 * 6 + 2 * 3) / 5, 3, 12]),
    ],
)
def test_each_rule_and_age_by_hand(rule, age, expected):
    logs = read(long(x0=X, u0=U), resample={"x0": {"rule": rule, "max_age": age}})
    assert_allclose(xs(logs), expected, rtol=1e-6)
    assert (logs.stamps.tolist(), us(logs).tolist()) == ([0, 10, 20, 30, 40], [7] * 5)


def test_even_readings_get_their_plain_mean_and_a_constant_stays_exact():
    values = np.r_[np.random.default_rng(0).normal(size=21), np.full(20, 0.1)]
    logs = read(long(x0=list(enumerate(values)), u0=U), resample="average")
    assert_allclose(xs(logs)[1:3], values[1:21].reshape(2, 10).mean(1), rtol=1e-6)
    assert (xs(logs)[3:] == np.float32(0.1)).all()


@pytest.mark.parametrize(("rule", "expected"), [("interpolate", 2), ("average", 350 + 20 * 0.2)])
def test_an_angle_is_blended_the_short_way(rule, expected):
    columns = {"x": [NUMBER | {"min": 0, "max": 360, "wraps": True}], "u": [NUMBER]}
    x = (
        [(0, 350), (7, 350), (12, 10), (20, 10)]
        if rule == "interpolate"
        else [(at, 350 if at < 9 else 10) for at in range(21)]
    )
    assert xs(read(long(x0=x, u0=U), columns, resample=rule))[1] == pytest.approx(expected)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.integers(1, 5990), min_size=1, max_size=40, unique=True),
    st.sampled_from(["hold", "average", "blank"]),
    st.sampled_from([0, 3, 50, 97]),
)
def test_no_row_takes_an_input_from_the_future(tenths, rule, lag):
    """Each reading's value is its own time."""
    x = [(second + lag / 10, 1) for second in range(0, 600, 10)]
    times = np.sort(tenths) / 10
    logs = read(
        long(x0=x, u0=[(-5, -5), *zip(times, times, strict=True)]),
        resample={"u0": {"rule": rule, "max_age": "1h"}},
        shortest=1,
    )
    assert not (us(logs) > logs.stamps + 1e-3).any()
    if rule == "hold":
        assert_allclose(us(logs), np.r_[-5, times][np.searchsorted(times, logs.stamps + 1e-6)], atol=1e-3)


@pytest.mark.parametrize("start", [0, 4, 9.9])
@pytest.mark.parametrize("lags", [(0, 0.3), (0.3, 0)])
def test_the_tags_of_one_scan_share_a_row(start, lags):
    x, u = ([(start + 10 * row + lag, row**2) for row in range(6)] for lag in lags)
    logs = read(long(dated=True, x0=x, u0=u), resample="interpolate")
    assert xs(logs).tolist() == us(logs).tolist() == [0, 1, 4, 9, 16, 25]
    assert_allclose(logs.stamps - DAY.timestamp(), start + 0.3 + 10 * np.arange(6), atol=1e-3)


def test_rows_follow_the_local_clock():
    minutes = np.cumsum(np.random.default_rng(0).integers(1, 20, 40))
    table = long(dated=True, x0=[(60 * each, each) for each in minutes], u0=U)
    logs = read(table, period="1h", zone="Asia/Kolkata")
    assert set(logs.stamps % 3600) == {1800}


@pytest.mark.parametrize("order", ["time", "tag", "newest", "shuffled"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_every_shape_and_order_gives_the_same_rows(tmp_path, order, suffix):
    table = long(dated=True, x0=X, u0=[(0, 7), (9, 8), (33, 9)], other=[(2, 5), (3, 5)])
    orders = {"tag": table.sort_values("tag", kind="stable"), "newest": table[::-1]}
    table = (orders | {"shuffled": table.sample(frac=1, random_state=0)}).get(order, table)
    wide = table.pivot(index="t", columns="tag", values="value").reset_index()
    own = [
        table[table.tag == tag].reset_index()[["t", "value"]].set_axis([f"{tag} t", tag], axis=1)
        for tag in ("x0", "u0")
    ]
    by_tag = {"time": "x0 t", "times": {"x0": "x0 t", "u0": "u0 t"}, "period": "10s"}
    for form, base in ((table, LONG), (wide, WIDE), (wide, LONG), (pd.concat(own, axis=1), by_tag)):
        write = {".csv": form.to_csv, ".parquet": form.to_parquet, ".xlsx": form.to_excel}[suffix]
        write(path := tmp_path / f"logs{suffix}", index=False)
        logs = read(path, base=base)
        assert (xs(logs).tolist(), us(logs).tolist()) == ([1, 2, 3, 3, 0], [7, 8, 8, 8, 9])


def test_words_and_numbers_share_the_value_column(tmp_path):
    lines = [f"x0;{row};{row},5\nu0;{row};{'ON' if row > 150_000 else '0'}\n" for row in range(0, 1_700_000, 10)]
    (path := tmp_path / "logs.csv").write_text("tag;t;value\n" + "".join(lines).replace(";ON", ";1", 140_000))
    columns = {"x": [NUMBER], "u": [{"type": "category", "values": ["0", "1", "ON"]}]}
    logs = read(path, columns, decimal=",")  # large enough for a piece without words
    assert_array_equal(xs(logs), np.arange(0, 1_700_000, 10) + 0.5)
    assert us(logs)[[0, 20_000, -1]].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("value", "keys"), [(nan, {}), (-1, {"missing": [-1]}), ("Bad", {"missing": ["Bad"]}), (0, {"quality": "q"})]
)
def test_a_failed_reading_ends_the_one_before_it(value, keys):
    table = long(x0=[(at, 1) for at in range(0, 50, 10)], u0=[(0, 5), (12, value), (35, 6)])
    logs = read(table.assign(q=np.where(table.t == 12, "Bad", "Good")), **keys)
    assert_array_equal(us(logs), [5, 5, nan, nan, 6])


def test_a_code_is_not_blended_into_its_neighbours():
    values = np.where(np.arange(61) == 33, -9999, 20 + np.sin(np.arange(61)))
    logs = read(long(x0=list(enumerate(values)), u0=U), resample="average")
    assert 19 < xs(logs).min() < xs(logs).max() < 21
    assert kinds(logs) == ["absurd"]


def test_a_silence_of_all_tags_ends_the_trajectory_and_nothing_is_held_into_it():
    table = long(x0=[(0, 1), (20, 2), (200, 3), (210, 4)], u0=U)
    logs = read(table, resample={"max_age": "1h"})
    assert (xs(logs).tolist(), logs.ends.tolist(), kinds(logs)) == ([1, 1, 2, 3, 4], [3, 5], ["long_gap"])
    assert_array_equal(us(logs), [7, 7, 7, nan, nan])
    assert read(table, resample={"max_age": "1h"}, longest_gap="3min").ends.tolist() == [22]
    awake = long(x0=[(0, 1), (20, 2), (200, 3), (210, 4)], u0=U, other=[(at, 0) for at in range(0, 200, 30)])
    assert read(awake, resample={"max_age": "1h"}).ends.tolist() == [22]


def test_a_stale_reading_is_named_by_its_time():
    task = make_task(data=LONG | {"resample": {"u0": {"max_age": "25s"}}, "zone": "Europe/Berlin"})
    logs = read_logs(task, long(dated=True, x0=[(at, at) for at in range(0, 50, 10)], u0=U), {})
    texts = {finding.kind: finding.text for finding in audit(task, logs).findings}
    assert "at 2024-03-14 00:00:30 and 2024-03-14 00:00:40: missing in 2 rows" in texts["missing"]
    assert "older than 25s" in texts["stale"]


def test_rows_after_the_last_state_are_left_out_and_named():
    logs = read(long(x0=[(0, 1), (10, 2)], u0=[(at, at) for at in range(0, 200, 10)]), resample="interpolate")
    assert (logs.rows, kinds(logs)) == (2, ["no_state"])


def test_values_are_held_from_one_file_into_the_next_and_overlaps_count_once():
    table = long(dated=True, x0=[(at, at) for at in range(0, 100, 10)], u0=[(0, 7), (12, 8)])
    early, late = table[:8], table[6:]
    logs = read([late, early], resample={"max_age": "1h"})
    assert (xs(logs).tolist(), us(logs).tolist()) == (list(range(0, 100, 10)), [7, 7, *[8] * 8])
    assert ([(each.name, each.end) for each in logs.sources], kinds(logs)) == ([("data[1]", 4), ("data[0]", 10)], [])
    assert logs.fingerprint_of(logs.sources[0]) == read(early).sources[0].digest != logs.sources[1].digest


def test_a_file_for_each_tag_and_files_of_other_tags():
    tables = [long(x0=X), long(u0=U), long(other=X)]
    assert us(read(tables)).tolist() == [7] * 5


def test_files_that_disagree_are_never_mixed():
    first, second = (
        long(dated=True, x0=[(at + lag, level) for at in range(0, 40, 10)]) for lag, level in ((0, 1), (5, 2))
    )
    logs = read([first, second, weather := long(dated=True, u0=[(0, 7), (20, 8)])])
    assert (xs(logs).tolist(), logs.ends.tolist(), kinds(logs)) == ([1] * 4 + [2] * 4, [4, 8], ["overlap"])
    assert us(logs).tolist() == [7, 7, 8, 8] * 2
    with pytest.raises(ReviveError, match=r"disagrees with data.1. on 'u0'"):
        read([first, weather, weather.assign(value=0)])


def test_nothing_is_held_from_one_episode_into_another():
    first = long(x0=[(0, 1), (10, 2), (20, 3)], u0=U).assign(batch="A")
    second = long(x0=[(0, 4), (10, 5), (20, 6)], u0=[(8, 9)]).assign(batch="B")
    logs = read(pd.concat([first, second]).sort_values("t", kind="stable"), episode="batch")
    assert (xs(logs).tolist(), logs.ends.tolist()) == ([1, 2, 3, 4, 5, 6], [3, 6])
    assert_array_equal(us(logs), [7, 7, 7, nan, 9, 9])


def test_of_two_readings_with_one_stamp_the_later_counts():
    logs = read(long(x0=[*X, (40, 0)], u0=[(0, 7), (20, 7), (20, 8)]))
    assert (us(logs).tolist(), kinds(logs)) == ([7, 7, 8, 8, 8], ["duplicate_stamp"])
    with pytest.raises(ReviveError, match="lack seconds"):
        read(long(dated=True, x0=[(at // 6 * 60, at) for at in range(60)], u0=U))


@pytest.mark.parametrize("first", ["2024-03-30 22:00", "2024-10-26 22:00"])
@pytest.mark.parametrize("minutes", [10, 60])
def test_a_change_of_the_clocks_is_no_gap(first, minutes):
    times = pd.date_range(first, periods=480 // minutes, freq=f"{minutes}min", tz="Europe/Berlin").tz_localize(None)
    table = pd.DataFrame(
        {"t": times.repeat(2), "tag": ["x0", "u0"] * len(times), "value": np.arange(2 * len(times)) // 2}
    )
    logs = read(table, period=f"{minutes}min", zone="Europe/Berlin")
    assert xs(logs).tolist() == us(logs).tolist() == list(range(len(times)))
    assert (len(logs.ends), kinds(logs)) == (1, [])


def test_the_order_of_all_lines_places_a_lone_change_in_the_repeated_hour():
    times = pd.date_range("2024-10-27 01:00", periods=8, freq="30min", tz="Europe/Berlin").tz_localize(None)
    table = pd.concat(
        [
            pd.DataFrame({"t": times, "tag": "x0", "value": 1}),
            pd.DataFrame({"t": times, "tag": "u0", "value": range(8)}).loc[[0, 3]],
        ]
    )
    logs = read(table.sort_index(kind="stable"), period="30min", zone="Europe/Berlin")
    assert (us(logs).tolist(), kinds(logs)) == ([0] * 3 + [3] * 5, [])


def test_a_lone_change_in_the_repeated_hour_is_kept_and_never_early():
    times = pd.date_range("2024-10-27 01:00", periods=8, freq="30min", tz="Europe/Berlin").tz_localize(None)
    changes = pd.DataFrame({"t": times[[0, 3]], "tag": "u0", "value": [7, 8]})
    table = pd.concat([pd.DataFrame({"t": times, "tag": "x0", "value": 1}), changes])
    logs = read(table, period="30min", zone="Europe/Berlin")
    assert (us(logs).tolist(), kinds(logs)) == ([7] * 5 + [8] * 3, ["repeated_hour"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"resample": {"u0": "interpolate"}}, "u0: .*from the future"),
        ({"resample": {"x0": "mean"}}, "not a rule"),
        ({"resample": {"x0": None}}, "x0"),
        ({"resample": {"x9": "hold"}}, "No column is called 'x9'"),
        ({"resample": {"x0": {"rule": "hold", "maxage": "1h"}}}, "Did you mean 'max_age'"),
        ({"resample": {"x0": {"max_age": "soon"}}}, "a duration"),
        ({"resample": {"x0": "hold", "X 0": "blank"}}, "given twice"),
        ({"value": "tag"}, "different columns"),
        ({"good": [0]}, "needs a column of quality flags"),
        ({"quality": "q", "good": {"p": [0]}}, "not a quality column"),
        ({"tag": "tags"}, "no tag column 'tags'. If it is 'tag'"),
    ],
)
def test_a_wrong_key_gets_a_message(keys, message):
    with pytest.raises(ReviveError, match=message):
        read(long(x0=X, u0=U), **keys)


def test_absent_tags_and_time_columns_get_a_message():
    with pytest.raises(ReviveError, match=r"no tag 'u0'\. If it is 'u00'"):
        read(long(x0=X, u00=U))
    with pytest.raises(ReviveError, match="no reading of any of the task's columns"):
        read(long(a=X))
    with pytest.raises(ReviveError, match="no column 'when', which holds the times of 'u0'"):
        read(pd.DataFrame({"t": [0, 10], "x0": 1, "u0": 2}), base=WIDE, times={"x0": "t", "u0": "when"})
    with pytest.raises(ReviveError, match="does not say which is that of 'u0'"):
        read(pd.DataFrame({"t": [0, 10], "x0": 1, "when": [5, 25], "u0": 2}), base=WIDE, times={"x0": "t"})
    assert kinds(read(long(x0=X, u0=U, U0=[(20, 8)]))) == ["similar_tag"]


def test_a_switch_is_never_blended():
    columns = {"x": [{"type": "discrete", "min": 0, "max": 1, "num": 2}], "u": [NUMBER]}
    table = long(x0=[(0, 0), (7, 1), (13, 0), (20, 0)], u0=U)
    assert xs(read(table, columns, resample="average")).tolist() == [0, 1, 0]
    with pytest.raises(ReviveError, match="discrete column does not have"):
        read(table, columns, resample={"x0": "average"})


def test_too_many_rows_are_refused_before_they_are_made(monkeypatch):
    monkeypatch.setattr(resampled_rows, "MAX_RESAMPLED_CELLS", 9)
    with pytest.raises(ReviveError, match="limit of 9 cells"):
        read(long(x0=X, u0=U))


def test_a_column_that_only_a_reward_reads_is_resampled_too():
    columns = {"x": [NUMBER], "u": [NUMBER], "tariff": [NUMBER]}
    task = make_task(columns=columns, data=LONG | {"resample": {"tariff0": {"max_age": "15s"}}})
    table = long(x0=X, u0=U, tariff0=[(0, 3)], price=[(0, 4)])
    values = read_logs(with_externals(task, ["tariff", "price"]), table, {}).values
    assert_array_equal(np.hstack([values["tariff"], values["price"]]).T, [[3, 3, nan, nan, nan], [4] * 5])


def test_a_tag_may_have_no_reading_in_one_file():
    first = pd.DataFrame({"t": [0, 10], "x0": 1, "when": [0, nan], "u0": [7, nan]})
    second = first.assign(t=[20, 30], when=nan, u0=nan)
    assert us(read([first, second], base=WIDE, times={"x0": "t", "u0": "when"})).tolist() == [7] * 4


@pytest.mark.parametrize(("lags", "first"), [([3] * 6, nan), ([0.1] * 6, 0), ([2, -2] * 3, 0)])
def test_a_tidy_second_table_that_is_always_late_is_not_read_from_the_future(lags, first):
    rows = np.arange(6)
    tables = [pd.DataFrame({"t": 10 * rows, "x0": 1}), pd.DataFrame({"t": 10 * rows + lags, "u0": rows})]
    assert_array_equal(us(read(tables, base={"time": "t", "period": "10s"})), [first, *(rows[1:] - np.isnan(first))])


def test_a_pulse_between_two_rows_shows_in_the_average():
    logs = read(long(x0=[(0, 0), (41, 100), (49, 0), (70, 0)], u0=U), resample="average")
    assert xs(logs).tolist() == [0, 0, 0, 0, 0, 80, 0, 0]


def test_an_episode_that_is_too_short_for_a_row_does_no_harm():
    table = pd.concat([long(x0=X, u0=U).assign(batch="A"), long(x0=[(101, 1), (102, 2)]).assign(batch="B")])
    assert read(table, episode="batch", resample="average").rows == 5


def test_a_blank_tag_continues_only_a_block():
    table = long(x0=X, u0=[(0, 7), (19, 8)])
    logs = read(table.assign(tag=table.tag.mask(table.t == 19)))
    assert (xs(logs).tolist(), us(logs).tolist(), kinds(logs)) == ([1, 2, 3, 3, 0], [7] * 5, ["fragment"])
    blocks = table.sort_values("tag", kind="stable")
    assert us(read(blocks.assign(tag=blocks.tag.mask(blocks.tag.duplicated())))).tolist() == [7, 7, 8, 8, 8]


def test_an_episode_that_comes_again_is_not_held_through_another():
    table = long(x0=[(10 * row, row) for row in range(9)], u0=[(0, 7), (30, 7), (60, 7)])
    logs = read(table.assign(batch=np.where(table.t // 30 == 1, "B", "A")), episode="batch")
    assert sorted(xs(logs)[logs.logged]) == list(range(9))


def test_a_silence_ends_an_action_from_another_file():
    tables = [long(x0=[(0, 1), (10, 2), (200, 3), (210, 4)]), long(u0=U)]
    assert us(read(tables, resample={"max_age": "1h"})).tolist() == [7] * 4
    task = make_task({"u": ["x"], "next_x": ["x", "u"]}, data=LONG | {"resample": {"max_age": "1h"}})
    assert_array_equal(us(read_logs(task, tables, {})), [7, 7, nan, nan])


@pytest.mark.parametrize("order", ["time", "newest", "tag", "tag, newest", "shuffled"])
@pytest.mark.parametrize("seed", range(8))
def test_no_order_of_lines_brings_an_action_forward_in_the_repeated_hour(order, seed):
    times = pd.date_range("2024-10-27 00:00", periods=36, freq="10min", tz="Europe/Berlin").tz_localize(None)
    moves = np.union1d(0, np.random.default_rng(seed).choice(np.arange(8, 28), 4))
    table = pd.DataFrame({"t": times, "tag": "x0", "value": range(36)})
    table = pd.concat([table, table.iloc[moves].assign(tag="u0")]).sort_index(kind="stable")
    table = table.sort_values("tag", kind="stable") if "tag" in order else table
    table = table.sample(frac=1, random_state=seed) if order == "shuffled" else table[:: -1 if "newest" in order else 1]
    logs = read(table, period="10min", zone="Europe/Berlin", longest_gap=20, resample={"max_age": "1d"})
    assert not (us(logs) > (logs.stamps - logs.stamps[0]) / 600).any()
