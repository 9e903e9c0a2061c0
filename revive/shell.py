"""Commands as users would type them."""

import shlex
from collections.abc import Iterable


def command_line(arguments: Iterable[object]) -> str:
    return shlex.join(map(str, arguments))
