"""Exports as historians write them, from `init` to the arrays."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from revive.cli import main
from revive.errors import ReviveError
from revive.logs.audit.audit import audit
from revive.logs.clock import row_text, stamp_cell, to_row
from revive.logs.reading import read_logs
from revive.pipelines.prepare import init
from revive.task import parse_task, read_task

ROWS = 600
TIMES = pd.date_range("2024-07-13", periods=ROWS, freq="5min")


def plant(rows=ROWS, **more):
    rng = np.random.default_rng(0)
    valve = rng.integers(1, 99, ROWS // 20).repeat(20).astype(float)
    temp = 50 + np.convolve(valve - 50, 0.02 * 0.85 ** np.arange(40))[:ROWS] + rng.normal(0, 0.02, ROWS)
    return pd.DataFrame({"Time": TIMES, "Temp": temp.round(3), "Valve": valve})[:rows].assign(**more)


def on_change(table, share=0.01):
    """Blanks each cell that is within a deadband of the last one kept."""
    table = table.copy()
    for name in table.columns[1:]:
        last, band, values = np.inf, share * np.ptp(table[name].to_numpy()), table[name].to_numpy(copy=True)
        for row, value in enumerate(values):
            last, values[row] = (value, value) if abs(value - last) > band else (last, np.nan)
        table[name] = values
    return table


def melted(table, tag="Tag", value="Value"):
    return table.melt("Time", var_name=tag, value_name=value).dropna().sort_values("Time", kind="stable")


@pytest.fixture
def load(tmp_path):
    """Saves the tables, runs `init` and reads them. It gives the task's `data` section and a frame of the logs."""

    def load(*tables, header=True, **flags):
        paths = [tmp_path / f"{at}.csv" for at in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            path.write_text(table if isinstance(table, str) else table.to_csv(index=False, header=header))
        proposal, _ = init(paths, tmp_path / "task.yaml", flags, force=True)
        task = read_task(tmp_path / "task.yaml")
        logs = read_logs(task, [path for path in paths if str(path) in proposal.files], {})
        cells = {
            c.name: logs.values[name][:, at]
            for name in task.own
            for at, c in enumerate(task.columns[name])
            if not c.clock
        }
        load.logs, load.task, load.guesses = logs, task, "\n".join(proposal.guesses)
        return proposal.data, pd.DataFrame(cells)

    return load


def assert_same(read, expected):
    assert sorted(read) == sorted(expected.columns[1:])
    assert_allclose(read[expected.columns[1:]], expected.iloc[:, 1:], rtol=1e-6)


@pytest.mark.parametrize(
    ("tag", "value", "flags"),
    [
        ("Tag", "Value", {}),
        ("TagName", "Avg", {}),
        ("Bezeichnung", "Wert", {}),
        ("_field", "_value", {}),
        ("What", "How much", {"tag": "What", "value": ["How much"]}),
    ],
)
@pytest.mark.parametrize("action", [[], ["valve"]])
def test_a_long_table_gives_a_column_for_each_tag(load, tag, value, flags, action):
    table = melted(plant(), tag, value)
    table = table.assign(Time=table.Time + pd.to_timedelta((table[tag] == "Valve") * 1, "s"), Unit="-", Quality="Good")
    data, read = load(table, action=action, **flags)
    assert data["period"] == "5min"
    assert_same(read, plant())


def test_tags_may_be_numbers_and_values_may_be_words(load):
    table = melted(plant(Pump=np.where(np.arange(ROWS) % 50 < 20, "ON", "OFF")), "Tag id")
    _, read = load(table.replace({"Tag id": {"Temp": "0101", "Valve": "102", "Pump": "103"}}))
    assert_allclose(read["0101"], plant().Temp, rtol=1e-6)
    assert_array_equal(read["103"], np.arange(ROWS) % 50 < 20)


@pytest.mark.parametrize(
    "header",
    [
        ["Temp time", "Temp", "Valve time", "Valve"],
        ["Timestamp", "Temp", "Timestamp", "Valve"],
        ["", "Temp", "", "Valve"],
    ],
)
@pytest.mark.parametrize("time_first", [True, False])
def test_each_tag_is_read_by_its_own_time(load, header, time_first):
    slow = plant()[::4].reset_index(drop=True)
    table = pd.concat([plant()[["Time", "Temp"]], slow[["Time", "Valve"]]], axis=1)
    order = [0, 1, 2, 3] if time_first else [1, 0, 3, 2]
    _, read = load(table.iloc[:, order], header=[header[at] for at in order], action=["Valve"])
    assert_same(read, plant())


@pytest.mark.parametrize("shape", ["long", "cells", "lines"])
@pytest.mark.parametrize("action", [[], ["Valve"]])
def test_a_change_of_value_export_is_one_trajectory_of_held_values(load, shape, action):
    sparse = on_change(plant())
    lines = sparse.dropna(how="all", subset=["Temp", "Valve"])
    data, read = load({"long": melted(sparse), "cells": sparse, "lines": lines}[shape], action=action)
    assert (data["period"], len(load.logs.ends)) == ("5min", 1)
    assert len(read) > lines.index[-1]
    assert_same(read, sparse.ffill()[: len(read)])


@pytest.mark.parametrize("share", [0.005, 0.02, 0.05])
def test_whole_rows_that_come_only_when_a_value_moves_are_held(load, share):
    moved = on_change(plant(), share).iloc[:, 1:].notna().any(axis=1)
    data, read = load(plant()[moved], action=["Valve"])
    assert data["period"] == "5min"
    assert_same(read, plant().where(moved).ffill()[: moved[moved].index[-1] + 1])


@pytest.mark.parametrize(
    "top", ["Temp,,Valve,\n", "Temp,,Valve,\nTime,Value,Time,Value\n", ",Temp,,Valve\nTime,Value,Time,Value\n"]
)
def test_a_tag_may_be_named_above_its_pair_of_columns(load, top):
    table = pd.concat([plant()[["Time", "Temp"]], plant()[::2].reset_index()[["Time", "Valve"]]], axis=1)
    assert_same(load(top + table.to_csv(index=False, header=False), action=["Valve"])[1], plant())


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("TREND_QSTATUS", "Good", "Bad"),
        ("dataintegrity", 192, 0),
        ("Good", True, False),
        ("StatusCode", "0x00000000", "0x80310000"),
        ("Validity", 1, 0),
        ("Status", "{ok}", "{fault}"),
    ],
)
def test_the_quality_column_of_a_long_table_has_many_names(load, name, good, bad):
    failed, table = np.arange(ROWS) % 31 == 7, melted(plant()).assign(Questionable=False, Unit="K")
    table[name] = [bad if row < ROWS and failed[row] else good for row in table.index]
    assert_same(load(table)[1], plant(Temp=plant().Temp.mask(failed)))
    assert "Not read: 'Questionable', 'Unit'." in load.guesses


