"""Runs the adversarial phase with several settings, each from the same simulator, and scores its closed-loop runs.

    python benchmarks/adversarial.py DATA --out FOLDER
    python benchmarks/adversarial.py DATA --out FOLDER --tasks office --variants default "adversarial.lr=1e-3"

A variant is a name from VARIANTS, or settings with spaces between them. The figures are of the training logs, as the
test logs have other controllers or seasons. Results gather in FOLDER, and processes that share it share the work.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import results
import torch
from accuracy import MINUTES, table
from baselines.logs import Log
from filelock import FileLock
from scoring import measures
from scoring.episodes import episode_realism
from scoring.exports import exports_of
from scoring.tasks import simulate_with

from revive.learn.learner import Learner
from revive.model import stored_tensors
from revive.pipelines.train import read_job
from revive.serve.simulator import Environment
from revive.store import RunFolder
from revive.task import Settings, read_settings, read_task
from revive.training import Checkpoint, Recorder

TASKS = ("rocket", "hopper", "cheetah", "office")
_UNPENALISED = "adversarial.matcher.r1_penalty=0"
VARIANTS = {
    "none": "adversarial.rounds=0",
    "default": "",
    "gate": f"adversarial.gate.window=10 {_UNPENALISED}",
    "retries": f"adversarial.matcher.tries=4 {_UNPENALISED}",
    "old matchers": "adversarial.matcher.history=4 adversarial.matcher.history_every=25",
    "recurrent matcher": "adversarial.matcher.backbone=gru adversarial.matcher.depth=1 adversarial.matcher.width=64",
    "ppo": "adversarial.generator=ppo",
    "svg": "adversarial.generator=svg",
    "free means": "adversarial.plant=all",
}


class Lines(Recorder):
    def __init__(self) -> None:
        self.lines: list[dict] = []

    def log(self, line: dict) -> None:
        self.lines.append(line)


def figures(environment: Environment, log: Log) -> dict[str, float]:
    simulate = simulate_with(environment.rollout)
    found = {each.__name__: each(simulate, log) for each in (measures.realism, measures.energy, measures.replay)}
    return found | ({"episode realism": episode_realism(environment.rollout, log)} if "done" in log.rows else {})


def trial(data: Path, seed: int, variant: str, options: argparse.Namespace) -> results.Result:
    exports, run = exports_of(data, options.out), options.out / results.name_of([data.name, str(seed)], options.set)
    with FileLock(f"{run}.lock"):
        results.train(exports.task, exports.train, run, seed, [*options.set, VARIANTS["none"]])
    settings = read_settings(Settings(), None, [*options.set, *VARIANTS.get(variant, variant).split()])
    job, before = (
        read_job(read_task(exports.task), exports.train, None, settings, seed, None, None),
        RunFolder(run).load(),
    )
    learner, recorder, began = Learner(job, torch.device("cpu"), before.structure), Lines(), time.process_time()
    phase = "adversarial" if settings.adversarial.rounds else None
    learner.learn(recorder, Checkpoint(phase, 0, 0.0, stored_tensors(before)))
    cost = {"rounds": len(recorder.lines[1:]), MINUTES: (time.process_time() - began) / 60}
    row = figures(Environment(learner.simulator), exports.log("train")) | cost
    return {"task": data.name, "rows": {" ".join([variant, *options.set]): row}, "metrics": recorder.lines}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="*", default=TASKS, help="give none to print the table only")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS))
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of all phases")
    options = parser.parse_args(arguments)
    for task in options.tasks:
        for seed in options.seeds:
            for variant in options.variants:
                name = results.name_of([task, str(seed)], [variant, *options.set])
                results.gather(options.out, name, partial(trial, options.data / task, seed, variant, options))
    print(table(options.out))


if __name__ == "__main__":
    main()
