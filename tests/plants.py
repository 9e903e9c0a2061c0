"""Small known plants, one for each kind of graph, and the means to learn them without a run folder."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from revive.learn.job import Job
from revive.learn.learner import Learner
from revive.model.nodes.state_space import StateSpaceStructure
from revive.task.parsing.task_file import parse_task
from revive.task.settings.learning import Settings
from revive.task.settings.sources import read_settings
from revive.task.user_code import UserCode

NUMBER = {"type": "continuous"}
FLAG = {"type": "category", "values": [0, 1]}
NOISE = 0.05
BACKBONES = ("mlp", "res", "transformer", "ft_transformer", "gru", "lstm")
SMALL = {"width": 8, "depth": 1}
TINY = {
    "model": {"members": 2, "candidates": "network", "memory": "none", "history": 3, "mixture": 1},
    "transition": SMALL,
    "policy": SMALL,
    "denoiser": SMALL,
    "cloning": {"steps": 3, "batch": 16, "window": 4, "validate_every": 2, "validation_rows": 32, "ema_decay": 0},
    "free_run": {"steps": 0, "batch": 4, "horizon": 4, "feedback": "no", "validation_windows": 4},
    "adversarial": {
        "rounds": 2,
        "warm_up": 0,
        "batch": 4,
        "horizon": 3,
        "generator": "ppo",
        "matcher": SMALL,
        "value": SMALL,
    },
    "selection": {"horizon": 3, "quick_every": 2, "quick_windows": 4, "full_every": 4, "full_windows": 6},
    "run": {"checkpoints": 1},
}


def record(lengths=(24,) * 8, seed=0):
    """next_x = 0.8 x + 0.5 u + 0.2 e + noise, under the noisy controller u = -0.3 x. `y` is a lagging copy of x."""
    rng, rows = np.random.default_rng(seed), []
    for length in lengths:
        x, y = rng.normal(size=2)
        for _ in range(length):
            e, u = rng.normal(), -0.3 * x + 0.5 * rng.normal()
            after = 0.8 * x + 0.5 * u + 0.2 * e + NOISE * rng.normal()
            rows.append((x, y, e, u, after, 0.5 * (y + after)))
            x, y = rows[-1][-2:]
    names = ("x", "y", "e", "u", "next_x", "next_y")
    return dict(zip(names, np.array(rows).T[..., None], strict=True)) | {"index": np.cumsum(lengths)}


@dataclass(frozen=True)
class Plant:
    graph: dict = field(default_factory=lambda: {"u": ["x"], "next_x": ["x", "u", "e"]})
    arrays: dict = field(default_factory=record)
    columns: dict = field(default_factory=dict)
    """Column entries, for the variables that are not one plain number."""
    sections: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    """Python source by stem. `losses` and `rules` take those roles."""
    state_spaces: dict = field(default_factory=dict)
    """The nodes that get a latent state whatever a contest would choose, each with some fields of its structure."""
    noises: dict = field(default_factory=dict)
    """In the same way, some fields of a node's form of noise."""

    def with_nodes(self, **nodes):
        return replace(self, sections=self.sections | {"nodes": self.sections.get("nodes", {}) | nodes})

    def with_arrays(self, **arrays):
        return replace(self, arrays={k: v for k, v in (self.arrays | arrays).items() if v is not None})

    def with_files(self, **files):
        return replace(self, files=self.files | files)

    def job(self, settings=None, seed=0):
        names = {name.removeprefix("next_").removeprefix("ts_") for node in self.graph for name in self.graph[node]}
        names |= {name for name in self.graph if not name.startswith("next_")}
        columns = {name: [NUMBER] for name in sorted(names) if not name.startswith("delta_")} | self.columns
        listed = [{f"{name}{at}": {"dim": name, **keys}} for name in columns for at, keys in enumerate(columns[name])]
        with tempfile.TemporaryDirectory() as folder:
            paths = {stem: Path(folder, f"{stem}.py") for stem in self.files}
            for stem, path in paths.items():
                path.write_text("import copy\nimport numpy as np\nimport torch\n" + self.files[stem])
            metadata = {"graph": self.graph, "columns": listed, **self.sections}
            task = parse_task({"metadata": metadata}, Path(folder, "task.yaml"))
            code = UserCode(task, paths.get("losses"), paths.get("rules"))
        arrays = {name: array for name, array in self.arrays.items() if name in (*task.columns, "index", "done")}
        return Job.read(task, arrays, None, read_settings(Settings(), TINY, settings or {}), seed, code)

    def learner(self, settings=None, seed=0, device="cpu", workers=None):
        """At its least-squares start. `settings` has dotted names, and changes `TINY`."""
        job = self.job(settings, seed)
        learner = Learner(
            job, torch.device(device), self._structure(job) if self.state_spaces or self.noises else None, workers
        )
        learner.prepare()
        return learner

    def _structure(self, job):
        chosen = Learner(job, torch.device("cpu")).simulator.structure
        nodes, usual = dict(chosen.nodes), {"units": 0, "criterion": "prediction", "stable": True, "horizon": 8}
        for name, fields in self.state_spaces.items():
            shared = {"kind": "state_space", "shape": nodes[name].shape, "noise": nodes[name].noise}
            shared |= {"doubts_inputs": True}
            nodes[name] = StateSpaceStructure(**shared | usual | fields)
        for name, fields in self.noises.items():
            nodes[name] = nodes[name].model_copy(update={"noise": nodes[name].noise.model_copy(update=fields)})
        return chosen.model_copy(update={"nodes": nodes})


