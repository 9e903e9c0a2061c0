import numpy as np
import pytest
from feedback_plants import CLOSED, OPEN, dither, gain, logged, noise, replay_error
from plants import PLAIN, SQUARED_LOSS, train, weights

FITTING = {
    "cloning.steps": 0,
    "adversarial.rounds": 0,
    "selection.horizon": 30,
    "free_run.steps": 60,
    "free_run.batch": 16,
    "free_run.horizon": 16,
    "free_run.lr": 0.03,
    "free_run.validate_every": 15,
    "free_run.validation_windows": 32,
    "free_run.feedback": "auto",
}
FORCED = {"free_run.feedback_model_error": 0, "free_run.feedback_lr": 0.03, "free_run.feedback_cloning_weight": 0}


def regulated(graph):
    """The true gain is 0.2. Cooling goes with warmth, because the controller answers each disturbance."""
    return logged(
        lambda x, u, rng: 0.98 * x + 0.2 * u[-1] + noise(0.05, x, rng),
        lambda x, rng: -2 * x + noise(0.1, x, rng),
        graph,
    )


def fitted(plant, settings):
    learner = plant.learner(FITTING | settings)
    return learner, train(learner)


def test_it_undoes_the_bias_that_sensor_noise_gives_one_step_fits():
    plant = logged(lambda x, u, rng: 0.95 * x + 0.2 * u[-1], dither, read=lambda x, rng: x + noise(0.25, x, rng))
    learner, _ = fitted(plant, {})
    assert replay_error(learner, plant) < 0.8 * replay_error(plant.learner(FITTING), plant)


@pytest.mark.parametrize("graph", [CLOSED, OPEN])
def test_under_feedback_the_true_gain_survives(graph):
    learner, notes = fitted(regulated(graph), {})
    assert gain(learner) == pytest.approx(0.2, rel=0.12)
    assert not notes.lines


def test_replaying_those_logs_without_caution_learns_the_controller():
    learner, _ = fitted(regulated(CLOSED), {"free_run.feedback": "no"})
    assert gain(learner) < 0.1


def test_selection_refuses_the_leak_even_when_the_phase_runs():
    guarded, notes = fitted(regulated(CLOSED), FORCED)
    trusting, _ = fitted(regulated(CLOSED), FORCED | {"free_run.feedback_tolerance": 100})
    assert notes.figures("held_out", "free_run")[-1].max() < notes.figures("held_out", "free_run")[0].min()
    assert gain(guarded) == pytest.approx(0.2, rel=0.2)
    assert gain(trusting) < 0.1


def test_an_exact_clone_is_left_alone():
    learner, notes = fitted(logged(lambda x, u, rng: 0.9 * x + 0.2 * u[-1], dither), {})
    assert not notes.lines
    assert gain(learner) == pytest.approx(0.2, abs=1e-5)


def test_a_node_with_a_users_loss_is_not_fitted_by_anything_else():
    plant = PLAIN.with_nodes(next_x={"loss_type": "user_module.fit"}).with_files(losses=SQUARED_LOSS)
    learner, _ = fitted(plant, {"free_run.feedback": "no"})
    assert weights(learner.simulator).equal(weights(plant.learner(FITTING).simulator))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("feedback", "change"),
    [
        *(("no", change) for change in ({"batch": 3}, {"horizon": 5}, {"lr": 0.01}, {"clip": 1e-9})),
        *(("no", change) for change in ({"validate_every": 1}, {"validation_windows": 3})),
        *(
            ("yes", {f"feedback_{name}": value})
            for name, value in (("horizon", 5), ("lr", 0.01), ("cloning_weight", 1))
        ),
    ],
)
def test_each_setting_has_an_effect(feedback, change):
    base = FORCED | {"free_run.steps": 4, "free_run.feedback": feedback}
    changed = {f"free_run.{name}": value for name, value in change.items()}
    before, after = (fitted(PLAIN, base | more)[1].figures("held_out", "free_run") for more in ({}, changed))
    assert not np.array_equal(before, after)
