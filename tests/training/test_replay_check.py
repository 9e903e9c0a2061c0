"""A graph is used only if its first replay does what the eager step does. Either way the step is taken once."""

from dataclasses import replace

import pytest
import torch
from data_plants import warnings_logged
from plants import PLAIN, train, weights
from recorded_graphs import RecordedGraphs

from revive.learn.adversarial import phase as adversarial_phase
from revive.training.gpu.acceleration import WARM_UP, Accelerator
from revive.training.gpu.cuda_graphs import CudaGraphs
from revive.training.gpu.host_watch import HostWatch
from revive.training.gpu.replay_check import ReplayCheck

aten = torch.ops.aten
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
NAN, INF = torch.nan, torch.inf


class Faulty(RecordedGraphs):
    def __init__(self, generators, left_out):
        super().__init__(generators)
        self.left_out = left_out

    def replayed(self, operation):
        return None if self.left_out(operation) else operation


class Unsteady(RecordedGraphs):
    """Its sums are off by a rounding error, as those of a GPU's atomic additions are."""

    def replayed(self, operation):
        def rounded(*args, **kwargs):
            result = operation(*args, **kwargs)
            if result.dtype != torch.float32:
                return result
            return result * (1 + 2e-7 * torch.randn(result.shape, generator=self.errors))

        return rounded if operation.overloadpacket in (aten.sum, aten.bmm, aten.baddbmm) else operation

    errors = torch.Generator()


def draws(operation):
    return torch.Tag.nondeterministic_seeded in operation.tags


@pytest.mark.parametrize(
    "left_out", [draws, lambda operation: operation.overloadpacket is aten._fused_adamw_], ids=["noise", "update"]
)
def test_a_run_whose_graphs_replay_wrongly_equals_the_eager_one_and_warns_once_for_each_kind_of_step(left_out):
    settings = {"cloning.steps": 6, "adversarial.rounds": 0}
    plain, fast = PLAIN.learner(settings), PLAIN.learner(settings)
    graphs = Faulty([fast.seeds.draws, fast.seeds.noise], left_out)
    fast.context = replace(fast.context, accelerate=Accelerator(graphs))
    with warnings_logged() as warnings:
        assert train(fast).lines == train(plain).lines
    assert torch.equal(weights(fast.simulator), weights(plain.simulator))
    assert ["The CUDA graph of cloning differs from the step itself" in warning for warning in warnings] == [True]
    assert graphs.replays == graphs.captures == 2


@pytest.mark.slow
@pytest.mark.parametrize("bfloat16", [False, True])
def test_graphs_that_only_round_otherwise_are_kept(bfloat16, monkeypatch):
    monkeypatch.setattr(adversarial_phase, "has_bfloat16", lambda device: True)
    shape = {"normalization": "bn", "depth": 2}  # a bias before a batch norm has a gradient of pure rounding error
    settings = {"cloning.steps": 5, "adversarial.rounds": 5, "transition": shape, "adversarial.matcher": shape}
    learner = PLAIN.learner(settings | {"run.bfloat16": bfloat16})
    graphs = Unsteady([learner.seeds.draws, learner.seeds.noise])
    graphs.errors.manual_seed(0)
    learner.context = replace(learner.context, accelerate=Accelerator(graphs))
    with warnings_logged() as warnings:
        train(learner)
    assert not warnings
    assert graphs.replays > graphs.captures >= 4


@pytest.mark.parametrize("kind", ["sound", "frozen", "raising", pytest.param("cuda", marks=needs_gpu)])
def test_a_checked_step_is_taken_once(kind):
    device = torch.device("cuda" if kind == "cuda" else "cpu")

    def outcome(accelerated):
        torch.manual_seed(0)
        own = torch.Generator(device).manual_seed(1)
        total, count = torch.zeros(3, device=device), torch.zeros((), dtype=torch.long, device=device)

        def step():
            total[1:].add_(torch.rand(2, device=device) + torch.rand(2, device=device, generator=own))
            return {"count": count.add_(1)}

        if accelerated:
            left_out = {"frozen": draws, "raising": lambda _: 1 / 0}.get(kind, lambda _: False)
            graphs = CudaGraphs(device, [own]) if kind == "cuda" else Faulty([own], left_out)
            step = Accelerator(graphs)("adding", step)
        return [(step()["count"].item(), total.tolist()) for _ in range(WARM_UP + 3)]

    with warnings_logged() as warnings:
        assert outcome(accelerated=True) == outcome(accelerated=False)
    assert len(warnings) == (kind in ("frozen", "raising"))


def test_the_check_restores_a_generator_and_a_batch_norm_that_only_the_watch_knows_of():
    own, norm = torch.Generator().manual_seed(0), torch.nn.BatchNorm1d(2)

    def step():
        norm(torch.rand(4, 2, generator=own))
        return {}

    (watch := HostWatch(torch.device("cpu"))).run(step)
    check = ReplayCheck(step, watch.footprint, [])
    mean, state = norm.running_mean.clone(), own.get_state()
    assert check.difference(step) is None
    assert torch.equal(norm.running_mean, mean)
    assert torch.equal(own.get_state(), state)


def difference(change, precision=torch.float32):
    """What the check says of a replay that takes these moves and gives these metrics, but for `change`."""
    usual = {
        "matrix": torch.full((200,), 1e-4),
        "bias": torch.full((4,), 1e-4),
        "moment": torch.tensor([0.1, 0.2, 0, 0]),
        "faults": torch.tensor([NAN, INF, 1]),
        "count": torch.tensor([1]),
    }
    state = {name: torch.ones_like(move) for name, move in usual.items()}
    state["moment"][2:] = 1e6  # entries that the step leaves alone
    state["matrix"].requires_grad_(), state["bias"].requires_grad_()

    @torch.no_grad()
    def step(change):
        for name, move in usual.items():
            state[name].add_(change.get(name, move))
        state["matrix"].to(precision).square()
        return {"loss": torch.tensor(change.get("loss", [2, 0, NAN])), "vetoed": torch.tensor("vetoed" in change)}

    (watch := HostWatch(torch.device("cpu"))).run(lambda: step({}))
    for tensor in state.values():
        tensor.detach().nan_to_num_(1, 1)
    return ReplayCheck(lambda: step({}), watch.footprint, []).difference(lambda: step(change))


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, None),
        ({"loss": [2.0001, 1e-6, NAN]}, None),
        ({"moment": torch.tensor([0.1001, 0.2, 0, 0])}, None),
        ({"bias": -1e-4}, None),
        ({"matrix": torch.tensor([-1e-4] * 2 + [1e-4] * 198)}, None),
        ({"loss": [2.05, 0, NAN]}, "the metric loss"),
        ({"loss": [2.0, 0, 0]}, "the metric loss"),
        ({"vetoed": True}, "the metric vetoed"),
        ({"matrix": 2e-4}, "the weights"),
        ({"bias": 0}, "the weights"),
        ({"bias": NAN}, "the weights"),
        ({"moment": torch.tensor([0.12, 0.2, 0, 0])}, "the state that it keeps"),
        ({"faults": torch.tensor([NAN, -INF, 1])}, "the state that it keeps"),
        ({"count": 2}, "the state that it keeps"),
    ],
)
def test_the_check_allows_for_rounding_and_for_no_more(change, found):
    assert difference(change) == found


def test_a_step_in_bfloat16_may_differ_more_but_not_skip_its_update():
    assert difference({"loss": [2.05, 0, NAN], "moment": torch.tensor([0.12, 0.2, 0, 0])}, torch.bfloat16) is None
    assert difference({"matrix": 0}, torch.bfloat16) == "the weights"
