import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from cluster.curves import open_curves
from control_plants import QUICK, STEPS, Tank, copied, optimize, reward, sluggish
from plants import PLANTS, Notes

import revive
from revive.cluster.packed_job import PolicyLearnerFactory
from revive.control.actions import also_reading, choose_actions
from revive.control.judging.judges import Judges
from revive.control.judging.ruling import judge
from revive.control.learner import PolicyJob, PolicyLearner
from revive.control.reward import read_reward
from revive.control.survey import surveyed
from revive.errors import ReviveError
from revive.serve.policy import DEPLOYED
from revive.store.files import read_tensors
from revive.store.recorder import FolderRecorder
from revive.store.run_folder import RunFolder
from revive.store.sample import read_sample
from revive.task.settings.control import ControlSettings
from revive.task.settings.sources import read_settings
from revive.training.gpu.host_watch import HostWatch
from revive.training.process_group import ProcessGroup

OPTIMISERS = ("gradient", "ppo", "sac")
TINY = {"imitation.steps": 2, "verdict.horizon": 4, "verdict.rollouts": 8, "sac.updates": 2, "ppo.minibatches": 1}
TINY |= {f"{name}.{key}": value for name in OPTIMISERS for key, value in {"steps": 4, "batch": 8, "horizon": 4}.items()}
REWARD = "from target import LEVEL\n\ndef get_reward(data):\n    return -(data['next_level'] - LEVEL).abs()\n"
GRAPHS = ["no controller", "no state", "numpy expert", "hidden behind a transition function", "hidden with memory"]
GRAPHS += ["recurrent", "carried state stack", "carried action stack", "own stack", "learned stack", "delta"]
GRAPHS += ["mixed stack", "gaps and memory", "done", "uneven", "one-row trajectories", "flat sensor"]
SEEN = {"level": [1.0], "demand": [1.0]}


def weights(run, number):
    return torch.cat(
        [each.flatten() for each in read_tensors(run / "policies" / str(number) / "weights.safetensors")[0].values()]
    )


def job_for(task, logs, nodes=(), **changes):
    settings = read_settings(ControlSettings(), QUICK, TINY | changes)
    return PolicyJob(choose_actions(task, nodes), False, logs, settings, 0)


@pytest.fixture
def reward_file(tmp_path):
    (tmp_path / "target.py").write_text("LEVEL = 3\n")
    (tmp_path / "my-reward.py").write_text(REWARD)
    return tmp_path / "my-reward.py"


def test_the_command_stores_a_policy_with_its_verdict_and_touches_nothing_else(
    run, reward_file, revive_command, pictures
):
    optimize(run, TINY)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    status, printed = revive_command("optimize", run, "--reward", reward_file, "--config", QUICK)
    assert status == 0
    assert "the new policy is better than the cloned controller" in printed
    assert "really logged" in printed
    assert all(path.read_bytes() == content for path, content in before.items())
    assert (run / "policies/2/verdict.png").read_bytes().startswith(b"\x89PNG")
    assert (run / "policies/2/code/target.py").exists()
    latest, second, first = (revive.load_policy(run, number).infer(SEEN) for number in (None, 2, 1))
    assert latest == second != first


