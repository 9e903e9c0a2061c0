"""Float32 matrix products at full speed on AMD's CPUs.

torch multiplies with Intel's MKL, which is half as fast on those as oneDNN. It turns to oneDNN only when products are
allowed to round. But oneDNN rounds only where the CPU has AMX, so elsewhere no precision is lost.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

_LEAST_SIZE = 2**21  # a member's multiplications. A call of oneDNN costs some 10 µs more, which fewer do not win back.
_BACKENDS: tuple[Any, ...] = torch.backends.mkldnn.matmul, torch.backends.cuda.matmul  # type: ignore[attr-defined]
_PROBES = (4, 32, 128, 128), (2, 512, 256, 256), (4, 256, 16, 3)  # members, rows, inputs, outputs

_lock, _switched, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def fast_products(size: int) -> Iterator[None]:
    """For products of this `size`. The setting is the process's, so it stays until the last thread has left."""
    global _users
    if size < _LEAST_SIZE:
        yield
        return
    with _lock:
        if not _users and _is_untouched() and _gains() and _stays_exact():
            _switched.enter_context(_allowed_to_round())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _switched.close()


def _precisions() -> list[str]:
    return [backend.fp32_precision for backend in _BACKENDS]


def _is_untouched() -> bool:
    return set(_precisions()) <= {"none", "ieee"}


def _gains() -> bool:
    """Not beside a GPU, whose products the same setting would round."""
    has: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(has.get("sse4a") and has.get("avx512_bf16")) and not torch.cuda.is_available()  # only AMD has SSE4a


@cache
def _stays_exact() -> bool:
    """Tried, since oneDNN does not promise it. These numbers need every bit of a float32, and no sum mixes them."""
    with _allowed_to_round(), torch.autocast("cpu", enabled=False):
        for members, rows, inputs, outputs in _PROBES:
            numbers = torch.full((members, rows, inputs), 1 + 2**-23, dtype=torch.float32, device="cpu")
            picking = torch.eye(inputs, outputs, dtype=torch.float32, device="cpu").repeat(members, 1, 1)
            if not torch.equal(numbers @ picking, numbers[..., :outputs]):
                return False
    return True


@contextmanager
def _allowed_to_round() -> Iterator[None]:
    before = _precisions()
    torch.set_float32_matmul_precision("medium")  # after the newer setting alone, torch's older getter would raise
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend, precision in zip(_BACKENDS, before, strict=True):
            backend.fp32_precision = "none"  # it then reads what it inherits, and goes on inheriting
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
