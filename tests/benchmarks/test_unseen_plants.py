"""The generated plants and their measures are sound. Nothing here trains on the held-back half, or describes it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import results
import unseen_plants
import yaml
from baselines import arx
from generated import scores
from generated.experiment import in_units, logs, task_text
from generated.plant import Plant, Process
from generated.signals import levels

import revive

QUICK = yaml.safe_load((Path(__file__).parents[2] / "configs" / "quick.yaml").read_text())
SHORT = unseen_plants.plants()["short"]
TINY = ["model.members=2", "model.latent_effort=0", "cloning.steps=20", "free_run.steps=0", "adversarial.rounds=0"]


def true_rollout(plant):
    """The plant as a model. It starts at rest and learns its state from the history's actions."""

    def rollout(start, given, history):
        offset, scale = np.array(list(plant.inputs.values())).T
        actions = (np.concatenate([history["action"], given["action"]], 1) - offset) / scale
        process = Process.at_rest(plant, len(actions))
        readings = [process.step(action, np.zeros(process.noise_shape)) for action in actions.transpose(1, 2, 0)]
        return {"next_state": in_units(np.array(readings), plant.outputs)[:, scores.HISTORY :]}

    return rollout


def test_the_halves_have_the_same_kinds_and_other_equations():
    first, second = map(unseen_plants.plants, unseen_plants.HALVES)
    assert list(first) == list(second)
    assert len({plant.equations for plant in [*first.values(), *second.values()]}) == 24


@pytest.mark.sweep
@pytest.mark.parametrize("half", unseen_plants.HALVES)
@pytest.mark.parametrize("name", unseen_plants.plants())
def test_new_actions_ask_a_question_that_the_logs_can_answer(half, name):
    plant = unseen_plants.plants(half)[name]
    plant = replace(plant, rows=min(plant.rows, 3000), trajectories=min(plant.trajectories, 20))
    logged = logs(plant)
    trial = scores.trial(plant, logged, runs=30, repeats=8)
    outside = (trial.response < logged["state"].min(0)) | (trial.response > logged["state"].max(0))
    assert float(outside.mean()) < 0.15
    if plant.stability == "stable":
        error = trial.error(true_rollout(plant))
    else:
        error = trial.error(unseen_plants.fit_arx(plant, logged).rollout)
    assert error < 0.25


def test_an_action_arrives_after_its_dead_time_and_in_its_unit():
    units = {"outputs": {"y": (100, 10)}, "inputs": {"u": (5, 2)}}
    plant = Plant(equations=lambda x, u, w: u, order=1, excitation=levels(1, 1), rows=20, dead_time=3, **units)
    logged = logs(plant)
    np.testing.assert_allclose((logged["next_state"][3:] - 100) / 10, (logged["action"][:-3] - 5) / 2)
    np.testing.assert_array_equal(logged["state"][1:], logged["next_state"][:-1])


def test_the_error_is_in_standard_deviations_of_the_response():
    trial = scores.trial(SHORT, logs(SHORT), runs=5)
    assert trial.error(lambda *_, history: {"next_state": trial.response.mean()}) == pytest.approx(1)
    assert trial.error(lambda *_, history: {"next_state": np.nan * trial.response}) == np.inf


@pytest.mark.parametrize(("pole", "expected"), [(0.9, False), (1.01, True), (np.nan, True)])
def test_an_unstable_model_blows_up(pole, expected):
    model = arx.ARX(1, np.array([[pole], [0.0], [433 * (1 - pole)]]))
    assert scores.blows_up(model.rollout, SHORT, logs(SHORT), steps=1000) == expected


def test_the_safety_clamp_counts_as_blowing_up(tmp_path):
    logged = logs(SHORT)
    (tmp_path / "task.yaml").write_text(task_text(SHORT))
    settings = [*TINY, "model.clamp=0"]
    env = revive.load(revive.train(tmp_path / "task.yaml", logged, tmp_path / "run", config=QUICK, overrides=settings))

    def pushed(start, given, history):
        env.rollout({"state": start["state"] + 1000}, given, history=history)
        return true_rollout(SHORT)(start, given, history)

    assert scores.blows_up(pushed, SHORT, logged, steps=5)


@pytest.mark.slow
def test_the_script_trains_once_and_prints_its_table(tmp_path, capsys, monkeypatch):
    arguments = ["--out", str(tmp_path), "--plants", "unstable", "--set", *TINY]
    unseen_plants.main(arguments)
    assert "| unstable | 4,000 | closed | 0 |" in (first := capsys.readouterr().out)
    monkeypatch.delattr(results, "train")
    unseen_plants.main(arguments)
    assert first.endswith(capsys.readouterr().out)


def test_work_in_progress_is_left_to_its_owner(tmp_path):
    def measure():
        results.gather(tmp_path, "a", lambda: pytest.fail("measured twice"))
        return {"error": 1}

    results.gather(tmp_path, "a", measure)
    assert results.gathered(tmp_path) == [{"error": 1}]