def test_running_out_of_memory_names_the_settings_to_lower(run, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("revive.control.optimisers.imitation.Imitation.advance", exhaust)
    with pytest.raises(ReviveError, match=r"ran out of memory.*gradient\.batch"):
        optimize(run, TINY)


def test_one_seed_covers_a_search(run):
    for seed in (0, 0, 1):
        optimize(run, TINY | {"optimiser": "ppo"}, seed=seed)
    assert torch.equal(weights(run, 1), weights(run, 2))
    assert not torch.equal(weights(run, 1), weights(run, 3))


@pytest.mark.sweep
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_an_interrupted_search_resumes_exactly_and_is_not_the_default_meanwhile(run, monkeypatch, optimiser):
    settings = TINY | {"optimiser": optimiser, f"{optimiser}.lr": 0.05}
    whole, show = optimize(run, settings), FolderRecorder.progress

    def interrupt(recorder, phase, step, steps):
        if (phase, step) == (optimiser, 3):
            raise KeyboardInterrupt

    monkeypatch.setattr(FolderRecorder, "progress", interrupt)
    with pytest.raises(KeyboardInterrupt):
        optimize(run, settings)
    monkeypatch.setattr(FolderRecorder, "progress", show)
    assert revive.load_policy(run).infer(SEEN) == revive.load_policy(run, 1).infer(SEEN)
    with pytest.raises(ReviveError, match=r"cannot be resumed: caution was 1\.0 and is now 2\.0"):
        optimize(run, settings | {"caution": 2}, resume=True)
    assert optimize(run, settings, resume=True) == whole
    lines = [
        [json.loads(line) | {"seconds": 0} for line in (run / f"policies/{n}/metrics.jsonl").read_text().splitlines()]
        for n in (1, 2)
    ]
    assert lines[0] == lines[1]


def test_starts_come_from_the_data_that_is_given(run):
    idle = Tank().logs(lambda level, demand, rng: 0 * level)
    assert optimize(run, TINY, data=idle)["logged"]["mean"] < optimize(run, TINY)["logged"]["mean"] - 3


def test_a_policy_needs_neither_the_simulator_nor_the_place_where_it_was_found(run, tmp_path):
    optimize(run, TINY)
    action, moved = revive.load_policy(run).infer(SEEN), copied(run, tmp_path / "elsewhere")
    (moved / "weights.safetensors").unlink()
    assert revive.load_policy(moved).infer(SEEN) == action
    (moved / "policies/1/weights.safetensors").unlink()
    with pytest.raises(ReviveError, match="missing or damaged"):
        revive.load_policy(moved)
    record = run / "policies/1/policy.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(ReviveError, match=r"format 99.*format 2"):
        revive.load_policy(run)


def test_a_controller_like_the_logged_one_gets_a_verdict_of_no_gain(run):
    rng = np.random.default_rng(0)
    verdict = optimize(run, controller=lambda values: sluggish(np.array(values["level"]), None, rng))
    assert not verdict["conclusive"]
    assert verdict["sentences"][0].startswith("The gain is within the error")
    assert not (run / "policies").exists()


def test_a_gain_over_a_poor_clone_is_not_called_sure(run):
    """These logs are of a far better controller than the one that the simulator cloned."""
    better = Tank().logs(lambda level, demand, rng: 60 + 0 * level)
    verdict = optimize(run, data=better, controller=lambda values: 50)
    assert min(verdict["gain"]["members"]) > 0 > verdict["gain"]["low"]
    assert not verdict["conclusive"]
    assert "underrates the cloned controller" in verdict["sentences"][2]


def test_your_own_controller_is_judged_like_a_policy(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def control(values):\n    return 50 * (3 - 0.7 * values['level'] + 0.3 * values['demand'])"
    )
    true = Tank().true_return(lambda level, demand, rng: 50 * (3 - 0.7 * level + 0.3 * demand))
    verdict = optimize(run, {"verdict.horizon": STEPS}, controller=tmp_path / "mine.py")
    assert verdict["new"]["returns"]["mean"] == pytest.approx(true, abs=0.3)
    shut = optimize(run, {"limits": [{"column": "valve", "min": 10}]}, controller=lambda values: 0)
    assert "WORSE" in shut["sentences"][0]
    assert shut["new"]["limits"] == {"valve at least 10": 1}


def test_a_workers_reward_finds_the_files_that_it_opens(run, tmp_path, monkeypatch):
    (path := tmp_path / "code" / "reward.py").parent.mkdir()
    path.write_text("def get_reward(data):\n    return -data['valve']\n")
    open_curves(path, "get_reward", tmp_path)
    monkeypatch.chdir(tmp_path)
    folder = RunFolder(run)
    job = job_for(folder.load().task, read_sample(folder.sample)[0])
    factory = PolicyLearnerFactory(folder, job, path, OPTIMISERS[0])
    monkeypatch.chdir(path.parent)
    factory(torch.device("cpu"), ProcessGroup())


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_workers_without_the_users_files_stay_in_step(run, reward_file, optimiser):
    folder = RunFolder(run)
    job = job_for(folder.load().task, read_sample(folder.sample)[0])
    parcel = pickle.dumps(PolicyLearnerFactory(folder, job, reward_file, optimiser))
    reward_file.unlink()
    folder.weights.unlink()
    barrier, offered = threading.Barrier(2, timeout=60), {}

    def average(rank, tensor):
        offered[rank] = tensor.clone()
        barrier.wait()
        tensor.copy_((offered[0] + offered[1]) / 2)
        barrier.wait()

    teams = [ProcessGroup(rank, 2, lambda tensor, rank=rank: average(rank, tensor)) for rank in range(2)]
    learners, notes = [pickle.loads(parcel)(torch.device("cpu"), workers) for workers in teams], [Notes(), Notes()]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(PolicyLearner.learn, learners, notes))
    assert notes[0].lines == notes[1].lines
    assert notes[0].figures("gradient_norm", optimiser).min() > 0
    assert all(map(torch.equal, *(learner.model.parameters() for learner in learners)))


