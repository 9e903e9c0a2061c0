from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from plants import KNOWN, LOGS, NUMBER, PLAIN, PLANTS, Plant, draw, experts, scramble

from revive.dataset.rows import Rows
from revive.errors import ReviveError
from revive.model.simulator import pick_point, pick_sample

every_plant = pytest.mark.parametrize("kind", PLANTS)


@cache
def scrambled(kind):
    learner = PLANTS[kind].learner({"model.forget": 0.5})
    scramble(learner.simulator)
    return learner


@pytest.mark.sweep
@every_plant
@torch.no_grad()
def test_a_rollout_step_by_step_forecasts_what_reading_its_rows_at_once_does(kind):
    learner, forecasts = scrambled(kind), []
    simulator, logged = learner.simulator, draw(learner, steps=6)

    def pick(name, forecast):
        forecasts.append((name, torch.cat([forecast.logits, forecast.loc, forecast.scale], -1)))
        return forecast.distribution.sample(learner.context.seeds.noise)

    simulated = simulator.free_run(logged, pick)
    rows = simulator.fill(logged.continued(simulated, torch.ones_like(logged.window.valid)), simulator.hidden)
    for name in simulator.hidden:
        torch.testing.assert_close(rows.window.values[name], simulated[name], atol=1e-4, rtol=1e-4)
    for name in simulator.networks.keys() & simulator.observed:
        read = simulator.networks[name].teacher_forced(rows)
        stepped = torch.cat([forecast for node, forecast in forecasts if node == name], 1)
        torch.testing.assert_close(torch.cat([read.logits, read.loc, read.scale], -1), stepped, atol=1e-4, rtol=1e-4)


@pytest.mark.sweep
@every_plant
@torch.no_grad()
def test_a_free_run_ignores_junk_in_the_logged_future(kind):
    learner = scrambled(kind)
    simulator, logged = learner.simulator, draw(learner)
    junk = logged.map(torch.clone)
    for name in junk.values.keys() - set(simulator.task.externals):
        junk.values[name][:, logged.past + (name not in simulator.task.nodes) :] = 77.0
    torch.testing.assert_close(simulator.free_run(junk, pick_point), simulator.free_run(logged, pick_point))


@every_plant
@torch.no_grad()
def test_neither_members_nor_windows_mix(kind):
    learner = scrambled(kind)
    simulator, logged = learner.simulator, draw(learner)
    changed = logged.map(torch.clone)
    for value in changed.values.values():
        value[0] *= 0.5
        value[1, :, 0] *= 0.5
    before, after = (simulator.free_run(rows, pick_point) for rows in (logged, changed))
    for name in simulator.task.nodes:
        torch.testing.assert_close(before[name][1, :, 1:], after[name][1, :, 1:])
    assert not all(torch.equal(before[name][0], after[name][0]) for name in simulator.task.nodes)


@pytest.mark.parametrize("kind", [kind for kind in PLANTS if "stack" in kind and kind != "learned stack"])
@torch.no_grad()
def test_with_every_node_imposed_a_rollout_builds_the_logged_stacks(kind):
    learner = scrambled(kind)
    simulator, logged = learner.simulator, draw(learner, batch=64)
    simulated, window = simulator.free_run(logged, pick_point, simulator.networks), logged.window
    for name in simulator.task.stacks:
        torch.testing.assert_close(simulated[name][window.valid], window.values[name][window.valid])


@torch.no_grad()
def test_a_rebuilt_stack_holds_simulated_values():
    learner = scrambled("rebuilt stacks")
    made = learner.simulator.free_run(draw(learner), pick_sample(learner.context.seeds.noise))
    assert torch.equal(made["ts_x"][:, 1:], torch.cat([made["x"][:, :-1], made["next_x"][:, :-1]], -1))
    assert torch.equal(made["ts_u"][:, 2:], torch.cat([made["u"][:, :-2], made["u"][:, 1:-1], made["u"][:, 2:]], -1))


@torch.no_grad()
def test_a_controller_in_place_of_an_external_reads_the_stacks_that_are_ready():
    learner = Plant({"next_x": ["ts_x", "ts_u", "x"]}).with_nodes(x={"ts": 2}, u={"ts": 2}).learner()
    simulator, acting = learner.simulator, {"u": lambda values, state: values["ts_x"][..., :1]}
    made = simulator.rollout(simulator.begin(draw(learner)), {}, 3, pick_point, acting)
    assert torch.equal(made["u"][:, 1:], made["x"][:, :-1])
    assert torch.equal(made["ts_u"][..., 1:], made["u"])


