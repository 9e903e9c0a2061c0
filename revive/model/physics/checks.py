"""Faults of the user's rates that show only in their values."""

import numpy as np
import torch
from torch import Tensor

from revive.errors import ReviveError
from revive.model.physics.equations import Equations
from revive.model.physics.filtering import first_guess
from revive.model.physics.records import Records
from revive.model.physics.system import System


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
                "must work element by element, with no random numbers and no mean, sum or max of a whole tensor."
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
    return raw[:, 0, 0], flow.rates(raw.clone())[:, 0, 0]
