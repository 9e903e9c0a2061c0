"""Each test of a captured step runs against a stand-in on the CPU, and against CUDA graphs where there is a GPU."""

from dataclasses import replace
from unittest.mock import MagicMock

import pytest
import torch
from data_plants import warnings_logged
from plants import BACKBONES, PLAIN, PLANTS, SQUARED_LOSS, Plant, draw, scramble, train, weights
from recorded_graphs import RecordedGraphs
from waiting_calls import NOT_WAITING, WAITING, differentiated

from revive.errors import ReviveError
from revive.learn.adversarial import phase as adversarial_phase
from revive.learn.adversarial.phase import Adversarial
from revive.learn.adversarial.precision import TOLERANCE, rounding_errors
from revive.learn.cloning import Cloning
from revive.model.backbones import Backbone
from revive.task.settings.learning import RunSettings
from revive.training.gpu import acceleration
from revive.training.gpu.acceleration import WARM_UP, Accelerator, choose_acceleration
from revive.training.gpu.cuda_graphs import CudaGraphs, StepRefused
from revive.training.gpu.host_watch import HostWatch
from revive.training.phase import eager
from revive.training.process_group import ProcessGroup

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_both = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

RULE = """
def get_reward(data, graph):
    return -(graph.compute_node("u", data).mode - torch.rand_like(data["u"])).abs()
"""
USER_CODE = PLANTS["gaps"].with_nodes(u={"loss_type": "user_module.fit"}).with_files(losses=SQUARED_LOSS, rules=RULE)
EXTRAS = {"cloning_steps": 1, "adapt_std": "max", "matcher": {"history": 1, "history_every": 2, "tries": 2}}


def accelerated(learner):
    seeds = learner.seeds
    generators = [seeds.draws, seeds.noise]
    graphs = CudaGraphs(seeds.device, generators) if seeds.device.type == "cuda" else RecordedGraphs(generators)
    return running(learner, Accelerator(graphs)), graphs


def running(learner, accelerate):
    learner.context = replace(learner.context, accelerate=accelerate)
    return learner


def eager_learner(plant, settings, device):
    return plant.learner(settings | {"run.accelerate": False}, device=device)


def faults_in_steps(plant, settings):
    """Trains, and gives what a watch found in each kind of step."""
    watches = []

    def watched(name, step):
        watches.append((name, watch := HostWatch(CPU)))
        return lambda: watch.run(step)

    short = {"cloning.steps": 1, "adversarial.rounds": 1, "adversarial.horizon": 2, "selection.horizon": 2}
    train(running(plant.learner(short | settings), watched))
    return {name for name, _ in watches}, {name: watch.fault for name, watch in watches if watch.fault}


def test_no_kind_of_step_waits_for_the_host():
    settings = {"free_run.steps": 1, "free_run.feedback": "yes", "free_run.feedback_model_error": 0}
    names, faults = faults_in_steps(USER_CODE, settings | {"adversarial": EXTRAS | {"gate": {"window": 1, "high": 9}}})
    assert len(names) == 6
    assert not faults


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("mixed stack", {"adversarial.generator": "svg", "selection.measure": "nll"}),
        ("mixed columns", {"adversarial.repeats": 2, "adversarial.matcher.sample": False}),
        ("hidden with memory", {"adversarial.adapt_std": "mean"}),
        ("hidden behind a transition function", {"adversarial.generator": "svg", "free_run.steps": 1}),
        ("carried state stack", {}),
        ("delta", {}),
        ("done", {}),
        ("counters", {}),
        ("custom", {}),
        ("state space and gaps", {"adversarial.adapt_std": "max"}),
        ("state-space measurement", {"adversarial.generator": "svg", "free_run.steps": 1}),
        ("cut stacks and a frozen node", {}),
        ("physics and gaps", {"adversarial.generator": "svg", "free_run.steps": 1}),
        ("denoisers", {}),
    ],
)
def test_no_kind_of_graph_waits_for_the_host(kind, settings):
    assert not faults_in_steps(PLANTS[kind], settings)[1]


@pytest.mark.sweep
@pytest.mark.parametrize("backbone", BACKBONES[1:])
def test_no_backbone_waits_for_the_host(backbone):
    shape = {"backbone": backbone, "normalization": "bn"}
    assert not faults_in_steps(PLANTS["no controller"], {"transition": shape, "adversarial.matcher": shape})[1]


