"""Whether gradients see what the actions do to the reward."""

from functools import partial

import torch
from torch import Tensor

from revive.control.model_env import ModelEnv
from revive.dataset import Rows, Values
from revive.errors import UserCodeError
from revive.model import pick_point

MOST_GRADIENT_ERROR = 0.25
_STEP = 1e-3  # normalised
_PIECES = 8
_WINDOWS, _STEPS = 256, 16


def gradient_error(env: ModelEnv) -> float | None:
    """The share of the actions' effect on the return that gradients miss, or None if the reward passes none.

    It is measured around the logged actions, and around actions held anywhere in their range, since a search may meet
    a cliff that the logs never did.
    """
    rows, generator = env.starts.sample(_WINDOWS, _STEPS), torch.Generator().manual_seed(0)
    # Shrunk a little, so that no step crosses a limit on which the logged action sits.
    logged = {name: 0.99 * rows.window.held(name) for name in env.actions}
    anywhere = {
        name: (1.98 * torch.rand(cells[:, :1].shape, generator=generator) - 0.99).to(cells).expand_as(cells)
        for name, cells in logged.items()
    }
    near = _error_around(env, rows, logged, generator)
    return None if near is None else max(near, _error_around(env, rows, anywhere, generator) or 0.0)


def _error_around(env: ModelEnv, rows: Rows, actions: Values, generator: torch.Generator) -> float | None:
    """Compares a central difference with the gradient, integrated over the same small step.

    A threshold, a NumPy function or a `detach` on the way makes the two differ. A sharp bend does not.
    """
    steps = {
        name: _STEP * torch.randn(cells[:, :1].shape, generator=generator).to(cells) for name, cells in actions.items()
    }
    perturbed = partial(_perturbed_return, env, rows, actions, steps)
    size = torch.zeros_like(rows.valid[:, :1, :, None], dtype=torch.float32, requires_grad=True)
    with torch.no_grad():
        change = (perturbed(size + 1) - perturbed(size - 1)) / 2
    counts = change.isfinite()
    middles = [(2 * piece + 1) / _PIECES - 1 for piece in range(_PIECES)]
    try:
        returns = torch.stack([perturbed(size + middle) for middle in middles]).mean(0)
    except UserCodeError:  # it worked without gradients, so it refuses them, as `.numpy()` does
        return None
    if not returns.requires_grad:
        return None
    predicted = torch.autograd.grad(returns.sum(), size, materialize_grads=True)[0].view_as(change).nan_to_num(0, 0, 0)
    missed, whole = (each[counts].abs().sum() for each in (change - predicted, change))
    return float(missed / whole.clamp(min=1e-30)) if predicted.any() else None


def _perturbed_return(env: ModelEnv, rows: Rows, actions: Values, directions: Values, size: Tensor) -> Tensor:
    steps = {name: iter((action + size * directions[name]).split(1, 1)) for name, action in actions.items()}
    acting = {name: lambda *_, each=each: next(each) for name, each in steps.items()}
    rollout = env.rollout(rows, acting, pick_point)
    # The jump to the worst reward is no part of the user's function, so such a window is left out.
    return rollout.reward.sum(1) + torch.where(rollout.broken.any(1), torch.nan, 0.0)
