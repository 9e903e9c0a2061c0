"""The parts of a search that need no Ray."""

import csv
import math
from contextlib import nullcontext

import pytest
import torch
from cluster.curves import plant_with_curves
from optuna.distributions import FloatDistribution, IntDistribution
from ray.tune.search import Searcher
from run_plants import Plant, contents, edit

from revive import ReviveError
from revive.cluster.packed_job import PackedJob
from revive.cluster.sampler import Sampler
from revive.cluster.space import Space
from revive.cluster.trial import run_trial
from revive.cluster.trial_log import Trial
from revive.pipelines.search import search
from revive.pipelines.train import read_job
from revive.store.run_folder import RunFolder
from revive.task import read_task
from revive.task.settings.learning import Settings
from revive.task.settings.sources import read_settings


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray must not start"))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "space.yaml").write_text(text)
        return Space.read(tmp_path / "space.yaml", Settings())

    return read


def test_a_range_is_whole_where_its_setting_is(read):
    space = read("cloning: {steps: {low: 10, high: 1e3, log: true}}\nadversarial.gate: {low: {low: 0, high: 1}}")
    expected = {"cloning.steps": IntDistribution(10, 1000, log=True), "adversarial.gate.low": FloatDistribution(0, 1)}
    assert space.distributions == expected


def test_a_range_is_whole_or_real_for_a_setting_without_a_default_too(read):
    space = read("transition.depth: {low: 1, high: 4}\ncloning.weight_decay: {low: 0, high: 1}")
    expected = {"transition.depth": IntDistribution(1, 4), "cloning.weight_decay": FloatDistribution(0, 1)}
    assert space.distributions == expected


def test_choices_of_any_type_come_back_as_they_were_written(read):
    groups = [{"sees": ["x"]}]
    space = read("adversarial.matcher: {groups: [[{sees: [x]}]], backbone: [gru], bidirectional: [true]}")
    values = space.values({name: each.choices[0] for name, each in space.distributions.items()})
    assert list(values.values()) == ["gru", True, groups]
    assert space.values(space.point(values)) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no setting"),
        ("[1, 2]", "expected a mapping"),
        ("cloning.rat: [1]", "Did you mean 'cloning.lr'"),
        ("cloning.lr: 0.1", "a list of choices"),
        ("cloning: {rate: 0.1}", "cloning.rate: expected a list of choices"),
        ("cloning.lr: []", "a list of choices"),
        ("cloning.lr: {min: 1, max: 2}", "'min' is not a key of a range"),
        ("cloning.lr: {low: 1}", "cloning.lr: `high` is missing"),
        ("cloning.lr: {low: 2, high: 1}", "`low` must be below `high`"),
        ("cloning.lr: {low: 0, high: 1, log: true}", "above zero"),
        ("cloning.lr: {low: 0, high: 1}", "cloning.lr cannot be 0"),
        ("cloning.steps: {low: 1.5, high: 9}", "whole number"),
        ("transition.backbone: [mlp, cnn]", "cannot be 'cnn'"),
        ("model.members: [2, 4]", "the same in all trials"),
        ("cloning.lr: [1]\ncloning: {rate: [2]}", "given twice"),
    ],
)
def test_a_mistake_in_the_space_names_the_file_and_the_fix(text, message, read):
    with pytest.raises(ReviveError, match=rf"space\.yaml.*{message}"):
        read(text)