def test_no_mixture_point_mass_or_declared_effect_waits_for_the_host():
    plant = Plant(sections={"effects": ["u0 raises x0"]}, noises={"u": {"components": 2}})
    plant = plant.with_arrays(u=PLAIN.arrays["u"].clip(0))
    plan = plant.learner({"model.mixture": 2}).simulator.structure.nodes["u"]
    assert (plan.noise.components, bool(plan.noise.point_masses)) == (2, True)
    assert not faults_in_steps(plant, {"model.mixture": 2, "adversarial.generator": "svg"})[1]


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (lambda x: x.sum().item(), "waits"),
        (lambda x: bool(x.any()), "waits"),
        (lambda x: x[x > 0], "waits"),
        (lambda x: x.unique(), "waits"),
        (lambda x: x.tolist(), "works on the host"),
        (lambda x: x.numpy(), "works on the host"),
        (lambda x: x * torch.tensor([1.0, 2.0]), "from data on the host"),
        (lambda x: x[[0, 1]], "from data on the host"),
    ],
)
def test_the_watch_finds_each_way_to_the_host(step, fault):
    watch, x = HostWatch(CPU), torch.ones(2)
    watch.run(lambda: step(x))
    assert fault in watch.fault


@pytest.mark.parametrize("call", WAITING + NOT_WAITING)
def test_the_watch_finds_waits_inside_kernels_and_derivatives(call):
    watch = HostWatch(CPU)
    watch.run(differentiated(call, CPU))
    assert (watch.fault or "").startswith("waits") == (call in WAITING)


@pytest.mark.parametrize("in_place", [False, True])
def test_the_watch_finds_a_tensor_that_is_replaced_in_each_call(in_place):
    watch, kept = HostWatch(CPU), {"sum": torch.zeros(2)}
    for _ in range(2):
        watch.run(lambda: kept.update(sum=kept["sum"].add_(1) if in_place else kept["sum"] + 1))
    assert watch.fault == (None if in_place else "keeps a new tensor from each call for the next")


def test_the_watch_finds_a_step_that_writes_to_tensors_in_turn():
    watch, tensors = HostWatch(CPU), iter([torch.zeros(2), torch.zeros(2)])
    for _ in range(2):
        watch.run(lambda: next(tensors).add_(1))
    assert watch.fault == "does not write to the same tensors in each call"


@pytest.mark.parametrize(
    ("step", "found"),
    [
        (lambda x: x * torch.rand(()), True),
        (lambda x: torch.ones(2).to(x), True),
        (lambda x: 2 * x + x.new_ones(2), False),
    ],
)
def test_the_watch_finds_tensors_that_are_not_on_the_device(step, found):
    watch, x = HostWatch(torch.device("meta")), torch.ones(2, device="meta")
    watch.run(lambda: step(x))
    assert (watch.fault is not None) == found


@pytest.mark.slow
@on_both
@pytest.mark.parametrize(
    ("plant", "settings"),
    [
        (USER_CODE, {"adversarial": EXTRAS}),
        (PLANTS["recurrent"], {"adversarial.generator": "svg", "free_run.steps": 10}),
        (PLANTS["state-space measurement"], {"free_run.steps": 10}),
    ],
    ids=["ppo", "svg", "state space"],
)
def test_a_captured_run_equals_the_eager_one(plant, settings, device):
    settings = settings | {"cloning.steps": 6, "adversarial.rounds": 6, "selection.quick_every": 1}
    plain = eager_learner(plant, settings, device)
    fast, graphs = accelerated(eager_learner(plant, settings, device))
    with warnings_logged() as warnings:
        expected, found = train(plain).lines, train(fast).lines
    assert not warnings
    assert device == "cuda" or (graphs.captures >= 5 and graphs.replays >= 15)
    tolerance = {"rtol": 1e-3, "atol": 1e-4} if device == "cuda" else {"rtol": 0, "atol": 0}  # atomic sums vary
    torch.testing.assert_close([line["members"] for line in found], [line["members"] for line in expected], **tolerance)
    torch.testing.assert_close(weights(fast.simulator), weights(plain.simulator), **tolerance)


@on_both
def test_replays_draw_fresh_noise_follow_a_new_seed_and_keep_earlier_results(device):
    learner, _ = accelerated(PLAIN.learner(device=device))
    noise = learner.context.seeds.noise
    step = learner.context.accelerate("noise", lambda: {"z": torch.randn(4, generator=noise, device=device)})
    draws = []
    for _ in range(2):
        noise.manual_seed(0)
        draws += [step()["z"] for _ in range(WARM_UP + 2)]
    draws = [tuple(z.tolist()) for z in draws]
    assert len(set(draws)) == WARM_UP + 2
    assert draws[: WARM_UP + 2] == draws[WARM_UP + 2 :]


