"""Failed readings are masked and named, and real events stay."""

import json

import numpy as np
import pytest
from data_plants import NUMBER, make_task, warnings_logged
from plants import TINY, Plant

import revive
from revive.errors import ReviveError
from revive.logs.audit.audit import audit
from revive.logs.reading import read_logs
from revive.pipelines.prepare import check
from revive.serve.simulator import Environment
from revive.store import RunFolder, read_sample

ROWS = 3000
GRAPH = {"u": ["x"], "next_x": ["x", "u", "e"], "y": ["x"]}


def lagged(drive, pole):
    x = np.full(len(drive), drive[0] / (1 - pole))
    for row in range(len(drive) - 1):
        x[row + 1] = pole * x[row] + drive[row]
    return x


def healthy(seed=0):
    """`x` lives between 30 and 50."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(size=ROWS), rng.integers(10, 80, ROWS))[:ROWS]
    x, e = lagged((30 + 20 * u) / 30, 29 / 30), 15 + 5 * np.sin(np.arange(ROWS) / 50)
    noisy = {name: cells + rng.normal(0, 0.03, ROWS) for name, cells in {"x": x, "e": e, "y": 2 * x}.items()}
    return noisy | {"u": u, "index": [1000, ROWS]}


def read(arrays, masking=True, **columns):
    task = make_task(GRAPH, {name: [NUMBER | columns.get(name, {})] for name in "xuey"})
    return task, read_logs(task, arrays, {}, masking=masking)


def test_a_spike_of_another_size_is_not_hidden_behind_the_first():
    arrays = healthy()
    arrays["x"][[200, 900]] = 85, -300
    assert any("jumps to values from -300 to 85 " in str(finding) for finding in read(arrays)[1].findings)


def masked(arrays, **columns):
    faults = read(arrays, **columns)[1].faults
    return {name: np.flatnonzero(faults[name]).tolist() for name in "xuey" if name in faults and faults[name].any()}


def spoiled(name, rows, value, arrays=None):
    arrays = dict(arrays or healthy())
    arrays[name] = arrays[name].copy()
    arrays[name][rows] = value
    return arrays


SOME = list(range(105, ROWS, 197))
FAULTS = {
    "one spike": ([700], 250.0),
    "one fixed number": (SOME, 185.0),
    "spikes of any size": (SOME, np.random.default_rng(0).uniform(120, 400, len(SOME)) * np.resize([1, -1], len(SOME))),
    "many": (sorted(np.random.default_rng(0).choice(ROWS, 150, replace=False).tolist()), 185.0),
    "dropouts": ([*range(300, 304), *range(1500, 1512), 2200], 0.0),
    "close together": ([500, 502, 503, 505], 0.0),
    "at the ends of trajectories": ([0, 400, 999, 1000, 1800, ROWS - 1], 0.0),
    "a code that lasts": (list(range(1200, 1500)), -9999.0),
    "absurd": ([700], 1e30),
    "absurd in the first row": ([0], -1e12),
    "infinite": ([700], np.inf),
}


@pytest.mark.sweep
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["x", "y", "e"])
@pytest.mark.parametrize("bounds", [{}, {"min": 0, "max": 200}], ids=["open", "bounded"])
def test_exactly_the_failed_readings_are_masked_and_named_once(fault, name, bounds):
    rows, value = FAULTS[fault]
    arrays = spoiled(name, rows, value)
    with warnings_logged() as messages:
        task, logs = read(arrays, **{name: bounds})
        audit(task, logs).warn()
    assert np.flatnonzero(np.isnan(logs.values[name])).tolist() == rows
    assert np.nanmax(np.abs(logs.values["next_x"] - 40)) < 11
    assert not np.isnan(arrays[name]).any(), "the caller's array is left alone"
    (message,) = (each for each in messages if "duplicates" not in each)
    assert all(part in message for part in (f"'{name}0'", f" {rows[0]}", "data.mask_faults=false"))


def test_a_spike_within_the_usual_range_is_found():
    assert masked(spoiled("x", SOME, healthy()["x"][SOME] + 4)) == {"x": SOME}


def test_a_logger_that_drops_all_its_columns_at_once():
    rows = [row + more for row in SOME for more in range(3)]
    arrays = spoiled("x", rows, 0, spoiled("y", rows, 0, spoiled("e", rows, 0)))
    assert masked(arrays) == dict.fromkeys("xey", rows)


def test_a_controller_that_reacts_to_a_false_reading_does_not_vouch_for_it():
    assert masked(spoiled("u", SOME, 0, spoiled("x", SOME, 85))) == {"x": SOME}


def test_a_spike_among_sparse_samples():
    assert masked(spoiled("y", 700, 300, spoiled("y", np.arange(ROWS) % 10 > 0, np.nan))) == {"y": [700]}


def test_what_was_computed_from_a_failed_reading_is_masked_too():
    graph = {"delta_x": ["x", "u"], "next_x": ["x", "delta_x"], "cost": ["x"]}
    source = "def cost(data):\n    return 2 * data['x']\n"
    sections = {"expert_functions": {"cost": {"node_function": "known.cost"}}}
    arrays = spoiled("x", SOME, 85)
    values = Plant(graph, arrays, sections=sections, files={"known": source}).job().logs.values
    assert np.flatnonzero(np.isnan(values["cost"])).tolist() == SOME
    assert np.nanmax(np.abs(values["delta_x"])) < 1


@pytest.mark.parametrize("value", [85, 1e30])
def test_a_supplied_next_state_is_masked_to_its_last_row(value):
    series = spoiled("x", [400, ROWS - 1], value)["x"]
    arrays = {name: cells[:-1] for name, cells in healthy().items() if name != "index"}
    logs = read(arrays | {"x": series[:-1], "next_x": series[1:], "index": [ROWS - 1]})[1]
    assert np.flatnonzero(np.isnan(logs.values["next_x"])).tolist() == [399, ROWS - 2]


def pulses(rng, rows=1):
    return np.convolve(rng.random(ROWS) < 0.01, np.ones(rows))[:ROWS].clip(max=1)


def quiet(rng):
    return rng.normal(0, 0.01, ROWS)


REAL = {
    "white noise": lambda rng: rng.normal(size=ROWS),
    "heavy tails": lambda rng: rng.standard_t(3, ROWS),
    "skewed noise": lambda rng: rng.lognormal(0, 1, ROWS),
    "heavy-tailed shocks": lambda rng: lagged(rng.standard_t(2, ROWS), 0.9),
    "deliveries": lambda rng: lagged(5 * pulses(rng), 0.9) + quiet(rng),
    "knocks that die away fast": lambda rng: lagged(5 * pulses(rng), 0.3) + quiet(rng),
    "rain": lambda rng: pulses(rng) * rng.lognormal(0, 2, ROWS),
    "a door": lambda rng: pulses(rng),
    "a load with standby noise": lambda rng: 2000 * pulses(rng, 4) + quiet(rng),
    "steps": lambda rng: np.repeat(rng.normal(size=ROWS), rng.geometric(0.05, ROWS))[:ROWS] + quiet(rng) / 10,
    "a switch with noise": lambda rng: np.cumsum(rng.random(ROWS) < 0.05) % 2 + quiet(rng),
    "one step": lambda rng: 500.0 * (np.arange(ROWS) > 2800) + quiet(rng),
    "a distant setpoint": lambda rng: np.repeat(rng.choice([0, 1, 2, 1000], ROWS // 30, p=[0.3] * 3 + [0.1]), 30),
    "a coarse sensor": lambda rng: (np.sin(np.arange(ROWS) / 200) + 3 * quiet(rng)).round(1),
    "sunshine": lambda rng: np.maximum(0, np.sin(np.arange(ROWS) / 40)) * rng.uniform(200, 900, ROWS),
    "growth": lambda rng: np.exp(np.arange(ROWS) / 100),
    "a heading near north": lambda rng: (rng.normal(0, 1, ROWS) + 2.5) % 360,
}


@pytest.mark.sweep
@pytest.mark.parametrize("signal", REAL)
@pytest.mark.parametrize("name", ["x", "e"])
def test_real_events_stay(signal, name):
    for seed in range(5):
        assert masked(healthy() | {name: REAL[signal](np.random.default_rng(seed))}) == {}


def test_pulses_stay_if_they_are_commands_or_have_a_cause_or_an_effect():
    rng = np.random.default_rng(0)
    kicks, arrays = pulses(rng), healthy()
    assert masked(arrays | {"e": kicks + quiet(rng)}), "with no witness they are spikes"
    assert masked(arrays | {"u": kicks + quiet(rng)}) == {}
    assert masked(arrays | {"u": kicks, "x": arrays["x"] + 20 * np.roll(kicks, 3)}) == {}
    assert masked(arrays | {"e": kicks + quiet(rng), "x": arrays["x"] + lagged(0.3 * kicks, 0.95)}) == {}
    assert masked(arrays | {"e": kicks + quiet(rng), "y": arrays["y"] + 20 * kicks}) == {}


def test_an_angle_has_spikes_only_the_short_way():
    heading = (np.random.default_rng(0).normal(0, 1, ROWS) + 2.5) % 360
    arrays = spoiled("x", SOME, 170, healthy() | {"x": heading})
    assert masked(arrays, x={"min": 0, "max": 360, "wraps": True}) == {"x": SOME}


@pytest.mark.parametrize(("name", "rows", "masking"), [("u", 7, True), ("x", slice(None), True), ("x", 7, False)])
def test_a_huge_value_that_is_not_masked_is_refused(name, rows, masking):
    with pytest.raises(ReviveError, match="beyond the limit"):
        read(spoiled(name, rows, 1e30), masking)


def test_a_fingerprint_does_not_depend_on_masking():
    on, off = (read([spoiled("x", SOME, 85), healthy(1)], masking)[1] for masking in (True, False))
    assert on.faults
    assert list(map(on.fingerprint_of, on.sources)) == list(map(off.fingerprint_of, off.sources))


def test_the_fit_is_not_moved_unless_masking_is_switched_off():
    def error(settings):
        learner = Plant({"next_x": ["x", "u"]}, spoiled("x", SOME, 85)).learner(settings)
        made = Environment(learner.simulator).rollout({"x": [[36.0]]}, {"u": np.full((1, 100, 1), 0.7)})["next_x"]
        return np.abs(made.flatten() - (44 - 8 * (29 / 30) ** np.arange(1, 101))).max()

    assert error({}) < 0.2 < 1 < error({"data.mask_faults": False})


def test_every_command_treats_them_as_its_run_did(tmp_path):
    arrays, task = spoiled("x", SOME, 85), tmp_path / "task.yaml"
    columns = [{name: {"dim": name} | NUMBER} for name in "xu"]
    task.write_text(json.dumps({"metadata": {"graph": {"next_x": ["x", "u"]}, "columns": columns}}))
    assert [(each.kind, each.count) for each in check(task, arrays).findings if each.row] == [("spike", len(SOME))]
    run = revive.train(task, arrays, tmp_path / "run", config=TINY, quiet=True)
    assert "it jumps to 85" in (run / "train.log").read_text()
    assert np.nanmax(read_sample(run / "sample.safetensors")[0].values["x"]) < 51

    def evaluated():
        with warnings_logged() as messages:
            rmse = revive.evaluate(run, arrays, windows=200)["free_run"]["columns"]["x"]["best"]["rmse"]
        return rmse < 1, any("it jumps to 85" in message for message in messages)

    assert evaluated() == (True, True)
    record = json.loads((run / "run.json").read_text())
    del record["settings"]["data"]["mask_faults"]  # as earlier versions wrote it
    (run / "run.json").write_text(json.dumps(record))
    assert not RunFolder(run).read_record().settings.data.mask_faults
    assert evaluated() == (False, False)
