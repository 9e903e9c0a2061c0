"""REVIVE's import paths, and the small things behind them."""

import math
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
from compat.projects import Project
from revive.computation import dists
from revive.data.processor import DataProcessor
from revive.utils.common_utils import get_reward_fn, load_data, save_h5

from revive.compat.aliases import ALIASES
from revive.errors import ReviveError


def test_importing_revive_stays_light():
    code = "import sys, revive, revive.computation; print(*{'torch', 'numpy', 'ray'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.parametrize("path", ALIASES)
def test_a_star_import_gives_exactly_the_declared_names(path):
    names = {}
    exec(f"from {path} import *", names)
    if ALIASES[path]:
        assert names.keys() - {"__builtins__"} == set(" ".join(ALIASES[path].values()).split())


def test_other_paths_are_still_missing():
    with pytest.raises(ModuleNotFoundError):
        import_module("revive.utils.tune_utils")


def test_files_go_there_and_back(tmp_path):
    project = Project(tmp_path)
    save_h5(tmp_path / "logs.h5", load_data(project.data / "logs.npz"))
    np.testing.assert_equal(load_data(tmp_path / "logs.h5"), project.arrays)
    reward = get_reward_fn(project.data / "reward.py", project.data / "task.yaml")
    assert reward({"next_x": torch.tensor([[1.0, 2.0]])}).item() == -5


def test_what_is_out_of_scope_says_what_to_do(tmp_path):
    with pytest.raises(ReviveError, match=r"env\.graph\.processor"):
        DataProcessor({}, {}, {})
    project = Project(tmp_path, reward="def reward(x, u):\n    return sum(x)\n")
    with pytest.raises(ReviveError, match=r"line 1: reward\(\) is in REVIVE's shorthand.*data\['x'\]"):
        get_reward_fn(project.data / "reward.py", project.data / "task.yaml")


def test_divergences_against_hand_worked_answers():
    zero, one = torch.zeros(1, 1), torch.ones(1, 1)
    p = dists.MixDistribution([dists.Onehot(torch.zeros(1, 2)), dists.DiagnalNormal(zero, one)])
    q = dists.MixDistribution([dists.Onehot(torch.tensor([[1.0, 3.0]]).log()), dists.DiagnalNormal(one, 2 * one)])
    assert dists.kl_divergence(p, q).item() == pytest.approx(0.5 * math.log(4 / 3) + math.log(2) - 0.25)
    torch.manual_seed(0)
    near, far = (dists.DiscreteLogistic(loc.expand(50, 1), one, [2]) for loc in (zero, math.log(3) * one))
    assert dists.kl_divergence(near, far).mean().item() == pytest.approx(0.5 * math.log(4 / 3), abs=0.02)


def test_a_gaussian_mixture_agrees_with_torch():
    torch.manual_seed(0)
    locs, scales, logits = torch.randn(3, 2), torch.rand(3, 2) + 0.1, torch.randn(3)
    kinds, ours = torch.distributions, dists.GaussianMixture(locs, scales, logits)
    theirs = kinds.MixtureSameFamily(kinds.Categorical(logits=logits), kinds.Independent(kinds.Normal(locs, scales), 1))
    draws = ours.map(lambda part: part.expand(4000, *part.shape)).sample()
    torch.testing.assert_close(ours.log_prob(draws), theirs.log_prob(draws))
    torch.testing.assert_close((ours.mean, ours.std), (theirs.mean, theirs.stddev))
    torch.testing.assert_close((draws.mean(0), draws.std(0)), (theirs.mean, theirs.stddev), atol=0.06, rtol=0)
    assert ours.mode.equal(locs[logits.argmax()])
    assert ours.entropy().item() == pytest.approx(-theirs.log_prob(draws).mean().item(), abs=0.2)
