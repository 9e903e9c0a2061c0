"""The planner as a stored controller. All that it has learned is a clone of the logged one."""

from functools import cached_property

import torch
from torch import Generator, Tensor, nn

from revive.control.controller import ControllerSetup, LearnedController
from revive.control.forecast import Forecast
from revive.control.planning.objective import Objective
from revive.control.planning.receding import MOST_CELLS, Receding, linearised_cells
from revive.control.planning.space import PlanSpace
from revive.control.policy.network import Policy, fold
from revive.dataset import Rows, Values
from revive.errors import ReviveError
from revive.evaluation.wording import counted, span
from revive.model import Acting, State, stores
from revive.task import ControlSettings

_UNBOUNDED = 1e9
_PLANS_IN_A_HORIZON = 24


@stores("clone", "distance")
class Planner(LearnedController):
    """The clone gives the first plan, sets the columns that stay with it, and is the fallback."""

    name, costly = "the planner", True

    def __init__(self, setup: ControllerSetup, generator: Generator) -> None:
        super().__init__(setup, generator)
        task, scaling, actions, settings, *_ = setup
        self.clone = Policy(ControllerSetup(task, scaling, actions, ControlSettings(policy=settings.policy)), generator)
        # [1, 1] how far a plan may be from the clone. At 0 there is no plan, and the clone acts.
        self.distance = nn.Buffer(torch.full((1, 1), 0.0 if settings.attempts else _UNBOUNDED))
        self.space, self.forecast = PlanSpace(setup), Forecast(task, scaling, actions, settings.forecast)
        if linearised_cells(setup, self.space, 1) > MOST_CELLS:
            raise ReviveError(
                f"A plan of {self.space.steps:,} steps is too large for this plant. Lower mpc.horizon, or hold each "
                "action for several steps with action_steps."
            )
        self.every = settings.mpc.simulated_every or max(1, self.space.steps // _PLANS_IN_A_HORIZON)
        self._first_plan: Values = {}

    @cached_property
    def objective(self) -> Objective:
        assert self.setup.plant is not None
        return Objective(self.setup, self.setup.plant())

    def receding(self, every: int = 1, seconds: float | None = None) -> Receding:
        return Receding(self.setup, self.space, self.objective, self.clone, float(self.distance), every, seconds)

    def fit(self, logged: Rows) -> None:
        self.clone.fit(logged)

    def acting(self, rows: Rows) -> Acting:
        """It sees what a deployed one would, and estimates the state with its own members."""
        loop, names, steps = self.receding(self.every), list(self.setup.actions), 0
        loop.begin(rows.map(fold))
        decided: Values = {}
        last: Values = {}

        def plants(values: Values) -> Values:
            return {name: cells.flatten(0, 2) for name, cells in values.items()}

        def decide(values: Values, state: State) -> Tensor:
            nonlocal last, steps
            loop.observe(plants(values), plants(last))
            actions = loop.decide(lambda: plants(self.forecast.issued(rows, steps)))
            for name, raw in actions.items():
                decided[name] = (
                    self.space.limiters[name].units.encode(raw).float().view(len(rows.valid), 1, rows.batch, -1)
                )
            if not steps:
                self._first_plan = {name: cells[0] for name, cells in loop.expected().items()}
            last, steps = values, steps + 1
            return decided[names[0]]

        return {name: lambda *_, name=name: decided[name] for name in names} | {names[0]: decide}

    def first_plan(self) -> Values:
        return self._first_plan

    def describe(self) -> list[str]:
        if not self.distance:
            return ["No plan was made: the clone acted in the planner's place."]
        period, members = self.setup.task.period, self.objective.simulator.members
        sentence = (
            f"Here the planner looked {span(self.space.steps, period)} ahead with {counted(members, 'member')}, and "
            f"planned every {span(self.every, period)}. Once loaded, it plans with all members, for every decision."
        )
        return [sentence]