def surveyed_learner(simulator, job, optimiser, reward):
    job = replace(job, resolved=surveyed(job.env(simulator, read_reward(reward)), optimiser, job.resolved))
    job = replace(job, actions=also_reading(job.actions, ["e"] if job.settings.forecast.steps else []))
    env = job.env(simulator, read_reward(reward))
    return env, PolicyLearner(job, env, optimiser)


def test_no_step_of_a_network_that_looks_ahead_waits_for_the_host():
    simulator, logs = PLANTS["lags"].learner().simulator, PLANTS["lags"].job().logs
    limits = [{"column": "u0", "off": -0.5, "min": 0, "min_on": 2, "starts": 1, "per": 5}]
    forecast = {"steps": 3, "errors": [{"column": "e0", "std": 1}]}
    job = job_for(simulator.task, logs, limits=limits, forecast=forecast, optimiser="gradient")
    learner = surveyed_learner(simulator, job, "gradient", lambda data: data["next_x"] - data["previous_u"])[1]
    for build in learner.phases.values():
        phase, watch = build(), HostWatch(torch.device("cpu"))
        phase._step()
        watch.run(phase._step)
        assert watch.fault is None


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*GRAPHS, "counters", "state-space measurement", "physics and gaps", "denoisers"])
def test_every_kind_of_graph_can_look_ahead_in_a_verdict_and_once_deployed(name):
    learner = PLANTS[name].learner()
    simulator, logs = learner.simulator.requires_grad_(False), learner.context.training.table.logs
    changes = {"imitation.steps": 1, "gradient.steps": 1, "verdict.horizon": 2, "distances": []}
    changes |= {"mpc": {"horizon": 3, "gradient_steps": 3, "generations": 1, "samples": 2, "rollouts": 2}}
    for optimiser in ("mpc", "gradient") if "e" in simulator.task.externals else ("mpc",):
        forecast = {"steps": 2, "known": ["e"]} if "e" in simulator.task.externals else {}
        job = job_for(simulator.task, logs, ["u"], **changes, optimiser=optimiser, forecast=forecast)
        env, search = surveyed_learner(simulator, job, optimiser, lambda data: -data["u"][:, 0].square())
        search.learn(Notes())
        assert np.isfinite(judge(Judges(env, searched=True), search.controller).verdict.gain.mean)
        policy = DEPLOYED[type(search.controller)](search.controller.requires_grad_(False))
        values = {key: simulator.scaling[key].decode(np.zeros(simulator.scaling[key].width)) for key in policy.inputs}
        for _ in range(2):
            assert np.isfinite(policy.infer(values, {key: values[key][None] for key in policy.forecasts})).all()


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_no_step_waits_for_the_host(optimiser):
    simulator, logs = PLANTS["mixed columns"].learner().simulator, PLANTS["mixed columns"].job().logs
    limits = [{"column": "u0", "change": 0.1, "off": -0.5, "min": 0}, {"column": "x0", "max": 1}]
    job = job_for(simulator.task, logs, limits=limits, action_steps=2)
    learner = PolicyLearner(job, job.env(simulator, read_reward(lambda data: -data["next_x"].abs())), optimiser)
    for build in learner.phases.values():
        phase, watch = build(), HostWatch(torch.device("cpu"))
        phase._step()
        for _ in range(2):
            watch.run(phase._step)
        assert watch.fault is None


