"""Workers without Ray: threads that average through a barrier."""

import io
import pickle
import shutil
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from cluster.curves import plant_with_curves
from physics_plants import LAG
from plants import LOGS, PLANTS, TINY, Notes, train, weights
from rich.console import Console
from run_plants import Plant, edit, record

from revive.cluster.packed_job import SimulatorLearnerFactory, missing_files_explained
from revive.cluster.remote_recorder import RemoteRecorder, deliver
from revive.errors import UserCodeError
from revive.learn.cloning import Cloning
from revive.learn.free_run import FreeRunFitting
from revive.learn.learner import Learner
from revive.pipelines.train import read_job
from revive.store.recorder import FolderRecorder
from revive.task import read_task
from revive.task.settings.learning import Settings
from revive.task.settings.sources import read_settings
from revive.training.optimiser import Optimiser
from revive.training.process_group import ProcessGroup

CPU = torch.device("cpu")


def together(size, task):
    """Each worker's result of `task(process_group)`."""
    barrier, tensors = threading.Barrier(size, timeout=60), [None] * size

    def work(rank):
        def average(tensor):
            tensors[rank] = tensor.clone()
            barrier.wait()
            tensor.copy_(torch.stack(tensors).mean(0))
            barrier.wait()

        return task(ProcessGroup(rank, size, average))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, range(size)))


def factory_for(plant, overrides=(), data=None):
    settings = read_settings(Settings(), plant.config, overrides)
    job = read_job(
        read_task(plant.task), data or plant.data, None, settings, 0, plant.code.get("losses"), plant.code.get("rules")
    )
    learner = Learner(job, CPU)
    learner.prepare()
    return pickle.loads(pickle.dumps(SimulatorLearnerFactory(job, learner.simulator)))


def test_one_step_on_two_halves_equals_one_step_on_the_whole_batch(tmp_path):
    """With gaps, so that the halves hold different numbers of cells."""
    data = record()
    data["u"][::3] = float("nan")
    factory = factory_for(Plant(tmp_path), data=data)

    def step(workers):
        learner = factory(CPU, workers)
        phase = Cloning(learner.simulator, learner.context)
        figures = phase.advance(1) | phase.validate(1, last=False)
        moments = [each.first_moment for each in phase.modules() if isinstance(each, Optimiser)]
        return figures, moments, learner.simulator.state_dict()

    whole, halves = step(ProcessGroup()), together(2, step)
    assert all(moment.abs().max() > 1e-4 for moment in whole[1])
    torch.testing.assert_close(halves[0], halves[1], rtol=0, atol=0)
    torch.testing.assert_close(halves[0], whole, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "generator"), [(2, "ppo"), (3, "svg")])
