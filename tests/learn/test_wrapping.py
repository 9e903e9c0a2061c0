"""Learning with columns that wrap."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from data_plants import warnings_logged
from plants import draw, scramble, train
from wrapping_plants import STEERED, apart, pendulum, ship, swing, wrapping

from revive.errors import ReviveError
from revive.learn.adversarial.matcher_input import MatcherInput
from revive.model import Normal, pick_point, pick_sample
from revive.model.distributions import Wrapped
from revive.serve.simulator import Environment

EVERY_PHASE = {"free_run.steps": 2, "cloning.steps": 10, "adversarial.adapt_std": "none"}


def learned(plant, settings=None):
    learner = plant.learner(EVERY_PHASE | (settings or {}))
    train(learner)
    return Environment(learner.simulator)


def held(value, steps):
    return np.full((1, steps, 1), float(value))


def test_the_likelihood_of_an_angle_goes_the_short_way_round():
    distribution = Wrapped(Normal(torch.tensor([0.9, 0.9]), torch.tensor([0.1, 0.1])), 1)
    peak = -np.log(0.1 * np.sqrt(2 * np.pi))
    assert distribution.column_log_prob(torch.tensor([-0.9, -0.9])).tolist() == pytest.approx(
        [peak - 162, peak - 2], abs=1e-4
    )
    samples = distribution.map(lambda part: part.expand(2000, -1)).sample(torch.Generator().manual_seed(0))
    assert samples[:, 0].max() > 1 > samples[:, 1].max()
    assert float((samples[:, 1] < 0).float().mean()) == pytest.approx(0.159, abs=0.03)


@pytest.mark.parametrize(
    "plant",
    [
        ship(),
        ship().with_nodes(next_x={"loss_type": "mse"}),
        ship(graph={"delta_x": ["x", "u"], "next_x": ["x", "delta_x"]}),
        ship(graph={"next_x": ["x", "ts_x", "u"]}).with_nodes(x={"ts": 3}),
    ],
    ids=["network", "mse", "delta", "stack"],
)
def test_a_heading_turns_through_north_with_its_true_noise(plant):
    env = learned(plant)
    with warnings_logged() as warnings:
        mean = env.rollout({"x": [[300]]}, {"u": held(4, 30)})["next_x"][0, :, 0]
    assert not [line for line in warnings if "ran away" in line]
    assert ((mean >= 0) & (mean < 360)).all()
    assert apart(mean, 300 + 4 * np.arange(1, 31)).max() < 1
    start, given = {"x": np.full((400, 1), 356)}, {"u": np.full((400, 1, 1), 4)}
    errors = apart(env.rollout(start, given, sample=True, seed=0)["next_x"], 0)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(0.05, rel=0.3)
    assert apart(env.rollout(start, given)["next_x"], 0).max() < 0.05  # the members lie on both sides of north


def test_lagged_angles_give_a_spinning_pendulum_its_speed():
    env = learned(pendulum(), {"model.memory": "auto", "model.most_lags": 2})
    torque = np.full((1, 60, 1), 1.5)
    true = swing(torque, angle=200)
    made = env.rollout({"x": true[10:11]}, {"u": torque[:, 10:]}, history={"x": true[None, :10], "u": torque[:, :10]})
    assert (np.diff(true[10:, 0]) < -180).sum() >= 3
    assert apart(made["next_x"][0], true[11:]).max() < 1


def test_a_measured_angle_follows_its_state_all_the_way_round():
    made = learned(ship(graph=STEERED | {"y": ["x"]})).rollout({"x": [[0]]}, {"u": held(4, 100)})
    assert apart(made["y"][0, 1:], made["next_x"][0, :-1] + 100).max() < 0.5


def test_an_angle_without_a_state_follows_its_own_past():
    plant = ship(graph={"y": ["u"]}).with_nodes(y={"memory": {"lags": 1}})
    made = learned(plant).rollout({}, {"u": held(4, 100)}, history={"y": held(300, 1), "u": held(4, 1)})
    assert apart(made["y"][0, :, 0], 300 + 4 * np.arange(1, 101)).max() < 3


def test_rows_that_rest_at_north_are_neither_a_limit_nor_a_point_mass():
    plant = ship()
    x = np.where(np.arange(600)[:, None] % 100 < 30, 0, plant.arrays["x"])
    noise = plant.with_arrays(x=x).learner().simulator.structure.nodes["next_x"].noise
    assert (noise.limits, noise.point_masses) == ((), ())


def test_whole_turns_in_the_logs_change_nothing():
    plant = ship(noise=0.5)
    x = plant.arrays["x"].round()
    turned = x + 360 * np.random.default_rng(0).integers(-1, 2, x.shape)
    with warnings_logged() as warnings:
        logs = plant.with_arrays(x=x), plant.with_arrays(x=turned, next_x=np.roll(x, -1, 0), index=np.array([599, 600]))
        first, second = (each.learner().context.training.table.cells[:599] for each in logs)
    assert not [line for line in warnings if "declared" in line]
    np.testing.assert_allclose(first[:, 0], second[:, 0], atol=1e-6)


def test_a_matcher_sees_no_jump_at_north():
    learner = ship().learner()
    sample = learner.context.training.statistics_sample()
    input_of = MatcherInput(learner.simulator, ["x", "next_x"], sample)
    before = torch.tensor([0.979, 0.981, 0.999, -0.999]).view(1, 1, -1, 1)
    seen = input_of({"x": before, "next_x": learner.simulator.scaling["x"].wrap(before + 0.02)})
    assert seen.diff(dim=2).abs().max() < 0.1


def test_an_effect_may_move_an_angle_but_not_come_from_one():
    plant = ship(graph=STEERED | {"y": ["x"]})
    env = learned(replace(plant, sections={"effects": ["u0 raises x0"]}))
    assert apart(env.rollout({"x": [[358]]}, {"u": held(4, 1)})["next_x"], 2) < 0.2
    with pytest.raises(ReviveError, match="'x0' wraps"):
        replace(plant, sections={"effects": ["x0 raises y0"]}).job()


KINDS = [
    "hidden with memory",
    "latent",
    "recurrent",
    "carried state stack",
    "rebuilt stacks",
    "learned stack",
    "mixed stack",
    "gaps and memory",
    "custom",
]


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_graph_trains_and_keeps_its_angles_in_range(kind):
    shape = {"transition.backbone": "transformer"} if kind in ("latent", "mixed stack") else {}
    learner = wrapping(kind).learner({"free_run.steps": 1} | shape)
    assert not any(line["skipped"] for line in train(learner).lines)
    simulator, rows = scramble(learner.simulator), draw(learner)
    for pick in (pick_point, pick_sample(torch.Generator().manual_seed(0))):
        values = simulator.free_run(rows, pick)
        assert all(value.abs().max() <= 1 + 1e-6 for value in values.values())
        assert not simulator.clamped(values).any()


def test_steps_with_lagged_angles_agree_with_teacher_forcing():
    learner = wrapping("lags").learner()
    simulator, rows = scramble(learner.simulator), draw(learner)
    values = simulator.free_run(rows, pick_point)
    replayed = rows.continued(values, torch.ones_like(rows.window.valid))
    for name, node in simulator.networks.items():
        error = simulator.scaling[name].difference(node.teacher_forced(replayed).point, values[name])
        assert error.abs().max() < 1e-4
