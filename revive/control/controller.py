"""What every controller shares: a network, a tuned expert, the user's function, or a planner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

from torch import Generator, nn

from revive.control.actions import Actions, Columns
from revive.control.resolved import Resolved
from revive.dataset import Rows, Scale, Values
from revive.logs.logs import Logs
from revive.model import Acting, Simulator
from revive.task import ControlSettings, Task, UserFunction


class Controller(ABC):
    name: ClassVar[str]
    """What the verdict calls it."""
    first_name: ClassVar[str] = "the fallback"
    """What it calls the one that a search began with."""
    kept: Columns = ()
    """The columns that it leaves to a clone of the logged controller."""
    costly: ClassVar[bool] = False
    """Whether its rollouts take so long that there should be few."""

    @abstractmethod
    def acting(self, rows: Rows) -> Acting:
        """For one rollout from these windows, a function of the step's values and state for each variable it sets."""

    def describe(self) -> list[str]:
        """Sentences that end the verdict."""
        return []

    def first_plan(self) -> Values:
        """What it expected at the start of its latest rollout, [H, W] for each variable, if it makes plans."""
        return {}


class Plant(NamedTuple):
    """What a controller needs if it simulates for itself."""

    simulator: Simulator
    reward: UserFunction
    logs: Logs
    """Those that the simulator learned from."""


class ControllerSetup(NamedTuple):
    task: Task
    scaling: Mapping[str, Scale]
    actions: Actions
    settings: ControlSettings
    kept: Columns = ()
    resolved: Resolved = Resolved()
    plant: Callable[[], Plant] | None = None
    """Loading it runs the user's code, so only a controller that needs it does."""


class LearnedController(Controller, nn.Module):
    """One that an optimiser finds, and a policy's folder stores. Its tensors have keys declared with `@stores`."""

    def __init__(self, setup: ControllerSetup, generator: Generator) -> None:
        """First weights are drawn from `generator`."""
        super().__init__()
        self.setup, self.kept = setup, setup.kept

    def fit(self, logged: Rows) -> None:
        """Sets statistics and first values from logged windows and their history, before the search."""
