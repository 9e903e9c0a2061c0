"""Ray is costly to start. So each test runs one script, in a network namespace, and checks all that it left."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from cluster.confinement import destinations, is_loopback, run_confined
from run_plants import metrics, rollout

from revive.store.files import read_tensors
from revive.store.run_folder import RunFolder


def outcome(tmp_path_factory, name, traced):
    folder = tmp_path_factory.mktemp(name)
    run_confined(f"{name}_script.py", folder, traced)
    return folder, json.loads((folder / "seen.json").read_text())


def assert_finished_with_each_step_once(run):
    steps = [line["step"] for line in metrics(run) if line["phase"] == "adversarial"]
    assert steps == list(range(7))
    assert RunFolder(run).read_record().finished
    assert np.isfinite(rollout(run)).all()
    assert (run / "free_run.png").exists()


def assert_confined(folder, seen):
    reached = destinations((folder / "trace").read_text())
    assert seen["listening"]
    assert reached
    assert [address for address in seen["listening"] if not is_loopback(address)] == []
    assert [(address, port) for address, port in reached if not is_loopback(address) or port == 53] == []


@pytest.mark.slow
def test_embedded_ray_replaces_a_killed_worker_and_stays_on_the_machine(tmp_path_factory):
    folder, seen = outcome(tmp_path_factory, "embedded", traced=True)
    assert_finished_with_each_step_once(folder / "run")
    assert "A worker was lost" in (folder / "run" / "train.log").read_text()
    first, second = (json.loads((folder / f"worker{rank}.json").read_text()) for rank in (0, 1))
    assert first == second, "the workers' weights are identical"
    assert first["resumed"] == ["adversarial", 4]

    assert_confined(folder, seen)
    assert (seen["own token"], "AuthenticationError" in seen["other token"]) == ("", True)
    assert (seen["listening after"], seen["changed"]) == ([], []), "Ray has stopped, and the environment is as it was"
    assert not list(folder.glob("*ray*")), "Ray keeps nothing in the home folder"


@pytest.mark.slow
def test_two_nodes_get_the_users_code_and_a_killed_driver_resumes_with_one_worker(tmp_path_factory):
    folder, seen = outcome(tmp_path_factory, "two_nodes", traced=False)
    assert [Path(file).parts[-2:] for file in seen["nodes"]] == [("losses", "losses.py")] * 2
    assert read_tensors(folder / "killed" / "checkpoint.safetensors")[1]["step"] == 2
    assert seen["resumed"][0] == 0
    assert_finished_with_each_step_once(folder / "run")
    before = metrics(folder / "killed")
    assert metrics(folder / "run")[: len(before)] == before

    for name, message in {"too many": "Ray has 2 CPU(s)", "nobody there": "Could not join Ray at"}.items():
        assert (seen[name][0], message in seen[name][1], (folder / name).exists()) == (1, True, False)


@pytest.mark.slow
def test_a_search_stops_weak_trials_resumes_and_leaves_the_best_as_a_run(tmp_path_factory):
    folder, seen = outcome(tmp_path_factory, "search", traced=True)
    assert (seen["interrupted"], seen["resumed"]) == (130, 0)
    early, rows = (
        list(csv.DictReader((folder / name / "trials.csv").read_text().splitlines()))
        for name in ("interrupted", "search")
    )
    assert len(early) == 2
    assert all(row in rows for row in early)
    assert len({row["cloning.lr"] for row in rows}) == len(rows) == 7
    assert {row["status"] for row in rows} == {"finished", "stopped"}
    assert float(rows[0]["score"]) == min(float(row["score"]) for row in rows if row["status"] == "finished")
    best = RunFolder(folder / "search" / "best").read_record()
    assert (best.finished, best.settings.cloning.lr) == (True, float(rows[0]["cloning.lr"]))
    assert np.isfinite(rollout(folder / "search" / "best")).all()
    assert_confined(folder, seen)


def test_the_trace_reader_sees_addresses_of_both_families():
    trace = (
        '7 connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("192.0.2.1")}, 16) = -1\n'
        "8 connect(4, {sa_family=AF_INET6, sin6_port=htons(9), sin6_flowinfo=htonl(0), "
        'inet_pton(AF_INET6, "::ffff:127.0.0.1", &sin6_addr), sin6_scope_id=0}, 28) = 0\n'
    )
    assert destinations(trace) == {("192.0.2.1", 80), ("::ffff:127.0.0.1", 9)}


@pytest.mark.parametrize("address", ["*", "0.0.0.0", "[::]", "192.0.2.1"])
def test_a_wildcard_is_not_loopback(address):
    assert not is_loopback(address)
