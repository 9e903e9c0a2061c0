import numpy as np
import pytest
from feedback_plants import dither, logged, noise
from plants import scramble

from revive.serve.simulator import Environment


def bend(states, actions, **settings):
    """How far one step of a network with random weights is from a straight line through three points."""
    plant = logged(lambda x, u, rng: 0.8 * x + 0.1 * u[-1] + noise(0.1, x, rng), dither)
    simulator = scramble(plant.learner({f"model.{name}": value for name, value in settings.items()}).simulator)
    start, given = {"x": np.reshape(states, (3, 1))}, {"u": np.reshape(actions, (3, 1, 1))}
    return abs(np.diff(Environment(simulator).rollout(start, given)["next_x"].ravel(), 2).item())


@pytest.mark.parametrize("beyond", [(2.0, 3.0, 4.0), (-2.0, -3.0, -4.0)])
def test_beyond_the_logged_states_a_transition_goes_straight_on(beyond):
    assert bend(beyond, [0.0] * 3) < 1e-5 < bend(beyond, [0.0] * 3, input_clipping=False)


def test_logged_states_and_all_actions_reach_the_network():
    for states, actions in (((-0.3, 0.0, 0.3), [0.0] * 3), ([0.0] * 3, (5.0, 7.0, 9.0))):
        assert bend(states, actions) == bend(states, actions, input_clipping=False) > 1e-5