@pytest.mark.sweep
@pytest.mark.parametrize(("number", "name"), list(enumerate(GRAPHS)), ids=GRAPHS)
def test_every_kind_of_graph_can_be_searched_and_judged(number, name):
    learner = PLANTS[name].learner()
    simulator, optimiser = learner.simulator.requires_grad_(False), OPTIMISERS[number % 3]
    changes = {f"{optimiser}.steps": 1, "imitation.steps": 1, "policy.backbone": "gru" if number % 6 < 2 else "mlp"}
    job = job_for(simulator.task, learner.context.training.table.logs, ["u"], **changes)
    env = job.env(simulator, read_reward(lambda data: -data["u"][:, 0].square()))
    search = PolicyLearner(job, env, optimiser)
    search.learn(notes := Notes())
    assert notes.figures("gradient_norm", optimiser).min() > 0
    verdict = judge(Judges(env, searched=True), search.controller).verdict
    assert np.isfinite([verdict.gain.mean, verdict.new.outside_logs]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nodes": "next_level"}, "not a variable that a controller can set"),
        ({"controller": 5}, "The controller must be the path of a Python file"),
        ({"overrides": {"inputs": [{"node": "valve", "reads": ["next_level"]}]}}, "not known when 'valve' is set"),
        ({"overrides": {"limits": [{"column": "valev", "max": 3}]}}, "Did you mean 'valve'"),
        ({"overrides": {"limits": [{"column": "valve", "max": 300}]}}, "the task allows 0 to 100"),
        ({"overrides": {"limits": [{"column": "valve", "off": 0}]}}, "Give the min or max at which it runs"),
        ({"overrides": {"limits": [{"column": "level", "change": 1}]}}, "can have only min and max"),
        ({"overrides": {"limits": [{"column": "demand", "max": 1}]}}, "is external"),
        ({"overrides": {"limits": [{"column": "valve", "change": 1}]}, "controller": len}, "your own controller"),
        ({"controller": len, "resume": True}, "searches nothing"),
        ({"controller": len, "workers": 2}, "searches nothing"),
        ({"overrides": {"optimiser": "tuning"}}, "nothing under `tunable`"),
        ({"overrides": {"optimiser": "sac", "policy.backbone": "gru"}}, "needs ppo or gradient"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_cause(tanks, arguments, message):
    with pytest.raises(ReviveError, match=message):
        revive.optimize(tanks["continuous"], reward, **arguments)


def test_a_limit_is_counted_on_an_external_that_your_controller_sets(run):
    limits = {"limits": [{"column": "demand", "max": 1}]}
    verdict = optimize(run, limits, nodes="demand", controller=lambda values: 1.2)
    assert verdict["new"]["limits"] == {"demand at most 1": 1}


def test_a_column_in_place_of_its_variable_is_pointed_to_it():
    with pytest.raises(ReviveError, match=r"is a column.* Name 'u'"):
        choose_actions(PLANTS["mixed columns"].job().task, ["u0"])


@pytest.mark.parametrize("source", [None, 3, torch.zeros(2)])
def test_a_reward_that_is_neither_file_nor_function_is_refused(source):
    with pytest.raises(ReviveError, match="a Python file, or a function"):
        read_reward(source)
