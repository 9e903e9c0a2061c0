"""In Berlin the clocks went from 02:00 to 03:00 on 31 March 2024, and from 03:00 back to 02:00 on 27 October."""

import csv
import pickle
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from loguru import logger
from numpy.testing import assert_allclose, assert_array_equal
from run_plants import TINY

import revive
from revive import ReviveError
from revive.cli import main
from revive.control.what_if.views import as_csv
from revive.logs.calendar import utc_offsets
from revive.logs.clock import row_text, to_row
from revive.logs.reading import read_logs
from revive.task import parse_task, parse_yaml
from revive.task.zones import parse_zone

PAGE = (Path(__file__).parents[2] / "docs/calendar.md").read_text(encoding="utf-8")
BERLIN = "zone: Europe/Berlin"


def task(data=BERLIN, period="1h", clocks=("hour",), kind="type: continuous"):
    columns = "".join(f", {clock}: {{dim: c, {kind}, clock: {clock}}}" for clock in clocks)
    text = f"""metadata:
  graph: {{next_x: [x, c]}}
  columns: [x: {{dim: x, type: continuous}}{columns}]
  data:
    time: t
    period: {period}
    {data}"""
    return parse_task(parse_yaml(text, "task.yaml"), Path("task.yaml"))


def read(stamps, *arguments, more=None, **keys):
    frame = pd.DataFrame({"t": stamps, "x": np.arange(len(stamps), dtype=float)} | (more or {}))
    return read_logs(task(*arguments, **keys), frame, {})


def on(day, times):
    return [f"{day} {time}" for time in times.split()]


def utc(logs):
    return " ".join(pd.to_datetime(logs.stamps, unit="s").strftime("%H:%M"))


AUTUMN = pd.date_range("2024-10-26 23:00", periods=4, freq="h", tz="UTC")
LOCAL = AUTUMN.tz_convert("Europe/Berlin")
WALL = LOCAL.tz_localize(None)


@pytest.mark.parametrize(
    ("stamps", "keys"),
    [
        (AUTUMN, ""),
        (LOCAL, ""),
        (WALL, ""),
        (WALL[::-1], ""),
        (WALL.astype(str), ""),
        (LOCAL.astype(str), ""),
        (WALL.strftime("%d.%m.%Y %H:%M"), ""),
        (AUTUMN.strftime("%Y-%m-%dT%H:%MZ"), ""),
        (AUTUMN.strftime("%Y-%m-%d %H:%M UTC"), ""),
        (LOCAL.strftime("%Y%m%d %H%z"), "time_format: '%Y%m%d %H%z'"),
        (WALL.strftime("%Y%m%d %H"), "time_format: '%Y%m%d %H'"),
        ([each.timestamp() for each in AUTUMN], "time_format: unix"),
        (45592 + np.array([1, 2, 2, 3]) / 24, "time_format: spreadsheet"),
        (on("2024-10-27", "01:00 00:00Z 02:00 04:00+02:00"), ""),
    ],
)
def test_every_spelling_of_the_same_instants_gives_the_same_local_hours(stamps, keys):
    logs = read(stamps, f"{BERLIN}\n    {keys}")
    assert (utc(logs), logs.ends.tolist()) == ("23:00 00:00 01:00 02:00", [4])
    assert_allclose(logs.values["c"][:, 0], [1, 2, 2, 3])


def test_without_a_zone_stamps_are_as_written_or_in_utc():
    assert_allclose(read(LOCAL, "").values["c"][:, 0], [23, 0, 1, 2])
    assert [each.kind for each in read(on("2024-03-31", "00:00 01:00 03:00 04:00"), "").findings] == ["gap"]


@pytest.mark.parametrize(
    ("day", "period", "local", "expected", "findings"),
    [
        ("2024-03-31", "1h", "00:00 01:00 03:00", "23:00 00:00 01:00", []),
        ("2024-03-31", "1h", "01:00 02:00 04:00", "00:00 01:00 02:00", []),
        ("2024-10-27", "30min", "01:30 02:00 02:30", "23:30 00:00 00:30", []),
        ("2024-10-27", "30min", "02:00 02:30 03:00", "01:00 01:30 02:00", []),
        ("2024-10-27", "30min", "02:00 02:30 02:00 02:30", "00:00 00:30 01:00 01:30", []),
        ("2024-10-27", "20min", "01:40 02:00 02:20 02:00 02:20", "23:40 00:00 00:20 00:40 01:00 01:20", ["gap"]),
        ("2024-10-27", "1h", "00:00 01:00 02:00 03:00", "22:00 23:00 00:00 01:00 02:00", ["repeated_hour", "gap"]),
    ],
)
def test_the_order_of_rows_settles_a_change_of_the_clocks(day, period, local, expected, findings):
    logs = read(on(day, local), period=period)
    assert (utc(logs), len(logs.ends), [each.kind for each in logs.findings]) == (expected, 1, findings)


