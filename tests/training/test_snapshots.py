import pytest
import torch
from torch import nn

from revive.training.snapshots import Best, BestByFreeRuns, Snapshot


def module_of(*members):
    module = nn.Module()
    module.weight = nn.Parameter(torch.tensor(members)[:, None], requires_grad=False)
    return module


def kept_steps(best, *scores):
    for step, score in enumerate(scores):
        best.offer(torch.tensor(score), step)
    return best.step.tolist()


def test_the_average_is_lent_and_taken_back():
    module = module_of(0.0, 4.0)
    average = Snapshot([module])
    module.weight += 10
    average.update_ema(0.9)
    with average.in_place():
        assert torch.allclose(module.weight.flatten(), torch.tensor([1.0, 5.0]))
    assert module.weight.flatten().tolist() == [10, 14]


def test_each_member_keeps_its_own_best_and_never_nan():
    assert kept_steps(Best([module_of(0.0, 0.0)]), [3.0, 3.0], [1.0, 4.0], [torch.nan, 2.0]) == [1, 2]


def test_small_folds_decide_together_and_large_ones_alone():
    scores = [9.0, 9.0], [1.0, 8.0], [2.0, 2.0]
    assert kept_steps(BestByFreeRuns([module_of(0.0, 0.0)], held_out_rows=100), *scores) == [2, 2]
    assert kept_steps(BestByFreeRuns([module_of(0.0, 0.0)], held_out_rows=100_000), *scores) == [1, 2]


def test_with_a_veto_no_member_is_outvoted_into_weights_worse_than_its_first():
    scores = [5.0, 5.0], [5.1, 0.1]
    assert kept_steps(BestByFreeRuns([module_of(0.0, 0.0)], 100, veto=True), *scores) == [0, 1]
    assert kept_steps(BestByFreeRuns([module_of(0.0, 0.0)], 100), *scores) == [1, 1]


@pytest.mark.parametrize("masked", [torch.inf, torch.nan])
@pytest.mark.parametrize("veto", [False, True])
def test_a_masked_member_does_not_move_the_choice_of_the_others(masked, veto):
    def kept(*scores):
        return kept_steps(BestByFreeRuns([module_of(0.0, 0.0)], 100, veto), *scores)

    assert kept([2.0, 9.0], [1.0, 9.0], [1.5, masked]) == [1, 1], "worse weights, while the hard fold is masked"
    assert kept([9.0, 1.0], [8.0, masked]) == [1, 0], "better weights, while the easy fold is masked"
