"""The accuracy benchmark's measures and its script, on small logs that borrow the tasks' names."""

import accuracy
import numpy as np
import pytest
import results
from baselines.logs import Log
from generated.development import PLANTS
from generated.experiment import logs, task_text
from scoring.episodes import episode_figures
from scoring.tasks import score

TINY = ["model.members=2", "model.latent_effort=0", "cloning.steps=20", "free_run.steps=0", "adversarial.rounds=0"]


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data" / "exchanger"
    folder.mkdir(parents=True)
    (folder / "task.yaml").write_text(task_text(PLANTS["short"]))
    for seed, part in enumerate(["train", "test"]):
        np.savez(folder / f"{part}.npz", **logs(PLANTS["short"], seed))
    return folder.parent


def test_the_mirror_is_scored_by_amplitude_after_its_warm_up(tmp_path):
    after = np.arange(9.0).repeat(110).reshape(9, 110)
    after[:, :99] = 1000
    (tmp_path / "mirror").mkdir()
    nodes = dict.fromkeys(["state", "action", "next_state"], after.reshape(-1, 1))
    np.savez(tmp_path / "mirror" / "test.npz", index=110 * np.arange(1, 10), **nodes)
    figures = score(lambda start, given, history: {"next_state": 0 * given["action"]}, tmp_path / "mirror")
    assert list(figures.values()) == [1, 4, 7]


def test_an_episode_earns_nothing_after_it_ends():
    def rollout(start, given, steps, **_):
        ones = np.ones((len(start["state"]), steps, 1))
        return {"action": ones, "next_state": ones, "done": ones * (np.arange(steps) == 1)[:, None]}

    log = Log.of(dict.fromkeys(["state", "action", "next_state"], np.ones((8, 1))) | {"index": np.array([2, 8])})
    figures = episode_figures(rollout, log, lambda rows: rows["action"])
    assert figures == {"return_gap": 1, "length_ratio": 0.5}  # 2 steps, against 2 and 6


@pytest.mark.slow
def test_the_script_compares_with_arx_and_gives_the_peer_as_much_time(data, tmp_path, capsys, monkeypatch):
    budgets = []

    def peer_trial(*arguments):
        budgets.append(accuracy.peer_seconds(*arguments))
        return {"task": "exchanger", "rows": {}}

    monkeypatch.setattr(accuracy, "find_spec", lambda name: True)
    monkeypatch.setattr(accuracy, "peer_trial", peer_trial)
    accuracy.main([str(data), "--out", str(tmp_path), "--tasks", "exchanger", "--seeds", "0", "--set", *TINY])
    assert "| exchanger | seeds | rmse, °C | CPU minutes |\n|---|---|---|---|\n| ARX" in capsys.readouterr().out
    (ours,) = results.gathered(tmp_path)[-1]["rows"].values()
    assert budgets == [60 * ours["CPU minutes"]]


@pytest.mark.parametrize(("installed", "reason"), [(False, "not installed"), (True, "has not finished")])
def test_the_script_says_why_the_peer_is_left_out(data, tmp_path, capsys, monkeypatch, installed, reason):
    monkeypatch.setattr(accuracy, "find_spec", lambda name: installed)
    accuracy.main([str(data), "--out", str(tmp_path), "--tasks", "exchanger", "--methods", "deepsi"])
    assert reason in capsys.readouterr().err


def test_the_peer_runs_as_it_was_trained(data):
    pytest.importorskip("deepSI")
    from baselines import subnet

    log = Log.read(data / "exchanger")
    peer, (record,) = subnet.fit(log, warm_up=20, seconds=2), log.records()
    history = {node: record[node][None, 1:20] for node in ("state", "action")}
    ours = peer.rollout({"state": record["state"][None, 20]}, {"action": record["action"][None, 20:]}, history)
    theirs = peer.model.simulate(subnet.deepSI.Input_output_data(record["action"], record["next_state"]))
    np.testing.assert_allclose(ours["next_state"][0], theirs.y[20:], rtol=1e-5)
