"""The commands that measure a simulator: `evaluate`, `report`, `monitor` and `compare`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from loguru import logger

import revive
from revive.cli.options import Commands, add_command, add_data, arguments
from revive.memory import out_of_memory_explained
from revive.terminal import new_console


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "measure a simulator's errors on logs", _evaluate)
    _add_replay(parser)
    parser.add_argument("--json", action="store_true", help="print every figure as JSON, and nothing else")

    parser = add_command(commands, "report", "write RUN/report.html: how far to trust the simulator", _report)
    _add_replay(parser)
    parser.add_argument("--out", metavar="FILE", help="write the page there instead")

    purpose = (
        "say whether the plant still matches the simulator; exit with 3 if it has changed, 4 if a sensor has failed"
    )
    parser = add_command(commands, "monitor", purpose, _monitor)
    parser.add_argument("run", metavar="RUN", help="the folder that `revive train` wrote")
    add_data(parser, purpose="recent logs")
    shadow = "also play the run's latest (or N-th) policy in the shadow"
    parser.add_argument("--policy", nargs="?", type=int, const=True, default=False, metavar="N", help=shadow)
    parser.add_argument("--guard", metavar="FILE", help="the policy's guard (default: its guard.yaml, if it has one)")
    parser.add_argument("--reward", metavar="FILE.py", help="the reward for the policy's gain (default: its own)")
    parser.add_argument("--out", metavar="DIR", help="the folder for the dated page (default: RUN/monitor)")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON, and nothing else")

    parser = add_command(commands, "compare", "summarise the training curves of runs, grouped over seeds", _compare)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="folders that `revive train` wrote")
    key = "a figure of metrics.jsonl, as NAME or PHASE/NAME; :min or :max says which way is better (default: held_out)"
    parser.add_argument("--key", action="append", default=[], metavar="NAME", help=key)
    parser.add_argument("--json", action="store_true", help="print each summary as a line of JSON, and nothing else")
    parser.add_argument("--follow", action="store_true", help="go on until all runs finish; append to compare.jsonl")
    parser.add_argument("--out", default=".", metavar="DIR", help="the folder for compare.png (default: this one)")
    parser.add_argument("--wandb", metavar="PROJECT", help="also copy the runs' metrics to Weights & Biases")


def _add_replay(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that `revive train` wrote")
    add_data(parser, purpose="logs, preferably ones that training has not seen")
    parser.add_argument("--horizon", metavar="N", help="steps, or a duration such as 6h (default: selection.horizon)")
    parser.add_argument("--windows", type=int, metavar="N", help="about how many free runs (default: by the horizon)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seeds the sampled runs (default: 0)")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="cpu", help="(default: cpu)")


def _evaluate(options: argparse.Namespace) -> None:
    from revive.evaluation.tables import for_terminal

    with redirect_stdout(sys.stderr):  # an expert function may print
        figures = revive.evaluate(**arguments(options, "json"))
    if options.json:
        print(json.dumps(figures, allow_nan=False))
    else:
        new_console().print(for_terminal(figures))


def _report(options: argparse.Namespace) -> None:
    from revive.pipelines.evaluate import FEWER_WINDOWS
    from revive.pipelines.report import report

    with out_of_memory_explained(FEWER_WINDOWS):
        path, headline = report(**arguments(options))
    print(*headline, f"The evidence is in {path}", sep="\n")


def _monitor(options: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr):  # the user's code may print
        figures = revive.monitor(**arguments(options, "json"))
    if options.json:
        print(json.dumps(figures, allow_nan=False))
    else:
        for warning in figures["warnings"]:
            logger.warning(warning)
        shadow = figures["shadow"]
        advice = [*shadow["sentences"], f"Its advice at each row is in {shadow['advice']}"] if shadow else []
        print(*figures["sentences"], *advice, f"The evidence is in {figures['page']}", sep="\n")
    return int(figures["exit_code"])


def _compare(options: argparse.Namespace) -> None:
    from revive.evaluation.comparison.display import for_terminal
    from revive.pipelines.compare import compare

    out, console = Path(options.out), new_console()
    for summary in compare(options.runs, options.key, out, options.follow, options.wandb):
        if options.json:
            print(json.dumps(summary), flush=True)
        else:
            if options.follow:
                console.clear()
            console.print(for_terminal(summary))
    print(f"Plot: {out / 'compare.png'}", file=sys.stderr)
