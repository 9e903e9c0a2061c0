import subprocess
import sys

import pytest

SCRIPT = """
import torch
from revive.model.narx.least_squares import solve

torch.set_num_threads(2)
torch.manual_seed(0)
for terms in (20, 200, 400):
    x, true = torch.randn(4, 1000, terms, dtype=torch.float64), torch.randn(4, terms, 2, dtype=torch.float64)
    x[..., -1] = 1
    rows = torch.cat([x, x @ true], -1)
    torch.testing.assert_close(solve(rows.mT @ rows, list(range(terms)), 2, 0.0), true)
"""


@pytest.mark.slow
def test_systems_of_any_size_are_solved_after_a_script_sets_its_threads():
    """In a process of its own, as that setting cannot be taken back."""
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)
