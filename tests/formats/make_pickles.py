"""Stores a tiny env.pkl, policy.pkl and graph.pkl of the present release, which every later release must open.

PYTHONPATH=tests .venv/bin/python tests/formats/make_pickles.py
"""

import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from compat.projects import BOTH, Project, columns, record

import revive

PICKLES = Path(__file__).parent / "pickles"
STEPS = [{"x": [0.5, -0.5], "ts_x": [0.0, 1.0, 0.5, -0.5], "w": [0.25]}, {"w": [-1.0]}]


def make_pickles(folder):
    arrays = record()
    arrays["u"] = np.concatenate([arrays["u"], 2 * (arrays["x"][:, :1] > 0)], 1)
    metadata = {
        "graph": {"u": ["ts_x"], "bill": ["u"], "next_x": ["x", "u", "w"]},
        "columns": columns(x=2, w=1, bill=1, u=[{"min": -1, "max": 1}, {"type": "category", "values": [0, 2]}]),
        "expert_functions": {"bill": {"node_function": "tariff.bill"}},
        "nodes": {"x": {"ts": 2}},
    }
    with tempfile.TemporaryDirectory() as name:
        project = Project(Path(name), metadata, arrays, tariff="def bill(data):\n    return 2 * data['u'][:, :1]\n")
        project.train(f"{BOTH} --venv_algo bc --bc_epoch 10 --policy_bc_epoch 5")
        folder.mkdir(parents=True)
        for file in ("env.pkl", "policy.pkl", "graph.pkl"):
            shutil.copy(project.logs / file, folder)
    (folder / "expected.json").write_text(json.dumps({"steps": STEPS, "outputs": outputs(folder, STEPS)}))
    return folder


def outputs(folder, steps):
    env, policy, graph = (pickle.loads((folder / f"{name}.pkl").read_bytes()) for name in ("env", "policy", "graph"))
    last = env.infer_k_steps(steps)[-1]
    return {name: last[name].tolist() for name in graph} | {"policy": policy.infer(steps[0]).tolist()}


if __name__ == "__main__":
    target = PICKLES / revive.__version__
    if target.exists():
        sys.exit(f"{target} exists. A released sample is never replaced; delete it only if it was not released.")
    print(make_pickles(target))
