"""Why many rows of a state sit exactly on one value: a physical limit, a held setpoint, or jumps onto it."""

from typing import Literal

import torch
from torch import Tensor

from revive.model.head import STD_FLOOR

Cause = Literal["limit", "held", "jumps"]

_RIDGE = 1e-6
_STANDARD_ERRORS = 2
_NEARBY_SHARE = 0.1


def explain_point_mass(
    regressors: Tensor, before: Tensor, after: Tensor, value: float, outward: int, resolution: float = 0.0
) -> Cause:
    """Fits the state's change on the rows away from `value`, and asks what that fit expects of the rows on it.

    `regressors`, [N, K], include a constant. `before` and `after`, [N], are the state at both ends of each step, in
    normalised units. `outward` is 1 at the top of the logged range, -1 at its bottom, and 0 inside it. `resolution` is
    the sensor's smallest step.

    - `limit`: the inputs were driving the state beyond the value, and it did not go.
    - `held`: the ordinary dynamics explain how it came, stayed and left, so the value is nothing special.
    - `jumps`: they do not, so the value needs a probability of its own.
    """
    regressors, before, after = regressors.double(), before.double() - value, after.double() - value
    was_on, is_on = before.abs() < 1e-6, after.abs() < 1e-6
    away = ~(was_on | is_on)
    known, change = regressors[away], (after - before)[away]
    rows, terms = known.shape
    if rows < 2 * terms or not is_on.any():
        return "jumps"
    inverse = torch.linalg.inv(known.T @ known + _RIDGE * rows * torch.eye(terms).to(known))
    expected = before + regressors @ (inverse @ (known.T @ change))
    errors = (expected - after)[away] * (rows / (rows - terms)) ** 0.5
    # A curved plant may be fitted worst at the end of its range, and that misfit must not pass for a push.
    nearby = before[away].abs() <= before[away].abs().quantile(_NEARBY_SHARE)
    std = max(_rms(errors), _rms(errors[nearby]), resolution, STD_FLOOR)
    centre = regressors[is_on].mean(0)
    uncertainty = _STANDARD_ERRORS * std * float(centre @ inverse @ centre) ** 0.5
    if outward * float(expected[is_on].mean()) > max(std, uncertainty):
        return "limit"
    arrives, leaves, usual_step = is_on & ~was_on, was_on & ~is_on, _rms(change)
    glides_in = not arrives.any() or float(before[arrives].abs().median()) <= 2 * usual_step
    balanced = _rms(expected[is_on]) <= max(2 * std + uncertainty, usual_step / 4)
    driven_off = _rms((expected - after)[leaves]) <= max(_rms(after[leaves]) / 2, 2 * resolution)
    return "held" if glides_in and balanced and driven_off else "jumps"


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) if len(values) else 0.0
