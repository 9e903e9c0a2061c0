"""A refit leaves out failed readings, and keeps real operation."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from data_plants import warnings_logged
from refit_plants import LEAST_SQUARES, first_run, gain, read, record, refit, write_task
from run_plants import weights
from scipy.signal import lfilter

from revive import ReviveError
from revive.store import read_sample
from revive.store.recorder import FolderRecorder

pytestmark = pytest.mark.usefixtures("no_summary")


def table(day, **held):
    """A valve passes a flow that heats a tank. From row 400 on, each of `held` has that value, or else its last."""
    rng, late = np.random.default_rng(day), np.arange(600) >= 400
    valve = np.where(late & ("valve" in held), 0, rng.uniform(0.2, 1, 600))
    flow = valve * (1 + 0.02 * rng.normal(size=600))
    heat = 1.2 + lfilter([0, 0.4], [1, -0.8], flow - 0.6 + 0.01 * rng.normal(size=600))
    columns = {"heat": heat, "valve": valve, "flow": flow, "setpoint": rng.uniform(1, 2, 30).repeat(20)}
    for name, value in held.items():
        columns[name] = np.where(late, columns[name][400] if value is None else value, columns[name])
    return pd.DataFrame({"time": pd.date_range(f"2024-03-{day:02}", periods=600, freq="1min")} | columns)


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    task, old = tmp_path_factory.mktemp("tank") / "task.yaml", table(1)
    metadata = {
        "graph": {"valve": ["heat", "setpoint"], "next_heat": ["heat", "valve", "flow"]},
        "columns": [{name: {"dim": name, "type": "continuous"}} for name in old.columns[1:]],
        "data": {"period": "1min", "time": "time"},
    }
    task.write_text(yaml.safe_dump({"metadata": metadata}))
    return SimpleNamespace(task=task, old=old, first=first_run(task, old, LEAST_SQUARES))


def refitted(tank, new, out, overrides=(), earlier=None):
    """The warnings on failures, and each variable's count of blanks."""
    with warnings_logged() as warnings:
        run = refit(tank.task, [tank.old, *new], earlier or tank.first, out, overrides)
    values = read_sample(run / "sample.safetensors")[0].values
    blanks = {name: int(np.isnan(values[name]).sum()) for name in tank.old.columns[1:]}
    return [each for each in warnings if "for a failure" in each], {name: n for name, n in blanks.items() if n}


@pytest.mark.parametrize(("name", "value"), [("heat", None), ("heat", -9.99), ("flow", None), ("valve", -999.9)])
def test_failed_readings_are_named_and_left_out(tank, name, value, tmp_path):
    new = table(2)
    new.loc[400:, name] = value or new[name][400]
    (warning,), blanks = refitted(tank, [new], tmp_path / "run", {"data.mask_faults": True})
    assert all(
        part in warning for part in (repr(name), "from 2024-03-02 06:40 UTC to 2024-03-02 09:59 UTC", "left out")
    )
    assert blanks == {name: 200}
    assert (read(tmp_path / "run", "refit")["half_life"], read(tmp_path / "run", "refit")["verdict"]) == (0, "unclear")
    assert read(tmp_path / "run")["scaling"][name][0]["logged_low"] > 0


def test_they_stay_out_of_the_next_refit_and_do_not_pass_for_new(tank, tmp_path):
    stuck = table(2, heat=None)
    refitted(tank, [stuck], tmp_path / "second")
    assert refitted(tank, [stuck, table(3)], tmp_path / "third", earlier=tmp_path / "second")[1] == {"heat": 200}
    assert read(tmp_path / "third", "refit")["new_rows"] == 600


def test_a_logger_that_hangs_is_no_valve_at_rest(tank, tmp_path):
    new = table(2)
    new.iloc[400:, 1:] = new.iloc[400, 1:].to_numpy(float)
    assert refitted(tank, [new], tmp_path / "run")[1] == {"heat": 200, "flow": 200}


@pytest.mark.parametrize("held", [{"valve": 0}, {"setpoint": 3}])
def test_a_shut_valve_and_a_new_setpoint_are_kept(tank, held, tmp_path):
    assert refitted(tank, [table(2, **held)], tmp_path / "run") == ([], {})


def test_a_lasting_step_is_named_and_kept_but_a_burst_of_jumps_is_left_out(tank, tmp_path):
    stepped, noisy = table(2), table(2)
    stepped.loc[400:, "heat"] += 3
    noisy.loc[400:499, "heat"] += np.random.default_rng(0).uniform(2, 8, 100)
    with warnings_logged() as warnings:
        assert refitted(tank, [stepped], tmp_path / "stepped") == ([], {})
    assert any("'heat': it steps to" in each for each in warnings)
    assert refitted(tank, [noisy], tmp_path / "noisy")[1] == {"heat": 100}


def test_a_change_is_judged_on_the_rows_before_a_failure(tmp_path):
    task, old, new = write_task(tmp_path), record(0), record(1, 1200, weak=900)
    new["x"][900:] = new["next_x"][899:] = new["x"][900, 0]
    run = refit(task, [old, new], first_run(task, old, LEAST_SQUARES), tmp_path / "run")
    assert (gain(run), read(run, "refit")["verdict"]) == (pytest.approx(1, abs=0.02), "better")


def test_without_masking_they_are_only_named(tank, tmp_path):
    (warning,), blanks = refitted(tank, [table(2, heat=None)], tmp_path / "run", {"data.mask_faults": False})
    assert ("data.mask_faults=true" in warning, blanks) == (True, {})


def test_logs_without_a_working_reading_are_refused(tank, tmp_path):
    with pytest.raises(ReviveError, match=r"'heat'.*stuck at 1\.2.*add logs in which it works"):
        refit(tank.task, table(2).assign(heat=1.2), tank.first, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_resumed_refit_leaves_out_the_same_readings_also_in_next_x(tmp_path, monkeypatch):
    task, log, stop = write_task(tmp_path), FolderRecorder.log, tmp_path / "stop"
    old, new = record(0), record(1)
    first = first_run(task, old, LEAST_SQUARES | {"cloning.steps": 20})
    new["x"][400:] = new["next_x"][399:] = -999.9

    def copy_and_log(recorder, line):
        if not stop.exists():
            shutil.copytree(tmp_path / "run", stop)
        log(recorder, line)

    monkeypatch.setattr(FolderRecorder, "log", copy_and_log)
    run = refit(task, [old, new], first, tmp_path / "run")
    assert gain(run) == pytest.approx(2, abs=0.05)
    shutil.rmtree(first)
    refit(task, [old, new], first, stop, resume=True)
    assert (weights(stop), read(stop), read(stop, "refit")) == (weights(run), read(run), read(run, "refit"))
