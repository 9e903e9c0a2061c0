import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import revive
from revive.cli import main
from revive.errors import ReviveError
from revive.logs.reading import read_logs
from revive.pipelines.prepare import check, init
from revive.task.parsing.task_file import read_task

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"
BRIEFLY = {"cloning.steps": 20, "free_run.steps": 0, "adversarial.rounds": 0}


def frame(rows=60, **more):
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-03-04 08:00", periods=rows, freq="min")
    return pd.DataFrame(
        {"When": times, "Temp": rng.normal(50, 5, rows).round(2), "Valve": rng.integers(5, size=rows) * 25, **more}
    )


def test_the_walk_through(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/plant_export/make_export.py"))["main"]()
    assert main(["init", "export/*.csv", "--action", "burner", "--external", "pump"]) == 1
    assert "--encoding" in capsys.readouterr().err
    flags = ["--encoding", "cp1252", "--action", "burner", "--external", "pump", "--zone", "Europe/Berlin"]
    assert main(["init", "export/*.csv", *flags]) == 0
    assert main(["check", "task.yaml", "--data", "export/*.csv"]) == 0
    printed = capsys.readouterr().out.splitlines()
    page = (ROOT / "docs/tables.md").read_text(encoding="utf-8")
    shown = [line for block in page.split("```text\n")[1:] for line in block.split("```")[0].splitlines()]
    assert len(shown) > 15
    assert [line for line in shown if line not in printed] == []
    days = ["export/boiler_031[1-3].csv", "export/weather.csv"]
    run = revive.train("task.yaml", days, "run", config=ROOT / "configs/quick.yaml", overrides=BRIEFLY, quiet=True)
    Path("task.yaml").unlink()
    assert (
        main(["evaluate", str(run), "--data", "export/boiler_0314.csv", "export/weather.csv", "--horizon", "2h"]) == 0
    )
    exec(page.split("```python\n")[1].split("```")[0], names := {})
    assert names["tank"][0] == pytest.approx(55, abs=2)


def test_each_guess_has_its_reason(tmp_path):
    rows = np.arange(60)
    extra = {
        "Empty": np.nan,
        "Absent": -9999,
        "Flat": 3.5,
        "Meter": np.cumsum(rows % 3),
        "Row": rows,
        "Clock": [f"8:{row:02}" for row in rows],
        "Note": [f"note {row}" for row in rows],
        "Echo": frame()["Valve"] / 100,
        "Patchy": np.where(rows == 5, 888.8, np.sin(rows)),
        "Worded": ["Bad" if row == 5 else np.cos(row) for row in rows],
        "Mode": np.where(rows % 7 < 3, "ON", "OFF"),
    }
    proposal, _ = init(frame(**extra), tmp_path / "task.yaml", {"action": ["valve"]})
    reasons = {"Empty": "empty", "Absent": "absent sensor", "Flat": "constant", "Meter": "counter", "Row": "counter"}
    reasons |= {"Clock": "clock", "Note": "text", "Echo": "copies"}
    assert {name: reasons[name] in why for name, why in proposal.left_out.items()} == dict.fromkeys(reasons, True)
    task = read_task(tmp_path / "task.yaml")
    assert task.data.missing == {"Patchy": (888.8,), "Worded": ("Bad",)}
    assert task.columns["state"][-1].labels == ("OFF", "ON")
    assert task.columns["action"][0].kind == "continuous"
    flags = {"state": ["Meter"], "ignore": ["Mode"], "external": ["Worded"], "missing": ["25"]}
    proposal, _ = init(frame(**extra), tmp_path / "other.yaml", flags)
    assert (proposal.of("state"), proposal.of("external")) == (["Temp", "Valve", "Meter", "Echo", "Patchy"], ["Worded"])
    assert proposal.data["missing"]["*"] == ["25"]


@pytest.mark.parametrize(
    ("written", "flags", "message"),
    [
        ({"date_format": "%d/%m/%Y %H:%M"}, {"date_order": "dmy"}, "--date-order"),
        ({"encoding": "utf-16"}, {"encoding": "utf-16"}, "--encoding"),
        ({"sep": ";", "decimal": ",", "float_format": "%.3f"}, {"decimal": ","}, "--decimal"),
        ({"sep": "~"}, {"separator": "~"}, "--separator"),
        ({"sep": ";", "decimal": ",", "date_format": "%d %b %Y %I:%M %p"}, {}, None),
        ({"sep": "\t", "encoding": "utf-8-sig"}, {}, None),
    ],
)
def test_a_dialect_is_found_or_asked_for(tmp_path, written, flags, message):
    frame().to_csv(path := tmp_path / "logs.txt", index=False, **written)
    if message:
        with pytest.raises(ReviveError, match=message):
            init(path, tmp_path / "task.yaml", {})
        assert not (tmp_path / "task.yaml").exists()
    init(path, tmp_path / "task.yaml", flags)
    logs = read_logs(read_task(tmp_path / "task.yaml"), path, {})
    assert logs.values["state"] == pytest.approx(frame()[["Temp", "Valve"]].to_numpy())
    assert (logs.stamps[0], logs.period) == (1_709_539_200, 60)


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (frame(), {"action": ["Vlave"]}, "--action.*Did you mean 'Valve'"),
        (frame(), {"ignore": ["Vlave"]}, "--ignore.*Did you mean 'Valve'"),
        (frame(), {"action": ["Valve"], "state": ["Valve"]}, "both"),
        (frame(), {"action": ["Valve", "Temp"]}, "no column is left"),
        (frame(Power=[f"{row}.5 kW" for row in range(60)]), {}, "'0.5 kW' is not a number"),
        (frame(Power=["about 3", *np.sin(range(59))]), {}, "'about 3' is not a number"),
        (frame().drop(columns="When").assign(Time=45365 + np.arange(60) / 1440), {}, "--time-format spreadsheet"),
    ],
)
def test_doubt_gets_a_message(tmp_path, table, flags, message):
    with pytest.raises(ReviveError, match=message):
        init(table, tmp_path / "task.yaml", flags)


