import argparse

import revive
from revive.cli.options import Commands, add_command, add_data, add_learning, learning_arguments


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "train", "learn a simulator from logs")
    parser.add_argument("task", metavar="TASK.yaml", help="the graph and its columns")
    add_data(parser)
    parser.add_argument("--out", required=True, metavar="RUN", help="a new folder for the run")
    parser.add_argument("--val", nargs="+", action="extend", metavar="FILE", help="logs that judge the first member")
    parser.add_argument("--losses", metavar="FILE.py", help="the functions that `loss_type: user_module.NAME` names")
    parser.add_argument("--rules", metavar="FILE.py", help="a rule reward for the adversarial phase")
    add_learning(parser)
    parser.set_defaults(execute=execute)


def execute(options: argparse.Namespace) -> None:
    code = {"losses": options.losses, "rules": options.rules}
    revive.train(options.task, options.data, options.out, options.val, **code, **learning_arguments(options))
