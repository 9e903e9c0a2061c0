"""The method's formulas against answers worked by hand. Tensors are [M, T, B] with one member and one window."""

import math
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch

from revive.dataset.rows import Rows
from revive.dataset.scaling import Scale
from revive.learn.adversarial.distances import energy_distance, sliced_distance, whitened
from revive.learn.adversarial.gate import Gate
from revive.learn.adversarial.generators import absolute_error
from revive.learn.adversarial.matcher import cross_entropy
from revive.task.settings.learning import GateSettings
from revive.training.phase import cosine_lr
from revive.training.policy_gradient import clipped_surrogate, gae
from revive.training.process_group import ProcessGroup

NAN, LOG_3 = float("nan"), math.log(3)


def steps(*cells):
    return torch.tensor(cells).view(1, -1, 1)


def test_an_undecided_matcher_costs_two_log_two_whatever_the_padding():
    logit, valid = steps(0.0, 9.0), steps(True, False)
    assert cross_entropy(logit, logit, valid, valid, ProcessGroup()).item() == pytest.approx(1.386, abs=1e-3)


def test_each_side_is_averaged_over_its_own_rows():
    # D is 3/4 and 1/2 on the logged rows, and 1/4 on the one simulated row.
    loss = cross_entropy(steps(LOG_3, 0.0), steps(-LOG_3, 50.0), steps(True, True), steps(True, False), ProcessGroup())
    assert loss.item() == pytest.approx((0.2877 + 0.6931) / 2 + 0.2877, abs=1e-4)


def test_a_matcher_that_is_certain_and_wrong_keeps_its_whole_gradient():
    logit, valid = steps(-200.0).requires_grad_(), steps(True)
    loss = cross_entropy(logit, steps(-200.0), valid, valid, ProcessGroup())
    assert (loss.item(), torch.autograd.grad(loss, logit)[0].item()) == (200, -1)


def verdicts(gate, *rounds):
    for losses in rounds:
        gate.record(torch.tensor(losses))
    return gate.matcher_active.tolist(), gate.generator_active.tolist()


def test_the_gate_pauses_each_member_by_the_mean_of_a_full_window_and_resumes_it():
    gate = Gate(3, GateSettings(window=2, low=0.3, high=1.2))
    assert verdicts(gate, [0.1, 0.1, 1.4]) == ([True] * 3, [True] * 3)
    assert verdicts(gate, [0.4, 1.3, 1.1]) == ([False, True, True], [True, True, False])
    assert verdicts(gate, [0.25, 1.3, 1.1]) == ([True] * 3, [True, False, True])


def test_a_gate_without_a_window_pauses_nothing():
    assert verdicts(Gate(2, GateSettings(window=0)), [0.0, 9.0], [0.0, 9.0]) == ([True] * 2, [True] * 2)


@pytest.mark.parametrize(
    ("running", "ended", "expected"),
    [
        # With gamma = lambda = 1/2, the surprises are 1 + 10 - 10, 2 + 20 - 20 and 4 + 20 - 40.
        ((True, True, True), None, [1 + 2 / 4 - 16 / 16, 2 - 16 / 4, -16]),
        ((True, True, True), (False, False, True), [1 + 2 / 4 - 36 / 16, 2 - 36 / 4, -36]),
        ((True, True, False), (False, False, False), [1 - 8 / 4, 2 + 10 - 20, 0]),
        ((True, True, False), (False, True, False), [1 - 18 / 4, 2 - 20, 0]),
    ],
    ids=["cut off", "ended", "cut off early", "ended early"],
)
def test_an_ended_episode_earns_nothing_more_and_a_cut_one_its_last_value(running, ended, expected):
    reward, value = steps(1.0, 2.0, 4.0), steps(10.0, 20.0, 40.0)
    advantage = gae(reward, value, steps(*running), ended and steps(*ended), gamma=0.5, lam=0.5)
    assert advantage.flatten().tolist() == pytest.approx(expected)


def test_without_lambda_an_advantage_is_one_surprise():
    advantage = gae(steps(1.0, 2.0), steps(10.0, 20.0), steps(True, True), None, gamma=1.0, lam=0.0)
    assert advantage.flatten().tolist() == [11, 2]


def test_the_clipped_gain_stops_paying_for_a_good_move_but_not_charging_for_a_bad_one():
    log_ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    gain = clipped_surrogate(log_ratio, torch.tensor([2.0, -2.0, 2.0, -2.0, 2.0]), epsilon=0.2)
    assert gain.tolist() == pytest.approx([2.4, -3, 1, -1.6, 2.2])
    assert torch.autograd.grad(gain.sum(), log_ratio)[0].tolist() == pytest.approx([0, -3, 1, 0, 2.2])