def test_annotations_above_the_header_and_a_value_column_for_each_type(load):
    table = melted(plant(), "_field", "floatvalue").assign(result="")
    table["intvalue"] = table.floatvalue.where(table._field == "Valve").astype("Int64")
    table["floatvalue"] = table.floatvalue.mask(table._field == "Valve")
    notes = "#group,false,false,true,true\n#datatype,string,double,string,long\n#default,,,,\n"
    assert_same(load(notes + table.to_csv(index=False))[1], plant())


@pytest.mark.parametrize("order", ["Time", "Device"])
def test_machines_with_tags_of_one_name_are_not_blended(load, order):
    second = melted(plant(Time=TIMES + pd.Timedelta("7s"), Temp=plant().Temp + 9)).assign(Device="B")
    table = pd.concat([melted(plant()).assign(Device="A"), second]).sort_values(order, kind="stable")
    with pytest.raises(ReviveError, match=r"'Device'.*--episode"):
        load(table)
    assert_allclose(load(table, episode="Device")[1].Temp, np.r_[plant().Temp, plant().Temp + 9], rtol=1e-6)


def test_a_file_for_each_tag(load, tmp_path):
    tables = [plant(Quality="Good")[["Time", name, "Quality"]] for name in ("Valve", "Temp")]
    assert_same(load(*tables, action=["Valve"])[1], plant())
    with pytest.raises(ReviveError, match="If each file holds one tag"):
        load(*(table.set_axis(["Time", "Value", "Quality"], axis=1) for table in tables), action=["0"])


