"""Trains on measured plants with their equations given, and prints the test error and the constants.

    python benchmarks/known_physics.py DATA --out FOLDER

DATA holds emps/ with physics.yaml, tanks/, and building/demo_data.csv. Results gather in FOLDER, and processes that
share it share the work.
"""

import argparse
from functools import partial
from pathlib import Path

import results
from accuracy import summary
from scoring.exports import exports_of
from scoring.tasks import score

import revive

EQUATIONS = Path(__file__).with_name("physics")
TASKS = ("emps", "tanks", "building", "building_without_gains")


def measure(task: str, data: Path, run: Path, seed: int) -> results.Result:
    path = data / task / "physics.yaml" if task == "emps" else EQUATIONS / f"{task}.yaml"
    if task.startswith("building"):
        building = exports_of(data / "building", run.parent)
        minutes = results.train(path, building.train, run, seed, [])
        figures = revive.evaluate(run, building.test, horizon=24)
        error = figures["free_run"]["columns"]["Ti"]["best"]["rmse"]
    else:
        minutes = results.train(path, data / task / "train.npz", run, seed, [])
        (error,) = score(revive.load(run).rollout, data / task).values()
    constants = {name: each["value"] for name, each in revive.load(run).parameters.items()}
    return {"task": task, "figures": {"test error": error, "CPU minutes": minutes} | constants}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS, help="give none to print the figures only")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args(arguments)
    for task in options.tasks:
        for seed in options.seeds:
            name = f"{task}-{seed}"
            results.gather(options.out, name, partial(measure, task, options.data, options.out / name, seed))
    for task in TASKS:
        runs = [result["figures"] for result in results.gathered(options.out) if result["task"] == task]
        for name in runs[0] if runs else ():
            print(f"{task}, {name}: {summary([figures[name] for figures in runs])}")


if __name__ == "__main__":
    main()