class Notes:
    """A recorder that keeps a run's output in memory."""

    def __init__(self):
        self.lines, self.warnings, self.told = [], [], []

    def log(self, line):
        self.lines.append(line | {"seconds": None})

    def warn(self, message):
        self.warnings.append(message)

    def figures(self, name, phase="adversarial"):
        """[lines, M]"""
        return np.array([line["members"][name] for line in self.lines if line["phase"] == phase and name in line])

    def _ignore(self, *_):
        pass

    def tell(self, text):
        self.told.append(text)

    progress = checkpoint = publish = _ignore


def train(learner):
    notes = Notes()
    learner.learn(notes)
    return notes


def scramble(module, size=0.3):
    """Networks start out answering zero, which would hide a fault in what they read."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(size * torch.randn(parameter.shape, generator=generator).to(parameter.device))
    return module


def weights(module):
    """[M, P], a copy of the parameters."""
    return torch.cat([parameter.detach().reshape(len(parameter), -1) for parameter in module.parameters()], 1)


def draw(learner, steps=5, batch=12, past=None):
    past = learner.simulator.past if past is None else past
    return learner.context.sampler(batch, steps, past, rollout=True).draw()


def experts(**functions):
    return {"expert_functions": {node: {"node_function": f"known.{name}"} for node, name in functions.items()}}


LOGS = record()
KNOWN = """
def cost(data):
    assert isinstance(data["u"], np.ndarray)
    return np.square(data["u"])

def follow(data) -> torch.Tensor:
    return torch.lerp(data["y"], data["next_x"], 0.5)

def push(data) -> torch.Tensor:
    return 0.8 * data["x"] + data["h"]

def double(data) -> torch.Tensor:
    return 2 * data["h"]

def too_high(data) -> torch.Tensor:
    return (data["next_x"] > 0.9).float()
"""
SQUARED_LOSS = """
def fit(kwargs):
    error = kwargs["node_dist"].mode - kwargs["expert_data"][kwargs["node_name"]]
    return (error.square() * kwargs["isnan_index"]).mean()
