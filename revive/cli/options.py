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


def add_workers(parser: argparse.ArgumentParser, purpose: str = "share each step among N workers, with Ray") -> None:
    parser.add_argument("--workers", type=int, metavar="N", help=purpose)
    parser.add_argument("--address", metavar="ADDRESS", help="join this Ray cluster: auto, or HOST:PORT")


def add_job(parser: argparse.ArgumentParser) -> None:
    """What a simulator is learned from."""
    parser.add_argument("task", metavar="TASK.yaml", help="the graph and its columns")
    add_data(parser)
    parser.add_argument("--val", nargs="+", action="extend", metavar="FILE", help="logs that judge the first member")
    parser.add_argument("--losses", metavar="FILE.py", help="the functions that `loss_type: user_module.NAME` names")
    parser.add_argument("--rules", metavar="FILE.py", help="a rule reward for the adversarial phase")


def job_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """What `add_job` and `add_workers` gathered."""
    return {name: getattr(options, name) for name in ("task", "data", "val", "losses", "rules", "workers", "address")}


def learning_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """What `add_learning` gathered, under the names of the Python interface."""
    return {"overrides": options.set} | {
        name: getattr(options, name) for name in ("config", "seed", "device", "resume")
    }
