"""A graph with many nodes holds contests only for those that gain the most from memory."""

import numpy as np
import pytest
import torch
from latent_plants import lagging
from plants import PLANTS, Plant, train

from revive.dataset import Split
from revive.learn.structure import contest
from revive.pipelines.overview import without_contest

SETTINGS = {"model": {"memory": "auto", "most_lags": 4}, "adversarial.rounds": 0}
SENSOR_NOISE = {"clean": 0.0, "curved": 0.0, "noisy": 0.05, "noisier": 0.1}


def vessels(rows=1500):
    """Each follows `u` on its own. The action `a` repeats itself."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=(rows + 1, 1))
    arrays = {"u": u[:-1], "a": lagging(rng.normal(size=(rows, 1)), pole=0.3), "index": [rows]}
    for name, noise in SENSOR_NOISE.items():
        drive = np.abs(u) if name == "curved" else u
        x = lagging(drive + 0.1 * rng.normal(size=u.shape), delay=1) + noise * rng.normal(size=u.shape)
        arrays |= {name: x[:-1], f"next_{name}": x[1:]}
    graph = {f"next_{name}": [name, "u"] for name in SENSOR_NOISE}
    return Plant(graph | {"a": ["clean"], "next_clean": ["clean", "u", "a"]}, arrays)


@pytest.mark.sweep
@pytest.mark.parametrize(("most", "contested"), [(0, 0), (1, 1), (4, 3), (5, 5)])
def test_the_nodes_with_a_hidden_state_get_the_contests_that_there_are(most, contested):
    learner = vessels().learner(SETTINGS | {"model.most_contests": most})
    by_need = ["next_noisier", "next_noisy", "a", "next_clean", "next_curved"]
    assert set(learner.comparisons) == set(by_need[:contested])
    assert set(learner.screened) == set(by_need[contested:])


def test_a_screened_node_gets_lags_only_where_they_help_a_plant_and_then_learns():
    plant, settings = vessels(), SETTINGS | {"model.most_contests": 0}
    learner = plant.learner(settings)
    lags = {name: node.lags for name, node in learner.simulator.structure.nodes.items()}
    assert [name for name in lags if lags[name]] == ["next_noisier", "next_noisy"]
    assert np.isfinite(train(learner).figures("held_out", "cloning")).all()
    assert without_contest(plant.job(settings), learner.screened).startswith("5 nodes took a network")


@pytest.mark.parametrize(("blanks", "delay"), [(True, 0), (False, 50), (False, 0)])
def test_a_sparse_reading_or_a_long_dead_time_earns_a_contest_though_lags_gain_nothing(blanks, delay):
    plant, rng = vessels(), np.random.default_rng(1)
    x = lagging(plant.arrays["u"] + 0.1 * rng.normal(size=(1500, 1)), delay=delay + 1)
    x[np.arange(1500) % 10 > (0 if blanks else 9)] = np.nan
    graph = {name: plant.graph[name] for name in ("next_curved", "next_noisy")}
    plant = Plant(graph, plant.arrays).with_arrays(curved=x, next_curved=None)
    learner = plant.learner(SETTINGS | {"model.most_contests": 1, "model.latent_effort": 0.01})
    assert list(learner.comparisons) == ["next_curved" if blanks or delay else "next_noisy"]


def test_a_controller_is_tried_in_closed_loop_with_a_screened_plant(monkeypatch):
    tests, build = [], contest.ClosedLoopTest.__init__
    monkeypatch.setattr(
        contest.ClosedLoopTest, "__init__", lambda test, *given: tests.append(test) or build(test, *given)
    )
    assert "next_clean" in vessels().learner(SETTINGS | {"model.most_contests": 4}).screened
    assert [test.imposed for test in tests] == [[]]


@pytest.mark.parametrize(
    "kind", ["hidden with memory", "mixed stack", "carried cut stack", "threshold", "counters", "gaps", "denoisers"]
)
def test_every_kind_of_graph_can_be_screened(kind):
    learner = PLANTS[kind].learner(SETTINGS | {"model.most_contests": 0})
    assert bool(learner.screened) == (kind != "denoisers")
    assert np.isfinite(train(learner).figures("held_out", "cloning")).all()


@pytest.mark.parametrize("kind", ["two transitions", "carried state stack", "own stack", "counters"])
def test_a_part_of_the_table_gives_the_same_windows_of_its_variables(kind):
    table = PLANTS[kind].learner().context.training.table
    whole, starts, narrowed = Split.whole(table, 1), torch.arange(30)[None], 0
    expected = whole.windows(starts, 2, past=2)
    for name in table.observed:
        found = whole.only([name]).windows(starts, 2, past=2)
        assert found.values[name].equal(expected.values[name])
        assert found.known[name].equal(expected.known[name])
        narrowed += len(found.values) < len(expected.values)
    assert narrowed
