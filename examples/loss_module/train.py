"""A loss of your own: predict a temperature that a motor's hot spot stays below nine times in ten, not its average."""

import sys
from pathlib import Path

import numpy as np

import revive

HERE = Path(__file__).parent


def make_logs(seed, rows=2000):
    rng = np.random.default_rng(seed)
    load, winding = rng.uniform(5, 30, rows), np.full(rows, 60.0)
    for t in range(rows - 1):
        winding[t + 1] = winding[t] + 0.1 * (25 + 2 * load[t] - winding[t]) + rng.normal(0, 0.1)
    return {"winding": winding, "load": load, "hot_spot": winding + load * rng.normal(0.6, 0.1, rows), "index": [rows]}


def main(out="runs/loss_module", config=None):
    # Matchers would pull the cautious prediction back to the middle of the logs.
    overrides = {"adversarial.rounds": 0}
    run = revive.train(
        HERE / "task.yaml", make_logs(0), out, config=config, overrides=overrides, losses=HERE / "losses.py"
    )
    fresh = make_logs(1)
    predicted = revive.load(run).rollout({"winding": fresh["winding"][:, None]}, {"load": fresh["load"][:, None, None]})
    covered = np.mean(fresh["hot_spot"] <= predicted["hot_spot"][:, 0, 0])
    print(f"{covered:.0%} of fresh hot-spot readings stay below the prediction.")
    return covered


if __name__ == "__main__":
    main(*sys.argv[1:])
