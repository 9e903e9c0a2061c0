"""The diffusion model's arithmetic, and what a denoising node learns that no formula does."""

import math

import numpy as np
import pytest
import torch
from noisy_plants import driven_by, learned, one_step
from plants import FLAG, HIDDEN, NUMBER, PLAIN, PLANTS, Plant, custom, scramble, with_physics

from revive.errors import ReviveError
from revive.learn.adversarial.generators import Generator
from revive.learn.adversarial.phase import Adversarial
from revive.model import load_tensors, stored_tensors
from revive.model.diffusion import Condition, Diffusion
from revive.serve.simulator import Environment
from revive.task import NetworkShape

CORNERS = 0.3 * np.array([[1.0, 1.0, 1.0], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])  # any two columns are independent
ODDS = torch.tensor([0.7, 0.2, 0.1])
DENOISING = {
    "denoiser": {"width": 48, "depth": 2},
    "cloning.steps": 1200,
    "cloning.lr": 0.01,
    "cloning.ema_decay": 0.98,
}


def untrained(count):
    diffusion = Diffusion(NetworkShape(width=8, depth=1), 1, 1, [3], 4, torch.Generator().manual_seed(0))
    rows = (1, 1, count)
    return diffusion, Condition(torch.zeros(*rows, 1), ODDS.log().expand(*rows, 3), torch.ones(*rows, 4))


def test_it_starts_as_a_normal_and_the_categories_own_odds():
    diffusion, condition = untrained(20_000)
    sample = diffusion.sample(condition, 16, torch.Generator().manual_seed(0))[0, 0].detach()
    assert sample[:, :3].mean(0).tolist() == pytest.approx(ODDS.tolist(), abs=0.015)
    assert sample[:, :3].amax(1).mean() > 0.999
    assert (float(sample[:, 3].mean()), float(sample[:, 3].std())) == pytest.approx((0, 1), abs=0.02)


def test_the_loss_of_a_number_at_the_start_by_hand():
    # With no output, it is the mean of cos² + x² sin² over a right angle.
    diffusion, condition = untrained(40_000)
    clean = torch.tensor([1.0, 0, 0, 3]).expand(1, 1, 40_000, 4)
    loss = diffusion.loss(clean, condition, torch.Generator().manual_seed(0)).detach().mean((0, 1, 2))
    assert float(loss[3]) == pytest.approx((1 + 9) / 2, rel=0.02)
    assert loss[1:3].tolist() == [0, 0]
    assert 0 < loss[0] < -math.log(0.7)


def test_it_reads_its_own_earlier_estimate_and_no_blank_cell():
    diffusion, condition = untrained(5)
    scramble(diffusion)
    cells, angle, known = torch.ones(1, 1, 5, 4), torch.tensor(0.5), torch.tensor([1.0, 1, 1, 0]).expand(1, 1, 5, 4)
    estimates = [diffusion._estimate(cells, angle, earlier, condition)[0] for earlier in (0 * cells, cells)]
    assert not torch.allclose(*estimates)
    blank = [diffusion._estimate(x, angle, x, condition._replace(known=known))[0][..., :3] for x in (cells, known)]
    assert torch.equal(*blank)


@pytest.fixture(scope="module")
def corners():
    def noise(u, rng):
        return CORNERS[rng.integers(4, size=len(u))] + 0.02 * rng.normal(size=(len(u), 3))

    plant = driven_by(noise, read=lambda x, rng: np.where(rng.random(x.shape) < 0.03, np.nan, x))
    return learned(plant.with_nodes(next_x={"noise": "denoiser"}), DENOISING), learned(plant)


def test_it_learns_joint_modes_that_no_correlation_shows(corners):
    denoised, by_formula = (np.mean(one_step(each).prod(1) > 0) for each in corners)
    assert denoised > 0.95
    assert by_formula < 0.6


def test_a_run_of_means_and_a_temperature(corners):
    means = Environment(corners[0]).rollout({"x": np.zeros((1, 3))}, {"u": np.ones((1, 1, 1))})["next_x"]
    assert means.ravel() == pytest.approx(0.3, abs=0.04)
    assert one_step(corners[0], temperature=2).std() == pytest.approx(2 * one_step(corners[0]).std(), rel=0.02)


def test_the_fewest_steps_that_lose_nothing_are_kept_and_stored(corners):
    node = corners[0].networks["next_x"]
    assert 2 < node.steps < 32
    fresh = type(node)(node.setup, node.structure, torch.Generator())
    load_tensors(fresh, stored_tensors(node) | {"chosen_steps": torch.full((2,), 4.0)})
    assert fresh.conclusions() == ["The denoiser of 'next_x' takes 4 steps for a sample."]


def test_a_set_number_of_steps_is_taken():
    simulator, calls = learned(PLAIN.with_nodes(u={"noise": "denoiser"}), {"cloning.steps": 6, "denoiser.steps": 3}), []
    simulator.networks["u"].diffusion.backbone.register_forward_hook(lambda *_: calls.append(1))
    Environment(simulator).rollout({"x": [[0.0]]}, {"e": [[[0.0]]]}, sample=True)
    assert len(calls) == 3


@pytest.mark.slow
def test_a_category_a_grid_and_a_bounded_number_stay_together_and_allowed():
    rng = np.random.default_rng(0)
    on = rng.random((3000, 1)) < 0.4
    y = np.hstack([on, 2 * on + rng.integers(2, size=on.shape), (on + 0.1 * rng.normal(size=on.shape)).clip(0)])
    columns = {"y": [FLAG, {"type": "discrete", "min": 0, "max": 3, "num": 4}, NUMBER | {"min": 0}]}
    plant = Plant({"y": ["e"]}, {"y": y, "e": rng.normal(size=on.shape), "index": [3000]}, columns)
    simulator = learned(plant.with_nodes(y={"noise": "denoiser"}), DENOISING)
    made = Environment(simulator).rollout({}, {"e": np.zeros((2000, 1, 1))}, sample=True, seed=0)["y"][:, 0]
    assert (set(made[:, 0]), set(made[:, 1].round(5)), made[:, 2].min()) == ({0, 1}, {0, 1, 2, 3}, 0)
    assert made[:, 0].mean() == pytest.approx(0.4, abs=0.06)
    assert np.mean((made[:, 0] == (made[:, 1] > 1.5)) & (made[:, 0] == (made[:, 2] > 0.5))) > 0.88


def test_the_adversarial_phase_trains_it_by_svg(monkeypatch):
    monkeypatch.setattr(Generator, "ppo", lambda _: pytest.fail("ppo needs a likelihood"))
    learner = PLANTS["denoisers"].learner({"adversarial.cloning_weight": 0})
    phase, head = (
        Adversarial(learner.simulator, learner.context),
        learner.simulator.networks["u"].diffusion.backbone.head,
    )
    phase.advance(1)
    assert head.weight.any()


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (PLAIN.with_nodes(u={"noise": "denoser"}), "not a noise.*denoiser"),
        (PLAIN.with_nodes(u={"noise": "denoiser", "loss_type": "mse"}), "loss of its own"),
        (PLAIN.with_nodes(e={"noise": "denoiser"}), "`noise` is for learned nodes"),
        (HIDDEN.with_nodes(h={"noise": "denoiser"}), "'h' has no data"),
        (custom(PLAIN, u="Line").with_nodes(u={"noise": "denoiser"}), "cannot have a denoiser"),
        (with_physics(PLAIN).with_nodes(next_x={"noise": "denoiser"}), "`noise`"),
    ],
)
def test_where_it_cannot_be_asked_for(plant, message):
    with pytest.raises(ReviveError, match=message):
        plant.learner()
