"""Every kind of node keeps its structure in a refit, and follows a gain that has halved."""

import numpy as np
import pytest
from formats.case_plants import CASES
from formats.stored import CASE_FOLDERS, expected
from latent_plants import LATENT
from other_device import other_device
from physics_plants import LAG
from plants import NETWORKS
from refit_plants import LEAST_SQUARES, first_run, gain, read, record, refit, write_task
from run_plants import edit

import revive
from revive import ReviveError
from revive.pipelines.refit.comparison import compare_with_earlier
from revive.pipelines.refit.earlier_run import EarlierRun
from revive.pipelines.refit.start import start_refit
from revive.pipelines.train import read_job
from revive.store import RunFolder
from revive.task import read_settings

pytestmark = pytest.mark.usefixtures("no_summary")

CLONED = LEAST_SQUARES | {"cloning.steps": 200, "cloning": {"lr": 0.05, "validate_every": 20, "ema_decay": 0.5}}


def custom_task(folder):
    (folder / "networks.py").write_text("import torch\n" + NETWORKS)
    return write_task(folder, custom_nodes={"next_x": "networks.Line"})


def follows(task, kind, overrides, sensor=0.0, **changes):
    old = record(0, sensor=sensor)
    first = first_run(task, old, overrides)
    run = refit(task, [old, record(1, weak=400, sensor=sensor)], first, task.parent / "run", changes)
    before, after = (read(each)["structure"]["nodes"]["next_x"] for each in (first, run))
    assert (before["kind"], after) == (kind, before)
    assert (gain(first), gain(run)) == pytest.approx((2, 1), abs=0.25)


@pytest.mark.slow
def test_a_latent_state(tmp_path):
    follows(write_task(tmp_path), "state_space", LEAST_SQUARES | LATENT, sensor=0.1)


def test_a_network_without_least_squares(tmp_path):
    settings = CLONED | {"model.linear_start": False}
    follows(write_task(tmp_path), "network", settings, refit={"half_life": 100, "effort": 0.5})


def test_a_denoiser(tmp_path):
    task = write_task(tmp_path, nodes={"next_x": {"noise": "denoiser"}})
    follows(task, "denoiser", LEAST_SQUARES | {"cloning.steps": 4, "denoiser": {"width": 8, "depth": 1, "steps": 2}})


def test_a_custom_node(tmp_path):
    follows(custom_task(tmp_path), "custom", CLONED, refit={"half_life": 100, "effort": 0.5})


def test_a_custom_node_of_another_shape_is_refused(tmp_path):
    task = custom_task(tmp_path)
    first = first_run(task, record(0), LEAST_SQUARES)
    edit(tmp_path / "networks.py", "spec.width)", "spec.width, bias=False)")
    with pytest.raises(ReviveError, match="'next_x' has another shape than in the earlier run"):
        refit(task, record(0), first, tmp_path / "run")


@pytest.mark.slow
def test_the_constants_of_equations(tmp_path):
    old, new = LAG.logs(), LAG.changed(truth={"gain": 1.0, "time": 5.0}).logs(seed=1)
    first = LAG.train(tmp_path, old)
    run = refit(tmp_path / "task.yaml", [old, new], first, tmp_path / "second")
    found = {each["name"]: each["value"] for each in read(run)["structure"]["nodes"]["next_x"]["constants"]}
    assert found == pytest.approx({"gain": 1, "time": 5}, rel=0.1)
    assert gain(run) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["0.1.0/own_code", "0.1.0/backbones", "0.2.0/deep"])
def test_a_stored_run_can_be_started_from(name, tmp_path):
    case = CASE_FOLDERS / name
    inputs, record = case / "inputs", expected(case)
    code = {role: inputs / record["train"][role] for role in ("losses", "rules") if role in record["train"]}
    with np.load(inputs / "logs.npz") as stored:
        logs = dict(stored)
    new = logs | {"x": logs["x"] * np.float32(1.001), "w": logs["w"] * np.float32(1.001)}
    run = refit(inputs / "task.yaml", [logs, new], case / "run", tmp_path / "run", **code)
    assert read(run, "refit")["ratio"] < 1.1
    assert all(np.isfinite(each).all() for each in revive.load(run).rollout(**record["calls"]["mean"]).values())


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["threshold", "latent", "physics"])
@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_a_refit_starts_on_another_device(name):
    earlier = EarlierRun.read(RunFolder(CASE_FOLDERS / "unreleased" / name / "run"))
    logs, task = CASES[name].logs(np.random.default_rng(1)), earlier.simulator.task
    logs = {key: cells[:, None] for key, cells in logs.items()} | {"index": [len(logs["x"])]}
    job = read_job(task, logs, None, read_settings(earlier.record.settings, {"refit.half_life": 100}), 0, None, None)
    with other_device() as device:
        job, learner = start_refit(earlier, job, device, print)
        assert compare_with_earlier(learner.simulator, job, learner.context.training.table)["ratio"] < 3
