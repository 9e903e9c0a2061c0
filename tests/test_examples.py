import json
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_example(tmp_path):
    def run(name):
        main = runpy.run_path(str(ROOT / "examples" / name / "train.py"))["main"]
        return main(tmp_path, ROOT / "configs" / "quick.yaml")

    return run


def test_the_training_script_finds_where_the_true_tank_settles(run_example):
    assert run_example("training_script") == pytest.approx(1.235, abs=0.05)


def test_the_quantile_loss_covers_nine_readings_in_ten(run_example):
    assert run_example("loss_module") == pytest.approx(0.9, abs=0.05)


def test_the_rule_stops_the_fan_from_heating_the_oven(run_example):
    # From the logs alone the fan gets half of the burner's effect: 0.25 * 50 / 2 - 0.05 * 110 = +0.75 K.
    assert run_example("rule_reward") < 0.4


def test_the_hidden_node_recovers_the_drag_that_was_never_logged(run_example):
    # In newtons. A node that learned nothing would be off by 13.
    assert run_example("expert_function") < 2


def test_the_constants_of_the_house_are_found(run_example):
    assert run_example("physics") < 0.05


def test_both_matchers_learn_and_the_duty_cycle_is_that_of_the_plant(run_example, tmp_path):
    assert run_example("two_matchers") == pytest.approx(1.5 / 5, abs=0.02)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["generator0/gradient_norm"] > 0
    assert last["generator1/gradient_norm"] > 0
