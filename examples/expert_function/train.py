"""A grey box: Newton's law is given, and a hidden node learns the drag on a cart, which no sensor measures."""

import sys
from pathlib import Path

import numpy as np

import revive


def true_drag(speed):
    return 4 * speed + 1.5 * speed * np.abs(speed)


def make_logs(rows=2000):
    rng = np.random.default_rng(0)
    motor, cart = rng.uniform(-40, 40, rows // 20).repeat(20), np.zeros(rows)
    for t in range(rows - 1):
        cart[t + 1] = cart[t] + 0.2 * (motor[t] - true_drag(cart[t])) / 10 + rng.normal(0, 0.005)
    return {"cart": cart, "motor": motor, "index": [rows]}


def main(out="runs/expert_function", config=None):
    run = revive.train(Path(__file__).with_name("task.yaml"), make_logs(), out, config=config)
    speeds = np.linspace(-3, 3, 7)
    drag = revive.load(run).rollout({"cart": speeds[:, None]}, {"motor": np.zeros((7, 1, 1))})["drag"][:, 0, 0]
    for speed, learned in zip(speeds, drag, strict=True):
        print(f"Learned drag at {speed:+.0f} m/s: {learned:+5.1f} N; the true one is {true_drag(speed):+5.1f} N.")
    return np.abs(drag - true_drag(speeds)).mean()


if __name__ == "__main__":
    main(*sys.argv[1:])
