"""Every kind of graph, backbone and policy search is captured on a real GPU, and learns what it learns eagerly."""

import pytest
import torch
from data_plants import warnings_logged
from latent_plants import LATENT, MURKY
from plants import BACKBONES, PLAIN, PLANTS, Notes, train
from waiting_calls import NOT_WAITING, differentiated

from revive.control.actions import choose_actions
from revive.control.judging.judges import Judges
from revive.control.judging.ruling import judge
from revive.control.learner import PolicyJob, PolicyLearner
from revive.control.reward import read_reward
from revive.task.settings.control import ControlSettings
from revive.task.settings.sources import read_settings
from revive.training.gpu.acceleration import WARM_UP, Accelerator
from revive.training.gpu.cuda_graphs import CudaGraphs
from revive.training.gpu.host_watch import HostWatch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

GPU = torch.device("cuda")
PAST_THE_CAPTURE = {"cloning.steps": 6, "free_run.steps": 10, "adversarial.rounds": 6, "selection.quick_every": 1}


def assert_captured_like_eager(learn):
    """`learn` takes the value of `run.accelerate`, and returns its notes."""
    with warnings_logged() as warnings:
        found = learn(True).lines
    assert not warnings
    assert not any(line["skipped"] for line in found)
    expected = learn(False).lines
    torch.testing.assert_close(*([line["members"] for line in run] for run in (found, expected)), rtol=1e-3, atol=1e-4)


def trainer(plant, settings):
    return lambda fast: train(plant.learner(PAST_THE_CAPTURE | settings | {"run.accelerate": fast}, device="cuda"))


@pytest.mark.parametrize("kind", [kind for kind in PLANTS if kind != "numpy expert"])
def test_every_kind_of_graph_is_captured(kind):
    beyond_ppo = ("hidden behind a transition function", "denoisers")
    generator = "svg" if kind in beyond_ppo else "ppo"
    assert_captured_like_eager(trainer(PLANTS[kind], {"adversarial.generator": generator}))


def test_the_contest_scores_its_candidates_as_on_the_cpu():
    on_cpu, on_gpu = (MURKY.learner(LATENT, device=device).comparisons["next_x"] for device in ("cpu", "cuda"))
    assert on_gpu.winner.structure.kind == "state_space"
    assert on_gpu.winner.errors.score == pytest.approx(on_cpu.winner.errors.score, abs=0.02)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_is_captured_in_bfloat16(backbone):
    shape = {"backbone": backbone, "normalization": "bn", "depth": 2}
    with warnings_logged() as warnings:
        lines = trainer(PLAIN, {"transition": shape, "adversarial.matcher": shape, "run.bfloat16": True})(True).lines
    assert not warnings
    assert not any(line["skipped"] for line in lines)


@pytest.mark.parametrize("kind", ["plain", "mixed columns", "done", "state space and gaps"])
@pytest.mark.parametrize("optimiser", ["gradient", "ppo", "sac"])
def test_every_policy_search_is_captured(optimiser, kind):
    learner = PLANTS[kind].learner(device="cuda")
    simulator, logs = learner.simulator.requires_grad_(False), learner.context.training.table.logs
    short = {
        optimiser: {"steps": 6, "batch": 8, "horizon": 4},
        "imitation.steps": 6,
        "sac.updates": 2,
        "verdict": {"horizon": 4, "rollouts": 8},
    }

    def search(fast):
        settings = read_settings(ControlSettings(), short, {"run.accelerate": fast})
        job = PolicyJob(choose_actions(simulator.task, ["u"]), False, logs, settings, 0)
        env = job.env(simulator, read_reward(lambda data: -data["next_x"].abs()))
        policy = PolicyLearner(job, env, optimiser)
        policy.learn(notes := Notes())
        judge(Judges(env, searched=True), policy.controller)
        return notes

    assert_captured_like_eager(search)


@pytest.mark.parametrize("call", NOT_WAITING)
def test_calls_that_the_watch_lets_pass_are_captured(call):
    step = Accelerator(CudaGraphs(GPU, []))("the call", differentiated(call, GPU))
    with warnings_logged() as warnings:
        for _ in range(WARM_UP + 2):
            step()
    assert not warnings


def test_a_step_is_captured_after_one_whose_wait_the_watch_missed(monkeypatch):
    monkeypatch.setattr(HostWatch, "report", lambda watch, fault: None)
    accelerate, total, calls = Accelerator(CudaGraphs(GPU, [])), torch.zeros(2, device=GPU), []

    def count():
        calls.append(None)
        return {"total": total.add_(1), "noise": torch.rand_like(total)}

    with warnings_logged() as warnings:
        for step in (accelerate("a product", differentiated("x.prod(1)", GPU)), accelerate("counting", count)):
            for _ in range(10):
                step()
    assert ["Could not capture a product" in warning for warning in warnings] == [True]
    assert total.tolist() == [10, 10]
    assert len(calls) == WARM_UP + 2, "the check's eager step and the capture are the last to run Python"


def test_a_graph_that_froze_a_number_is_not_used():
    total, numbers = torch.zeros(2, device=GPU), iter([1] * (WARM_UP + 1) + [100, 2])  # the capture gets 100
    step = Accelerator(CudaGraphs(GPU, []))("adding", lambda: {"total": total.add_(next(numbers))})
    with warnings_logged() as warnings:
        for _ in range(WARM_UP + 2):
            step()
    assert ["The CUDA graph of adding differs" in warning for warning in warnings] == [True]
    assert total.tolist() == [WARM_UP + 3] * 2
