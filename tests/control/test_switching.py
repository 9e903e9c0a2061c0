"""The least times on and off, and the most starts."""

import numpy as np
import onnxruntime
import pytest
import torch
from control_plants import copied, optimize, reward
from hypothesis import given, settings
from hypothesis import strategies as st
from plants import scramble

import revive
from revive.control.controller import ControllerSetup
from revive.control.learner import PolicyJob, PolicyLearner
from revive.control.policy.limits import Limiter, Range, sort_limits
from revive.control.policy.network import Policy
from revive.control.policy.switching import Timing
from revive.control.reward import read_reward
from revive.dataset import Table
from revive.errors import ReviveError
from revive.model import pick_point
from revive.serve.onnx_export import policy_model
from revive.serve.policy import DeployedPolicy
from revive.store import RunFolder, read_sample
from revive.task import ControlSettings, Limit, read_settings

TIMES = {"min_on": 3, "min_off": 2, "starts": 2, "per": 14}
LIMITS = {
    "continuous": {"column": "valve", "off": 0, "min": 40} | TIMES,
    "category": {"column": "valve"} | TIMES,
}


def assert_kept(on, min_on=0, min_off=0, starts=0, per=0):
    """The first value counts as a switch."""
    switches = np.flatnonzero(np.diff(on, prepend=not on[0]))
    for first, length in zip(switches, np.diff(switches), strict=False):
        assert length >= (min_on if on[first] else min_off)
    begun = switches[on[switches]]
    assert not starts or (begun[starts:] - begun[: max(0, len(begun) - starts)] >= per).all()


def limited(limiter, wanted, held=1):
    previous, actions = limiter.after(None, torch.zeros(1, 1).double(), torch.tensor([[False]])), []
    for value in wanted:
        action = limiter.allowed(torch.tensor([[value]]).double(), previous)
        previous = limiter.after(previous.timers, action, steps=held)
        actions += [action.item()] * held
    return actions


@pytest.fixture(scope="module")
def valve(tanks):
    return RunFolder(tanks["continuous"]).load().scaling["valve"]


def timed(valve, change=None, **times):
    return Limiter(valve, [Range(30, 100, change, off=0, timing=Timing(0, 30, 30, **times))])


def test_a_pump_that_may_not_stop_runs_at_its_lowest_and_one_that_may_not_start_stays_off(valve):
    wanted = [80, 0, 0, 0, 80, 80, 90]
    assert limited(timed(valve, min_on=3, min_off=2), wanted) == [80, 30, 30, 0, 0, 80, 90]


def test_a_third_start_waits_until_the_first_has_left_the_span(valve):
    assert limited(timed(valve, starts=2, per=7), [50, 0] * 4 + [50]) == [50, 0, 50, 0, 0, 0, 0, 0, 50]
    assert limited(timed(valve, starts=2, per=7), [50, 0, 50, 0] + [50] * 4) == [50, 0, 50, 0, 0, 0, 0, 50]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    wanted=st.lists(st.sampled_from([0, 10, 20, 60, 100]), min_size=1, max_size=30),
    times=st.fixed_dictionaries({name: st.integers(0, 5) for name in ("min_on", "min_off")}),
    starts=st.sampled_from([{}, {"starts": 1, "per": 4}, {"starts": 3, "per": 11}]),
    change=st.sampled_from([None, 25]),
    held=st.integers(1, 3),
)
def test_no_wishes_break_any_limit(valve, wanted, times, starts, change, held):
    actions = np.array(limited(timed(valve, change, **times, **starts), wanted, held))
    assert_kept(actions > 0, **times, **starts)
    assert ((actions == 0) | (actions >= 30)).all()
    assert change is None or (np.abs(np.diff(actions.clip(min=30))) <= change + 1e-9).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", LIMITS)
