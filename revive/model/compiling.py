"""Compiles a loop with Numba. Import this module only where it is used, since Numba is slow to load."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """It releases the interpreter's lock, so that threads run it side by side."""
    dispatcher: Any = njit(error_model="numpy", nogil=True)(function)
    with suppress(RuntimeError):  # with no folder to write to, each process compiles anew
        dispatcher.enable_caching()
    return dispatcher
