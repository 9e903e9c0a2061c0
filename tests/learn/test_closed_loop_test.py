"""How a controller's candidates are judged."""

import numpy as np
import pytest
from feedback_plants import CLOSED, logged, noise
from latent_plants import LATENT

from revive.learn.structure.closed_loop_test import ClosedLoopTest

FITTED = LATENT | {"model.latent_effort": 0, "cloning.steps": 0}


def steered(control):
    return logged(lambda x, u, rng: 0.9 * x + 0.5 * u[-1] + noise(0.05, x, rng), control, graph=CLOSED, steps=400)


def score(learner, fitted):
    context = learner.context
    test = ClosedLoopTest("u", fitted, context.held_out, learner.simulator.scaling, context.settings)
    return test(learner.simulator)


def test_the_error_of_a_right_normal_is_its_crps():
    """That is its std over the root of pi."""
    learner = steered(lambda x, rng: noise(1.0, x, rng)).learner(FITTED | {"model.memory": "none"})
    half_range = learner.simulator.scaling["u"].slots[0].half_range
    assert np.exp(score(learner, []).score) * half_range == pytest.approx(np.pi**-0.5, rel=0.05)


def test_a_controller_answers_for_the_states_that_it_leads_to():
    learner = steered(lambda x, rng: -x + noise(0.1, x, rng)).learner(FITTED | {"model.memory": "none"})
    alone, in_the_loop = (score(learner, fitted) for fitted in ([], ["next_x"]))
    assert (alone.sums.shape[-1], in_the_loop.sums.shape[-1]) == (1, 2)
    assert in_the_loop.sums[-1, :, 0].sum() > 1.2 * alone.sums[-1, :, 0].sum()  # the logged states are no help now


def test_a_controller_gets_memory_only_if_it_has_some():
    remembered = np.zeros(1, object)

    def integrating(x, rng):
        remembered[0] = 0.95 * remembered[0] - 0.1 * x + noise(0.02, x, rng)
        return remembered[0]

    controls = (lambda x, rng: -x + noise(0.1, x, rng), integrating)
    lags = [steered(control).learner(FITTED).simulator.structure.nodes["u"].lags for control in controls]
    assert lags[0] == 0 < lags[1]