def test_a_lab_sheet_is_not_filled_forward(load):
    lab = pd.DataFrame({"Time": TIMES[::48] + pd.Timedelta("2min"), "Purity": RANDOM[0, :13]})
    read = load(plant(), lab, state=["Purity"], action=["Valve"])[1]
    assert_allclose(read.Purity.dropna(), lab.Purity, rtol=1e-6)
    assert_same(read.drop(columns="Purity"), plant())
    assert (load.task.measurements, load.task.nodes["next_state"].inputs) == (("lab",), ("action", "external", "state"))
    assert [each.kind for each in audit(load.task, load.logs).findings if each.level == "warning"] == []


def test_a_lab_value_among_the_states_of_a_tidy_table_gets_advice(load):
    load(TIDY["lab"])
    assert any("`lab: [state]`" in each.text for each in audit(load.task, load.logs).findings)


def test_the_corners_of_a_trend_are_joined_by_lines(load):
    rng = np.random.default_rng(0)
    corners = np.r_[0, np.sort(rng.choice(np.arange(1, ROWS - 1), 150, replace=False)), ROWS - 1]
    table = plant(Temp=np.interp(np.arange(ROWS), corners, 50 + rng.normal(size=152).cumsum()))
    sparse = on_change(table).assign(Temp=table.Temp[corners])
    assert_allclose(load(melted(sparse), action=["Valve"])[1].Temp, table.Temp, rtol=1e-6)


def test_an_outage_is_not_taken_for_a_quiet_spell_nor_a_shut_valve_for_an_outage(load):
    table = plant(Sun=np.maximum(0, np.sin(np.arange(ROWS) / 46)))
    table.loc[300:, "Time"] += pd.Timedelta("3D")
    _, read = load(melted(pd.concat([on_change(table[:300]), on_change(table[300:])])), external=["Sun"])
    assert len(load.logs.ends) == 2
    assert ROWS - 40 < len(read) <= ROWS
    assert read.notna().all(axis=None)


def test_a_sensor_that_falls_silent_is_not_held_for_days(load):
    sparse = on_change(plant(Wind=np.random.default_rng(1).normal(size=ROWS)))
    sparse.loc[200:499, "Wind"] = np.nan
    assert load(melted(sparse))[1].Wind[210:500].isna().all()


def test_each_column_gets_the_rule_that_suits_it(load):
    rng, rows = np.random.default_rng(0), {"Fast": 10, "Fast input": 10, "Slow": 900, "Purity": 14_400, "Flow SP": 900}
    parts = [
        pd.DataFrame(
            {
                "Time": (times := pd.date_range(TIMES[0], TIMES[-1], freq=f"{step}s")),
                "Tag": tag,
                "Value": rng.normal(size=len(times)),
            }
        )
        for tag, step in rows.items()
    ]
    data, read = load(pd.concat([melted(plant()), *parts]), action=["Valve"], external=["Fast input"], period="5min")
    rules = {"Temp": "interpolate", "Slow": "interpolate", "Fast": "average", "Purity": "blank"}
    assert {name: entry["rule"] for name, entry in data["resample"].items()} == dict.fromkeys(read, "hold") | rules
    assert read.Purity.notna().sum() == 13
    assert read.Fast.std() == pytest.approx(30**-0.5, rel=0.15)


def test_the_period_can_be_set(load):
    data, read = load(plant(), period="15min", action=["Valve"])
    assert data["period"] == "15min"
    assert_allclose(read.Valve, plant().Valve[::3])
    assert_allclose(read.Temp[1:], plant().Temp.rolling(3).mean()[3::3], rtol=1e-6)
    assert "resample" not in load(plant(), period="5min")[0]


def test_the_period_that_init_names_has_gaps_held(load):
    lost = TIDY["lost lines"]
    load(lost)
    assert "add --period 5min" in load.guesses
    expected = lost.reindex(range(lost.index[0], lost.index[-1] + 1)).ffill()
    assert_same(load(lost, period="5min")[1], expected)


def test_files_of_different_rates_join_at_the_slower(load):
    fast = pd.DataFrame(
        {"Time": pd.date_range(TIMES[300], periods=1000, freq="min"), "Temp": 40 + np.arange(1000) % 5, "Valve": 3}
    )
    data, read = load(plant(300), fast, action=["Valve"])
    assert (data["period"], load.logs.ends.tolist()) == ("5min", [500])
    assert_allclose(read.Temp[:300], plant(300).Temp, rtol=1e-6)
    assert_allclose(read.Temp[301:], 42)


