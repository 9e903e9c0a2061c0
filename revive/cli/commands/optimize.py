import argparse

import revive
from revive.cli.options import Commands, add_command, add_data, add_learning, add_workers, learning_arguments


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "optimize", "find a better controller in the simulator, and estimate its gain")
    parser.add_argument("run", metavar="RUN", help="the folder of a trained simulator")
    parser.add_argument("--reward", required=True, metavar="FILE.py", help="defines get_reward(data)")
    add_data(parser, required=False, purpose="logs that give starts and externals (default: the run's sample)")
    parser.add_argument("--node", nargs="+", action="extend", default=[], metavar="NAME", help="an action to optimise")
    parser.add_argument("--controller", metavar="FILE.py", help="judge this file's control(values); search nothing")
    add_learning(parser)
    add_workers(parser)
    parser.set_defaults(execute=execute)


def execute(options: argparse.Namespace) -> None:
    chosen = {"nodes": options.node} | {name: getattr(options, name) for name in ("controller", "workers", "address")}
    revive.optimize(options.run, options.reward, options.data, **chosen, **learning_arguments(options))
