"""Tries the default settings on plants with dead time, sensor noise, saturation and slow drift.

    python benchmarks/unseen_plants.py --out FOLDER

Each plant is logged under a noisy proportional controller. The figure is the error of a free run of 100 steps under
actions that nobody logged, against the plant's mean response, in standard deviations of that response.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import revive

EPISODES, LOGGED_STEPS, HISTORY, STEPS, LAGS = 40, 200, 50, 100, 8
TASK = """
metadata:
  graph: {action: [state], next_state: [state, action]}
  columns:
    - reading: {dim: state, type: continuous}
    - drive: {dim: action, type: continuous, min: -1, max: 1}
"""

# A plant moves its hidden state, [B, 8], whose first column is what the sensor reads.
Step = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def dead_time(hidden: np.ndarray, drive: np.ndarray, noise: np.ndarray) -> np.ndarray:
    level = 0.9 * hidden[:, 0] + 0.15 * hidden[:, 5] + 0.02 * noise
    return np.column_stack([level, drive, hidden[:, 1:-1]])


def swinging(hidden: np.ndarray, drive: np.ndarray, noise: np.ndarray) -> np.ndarray:
    speed = 0.8 * hidden[:, 1] - 0.05 * hidden[:, 0] + 0.05 * drive + 0.002 * noise
    return np.column_stack([hidden[:, 0] + speed, speed, hidden[:, 2:]])


def saturating(hidden: np.ndarray, drive: np.ndarray, noise: np.ndarray) -> np.ndarray:
    level = np.minimum(0.92 * hidden[:, 0] + 0.12 * np.tanh(3 * drive) + 0.02 * noise, 0.6)
    return np.column_stack([level, hidden[:, 1:]])


def drifting(hidden: np.ndarray, drive: np.ndarray, noise: np.ndarray) -> np.ndarray:
    level = 0.9 * hidden[:, 0] + 0.15 * drive + hidden[:, 1] + 0.02 * noise
    return np.column_stack([level, 0.998 * hidden[:, 1] + 0.002 * np.roll(noise, 1), hidden[:, 2:]])


PLANTS: dict[str, tuple[Step, float]] = {  # with the size of each sensor's noise
    "dead time": (dead_time, 0.0),
    "sensor noise": (swinging, 0.08),
    "saturation": (saturating, 0.0),
    "slow drift": (drifting, 0.0),
}


def record(step: Step, sensor: float, count: int, steps: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Readings, [B, steps + 1], actions, [B, steps], and the last hidden state."""
    hidden, wander = np.zeros((count, 8)), np.zeros(count)
    readings, actions = [sensor * rng.normal(size=count)], []
    for _ in range(steps):
        wander = 0.9 * wander + 0.25 * rng.normal(size=count)
        actions.append(np.clip(wander - 0.5 * readings[-1], -1, 1))
        hidden = step(hidden, actions[-1], rng.normal(size=count))
        readings.append(hidden[:, 0] + sensor * rng.normal(size=count))
    return np.stack(readings, 1), np.stack(actions, 1), hidden


def mean_response(step: Step, hidden: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    repeats, means = 64, []
    hidden = hidden.repeat(repeats, 0)
    for drive in actions.T:
        hidden = step(hidden, drive.repeat(repeats), rng.normal(size=len(hidden)))
        means.append(hidden[:, 0].reshape(-1, repeats).mean(1))
    return np.stack(means, 1)


def lagged_linear(logged: tuple[np.ndarray, np.ndarray], readings: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The baseline: least squares on the last readings and actions, run on from `readings` under `actions`."""

    def terms(readings: np.ndarray, actions: np.ndarray, now: int) -> np.ndarray:
        recent = slice(now + 1 - LAGS, now + 1)
        return np.column_stack([readings[:, recent], actions[:, recent], np.ones(len(readings))])

    rows = np.concatenate([terms(*logged, now) for now in range(LAGS, LOGGED_STEPS)])
    weights = np.linalg.lstsq(rows, logged[0][:, LAGS + 1 :].T.ravel())[0]
    for now in range(HISTORY, HISTORY + STEPS):
        readings = np.column_stack([readings, terms(readings, actions, now) @ weights])
    return readings[:, HISTORY + 1 :]


def measure(name: str, options: argparse.Namespace) -> list[str]:
    (step, sensor), rng = PLANTS[name], np.random.default_rng(0)
    readings, actions, _ = record(step, sensor, EPISODES, LOGGED_STEPS, rng)
    logs = {"state": readings[:, :-1].ravel(), "action": actions.ravel(), "next_state": readings[:, 1:].ravel()}
    logs["index"] = LOGGED_STEPS * np.arange(1, EPISODES + 1)
    began, run = time.process_time(), options.out / name.replace(" ", "-")
    env = revive.load(revive.train(options.out / "task.yaml", logs, run, overrides=options.set, quiet=True))
    minutes = (time.process_time() - began) / 60
    seen, taken, hidden = record(step, sensor, 200, HISTORY, rng)
    tried = rng.uniform(-1, 1, (len(seen), STEPS // 10)).repeat(10, 1)
    start, given = {"state": seen[:, -1:]}, {"action": tried[..., None]}
    history = {"state": seen[:, :-1, None], "action": taken[..., None]}
    guesses = [env.rollout(start, given, history=past)["next_state"][..., 0] for past in (history, None)]
    guesses.append(lagged_linear((readings, actions), seen, np.hstack([taken, tried])))
    true = mean_response(step, hidden, tried, rng)
    return [name, *(f"{np.sqrt(np.mean((guess - true) ** 2)) / true.std():.3f}" for guess in guesses), f"{minutes:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the runs")
    parser.add_argument("--plants", nargs="+", choices=list(PLANTS), default=list(PLANTS))
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings of `revive train`")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    (options.out / "task.yaml").write_text(TASK)
    print(f"| Plant | With history | Without | Linear, {LAGS} lags, with history | CPU minutes |\n{'|---' * 5}|")
    for name in options.plants:
        print(f"| {' | '.join(measure(name, options))} |", flush=True)


if __name__ == "__main__":
    main()