def test_a_finer_table_of_externals_does_not_set_the_rows(load):
    weather = pd.DataFrame({"Time": pd.date_range(TIMES[0], periods=3000, freq="min"), "Out": np.sin(np.arange(3000))})
    data, read = load(plant(), weather, external=["Out"])
    assert data["period"] == "5min"
    assert_allclose(read.Out, weather.Out[::5], atol=1e-6)


def test_readings_at_random_times_get_a_round_period(load):
    seconds = np.cumsum(np.random.default_rng(0).exponential(80, 2000)).round(3)
    data, read = load(pd.DataFrame({"Time": TIMES[0] + pd.to_timedelta(seconds, "s"), "Temp": np.sin(seconds / 3000)}))
    assert (data["period"], len(load.logs.ends)) == ("1min", 1)
    assert_allclose(read.Temp, np.sin((load.logs.stamps - TIMES[0].timestamp()) / 3000), atol=0.01)


RANDOM = np.random.default_rng(1).random((3, ROWS))
TIDY = {
    "lost lines": plant()[RANDOM[0] > 0.25],
    "lost cells": plant(Blink=np.arange(ROWS) % 2).apply(lambda c: c if c.name == "Time" else c.mask(RANDOM[1] < 0.2)),
    "lab": plant(Purity=np.where(RANDOM[0] < 0.05, RANDOM[1], np.nan)),
    "a mode beside a value": plant(Mode=np.repeat(["AUTO", "MAN"] * 3, 100)).rename(columns={"Temp": "Value"}),
    "a name beside a value": plant(Name=np.repeat(["A", "B"] * 3, 100)).rename(columns={"Temp": "Value"}),
    "a time of storing": plant(Stored=TIMES + pd.to_timedelta(RANDOM[0] * 200, "s"), Flow=RANDOM[1]),
    "a start and an end": plant(End=TIMES + pd.Timedelta("5min"))[["Valve", "Time", "Temp", "End"]],
    "a meter of hours": plant(hours=900 + np.cumsum(RANDOM[0] / 12), Flow=RANDOM[1], Time=300 * np.arange(ROWS)),
    "a machine that is down": plant(Status=np.repeat(["Running", "Down"] * 3, 100)),
    "a flow near 192": plant(Q=(185 + 14 * RANDOM[0]).round(), **{"Valve quality": (1 + 4 * RANDOM[1]).round()}),
    "a recipe and a result": plant(
        Time=np.arange(ROWS) % 100, Batch=np.arange(ROWS) // 100, Recipe=np.repeat(["A", "B"] * 3, 100), Value=RANDOM[0]
    ),
    "a channel beside signals": plant(Value=RANDOM[0], Channel=np.where(RANDOM[1] < 0.5, "A", "B")),
    "many lost lines": plant()[RANDOM[0] > 0.35],
    "working days": plant(Time=pd.bdate_range("2020-01-01", periods=ROWS)),
    "a sequence with lost lines": plant(Phase=np.arange(ROWS) % 3 * 5.0)[RANDOM[0] > 0.1],
    "another zone": plant(UTC=TIMES - pd.Timedelta("2h"), Flow=RANDOM[0]),
    "a batch's start": plant(Started=TIMES.floor("4h"), Flow=RANDOM[0]),
    "signals named like flags": plant(
        **{"Valve status": RANDOM[0].round(), "Temp quality": RANDOM[1], "Quality": (5 * RANDOM[2]).round()}
    ),
    "shifts": plant()[np.arange(ROWS) % 100 < 40],
}


@pytest.mark.parametrize("name", TIDY)
@pytest.mark.parametrize("action", [[], ["Valve"]])
def test_a_tidy_table_stays_as_it_is(load, name, action):
    data, read = load(TIDY[name], action=action)
    assert not data.keys() & {"resample", "tag", "times", "quality"}
    for column in TIDY[name].select_dtypes("number").columns.difference(["Time", "Batch", "hours"]):
        assert_allclose(
            read[column][load.logs.logged], TIDY[name][column].iloc[load.logs.lines[load.logs.logged] - 2], rtol=1e-6
        )


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Temp quality", "Good", "Bad"),
        ("Temp.Status", "Good_LocalOverride", "Uncertain"),
        ("Temp_Q", 192, 0),
        ("Quality (Temp)", "Good", "Bad"),
        ("Temp Quality", 0, 1),
        ("Temp Quality", 1, 0),
        ("Temp flag", "", "BAD"),
        ("Quality", "OK", "Comm Fail"),
        ("Temp questionable", False, True),
    ],
)
@pytest.mark.parametrize("written", [0, "I/O Timeout 7"])
def test_a_quality_column_masks_its_tag(load, name, good, bad, written):
    failed, table = np.arange(ROWS) % 31 == 7, plant()
    table["Temp"] = table.Temp.astype(object).mask(failed, written)
    table.insert(2, name, [bad if each else good for each in failed])
    assert_same(load(table)[1], plant(Temp=plant().Temp.mask(failed)))