def test_the_energy_distance_is_twice_the_mean_gap_between_the_sets_less_those_within_them():
    first, second = torch.tensor([[0.0], [2.0], [torch.nan]]), torch.tensor([[1.0], [1.0], [4.0]])
    masks = torch.tensor([True, True, False]), torch.ones(3, dtype=torch.bool)
    distance = energy_distance(first, second, masks, torch.tensor([[1.0, -1.0]]))
    assert float(distance) == pytest.approx(2 * 10 / 6 - 4 / 4 - 12 / 9)


def test_whitened_directions_stretch_what_hardly_varies():
    wide, narrow = torch.tensor([[1.0, 1, -1, -1], [0.1, -0.1, 0.1, -0.1]])
    directions = whitened(torch.tensor([[1.0, 1], [1, -1]]) / 2**0.5, torch.stack([wide + narrow, wide - narrow], 1))
    torch.testing.assert_close(directions, torch.tensor([[0.5, 5], [0.5, -5]]), rtol=0.005, atol=0)


def test_the_sliced_distance_compares_sorted_valid_rows_along_each_direction():
    first, second = torch.tensor([[[0.0, 5], [2, 5], [99, 99]]]), torch.tensor([[[3.0, 5], [0, 9], [-7, 0]]])
    distance = sliced_distance(first, second, torch.tensor([[True, True, False]]), torch.eye(2))
    assert distance.item() == pytest.approx((1 / 2 + 4 / 2) / 2)


def test_a_rows_error_is_the_mean_over_its_known_cells():
    values = {"a": torch.tensor([[1.0, 2], [NAN, 2], [NAN, NAN]]), "b": torch.tensor([[6.0], [NAN], [NAN]])}
    logged = Rows.from_gaps({name: value[None, :, None] for name, value in values.items()}, steps(True, True, True))
    simulated = {"a": torch.full((1, 3, 1, 2), 3.0), "b": torch.zeros(1, 3, 1, 1)}
    error, known = absolute_error(logged, simulated, ("a", "b"), dict.fromkeys("ab", Scale((), 0, ())))
    assert (error.flatten().tolist(), known.flatten().tolist()) == ([3, 1, 0], [True, True, False])


def test_statistics_are_masked_detached_and_each_members_own():
    values = torch.tensor([[1.0, 5.0, NAN], [10.0, 30.0, 7.0]]).view(2, 3, 1).requires_grad_()
    standard = ProcessGroup().standardised(values, steps(True, True, False).expand(2, -1, -1))[:, :2]
    assert standard.flatten().tolist() == pytest.approx([-1, 1, -1, 1], abs=1e-5)
    assert torch.autograd.grad(standard.sum(), values)[0].flatten().tolist() == pytest.approx(
        [0.5, 0.5, 0, 0.1, 0.1, 0], abs=1e-5
    )


def test_a_mean_of_no_rows_is_zero():
    assert ProcessGroup().mean(steps(NAN, 3.0), steps(False, False)).item() == 0


def as_two_workers(work):
    """`work(team)` in two threads that average with each other."""
    barrier, offered = Barrier(2, timeout=20), {}

    def run(rank):
        def average(tensor):
            offered[rank] = tensor.clone()
            barrier.wait()
            tensor.copy_((offered[0] + offered[1]) / 2)
            barrier.wait()

        return work(ProcessGroup(rank, 2, average))

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


def test_workers_with_uneven_masks_share_the_mean_of_all_rows_and_its_gradient():
    def work(workers):
        values = steps(*[(1.0, 2.0), (6.0, 50.0)][workers.rank]).requires_grad_()
        mean = workers.mean(values, steps(True, workers.rank == 0))
        return mean.item(), torch.autograd.grad(mean, values)[0].flatten().tolist(), workers.gathered(values).tolist()

    everything = [[[1, 6], [2, 50]]]
    third = pytest.approx(2 / 3)  # optimisers then average the two workers' gradients
    assert as_two_workers(work) == [(3, [third, third], everything), (3, [third, 0], everything)]


def test_the_rate_rises_for_a_fiftieth_and_falls_to_a_hundredth():
    rates = [cosine_lr(2.0, step, 1000) for step in (1, 20, 501, 1000)]
    assert rates == pytest.approx([0.1, 2, 1.01, 0.02], rel=2e-3)
