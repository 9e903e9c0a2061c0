from functools import cache

import pytest
import torch
from plants import PLANTS, Notes, scramble

from revive.control.actions import choose_actions
from revive.control.judging.judges import Judges
from revive.control.judging.ruling import judge
from revive.control.learner import PolicyJob, PolicyLearner
from revive.control.reward import read_reward
from revive.task.settings.control import ControlSettings
from revive.task.settings.sources import flatten, read_settings

SMALL = {"width": 4, "depth": 1}
SEARCH = {"steps": 2, "batch": 4, "horizon": 3, "validations": 1}
TINY = {
    "policy": SMALL,
    "imitation": {"steps": 1, "batch": 8},
    "distances": [1],
    "gradient": SEARCH | {"critic": SMALL, "critic_lr": 0.1},
    "ppo": SEARCH | {"critic": SMALL, "passes": 2, "minibatches": 1, "lr": 0.1},
    "sac": SEARCH | {"critic": SMALL, "updates": 2, "update_rows": 8},
    "verdict": {"horizon": 2, "rollouts": 4},
    "limits": [{"column": "x", "max": 0}],
}
BY_ENDING = {"steps": 3, "batch": 6, "horizon": 4, "lr": 0.3, "clip": 1e-7, "validations": 2, "gamma": 0.5}
BY_ENDING |= {"critic_lr": 0.3, "entropy": 1, "backbone": "res", "width": 5, "depth": 2, "activation": "tanh"}
BY_ENDING |= {"normalization": "ln", "passes": 1, "minibatches": 2, "epsilon": 1e-4, "gae_lambda": 0.1, "updates": 1}
BY_ENDING |= {"update_rows": 5, "buffer": 7, "polyak": 0.1, "critics": 1, "held_out": 0.7, "rollouts": 9}
BY_ENDING |= {
    "caution": 0,
    "distances": [1e-3],
    "margin": 9,
    "terminal_value": False,
    "judges": 0,
    "temperature": 3,
    "limit_weight": 1,
    "limits": [],
    "action_steps": 2,
    "inputs": [{"node": "u", "reads": ["e"]}],
}
ELSEWHERE = ("optimiser", "farthest", "keep_unidentified", "tuning.", "run.", "forecast.", "mpc.")


@cache
def learner():
    prepared = PLANTS["plain"].learner()
    scramble(prepared.simulator).requires_grad_(False)
    return prepared


def outcome(optimiser, changes, judged):
    simulator, settings = learner().simulator, read_settings(ControlSettings(), TINY, changes)
    actions = choose_actions(simulator.task, ["u"], settings.inputs)
    job = PolicyJob(actions, False, learner().context.training.table.logs, settings, 0)
    env = job.env(simulator, read_reward(lambda data: -data["next_x"].abs()))
    search = PolicyLearner(job, env, optimiser)
    search.learn(notes := Notes())
    with torch.no_grad():
        return notes.lines, judged and judge(Judges(env, searched=True), search.controller).verdict


@cache
def unchanged(optimiser, judged):
    first, second = (outcome(optimiser, {}, judged) for _ in range(2))
    assert first == second
    return first


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in flatten(ControlSettings()) if not name.startswith(ELSEWHERE)])
def test_each_setting_has_an_effect(name):
    section, judged = name.partition(".")[0], name.startswith("verdict.")
    optimiser = section if section in ("ppo", "sac") else "gradient"
    assert outcome(optimiser, {name: BY_ENDING[name.rpartition(".")[2]]}, judged) != unchanged(optimiser, judged)