@on_both
def test_replays_obey_the_gate(device):
    learner, _ = accelerated(eager_learner(PLAIN, {"adversarial.rounds": 9, "adversarial.gate.window": 0}, device))
    phase = Adversarial(learner.simulator, learner.context)
    for step in range(1, WARM_UP + 2):
        phase.advance(step)
    matcher = phase._matchers[0]
    matcher.gate.matcher_active[0] = matcher.gate.generator_active[1] = False
    watched = [matcher.network, learner.simulator]
    before = [weights(module) for module in watched]
    phase.advance(WARM_UP + 2)
    moved = [(weights(module) != old).any(1).tolist() for module, old in zip(watched, before, strict=True)]
    assert moved == [[False, True], [True, False]]


@on_both
def test_replays_obey_the_learning_rate(device):
    learner, _ = accelerated(eager_learner(PLAIN, {"cloning.steps": 100}, device))
    phase, moves = Cloning(learner.simulator, learner.context), []
    for step in [*[3] * (WARM_UP + 2), 100]:  # the schedule's peak, then its end
        before = weights(learner.simulator)
        phase.advance(step)
        moves.append((weights(learner.simulator) - before).abs().max().item())
    assert moves[-1] / moves[-2] == pytest.approx(0.01, rel=0.3)


def ruled(body):
    return PLAIN.with_files(rules=f"def get_reward(data, graph):\n    return {body}\n")


@pytest.mark.sweep
@on_both
@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (PLANTS["numpy expert"], "cost() in "),
        (ruled("data['u'] / data['u'].abs().max().item()"), "rules.py waits for a tensor's values"),
        (ruled("data['u'] * np.random.rand()"), "rules.py does not repeat the same operations"),
        (ruled("torch.linalg.solve(data['u'].new_ones(1, 1), data['u'][..., None])[..., 0]"), "rules.py waits"),
    ],
    ids=["numpy", "item", "random constant", "solve"],
)
def test_user_code_that_cannot_be_captured_runs_eagerly_and_is_named_once(plant, message, device):
    settings = {"cloning.steps": 5, "adversarial.rounds": 5}
    learner, graphs = accelerated(eager_learner(plant, settings, device))
    with warnings_logged() as warnings:
        lines = train(learner).lines
    assert [message in warning for warning in warnings] == [True]
    assert device == "cuda" or graphs.captures >= 2, "steps without that code are still captured"
    torch.testing.assert_close(
        lines[-1]["members"], train(eager_learner(plant, settings, device)).lines[-1]["members"], rtol=1e-3, atol=1e-4
    )


def test_unwatched_a_constant_from_the_host_would_be_frozen():
    constants = iter(range(9))
    replay = RecordedGraphs([]).capture(lambda: {"z": torch.ones(1) * next(constants)})
    assert [replay()["z"].item() for _ in range(2)] == [0, 0]


def test_a_capture_that_may_have_broken_cuda_is_the_last_and_gives_one_warning_and_the_eager_result():
    settings = {"cloning.steps": 5, "adversarial.rounds": 5}
    learner, graphs = accelerated(PLAIN.learner(settings))
    attempts = []

    def refuse(step):
        attempts.append(step)
        raise RuntimeError("operation not permitted when stream is capturing\nand much more")

    graphs.capture = refuse
    with warnings_logged() as warnings:
        assert train(learner).lines == train(PLAIN.learner(settings)).lines
    assert len(attempts) == len(warnings) == 1
    assert "Could not capture cloning as a CUDA graph (RuntimeError: operation not" in warnings[0]