@pytest.mark.parametrize("held", [1, 2])
def test_a_wild_network_keeps_them_alike_in_python_and_in_onnx(tanks, kind, held):
    folder = RunFolder(tanks[kind])
    simulator, chosen = folder.load(), ControlSettings(limits=[LIMITS[kind]], action_steps=held, policy={"width": 8})
    setup = ControllerSetup(simulator.task, simulator.scaling, {"valve": ("demand", "level")}, chosen)
    policy = scramble(Policy(setup, torch.Generator())).requires_grad_(False)
    policy.actors[0].skip.weight[:, :2] *= 1000  # so that it wants to switch all the time
    session = onnxruntime.InferenceSession(
        policy_model(policy, Table(simulator.task, read_sample(folder.sample)[0], simulator.scaling))[0]
    )
    deployed, memory, played = DeployedPolicy(policy), np.zeros((6, session.get_inputs()[-1].shape[1]), np.float32), []
    for demand, level in np.random.default_rng(0).normal(0, 50, (80, 2, 6, 1)).astype(np.float32):
        action, memory = session.run(None, {"demand": demand, "level": level, "memory": memory})
        assert deployed.infer({"demand": demand, "level": level}) == pytest.approx(action, abs=1e-3)
        played.append(action[:, 0] > 0)
    for on in np.transpose(played):
        assert np.diff(on).sum() > 3
        assert_kept(on, **TIMES)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", LIMITS)
@pytest.mark.parametrize("optimiser", ["ppo", "mpc"])
def test_a_search_and_a_planner_keep_them_and_count_what_was_applied(tanks, kind, optimiser, tmp_path):
    run = copied(tanks[kind], tmp_path)
    optimize(run, {"optimiser": optimiser, "limits": [LIMITS[kind]], "caution": 0, "verdict.horizon": 3})
    policy = revive.load_policy(run, reward=reward if optimiser == "mpc" else None)
    levels = np.random.default_rng(0).choice([0.0, 6.0], 24)
    assert_kept(np.array([policy.infer({"level": [level], "demand": [1]})[0] > 0 for level in levels]), **TIMES)
    for value in (0, 100):  # an operator has just switched it the other way
        policy.reset()
        policy.infer({"level": [3], "demand": [1]}, applied={"valve": [100 - value]})
        action = policy.infer({"level": [6 * (value > 0)], "demand": [1]}, applied={"valve": [value]})
        assert (action[0] > 0) == (value > 0)


@pytest.mark.parametrize("kind", LIMITS)
def test_they_hold_in_the_rollouts_that_a_search_learns_from(tanks, kind):
    folder = RunFolder(tanks[kind])
    job = PolicyJob(
        {"valve": ("level",)}, False, read_sample(folder.sample)[0], ControlSettings(limits=[LIMITS[kind]]), 0
    )
    learner = PolicyLearner(job, job.env(folder.load(), read_reward(lambda data: data["level"])), "ppo")
    rows = learner.env.starts.sample(8, 18)
    rollout = learner.env.rollout(rows, scramble(learner.controller).acting(rows), pick_point)
    valve = torch.cat([rows.values["valve"][:, :1], rollout.values["valve"]], 1)[0].detach().numpy()
    for on, known in zip(
        learner.env.simulator.scaling["valve"].decode(valve)[..., 0].T > 20, rows.valid[0, 0], strict=True
    ):
        assert_kept(on[1 - int(known) :], **TIMES)


@pytest.mark.parametrize(
    ("kind", "limit", "message"),
    [
        ("continuous", {"min_on": 2}, "what on and off are"),
        ("category", {"min_on": 2, "off": 7}, "needs `off`.*0, 100, 50"),
        ("category", {"min_on": 2, "max": 50}, "is a category"),
    ],
)
def test_it_must_be_clear_what_off_is(tanks, kind, limit, message):
    simulator = RunFolder(tanks[kind]).load()
    with pytest.raises(ReviveError, match=message):
        sort_limits(simulator.task, simulator.scaling, ["valve"], [Limit(column="valve", **limit)])


def test_they_are_refused_for_a_state_and_for_the_users_controller(tanks):
    simulator = RunFolder(tanks["continuous"]).load()
    for column, enforced in (("level", True), ("valve", False)):
        with pytest.raises(ReviveError, match="only min and max"):
            sort_limits(simulator.task, simulator.scaling, ["valve"], [Limit(column=column, min_on=2)], enforced)


def test_a_least_time_is_rounded_up_and_starts_need_their_span():
    limit = {"column": "u", "min_on": "20min", "min_off": 3, "starts": 2, "per": "1h"}
    (read,) = read_settings(ControlSettings(), {"limits": [limit]}, period=900).limits
    assert (read.min_on, read.min_off, read.per) == (2, 3, 4)
    with pytest.raises(ReviveError, match="True is no number of steps"):
        read_settings(ControlSettings(), {"limits": [{"column": "u", "min_on": True}]})
    with pytest.raises(ReviveError, match="both starts and per"):
        read_settings(ControlSettings(), {"limits": [{"column": "u", "starts": 2}]})
