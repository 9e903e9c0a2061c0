"""Options that several commands share."""

import argparse
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = Any


def add_command(commands: Commands, name: str, purpose: str) -> argparse.ArgumentParser:
    # An abbreviation that works today would break when a later release adds a similar flag.
    return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)


def add_data(parser: argparse.ArgumentParser, required: bool = True, purpose: str = "the logs") -> None:
    parser.add_argument("--data", nargs="+", action="extend", required=required, metavar="FILE", help=purpose)


def add_learning(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a YAML file of settings")
    parser.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="a setting, such as cloning.steps=1000; it beats --config",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="covers all randomness (default: 0)")
    parser.add_argument(
        "--device", choices=["auto", "cpu", "cuda"], default="auto", help="auto takes a GPU if there is one"
    )
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")


def learning_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """What `add_learning` gathered, under the names of the Python interface."""
    return {"overrides": options.set} | {
        name: getattr(options, name) for name in ("config", "seed", "device", "resume")
    }