def test_a_step_that_torch_refuses_does_not_keep_the_others_eager():
    settings = {"cloning.steps": 5, "adversarial.rounds": 5}
    learner, graphs = accelerated(PLAIN.learner(settings))

    def refuse_once(step):
        del graphs.capture
        raise StepRefused("called a synchronizing CUDA operation")

    graphs.capture = refuse_once
    with warnings_logged() as warnings:
        assert train(learner).lines == train(PLAIN.learner(settings)).lines
    assert ["Could not capture cloning" in warning for warning in warnings] == [True]
    assert graphs.captures >= 2


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("in_step", "at_end", "harmless"),
    [
        (RuntimeError("called a synchronizing CUDA operation"), None, True),
        (RuntimeError("called a synchronizing CUDA operation"), RuntimeError("the capture is invalid"), False),
        (RuntimeError("CUDA error: operation not permitted when stream is capturing"), None, False),
        (RuntimeError("cusolver error: CUSOLVER_STATUS_EXECUTION_FAILED"), None, False),
        (torch.OutOfMemoryError(), None, False),
    ],
)
def test_a_failure_is_harmless_only_if_cuda_had_no_part_in_it(in_step, at_end, harmless, monkeypatch):
    def step():
        raise ReviveError("get_reward() failed") from in_step

    monkeypatch.setattr(torch, "cuda", cuda := MagicMock())
    cuda.CUDAGraph().capture_end.side_effect = at_end
    with pytest.raises((RuntimeError, ReviveError)) as raised:
        CudaGraphs(CPU, []).capture(step)
    assert isinstance(raised.value, StepRefused) == harmless
    cuda.CUDAGraph().capture_end.assert_called_once()


@needs_gpu
def test_a_wait_that_the_watch_missed_leaves_the_gpu_usable():
    x, stream = torch.ones(2, device="cuda"), torch.cuda.current_stream()
    with pytest.raises(StepRefused, match="synchroniz"):
        CudaGraphs(x.device, []).capture(lambda: {"sum": (2 * x).sum().item()})
    assert torch.cuda.current_stream() == stream
    assert torch.rand(2, device="cuda").isfinite().all()


@pytest.mark.parametrize(
    ("device", "wanted", "workers", "captured"),
    [("cuda", True, 1, True), ("cuda", False, 1, False), ("cuda", True, 2, False), ("cpu", True, 1, False)],
)
def test_steps_are_captured_on_a_single_gpu_unless_that_is_switched_off(device, wanted, workers, captured, monkeypatch):
    monkeypatch.setattr(acceleration, "CudaGraphs", lambda device, generators: RecordedGraphs(generators))
    seeds = PLAIN.learner().seeds
    seeds.device = torch.device(device)
    assert (
        choose_acceleration(RunSettings(accelerate=wanted), seeds, ProcessGroup(size=workers)) is not eager
    ) == captured


@pytest.mark.parametrize("in_users_code", [False, True])
def test_running_out_of_memory_names_the_settings_to_lower(in_users_code):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    learner = ruled("data['u']").learner()
    if in_users_code:
        learner.context.code.rule.function.function = exhaust
    with pytest.raises(ReviveError, match=r"ran out of memory\. Lower adversarial\.batch"):
        train(learner if in_users_code else running(learner, lambda name, step: exhaust))


def half_precision(module):
    return {backbone.half_precision for backbone in module.modules() if isinstance(backbone, Backbone)}


def test_bfloat16_spares_a_node_whose_noise_is_too_small_for_it_and_ends_with_the_training(monkeypatch):
    monkeypatch.setattr(adversarial_phase, "has_bfloat16", lambda device: True)
    deep = {"policy.depth": 2, "transition.depth": 2, "cloning.steps": 0}
    learner = PLAIN.learner(deep | {"run.bfloat16": True})
    nodes = scramble(learner.simulator).networks
    nodes["next_x"].head.std_factor.fill_(1e-3)
    errors = rounding_errors(learner.simulator, learner.context)
    assert 0 < errors["u"] < TOLERANCE < errors["next_x"]
    phase = learner.phases["adversarial"]()
    assert [half_precision(part) for part in (phase.players, nodes["u"], nodes["next_x"])] == [
        {True},
        {True},
        {False},
    ]
    assert nodes["u"].teacher_forced(draw(learner)).distribution.entropy().dtype == torch.float32
    assert not any(line["skipped"] for line in train(learner).lines)
    assert half_precision(learner.simulator) == {False}


def test_bfloat16_is_used_only_when_asked_for_and_whether_or_not_steps_are_captured(monkeypatch):
    def lines(changes):
        return train(PLAIN.learner({"adversarial.matcher.depth": 2, "cloning.steps": 0} | changes)).lines

    monkeypatch.setattr(adversarial_phase, "has_bfloat16", lambda device: False)
    exact = lines({"run.bfloat16": True})
    monkeypatch.setattr(adversarial_phase, "has_bfloat16", lambda device: True)
    assert lines({}) == exact
    assert lines({"run.bfloat16": True, "run.accelerate": False}) != exact
