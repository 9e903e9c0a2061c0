from dataclasses import replace

import numpy as np
import pytest

from revive.errors import ReviveError
from revive.logs.clock import row_text, steps_text, to_row, to_steps
from revive.logs.logs import Logs, Source

PLAIN = Logs({}, np.array([4]), np.array([False]), (Source("logs", 0, 4),))
DATED = replace(PLAIN, period=60.0, stamps=1_710_403_200 + np.array([0.0, 60, 120, 3600]), dated=True)
ELAPSED = replace(PLAIN, period=1.0, stamps=np.array([10.0, 11, 10, 11]))


@pytest.mark.parametrize(("text", "steps"), [(7, 7), ("7", 7), ("6h", 360), ("1h 30min", 90), ("0.5 Days", 720)])
def test_durations_become_steps_and_back(text, steps):
    assert to_steps(text, 60) == steps == to_steps(steps_text(steps, 60), 60)


def test_times_become_rows_and_back():
    assert [to_row(start, DATED) for start in (2, "2024-03-14 08:01", "1h", "2024-03-14T09:02+01:00")] == [2, 1, 3, 2]
    assert [row_text(1, logs) for logs in (PLAIN, DATED, ELAPSED)] == ["row 1", "2024-03-14 08:01 UTC", "11s"]
    assert to_row(row_text(1, DATED), DATED) == 1
    assert steps_text(3, None) == "3 steps"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: to_steps("6h", None, "--horizon"), "--horizon.*period is not known"),
        (lambda: to_steps("90s", 60), "Give '1min' or '2min'"),
        (lambda: to_steps("1s", 60), "not a whole number"),
        (lambda: to_steps("-6h", 60), "neither"),
        (lambda: to_row(4, PLAIN), "from 0 to 3"),
        (lambda: to_row("2024-03-14", PLAIN), "have no dates"),
        (lambda: to_row("2024-03-14 08:10", DATED), "nearest is 2024-03-14 08:02"),
        (lambda: to_row("03/04/2024", DATED), "a date such as"),
        (lambda: to_row("11s", ELAPSED), "rows 1 and 3 are both"),
    ],
)
def test_what_has_no_answer_gets_a_message(call, message):
    with pytest.raises(ReviveError, match=message):
        call()
