from dataclasses import replace

import numpy as np
import pytest
from feedback_plants import gain
from plants import Plant, draw, train

from revive.model.effects import Probe, failure_rates

SETTINGS = {
    "cloning": {"steps": 150, "batch": 64, "lr": 0.02, "validate_every": 25, "validation_rows": 256},
    "free_run": {"steps": 6, "feedback": "no"},
}
DELTA = {"delta_x": ["x", "u"], "next_x": ["x", "delta_x"]}


def confounded(graph):
    """Power lowers x by 0.3 a unit. But the operator sees a heat load that is not logged, and answers it."""
    rng = np.random.default_rng(0)
    x, load = rng.normal(size=(2, 2000, 1))
    u = load + 0.1 * rng.normal(size=x.shape)
    return Plant(graph, {"x": x, "u": u, "next_x": 0.5 * x + load - 0.3 * u})


def knowing(plant, *effects):
    return replace(plant, sections=plant.sections | {"effects": list(effects)})


@pytest.mark.sweep
@pytest.mark.parametrize("graph", [{"next_x": ["x", "u"]}, DELTA, {"h": ["u"], "next_x": ["x", "h"]}])
def test_a_declared_effect_rights_a_sign_that_the_logs_get_wrong(graph):
    plant = knowing(confounded(graph), "u0 lowers x0")
    free, held = (plant.learner(SETTINGS | {"cloning.effect_weight": weight}) for weight in (0, 30))
    train(free), train(held)
    wrong, right = (failure_rates(each.simulator, draw(each, 1, 200))["u0 lowers x0"] for each in (free, held))
    assert gain(free) > 0.3
    assert min(wrong.values()) > 0.8
    assert max(gain(held, at) for at in (-4.5, 0, 4.5)) < 0
    assert max(right.values()) < 0.02


def test_an_effect_that_the_logs_agree_with_changes_little():
    learner = knowing(confounded({"next_x": ["x", "u"]}), "u0 raises x0").learner(SETTINGS)
    train(learner)
    assert gain(learner) == pytest.approx(0.69, abs=0.05)


@pytest.mark.parametrize(
    ("graph", "path"),
    [
        ({"u": ["x", "e"], "next_x": ["x", "u", "e"]}, {"next_x"}),
        ({"u": ["x", "e"], "next_x": ["x", "u"]}, {"u", "next_x"}),
    ],
)
def test_a_controller_is_held_still_unless_the_cause_acts_through_it_alone(graph, path):
    simulator = knowing(Plant(graph), "e0 raises x0").learner().simulator
    assert Probe(simulator, simulator.task.effects[0]).path == path
