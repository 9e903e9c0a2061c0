"""The driver's decisions about the nodes that Ray reports and loses, without starting Ray."""

from unittest.mock import Mock

import pytest
import ray.train

from revive import ReviveError
from revive.cluster.connection import check_room
from revive.cluster.workers import MOST_TRIES, RayWorkers


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray must not start"))


@pytest.fixture
def room(monkeypatch):
    def room(names, device):
        """Ray counts a GPU on all nodes but `plain`. Torch can use only that of `cuda`."""
        nodes = [
            {
                "NodeID": name,
                "NodeManagerHostname": name,
                "Alive": name != "dead",
                "Resources": {"CPU": 1} | ({} if name == "plain" else {"GPU": 1}),
            }
            for name in names
        ]
        alive = [node["Resources"] for node in nodes if node["Alive"]]
        monkeypatch.setattr("ray.nodes", lambda: nodes)
        monkeypatch.setattr("ray.cluster_resources", lambda: {k: sum(k in n for n in alive) for k in ("CPU", "GPU")})
        monkeypatch.setattr("revive.cluster.connection._torch_finds_cuda", lambda ids: [each == "cuda" for each in ids])
        return check_room(1, device)

    return room


@pytest.mark.parametrize(
    ("nodes", "device", "use_gpu"),
    [
        (["plain"], "auto", False),
        (["mac"], "auto", False),
        (["plain", "cuda"], "auto", True),
        (["plain", "cuda", "dead"], "cuda", True),
        (["mac", "cuda"], "cpu", False),
    ],
)
def test_workers_get_gpus_only_where_torch_can_use_them(nodes, device, use_gpu, room):
    assert room(nodes, device) is use_gpu


@pytest.mark.parametrize(
    ("nodes", "device", "message"),
    [
        (["mac"], "cuda", "on mac, but torch finds no CUDA"),
        (["mac", "cuda"], "auto", "on mac, but torch finds no CUDA"),
        (["plain"], "cuda", "0 GPU"),
    ],
)
def test_a_gpu_that_a_worker_could_get_but_not_use_is_refused(nodes, device, message, room):
    with pytest.raises(ReviveError, match=message):
        room(nodes, device)


def run_through(failures, monkeypatch):
    monkeypatch.setattr("ray.put", lambda value: value)
    workers, outcomes = RayWorkers(2, None, "cpu"), iter(failures)
    workers._try = Mock(side_effect=lambda *_: next(outcomes, None))
    workers.run(Mock(), Mock())
    return [call.args[-1] for call in workers._try.call_args_list]


@pytest.mark.parametrize(
    "loss",
    [ray.train.WorkerGroupError("died", {}), ray.train.PreemptionError(ray.train.PreemptionInfo(None, {"node": [1]}))],
)
def test_lost_workers_are_replaced_patiently_but_not_for_ever(loss, monkeypatch):
    first, *later = run_through([loss] * (MOST_TRIES - 1), monkeypatch)
    assert (first, all(later)) == (0, True), "only replacements wait longer for room"
    with pytest.raises(ReviveError, match="--resume"):
        run_through([loss] * MOST_TRIES, monkeypatch)


def test_the_only_other_failure_of_ray_train_ends_the_run(monkeypatch):
    kinds = {kind.__name__ for kind in ray.train.TrainingFailedError.__subclasses__()}
    assert kinds == {"WorkerGroupError", "PreemptionError", "ControllerError"}
    with pytest.raises(ReviveError, match="no room"):
        run_through([ray.train.ControllerError(RuntimeError("no room"))], monkeypatch)
