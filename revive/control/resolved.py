"""What a search works out from the reward and the plant before it begins. `policy.json` stores it."""

from typing import Any

from pydantic import Field

from revive.task import Section


class PlanShape(Section):
    horizon: int
    gradients: bool
    """Whether gradient steps improve a plan."""
    samples: bool
    """Whether sampling does."""
    reward_std: float
    worst_reward: float
    limits: tuple[float, ...]
    """For each limit on a state, one over the logged standard deviation of its normalised column."""
    errors: dict[str, tuple[float, ...]]
    """The simulator's error in each of the plant's outputs, normalised."""


class Resolved(Section):
    extras: dict[str, list[dict[str, Any]]] = Field(default_factory=dict)
    """The scaling of each external that only the reward reads."""
    previous: tuple[str, ...] = ()
    """The actions whose previous value the reward reads."""
    time_constants: tuple[int, ...] = ()
    """In steps, of the moving averages that are a network's memory."""
    remembered: tuple[str, ...] = ()
    """The variables that they average."""
    plan: PlanShape | None = None
    reward_file: str | None = None
    """In the policy's `code` folder. None if the reward was passed as a function."""
