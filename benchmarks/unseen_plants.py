"""Trains on generated plants of twelve kinds, and sets the error under new actions beside that of plain ARX.

    python benchmarks/unseen_plants.py --out FOLDER
    python benchmarks/unseen_plants.py --out FOLDER --plants stiff delayed --set adversarial.rounds=0
    python benchmarks/unseen_plants.py --out FOLDER --half held_back

The learner is designed on the `development` half. The `held_back` half is for the final report alone.

The error is that of free runs from a history, under actions that nobody logged, against the plant's mean response, in
standard deviations of that response. Stable plants also get a run of 10,000 steps, which must not blow up. Results
gather in FOLDER, and processes that share it share the work. The table shows all that the folder holds.
"""

import argparse
from functools import partial
from importlib import import_module
from pathlib import Path

import results
import torch
from baselines import arx
from baselines.logs import Arrays, Log
from generated.experiment import logs, task_text
from generated.plant import Plant
from generated.scores import score

import revive
from revive.pipelines.overview import describe
from revive.store import RunFolder

HALVES = ("development", "held_back")
HEADINGS = ["Plant", "Rows", "Loop", "Seed", "Error", "ARX (lags)", "Ratio", "Blows up", "Model", "CPU minutes"]
ALLOWED_RATIO = 1.05


def plants(half: str = "development") -> dict[str, Plant]:
    return import_module(f"generated.{half}").PLANTS


def fit_arx(plant: Plant, logged: Arrays) -> arx.ARX:
    return arx.fit(Log.of(logged), horizon=plant.horizon if plant.stability == "unstable" else None)


def measure(name: str, run: Path, options: argparse.Namespace) -> results.Result:
    plant, task = plants(options.half)[name], Path(f"{run}.yaml")
    logged = logs(plant)
    task.write_text(task_text(plant))
    minutes = results.train(task, logged, run, options.seed, options.set)
    baseline = fit_arx(plant, logged)
    return score(revive.load(run).rollout, plant, logged) | {
        "group": " ".join([options.half, *options.set]),
        "plant": name,
        "rows": len(logged["state"]),
        "loop": "closed" if plant.controller else "open",
        "seed": options.seed,
        "arx": score(baseline.rollout, plant, logged, long_run=False)["error"],
        "lags": baseline.lags,
        "model": describe(RunFolder(run).load(torch.device("cpu")), "next_state"),
        "minutes": minutes,
    }


def row(result: results.Result) -> str:
    cells = [
        result["plant"],
        f"{result['rows']:,}",
        result["loop"],
        str(result["seed"]),
        f"{result['error']:.3g}",
        f"{result['arx']:.3g} ({result['lags']})",
        f"{result['error'] / result['arx']:.2f}",
        {True: "yes", False: "no", None: "-"}[result["blows_up"]],
        result["model"],
        f"{result['minutes']:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def table(gathered: list[results.Result]) -> str:
    lines = []
    for group in sorted({result["group"] for result in gathered}):
        runs = [result for result in gathered if result["group"] == group]
        worse = sum(run["error"] > ALLOWED_RATIO * run["arx"] for run in runs)
        blown = sum(bool(run["blows_up"]) for run in runs)
        lines += [f"{group}\n", f"| {' | '.join(HEADINGS)} |", "|---" * len(HEADINGS) + "|", *map(row, runs)]
        lines.append(f"\nRuns: {len(runs)}. Over {ALLOWED_RATIO} times ARX's error: {worse}. Blown up: {blown}.\n")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--half", choices=HALVES, default=HALVES[0])
    kinds = list(plants())
    parser.add_argument("--plants", nargs="*", choices=kinds, default=kinds, help="give none to print the table only")
    parser.add_argument("--seed", type=int, default=0, help="of the training; the logs stay the same")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of `revive train`")
    options = parser.parse_args(arguments)
    for plant in options.plants:
        name = results.name_of([options.half, plant, str(options.seed)], options.set)
        results.gather(options.out, name, partial(measure, plant, options.out / name, options))
    print(table(results.gathered(options.out)))


if __name__ == "__main__":
    main()
