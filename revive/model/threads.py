"""Runs independent fits side by side, on as many threads as torch may use."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_BYTES = 2**30


@contextmanager
def serial_blas() -> Iterator[None]:
    """NumPy's own threads gain little on small matrices, spin beside ours, and make a sum depend on their number."""
    with threadpool_limits(1, "blas"):
        yield


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item], size: int) -> list[Result]:
    """In the order of the items. `size` is the bytes of one's largest array."""
    threads = min(torch.get_num_threads(), len(items), _MOST_BYTES // max(size, 1))
    if threads < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