"""
NETWORKS = """
class Line(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.layer = torch.nn.Linear(sum(spec.inputs.values()), spec.width)

    def forward(self, data):
        return self.layer(torch.cat(list(data.values()), -1))

class Noisy(Line):
    def __init__(self, spec):
        super().__init__(spec)
        self.norm = torch.nn.BatchNorm1d(1)
        self.first = sum(spec.categories)

    def forward(self, data):
        centre = super().forward(data)
        return centre, self.norm(data["x"]).sigmoid().expand_as(centre)[:, self.first :]
"""
MIXED = [
    {"type": "continuous", "min": -0.5, "max": 0.5},
    {"type": "category", "values": [7, 0, 2]},
    {"type": "discrete", "min": -1, "max": 1, "num": 5},
]


def _mixed():
    u = LOGS["u"]
    kinds = [u.clip(-0.5, 0.5), np.array([7, 0, 2])[np.digitize(u, [-0.2, 0.2])], (2 * u).round().clip(-2, 2) / 2]
    return Plant(columns={"u": MIXED}).with_arrays(u=np.concatenate(kinds, 1))


def _pairs():
    """Two states with blanks, and two actions that are often on a bound or at zero."""
    x = np.where(np.random.default_rng(1).random((192, 2)) < 0.05, np.nan, np.hstack([LOGS["x"], LOGS["y"]]))
    u = np.hstack([LOGS["u"].clip(-0.5, 0.5), LOGS["u"] * (LOGS["e"] > 0)])
    return Plant(columns={"x": [NUMBER] * 2, "u": [MIXED[0], NUMBER]}).with_arrays(x=x, u=u, next_x=None)


def _gaps():
    rng = np.random.default_rng(1)
    holed = {name: np.where(rng.random((192, 1)) < 0.1, np.nan, LOGS[name]) for name in ("x", "u", "e")}
    return Plant().with_arrays(**holed, next_x=None)


def _ending():
    ends = np.union1d(np.flatnonzero(LOGS["next_x"] > 0.9) + 1, LOGS["index"])
    graph = {"u": ["x"], "next_x": ["x", "u", "e"], "done": ["next_x"]}
    arrays = LOGS | {"index": ends, "done": LOGS["next_x"] > 0.9}
    return Plant(graph, arrays, sections=experts(done="too_high"), files={"known": KNOWN})


def _stacked(graph, **frames):
    return Plant(graph).with_nodes(**{name: {"ts": count} for name, count in frames.items()})


def _expert(graph, **functions):
    return Plant(graph, sections=experts(**functions), files={"known": KNOWN})


def custom(plant, **classes):
    section = {"custom_nodes": {node: f"networks.{name}" for node, name in classes.items()}}
    return replace(plant, sections=plant.sections | section).with_files(networks=NETWORKS)


RATES = """
def rates(x, p):
    return {"x0": p["gain"] * x["u0"] + 0.22 * x["e0"] - p["decay"] * x["lag"], "lag": 4 * (x["x0"] - x["lag"])}
"""


def with_physics(plant, **keys):
    parameters = {"gain": {"start": 1, "unit": "1/s"}, "decay": {"start": 0.2, "fixed": True}}
    entry = {"rates": "laws.rates", "hidden": {"lag": {"start": 0}}, "parameters": parameters, "residual": False}
    sections = {"data": {"period": "1s"}, "physics": {"next_x": entry | keys}}
    return replace(plant, sections=plant.sections | sections).with_files(laws=RATES)


PLAIN = Plant()
HIDDEN = Plant({"u": ["x"], "h": ["u", "e"], "next_x": ["x", "h"]})
PLANTS = {
    "plain": PLAIN,
    "no controller": Plant({"next_x": ["x", "u", "e"]}),
    "no state": Plant({"u": ["x", "e"]}),
    "two transitions": Plant({"u": ["x"], "next_x": ["x", "u", "e"], "next_y": ["y", "next_x"]}),
    "numpy expert": _expert(PLAIN.graph | {"cost": ["u"]}, cost="cost"),
    "torch transition": _expert(PLAIN.graph | {"next_y": ["y", "next_x"]}, next_y="follow"),
    "hidden": HIDDEN,
    "hidden behind a transition function": _expert(HIDDEN.graph, next_x="push"),
    "hidden through a hidden function": _expert(HIDDEN.graph | {"g": ["h"], "next_x": ["x", "g"]}, g="double"),
    "hidden with memory": HIDDEN.with_nodes(h={"memory": {"lags": 2, "latent": 2}}),
    "hidden and recurrent": HIDDEN.with_nodes(h={"backbone": "gru"}, next_x={"backbone": "lstm"}),
    "lags": PLAIN.with_nodes(u={"memory": {"lags": 2}}, next_x={"memory": {"lags": 3}}),
    "latent": PLAIN.with_nodes(next_x={"memory": {"lags": 1, "latent": 3}}),
    "recurrent": PLAIN.with_nodes(u={"backbone": "lstm", "memory": {"lags": 1}}, next_x={"backbone": "gru"}),
    "carried state stack": _stacked(
        {"u": ["ts_x"], "next_x": ["ts_x", "u", "e"], "next_ts_x": ["ts_x", "next_x"]}, x=3
    ),
    "carried action stack": _stacked({"u": ["x"], "next_x": ["x", "u", "ts_u"], "next_ts_u": ["ts_u", "u"]}, u=2),
    "rebuilt stacks": _stacked({"u": ["ts_x"], "next_x": ["x", "ts_u", "ts_e"]}, x=2, u=3, e=2),
    "own stack": _stacked({"u": ["x", "ts_u"], "next_x": ["x", "u", "e"]}, u=2),
    "learned stack": _stacked({"next_ts_x": ["ts_x", "u", "e"]}, x=2),
    "delta": Plant({"u": ["x"], "delta_x": ["x", "u", "e"], "next_x": ["x", "delta_x"]}),
    "mixed columns": _mixed(),
    "joint noise": replace(_pairs(), noises={"u": {"components": 2, "rank": 1}, "next_x": {"rank": 1}}),
    "denoisers": _mixed().with_nodes(u={"noise": "denoiser"}, next_x={"noise": "denoiser", "memory": {"lags": 1}}),
    "mixed stack": replace(_mixed(), graph={"u": ["x"], "next_x": ["x", "ts_u", "e"]}).with_nodes(u={"ts": 2}),
    "unfitted column": Plant(columns={"e": [NUMBER | {"fit": False}]}, sections={"metric_nodes": ["next_x"]}),
    "gaps": _gaps(),
    "gaps and memory": _gaps().with_nodes(u={"backbone": "gru"}, next_x={"memory": {"lags": 2}}),
    "done": _ending(),
    "threshold": Plant(PLAIN.graph | {"trip": ["next_x"]}, LOGS | {"trip": LOGS["next_x"] > 0.5}, {"trip": [FLAG]}),
    "uneven": Plant(arrays=record((1, 40, 2, 1, 30, 3, 50, 1, 20))),
    "one-row trajectories": Plant(arrays=record((1,) * 96)),
    "one long trajectory": Plant(arrays=record((160,))).with_arrays(next_x=None),
    "flat sensor": Plant().with_arrays(e=np.full((192, 1), 1e6)),
    "state space and gaps": replace(_gaps(), state_spaces={"next_x": {"order": 2, "delays": (0, 0)}}),
    "state-space measurement": Plant(
        PLAIN.graph | {"y": ["u", "e"]}, state_spaces={"y": {"order": 2, "delays": (1, 2), "criterion": "simulation"}}
    ),
    "physics and gaps": with_physics(_gaps()),
    "contextual": PLAIN.with_nodes(u={"backbone": "contextual_lstm"}, next_x={"backbone": "contextual_gru"}),
    "counters": PLAIN.with_nodes(u={"step_input": True, "traj_id": True}, next_x={"step_input": True}),
    "custom": custom(PLAIN, u="Noisy", next_x="Line"),
    "cut stacks and a frozen node": Plant({"u": ["x", "ts_u"], "next_x": ["x", "ts_x", "u", "e"]}).with_nodes(
        x={"ts": 5, "ts_length": 2}, u={"ts": 2, "ts_length": 1, "freeze": True}
    ),
    "carried cut stack": Plant({"next_x": ["x", "ts_x", "u"], "next_ts_x": ["ts_x", "next_x"]}).with_nodes(
        x={"ts": 4, "ts_length": 2}
    ),
}
