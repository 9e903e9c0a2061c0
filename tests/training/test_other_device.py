"""Training leaves no tensor behind on the host when the device is not the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from other_device import other_device
from plants import PLANTS, SQUARED_LOSS, Notes, train
from wrapping_plants import wrapping

from revive.control.learner import PolicyJob, PolicyLearner
from revive.control.reward import read_reward
from revive.control.survey import surveyed
from revive.learn.adversarial.precision import rounding_errors
from revive.serve.simulator import Environment
from revive.task import ControlSettings, read_settings
from revive.training.gpu.host_watch import HostWatch

RULE = "def get_reward(data, graph):\n    return graph.processor.deprocess_torch(data)['x']\n"
STACK = PLANTS["mixed stack"].with_nodes(
    u={"ts": 2, "loss_type": "user_module.fit"}, next_x={"backbone": "transformer"}
)
BUSY = {
    "model": {"memory": "auto", "most_lags": 2},
    "cloning.steps": 1,
    "free_run": {"steps": 1, "feedback": "auto"},
    "selection.horizon": 2,
    "adversarial": {
        "rounds": 1,
        "horizon": 2,
        "cloning_steps": 1,
        "adapt_std": "max",
        "gate": {"window": 1, "high": 9},
    },
    "adversarial.matcher": {"history": 1, "history_every": 1, "normalization": "bn"},
}


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["mpc", "gradient"])
@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_controllers_that_look_ahead_run_on_another_device(optimiser, monkeypatch):
    monkeypatch.setattr("revive.control.model_env.Generator", lambda _: torch.Generator())
    changes = {"optimiser": optimiser, "imitation.steps": 1, "gradient": {"steps": 1, "batch": 4, "horizon": 2}}
    changes |= {"forecast": {"steps": 2, "errors": [{"column": "e0", "std": 1}]}, "distances": [], "verdict.horizon": 4}
    changes |= {"mpc": {"horizon": 3, "gradient_steps": 2, "generations": 1, "samples": 2}}
    changes |= {"limits": [{"column": "u0", "off": -0.5, "min": 0, "change": 0.5, "min_on": 2}]}
    reward, settings = (
        read_reward(lambda data: data["next_x"] - data["previous_u"]),
        read_settings(ControlSettings(), changes),
    )
    with other_device() as device:
        learner = PLANTS["lags"].learner(device=device)
        simulator = learner.simulator.requires_grad_(False)
        job = PolicyJob({"u": ("e", "x")}, False, learner.context.training.table.logs, settings, 0)
        job = replace(job, resolved=surveyed(job.env(simulator, reward), optimiser, job.resolved))
        search = PolicyLearner(job, job.env(simulator, reward), optimiser)
        search.learn(Notes())
        rows = search.env.starts.sample(2, 3)
        rollout = search.env.rollout(rows, search.controller.acting(rows), search.env.fixed_noise(0))
        assert rollout.reward.isfinite().all()


def test_the_stand_in_refuses_what_a_gpu_would():
    with other_device() as device:
        x = torch.ones(2, device=device)
        assert (x * torch.tensor(2.0)).cpu().tolist() == [2, 2]
        with pytest.raises(AssertionError, match="mixes devices"):
            x + torch.ones(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "generator"),
    [
        (STACK.with_files(losses=SQUARED_LOSS, rules=RULE), "ppo"),
        (replace(PLANTS["delta"], sections={"effects": ["u0 raises x0"]}), "svg"),
        (PLANTS["no controller"], "ppo"),
        (PLANTS["hidden through a hidden function"].with_nodes(h={"memory": {"lags": 1, "latent": 2}}), "svg"),
        (wrapping("lags"), "ppo"),
        (PLANTS["state-space measurement"], "svg"),
    ],
    ids=["stack", "effect", "open loop", "hidden", "angles", "state space"],
)
@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_every_phase_and_the_public_rollout_run_on_another_device(plant, generator):
    faults = []

    def watched(name, step):
        def watch_step():
            metrics = watch.run(step)
            faults.append(watch.fault)
            return metrics

        watch = HostWatch(device)
        return watch_step

    with other_device() as device:
        learner = plant.learner(BUSY | {"adversarial.generator": generator}, device=device)
        learner.context = replace(learner.context, accelerate=watched)
        assert not any(line["skipped"] for line in train(learner).lines)
        assert np.isfinite(list(rounding_errors(learner.simulator, learner.context).values())).all()
        given = {name: np.zeros((1, 2, 1)) for name in learner.simulator.task.externals}
        history = given | {"x": np.zeros((1, 2, 1))}
        result = Environment(learner.simulator).rollout({"x": [[0.0]]}, given, history=history, sample=True, seed=0)
    assert np.isfinite(result["next_x"]).all()
    assert set(faults) == {None}