def test_a_decimal_comma_is_found_beside_a_typographic_minus(tmp_path):
    (path := tmp_path / "logs.csv").write_text("Temp;Valve\n\u22121,5;2\n\u22120,5;7\n3;4\n", encoding="utf-8")
    assert init(path, tmp_path / "task.yaml", {})[0].data["decimal"] == ","


def test_elapsed_time_and_episodes_are_recognised(tmp_path):
    table = frame().drop(columns="When").assign(**{"Time (min)": np.arange(60) % 20 / 2, "Batch": np.arange(60) // 20})
    init(table, tmp_path / "task.yaml", {})
    logs = read_logs(read_task(tmp_path / "task.yaml"), table, {})
    assert (logs.period, logs.ends.tolist(), logs.findings) == (30, [20, 40, 60], ())


def test_odd_names_stay_text_and_no_file_is_overwritten(tmp_path):
    names = ['a: {b} # "c"', "line\nbreak", "true", "*", "1e3"]
    table = frame(**{name: np.sin(np.arange(60) * (at + 1)) for at, name in enumerate(names)}, **{"x\ny": 1})
    _, reward = init(table, task := tmp_path / "task.yaml", {})
    assert [column.name for column in read_task(task).columns["state"]][2:] == names
    with pytest.raises(NotImplementedError):
        runpy.run_path(str(reward))["get_reward"]({})
    reward.write_text("mine")
    with pytest.raises(ReviveError, match="--force"):
        init(table, task, {})
    init(table, task, {}, force=True)
    assert reward.read_text() == "mine"


@pytest.mark.skipif(not (SHARED / "solar").exists(), reason="needs the measured exports")
def test_measured_exports(tmp_path):
    solar, task = str(SHARED / "solar/*.csv"), tmp_path / "solar.yaml"
    proposal, _ = init(solar, task, {"encoding": "latin-1", "action": ["PWM 1 [ %]"]})
    assert sum("absent sensor" in why for why in proposal.left_out.values()) == 5
    audit = check(task, solar)
    assert audit.summary.startswith("14,393 good rows in 1 trajectory")
    torn = [(Path(each.file).stem[-2:], each.row) for each in audit.findings if each.kind == "torn_line"]
    assert torn == [("21", 1285), ("21", 1287), ("25", 685), ("25", 687), ("26", 685), ("26", 687)]
    assert read_logs(read_task(task), solar, {}).values["state"][0, 0] == pytest.approx(8.3)
    init(SHARED / "tclab/data.txt", task := tmp_path / "tclab.yaml", {"action": ["heater_1", "heater_2"]})
    assert read_logs(read_task(task), SHARED / "tclab/data.txt", {}).ends.tolist() == [599]


@pytest.mark.parametrize("spelling", ["%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M"])
def test_a_day_that_reads_alike_in_two_orders_settles_nothing(tmp_path, spelling):
    days = {day: tmp_path / f"{day}.csv" for day in (3, 4, 13)}
    for day, path in days.items():
        table = frame(When=pd.date_range(f"2024-03-{day}", periods=60, freq="min"))
        table.to_csv(path, index=False, date_format=spelling)
    with pytest.raises(ReviveError, match="--date-order"):
        init([days[3], days[4]], tmp_path / "task.yaml", {})
    assert "date_order" not in init(days[3], tmp_path / "alone.yaml", {})[0].data
    init(list(days.values()), tmp_path / "task.yaml", {})
    stamps = read_logs(read_task(tmp_path / "task.yaml"), list(days.values()), {}).stamps
    assert pd.to_datetime(stamps[::60], unit="s").strftime("%m-%d").tolist() == ["03-03", "03-04", "03-13"]


@pytest.mark.parametrize("tags", [2, 30])
@pytest.mark.parametrize("by", ["Tag", "When"])
def test_a_table_with_one_row_for_each_reading_is_not_taken_for_one_signal(tmp_path, tags, by):
    table = pd.concat(frame(Tag=f"TT{100 + tag}").drop(columns="Valve") for tag in range(tags))
    table = table.sort_values(by, kind="stable", ignore_index=True)
    assert init(table, tmp_path / "long.yaml", {})[0].of("state") == [f"TT{100 + tag}" for tag in range(tags)]
    with pytest.raises(ReviveError, match=r"'Oven'.*--tag.*--episode"):
        init(table.rename(columns={"Tag": "Oven"}), tmp_path / "task.yaml", {})
    assert init(table, tmp_path / "task.yaml", {"episode": "Tag"})[0].of("state") == ["Temp"]


def test_a_flag_takes_a_name_without_its_unit(tmp_path):
    names = {"When": "Log.Time (UTC)", "Valve": "TIC101.OUT (%)"}
    table = frame(**{"TT-2.PV [K]": np.sin(range(60))}).rename(columns=names)
    flags = {"action": ["TIC101.OUT"], "ignore": ["TT-2.PV"], "time": ["Log.Time"]}
    proposal, _ = init(table, tmp_path / "task.yaml", flags)
    assert (proposal.of("state"), proposal.of("action")) == (["Temp"], ["TIC101.OUT (%)"])
    with pytest.raises(ReviveError, match="no column"):
        init(table, tmp_path / "other.yaml", {"action": ["TIC101.OUT (mA)"]})
