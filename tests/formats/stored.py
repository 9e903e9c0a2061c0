"""What a user does with a stored case. `make_sample.py` records the results, and the tests repeat them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import revive
from revive.cli import main

CASE_FOLDERS = Path(__file__).parent / "cases"
UNRELEASED = CASE_FOLDERS / "unreleased"


def expected(case):
    return json.loads((case / "expected.json").read_text())


def learn(inputs, run, arguments):
    arguments = arguments | {name: inputs / arguments[name] for name in ("losses", "rules") if name in arguments}
    revive.train(inputs / "task.yaml", inputs / "logs.npz", run, **arguments, device="cpu", resume=True, quiet=True)


def find_policy(inputs, run, arguments, resume=False):
    data = inputs / "logs.npz" if "forecast.steps" in arguments.get("config", ()) else None  # for the price
    revive.optimize(run, inputs / "reward.py", data, **arguments, device="cpu", resume=resume, quiet=True)


def export(run, what, file):
    assert main(["export", str(run), "--what", what, "--out", str(file), *["--policy", "1"] * (what == "policy")]) == 0


def rollouts(run, calls):
    env = revive.load(run)
    return {f"{call}/{name}": cells for call, given in calls.items() for name, cells in env.rollout(**given).items()}


def forecast(steps, at):
    """The three steps after this one, where the last is followed by the first."""
    return {name: np.stack([steps[(at + lead) % len(steps)][name] for lead in (1, 2, 3)], 1) for name in steps[at]}


def actions(run, number, steps):
    """Those of consecutive steps, [T, B, W], and any tuned parameters."""
    policy = revive.load_policy(run, number)
    policy.reset()
    answers = [policy.infer(step, forecast(steps, at)) for at, step in enumerate(steps)]
    answers = [answer if isinstance(answer, dict) else {policy.actions[0]: answer} for answer in answers]
    found = {name: np.stack([answer[name] for answer in answers]) for name in policy.actions}
    return found | getattr(policy, "parameters", {})


def metrics(run, number=0):
    """The lines of the simulator, or of a policy."""
    folder = run / "policies" / str(number) if number else run
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def stopped_run(case, stop, run):
    """The folder as it was at that checkpoint. A file that several of them share is stored once."""
    for name, source in expected(case)["stops"][stop]["files"].items():
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(case / source, run / name)
    return run


def assert_close(found, stored, tolerance):
    assert found.keys() == stored.keys()
    for name, cells in stored.items():
        assert np.shape(found[name]) == np.shape(cells), name
        np.testing.assert_allclose(found[name], cells, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name)


def assert_same_course(before, after, unbroken):
    """A phase ends with its best weights, which may be old. Its metrics show what the last steps did."""
    assert after[: len(before)] == before  # they hold the seconds, which a fresh start would not repeat
    assert [(line["phase"], line["step"]) for line in after] == [(line["phase"], line["step"]) for line in unbroken]
    for line, stored in zip(after, unbroken, strict=True):
        for name, figures in stored["members"].items():
            where = f"{name} at {line['phase']} step {line['step']}"
            assert line["members"][name] == pytest.approx(figures, rel=1e-3, abs=1e-3), where
