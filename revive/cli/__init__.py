"""The `revive` command."""

import argparse
import sys
import traceback
from collections.abc import Sequence

from loguru import logger

import revive
from revive.cli import check, control, demo, evaluation, init, learning
from revive.errors import ReviveError, UserCodeError
from revive.memory import out_of_memory_explained
from revive.terminal import escape_unprintable


def main(arguments: Sequence[str] | None = None) -> int:
    escape_unprintable()
    parser = argparse.ArgumentParser("revive", description=revive.__doc__)
    parser.add_argument("--version", action="version", version=revive.__version__)
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for group in (demo, init, check, learning, evaluation, control):
        group.add_to(subparsers)
    options = parser.parse_args(arguments)
    logger.remove()
    # Looked up at each message, because a progress bar swaps the stream to keep its own line intact.
    logger.add(lambda message: print(message, end="", file=sys.stderr), level="INFO", format="{level}: {message}")
    try:
        with out_of_memory_explained():
            status = options.execute(options)
    except ReviveError as error:
        if isinstance(error, UserCodeError) and error.__cause__:
            traceback.print_exception(error.__cause__)
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        advice = " Repeat the command with --resume to go on." if "resume" in options else ""
        print(f"Interrupted.{advice}", file=sys.stderr)
        return 130
    return int(status or 0)
