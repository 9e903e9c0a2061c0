"""Turns a lack of memory, on a CPU or a GPU, into advice."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from revive.errors import ReviveError

SMALLER_LOGS = "Close other programs, or give logs with fewer rows or columns."
# On a CPU torch raises a plain RuntimeError, with its allocator's words or those of C++.
_TORCH_ON_A_CPU = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|bad allocation")


class OutOfMemory(ReviveError):
    pass


@contextmanager
def out_of_memory_explained(advice: str = SMALLER_LOGS) -> Iterator[None]:
    """Where these blocks are nested, the innermost one's advice is given."""
    try:
        yield
    except OutOfMemory:
        raise
    except Exception as error:
        if (device := _exhausted(error)) is None:
            raise
        raise OutOfMemory(f"The {device} ran out of memory. {advice}") from None


def _exhausted(error: BaseException | None) -> str | None:
    """It may have struck inside users' code or a file's reader, and have been reported as their fault."""
    if error is None:
        return None
    if "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError):
        return "GPU"
    if (
        isinstance(error, MemoryError)  # NumPy's and pyarrow's too
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and _TORCH_ON_A_CPU.search(str(error)))
    ):
        return "computer"
    return _exhausted(error.__cause__ or error.__context__)
