"""Each member's step response to one action, with all other inputs held constant."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from revive.dataset import Rows, Values
from revive.evaluation.replay import Replay
from revive.evaluation.support import Support
from revive.evaluation.targets import MOST_ACTIONS, Target, action_columns, differences, in_raw_units
from revive.model import pick_point

_PROBED_STARTS, _RUN_STARTS, _FEWEST_STARTS = 256, 16, 4
_STEP = 0.25  # of the logged range


@dataclass(frozen=True)
class Response:
    action: Target
    step: str
    """Such as "up by 0.5"."""
    supported: float
    """The share of starts at which the action lies in the logs' `Support`, both before the step and after it."""
    at_supported_starts: bool
    """False if too few starts were supported, so that the response is the mean over all kinds of start."""
    change: np.ndarray
    """[M, T, targets] in raw units, the mean over the starts. For a category, the share in which it changes."""


@torch.no_grad()
def step_responses(replay: Replay, steps: int) -> list[Response]:
    """For the first `MOST_ACTIONS` action columns, except those that never moved in training."""
    actions = action_columns(replay.simulator)
    moving = [action for action in actions[:MOST_ACTIONS] if replay.size(action)]
    if not moving:
        return []
    variables = list(dict.fromkeys(action.variable for action in actions))
    support = Support(replay.training_split.table, variables)
    rows = replay.windows(replay.starts(_PROBED_STARTS, 1), 1)
    return [_respond(replay, action, rows, (*replay.inputs, *variables), support, steps) for action in moving]


def strongest_first(replay: Replay, response: Response) -> list[int]:
    """The positions of the targets, by their peak response for their size."""
    sizes = np.array([replay.size(target) or np.inf for target in replay.targets])
    return list(np.argsort(-np.abs(response.change).mean(0).max(0) / sizes, kind="stable").tolist())


def _respond(
    replay: Replay, action: Target, rows: Rows, held: tuple[str, ...], support: Support, steps: int
) -> Response:
    simulator, first = replay.simulator, rows.window.values
    phrase, *settings = _step(replay, action, first[action.variable])
    outside = [support.outside(first | {action.variable: setting})[0, 0] for setting in settings]
    supported = (~(outside[0] | outside[1])).nonzero()[:, 0]
    enough = len(supported) >= min(_FEWEST_STARTS, rows.batch)
    pool = supported if enough else torch.arange(rows.batch, device=simulator.device)
    chosen = pool[:: -(-len(pool) // _RUN_STARTS)]
    state = simulator.begin(rows.map(lambda tensor: tensor[:, :, chosen]))

    def run(setting: Tensor) -> np.ndarray:
        start: Values = {name: first[name] for name in held} | {action.variable: setting}
        given = {name: value[:, :, chosen].expand(-1, steps, -1, -1) for name, value in start.items()}
        return in_raw_units(simulator, replay.targets, simulator.rollout(state, given, steps, pick_point))

    change = differences(replay.targets, run(settings[1]), run(settings[0]))
    for at, target in enumerate(replay.targets):
        if period := target.slot.column.period:  # a response may grow beyond half a turn
            change[..., at] = np.unwrap(change[..., at], period=period, axis=1)
    change = np.where([target.is_category for target in replay.targets], change != 0, change)
    return Response(action, phrase, len(supported) / rows.batch, enough, change.mean(2))


def _step(replay: Replay, action: Target, logged: Tensor) -> tuple[str, Tensor, Tensor]:
    """A description, and the variable before and after the step. Both stay inside the range of the training logs."""
    scale, slot = replay.simulator.scaling[action.variable], action.slot
    raw = scale.decode(logged.cpu().numpy())
    values, counts = np.unique(replay.training_cells(action), return_counts=True)
    before, after = raw.copy(), raw.copy()
    if action.is_category or len(values) == 2:
        low, high = np.sort(values[np.argsort(-counts)[:2]])
        before[..., slot.position], after[..., slot.position] = low, high
        phrase = f"from {action.show(low)} to {action.show(high)}"
    else:
        rise = _STEP * (values[-1] - values[0])
        if slot.column.num:
            level = (slot.high - slot.low) / (slot.column.num - 1)
            rise = level * max(1, round(rise / level))
        before[..., slot.position] = slot.on_logged_arc(raw[..., slot.position]).clip(values[0], values[-1] - rise)
        after[..., slot.position] = before[..., slot.position] + rise
        phrase = f"up by {action.show(rise)}"
    return phrase, torch.from_numpy(scale.encode(before)).to(logged), torch.from_numpy(scale.encode(after)).to(logged)
