"""Calibration leaves a head that is right as it is, and corrects one whose noise has the wrong size."""

from dataclasses import replace

import pytest
import torch
from plants import Plant, draw

from revive.model import Simulator
from revive.model.head import NoiseStructure
from revive.training import ProcessGroup

FORMS = {
    "normal": (NoiseStructure(), []),
    "two peaks": (NoiseStructure(components=2), [0.5, 0, -2, 2, -2, -2]),
    "point mass": (NoiseStructure(point_masses=((1.0,),)), [0.3]),
    "both": (NoiseStructure(components=2, point_masses=((1.0,),)), [0.8, 0.5, 0, -2, 2, -2, -2]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("too_wide", [1.0, 2.0])
@torch.no_grad()
def test_the_std_becomes_that_of_the_noise(form, too_wide, monkeypatch):
    (noise, shape), learner = FORMS[form], Plant().learner()
    old, context = learner.simulator, learner.context
    assert old.structure.nodes["next_x"].noise.calibrates_from_mean
    noise = noise.model_copy(update={"calibrates_from_mean": True})
    nodes = old.structure.nodes | {"next_x": old.structure.nodes["next_x"].model_copy(update={"noise": noise})}
    structure = old.structure.model_copy(update={"nodes": nodes})
    simulator = Simulator(old.task, old.scaling, structure, context.settings, {}, learner.seeds.weights)
    simulator.start(context.training)
    node, rows = simulator.networks["next_x"], draw(learner, steps=1, batch=8000)
    right = node.teacher_forced(rows)
    right = replace(right, shape=torch.tensor(shape).expand_as(right.shape))
    rows.values["next_x"] = right.rsample(torch.Generator().manual_seed(0))
    node.head.std_factor.fill_(too_wide)
    monkeypatch.setattr(node, "teacher_forced", lambda _: replace(right))
    node.calibrate(rows, rows.known["next_x"], ProcessGroup().mean, refitted=True)
    assert node.head.std_factor.flatten().tolist() == pytest.approx([1, 1], abs=0.04)
