"""A temperature multiplies the plant's noise, and nothing else, wherever rollouts are sampled."""

import csv
import math

import numpy as np
import pytest
from control_plants import Tank, optimize

import revive
from revive.errors import ReviveError


def one_step(run, given=(), **options):
    given = {"demand": np.ones((2000, 1, 1))} | {name: np.full((2000, 1, 1), 50) for name in given}
    return revive.load(run).rollout({"level": np.full((2000, 1), 2.0)}, given, **{"sample": True, "seed": 0} | options)


def test_the_plants_noise_grows_and_the_controllers_stays(tanks):
    usual, hot, cold = (one_step(tanks["continuous"], ["valve"], temperature=each)["next_level"] for each in (1, 3, 0))
    assert hot - cold == pytest.approx(3 * (usual - cold), abs=2e-3)
    assert cold.std() < usual.std() / 4
    assert np.array_equal(*(one_step(tanks["continuous"], temperature=each)["valve"] for each in (1, 3)))


@pytest.mark.parametrize("temperature", [-1, 101, math.nan, "2", None, True])
def test_it_is_a_number_within_limits(tanks, temperature):
    with pytest.raises(ReviveError, match="from 0 to 100"):
        one_step(tanks["continuous"], temperature=temperature)


def test_a_run_of_means_has_none(tanks):
    with pytest.raises(ReviveError, match="sample=True"):
        one_step(tanks["continuous"], sample=False, temperature=2)


def test_a_what_if_gets_a_wider_band(tanks, tmp_path, revive_command):
    np.savez(tmp_path / "logs.npz", **Tank().logs())

    def width(*flags):
        stretch = ("--data", tmp_path / "logs.npz", "--steps", 10, "--out", tmp_path)
        printed = revive_command("simulate", tanks["continuous"], *stretch, *flags)[1]
        assert ("3 times the noise" in printed) == bool(flags)
        with (tmp_path / "what_if.csv").open(encoding="utf-8-sig") as file:
            *_, last = csv.DictReader(file)
        return float(last["level high"]) - float(last["level low"])

    assert width("--temperature", 3) == pytest.approx(3 * width(), rel=0.1)


def test_a_verdict_says_so_and_keeps_its_bias_at_the_logged_noise(run):
    def holds_the_level(values):
        return (3 - 0.7 * values["level"] + 0.3 * values["demand"]) / 0.02

    usual, hot = (optimize(run, {"verdict.temperature": each}, controller=holds_the_level) for each in (1, 10))
    assert hot["new"]["returns"]["mean"] < 2 * usual["new"]["returns"]["mean"] < 0
    assert hot["old"]["returns"]["mean"] != usual["old"]["returns"]["mean"]
    assert hot["bias"] == usual["bias"] is not None
    assert hot["sentences"][0].endswith("with 10 times the noise that the logs show.")
