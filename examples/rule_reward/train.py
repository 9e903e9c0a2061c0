"""A rule for what the logs cannot show: an oven's fan always ran with its burner, so either might be what heats it."""

import sys
from pathlib import Path

import numpy as np

import revive

HERE = Path(__file__).parent


def make_logs(rows=2000):
    rng = np.random.default_rng(0)
    burner, oven = rng.uniform(0, 50, rows), np.full(rows, 150.0)
    for t in range(rows - 1):
        oven[t + 1] = oven[t] + 0.25 * burner[t] - 0.05 * (oven[t] - 20) + rng.normal(0, 2)
    return {"oven": oven, "burner": burner, "fan": 2 * burner, "index": [rows]}


def main(out="runs/rule_reward", config=None):
    # The rule asks the graph a what-if, so it teaches through its gradient, which only `svg` follows.
    # The default rate is for polishing a clone, and this rule must change one.
    overrides = {"adversarial": {"generator": "svg", "rounds": 80, "rate": 0.01, "averaging": 0.8}}
    run = revive.train(HERE / "task.yaml", make_logs(), out, config=config, overrides=overrides, rules=HERE / "rule.py")
    fan_only = revive.load(run).rollout({"oven": [[130.0]]}, {"burner": [[[0.0]]], "fan": [[[100.0]]]})
    change = fan_only["next_oven"].item() - 130
    print(f"With the fan on and the burner off, an oven at 130 °C changes by {change:+.2f} K in a step.")
    return change


if __name__ == "__main__":
    main(*sys.argv[1:])
