"""The faster products lose no precision, and leave torch's settings as they were."""

import threading

import pytest
import torch
from plants import PLAIN, Notes, train

from revive.training import products
from revive.training.products import fast_products

LARGE = 256 * 128**2


def settings():
    backends = torch.backends
    return (
        torch.get_float32_matmul_precision(),
        backends.mkldnn.matmul.fp32_precision,
        backends.cuda.matmul.fp32_precision,
        backends.cuda.matmul.allow_tf32,
    )


@pytest.fixture
def gaining(monkeypatch):
    monkeypatch.setattr(products, "_gains", lambda: True)
    monkeypatch.setattr(products, "_stays_exact", lambda: True)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 128, 128), (32, 399, 21), (1024, 64, 64), (300, 7, 240)])
def test_products_and_their_gradients_keep_the_precision_of_float32(rows, inputs, outputs):
    generator = torch.Generator().manual_seed(0)
    shapes = (1, outputs), (rows, inputs), (inputs, outputs)
    single = [torch.randn(3, *shape, generator=generator, requires_grad=True) for shape in shapes]

    def results(tensors):
        product = torch.baddbmm(*tensors)
        return product, *torch.autograd.grad(product.square().mean(), tensors)

    with fast_products(LARGE):
        found = results(single)
    for one, exact in zip(found, results([each.double() for each in single]), strict=True):
        assert (one - exact).norm() < 1e-6 * exact.norm()  # bfloat16 would give 2e-3


@pytest.mark.parametrize("large", ["cloning", "free_run", "adversarial"])
def test_a_phase_has_them_if_its_products_are_large_and_then_gives_the_settings_back(large, gaining, monkeypatch):
    before, seen = settings(), set()
    monkeypatch.setattr(Notes, "log", lambda _, line: seen.add((line["phase"], settings()[0])))
    train(PLAIN.learner({"transition.width": 128, "free_run.steps": 2, f"{large}.batch": 128}))
    assert ({phase for phase, precision in seen if precision == "medium"}, len(seen)) == ({large}, 3)
    assert settings() == before


def test_so_does_one_that_fails(gaining):
    before = settings()
    with pytest.raises(ZeroDivisionError), fast_products(LARGE):
        raise ZeroDivisionError
    assert settings() == before


def test_they_last_until_the_last_thread_has_left(gaining):
    before, inside, may_leave = settings(), threading.Event(), threading.Event()

    @fast_products(LARGE)
    def other_training():
        inside.set()
        may_leave.wait()

    (other := threading.Thread(target=other_training)).start()
    inside.wait()
    with fast_products(LARGE):
        may_leave.set()
        other.join()
        assert settings()[0] == "medium"
    assert settings() == before


def test_a_precision_that_the_user_chose_stays(gaining):
    matmul = torch.backends.mkldnn.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with fast_products(LARGE):
            assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


def test_a_precision_that_was_inherited_still_is(gaining):
    try:
        torch.backends.fp32_precision = "ieee"
        with fast_products(LARGE):
            assert settings()[0] == "medium"
        torch.backends.fp32_precision = "tf32"
        assert torch.backends.mkldnn.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.fp32_precision = "none"


@pytest.mark.parametrize(
    ("has", "gpu", "gains"),
    [
        ({"sse4a": True, "avx512_bf16": True}, False, True),
        ({"sse4a": True, "avx512_bf16": True}, True, False),
        ({"sse4a": True, "avx512_bf16": False}, False, False),
        ({"sse4a": False, "avx512_bf16": True, "amx_bf16": True}, False, False),
        ({"bf16": True}, False, False),
    ],
    ids=["Zen 4", "beside a GPU", "Zen 3", "Xeon", "Arm"],
)
def test_only_some_processors_get_them(has, gpu, gains, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    assert products._gains() == gains


def test_a_library_that_does_round_is_found_out(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: torch.bmm(a.bfloat16(), b.bfloat16()).float())
    assert not products._stays_exact.__wrapped__()
