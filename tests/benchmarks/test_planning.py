import numpy as np
import planning
from scoring import house


def test_short_runs_and_part_power_count_as_breaches():
    assert planning.breaches(np.array([[3, 0, 0, 0, 0, 3, 3, 3, 3, 0]])) == 0
    assert planning.breaches(np.array([[3, 0, 0, 0, 3, 3, 3, 3, 0], [0, 0, 0, 0, 0, 0, 0, 0, 2]])) == 2


def test_the_oracle_beats_both_thermostats_of_which_one_keeps_its_times():
    world = house.make_world(1, 3, np.random.default_rng(0))
    controls = house.oracle(world), house.thermostat(world), house.switching_thermostat(20.8, planning.LEAST)
    best, usual, switching = (house.play(each, world, 2 * house.DAY, np.random.default_rng(0)) for each in controls)
    assert best.cost.sum() < 0.7 * min(usual.cost.sum(), switching.cost.sum())
    assert np.count_nonzero(np.diff(switching.power)) > 4
    assert planning.breaches(switching.power) == 0
