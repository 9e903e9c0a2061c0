import numpy as np
import pytest
from guard_stress import breaches, stress
from plants import PLANTS
from untrained_policies import WITH_MEMORY, guarded, rules_of, untrained

from revive.serve.onnx_export import policy_model

LIMITS = {"min": 1, "max": 3, "off": 0, "change": 0.5, "min_on": 2}


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([0, 1, 1.5, 1, 0], {}),
        ([1, 0.6, 1], {"out of range": 1}),
        ([1, 1, np.nan], {"not finite": 1, "out of range": 1}),
        ([0, 2, 3], {"too fast": 2}),
        ([0, 1, 0], {"too soon": 1}),
    ],
)
def test_each_kind_of_breach_is_counted(actions, expected):
    cells = np.array(actions, float)[:, None]
    assert +breaches(cells, np.zeros(cells.shape, bool), {}, LIMITS) == expected


@pytest.mark.slow
def test_broken_inputs_breach_no_limit_and_onnx_agrees_with_python():
    limits = [WITH_MEMORY["limits"][0] | {"min_on": 3, "min_off": 2}, WITH_MEMORY["limits"][1]]
    # Large random weights would make the recurrent state chaotic, and it would blow up any rounding.
    _, table, policy = untrained(PLANTS["mixed columns"], 0.5, **WITH_MEMORY | {"limits": limits})
    guard = {
        "inputs": [{"column": "x", "min": -20, "max": 20, "markers": [0], "hold": 2, "frozen": 5}],
        "fallback": {"u0": ["existing", 0.5], "u1": "existing", "u2": -1},
        "back_after": 2,
        "interlocks": [{"column": "e", "above": 2, "until": 1, "set": {"u0": -0.5, "u2": 1}, "ramp": True}],
    }
    model = policy_model(policy, table, rules_of(policy, guard))[0]
    found = stress(guarded(policy, guard), model, table.logs.values, plants=200, steps=150)
    assert (found["breaches"], found["statuses that differ"]) == ({}, 0)
    assert found["largest difference, in half ranges"] < 1e-3
    assert [name for name, share in found["share of steps"].items() if not share] == ["no_forecast"]
