"""The benchmarks of the noise and of the adversarial phase, on small logs."""

import adversarial
import noise
import numpy as np
import pytest
import results
from baselines.logs import Log
from generated.development import PLANTS
from generated.experiment import logs, task_text
from scoring import episodes, measures

TINY = ["model.members=2", "model.latent_effort=0", "model.most_lags=1", "cloning.steps=20", "free_run.steps=0"]


def test_the_energy_score_is_the_miss_less_half_the_spread():
    still = np.zeros((200, 1))
    log = Log.of({"state": still, "action": still, "next_state": still, "index": np.array([200])})

    def simulate(state, external, action):
        first_run = np.arange(len(state)) < len(state) / 2
        steps = np.zeros((len(state), measures.STEPS, 1))
        return {"next_state": steps, "action": steps + np.where(first_run, 1, 3)[:, None, None]}

    assert measures.energy(simulate, log) == pytest.approx(2 - 2 / 2)


@pytest.mark.parametrize(("action", "distance"), [(0, 0), (3, 3 * 0.5)])
def test_the_realism_of_episodes_leaves_out_the_rows_after_done(action, distance):
    still = np.zeros((6, 1))
    log = Log.of({"state": still, "action": still, "next_state": still, "index": np.array([3, 6])})

    def rollout(start, given, steps, **_):
        step = np.zeros((len(start["state"]), steps, 1)) + np.arange(steps)[:, None]
        return {"next_state": 0 * step, "action": np.where(step > 1, 99, action), "done": step == 1}

    # A random unit direction in three dimensions has a mean absolute part of a half along an axis.
    assert episodes.episode_realism(rollout, log) == pytest.approx(distance, rel=0.2)


@pytest.mark.slow
def test_each_variant_goes_on_from_the_same_simulator(tmp_path, capsys):
    (folder := tmp_path / "plant").mkdir()
    (folder / "task.yaml").write_text(task_text(PLANTS["short"]))
    np.savez(folder / "train.npz", **logs(PLANTS["short"], 0))
    variants, out = ["none", "adversarial.rounds=4 adversarial.horizon=4"], tmp_path / "out"
    adversarial.main([str(tmp_path), "--out", str(out), "--tasks", "plant", "--variants", *variants, "--set", *TINY])
    assert sorted(row["rounds"] for each in results.gathered(out) for row in each["rows"].values()) == [0, 4]
    assert len(list(out.glob("*/run.json"))) == 1
    assert "| plant | seeds | realism | energy | replay | rounds |" in capsys.readouterr().out


def test_a_normal_is_far_from_the_modes_and_the_plant_is_not(tmp_path):
    settings = [*TINY, "adversarial.rounds=0", "selection.horizon=4"]
    noise.main([str(tmp_path), "--out", str(tmp_path), "--tasks", "normal", "--seeds", "0", "--set", *settings])
    ((normal, plant),) = (each["rows"].values() for each in results.gathered(tmp_path))
    assert normal["distance"] > 4 * plant["distance"]