@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("transition: {width: [8, 16, 32, 64], depth: {low: 1, high: 4}, backbone: [mlp, res]}", 32),
        ("cloning.steps: {low: 1, high: 24, log: true}", 24),
        ("adversarial.matcher.groups: [[{sees: [x]}], [{sees: [u]}]]\ncloning.lr: [0.1]", 2),
    ],
)
def test_each_point_is_tried_once_through_failures_and_a_resume(text, size, at_once, read):
    space, ended = read(text), []
    for limit in (size // 2, 2 * size):
        sampler, running = Sampler(space, ended, seed=0), {}
        while len(ended) < limit:
            number = len(ended) + len(running)
            if len(running) < at_once and (point := sampler.suggest(str(number))) != Searcher.FINISHED:
                running[number] = space.values(point)
            elif running:
                first = min(running)
                score = None if first % 5 == 1 else float(first)
                sampler.on_trial_complete(str(first), score and {"score": score}, error=score is None)
                ended.append(Trial(number=first, settings=running.pop(first), status="stopped", score=score, seconds=1))
            else:
                break
    assert len({str(sorted(trial.settings.items())) for trial in ended}) == len(ended) == size


def test_the_sampler_still_homes_in_on_the_best(read):
    sampler, distances = Sampler(read("cloning.steps: {low: 1, high: 200}"), [], seed=0), []
    for number in map(str, range(40)):
        distances.append(abs(sampler.suggest(number)["cloning.steps"] - 150))
        sampler.on_trial_complete(number, {"score": distances[-1]})
    assert sorted(distances[20:])[10] < 35, "blind draws would give 50"


def reports(plant, changes, on_worker=lambda: None):
    uncontested = {"model.memory": "none", "transition.activation": "swish"}  # a contest depends on the horizon
    settings = read_settings(Settings(), plant.config, uncontested | {"free_run.steps": 0, "adversarial.rounds": 1})
    job, reported = read_job(read_task(plant.task), plant.data, None, settings, 0, None, None), []
    packed = PackedJob(job)
    on_worker()
    run_trial(packed, changes, torch.device("cpu"), reported.append)
    return reported


def test_a_trial_on_a_node_without_the_users_data_file_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plant = plant_with_curves(tmp_path, "tariff.py", "cost")
    edit(plant.task, "user_module.fit", "nll")
    (report,) = reports(plant, {}, on_worker=(tmp_path / "curve.csv").unlink)
    assert "curve.csv" in report["fault"]
    assert "at the same path on every node" in report["fault"]


def test_trials_get_the_same_validation_whatever_their_settings(tmp_path):
    plant = Plant(tmp_path)
    cloned, last = reports(plant, {"cloning.clip": 50})
    assert (cloned["phases"], last["finished"]) == (1, True)
    (other,) = reports(plant, {"adversarial.rounds": 0, "selection.measure": "nll", "selection.horizon": 1})
    assert other["score"] == cloned["score"]
    assert reports(plant, {"model.linear_start": False})[0]["score"] > cloned["score"]


def test_settings_that_clash_fail_only_their_trial(tmp_path):
    (report,) = reports(Plant(tmp_path), {"adversarial.matcher.bidirectional": True})
    assert (report["score"], "needs the backbone gru" in report["fault"]) == (math.inf, True)


@pytest.mark.slow
def test_a_search_is_extended_but_never_changed_or_overwritten(tmp_path, monkeypatch, capsys):
    outcomes = iter([(1, "failed", None), (2, "stopped", 0.1), (3, "finished", 0.5), (4, "finished", 0.4)])

    def run_trials(job, space, trial_log, count, at_once, use_gpu):
        for steps, status, score in (next(outcomes) for _ in range(count)):
            fault = "=1+1" if score is None else ""
            trial_log.add(settings={"cloning.steps": steps}, status=status, score=score, seconds=1, fault=fault)

    monkeypatch.setattr("revive.pipelines.search.run_trials", run_trials)
    monkeypatch.setattr("revive.pipelines.search.connected", nullcontext)
    monkeypatch.setattr("revive.pipelines.search.check_room", lambda *_: False)
    monkeypatch.setattr("revive.pipelines.train.summarise", lambda *_: "")
    plant, space, out = Plant(tmp_path), tmp_path / "space.yaml", tmp_path / "out"
    space.write_text("cloning.steps: {low: 1, high: 4}")

    def go(trials, **more):
        short = {"config": plant.config, "overrides": ["free_run.steps=0", "adversarial.rounds=0"], "resume": True}
        best = search(plant.task, plant.data, space, trials, **{"out": out, "device": "cpu"} | short | more)
        return RunFolder(best).read_record().settings.cloning.steps

    with pytest.raises(ReviveError, match="No trial finished"):
        go(1)
    assert go(3) == 3
    assert "no untried settings" not in "".join(capsys.readouterr())
    assert go(9) == 4
    assert "ended after 4 trial(s): the space has no untried settings" in "".join(capsys.readouterr())
    assert RunFolder(out / "former-best-1").read_record().settings.cloning.steps == 3
    rows = list(csv.DictReader((out / "trials.csv").read_text().splitlines()))
    assert [(row["trial"], row["fault"]) for row in rows] == [("4", ""), ("3", ""), ("2", ""), ("1", "error: =1+1")]

    before = contents(out)
    monkeypatch.setattr("revive.pipelines.search.connected", lambda _: pytest.fail("nothing is left to try"))
    assert go(4) == go(9) == 4
    with pytest.raises(ReviveError, match="already holds a search"):
        go(5, resume=False)
    with pytest.raises(ReviveError, match="--seed was 0"):
        go(5, seed=1)
    with pytest.raises(ReviveError, match="not an empty folder"):
        go(5, out=tmp_path)
    edit(space, "4", "10")
    with pytest.raises(ReviveError, match=r"the space has changed at cloning\.steps"):
        go(5)
    assert contents(out) == before
