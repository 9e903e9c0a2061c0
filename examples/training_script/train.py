"""Train from arrays, then ask a what-if: where does a draining tank settle if its pump is held at 2 l/s?"""

import sys
from pathlib import Path

import numpy as np

import revive


def make_logs(rows=2000):
    rng, level, logged = np.random.default_rng(0), 1.0, []
    for _ in range(rows):
        flow = np.clip(3 - level + rng.normal(0, 0.7), 0, 4)
        logged.append((level, flow))
        level += 0.1 * (flow - 1.8 * np.sqrt(level)) + rng.normal(0, 0.005)
    tank, pump = np.transpose(logged)
    return {"tank": tank, "pump": pump, "index": [rows]}


def main(out="runs/training_script", config=None):
    run = revive.train(Path(__file__).with_name("task.yaml"), make_logs(), out, config=config)
    held = revive.load(run).rollout(start={"tank": [[1.0]]}, given={"pump": np.full((1, 60, 1), 2.0)})
    level = held["next_tank"][0, -1, 0]
    print(f"The level settles at {level:.2f} m. The true tank settles at {(2 / 1.8) ** 2:.2f} m.")
    return level


if __name__ == "__main__":
    main(*sys.argv[1:])
