from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from physics_plants import SPRING
from scipy.linalg import expm

from revive.model import NodeSetup
from revive.model.physics.equations import Equations
from revive.model.physics.filter import ExtendedFilter, Member
from revive.model.physics.filtering import Run, stepped
from revive.model.physics.integrators import Flow, Integrator
from revive.model.physics.records import read_records
from revive.model.physics.start import first_system
from revive.model.physics.substeps import choose_integrator
from revive.pipelines.train import read_job
from revive.task import Settings, read_task


def integrated(method, substeps, rates, state, seconds=1.0):
    flow = Flow(rates, lambda each: each, lambda each: torch.full_like(each, 1e-6))
    return Integrator(method=method, substeps=substeps)(flow, torch.tensor(state).double()[:, None], seconds)[
        :, 0
    ].numpy()


def test_one_runge_kutta_step_is_the_taylor_series_to_fourth_order():
    assert integrated("runge_kutta", 1, lambda x: -x, [1.0]) == pytest.approx(1 - 1 + 1 / 2 - 1 / 6 + 1 / 24)


@pytest.mark.parametrize(("method", "order"), [("runge_kutta", 4), ("rosenbrock", 3)])
def test_halving_the_substeps_cuts_the_error_by_the_methods_order(method, order):
    """x' = -x² has the solution 1 / (1 + t)."""
    coarse, fine = (abs(integrated(method, count, lambda x: -(x**2), [1.0])[0] - 0.5) for count in (32, 64))
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.2)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_stiff_method_follows_heat_stores_of_any_speed(seed, count):
    rng = np.random.default_rng(seed)
    links = rng.uniform(0, 1, (count, count))
    matrix = (links + links.T - np.diag((links + links.T).sum(1) + 0.1)) * 10 ** rng.uniform(-2, 7, (count, 1))
    start = rng.normal(size=count)
    found = integrated("rosenbrock", 32, lambda x: torch.tensordot(torch.tensor(matrix), x, 1), start)
    assert found == pytest.approx(expm(matrix) @ start, abs=1e-4)


@pytest.fixture(scope="module")
def hardening(tmp_path_factory):
    """A nonlinear plant with blanks: its equations, its records and its first system."""
    plant = SPRING.changed(body=SPRING.body.replace('* x["y"]', '* (x["y"] + x["y"] ** 3)'))
    logs = plant.logs(120)
    logs["next_x"][40:50] = logs["x"][41:51] = np.nan
    job = read_job(read_task(plant.write(tmp_path_factory.mktemp("spring"))), logs, None, Settings(), 0, None, None)
    table = job.splits(torch.device("cpu"))[0].table
    setup = NodeSetup(job.task, "next_x", job.scaling, job.settings, table.observed, job.code.experts["next_x"])
    equations = Equations(setup)
    records = read_records(equations, setup, table)
    return equations, records, first_system(equations, records)


def test_the_filter_over_all_rows_at_once_is_the_filter_row_by_row(hardening):
    equations, records, system = hardening
    run, module = Run.cold(equations, records, system), ExtendedFilter(equations, 1, system)
    module.load([Member(system, run.trace.starts)])
    module.first_mean[:], module.first_covariance[:] = 0, torch.diag(torch.tensor([1e6, 4]))
    belief, found = module.prior(1), []
    for before, inputs in zip(
        *(torch.tensor(each)[:, None, None, None] for each in (records.before, records.inputs)), strict=True
    ):
        belief = belief.updated(before.nan_to_num() - belief.mean[..., 2:], ~before.isnan())
        found.append(belief.mean[0, 0, 0, :2])
        belief = module.predicted(belief, inputs, simulated=False)
    assert run.settled
    assert torch.stack(found).numpy() == pytest.approx(run.trace.starts, abs=1e-4)


def test_halving_the_chosen_substeps_changes_less_than_the_noise_can_show(hardening):
    equations, records, system = hardening
    states, counts = Run.cold(equations, records, system).trace.starts, []
    for noise in (1.0, 1e-4):
        chosen = choose_integrator(equations, system, states, records.inputs, np.array([noise]))[0]
        ends = [
            stepped(equations, replace(system, integrator=way), states, records.inputs)
            for way in (chosen, chosen.halved())
        ]
        assert np.abs(ends[0] - ends[1])[:, 0].mean() < 0.004 * noise
        counts.append(chosen.substeps)
    assert counts[0] < counts[1]
