"""`revive demo`, which runs the other commands in turn."""

import argparse
import contextlib
from functools import partial
from pathlib import Path

from revive.cli.options import Commands, add_command, add_list
from revive.shell import change_folder, command_line


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "demo", "try everything on a made-up greenhouse", partial(_demo, commands))
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder for the demo's files")
    add_list(parser, "--set", "NAME=VALUE", "override a setting of train or optimize, such as gradient.steps=50")


def _demo(commands: Commands, options: argparse.Namespace) -> None:
    """Each step goes through its own command's parser, so what is printed is exactly what runs."""
    from revive.demo import tour

    steps, folder = tour.steps(options.set), options.out.absolute()
    tour.write_files(folder)
    print("# Wrote the files that you would bring for your own plant")
    for name, purpose in tour.FILES.items():
        print(f"#   {name:<14} {purpose}")
    print(f"$ {change_folder(folder)}")
    with contextlib.chdir(folder):
        for purpose, (command, *arguments) in steps.items():
            print(f"\n# {purpose}\n$ {command_line(['revive', command, *arguments])}", flush=True)
            step = commands.choices[command].parse_args(arguments)
            step.execute(step)
    print(f"\n# Everything is in {folder}")
