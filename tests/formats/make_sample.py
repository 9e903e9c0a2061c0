"""Stores a tiny run and policy of the present release, finished and stopped in each phase, for later releases to open.

.venv/bin/python tests/formats/make_sample.py
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import yaml

import revive
from revive.run.recorder import FolderRecorder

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
    "model.members": 2,
    "transition.width": 8,
    "policy": {"width": 8, "depth": 1},
    "cloning": {"steps": 60, "batch": 64, "rate": 0.02, "judge_every": 20, "judge_rows": 128},
    "free_run": {"steps": 4, "batch": 4, "horizon": 4, "judge_every": 2, "judge_windows": 4, "feedback": "no"},
    "adversarial": {"rounds": 4, "warm_up": 1, "batch": 4, "horizon": 4, "matcher.width": 8, "value.width": 8},
    "selection": {"horizon": 8, "quick_windows": 4, "full_windows": 4},
    "run.checkpoints": 2,
}
POLICY_SETTINGS = {
    "policy.width": 8,
    "imitation.steps": 10,
    "ppo": {"steps": 4, "batch": 8, "horizon": 4, "judgements": 2, "critic.width": 8},
    "verdict": {"horizon": 4, "rollouts": 8},
    "run.checkpoints": 2,
}
_UNNEEDED = shutil.ignore_patterns("tensorboard", "*.log", "*.png", "__pycache__", ".revive-lock")


def learn(inputs, run, config=None):
    revive.train(inputs / "task.yaml", inputs / "logs.npz", run, config=config, device="cpu", resume=True, quiet=True)


def search(inputs, run, config=None):
    revive.optimize(run, inputs / "reward.py", nodes=["level"], config=config, device="cpu", resume=True, quiet=True)


def outputs(run, arguments):
    found = revive.load(run).rollout(**arguments["rollout"])
    return found | {"policy": revive.load_policy(run).infer(arguments["policy"])}


def write_inputs(folder):
    """Returns the arguments of `outputs`."""
    rng, rows = np.random.default_rng(0), 200
    logs = {"mode": rng.choice([0, 2, 7], rows), "level": rng.integers(4, size=rows), "weather": rng.normal(size=rows)}
    x = np.zeros((rows, 2))
    for t in range(rows - 1):
        push = np.sin(logs["mode"][t] + logs["weather"][t]), logs["level"][t] - 1
        x[t + 1] = np.clip(0.8 * x[t] + push + 0.05 * rng.normal(size=2), [-np.inf, 0], 10)
    logs = {name: array.reshape(rows, -1) for name, array in (logs | {"x": x}).items()}
    folder.mkdir(parents=True)
    np.savez(folder / "logs.npz", **logs, index=[rows])
    (folder / "task.yaml").write_text(yaml.safe_dump(yaml.safe_load(TASK)))
    (folder / "tariff.py").write_text('def cost(data):\n    return 2 * data["level"]\n')
    (folder / "reward.py").write_text('def get_reward(data):\n    return data["next_x"][:, 1:] - data["cost"]\n')
    rollout = {
        "start": {"x": x[[10]].tolist()},
        "given": {"weather": logs["weather"][None, 10:16].tolist()},
        "history": {name: array[None, 5:10].tolist() for name, array in logs.items()},
    }
    return {"rollout": rollout, "policy": {name: logs[name][:8].tolist() for name in ("x", "weather")}}


def make_sample(folder):
    arguments, checkpoint, phases = write_inputs(folder / "inputs"), FolderRecorder.checkpoint, []
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"

        def keep_one_in_each_phase(recorder, state):
            checkpoint(recorder, state)
            if state.step and (recorder, state.phase) not in phases:
                phases.append((recorder, state.phase))
                shutil.copytree(run, folder / "stopped" / str(len(phases)), ignore=_UNNEEDED)

        with patch.object(FolderRecorder, "checkpoint", keep_one_in_each_phase):
            learn(folder / "inputs", run, SETTINGS)
            search(folder / "inputs", run, POLICY_SETTINGS)
        shutil.copytree(run, folder / "run", ignore=_UNNEEDED)
    found = {name: array.tolist() for name, array in outputs(folder / "run", arguments).items()}
    (folder / "expected.json").write_text(json.dumps({"arguments": arguments, "outputs": found}))
    return folder


if __name__ == "__main__":
    target = SAMPLES / revive.__version__
    if target.exists():
        sys.exit(f"{target} exists. A released sample is never replaced; delete it only if it was not released.")
    print(make_sample(target))
