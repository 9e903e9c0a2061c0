"""The receding horizon: a planner's estimate of the state, and its plan, from one step to the next."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Generator, Tensor

from revive.control.controller import ControllerSetup
from revive.control.planning.objective import Objective
from revive.control.planning.problem import OutOfTime, Problem
from revive.control.planning.space import Past, PlanSpace
from revive.control.policy.network import Policy
from revive.dataset import Rows, Values
from revive.model import Prediction

_FIRST_ROUNDS = 1  # more, for a plan that is not warm
MOST_CELLS = 50_000_000
"""In the linearised simulators that are held at once."""


def linearised_cells(setup: ControllerSetup, space: PlanSpace, members: int) -> int:
    """For one plant, and at most."""
    made = sum(scale.width for name, scale in setup.scaling.items() if name not in setup.task.externals)
    return members * space.steps * made * space.decisions * len(space.free)


class Receding:
    """For N plants side by side. Values are normalised, [N, W], and each step is `observe` and then `decide`."""

    def __init__(
        self,
        setup: ControllerSetup,
        space: PlanSpace,
        objective: Objective,
        clone: Policy,
        distance: float,
        every: int,
        seconds: float | None,
    ) -> None:
        self.setup, self.space, self.objective, self.clone = setup, space, objective, clone
        self.simulator, self.distance, self.every, self.seconds = objective.simulator, distance, every, seconds
        self.externals = [name for name in setup.task.externals if name not in setup.actions]
        self._plans = bool(distance and space.free.any())
        self._steps, self._age = 0, 0
        self._plan: Tensor | None = None
        self._expected: Values = {}
        self._present: Values = {}

    def begin(self, rows: Rows) -> None:
        """From windows of [1, T, N, W], of which the history counts. It has at least one row, known or not."""
        self._state = self.simulator.begin(
            rows.map(lambda cells: cells.expand(self.simulator.members, *cells.shape[1:]))
        )
        last = rows.map(lambda cells: cells[0, rows.past - 1])
        names = (*self.setup.actions, *self.objective.reward.previous)
        self._before = {name: torch.where(last.known[name], last.values[name], torch.nan) for name in names}
        self._past: Past = {
            name: limiter.after(None, self.space.raw(name, last.values[name]), last.known[name].all(-1, keepdim=True))
            for name, limiter in self.space.limiters.items()
        }

    def observe(self, present: Values, last: Values, raw: Values | None = None) -> None:
        """`last` holds the last step's actions, and any other nodes that were measured. The first step ignores it.

        `raw` is the same in plant units, where those are known exactly.
        """
        if self._steps:

            def pick(name: str, prediction: Prediction) -> Tensor:
                measured = name in last and not self.setup.task.is_plant(name)
                return self._shared(last[name]) if measured else prediction.point

            given = {name: self._present[name] for name in self.externals} | {name: last[name] for name in self._past}
            values, self._state = self.simulator.step(self._state, {k: self._shared(v) for k, v in given.items()}, pick)
            self._before = {name: values[name][0, 0] for name in self._before}
            self._past = {
                name: limiter.after(self._past[name].timers, raw[name] if raw else self.space.raw(name, last[name]))
                for name, limiter in self.space.limiters.items()
            }
        self._present = {name: present[name] for name in (*self.setup.task.states, *self.externals)}
        self._state = self._state._replace(values={name: self._shared(present[name]) for name in self._state.values})

    @torch.no_grad()
    def decide(self, forecast: Callable[[], Values]) -> Values:
        """Each action in plant units. The forecast, [N, H, W] for some externals, is asked for only if it is needed."""
        space, due = self.space, self._steps % self.space.held == 0
        if due and self._plan is not None:
            self._plan, self._age = torch.cat([self._plan[:, 1:], self._plan[:, -1:]], 1), self._age + space.held
            if 2 * self._age > space.steps + self.every:  # no round has finished in time for so long
                self._plan, self._expected = None, {}
        if due and self.overdue:
            with suppress(OutOfTime):
                self._improve(self._problem(forecast()))
        if due:
            self._wanted = self._first_action()
        self._steps += 1
        return {name: limiter.allowed(self._wanted[name], self._past[name]) for name, limiter in space.limiters.items()}

    @property
    def overdue(self) -> bool:
        """Whether a new plan is needed. After `decide`, that means that its time ran out."""
        return self._plans and (self._plan is None or self._age >= self.every)

    def expected(self) -> Values:
        """The members' mean along the latest plan, [N, T, W], from this step on. Empty while the clone acts."""
        passed, scaling = self._age + (self._steps - 1) % self.space.held, self.simulator.scaling
        return {name: scaling[name].mean(cells)[passed:].transpose(0, 1) for name, cells in self._expected.items()}

    def _problem(self, forecast: Values) -> Problem:
        """An external keeps its last known value to the end of the horizon."""
        externals, shape = {}, self.setup.resolved.plan
        for name in self.externals:
            known = torch.cat([self._present[name][:, None], *([forecast[name]] if name in forecast else [])], 1)
            externals[name] = known[:, torch.arange(self.space.steps).clamp(max=known.shape[1] - 1)].transpose(0, 1)
        assert shape is not None
        parts = self.space, self.objective, shape, self.clone, self.distance
        return Problem(*parts, self._state, externals, self._past, self._before)

    def _improve(self, problem: Problem) -> None:
        space, plan, rounds = self.space, self._plan, self.setup.settings.mpc.rounds
        problem = replace(problem, deadline=time.monotonic() + (self.seconds or torch.inf))
        if plan is None:
            plan = space.joined(problem.cloned(space.steps)).mean(0)[:: space.held].transpose(0, 1)
            rounds += _FIRST_ROUNDS
        plan = space.allowed(plan[:, None], self._past)[:, 0]
        size = max(1, MOST_CELLS // linearised_cells(self.setup, space, self.simulator.members))
        parts = [slice(first, first + size) for first in range(0, len(plan), size)]
        for number in range(rounds):
            seed = self._steps * rounds + number
            plans, rollouts = zip(
                *(problem.part(part).improved(plan[part], Generator().manual_seed(seed)) for part in parts), strict=True
            )
            self._plan, self._age = (plan := torch.cat(plans)), 0
            self._expected = {name: torch.cat([each[name] for each in rollouts], 2) for name in rollouts[0]}
        self.simulator.raise_faults()

    def _first_action(self) -> Values:
        space = self.space
        if self._plan is not None and space.free.all():
            first = self._plan[:, 0]
        else:
            problem = self._problem({})
            values = problem.cloned(1) if self._plan is None else problem.simulate(self._plan[:, None], 1)
            first = space.joined(values).mean(0)[0]
        return {name: space.raw(name, cells) for name, cells in space.split(first).items()}

    def _shared(self, cells: Tensor) -> Tensor:
        return cells.expand(self.simulator.members, 1, -1, -1)
