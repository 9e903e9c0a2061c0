"""Which latent models the search tries, and that threads change none of them."""

import threading

import numpy as np
import pytest
import torch
from latent_plants import lagging

from revive.model.state_space.identification import Budget
from revive.model.state_space.records import Records
from revive.model.state_space.search import Search
from revive.model.threads import serial_blas, side_by_side


def searched(score, outputs=1, baseline=0.0, work=100.0):
    """Each fit that is judged, and the work that is left. `score` is a function of its order and its units."""
    rng, judged = np.random.default_rng(0), []
    u = rng.normal(size=(400, 1))
    y = np.hstack([lagging(u, pole=0.9 - 0.1 * at) for at in range(outputs)]) + 0.1 * rng.normal(size=(400, outputs))
    limits = np.array([[-np.inf], [np.inf]]).repeat(outputs, 1)
    records = [Records(u[rows], y[rows], np.array([300]), limits) for rows in (slice(300), slice(100, None))]

    def judge(tried):
        judged.append(tried)
        return score(tried.order, tried.estimates[0].fit.system.units)

    def preferred(tried):
        return min(tried, key=lambda each: each.score)

    search = Search(records, judge, preferred, baseline, 20, False, Budget(work), rng)
    with serial_blas():
        search.run()
    return judged, search.budget.left


def sizes(judged):
    return list(dict.fromkeys((each.order, each.estimates[0].fit.system.units) for each in judged))


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_a_search_that_fails_even_with_a_state_for_each_output_gives_up():
    found = sizes(searched(lambda order, units: 1.1, outputs=6)[0])
    assert found == [found[0], (6, 0)]


def test_one_bad_first_fit_does_not_end_it():
    assert (3, 0) in sizes(searched(lambda order, units: 1.1 if order == 1 else 0, work=10)[0])


def test_tanh_units_that_keep_losing_to_the_linear_fit_get_three_orders():
    found = sizes(searched(lambda order, units: 1 - 0.1 * order if units else 0)[0])
    assert [order for order, units in found if units == 4] == [1, 2, 3]


def test_threads_change_no_fit_and_no_budget(request):
    alone, left = searched(lambda order, units: -units, work=5)
    request.getfixturevalue("two_threads")
    together, also_left = searched(lambda order, units: -units, work=5)
    assert (sizes(together), also_left) == (sizes(alone), left)
    assert any(units for _, units in sizes(alone))
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_array_equal(*([each.fit.system.flat() for each in side.estimates] for side in (one, other)))


def test_fits_overlap_unless_their_memory_forbids_it(two_threads):
    both = threading.Barrier(2, timeout=30)
    assert side_by_side(lambda item: (both.wait(), item)[1], "ab", size=1) == ["a", "b"]
    assert side_by_side(lambda _: threading.get_ident(), "ab", size=2**30) == [threading.get_ident()] * 2
