import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plants import NUMBER, Plant
from wrapping_plants import DEGREES, apart

from revive.dataset import TensorScale, logged_range
from revive.task import Column

GRAPH = {"next_x": ["x", "ts_x"]}


def scaling(headings):
    """`x` is a heading and then a number from -1 to 1."""
    x = np.stack([np.resize(headings, 96), np.resize([-1.0, 1.0], 96)], 1)
    plant = Plant(GRAPH, {"x": x, "index": np.array([96])}, {"x": [DEGREES, NUMBER]})
    return plant.with_nodes(x={"ts": 2}).job().scaling


ALL_ROUND = scaling(np.arange(0.0, 360, 10))
SCALE = ALL_ROUND["x"]


def encoded(*headings, scale=SCALE):
    return torch.from_numpy(scale.encode(np.array([[heading, 0.5] for heading in headings])))


def test_an_angle_comes_last_and_any_reading_is_brought_into_range():
    np.testing.assert_allclose(encoded(0, 360, -90, 810), [[0.5, -1], [0.5, -1], [0.5, 0.5], [0.5, -0.5]])
    assert SCALE.decode(np.array([3.0, 1.5])).tolist() == [90, 3]
    assert TensorScale(SCALE).encode(torch.tensor([450.0, 3.0])).tolist() == [3, -0.5]
    assert encoded(np.nan)[0, 1].isnan()


def test_a_difference_goes_the_short_way_round_only_in_an_angle():
    assert SCALE.difference(torch.tensor([0.75, 0.75]), torch.tensor([-0.75, -0.75])).tolist() == [1.5, -0.5]
    assert Column("heading", "continuous", 0, 360, wraps=True).short_way(5.0 - 355.0) == 10
    assert Column("level", "continuous", 0, 360).short_way(5.0 - 355.0) == -350


def test_the_mean_of_350_and_20_degrees_is_5():
    np.testing.assert_allclose(SCALE.decode(SCALE.mean(encoded(350, 20)).numpy()), [5, 0.5], atol=1e-4)


def test_the_logged_range_is_the_shortest_arc_and_the_cosine_stops_at_its_ends():
    scale = scaling([340.0, 355, 40])["x"]
    assert (scale.slots[1].logged_low, scale.slots[1].logged_high) == (340, 400)
    expected = [[0.5, 0, 1], [0.5, 0.5, 0.75**0.5], [0.5, 1, 0.75**0.5]]
    np.testing.assert_allclose(scale.smooth(encoded(10, 40, 100, scale=scale)), expected, atol=1e-6)
    np.testing.assert_allclose(logged_range(scale.smoothed), [[-1, -0.5, 0.75**0.5], [1, 0.5, 1]], atol=1e-6)


def test_a_stack_also_shows_the_turn_between_its_frames():
    stack = ALL_ROUND["ts_x"]
    smooth = stack.smooth(torch.from_numpy(stack.encode(np.array([351, 0.25, 9, 0.5]))))
    assert len(smooth) == stack.smoothed.width == 7
    assert smooth[[0, 1, 6]].tolist() == pytest.approx([0.25, 0.5, 18 / 180], abs=1e-6)
    known = stack.smooth_known(torch.tensor([True, True, False, True]))
    assert known.tolist() == [True, True, False, True, False, True, False]


@given(st.floats(-1000, 1000), st.floats(-179, 179), st.integers(-5, 5))
def test_no_place_on_the_circle_is_special(start, turn, laps):
    first, second = encoded(start, start + turn + 360 * laps)
    assert 0 <= SCALE.decode(second.numpy())[0] < 360
    assert float(SCALE.difference(second, first)[1]) == pytest.approx(turn / 180, abs=1e-6)
    assert apart(SCALE.decode(SCALE.mean(torch.stack([first, second])).numpy())[0], start + turn / 2) < 0.01
    assert (SCALE.smooth(second) - SCALE.smooth(first)).norm() <= abs(np.radians(turn)) + 1e-5
