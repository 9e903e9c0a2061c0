import intervals
import pytest
from physics.known_plants import Experiment


def test_forty_logs_in_a_row_hold_every_case_once():
    cases = {(each.name, each.noise, each.feedback) for each in map(Experiment, range(1000, 1040))}
    assert len(cases) == 40
    assert sum(feedback for *_, feedback in cases) == 20


def test_the_table_counts_the_intervals_that_hold_the_truth():
    ratios = {"a": [0.9, 1.0, 1.1], "b": [1.1, 1.2, 1.3]}
    table = intervals.table([{"groups": ["all"], "ratios": ratios, "warned": True, "minutes": 1}])
    assert "| all: 1 | 2 | 50.0% | 10.0% | 20.0% | 10.0% | 1.0 |" in table


@pytest.mark.slow
def test_a_generated_log_gives_its_constants_back(tmp_path):
    result = intervals.measure(Experiment(27), tmp_path / "run", ["model.members=2", "selection.horizon=8"])
    assert all(abs(value - 1) < 0.05 for _, value, _ in result["ratios"].values())
