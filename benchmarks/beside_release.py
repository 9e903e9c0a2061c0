"""Times this checkout beside an earlier release, one after the other, on an otherwise idle machine.

    git worktree add ../release COMMIT
    python benchmarks/beside_release.py DATA ../release --out FOLDER

Each measurement has a process of its own, with all cores. Imports are not timed. Results gather in FOLDER.
`rollout` needs the runs of `train`. `workers` compares two workers with one process of this checkout, and starts Ray.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import results
from generated.cascade import write_cascade
from scoring.tasks import score

import revive

CHECKOUT = Path(__file__).resolve().parent.parent
TASKS = ("coldroom", "tanks", "exchanger", "hopper")
PARTS = ("train", "rollout", "set-up", "workers")
STEPS = 10_000


def train(data: str, run: str, overrides: list[str] | None = None, workers: int | None = None) -> float:
    shutil.rmtree(run, ignore_errors=True)
    options = {"overrides": overrides or [], "workers": workers, "device": "cpu", "quiet": True}
    learn, began = revive.train, time.perf_counter()
    learn(Path(data, "task.yaml"), Path(data, "train.npz"), run, **options)
    return time.perf_counter() - began


def rollout(data: str, run: str) -> float:
    """The median of three, under the logged inputs."""
    logs, simulator, seconds = np.load(Path(data, "train.npz")), revive.load(run), []
    inputs = [name for name in ("action", "external") if name in logs and logs[name].shape[1]]
    given = {name: np.resize(logs[name], (1, STEPS, logs[name].shape[1])) for name in inputs}
    start = {"state": logs["state"][:1]}
    for _ in range(3):
        began = time.perf_counter()
        simulator.rollout(start, given)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds))


def set_up(data: str, run: str) -> float:
    """Of a default training, up to its first line of metrics. The training is left to die with the process."""
    shutil.rmtree(run, ignore_errors=True)
    revive.train  # noqa: B018  it is imported on first use
    training, metrics = threading.Thread(target=train, args=(data, run), daemon=True), Path(run, "metrics.jsonl")
    began = time.perf_counter()
    training.start()
    while not (metrics.exists() and metrics.stat().st_size):
        if not training.is_alive():
            sys.exit("The training ended before its first step.")
        time.sleep(0.05)
    return time.perf_counter() - began


def timed(checkout: Path, measure: str, *arguments: object) -> float:
    call = json.dumps([measure, *arguments], default=str)
    variables = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, __file__, "--measure", call]
    return float(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


def of_training(data: Path, options: argparse.Namespace) -> results.Result:
    runs = [options.out / f"{data.name}-{side}" for side in ("release", "now")]
    seconds = [timed(each, "train", data, run) for each, run in zip((options.release, CHECKOUT), runs, strict=True)]
    scores = [score(revive.load(run).rollout, data) for run in runs]
    note = "; ".join(f"{name} {scores[0][name]:.3g} and {scores[1][name]:.3g}" for name in scores[0])
    return {"part": "train", "case": data.name, "seconds": seconds, "note": note}


def of_rollouts(data: Path, options: argparse.Namespace) -> results.Result:
    earlier, own = (options.out / f"{data.name}-{side}" for side in ("release", "now"))
    seconds = [timed(options.release, "rollout", data, earlier), timed(CHECKOUT, "rollout", data, own)]
    note = f"the release's own run, loaded now: {timed(CHECKOUT, 'rollout', data, earlier):.3g} s"
    return {"part": "rollout", "case": data.name, "seconds": seconds, "note": note}


def of_set_up(nodes: int, sensor_noise: float, options: argparse.Namespace) -> results.Result:
    write_cascade(data := options.out / "cascade", nodes, sensor_noise)
    seconds = [timed(each, "set_up", data, options.out / "cascade-run") for each in (options.release, CHECKOUT)]
    return {"part": "set-up", "case": f"{nodes} nodes" + ", noisy sensors" * bool(sensor_noise), "seconds": seconds}


def of_workers(data: Path, options: argparse.Namespace) -> results.Result:
    seconds = [timed(CHECKOUT, "train", data, options.out / "workers", options.set, count) for count in (None, 2)]
    return {"part": "workers", "case": " ".join([data.name, *options.set]), "seconds": seconds}


def table(folder: Path) -> str:
    lines = ["| Part | Case | Seconds before | Seconds now | Times as fast | |", "|---" * 6 + "|"]
    for part in PARTS:
        rows = [each for each in results.gathered(folder) if each["part"] == part]
        if part in ("train", "rollout") and len(rows) > 1:
            rows.append({"case": "all", "seconds": np.sum([each["seconds"] for each in rows], 0)})
        for row in rows:
            before, now = row["seconds"]
            lines.append(
                f"| {part} | {row['case']} | {before:.3g} | {now:.3g} | {before / now:.2f} | {row.get('note', '')} |"
            )
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("release", type=Path, help="a checkout of the release")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--parts", nargs="*", choices=PARTS, default=PARTS[:3], help="give none to print the table only"
    )
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--nodes", nargs="+", type=int, default=[25, 50, 100])
    parser.add_argument("--sensor-noise", type=float, default=0.0, help="in the graphs of `set-up`")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of `workers`")
    options = parser.parse_args(arguments)
    by_task = {"train": of_training, "rollout": of_rollouts, "workers": of_workers}
    for part in (each for each in PARTS if each in options.parts):
        if part == "set-up":
            noise = options.sensor_noise
            cases = {f"{nodes:04}-{noise}": partial(of_set_up, nodes, noise) for nodes in options.nodes}
        else:
            cases = {task: partial(by_task[part], options.data / task) for task in options.tasks}
        for name, measure in cases.items():
            results.gather(options.out, f"{part}-{name}", partial(measure, options))
    print(table(options.out))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        name, *given = json.loads(sys.argv[2])
        print({"train": train, "rollout": rollout, "set_up": set_up}[name](*given), flush=True)
        os._exit(0) if name == "set_up" else sys.exit()
    main()