def test_workers_agree_on_every_weight_figure_and_decision_of_the_gate(size, generator, tmp_path):
    gated = {"gate": {"window": 2, "low": 1.3, "high": 1.39}, "matcher": {"tries": 2, "history": 1, "lr": 0.03}}
    factory = factory_for(Plant(tmp_path), {"adversarial": gated | {"generator": generator, "adapt_std": "max"}})

    def learn(workers):
        learner, recorder, states = factory(CPU, workers), Mock(), []
        recorder.checkpoint = lambda at: states.append({k: v.clone() for k, v in (at.model | at.state).items()})
        learner.learn(recorder)
        return [call.args[0] | {"seconds": 0} for call in recorder.log.call_args_list], states

    (lines, states), *others = together(size, learn)
    assert lines[-1]["phase"] == "adversarial"
    for other_lines, other_states in others:
        assert other_lines == lines
        torch.testing.assert_close(other_states, states, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kind", ["state space and gaps", "state-space measurement"])
def test_workers_get_a_fitted_latent_state_and_learn_its_noise_as_one_would(kind):
    plant, settings = PLANTS[kind], {"adversarial.rounds": 0, "model.members": 3}
    started = plant.learner(settings).simulator
    factory = pickle.loads(pickle.dumps(SimulatorLearnerFactory(plant.job(settings), started)))

    def learn(workers):
        learner = factory(CPU, workers)
        learner.learn(Mock())
        return learner.simulator.state_dict()

    alone, halves = learn(ProcessGroup()), together(2, learn)
    torch.testing.assert_close(halves[0], halves[1], rtol=0, atol=0)
    torch.testing.assert_close(halves[0], alone, rtol=1e-3, atol=1e-4)
    systems = {name: tensor for name, tensor in started.state_dict().items() if ".filter." in name}
    assert systems
    torch.testing.assert_close({name: halves[1][name] for name in systems}, systems, rtol=0, atol=0)


def dividing_members(plant, settings, size=2):
    """Gives a function from a checkpoint to each worker's log lines, checkpoints, last weights and exchanges."""
    settings = {"model.members": 2 * size, "free_run.steps": 4, "run.checkpoints": 2} | settings
    started = plant.learner(settings).simulator

    def learn(workers, resumed):
        exchanges, notes, checkpoints = [], Notes(), []
        counting = replace(workers, average=lambda tensor: exchanges.append(workers.average(tensor)))
        learner = Learner(job, CPU, started.structure, counting)
        learner.simulator.load_state_dict(started.state_dict())
        notes.checkpoint = lambda checkpoint: checkpoints.append(deepcopy(checkpoint))
        learner.learn(notes, resumed)
        return notes.lines, checkpoints, learner.simulator.state_dict(), len(exchanges)

    job = plant.job(settings)
    return lambda resumed=None: together(size, partial(learn, resumed=resumed))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("hidden with memory", 2), ("numpy expert", 2), ("joint noise", 3)])
def test_workers_that_divide_the_members_agree_and_resume_exactly(kind, size):
    learn = dividing_members(PLANTS[kind], {"adversarial": {"rounds": 4, "cloning_steps": 1}}, size)
    (lines, checkpoints, ended, _), *others = learn()
    for other_lines, _, other_ended, _ in others:
        assert other_lines == lines
        torch.testing.assert_close(other_ended, ended, rtol=0, atol=0)
    stops = [each for each in checkpoints if each.step]
    assert [each.phase for each in stops] == ["cloning", "free_run", "adversarial"]
    for stop in stops:
        later, _, resumed, _ = learn(stop)[-1]
        assert later == lines[-len(later) :]
        torch.testing.assert_close(resumed, ended, rtol=0, atol=0)


def test_each_divided_member_learns_its_own_rows_as_in_one_process_and_no_step_exchanges_anything():
    u = np.abs(LOGS["x"]) + 0.05 * np.random.default_rng(0).normal(size=(192, 1))
    plant = PLANTS["no state"].with_arrays(u=u)
    settings = {"model.most_degree": 1, "cloning": {"steps": 150, "lr": 0.03, "validate_every": 150}}
    settings |= {"adversarial.rounds": 0}
    lines, _, _, exchanges = dividing_members(plant, settings)()[0]
    alone = train(plant.learner(settings | {"model.members": 4})).figures("held_out", "cloning")
    before, after = (np.array(line["members"]["held_out"]) for line in (lines[0], lines[-1]))
    assert before == pytest.approx(alone[0], abs=0.05)
    assert (before - after).min() > 0.3
    assert after.mean() < alone[-1].mean() + 0.3
    assert exchanges < 30


def test_workers_that_divide_the_members_stop_for_exploding_values_without_waiting_for_a_validation():
    exploding = {"rounds": 12, "value": {"explosion_window": 3, "explosion_loss": 1e-9}}
    settings = {"adversarial": exploding, "selection": {"quick_every": 12, "full_every": 12}, "run.checkpoints": 1}
    assert [lines[-1]["step"] for lines, *_ in dividing_members(PLANTS["plain"], settings)()] in ([3, 3], [4, 4])


