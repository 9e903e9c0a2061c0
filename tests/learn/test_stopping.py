"""Each phase ends when held-out rows say that it is done."""

import pytest
import torch
from plants import PLAIN, PLANTS, train

from revive.learn.adversarial.schedule import Schedule
from revive.learn.cloning import Cloning
from revive.task import Settings, read_settings


def cloned(losses, **settings):
    """With these held-out losses at the steps 0, 10, 20 and so on: the step at which it stops, and each step's rate."""
    settings = {"steps": 5000, "validate_every": 10, "patience": 20} | settings
    learner = PLANTS["no controller"].learner({"cloning": settings})
    (trainer,), losses, rates = Cloning(learner.simulator, learner.context).trainers, iter(losses), {}
    trainer.step = dict
    trainer.loss = lambda _: torch.full((2,), float(next(losses)))
    for step in range(0, 200, 10):
        trainer.advance(step) if step else None
        rates[step] = float(trainer.optimiser.lr)
        trainer.validate(step)
        if trainer.stopped:
            return step, rates
    return None, rates


def test_cloning_cools_down_for_a_quarter_of_its_steps_once_it_has_stalled():
    stop, rates = cloned([-2 - min(at, 6) for at in range(20)])
    _, unhurried = cloned([-2 - at for at in range(20)])
    assert stop == 100
    assert [rates[step] / unhurried[step] for step in (80, 90, 100)] == pytest.approx([1, 0.5, 0])


def test_a_gain_while_it_cools_does_not_put_off_the_end():
    assert cloned([-2] * 3 + [-3 - at for at in range(17)])[0] == 30


@pytest.mark.parametrize(
    ("first", "gain", "steps", "stop"),
    [(-5, 1e-4, 5000, 30), (-5, 3e-4, 5000, None), (-5, 1e-4, 50_000, None), (1e-3, 1e-6, 5000, None)],
    ids=["too slow", "fast enough", "more steps were asked for", "a small loss"],
)
def test_a_gain_of_cloning_counts_if_it_would_add_up_to_a_tenth(first, gain, steps, stop):
    assert cloned([first - gain * at for at in range(20)], steps=steps)[0] == stop


@pytest.mark.parametrize(("patience", "last"), [(4, 12), (0, 24)])
def test_free_run_fitting_stops_once_no_member_improves(patience, last):
    settings = {"steps": 24, "patience": patience, "validate_every": 2, "lr": 1e-30}
    assert train(PLAIN.learner({"free_run": settings, "adversarial.rounds": 0})).lines[-1]["step"] == last


@pytest.mark.parametrize(
    ("score", "handover", "last"),
    [
        (lambda step: 1.0, 75, 125),
        (lambda step: 0.999**step, 75, 175),
        (lambda step: 2e-4 * 0.99**step, 75, 125),
        (lambda step: 1.0 if step < 50 else 0.5, 100, None),
        (lambda step: 1.0 if step < 50 else 0.5 if step < 200 else 0.502, 100, 200),
        (lambda step: 0.99**step, 130, None),
    ],
    ids=["no gain", "slow gains", "gains within its scatter", "a large one", "a large one and a loss", "steady gains"],
)
def test_each_generator_goes_on_while_it_pays(score, handover, last):
    schedule, ends = Schedule(Settings(), in_turn=True), []
    for step in range(0, 351, 25):
        schedule.note(step, torch.tensor([score(step)]))
        ends += [step] * schedule.ends(step)
    assert (schedule.handover, min(ends, default=None)) == (handover, last)


@pytest.mark.parametrize(("latest", "ends"), [(0.5005, False), (0.502, True)])
def test_a_phase_that_has_paid_is_judged_by_its_latest_weights_and_not_by_its_best(latest, ends):
    schedule = Schedule(Settings(), in_turn=False)
    for step, score in ((0, 1.0), (50, 0.5)):
        schedule.note(step, torch.tensor([score]))
    schedule.note(100, torch.tensor([0.5]), torch.tensor([latest]))
    assert schedule.ends(100) == ends


def test_a_negative_score_that_stands_still_has_not_paid():
    schedule = Schedule(read_settings(Settings(), {"selection.measure": "nll"}), in_turn=False)
    for step in (0, 75):
        schedule.note(step, torch.tensor([-1.0]))
    assert schedule.ends(75)


@pytest.mark.parametrize(("patience", "last"), [(2, 4), (0, 20)])
def test_cloning_says_when_it_ends(patience, last):
    notes = train(PLAIN.learner({"cloning": {"steps": 20, "patience": patience, "lr": 1e-30}, "adversarial.rounds": 0}))
    assert (notes.lines[-1]["step"], "stopped" in notes.lines[-1], len(notes.told)) == (
        last,
        bool(patience),
        bool(patience),
    )


@pytest.mark.parametrize(
    ("settings", "ruled"), [({"selection.measure": "mae"}, False), ({"cloning.steps": 0}, False), ({}, True)]
)
def test_any_gain_counts_under_another_measure_without_cloning_and_under_a_rule(settings, ruled):
    schedule = Schedule(read_settings(Settings(), settings), in_turn=False, ruled=ruled)
    for step in range(0, 351, 25):
        schedule.note(step, torch.tensor([1 - 1e-5 * step]))
        assert not schedule.ends(step)
