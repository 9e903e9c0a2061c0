"""Stores a tiny run of the present release with its outputs, which every later release must reproduce.

.venv/bin/python tests/formats/make_sample.py
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

import revive

SAMPLES = Path(__file__).parent / "samples"
TASK = """
metadata:
  graph:
    mode: [x]
    level: [x, weather]
    cost: [level]
    next_x: [x, mode, level, weather]
  columns:
    - x0: {dim: x, type: continuous}
    - x1: {dim: x, type: continuous, min: 0, max: 10}
    - mode: {dim: mode, type: category, values: [0, 2, 7]}
    - level: {dim: level, type: discrete, min: 0, max: 3, num: 4}
    - weather: {dim: weather, type: continuous}
    - cost: {dim: cost, type: continuous}
  expert_functions:
    cost: {node_function: tariff.cost}
  nodes:
    next_x: {memory: {lags: 2, latent: 2}}
    level: {backbone: gru}
"""
SETTINGS = {
    "transition.width": 8,
    "policy.width": 8,
    "cloning": {"steps": 60, "batch": 64, "rate": 0.02, "judge_every": 20, "judge_rows": 128},
    "free_run.steps": 0,
    "adversarial.rounds": 0,
}


def make_sample(folder):
    rng, rows = np.random.default_rng(0), 400
    logs = {"mode": rng.choice([0, 2, 7], rows), "level": rng.integers(4, size=rows), "weather": rng.normal(size=rows)}
    x = np.zeros((rows, 2))
    for t in range(rows - 1):
        push = np.sin(logs["mode"][t] + logs["weather"][t]), logs["level"][t] - 1
        x[t + 1] = np.clip(0.8 * x[t] + push + 0.05 * rng.normal(size=2), [-np.inf, 0], 10)
    logs = {name: array.reshape(rows, -1) for name, array in (logs | {"x": x}).items()}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "task.yaml").write_text(yaml.safe_dump(yaml.safe_load(TASK)))
        (scratch / "tariff.py").write_text('def cost(data):\n    return 2 * data["level"]\n')
        data = logs | {"index": np.array([rows])}
        run = revive.train(scratch / "task.yaml", data, scratch / "run", config=SETTINGS, device="cpu", quiet=True)
        kept = {"run.json", "weights.safetensors", "sample.safetensors", "code", "tariff.py"}
        shutil.copytree(run, folder, ignore=lambda _, names: set(names) - kept)
    arguments = {
        "start": {"x": x[[10]].tolist()},
        "given": {"weather": logs["weather"][None, 10:16].tolist()},
        "history": {name: array[None, 5:10].tolist() for name, array in logs.items()},
    }
    outputs = {name: array.tolist() for name, array in revive.load(folder).rollout(**arguments).items()}
    (folder / "expected.json").write_text(json.dumps({"arguments": arguments, "outputs": outputs}))
    return folder


if __name__ == "__main__":
    target = SAMPLES / revive.__version__
    if target.exists():
        sys.exit(f"{target} exists. A released sample is never replaced; delete it only if it was not released.")
    print(make_sample(target))
