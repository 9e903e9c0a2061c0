"""The parts of a refit, against answers worked by hand."""

import pickle
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from cluster.test_workers import together
from plants import PLAIN

from revive.cluster.packed_job import SimulatorLearnerFactory
from revive.dataset import Split, folds_by_age, recency_weights
from revive.learn.job import Origin
from revive.learn.learner import Learner
from revive.learn.refit.change import unusual_stretches
from revive.learn.refit.effort import shortened
from revive.learn.refit.half_life import Forgetting, choose_cut, choose_half_life
from revive.learn.structure.held_out_runs import Errors
from revive.model.head import NoiseStructure
from revive.model.narx.correction import likeliest_ridge
from revive.pipelines.refit.comparison import verdict
from revive.task import Settings
from revive.training import ProcessGroup

CPU = torch.device("cpu")


def test_weights_halve_with_age_down_to_a_floor():
    weights = recency_weights(np.array([0, 10, 20, 1000]), 10)
    assert weights == pytest.approx([1, 0.5, 0.25, 0.05 * 1.75 / 4])


def test_a_cut_leaves_next_to_no_weight_beyond_three_half_lives():
    weights = recency_weights(np.array([0, 10, 20, 30]), 10, cut=True)
    assert weights == pytest.approx([1, 0.5, 0.25, 1e-4 * 1.75 / 4])


@pytest.mark.parametrize(("uncut", "chosen"), [(2.0, (20, True)), (1.05, (50, False))])
def test_the_longest_of_the_best_cuts_is_taken_if_it_is_clearly_better(uncut, chosen):
    def errors_with(forgetting):
        error = {10: 1.0, 20: 1.02, 30: 1.5}[forgetting.half_life] if forgetting.cut else uncut
        return Errors(np.full((1, 16, 1), error**2), np.ones((1, 16, 1)))

    assert choose_cut(errors_with, 50, [10, 20, 30, 400], oldest=1000) == Forgetting(*chosen)


def test_rows_are_drawn_in_proportion_to_their_weights():
    table, weights = PLAIN.job().splits(CPU)[0].table, np.repeat([0.25, 1.0], 96)
    starts = Split(table, np.ones((1, 192), bool), "training", weights).starts(1, rollout=False)[0]
    assert (starts >= 96).float().mean() == pytest.approx(0.8, abs=0.005)


def test_blocks_double_in_length_from_the_newest_row_back():
    folds = folds_by_age(np.arange(12)[::-1], np.zeros(12), [0, 1], first_turn=4)
    assert folds.tolist() == [1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0]


def test_effort_scales_the_steps_and_their_size():
    short = shortened(Settings(), 0.1)
    assert (short.cloning.steps, short.free_run.steps, short.adversarial.rounds) == (500, 80, 35)
    assert short.cloning.lr == pytest.approx(5e-4)


@pytest.mark.parametrize(("least", "changed", "chosen"), [(0.5, 400, 50), (0.95, 400, 0), (0.5, 500, 0)])
def test_a_half_life_must_be_clearly_better_than_none_and_not_waste_the_changed_rows(least, changed, chosen):
    def errors_with(forgetting):
        return Errors(np.full((1, 16, 1), (least if forgetting.half_life == 50 else 1) ** 2), np.ones((1, 16, 1)))

    assert choose_half_life(errors_with, newest=100, changed=changed, oldest=1000) == chosen


@pytest.mark.parametrize(("scores", "count"), [([3, 1.5, 3, 1, 1, 3], 3), ([1.9, 1, 2.5], 0), ([np.nan, 3, 1], 2)])
def test_a_change_reaches_back_as_far_as_errors_exceed_the_usual_on_the_whole(scores, count):
    assert unusual_stretches(np.array(scores), np.array([1, 2, np.nan])) == count


def test_a_gain_in_one_members_rows_alone_is_unclear():
    def errors(*of_members):
        return Errors(np.repeat(of_members, 4).reshape(1, 16, 1), np.ones((1, 16, 1)))

    even = errors(1.0, 1, 1, 1)
    assert verdict(even, errors(5.0, 1, 1, 1)) == "unclear"
    assert (verdict(even, errors(2.0, 2, 2, 2)), verdict(errors(2.0, 2, 2, 2), even)) == ("better", "worse")


def test_the_ridge_finds_a_real_correction_and_makes_none_of_noise():
    generator = torch.Generator().manual_seed(0)
    terms, noise = torch.randn(2, 200, 10, generator=generator, dtype=torch.float64)
    rows = torch.cat([terms, torch.ones(200, 1), 3 * terms[:, :1] + 0.01 * noise[:, :1], noise[:, 1:2]], 1)
    weights = likeliest_ridge(rows.T @ rows, list(range(11)), targets=2)
    assert weights[:, 0].tolist() == pytest.approx([3] + [0] * 10, abs=0.01)
    assert weights[:, 1].norm() < torch.linalg.lstsq(rows[:, :11], rows[:, -1:]).solution.norm() / 2


def test_a_limit_that_later_logs_have_passed_is_dropped():
    scale = PLAIN.job().scaling["x"]  # its logs reach from -1 to 1
    assert NoiseStructure(limits=((-1.0, 0.5),)).within(scale).limits == ((-1.0, None),)


def test_workers_weigh_the_rows_as_one_process_does():
    settings = {
        "adversarial.rounds": 0,
        "model.members": 3,
    }  # which two workers cannot divide, so they share each batch
    job, started = PLAIN.job(settings), PLAIN.learner(settings).simulator

    def learn(half_life, workers):
        origin = Origin("first", "", 1.0, half_life, np.ones(192, bool))
        factory = pickle.loads(pickle.dumps(SimulatorLearnerFactory(replace(job, origin=origin), started)))
        learner: Learner = factory(CPU, workers)
        recorder = Mock()
        learner.learn(recorder)
        return [call.args[0]["loss"] for call in recorder.log.call_args_list if "loss" in call.args[0]]

    alone = learn(10, ProcessGroup())
    assert together(2, lambda workers: learn(10, workers)) == [pytest.approx(alone, rel=1e-3)] * 2
    assert learn(0, ProcessGroup()) != pytest.approx(alone, rel=1e-3)
