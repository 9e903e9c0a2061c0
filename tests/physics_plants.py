"""Small plants with known equations, simulated by SciPy, and tasks that hold those equations."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
import yaml
from scipy.integrate import odeint

import revive

QUICK = {"model.members": 2, "model.history": 16, "selection.horizon": 8}


@dataclass(frozen=True)
class Known:
    """The logs have the columns of `measured` in `x`, and the column `u`. A row lasts a second."""

    body: str
    """What `rates(x, p)` returns."""
    truth: dict
    measured: dict = field(default_factory=lambda: {"y": 0.0})
    """Each column's first value."""
    hidden: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)
    """Of columns, hidden states and parameters, by name. They overrule the defaults."""
    residual: bool = False

    def changed(self, **fields):
        return replace(self, **fields)

    def logs(self, rows=400, seed=0, sensor=0.01, push=None, control=None, episodes=1):
        """`push`, [rows], adds to the first rate. `control` gives the action from the reading and a blind one."""
        rng, names, rates = (
            np.random.default_rng(seed),
            [*self.measured, *self.hidden],
            eval(f"lambda x, p: {self.body}"),
        )

        def slopes(state, _, u, extra):
            x = dict(zip([*names, "u"], torch.tensor([*state, u]), strict=True))
            return [float(rates(x, self.truth)[name]) + extra * (name == names[0]) for name in names]

        blind, found = rng.uniform(-1, 1, rows // 5 + 1).repeat(5), []
        for row in range(rows):
            if row % (rows // episodes) == 0:
                state = np.array([*self.measured.values(), *self.hidden.values()], float)
                state += rng.normal(size=len(state)) * 0.3 * (episodes > 1)
                reading = state[: len(self.measured)] + sensor * rng.normal(size=len(self.measured))
            u = control(reading[0], blind[row]) if control else blind[row]
            state = odeint(slopes, state, [0, 1], (u, 0 if push is None else push[row]), rtol=1e-7, atol=1e-9)[1]
            before, reading = reading, state[: len(self.measured)] + sensor * rng.normal(size=len(self.measured))
            found.append((before, [u], reading))
        arrays = dict(zip(("x", "u", "next_x"), map(np.array, zip(*found, strict=True)), strict=True))
        return arrays | {"index": np.arange(1, episodes + 1) * (rows // episodes)}

    def write(self, folder, graph=None):
        """The task file. Every start is twice the truth."""

        def entries(starts):
            return {name: {"start": start} | self.keys.get(name, {}) for name, start in starts.items()}

        columns = dict.fromkeys(self.measured, "x") | {"u": "u"}
        parameters = entries({name: 2 * value for name, value in self.truth.items()})
        physics = {"rates": "laws.rates", "hidden": entries(self.hidden), "parameters": parameters}
        metadata = {
            "graph": graph or {"next_x": ["x", "u"]},
            "columns": [
                {name: {"dim": dim, "type": "continuous"} | self.keys.get(name, {})} for name, dim in columns.items()
            ],
            "data": {"period": "1s"},
            "physics": {"next_x": physics | {"residual": self.residual}},
        }
        folder.mkdir(exist_ok=True)
        (folder / "laws.py").write_text(
            f"import numpy as np\nimport torch\n\ndef rates(x, p):\n    return {self.body}\n"
        )
        (folder / "task.yaml").write_text(yaml.safe_dump({"metadata": metadata}, sort_keys=False))
        return folder / "task.yaml"

    def train(self, folder, logs=None, graph=None, **settings):
        logs = self.logs() if logs is None else logs
        return revive.train(self.write(folder, graph), logs, folder / "run", overrides=QUICK | settings, device="cpu")


LAG = Known('{"y": (p["gain"] * x["u"] - x["y"]) / p["time"]}', {"gain": 2.0, "time": 5.0})
SPRING = Known(
    '{"y": x["speed"], "speed": (x["u"] - p["stiffness"] * x["y"] - p["damping"] * x["speed"]) / p["mass"]}',
    {"mass": 4.0, "stiffness": 0.8, "damping": 1.2},
    hidden={"speed": 0.0},
    keys={name: {"min": 0} for name in ("mass", "stiffness", "damping")},
)