def test_quality_columns_of_one_name_and_of_one_long_table(load):
    flags = {name: np.where(np.arange(ROWS) % 9 == at, 0, 192) for at, name in enumerate(["Temp", "Valve"], start=1)}
    expected = plant(**{name: plant()[name].mask(each == 0) for name, each in flags.items()})
    table = plant(A=flags["Temp"], B=flags["Valve"])[["Time", "Temp", "A", "Valve", "B"]]
    assert_same(load(table, header=["Time", "Temp", "Quality", "Valve", "Quality"])[1], expected)
    table = plant().melt("Time", var_name="Tag").assign(Status=np.concatenate(list(flags.values())))
    assert_same(load(table, action=["Valve"])[1], expected)


def test_flags_in_doubt_are_asked_for(load):
    table = plant(**{"Temp quality": np.arange(ROWS) // 10 % 2})
    with pytest.raises(ReviveError, match="--good"):
        load(table)
    assert_array_equal(load(table, good=["1"])[1].Temp.isna(), table["Temp quality"] == 0)
    assert "Temp quality" in load(table, state=["Temp quality"])[1]
    table = plant(Checked=np.where(np.arange(ROWS) == 3, "no", "yes"))
    assert load(table, quality="Checked")[1].isna().sum().tolist() == [1, 1]
    assert read_logs(load.task, plant(), {}).findings[0].kind == "no_quality"


def test_a_marker_of_one_column_is_looked_for_in_all(load):
    failed = np.arange(ROWS) == 5
    table = plant(
        Flow=np.where(failed, -9999, 12_000 * RANDOM[0]),
        Mode=np.where(failed, "Bad", np.where(RANDOM[0] < 0.5, "ON", "OFF")),
    )
    table["Temp"], table["Valve"] = table.Temp.mask(failed, -9999), table.Valve.astype(object).mask(failed, "Bad")
    assert_array_equal(load(table)[1].isna(), np.tile(failed[:, None], 4))


def stamped(times, spelling):
    return plant(len(times), Time=times.strftime(spelling))


@pytest.mark.parametrize(
    "stamps",
    [
        *(TIMES.strftime(spelling) for spelling in ("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y-%m-%d %H:%M GMT")),
        *(TIMES.as_unit(unit).astype("int64") for unit in ("s", "ms", "us", "ns")),
    ],
)
@pytest.mark.parametrize("name", ["Time", "ts"])
def test_stamps_as_digits_and_unix_time_in_any_unit(load, stamps, name):
    data, _ = load(plant(Time=stamps).rename(columns={"Time": name}))
    assert data["period"] == "5min"
    assert_allclose(load.logs.stamps, TIMES.as_unit("s").astype("int64"), rtol=0, atol=1e-3)


@pytest.mark.parametrize("time", [[], [""], ["Unnamed: 0"]])
def test_a_time_column_without_a_name(load, time):
    assert list(load(plant().set_index("Time").rename_axis(None).Temp.to_csv(), time=time)[1]) == ["Temp"]
    data, read = load(plant().set_index("Time").rename_axis(None).to_csv(), time=time)
    assert data["period"] == "5min"
    assert_same(read, plant())
    assert read_logs(load.task, plant().set_index("Time").rename_axis(None), {}).rows == ROWS


@pytest.mark.parametrize(
    ("zone", "start", "written"),
    [
        ("Asia/Singapore", "2024-07-13", "UTC+08:00"),
        ("Europe/Paris", "2024-10-26", "Europe/Berlin"),
        ("America/Chicago", "2024-03-09", "America/Chicago"),
        ("UTC", "2024-07-13", None),
    ],
)
def test_the_zone_is_taken_from_the_offsets_or_asked_for(load, zone, start, written):
    times = pd.date_range(start, periods=ROWS, freq="5min", tz=zone)
    assert load(stamped(times, "%Y-%m-%d %H:%M%z"))[0].get("zone") == written
    assert ("Which time zone" in load.guesses) == (written is None)
    assert (len(load.logs.ends), to_row(f"{start} 08:00", load.logs)) == (1, 96)
    assert row_text(96, load.logs) == f"{start} 08:00" + ("" if written else " UTC")


def test_without_a_zone_a_written_stamp_says_utc_if_it_was_converted(load):
    for spelling, cell in (("%Y-%m-%d %H:%M", "2024-07-13 00:00"), ("%Y-%m-%d %H:%MZ", "2024-07-13 00:00 UTC")):
        load(stamped(TIMES, spelling))
        assert stamp_cell(load.logs.stamps[0], load.logs) == cell


def test_stamps_with_and_without_offsets_need_the_zone(load):
    times = TIMES.tz_localize("America/New_York")
    tables = stamped(times, "%Y-%m-%d %H:%M%z"), pd.DataFrame({"Time": TIMES, "Out": np.sin(np.arange(ROWS))})
    with pytest.raises(ReviveError, match=r"1.csv: its stamps have no UTC offset.*--zone"):
        load(*tables)
    assert_allclose(load(*tables, zone="America/New_York")[1].Out, tables[1].Out, atol=1e-6)
    del load.task.document["metadata"]["data"]["zone"]
    assert read_logs(parse_task(load.task.document, "task.yaml"), tables, {}).findings[0].kind == "zone"


@pytest.mark.parametrize(
    ("zone", "start", "spelling"),
    [
        ("Europe/Berlin", "2024-10-26", "%Y-%m-%d %H:%M:%S %Z"),
        ("Europe/London", "2024-03-30", "%d/%m/%Y %H:%M %Z"),
        ("America/Chicago", "2024-11-02", "%d-%b-%y %I:%M:%S %p %Z"),
        ("Asia/Singapore", "2024-07-13", "%Y-%m-%d %H:%M SGT"),
    ],
)
def test_the_name_of_a_zone_is_read_given_the_zone(load, zone, start, spelling):
    times = pd.date_range(start, periods=ROWS, freq="5min", tz=zone)
    with pytest.raises(ReviveError, match="--zone"):
        load(stamped(times, spelling))
    with pytest.raises(ReviveError, match="are called EDT and EST"):
        load(stamped(times, spelling), zone="America/New_York")
    load(stamped(times, spelling), zone=zone, date_order="dmy")
    assert_array_equal(load.logs.stamps, times.as_unit("s").astype("int64"))


@pytest.mark.parametrize("second", [["Time", "Valve", "Temp"], ["Valve", "Time", "Temp"], ["Time", "Temp", "Flow"]])
@pytest.mark.parametrize("timed", [True, False])
def test_a_second_header_with_other_columns_is_refused_at_its_line(load, second, timed):
    keep = slice(None) if timed else lambda table: table.columns != "Time"
    first, rest = plant()[:30].loc[:, keep], plant(Flow=1.5)[30:60][second].loc[:, keep]
    with pytest.raises(ReviveError, match="line 32: a second header"):
        load(first.to_csv(index=False) + rest.to_csv(index=False))


def test_a_repeated_header_does_no_harm(load):
    assert_same(load(plant()[:30].to_csv(index=False) + plant()[30:].to_csv(index=False))[1], plant())


@pytest.mark.parametrize(
    ("run", "times", "is_signal"),
    [
        (np.arange(ROWS) // 50 % 2, TIMES, True),
        (np.arange(ROWS) // 300, TIMES, True),
        (np.where(np.arange(ROWS) // 50 % 2, "ON", "OFF"), TIMES, True),
        (np.arange(ROWS) // 200, TIMES, False),
        (np.arange(ROWS) // 300, np.arange(ROWS) % 300, False),
        (np.arange(ROWS) % 2, TIMES[:300].repeat(2), False),
    ],
)
def test_a_running_status_is_not_an_episode(load, run, times, is_signal):
    data, read = load(plant(Time=times, Run=run))
    assert ("Run" in read, "episode" not in data) == (is_signal, is_signal)


@pytest.mark.parametrize(("words", "is_state"), [(["High"], True), (["High", "Low"], True), (["ON", "OFF"], False)])
def test_none_may_be_a_state(load, words, is_state):
    assert load(plant(Alarm=np.resize(["None", *words], ROWS)))[1].Alarm.notna().all() == is_state


@pytest.mark.parametrize(
    ("step", "spelling", "lost"),
    [
        ("10s", "%m/%d/%Y %H:%M", "seconds"),
        ("1h", "%Y-%m-%d", "the time of day"),
        ("100ms", "%Y-%m-%d %H:%M:%S", "fractions"),
    ],
)
def test_stamps_that_lost_their_end_are_named(load, step, spelling, lost):
    table = stamped(pd.date_range(TIMES[0], periods=ROWS, freq=step), spelling)
    with pytest.raises(ReviveError, match=f"stamps lack {lost}"):
        load(table.assign(Mode=np.where(RANDOM[0] < 0.5, "AUTO", "MAN")))


@pytest.mark.parametrize("shape", [lambda table: table, melted])
def test_only_keeps_the_named_columns(load, shape):
    table = shape(
        plant(
            **{
                "AHU1.Flow [l/s]": RANDOM[0],
                "AHU1.Fan": RANDOM[1],
                "Flat": 3.0,
                "Power": [f"{at} kW" for at in range(ROWS)],
            }
        )
    )
    assert list(load(table, only=["temp", "Flat"], action=["Valve"])[1]) == ["Valve", "Temp", "Flat"]
    assert list(load(table, only=["ahu1.*"], ignore=["*fan"])[1]) == ["AHU1.Flow [l/s]"]
    for flags, message in (
        ({"only": ["Tempp"]}, "--only.*Did you mean 'Temp'"),
        ({"only": ["Temp"], "ignore": ["Temp"]}, "both"),
    ):
        with pytest.raises(ReviveError, match=message):
            load(table, **flags)


@pytest.mark.parametrize("days", [1, 4, 12])
def test_the_command_that_init_suggests_runs(tmp_path, monkeypatch, capsys, days):
    monkeypatch.chdir(tmp_path)
    for day in range(days):
        plant()[day * 50 :][:50].to_csv(f"plant [A]'s day {day}.csv", index=False)
    pd.DataFrame({"Time": TIMES, "Unused": 1}).to_csv("unused.csv", index=False)
    assert main(["init", *map(str, Path().glob("*.csv")), "--out=-my task.yaml"]) == 0
    command = shlex.split(capsys.readouterr().out.split("Next: revive ")[1])
    assert len(command) < 9
    assert main(command) == 0
    assert f"{50 * days} good rows in 1 trajectory" in capsys.readouterr().out


@pytest.mark.parametrize("number", ['"1,234.5"', '"1.234,5"', "1'234.5", "1 234.5"])
def test_the_flags_that_init_suggests_work(tmp_path, monkeypatch, capsys, number):
    monkeypatch.chdir(tmp_path)
    Path("logs.csv").write_text(f"Temp,Valve\n3,1\n{number},2\n7,5\n5,4\n")
    assert main(["init", "logs.csv"]) == 1
    flags = shlex.split(capsys.readouterr().err.split("Give ")[1].split(", or correct")[0])
    assert main(["init", "logs.csv", *flags]) == 0
    assert read_logs(read_task("task.yaml"), "logs.csv", {}).values["state"][1, 0] == 1234.5


def test_init_says_little_of_many_columns(tmp_path, capsys):
    rng = np.random.default_rng(0)
    kinds = [lambda: rng.normal(size=60), lambda: rng.integers(2, size=60), lambda: np.full(60, rng.random())]
    table = pd.DataFrame({"Time": TIMES[:60]} | {f"Tag {at}": kinds[at % 3]() for at in range(500)})
    table.to_csv(tmp_path / "logs.csv", index=False)
    assert main(["init", str(tmp_path / "logs.csv"), "--out", str(tmp_path / "task.yaml")]) == 0
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) < 25
    assert "--only" in printed
    assert (tmp_path / "task.yaml").read_text().count("Left out") == 166


def test_a_full_disk_leaves_no_task_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ReviveError, match="No space left"):
        init(plant(), tmp_path / "new" / "task.yaml", {})
    assert list(tmp_path.iterdir()) == []
