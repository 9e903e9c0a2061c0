"""An exported file can be commissioned from what it says of itself."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from control_plants import SIMULATOR, optimize
from untrained_policies import Exported

import revive
from revive.logs.calendar import FORMULAS
from revive.pipelines.export import export
from revive.task import ClockKind
from revive.task.names import unit_in

pytestmark = pytest.mark.slow

TASK = """
metadata:
  graph:
    valve: [level, clock]
    next_level: [level, valve]
  columns:
    - Level [m]: {dim: level, type: continuous}
    - valve: {dim: valve, type: continuous, min: 0, max: 100, unit: "%"}
    - day_sine: {dim: clock, type: continuous, clock: sine}
  nodes:
    next_level: {memory: {lags: 1}}
  data: {time: time, period: 15min, zone: Europe/Berlin, holidays: [2024-12-25]}
"""
LIMIT = {"column": "valve", "off": 0, "min": 20, "change": 5, "min_on": "1h"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("commissioned"), np.random.default_rng(0)
    valve, level = rng.uniform(0, 100, 300), [2.0]
    for opening in np.convolve(valve, [0.5, 0.5])[:299]:
        level.append(0.7 * level[-1] + 0.012 * opening + rng.normal(0, 0.03))
    times = pd.date_range("2024-12-23", periods=300, freq="15min")
    pd.DataFrame({"time": times, "Level [m]": level, "valve": valve}).to_csv(folder / "logs.csv", index=False)
    (folder / "task.yaml").write_text(TASK)
    run = revive.train(folder / "task.yaml", folder / "logs.csv", folder / "run", config=SIMULATOR, quiet=True)
    optimize(run, {"limits": [LIMIT, {"column": "level", "max": 3.5}]})
    export(run, folder / "policy.onnx", guard=run / "policies/1/guard.yaml")
    export(run, folder / "simulator.onnx", "simulator")
    return folder, level


def test_it_gives_the_period_zone_units_clock_ranges_limits_and_verdict(files):
    folder, level = files
    notes = Exported(folder / "policy.onnx").notes
    assert (notes["period"], notes["zone"], notes["holidays"]) == (900, "Europe/Berlin", ["2024-12-25"])
    assert notes["columns"]["level"] == [
        {"name": "Level [m]", "unit": "m", "logged": pytest.approx([min(level), max(level)])}
    ]
    assert notes["columns"]["valve"][0]["unit"] == "%"
    assert notes["columns"]["clock"][0]["formula"].startswith("sin(2 * pi * h / 24)")
    valve = {"name": "valve", "off": 0, "min": 20, "max": 100, "change": 5, "min_on": 4}
    assert notes["limits"]["actions"] == {"valve": [valve]}
    assert notes["limits"]["penalised"] == [{"column": "level", "max": 3.5}]
    verdict = json.loads((folder / "run/policies/1/verdict.json").read_text())
    assert (notes["verdict"]["sentences"], notes["verdict"]["gain"]) == (verdict["sentences"], verdict["gain"])
    assert [(each["column"], each["hold"]) for each in notes["guard"]["inputs"]] == [("day_sine", 3), ("level", 3)]


@pytest.mark.parametrize("what", ["policy", "simulator"])
def test_its_vectors_are_reproduced_and_tell_a_caller_that_forgets_the_memory(files, what):
    def passes(feeds_memory):
        file = Exported(files[0] / f"{what}.onnx")
        vectors, close = file.notes["test_vectors"], []
        for step in range(len(vectors["inputs"]["level"])):
            file.memory = file.memory if feeds_memory else None
            found = file.step(**{name: cells[step] for name, cells in vectors["inputs"].items()})
            close += [
                (np.abs(cells - vectors["outputs"][name][step]) <= vectors["tolerance"][name]).all()
                for name, cells in found.items()
            ]
        return all(close)

    assert passes(True)
    assert not passes(False)


@pytest.mark.parametrize("what", ["policy", "simulator"])
def test_it_has_only_plain_tensor_operators(files, what):
    model = onnx.load(files[0] / f"{what}.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert not model.functions
    assert {node.domain for node in model.graph.node} == {""}
    assert not [node.op_type for node in model.graph.node if "Sequence" in node.op_type]
    assert not [node.op_type for node in model.graph.node if node.op_type in ("If", "Loop", "Scan")]


def test_every_kind_of_clock_has_a_formula():
    assert tuple(FORMULAS) == ClockKind.__args__


@pytest.mark.parametrize(
    ("name", "unit"), [("Flow [m³/h]", "m³/h"), ("T (°C)", "°C"), ("T [K] (north)", "K"), ("level", "")]
)
def test_a_unit_is_read_from_a_name(name, unit):
    assert unit_in(name) == unit
