"""Trains on each task with one set of settings, and prints the test figures beside those of the baselines.

    python benchmarks/accuracy.py DATA --out FOLDER
    python benchmarks/accuracy.py DATA --out FOLDER --methods revive --tasks tanks --seeds 0 --set model.memory=none

DATA holds TASK/task.yaml, train.npz and test.npz. Results gather in FOLDER, and processes that share it share the work.
The table shows all that the folder holds: the median over seeds, and their range. Everything runs on the CPU.

The method `deepsi` runs on measured tasks with one output, for the CPU time that revive took with the same seed.
baselines/subnet.py says how to install it. `ensemble` and `textbook` run on dmsd, coldroom and cheetah.
"""

import argparse
import json
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import results
from baselines import arx, ensemble, one_step, textbook
from baselines.logs import Log
from scoring.tasks import MEASURED, TASKS, WINDOWED, score, score_windows

import revive
from revive.store.recorder import FolderRecorder

METHODS = ("revive", "arx", "deepsi", "ensemble", "textbook")
SEEDED = ("revive", "deepsi")  # the others take only the first seed
MINUTES = "CPU minutes"


@contextmanager
def copies_after_each_phase(run: Path) -> Iterator[dict[str, Path]]:
    """A run that stops early has the very weights that a longer one has at that point, so one run gives them all."""
    copies, publish = {}, FolderRecorder.publish

    def publish_and_copy(recorder: FolderRecorder, weights: Mapping[str, Any]) -> None:
        publish(recorder, weights)
        phase = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["phase"]
        copies[phase] = Path(shutil.copytree(run, f"{run}-{phase}", dirs_exist_ok=True))

    with patch.object(FolderRecorder, "publish", publish_and_copy):
        yield copies


def revive_trial(data: Path, seed: int, options: argparse.Namespace) -> results.Result:
    run, label = options.out / name_of("revive", data, seed, options), " ".join(["revive", *options.set])
    with copies_after_each_phase(run) as copies:
        minutes = results.train(data / "task.yaml", data / "train.npz", run, seed, options.set)
    rows = {label: score(revive.load(run).rollout, data) | {MINUTES: minutes}}
    for phase, copy in list(copies.items())[:-1] if options.phases else []:
        rows[f"{label}, stopped after {phase}"] = score(revive.load(copy).rollout, data)
    return {"task": data.name, "rows": rows}


def peer_trial(data: Path, seed: int, options: argparse.Namespace) -> results.Result:
    from baselines import subnet  # an optional install

    log, began = Log.read(data), time.process_time()
    model = subnet.fit(log, MEASURED[data.name].warm_up, peer_seconds(data, seed, options), seed)
    minutes = (time.process_time() - began) / 60
    label = f"deepSI, {options.peer_seconds:g} s" if options.peer_seconds else "deepSI"
    rows = {" ".join([label, *options.set]): score(model.rollout, data) | {MINUTES: minutes}}
    return {"task": data.name, "rows": rows, "settings": model.settings}


def peer_seconds(data: Path, seed: int, options: argparse.Namespace) -> float | None:
    minutes = results.training_minutes(options.out / name_of("revive", data, seed, options))
    return options.peer_seconds or (minutes and 60 * minutes)


def baseline_trial(method: str, data: Path, seed: int, options: argparse.Namespace) -> results.Result:
    log, began = Log.read(data), time.process_time()
    if method == "ensemble":
        label, model = method, ensemble.fit(log, seed=seed)
    elif method == "textbook":
        label, model = method, textbook.fit(log, 100, seed=seed)
    elif data.name in MEASURED:
        fitted = arx.fit(log, MEASURED[data.name].warm_up)
        label, model = f"ARX, lags: {fitted.lags}", fitted.rollout
    else:
        label, model = "ARX, lags: 1", one_step.fit(log)
    minutes = (time.process_time() - began) / 60
    figures = score(model, data) if method == "arx" else score_windows(model, data)
    return {"task": data.name, "rows": {label: figures | {MINUTES: minutes}}}


def name_of(method: str, data: Path, seed: int, options: argparse.Namespace) -> str:
    budget = [f"{options.peer_seconds:g}s"] if method == "deepsi" and options.peer_seconds else []
    return results.name_of([data.name, method, str(seed), *budget], options.set if method in SEEDED else [])


def applies(method: str, data: Path) -> bool:
    if method == "deepsi":
        return data.name in MEASURED and Log.read(data).rows["state"].shape[1] == 1
    return method in ("revive", "arx") or data.name in WINDOWED


def run_method(method: str, data: Path, options: argparse.Namespace) -> None:
    trial = {"revive": revive_trial, "deepsi": peer_trial}.get(method, partial(baseline_trial, method))
    for seed in options.seeds if method in SEEDED else options.seeds[:1]:
        name = name_of(method, data, seed, options)
        if method == "deepsi" and not find_spec("deepSI"):
            print(f"{name} is left out: deepSI is not installed. See benchmarks/baselines/subnet.py.", file=sys.stderr)
        elif method == "deepsi" and not peer_seconds(data, seed, options):
            print(f"{name} is left out: it needs the time of revive's run, which has not finished.", file=sys.stderr)
        else:
            results.gather(options.out, name, partial(trial, data, seed, options))


def table(folder: Path) -> str:
    cells: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for result in results.gathered(folder):
        for row, figures in result["rows"].items():
            for measure, figure in figures.items():
                cells[result["task"]][row][measure].append(figure)
    lines = []
    for task, rows in cells.items():
        headings = list(dict.fromkeys(measure for figures in rows.values() for measure in figures))
        lines += [f"| {task} | seeds | {' | '.join(headings)} |", "|---" * (len(headings) + 2) + "|"]
        for row, figures in rows.items():
            summaries = [summary(figures.get(measure, [])) for measure in headings]
            lines.append(f"| {row} | {len(figures[headings[0]])} | {' | '.join(summaries)} |")
        lines.append("")
    return "\n".join(lines)


def summary(figures: list[float]) -> str:
    if len(figures) < 2:
        return f"{figures[0]:.3g}" if figures else "-"
    return f"{np.median(figures):.3g} ({min(figures):.3g} to {max(figures):.3g})"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS, help="give none to print the table only")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="for revive and deepsi")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS[:3], help="textbook needs hours")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of `revive train`")
    parser.add_argument("--phases", action="store_true", help="also score the simulator after each earlier phase")
    parser.add_argument("--peer-seconds", type=float, help="the CPU time for deepsi, in place of revive's")
    options = parser.parse_args(arguments)
    for data in (options.data / task for task in options.tasks):
        for method in METHODS:
            if method in options.methods and applies(method, data):
                run_method(method, data, options)
    print(table(options.out))


if __name__ == "__main__":
    main()
