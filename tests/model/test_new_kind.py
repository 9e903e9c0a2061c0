"""A new kind of node needs one file, which here is this one."""

import json
from typing import NamedTuple

import numpy as np
import pytest
import torch
import yaml
from plants import TINY, Plant
from torch import nn

import revive
from revive.cli import main
from revive.model.nodes.base import LearnedNode, NodeStructure, resolve_shape
from revive.model.prediction import Prediction
from revive.model.stored_keys import stores
from revive.store.recorder import FolderRecorder


class Uniform(Prediction):
    def __init__(self, mean, half_width):
        self._mean, self._half_width = mean, half_width

    @property
    def point(self):
        return self._mean

    def rsample(self, generator):
        return self._mean + self._half_width * (2 * torch.rand(self._mean.shape, generator=generator) - 1)


class Pipe(NamedTuple):
    inputs: torch.Tensor  # [M, delay, B, W], oldest first


class DelayStructure(NodeStructure):
    delay: int


@stores("slope", "offset", "half_width")
class DelayLine(LearnedNode):
    """Its one input, some steps late. It has its own state, loss and noise, and no likelihood."""

    kind = "delay_line"
    structure_type = DelayStructure

    def __init__(self, setup, structure, generator):
        super().__init__(setup, structure, generator)
        shape, self.past = (setup.settings.model.members, 1, 1, 1), structure.delay
        self.slope, self.offset = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(shape))
        self.register_buffer("half_width", torch.zeros(shape))

    @classmethod
    def claims(cls, node):
        return node.name == "pipe_outlet"

    @classmethod
    def select_structure(cls, setup, folds, generator):
        outlet, inlet = (folds.table.logs.values[name][:, 0] for name in (setup.name, *setup.node.inputs))
        delay = max(range(1, 8), key=lambda lag: np.corrcoef(outlet[lag:], inlet[:-lag])[0, 1])
        return DelayStructure(kind=cls.kind, shape=resolve_shape(setup.task, setup.name, setup.settings), delay=delay)

    def start(self, training, sample):
        self.slope.copy_(0.5 * sample.values[self.name].std() / sample.values[self.inputs[0]].std())

    def initial_state(self, history):
        padded = nn.functional.pad(history.values[self.inputs[0]], (0, 0, 0, 0, self.past, 0))
        return Pipe(padded[:, -self.past :])

    def forward(self, values, state):
        return self._predict(state.inputs[:, :1]), state

    def update_state(self, values, state):
        return Pipe(torch.cat([state.inputs[:, 1:], values[self.inputs[0]]], 1))

    def teacher_forced(self, rows):
        inputs = torch.cat([self.initial_state(rows.history).inputs, rows.window.values[self.inputs[0]]], 1)
        return self._predict(inputs[:, : rows.steps])

    def loss(self, rows, usable, mean, fitting):
        return mean(self._error(rows), usable).sum(-1)

    def calibrate(self, rows, usable, mean, refitted):
        whole = usable & rows.valid[:, :1, :, None]
        self.half_width.copy_(2 * mean(self._error(rows), whole)[:, None, None])

    def _error(self, rows):
        return (self.teacher_forced(rows).point - rows.window.values[self.name]).abs()

    def _predict(self, late):
        return Uniform(self.slope * late + self.offset, self.half_width)


SETTINGS = {
    "cloning": {"steps": 150, "batch": 64, "lr": 0.02, "validate_every": 50, "validation_rows": 256},
    "free_run": {"steps": 4, "lr": 1e-4},
    "run.checkpoints": 2,
}
GRAPH = {"u": ["x"], "pipe_outlet": ["u"], "next_x": ["x", "u"]}


def record():
    """The outlet is twice the inlet of three steps before, give or take 0.1."""
    rng = np.random.default_rng(0)
    u, x = rng.uniform(-1, 1, 1000), np.zeros(1000)
    for t in range(999):
        x[t + 1] = 0.5 * x[t] + u[t] + rng.normal(0, 0.05)
    return {"u": u, "x": x, "pipe_outlet": 2 * np.roll(u, 3) + rng.uniform(-0.1, 0.1, 1000), "index": [1000]}