def test_they_cool_free_run_fitting_together(monkeypatch):
    rates, advance = {}, FreeRunFitting.advance

    def noting(phase, step):
        metrics = advance(phase, step)
        rates.setdefault(step, set()).add(float(phase.optimiser.lr))
        return metrics

    monkeypatch.setattr(FreeRunFitting, "advance", noting)
    monkeypatch.setattr("revive.training.snapshots._TRUSTED_ROWS", 0)  # so that members gain at different steps
    settings = {"free_run.steps": 40, "free_run": {"patience": 4, "validate_every": 1, "lr": 0.03}}
    dividing_members(PLANTS["no controller"], settings | {"adversarial.rounds": 0, "model.most_contests": 0})()
    assert {len(each) for each in rates.values()} == {1}
    assert 10 < len(rates) < 40


def test_workers_get_the_fitted_equations_and_leave_them_alone(tmp_path):
    task = LAG.write(tmp_path / "plant", {"u": ["x"], "next_x": ["x", "u"]})
    job = read_job(read_task(task), LAG.logs(), None, read_settings(Settings(), TINY), 0, None, None)
    started = Learner(job, CPU)
    started.prepare()
    started.simulator.networks["u"].narx.weights[:, :, -1] += 1  # so that there is something to learn
    factory = pickle.loads(pickle.dumps(SimulatorLearnerFactory(job, started.simulator)))
    shutil.rmtree(tmp_path / "plant")
    learner = factory(CPU, ProcessGroup())
    learner.learn(Mock())
    before, after = started.simulator.networks, learner.simulator.networks
    torch.testing.assert_close(after["next_x"].state_dict(), before["next_x"].state_dict(), rtol=0, atol=0)
    assert after["next_x"].constants[0].value == pytest.approx(LAG.truth["gain"], rel=0.01)
    assert not weights(after["u"]).equal(weights(before["u"]))


def test_a_worker_without_the_users_files_learns_what_one_with_them_does(tmp_path):
    factory, results = factory_for(Plant(tmp_path / "plant", user_code=True)), []
    for remove in (lambda _: None, shutil.rmtree):
        remove(tmp_path / "plant")
        learner = factory(CPU, ProcessGroup())
        learner.learn(Mock())
        results.append(learner.simulator.state_dict())
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(("file", "function"), [("tariff.py", "cost"), ("losses.py", "fit")])
def test_the_users_code_finds_its_files_on_a_worker_or_the_error_says_why_not(file, function, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    factory = factory_for(plant_with_curves(home, file, function), ["free_run.steps=0", "adversarial.rounds=0"])
    monkeypatch.chdir(tmp_path)
    factory(CPU, ProcessGroup()).learn(Mock())

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    with pytest.raises(UserCodeError, match=r"curve\.csv.*\n.*on every node") as raised, missing_files_explained():
        factory(CPU, ProcessGroup())
    assert isinstance(raised.value.__cause__, FileNotFoundError)


def test_messages_carry_a_run_to_the_drivers_folder_and_an_error_with_the_users_frames(tmp_path):
    plant, messages, run = Plant(tmp_path, user_code=True), [], tmp_path / "run"
    edit(plant.code["rules"], "    return", "    assert len(data['u']) < 4, 'too long'\n    return")
    remote = RemoteRecorder(messages.append, is_first=True, barrier=lambda: None)
    with pytest.raises(UserCodeError) as raised:
        factory_for(plant, ["adversarial.horizon=5"])(CPU, ProcessGroup()).learn(remote)
    remote.fail(raised.value)
    run.mkdir()
    with FolderRecorder(run, run / "weights", Console(file=io.StringIO())) as recorder:
        for message in messages[:-1]:
            deliver(message, recorder)
        with pytest.raises(UserCodeError, match="too long") as raised:
            deliver(messages[-1], recorder)
        assert (recorder.rewind().phase, (run / "weights").exists()) == ("adversarial", True)
    assert f'File "{plant.code["rules"]}"' in "".join(traceback.format_exception(raised.value.__cause__))


def test_only_the_first_worker_sends():
    messages = []
    remote = RemoteRecorder(messages.append, is_first=False, barrier=lambda: messages.append("met"))
    remote.log({"step": 1})
    remote.publish({})
    assert messages == ["met"]