def test_machines_that_take_turns_are_settled_apart():
    logs = read(WALL.repeat(2), f"{BERLIN}\n    episode: unit", more={"unit": ["a", "b"] * 4})
    assert (logs.ends.tolist(), logs.values["x"][:, 0].tolist()) == ([4, 8], [0, 2, 4, 6, 1, 3, 5, 7])


def test_daily_rows_pass_a_midnight_that_is_skipped():
    logs = read(["2024-09-07", "2024-09-08", "2024-09-09"], "zone: America/Santiago", "1d", ["weekday"])
    assert logs.values["c"][:, 0].tolist() == [5, 6, 0]


def test_a_what_if_of_daily_rows_keeps_their_dates():
    logs = read(["2024-10-27", "2024-10-28", "2024-10-29"], period="1d")
    lines = as_csv(SimpleNamespace(first=0, outside_logs=[0, 0], traces=[]), logs).decode().splitlines()
    assert [line.split(",")[1] for line in lines[1:]] == [f"2024-10-{day} 00:00" for day in (27, 28, 29)]


def test_a_second_table_in_utc_joins_by_the_instant():
    joined = parse_yaml("{graph: {next_x: [x, w]}, data: {time: t, period: 1h, zone: Europe/Berlin}}", "")
    joined["columns"] = [{name: {"dim": name, "type": "continuous"}} for name in "xw"]
    frames = [pd.DataFrame({"t": WALL, "x": 1.0}), pd.DataFrame({"t": AUTUMN, "w": [5, 6, 7, 8]})]
    logs = read_logs(parse_task({"metadata": joined}, Path("task.yaml")), frames, {})
    assert logs.values["w"][:, 0].tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        (on("2024-03-31", "01:30 02:00 02:30 03:00"), "lines 2, 3: 2024-03-31 02:00 does not exist in Europe/Berlin"),
        (on("2024-10-27", "02:00 02:30"), "02:00 comes twice in Europe/Berlin, as the clocks go back"),
    ],
)
def test_a_time_that_cannot_be_placed_names_the_cause(stamps, message):
    with pytest.raises(ReviveError, match=message):
        read(stamps, period="30min")


@pytest.mark.parametrize("name", ["Europe/Dublin", "America/St_Johns", "Australia/Lord_Howe", "Asia/Singapore"])
def test_a_year_agrees_with_pandas(name):
    times = pd.date_range("2023-01-01", "2024-01-01", freq="15min", tz="UTC")
    wall = times.tz_convert(name).tz_localize(None)
    logs = read(wall, f"zone: {name}", "15min")
    assert_array_equal(logs.stamps, (times - pd.Timestamp(0, tz="UTC")).total_seconds())
    assert_array_equal(utc_offsets(logs.stamps, logs.zone), (wall - times.tz_localize(None)).total_seconds())


def test_days_turn_at_local_midnight():
    stamps = pd.date_range("2024-08-08 04:00", periods=9, freq="12h", tz="UTC")  # from Thursday noon in Singapore
    data, clocks = "holidays: [2024-08-09]\n    ", ["weekday", "holiday", "workday"]
    weekday, holiday, workday = read(stamps, data + "zone: Asia/Singapore", "12h", clocks).values["c"].T.tolist()
    assert weekday == [3, 4, 4, 5, 5, 6, 6, 0, 0]
    assert holiday == [0, 1, 1, 0, 0, 0, 0, 0, 0]
    assert workday == [1, 0, 0, 0, 0, 0, 0, 1, 1]
    assert read(stamps, data, "12h", clocks).values["c"][:, 1].tolist() == [0, 0, 1, 1, 0, 0, 0, 0, 0]


def test_flags_and_messages_are_in_local_time():
    logs = pickle.loads(pickle.dumps(read(AUTUMN)))  # as a worker gets them
    texts = on("2024-10-27", "01:00 02:00+02:00 02:00+01:00 03:00")
    assert [row_text(row, logs) for row in range(4)] == texts
    assert [to_row(text, logs) for text in [*texts, "2024-10-27 02:00Z", "2h"]] == [0, 1, 2, 3, 3, 2]
    with pytest.raises(ReviveError, match=r"comes twice.*Give '2024-10-27 02:00\+02:00' or '2024-10-27 02:00\+01:00'"):
        to_row("2024-10-27 02:00", logs)
    with pytest.raises(ReviveError, match="does not exist in Europe/Berlin"):
        to_row("2024-03-31 02:30", logs)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("america/new york", "America/New_York"), ("utc", "UTC"), ("GMT+8", "UTC+08:00"), ("-03:30", "UTC-03:30")],
)
def test_a_zone_as_people_type_it(typed, name):
    assert str(parse_zone(typed)) == name


