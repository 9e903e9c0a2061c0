"""Faults of the user's rates that show only in their values, or in the errors that their fit leaves."""

import numpy as np
import torch
from scipy.stats import f
from torch import Tensor

from revive.errors import ReviveError
from revive.model.physics.equations import Equations
from revive.model.physics.filtering import Run, first_guess
from revive.model.physics.records import Records
from revive.model.physics.system import System

_LAGS, _CHANCE = (1, 2, 4, 8), 1e-4
_VISIBLE = 0.7  # standardised errors are smaller only where they are below the rounding of the logs


def check_start(equations: Equations, system: System, records: Records) -> None:
    states, inputs = first_guess(system, records), records.inputs
    check_finite(equations, system, states, records, "With every hidden state and parameter at its start")
    states += np.linspace(0, 0.1, len(states))[:, None]  # so that the hidden states differ from row to row too
    together = _rates(equations, system, states, inputs)[1]
    for row in (slice(0, 2), slice(-2, None)):
        apart = (_rates(equations, system, states[row], inputs[row])[1] - together[:, row]).abs()
        alike = ~(apart > 1e-9 * together.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True))
        if not alike.all():
            name = equations.names[int(alike.all(1).int().argmin())]
            raise ReviveError(
                f"{equations.function.where} gives a row another rate of {name!r} when other rows come with it. It "
                "must work element by element, with no mean, sum or max of a whole tensor."
            )


def check_finite(equations: Equations, system: System, states: np.ndarray, records: Records, when: str) -> None:
    """Names the first rate that is NaN or infinite at these states, and the values at which it is."""
    raw, rates = _rates(equations, system, states, records.inputs)
    if not rates.isfinite().all():
        row, place = (~rates.isfinite()).T.nonzero()[0].tolist()
        values = ", ".join(f"{name} = {value:.6g}" for name, value in zip(equations.names, raw[:, row], strict=True))
        raise ReviveError(
            f"{equations.function.where} gives {rates[place, row]} as the rate of {equations.names[place]!r}. {when}, "
            f"it does so at row {records.rows[row] + 1:,} of the logs, where {values}. Guard its divisions, roots "
            "and logarithms, or change a `start`, `min` or `max`."
        )


def _rates(equations: Equations, system: System, states: np.ndarray, inputs: np.ndarray) -> tuple[Tensor, Tensor]:
    """The states in plant units, and their rates. Both are [states, N]."""
    state, driving = (torch.from_numpy(each)[None, None] for each in (states[:, : system.states], inputs))
    tensors = system.map(torch.from_numpy)
    flow = equations.flow(tensors, driving, state[..., :0])
    raw = flow.bounded((tensors.centre + tensors.spread * state).movedim(-1, 0))
    given = raw.clone()
    rates = flow.rates(given)
    if not (given.equal(raw) and rates.allclose(flow.rates(given), equal_nan=True)):
        raise ReviveError(
            f"{equations.function.where} changes its arguments, or gives other rates when it is called again. "
            "Write `a = a + b` in place of `a += b`, and draw no random numbers."
        )
    return raw[:, 0, 0], rates[:, 0, 0]


def predictable_share(run: Run) -> float:
    """The most of a column's one-step errors that the inputs and the state explain. With the right equations, none.

    It is 0 unless an F-test finds it. This is residual analysis (Ljung 1999).
    """
    records, system, shares = run.records, run.system, [0.0]
    present = np.hstack([records.inputs, run.trace.starts[:, : system.states]])
    earlier = [np.roll(records.inputs, lag, 0) for lag in _LAGS]
    terms = np.hstack([np.ones((len(present), 1)), present, present**2, *earlier])
    for errors, known in zip((run.trace.errors / np.sqrt(run.trace.variances)).clip(-5, 5).T, run.known.T, strict=True):
        if (free := known.sum() - terms.shape[1]) > terms.shape[1] and errors[known].std() > _VISIBLE:
            fitted = terms[known] @ np.linalg.lstsq(terms[known], errors[known])[0]
            share = min(float(fitted @ fitted / (errors @ errors)), 1 - 1e-9)
            if f.sf(share / (1 - share) * free / terms.shape[1], terms.shape[1], free) < _CHANCE:
                shares.append(share)
    return max(shares)