def train(folder, out, **arguments):
    columns = [{name: {"dim": name, "type": "continuous"}} for name in ("x", "u", "pipe_outlet")]
    (folder / "task.yaml").write_text(yaml.safe_dump({"metadata": {"graph": GRAPH, "columns": columns}}))
    return revive.train(folder / "task.yaml", record(), out, config=TINY, overrides=SETTINGS, quiet=True, **arguments)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("delay_line")
    return train(folder, folder / "run")


def test_it_goes_through_every_phase_and_loads_with_its_own_structure(run):
    phases = {json.loads(line)["phase"] for line in (run / "metrics.jsonl").read_text().splitlines()}
    assert phases == {"cloning", "free_run", "adversarial"}
    node = json.loads((run / "run.json").read_text())["structure"]["nodes"]["pipe_outlet"]
    assert (node["kind"], node["delay"]) == ("delay_line", 3)
    history = {"x": np.zeros((1, 3, 1)), "u": [[[0.5], [0.0], [-0.5]]]}
    outlet = revive.load(run).rollout({"x": [[0.0]]}, {"u": np.full((1, 5, 1), 0.25)}, history=history)["pipe_outlet"]
    np.testing.assert_allclose(outlet.ravel(), [1, 0, -1, 0.5, 0.5], atol=0.05)


def test_it_calibrates_its_own_noise(run):
    sampled = revive.load(run).rollout({"x": np.zeros((500, 1))}, {"u": np.zeros((500, 4, 1))}, sample=True, seed=0)
    assert sampled["pipe_outlet"][:, -1].std() == pytest.approx(0.1 / 3**0.5, rel=0.25)


def test_it_resumes_exactly(run, tmp_path, monkeypatch):
    checkpoint = FolderRecorder.checkpoint

    def stop_in_the_last_phase(recorder, state):
        checkpoint(recorder, state)
        if state.phase == "adversarial" and state.step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(FolderRecorder, "checkpoint", stop_in_the_last_phase)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path, tmp_path / "run")
    resumed = train(tmp_path, tmp_path / "run", resume=True)
    assert (resumed / "weights.safetensors").read_bytes() == (run / "weights.safetensors").read_bytes()


@pytest.mark.slow
def test_it_is_evaluated_searched_stepped_and_exported(run, tmp_path):
    assert revive.evaluate(run, record(), horizon=10)["free_run"]["columns"]["pipe_outlet"]["best"]["rmse"] < 0.1

    def reward(data):
        return -(data["pipe_outlet"] - 1).square()

    search = {"imitation.steps": 0, "gradient": {"steps": 40, "batch": 16, "horizon": 8, "validations": 2}}
    revive.optimize(run, reward, config=search | {"optimiser": "gradient", "verdict.rollouts": 8}, quiet=True)
    assert revive.load_policy(run).infer({"x": [0.5]}) == pytest.approx(0.5, abs=0.15)
    env = revive.make_env(run, reward, horizon=5, num_envs=2)
    env.reset(seed=0)
    rewards = [env.step(np.full((2, 1), 0.5, np.float32))[1] for _ in range(5)]
    assert rewards[-1] == pytest.approx([0, 0], abs=0.03)
    assert main(["export", str(run), "--what", "simulator", "--out", str(tmp_path / "simulator.onnx")]) == 0


def test_what_needs_a_likelihood_is_refused_before_training():
    arrays = {name: np.reshape(array, (-1, 1)) for name, array in record().items()} | {"index": [1000]}
    alone = Plant({"pipe_outlet": ["u"]}, arrays)
    with pytest.raises(revive.ReviveError, match="no logged node has a likelihood"):
        alone.learner({"selection.measure": "nll"})
    with pytest.raises(revive.ReviveError, match="'pipe_outlet' predicts no distribution"):
        alone.with_nodes(pipe_outlet={"loss_type": "user_module.fit"}).with_files(losses="fit = print").learner()
