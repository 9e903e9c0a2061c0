"""Fits the equations of generated logs, and counts how often a constant's 95% interval holds the truth.

    python benchmarks/intervals.py --out FOLDER

The fit was designed on the logs numbered below 1000, which `--first 0` gives. Results gather in FOLDER, and processes
that share it share the work.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import results
import yaml
from physics import laws
from physics.known_plants import NOISES, PLANTS, Experiment

import revive
from revive.pipelines.overview import describe
from revive.store import RunFolder

HEADINGS = ["Logs", "Intervals", "Hold the truth", "Median error", "Worst error", "Median half-width", "CPU minutes"]


def measure(experiment: Experiment, run: Path, overrides: list[str]) -> results.Result:
    task = Path(f"{run}.yaml")
    task.write_text(yaml.safe_dump(experiment.task(), sort_keys=False))
    shutil.copy(laws.__file__, run.parent)
    minutes = results.train(task, experiment.logs(), run, 0, overrides)
    found = revive.load(run).parameters
    return {
        "groups": ["all", "feedback" if experiment.feedback else "open loop", experiment.name, experiment.noise],
        "ratios": {
            name: [found[name][key] / true for key in ("low", "value", "high")]
            for name, true in experiment.truth.items()
        },
        "model": describe(RunFolder(run).load(), "next_state"),
        "warned": "miss something" in (run / "train.log").read_text(encoding="utf-8"),
        "minutes": minutes,
    }


def table(gathered: list[results.Result]) -> str:
    lines = [f"| {' | '.join(HEADINGS)} |", "|---" * len(HEADINGS) + "|"]
    for group in ("all", "open loop", "feedback", *PLANTS, *NOISES):
        if runs := [result for result in gathered if group in result["groups"]]:
            low, value, high = np.array([ratios for run in runs for ratios in run["ratios"].values()]).T
            error, held = np.abs(value - 1), np.mean((low <= 1) & (high >= 1))
            shares = [f"{share:.1%}" for share in (held, np.median(error), error.max(), np.median(high - low) / 2)]
            minutes = np.median([run["minutes"] for run in runs])
            lines.append(f"| {group}: {len(runs)} | {len(value)} | {' | '.join(shares)} | {minutes:.1f} |")
    warned = sum(result["warned"] for result in gathered)
    return "\n".join([*lines, f"\nRuns that were told, wrongly, that their equations miss something: {warned}."])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--first", type=int, default=1000, help="the number of the first log")
    parser.add_argument("--logs", type=int, default=40, help="give 0 to print the table only")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of `revive train`")
    options = parser.parse_args(arguments)
    for number in range(options.first, options.first + options.logs):
        name = results.name_of(["log", str(number)], options.set)
        results.gather(options.out, name, partial(measure, Experiment(number), options.out / name, options.set))
    print(table(results.gathered(options.out)))


if __name__ == "__main__":
    main()
