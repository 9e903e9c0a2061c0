"""`revive monitor` on x' = 0.8 x + u + 0.3 w + noise, where a noisy controller sets u and w is the weather."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from evaluation_plants import NUMBER, saved, train
from loguru import logger
from scipy.signal import lfilter

import revive
from revive.cli import main
from revive.errors import ReviveError

ROWS, ONSET = 600, 400
CASES = Path(__file__).parents[1] / "formats" / "cases"
LEVEL = "<i>=level"
GRAPH = {"u": ["x"], "next_x": ["x", "u", "w"]}
COLUMNS = {
    LEVEL: {"dim": "x", **NUMBER},
    "=pump": {"dim": "u", **NUMBER},
    "weather": {"dim": "w", **NUMBER},
    "mode": {"dim": "w", "type": "category", "values": ["day", "night"]},
}


def plant(seed=1, rows=ROWS, gain=1.0, noise=0.1, weather=0.0, target=0.0, leak=0.0, onset=ONSET):
    """From `onset` on, the arguments hold. Beyond the weather of the training logs, its effect is far from linear."""
    rng, x, found = np.random.default_rng(seed), 0.0, []
    for row in range(rows):
        g, n, shift, aim, lost = (gain, noise, weather, target, leak) if row >= onset else (1.0, 0.1, 0.0, 0.0, 0.0)
        u, w = np.clip(0.3 * (aim - x) + rng.uniform(-0.7, 0.7), -1, 1), rng.uniform(-1, 1) + shift
        found.append((x, u, w))
        x = 0.8 * x + g * u + 0.3 * w + 0.5 * max(w - 1.5, 0) - lost - 0.5 * max(x - 2.5, 0) + n * rng.normal()
    x, u, w = np.array(found).T
    times = pd.date_range("2024-03-20", periods=rows, freq="30min", tz="Europe/Berlin").strftime("%Y-%m-%d %H:%M")
    modes = np.where(np.arange(rows) // 5 % 2, "night", "day")
    return pd.DataFrame({"time": times, LEVEL: x, "=pump": u, "weather": w, "mode": modes})


def spoiled(column, cells, first=ONSET, end=ROWS):
    table = plant().astype({column: object})
    table.loc[first : end - 1, column] = cells(table[column][first:end]) if callable(cells) else cells
    return table


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    layout = {"time": "time", "period": "30min", "zone": "Europe/Berlin"}
    settings = {"model.members": 3, "selection.horizon": 16}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("revive.pipelines.train.summarise", lambda *_: "")
        return train(tmp_path_factory.mktemp("watched"), plant(0, 2500), GRAPH, COLUMNS, settings, data_section=layout)


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    if "pictures" not in request.fixturenames:
        monkeypatch.setattr("revive.pipelines.monitor.build_page", lambda *_: "page")


@pytest.fixture
def pictures():
    pass


@pytest.fixture
def command(run, tmp_path, capsys):
    """Monitors tables as CSV files. Returns the exit code, and what was printed on each stream."""

    def execute(tables, *flags):
        files = [tmp_path / f"{at}.csv" for at in range(len(tables))]
        for table, file in zip(tables, files, strict=True):
            table.to_csv(file, index=False)
        code = main(["monitor", str(run), "--data", *map(str, files), "--out", str(tmp_path / "pages"), *flags])
        logger.remove()
        return code, *capsys.readouterr()

    return execute


@pytest.mark.parametrize("seed", range(1, 6))
def test_an_unchanged_plant_matches(run, seed):
    found = revive.monitor(run, plant(seed))
    assert (found["status"], found["since"], found["columns"]) == ("ok", None, [])
    # 16 steps of noise, each shrunk by 0.8: 0.1 / sqrt(1 - 0.64)
    assert found["errors"][LEVEL]["usual_error"] == pytest.approx(0.167, rel=0.15)


@pytest.mark.parametrize("change", [{"gain": 0.6}, {"leak": 0.15}, {"noise": 0.5}], ids=str)
def test_a_change_is_found_and_dated(run, change):
    found = revive.monitor(run, plant(**change))
    assert (found["status"], found["columns"]) == ("changed_plant", [LEVEL])
    assert found["first_row"] == pytest.approx(ONSET, abs=24)


@pytest.mark.parametrize(("gain", "effect"), [(0.7, "weaker"), (1.3, "stronger")])
def test_an_actuator_is_named(run, gain, effect):
    assert f"a {effect} effect of =pump" in revive.monitor(run, plant(gain=gain))["sentences"][1]


def test_a_change_that_is_older_than_the_logs_is_not_given_a_date(run):
    found = revive.monitor(run, plant(leak=0.15, onset=0))
    assert "since 2024-03-20 00:00 or earlier" in found["sentences"][0]
    assert "below its simulation" in found["sentences"][1]


def test_a_plant_that_has_driven_itself_out_of_the_logs_has_changed(run):
    found = revive.monitor(run, plant(leak=-1.6, onset=0)[100:])
    assert found["unfamiliar_share"] > 0.9
    assert found["status"] == "changed_plant"


def test_a_loss_that_an_integrating_controller_follows_out_of_the_logs_is_a_change_and_a_new_setpoint_is_not(tmp_path):
    def logs(seed, rows, gain=1.0, shift=0.0):
        rng, x, integral, found = np.random.default_rng(seed), 5.0, 5.0, []
        for row, aim in enumerate(rng.uniform(4.5, 5.5, rows // 20).repeat(20)):
            late = row >= ONSET
            integral += 0.1 * (aim + shift * late - x)
            found.append((x, u := integral + rng.normal(0, 0.3)))
            x += 0.3 * ((gain if late else 1) * u - x) - 0.2 * max(x - 6.5, 0) + rng.normal(0, 0.02)
        return dict(zip("xu", np.transpose(found), strict=True)) | {"index": [rows]}

    columns = {name: {"dim": name, **NUMBER} for name in "xu"}
    run = train(tmp_path, logs(0, 2000), {"u": ["x"], "next_x": ["x", "u"]}, columns)
    weak, higher = revive.monitor(run, logs(1, ROWS, gain=0.5)), revive.monitor(run, logs(1, ROWS, shift=3))
    assert (weak["status"], bool(weak["controller_changes"]), higher["status"]) == (
        "changed_plant",
        True,
        "new_conditions",
    )
    assert weak["first_row"] == pytest.approx(ONSET, abs=16)
    assert higher["extrapolated"]


@pytest.mark.parametrize(("change", "column"), [({"weather": 3.0}, "weather"), ({"target": 8.0}, "=pump")])
def test_a_simulator_that_fails_in_new_conditions_raises_no_alarm(run, change, column):
    found = revive.monitor(run, plant(**change))
    assert (found["status"], found["exit_code"]) == ("new_conditions", 0)
    assert column in found["columns"]
    assert [each["column"] for each in found["extrapolated"]] == [LEVEL]


def test_a_long_spell_of_familiar_weather_is_new(run):
    table = plant()
    table.loc[ONSET:, "weather"] = table["weather"].abs()
    assert revive.monitor(run, table)["new_conditions"][0]["column"] == "weather"


def test_new_conditions_do_not_hide_a_change_in_familiar_ones(run):
    cold = plant(2, 200, weather=3.0, onset=0).assign(time=plant(rows=1000)["time"][800:].to_numpy())
    assert revive.monitor(run, [plant(gain=0.6), cold])["status"] == "changed_plant"


def test_a_disturbance_that_has_passed_raises_no_alarm(run):
    table = plant()
    table.loc[200:211, "=pump"] *= -1  # the log does not show what the plant got
    found = revive.monitor(run, table)
    assert found["status"] == "ok"
    assert found["disturbances"][0]["first_row"] == pytest.approx(200, abs=16)


def test_a_long_rest_at_a_usual_level_is_a_failure_only_if_the_plant_belies_it(tmp_path):
    def logs(seed, sunny_rows, logged_rows):
        rng, rows = np.random.default_rng(seed), np.arange(1000)
        sun = np.sin(rows / 4).clip(min=0) * rng.uniform(0.5, 1, 1000) * (rows < sunny_rows)
        x = lfilter([0, 1], [1, -0.5], sun + rng.normal(0, 0.05, 1000))
        return {"x": x, "sun": sun * (rows < logged_rows), "index": [1000]}

    columns = {name: {"dim": name, **NUMBER} for name in ("x", "sun")}
    run = train(tmp_path, logs(0, 1000, 1000), {"next_x": ["x", "sun"]}, columns)
    dark, dead = revive.monitor(run, logs(1, 800, 800)), revive.monitor(run, logs(1, 1000, 800))
    assert (dark["exit_code"], dead["exit_code"], dead["columns"]) == (0, 4, ["sun"])
    assert "check that it is real" in dark["sentences"][-1]


@pytest.mark.parametrize(
    ("column", "cells", "symptom"),
    [
        (LEVEL, np.nan, "blank"),
        (LEVEL, "Bad Input", "blank"),
        (LEVEL, "inf", "blank"),
        ("mode", "fault", "blank"),
        (LEVEL, -999.9, "marker"),
        ("weather", 3.4e38, "marker"),
        (LEVEL, lambda cells: cells.iloc[0], "stuck"),
        ("weather", lambda cells: cells.iloc[0], "stuck"),
        (LEVEL, lambda cells: cells + 20, "jumps"),
    ],
)
def test_a_failed_sensor_is_no_changed_plant_and_no_error(command, column, cells, symptom):
    code, out, _ = command([spoiled(column, cells)], "--json")
    found = json.loads(out)
    assert (code, found["columns"], found["since"], found["changes"]) == (4, [column], "2024-03-28 08:00", [])
    assert found["failed_sensors"][0]["symptom"] == symptom


def test_a_workbook_is_read_like_a_csv_file(run, tmp_path):
    spoiled(LEVEL, "Bad Input", first=150)[:200].rename(columns={"=pump": " =pump"}).to_excel(tmp_path / "a.xlsx")
    assert revive.monitor(run, tmp_path / "a.xlsx")["failed_sensors"][0]["cells"] == 50


def test_a_sensor_that_is_dead_throughout_fails(command):
    code, out, err = command([spoiled(LEVEL, "Comm Fail", first=0)])
    assert (code, out.splitlines()[0]) == (4, f"A sensor has failed: {LEVEL}, since 2024-03-20 00:00.")
    assert "'Comm Fail' is not a number" in err


def test_one_bad_reading_and_missing_rows_are_no_failure(command):
    table = spoiled(LEVEL, -999.9, end=ONSET + 1).drop([*range(100, 103), *range(200, 260)])
    code, out, _ = command([table[300:], table[:300]])
    assert code == 0
    assert "% of the time in these logs has no rows" in out
    assert f"1 bad reading was left out, in {LEVEL}." in out


def test_a_failed_sensor_comes_first_and_the_change_is_still_told(run):
    table = plant(gain=0.6)
    table.loc[50:99, "weather"] = np.nan
    found = revive.monitor(run, table)
    assert (found["exit_code"], found["columns"], len(found["changes"])) == (4, ["weather"], 1)


def test_the_date_is_local_after_the_clocks_have_changed(command):
    table = plant(rows=900, leak=0.5, onset=700)
    code, out, _ = command([table], "--json")
    found = json.loads(out)
    assert (code, found["since"]) == (3, table["time"][found["first_row"]])
    assert found["first_row"] == pytest.approx(700, abs=10)


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (plant(rows=10), [], "10 rows are too few"),
        (plant().drop(columns="weather"), [], "there is no column 'weather'"),
        (spoiled("weather", "0,25"), [], "another spelling"),
        (plant(), ["--guard", "guard.yaml"], "Add --policy"),
        (plant(rows=12, weather=3.0, onset=0), [], "too few"),
        (plant(), ["--out", "page.html"], "must be a folder"),
        (plant(), ["--policy"], "has no finished policy"),
    ],
)
def test_mistakes_are_errors_and_leave_no_page(command, tmp_path, table, flags, message):
    code, _, err = command([table], *flags)
    assert code == 1
    assert message in err
    assert not (tmp_path / "pages").exists()


def test_pages_are_dated_and_none_is_overwritten(run, tmp_path, monkeypatch):
    class Clock:
        now = staticmethod(lambda zone: pd.Timestamp("2025-02-03 04:05:06", tz=zone))

    monkeypatch.setattr("revive.pipelines.monitor.datetime", Clock)
    pages = [Path(revive.monitor(run, plant(rows=60))["page"]) for _ in range(2)]
    assert pages == [run / "monitor" / name for name in ("2025-02-03T040506Z.html", "2025-02-03T040506Z_2.html")]
    (tmp_path / "file").touch()
    with pytest.raises(ReviveError, match="Give another --out"):
        revive.monitor(run, plant(rows=60), out=tmp_path / "file")


def test_a_refit_accepts_the_new_plant_and_notices_a_return_to_the_old(run, tmp_path):
    logs, recent = plant(0, 3300, gain=0.5, onset=2500), {"refit.half_life": 100}
    refit = revive.train(
        run.parent / "task.yaml", logs, tmp_path / "refit", start_from=run, overrides=recent, quiet=True
    )
    assert revive.monitor(refit, plant(gain=0.5, onset=0))["status"] == "ok"
    assert revive.monitor(refit, plant())["status"] == "changed_plant"


def test_episodes_shorter_than_the_simulators_memory_are_judged(tmp_path):
    logs = dict(np.load(CASES / "unreleased/latent/inputs/logs.npz"))
    short = logs | {"index": np.union1d(logs["index"], np.arange(10, logs["index"][-1], 10))}
    assert revive.monitor(CASES / "unreleased/latent/run", short, out=tmp_path)["status"] == "ok"


def test_a_run_with_few_rows_is_monitored(tmp_path):
    case = CASES / "0.1.0/plain"
    assert revive.monitor(case / "run", case / "inputs/logs.npz", out=tmp_path)["status"] == "ok"


@pytest.fixture(scope="module")
def advised(run):
    """The run with a policy that was asked for a level of 0.5."""
    (reward := run.parent / "reward.py").write_text(
        "def reward(data):\n    return -(data['next_x'][:, 0] - 0.5) ** 2\n"
    )
    quick = Path(__file__).parents[2] / "configs" / "quick-policy.yaml"
    copy = shutil.copytree(run, run.parent / "advised")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("revive.pipelines.optimize.plot_verdict", lambda *_: None)
        revive.optimize(copy, reward, config=quick, overrides={"verdict.horizon": 20}, quiet=True)
    return copy


def advice_of(found):
    with open(found["shadow"]["advice"], encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_advice_is_the_policys_and_the_gain_agrees_with_its_verdict(advised):
    table = plant(rows=200)
    found, policy = revive.monitor(advised, table, policy=True), revive.load_policy(advised)
    rows, gain = advice_of(found), found["shadow"]["gain"]
    assert [float(row["'=pump logged"]) for row in rows] == pytest.approx(table["=pump"].tolist(), abs=1e-6)
    assert [float(row["'=pump advised"]) for row in rows] == pytest.approx(
        policy.infer({"x": table[[LEVEL]].to_numpy()})[:, 0], abs=1e-5
    )
    verdict = json.loads((advised / "policies/1/verdict.json").read_text())["gain"]
    assert verdict["low"] < gain["mean"] < verdict["high"]
    assert (gain["conclusive"], found["shadow"]["guard"]["times"]) == (True, 0)


def test_the_guard_is_counted_and_the_page_keeps_names_as_text(advised, tmp_path, pictures):
    (guard := tmp_path / "guard.yaml").write_text("inputs: [{column: x, hold: 2}]\nfallback: {u: 0.25}\nback_after: 3")
    table = plant(rows=200, gain=0.4, onset=0)
    table.loc[[*range(50, 60), 150], LEVEL] = np.nan
    found = revive.monitor(advised, table, policy=1, guard=guard)
    # Held for 2 + 1 rows, failed for 8, and then it waits.
    assert found["shadow"]["guard"]["times"] == 2
    assert [found["shadow"]["guard"]["statuses"][name] for name in ("held", "failed")] == [3 / 200, 8 / 200]
    assert [advice_of(found)[55][name] for name in ("'=pump advised", "guard")] == ["0.25", "failed"]
    assert not found["shadow"]["gain"]["conclusive"]
    page = Path(found["page"]).read_text("utf-8")
    assert "Do not trust that gain: the simulator does not match" in page
    assert "&lt;i&gt;=level" in page
    assert "<i>" not in page
    assert page.count("<img") == 3


def test_another_reward_gives_another_gain_and_a_dead_sensor_none(advised):
    def opposite(data):
        return (data["next_x"][:, 0] - 0.5) ** 2

    assert revive.monitor(advised, plant(rows=100), policy=True, reward=opposite)["shadow"]["gain"]["high"] < 0
    found = revive.monitor(advised, spoiled(LEVEL, np.nan, first=0)[:60], policy=True)
    assert (found["exit_code"], found["shadow"]["gain"], found["shadow"]["guard"]["share"]) == (4, None, 1)


@pytest.mark.sweep
@pytest.mark.parametrize("case", ["0.1.0/own_code", "0.2.0/deep", "unreleased/ahead"])
def test_stored_runs_match_their_own_logs_and_their_policies_play(case, tmp_path):
    logs = dict(np.load(CASES / case / "inputs/logs.npz"))
    found = revive.monitor(CASES / case / "run", saved(tmp_path / "logs.npz", logs), policy=1, out=tmp_path)
    assert found["exit_code"] == 0
    assert len(advice_of(found)) == found["logs"]["rows"]
    assert found["shadow"]["gain"]
