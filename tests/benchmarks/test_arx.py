import numpy as np
import pytest
from baselines import arx
from baselines.free_run import record_error, split
from baselines.logs import Log
from scipy.signal import lfilter


def log_of(trajectories, rows, delay=0):
    action = np.random.default_rng(0).normal(size=(trajectories, rows))
    after = lfilter([0] * delay + [0.5], [1, -0.8], action)
    nodes = {"state": np.pad(after, ((0, 0), (1, 0)))[:, :-1] + 3, "action": action, "next_state": after + 3}
    index = rows * np.arange(1, trajectories + 1)
    return Log.of({name: values.reshape(-1, 1) for name, values in nodes.items()} | {"index": index})


def test_a_run_follows_the_weights_by_hand():
    model = arx.ARX(2, np.array([[0.5], [10.0], [1.0], [100.0], [0.25]]))
    history = {"state": np.array([[[9.0], [2.0]]]), "action": np.array([[[9.0], [1.0]]])}
    made = model.rollout({"state": np.array([[4.0]])}, {"action": np.array([[[3.0], [0.0]]])}, history)
    assert made["next_state"].ravel().tolist() == [315.25, 347.5]


def test_the_lags_reach_a_dead_time_only_if_the_warm_up_allows():
    log = log_of(2, 500, delay=5)
    assert record_error(arx.fit(log).rollout, log.records()[0], 32) < 1e-8
    assert arx.fit(log, warm_up=5).lags <= 4


@pytest.mark.parametrize(("trajectories", "rows", "early", "late"), [(1, 300, [240], [60]), (5, 50, [50] * 4, [50])])
def test_a_fifth_is_held_out(trajectories, rows, early, late):
    parts = split(log_of(trajectories, rows), 32)
    assert [[len(record["state"]) for record in part] for part in parts] == [early, late]
