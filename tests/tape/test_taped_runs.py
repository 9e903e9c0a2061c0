"""Whether a step came from a tape cannot be told from its results. Exact resume rests on that."""

import numpy as np
import pytest
import torch
from plants import BACKBONES, PLAIN, PLANTS, SQUARED_LOSS, draw, record, scramble, train

from revive.model import pick_agreed, pick_sample, stored_tensors
from revive.serve.simulator import Environment
from revive.tape import Tape
from revive.tape.loops import LEAST_STEPS
from revive.training import taping

USER_CODE = [kind for kind, plant in PLANTS.items() if plant.files]
ALL_STEPS = {
    "cloning.steps": 3,
    "free_run.steps": 4,
    "free_run.horizon": 3,
    "adversarial": {"rounds": 9, "generator": "auto", "horizon": 2, "adapt_std": "mean", "matcher": {"steps": 1}},
    "selection": {"quick_every": 5, "full_every": 9},
}
COUNTING = "\ncalls = []\ndef counted(kwargs):\n    calls.append(1)\n    return len(calls) * fit(kwargs)\n"


@pytest.fixture
def replays(monkeypatch):
    """Tapes are made from a step's second call, and their runs are counted."""
    counted, run = [], Tape.__call__
    monkeypatch.setattr(taping, "EAGER_CALLS", 1)
    monkeypatch.setattr(Tape, "__call__", lambda tape: counted.append(tape) or run(tape))
    return counted


def assert_taping_changes_nothing(plant, settings):
    plain, taped = (plant.learner(settings | {"run.accelerate": each}) for each in (False, True))
    assert train(taped).lines == train(plain).lines
    found, expected = stored_tensors(taped.simulator), stored_tensors(plain.simulator)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "kind",
    [
        "hidden with memory",
        "carried cut stack",
        "delta",
        "mixed stack",
        "joint noise",
        "denoisers",
        "gaps and memory",
        "threshold",
        "state-space measurement",
        "counters",
    ],
)
def test_a_taped_run_equals_the_eager_one(kind, replays):
    assert_taping_changes_nothing(PLANTS[kind], ALL_STEPS)
    assert len(replays) > 20


@pytest.mark.sweep
@pytest.mark.parametrize("backbone", BACKBONES[1:])
def test_so_it_does_with_each_backbone(backbone, replays):
    shape = {"backbone": backbone, "normalization": "bn"}
    settings = {"transition": shape, "adversarial.matcher": shape, "adversarial.rounds": 3}
    assert_taping_changes_nothing(PLANTS["no controller"], settings)
    assert replays


def test_a_loss_that_changes_its_mind_is_called_at_every_step(replays):
    plant = PLAIN.with_nodes(u={"loss_type": "user_module.counted"}).with_files(losses=SQUARED_LOSS + COUNTING)
    assert_taping_changes_nothing(plant, {"cloning.steps": 5, "adversarial.rounds": 0})
    assert len(set(replays)) == 2  # of the transition's step: its constants, and the rest


def test_so_is_a_rule(replays):
    rule = (
        "calls = []\ndef get_reward(data, graph):\n    calls.append(1)\n    return data['u'].clamp(max=len(calls) / 9)"
    )
    assert_taping_changes_nothing(PLAIN.with_files(rules=rule), {"adversarial.rounds": 4})
    assert replays


@pytest.mark.sweep
@pytest.mark.parametrize("kind", PLANTS)
def test_a_long_rollout_equals_its_single_steps_and_tapes_no_code_of_the_users(kind, replays, monkeypatch):
    monkeypatch.setattr("revive.tape.loops.LEAST_STEPS", 3)
    learner = PLANTS[kind].learner({"cloning.steps": 0})
    simulator, rows = scramble(learner.simulator, 0.1), draw(learner, steps=10, batch=3)
    given = {name: rows.window.held(name) for name in simulator.task.externals}
    for pick in (lambda: pick_agreed, lambda: pick_sample(torch.Generator().manual_seed(0))):
        with torch.no_grad():
            found = simulator.free_run(rows, pick())
            state, chosen, steps = simulator.begin(rows), pick(), []
            for step in range(rows.steps):
                values, state = simulator.step(state, {k: v[:, step, None] for k, v in given.items()}, chosen)
                steps.append(values)
        torch.testing.assert_close(found, {name: torch.cat([each[name] for each in steps], 1) for name in steps[0]})
    assert bool(replays) == (kind not in USER_CODE)


@pytest.mark.parametrize("kind", ["state space and gaps", "mixed columns"])
def test_a_callers_inference_mode_changes_no_rollout(kind):
    simulator = Environment(scramble(PLANTS[kind].learner({"cloning.steps": 0}).simulator, 0.1))
    start, given = {"x": np.ones((1, 1))}, {"e": np.random.default_rng(0).normal(size=(1, 60, 1))}
    expected = simulator.rollout(start, given)["next_x"]
    with torch.inference_mode():
        np.testing.assert_allclose(simulator.rollout(start, given)["next_x"], expected, atol=1e-5)


def test_so_it_does_with_networks_that_are_wide_enough_for_other_products(replays):
    wide = {"transition": {"width": 256, "depth": 2}, "cloning.batch": 32, "adversarial.batch": 32}
    assert_taping_changes_nothing(PLAIN, ALL_STEPS | wide)
    assert replays


@pytest.mark.slow
def test_so_it_does_with_rollouts_that_are_long_enough_for_tapes_of_their_own(replays):
    long = {"adversarial": {"rounds": 3, "horizon": LEAST_STEPS + 8, "matcher": {"steps": 1}}, "cloning.steps": 0}
    assert_taping_changes_nothing(PLAIN.with_arrays(**record((80,) * 4)), long)
    assert len(set(replays)) >= 2  # the matcher's and the generator's
