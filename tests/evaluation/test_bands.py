"""The 90% band holds at every horizon, also where the plant's errors last and the simulator's do not."""

import csv

import numpy as np
import pytest
from evaluation_plants import NUMBER, linear_run, train
from scipy.signal import lfilter

import revive
from revive.dataset import Slot
from revive.errors import ReviveError
from revive.evaluation.bands import _factor
from revive.model import Bands
from revive.pipelines.simulate import simulate
from revive.store import RunFolder

STEPS = 20


def leaky(seed, trajectories=120, rows=30):
    """Each trajectory has a leak of its own, which nothing in a single row reveals."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, (trajectories, rows))
    pushes = u + rng.normal(0, 0.05, (trajectories, 1)) + rng.normal(0, 0.05, u.shape)
    x = lfilter([0, 1], [1, -0.9], pushes)
    return {"x": x.reshape(-1, 1), "u": u.reshape(-1, 1), "index": rows * np.arange(1, trajectories + 1)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("leaky"), leaky(0), {"next_x": ["x", "u"]}, settings={"model.members": 4})


def sampled(run, count=200, **options):
    given = {"u": np.zeros((count, STEPS, 1))}
    return revive.load(run).rollout({"x": np.zeros((count, 1))}, given, sample=True, seed=0, **options)


def test_it_holds_at_every_horizon_on_new_logs(run, monkeypatch):
    def coverage():
        steps = revive.evaluate(run, leaky(1), STEPS)["free_run"]["columns"]["level"]["by_horizon"]
        return [step["coverage"] for step in steps]

    assert 0.84 < min(coverage()) <= max(coverage()) < 0.96
    monkeypatch.setattr(Bands, "widened", lambda self, name, slot, middle, ends: ends)
    assert coverage()[-1] < 0.65


def test_a_simulator_that_is_right_is_hardly_widened(tmp_path_factory):
    (factors,) = RunFolder(linear_run(tmp_path_factory)).load().structure.bands.factors["next_x"]
    assert 1 <= min(factors) <= np.median(factors) < 1.1
    assert max(factors) < 1.4  # where only a few held-out runs are that long


def test_what_ifs_and_python_give_the_plants_width(run, tmp_path):
    weights = 0.9 ** np.arange(STEPS)
    true = 2 * 1.645 * 0.05 * np.hypot(weights.sum(), np.linalg.norm(weights))
    low, high = revive.load(run).band(sampled(run))
    assert (high["next_x"] - low["next_x"])[-1, 0] == pytest.approx(true, rel=0.25)
    simulate(run, leaky(1), tmp_path, steps=STEPS)
    with (tmp_path / "what_if.csv").open(encoding="utf-8-sig") as file:
        first, *_, last = csv.DictReader(file)
    assert first["level high"] == first["level low"]
    assert float(last["level high"]) - float(last["level low"]) == pytest.approx(true, rel=0.25)


@pytest.mark.parametrize(("runs", "factor"), [(1e9, 1.9), (18, 1.95), (9, 2.0), (2, 2.0)])
def test_few_held_out_runs_widen_it_further(runs, factor):
    assert _factor(np.linspace(1, 2, 101), runs) == pytest.approx(factor)


def test_too_few_samples_are_refused(run):
    with pytest.raises(ReviveError, match="at least 19"):
        revive.load(run).band(sampled(run, 18))


def test_runs_without_noise_are_refused(run):
    copies = {name: cells[:1].repeat(19, 0) for name, cells in sampled(run).items()}
    with pytest.raises(ReviveError, match="sample=True"):
        revive.load(run).band(copies)


def test_widening_by_hand(tmp_path):
    columns = {"level": {"dim": "x", **NUMBER, "max": 9}, "pump": {"dim": "u", **NUMBER}}
    slot: Slot = RunFolder(train(tmp_path, columns=columns)).load().scaling["next_x"].slots[0]
    bands, middle = Bands(horizons=(1, 3), factors={"next_x": ((1.0, 3.0),)}), np.ones(5)
    ends = np.array([[0, 0, 0, 0, slot.logged_low], [2, 2, 2, 2, 4]])
    expected = [[0, -1, -2, -2, slot.logged_low], [2, 3, 4, 4, 9]]
    assert bands.widened("next_x", slot, middle, ends).tolist() == expected
    assert bands.widened("u", slot, middle, ends) is ends
