"""The 90% band on measured plants, and the denoiser against the formulas on a generated one.

    python benchmarks/noise.py DATA --out FOLDER

DATA holds solar/ and building/. Results gather in FOLDER, and processes that share it share the work.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import results
import yaml
from accuracy import MINUTES, table
from scoring.exports import exports_of
from scoring.measures import sliced_distance

import revive

HORIZONS = {"solar": "6h", "building": "24h"}
FORMS = {
    "normal": ["model.mixture=1"],
    "default": [],
    "mixture of 6": ["model.mixture=6"],
    "denoiser": [],
}
_MODES = np.array([[1.0, 0.0, 0.6], [-1.0, 0.9, 0.6], [-1.0, -0.9, -0.6], [0.2, 0.9, -1.0]])
_ROWS, _DRAWS = 10_000, 4000


def step(state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each step gets one of four kicks to all three columns, whose odds depend on the action."""
    kicks = (action * [1.0, 0.0, -1.0, 0.0] + rng.gumbel(size=(len(state), len(_MODES)))).argmax(1)
    return 0.7 * state + action * [0.5, -0.3, 0.2] + 0.3 * (_MODES[kicks] + 0.08 * rng.normal(size=state.shape))


def modes_trial(form: str, seed: int, options: argparse.Namespace) -> results.Result:
    """The distance from the plant's next states to the simulator's, in the plant's stds, at five logged rows."""
    rng, states, task = np.random.default_rng(0), [np.zeros((1, 3))], options.out / f"modes-{form}-{seed}.yaml"
    actions = rng.uniform(-1, 1, (_ROWS // 5, 1)).repeat(5, 0)
    for action in actions:
        states.append(step(states[-1], action[None], rng))
    logs = {"state": np.vstack(states[:-1]), "action": actions, "next_state": np.vstack(states[1:]), "index": [_ROWS]}
    dims = {"a": "state", "b": "state", "c": "state", "u": "action"}
    metadata = {
        "graph": {"next_state": ["state", "action"]},
        "columns": [{name: {"dim": dim, "type": "continuous"}} for name, dim in dims.items()],
        "nodes": {"next_state": {"noise": "denoiser" if form == "denoiser" else "auto"}},
    }
    task.write_text(yaml.safe_dump({"metadata": metadata}))
    run = options.out / results.name_of(["modes", form, str(seed)], options.set)
    minutes, distances = results.train(task, logs, run, seed, [*FORMS[form], *options.set]), []
    for row in range(1000, _ROWS, 2000):
        state, action = (logs[name][[row] * _DRAWS] for name in ("state", "action"))
        made = revive.load(run).rollout({"state": state}, {"action": action[:, None]}, sample=True, seed=row)
        true = step(state, action, rng)
        distances.append([sliced_distance(true, each) for each in (made["next_state"][:, 0], step(state, action, rng))])
    distance, chance = np.mean(distances, 0)
    rows = {" ".join([form, *options.set]): {"distance": distance, MINUTES: minutes}, "the plant": {"distance": chance}}
    return {"task": "modes", "rows": rows}


def band_trial(task: str, seed: int, options: argparse.Namespace) -> results.Result:
    exports, run = (
        exports_of(options.data / task, options.out),
        options.out / results.name_of([task, str(seed)], options.set),
    )
    minutes = results.train(exports.task, exports.train, run, seed, options.set)
    columns = revive.evaluate(run, exports.test, horizon=HORIZONS[task])["free_run"]["columns"]
    over = {name: each for name, each in columns.items() if each["coverage"] is not None}
    rows = {}
    for span, cells in {"over": over, "after": {name: each["by_horizon"][-1] for name, each in over.items()}}.items():
        held = {name: each["coverage"] for name, each in cells.items()}
        figures = {"all columns": float(np.mean(list(held.values())))} | held | {MINUTES: minutes}
        rows[" ".join([f"in the band {span} {HORIZONS[task]}", *options.set])] = figures
    return {"task": task, "rows": rows}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    trials = {name: partial(band_trial, name) for name in HORIZONS} | {
        name: partial(modes_trial, name) for name in FORMS
    }
    parser.add_argument("--tasks", nargs="*", choices=trials, default=trials, help="give none to print the table only")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of `revive train`")
    options = parser.parse_args(arguments)
    for task in options.tasks:
        for seed in options.seeds:
            name = results.name_of([task, str(seed)], options.set)
            results.gather(options.out, name, partial(trials[task], seed, options))
    print(table(options.out))


if __name__ == "__main__":
    main()
