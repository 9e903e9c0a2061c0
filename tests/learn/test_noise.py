"""The form of a node's noise is chosen by held-out runs, and is then as wide as the plant's in every direction."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from noisy_plants import LEARNING, driven_by, learned, one_step, shared
from plants import NUMBER, SQUARED_LOSS, custom, with_physics

from revive.learn.structure.noise_test import crps
from revive.serve.simulator import Environment

GAP = 0.01 * 2**0.5


def independent(u, rng):
    return 0.1 * rng.normal(size=(len(u), 2))


def kicks(u, rng):
    return independent(u, rng) / 3 + 0.5 * (rng.random((len(u), 2)) < 0.1)


def shared_kicks(u, rng):
    return shared(u, rng) / 5 + 0.5 * (rng.random(u.shape) < 0.1)


def with_blanks(x, rng):
    return np.where(rng.random(x.shape) < 0.15, np.nan, x)


def test_the_crps_by_hand():
    assert crps(torch.tensor([[3.0], [-1.0], [1.0]])).tolist() == pytest.approx([5 / 3 - (4 + 2 + 2) / 6])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("noise", "settings", "form"),
    [
        (independent, {}, (1, 0)),
        (shared, {}, (1, 1)),
        (kicks, {}, (3, 0)),
        (shared_kicks, {}, (3, 1)),
        (shared_kicks, {"model.noise_rank": 0}, (3, 0)),
        (shared_kicks, {"model.mixture": 1}, (1, 1)),
        (lambda u, rng: 0 * independent(u, rng), {}, (1, 0)),
    ],
)
def test_the_simplest_form_that_loses_nothing_is_chosen(noise, settings, form):
    chosen = driven_by(noise).learner(LEARNING | {"cloning.steps": 1800} | settings).simulator.structure.nodes["next_x"]
    assert (chosen.noise.components, chosen.noise.rank) == form


PLANT = driven_by(shared)
EQUATIONS = 'def rates(x, p):\n    return {each: p["gain"] * x["u0"] - p["decay"] * x[each] for each in ("x0", "x1")}'
SHARING = {
    "plain": PLANT,
    "blanks": driven_by(shared, read=with_blanks),
    "bounds": driven_by(shared, column=NUMBER | {"min": -0.2}),
    "mixture": replace(PLANT, noises={"next_x": {"components": 3, "rank": 1}}),
    "latent state": replace(PLANT, state_spaces={"next_x": {"order": 2, "delays": (0,)}}),
    "mse": PLANT.with_nodes(next_x={"loss_type": "mse"}),
    "a user's loss": PLANT.with_nodes(next_x={"loss_type": "user_module.fit"}).with_files(losses=SQUARED_LOSS),
    "custom": custom(PLANT, next_x="Line"),
    "physics": with_physics(PLANT, hidden={}, parameters={"gain": {"start": 1}, "decay": {"start": 1}}).with_files(
        laws=EQUATIONS
    ),
}


@pytest.mark.sweep
@pytest.mark.parametrize("kind", SHARING)
def test_the_gap_between_columns_with_one_disturbance_is_as_narrow_as_the_plants(kind):
    made = one_step(learned(SHARING[kind], {"model.mixture": 1}), x=0.5, u=0.5)
    assert made.std(0) == pytest.approx(0.2, rel=0.15)
    assert np.diff(made).std() == pytest.approx(GAP, rel=0.5)


def test_many_columns_share_a_few_factors_with_either_sign():
    signs = np.resize([1, -1], 9)
    plant = driven_by(lambda u, rng: np.hstack([independent(u, rng), signs * shared(u, rng, 9)]))
    simulator = learned(plant, {"model.mixture": 1, "model.noise_rank": 2})
    assert simulator.structure.nodes["next_x"].noise.rank == 2
    made = one_step(simulator)
    assert np.diff(signs * (made - made.mean(0))[:, 2:]).std() == pytest.approx(GAP, rel=0.5)
    assert np.abs(np.corrcoef(made.T)[:2, 2:]).max() < 0.2


@pytest.mark.slow
def test_a_correlation_follows_the_inputs():
    plant = driven_by(lambda u, rng: shared(u, rng) * np.hstack([np.ones_like(u), np.sign(u)]))
    simulator = learned(plant, {"model.mixture": 1, "cloning.steps": 1500})
    below, above = (np.corrcoef(one_step(simulator, u=u).T)[0, 1] for u in (-0.6, 0.6))
    assert below < -0.95 < 0.95 < above


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["ppo", "svg"])
def test_the_noise_is_calibrated_after_all_phases(generator):
    later = {"free_run": {"steps": 40, "batch": 16, "horizon": 8, "validation_windows": 64}}
    later |= {
        "adversarial": {"rounds": 40, "batch": 32, "horizon": 8, "generator": generator, "lr": 0.01},
        "adversarial.rounds": 40,
    }
    selection = {"horizon": 16, "quick_every": 10, "full_every": 20, "quick_windows": 32, "full_windows": 64}
    simulator = learned(PLANT, later | {"selection": selection, "model.candidates": "network"})
    made, true = one_step(simulator), shared(np.zeros((4000, 1)), np.random.default_rng(1))
    for direction in ([1, 0], [0, 1], [1, -1]):
        low, high = np.quantile(made @ direction, [0.05, 0.95])
        assert 0.83 < np.mean((low < true @ direction) & (true @ direction < high)) < 0.97


@pytest.mark.parametrize("seed", range(6))
def test_the_ridge_keeps_the_dynamics_of_a_narrow_gap(seed):
    plant = driven_by(lambda u, _: shared(u, np.random.default_rng(seed)), keep=0.9)
    simulator = learned(plant, {"model.mixture": 1, "cloning.steps": 1})
    after = Environment(simulator).rollout({"x": [[0.02, -0.02]]}, {"u": np.zeros((1, 1, 1))})["next_x"][0, 0]
    assert (after[0] - after[1]) / 0.04 == pytest.approx(0.9, abs=0.03)