@pytest.mark.parametrize(
    "typed",
    [
        "[2024-12-25, 2025-01-02]",
        "['2025-1-2', 2024/12/25, 2024-12-25]",
        "2024-12-25, 2025-01-02",
        "[25.12.2024, 02.01.2025]",
        "[12/25/2024, 1/2/2025]",
        "[25 December 2024, 'Jan 2, 2025']",
        "[Dec 25, 2024, Jan 2, 2025]",
        "[20241225, 2025-01-02 00:00:00]",
        "[2024-12-25: Christmas, Stocktaking 2025: 2025-01-02]",
        "{2024: [2024-12-25], 2025: [2025-01-02]}",
        "[{date: 2024-12-25, name: Christmas}, {date: 2025-01-02}]",
    ],
)
def test_holidays_as_people_type_them(typed):
    assert task(f"holidays: {typed}", clocks=["holiday"]).data.holidays == (date(2024, 12, 25), date(2025, 1, 2))


@pytest.mark.parametrize("typed", ["[2024-12-31 to 2025-01-02]", "31.12.2024 - 2.1.2025", "[2024-12-31..2025-01-02]"])
def test_a_stretch_of_holidays_includes_its_ends(typed):
    days = date(2024, 12, 31), date(2025, 1, 1), date(2025, 1, 2)
    assert task(f"holidays: {typed}", clocks=["holiday"]).data.holidays == days


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"data": "zone: Europe/Berln"},
            "data > zone: 'Europe/Berln' is not a time zone. Did you mean 'Europe/Berlin'",
        ),
        ({"data": "zone: Tokyo"}, "Did you mean 'Asia/Tokyo'"),
        ({"data": "zone: CEST"}, "Give a region and city"),
        ({"data": "zone: localtime"}, "not a time zone"),
        ({"data": "zone:\u00a0UTC"}, "line 7: a no-break space follows the colon"),
        ({"data": "zone: 8"}, "an offset for all the year such as UTC"),
        ({"data": "timezone: UTC"}, "Did you mean 'zone'"),
        ({"data": "holidays: [01/05/2024]"}, "data > holidays: '01/05/2024' could be 2024-01-05 or 2024-05-01"),
        ({"data": "holidays: [12-25]"}, "a date with its year.*'12-25'"),
        ({"data": "holidays: [2023-02-29]"}, "found '2023-02-29'"),
        ({"data": "holidays: [12-25: Christmas]"}, "a date with its year"),
        ({"data": "holidays: {Christmas: 2024-12-25, Labour Day: 1 May}"}, "a date with its year.*1 May"),
        ({"data": "holidays: [2024-12-24 to 2024-01-01]"}, "ends before it begins"),
        ({"data": "holidays: [{from: 2024-12-24, to: 2024-12-31}]"}, "a stretch such as"),
        ({"data": "holidays: [2024-12-24 to 3025-01-01]"}, "passes the limit"),
        ({"clocks": ["holiday"]}, "list the dates in the `data` section"),
        ({"clocks": ["weekday"], "kind": "type: category, values: [1, 2, 3, 4, 5, 6, 7]"}, "0 on Monday"),
        ({"clocks": ["weekday"], "kind": "type: category, values: [Su, Mo, Tu, We, Th, Fr, Sa]"}, "0 on Monday"),
        ({"clocks": ["workday"], "kind": "type: category, values: [1, 2]"}, r"values: \[0, 1\]"),
    ],
)
def test_a_mistake_in_the_calendar_names_the_fix(keys, message):
    with pytest.raises(ReviveError, match=message):
        task(**keys)


def test_holidays_that_no_column_reads_get_a_warning():
    warnings = []
    sink = logger.add(warnings.append, level="WARNING")
    task("holidays: [2024-12-25]", clocks=["workday"])
    task("holidays: [2024-12-25]", clocks=["weekday"])
    logger.remove(sink)
    assert ["no column reads the `holidays`" in each for each in warnings] == [True]


def test_the_manuals_task_and_formulas_agree_from_the_logs_to_a_what_if(tmp_path):
    path, table, run = tmp_path / "task.yaml", tmp_path / "logs.csv", tmp_path / "run"
    path.write_text(PAGE.split("```yaml\n")[1].split("```")[0])
    times, rng = pd.date_range("2024-10-20", periods=300, freq="h", tz="Europe/Berlin"), np.random.default_rng(0)
    columns = {"Timestamp": times.tz_localize(None), "temp": rng.normal(size=300), "power": rng.normal(size=300)}
    pd.DataFrame(columns).to_csv(table, index=False)
    exec(PAGE.split("```python\n")[1].split("```")[0], names := {})
    logs = read_logs(revive.task.read_task(path), table, {})
    assert_allclose(logs.values["calendar"][to_row("2024-10-26 22:00", logs) :][:48], names["calendar"], atol=1e-6)
    revive.train(path, table, run, config=TINY, overrides=["adversarial.rounds=0"], quiet=True)
    flags = ["--data", str(table), "--from", "2024-10-27 01:00", "--steps", "3h", "--out", str(tmp_path)]
    assert main(["simulate", str(run), *flags]) == 0
    rows = list(csv.DictReader((tmp_path / "what_if.csv").read_text("utf-8-sig").splitlines()))
    assert [row["time"] for row in rows] == on("2024-10-27", "01:00 02:00 02:00 03:00")