def test_a_late_state_passes_gradients_to_the_start_and_through_torch_experts():
    learner = scrambled("torch transition")
    logged = draw(learner).map(torch.clone)
    start = logged.values["x"].requires_grad_()
    (slope,) = torch.autograd.grad(learner.simulator.free_run(logged, pick_point)["next_y"][:, -1].sum(), start)
    assert (slope[:, 0] != 0).all()
    assert not slope[:, 1:].any()


def test_a_sum_is_the_state_plus_its_change_in_raw_units_within_bounds_and_on_the_grid():
    columns = [NUMBER | {"min": 1000, "max": 1010}, {"type": "discrete", "min": 0, "max": 8, "num": 5}]
    rng = np.random.default_rng(0)
    x = np.stack([rng.uniform(1000, 1010, 192), 2 * rng.integers(5, size=192)], 1)
    simulator = replace(PLANTS["delta"], columns={"x": columns}).with_arrays(x=x, next_x=None).learner().simulator
    raw = {"x": [[1001.0, 2.0], [1009.0, 6.0]], "delta_x": [[0.5, 1.2], [4.0, 5.0]]}
    total = simulator.nodes["next_x"]({k: torch.from_numpy(simulator.scaling[k].encode(v)) for k, v in raw.items()})
    torch.testing.assert_close(total, torch.from_numpy(simulator.scaling["x"].encode([[1001.5, 4], [1010, 8]])))


@pytest.mark.parametrize(
    "column", [NUMBER, {"type": "category", "values": [1, 0]}, {"type": "discrete", "min": 0, "max": 1, "num": 2}]
)
def test_the_step_that_is_done_still_counts_and_no_later_one_does(column):
    simulator = replace(PLANTS["done"], columns={"done": [column]}).learner().simulator
    done = torch.from_numpy(simulator.scaling["done"].encode(np.array([0, 1, 0, 1.0]).reshape(1, 4, 1, 1)))
    running = simulator.running({"done": done}, torch.ones(1, 4, 1, dtype=torch.bool))
    assert running.flatten().tolist() == [True, True, False, False]


@pytest.mark.parametrize("ranges_out", [0, 2])
@torch.no_grad()
def test_the_clamp_stops_a_runaway_that_many_ranges_out_and_says_so(ranges_out):
    learner = PLAIN.learner({"model.clamp": ranges_out})
    simulator, logged = learner.simulator, draw(learner, steps=2)
    simulator.networks["next_x"].narx.weights[0, :, -1] = 1e4
    made = simulator.free_run(logged, pick_point)
    assert made["next_x"][0].flatten().tolist() == pytest.approx([1 + 2 * ranges_out] * 24, abs=1e-3)
    assert simulator.clamped(made).flatten(1).all(1).tolist() == [True, False]


def with_cost(body):
    source = f"{KNOWN}\ndef risky(data):\n    u = data['u']\n    return {body}\n"
    return Plant(PLAIN.graph | {"cost": ["u"]}, sections=experts(cost="risky"), files={"known": source})


@pytest.mark.parametrize("body", ["u[:, 0]", "u[:, ::-1]", "np.broadcast_to(u, u.shape)", "u.astype(np.float64)"])
@pytest.mark.filterwarnings("error")
def test_an_expert_may_return_any_view_of_raw_numbers(body):
    learner = with_cost(body).learner()
    made = learner.simulator.free_run(draw(learner), pick_point)
    raw = {name: learner.simulator.scaling[name].decode(made[name].detach().numpy()) for name in ("u", "cost")}
    np.testing.assert_allclose(raw["cost"], raw["u"], atol=1e-5)


def test_an_expert_that_fails_beyond_the_logs_is_named_between_steps_and_poisons_nothing():
    simulator = with_cost(f"np.where(u > {2 * LOGS['u'].max()}, np.nan, u)").learner().simulator
    assert simulator.nodes["cost"]({"u": torch.full((2, 1, 3, 1), 9.0)}).isfinite().all()
    with pytest.raises(ReviveError, match=r"risky\(\) in .*known.py returned NaN or infinity for 6 simulated"):
        simulator.raise_faults()
    simulator.raise_faults()


def test_a_hidden_node_is_unknown_wherever_one_of_its_inputs_is():
    simulator = scrambled("hidden through a hidden function").simulator
    values = {name: torch.zeros(2, 1, 2, 1) for name in simulator.observed}
    values["e"][:, :, 0] = torch.nan
    rows = simulator.fill(Rows.from_gaps(values, torch.ones(2, 1, 2, dtype=torch.bool)), simulator.hidden)
    assert rows.complete(["g"]).flatten().tolist() == [False, True] * 2
