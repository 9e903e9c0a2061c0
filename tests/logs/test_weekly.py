import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from revive.logs.reading import read_logs
from revive.pipelines.prepare import init
from revive.task import read_task


def office(days, closed=(5, 6), step="1h", seed=0):
    times = pd.date_range("2024-03-06", pd.Timestamp("2024-03-06") + pd.Timedelta(days=days), freq=step)[:-1]
    heat = ~times.day_of_week.isin(closed) * np.sin(np.pi * times.hour.to_numpy() / 24) ** 4
    noise = 0.02 * lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=len(times)))
    return pd.DataFrame({"When": times, "Room": 18 + heat + noise})


@pytest.fixture
def adds_weekday(tmp_path):
    def adds(frame):
        proposal, _ = init(frame, tmp_path / "task.yaml", {}, force=True)
        return any(keys.get("clock") == "weekday" for keys in proposal.columns.values())

    return adds


@pytest.mark.parametrize(("days", "closed"), [(14, (5, 6)), (21, (4, 5)), (28, (6,))])
def test_days_off_add_the_weekday(days, closed, adds_weekday, tmp_path):
    frame = office(days, closed)
    assert adds_weekday(frame)
    external = read_logs(read_task(tmp_path / "task.yaml"), frame, {}).values["external"]
    assert external[: 7 * 24 : 24, -1].tolist() == [2, 3, 4, 5, 6, 0, 1]


def test_a_shutdown_does_not_hide_the_week(adds_weekday):
    frame = office(42)
    frame.loc[3 * 24 : 13 * 24, "Room"] = np.random.default_rng(0).normal(18, 3, 11).repeat(24)[: 10 * 24 + 1]
    assert adds_weekday(frame)


def test_under_two_weeks_are_too_few(adds_weekday):
    assert not adds_weekday(office(13))


@pytest.mark.parametrize("days", [14, 21, 70])
def test_a_daily_pattern_a_drift_and_weather_are_no_week(days, adds_weekday):
    for seed in range(5):
        frame, rng = office(days, closed=(), seed=seed), np.random.default_rng(seed)
        rows = np.arange(len(frame))
        frame["Drift"] = frame["Room"] + 5 * np.sin(rows / 150 + seed)
        frame["Walk"] = rng.normal(size=len(rows)).cumsum()
        frame["Sun"] = (frame["Room"] - 18) * rng.random(days).repeat(24)
        frame["Exact"] = np.sin(2 * np.pi * rows / 24)
        assert not adds_weekday(frame)


def test_rows_seven_hours_apart_are_no_week(adds_weekday):
    assert not adds_weekday(office(70, closed=(), step="7h"))


def test_the_hints_work_once_they_are_uncommented(adds_weekday, tmp_path):
    adds_weekday(office(3))
    path = tmp_path / "task.yaml"
    path.write_text(path.read_text().replace("# zone", "zone").replace("# holidays", "holidays"))
    layout = read_task(path).data
    assert (str(layout.zone), len(layout.holidays)) == ("Europe/Berlin", 1)
