"""Finds policies from the logs alone, and sets each estimated return beside the return on the true plant.

    python benchmarks/policies.py --data DATA --scoring SCRIPTS --out FOLDER
    python benchmarks/policies.py --data DATA --scoring SCRIPTS --runs RUNS/{task}-{seed}

DATA holds TASK/task.yaml, train.npz and reward.py. SCRIPTS holds score.py, which alone knows the true plants and runs
in a process of its own. With --out, simulators are trained there. With --runs, policies are added to existing runs.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import revive

HEADINGS = ["Task", "Seed", "Logged", "Estimated (95% interval)", "True", "Error", "Score", "Outside the logs", "CPU s"]


def measure(task: str, seed: int, options: argparse.Namespace) -> list[str]:
    data = options.data / task
    if options.runs:
        run = Path(options.runs.format(task=task, seed=seed))
    else:
        run = revive.train(
            data / "task.yaml", data / "train.npz", options.out / f"{task}-{seed}", seed=seed, quiet=True
        )
    began = time.process_time()
    policy = revive.optimize(run, data / "reward.py", seed=seed, overrides=options.set, quiet=True)
    seconds, verdict = time.process_time() - began, json.loads((policy / "verdict.json").read_text())
    command = [sys.executable, options.scoring / "score.py", task, run, "--policy"]
    true = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    estimate = verdict["new"]["returns"]
    return [
        task,
        str(seed),
        f"{verdict['logged']['mean']:.1f}",
        f"{estimate['mean']:.1f} ({estimate['low']:.1f} to {estimate['high']:.1f})",
        f"{true['return']:.1f}",
        f"{(estimate['mean'] - true['return']) / abs(true['return']):+.1%}",
        str(true.get("score", "-")),
        f"{verdict['new']['outside_logs']:.0%}",
        f"{seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scoring", type=Path, required=True)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--out", type=Path, help="a folder for new runs")
    where.add_argument("--runs", help="the path of existing runs, in which {task} and {seed} are filled in")
    parser.add_argument("--tasks", nargs="+", default=["dmsd", "coldroom"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of `revive optimize`")
    options = parser.parse_args()
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    for task in options.tasks:
        for seed in options.seeds:
            print(f"| {' | '.join(measure(task, seed, options))} |", flush=True)


if __name__ == "__main__":
    main()
