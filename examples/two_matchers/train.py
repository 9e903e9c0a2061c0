"""One matcher for the operator and one for the plant, so that neither network covers up for the other's faults."""

import sys
from pathlib import Path

import numpy as np

import revive

MATCHERS = [
    {"sees": ["vessel", "compressor"], "trains": ["compressor"]},
    {"sees": ["vessel", "compressor", "demand", "next_vessel"], "trains": ["next_vessel"]},
]


def make_logs(rows=2000):
    rng = np.random.default_rng(0)
    demand, vessel, compressor = rng.uniform(0.5, 2.5, rows), np.full(rows + 1, 7.0), np.zeros(rows)
    for t in range(rows):
        compressor[t] = vessel[t] < rng.normal(7, 0.3)
        vessel[t + 1] = vessel[t] + 0.1 * (5 * compressor[t] - demand[t]) + rng.normal(0, 0.01)
    return {"vessel": vessel[:-1], "compressor": compressor, "demand": demand, "index": [rows]}


def main(out="runs/two_matchers", config=None):
    logs, overrides = make_logs(), {"adversarial.matcher.groups": MATCHERS}
    run = revive.train(Path(__file__).with_name("task.yaml"), logs, out, config=config, overrides=overrides)
    start, given = {"vessel": logs["vessel"][::100, None]}, {"demand": logs["demand"].reshape(-1, 100, 1)}
    duty = revive.load(run).rollout(start, given, sample=True, seed=0)["compressor"].mean()
    print(f"The compressor runs {duty:.0%} of the simulated time, and {logs['compressor'].mean():.0%} in the logs.")
    return duty


if __name__ == "__main__":
    main(*sys.argv[1:])
