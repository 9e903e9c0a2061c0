"""The order in which latent models are tried. Each step up is taken while held-out runs improve and work is left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from revive.model.state_space.identification import Budget, Criterion, Estimate, fitting_windows, for_each
from revive.model.state_space.records import Records
from revive.model.state_space.subspace import Subspace
from revive.model.state_space.system import System
from revive.model.threads import side_by_side

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
FIRST_UNITS, MOST_UNITS = 4, 32
WORK = 200.0
"""For one node's whole search, in the units of `Budget`."""

_CELLS_PER_WEIGHT = 5
_LINEAR_ITERATIONS, _FIRST_ITERATIONS, _MORE_ITERATIONS, _LEAST_ITERATIONS = 15, 50, 80, 8
_REFIT_ITERATIONS = 20
_DRAWS, _HEAT = 4, 20  # in a race, and the iterations of each
_TEST_COST = 1.5e-3  # for each step of a held-out run
_LAST_ROWS = 2, 4  # a member's last fit has from this many to this many times the rows, as work allows
_LONG_RUN = 40  # horizons
_LOST = 1.0  # a log error this much higher means that a fit has gone astray
_BETTER = 0.02  # off the log error, for a step up to count
_PATIENCE = 2  # steps up that may fail in a row
_NEAR = 0.25  # orders whose linear fit is this near to the best one's log error are tried with hidden units
_HOPELESS = 1.0  # a linear fit whose log error is this far above that of least squares without memory has failed
_LOCAL_MINIMUM = 0.3  # a member whose log error is this far above the best one's starts again from that


class Tried(NamedTuple):
    estimates: list[Estimate]
    """One for each member."""
    score: float = np.inf

    @property
    def order(self) -> int:
        return self.estimates[0].fit.system.order

    @property
    def stable(self) -> bool:
        return self.estimates[0].radius <= 1

    def by(self, criterion: Criterion, budget: Budget) -> "Tried":
        return self._replace(estimates=for_each(self.estimates, lambda each, own: each.by(criterion, own), budget))


@dataclass
class Search:
    records: list[Records]
    """Each member's."""
    judge: Callable[[Tried], float]
    """Enters a fit as a candidate, and gives the log of its held-out error."""
    preferred: Callable[[Sequence[Tried]], Tried]
    """The one that would win among some that have been judged."""
    baseline: float
    """The score of least squares without memory."""
    horizon: int
    feedback: bool
    budget: Budget
    rng: np.random.Generator

    def run(self) -> None:
        total = self.budget.left
        linear = self._linear(reserve=0.7 * total)
        if not linear or self._hopeless(linear):
            return
        best = self.preferred(linear)
        criterion: Criterion = "prediction" if self.feedback else "simulation"
        linear = sorted((each for each in linear if each.stable == best.stable), key=_score)
        least = min(each.order for each in linear if each.score <= best.score + _NEAR)
        nonlinear: list[Tried] = []
        for order in sorted({each.order for each in linear if each.order >= least}):
            starts = [each.by(criterion, self.budget) for each in linear if each.order == order]
            if tried := self._grown(starts, FIRST_UNITS, _FIRST_ITERATIONS, 0.25):
                nonlinear.append(tried)
            losing = len(nonlinear) > _PATIENCE and min(map(_score, nonlinear)) > best.score
            if losing or _stalled(nonlinear) or self.budget.left < 0.45 * total:
                break
        if nonlinear:
            self._enlarge(min(nonlinear, key=_score), best.score)

    def _linear(self, reserve: float) -> list[Tried]:
        records, found = self.records, list[Tried]()
        subspaces, outputs = [Subspace(each) for each in records], records[0].outputs.shape[1]
        for order in [
            order for order in ORDERS if records[0].rank <= order <= min(each.most_order for each in subspaces)
        ]:
            if found and order < outputs and self._hopeless(found):
                continue
            windows = [fitting_windows(each, self.horizon, order) for each in records]
            systems = [each.system(order) for each in subspaces]
            ways: list[tuple[Criterion, float]] = [("simulation", 1.0), ("prediction", 1.0)]
            if self.feedback and min(system.radius for system in systems) > 1:
                ways.append(("prediction", np.inf))  # only a controller could have kept an unstable plant in range
            starts = [[Estimate.begin(*pair, *way) for pair in zip(systems, windows, strict=True)] for way in ways]
            if not (tried := self._improved([Tried(start) for start in starts], _LINEAR_ITERATIONS, 0.08)):
                break
            failed_before, found = found and self._hopeless(found), found + tried
            if failed_before and order >= outputs and self._hopeless(tried):
                break
            # Fewer states than outputs say little, and a nonlinearity hides what a few more would add.
            enough = order >= max(8, outputs)
            stalled = sum(self.preferred(found).order < each <= order for each in ORDERS) >= _PATIENCE
            if (enough and stalled) or self.budget.left < reserve:
                break
        return found

    def _hopeless(self, tried: list[Tried]) -> bool:
        return min(map(_score, tried)) > self.baseline + _HOPELESS

    def _enlarge(self, best: Tried, linear_score: float) -> None:
        units = FIRST_UNITS
        while (units := 2 * units) <= MOST_UNITS:
            tried = self._grown([best], units, _MORE_ITERATIONS, 0.5)
            if not tried or tried.score > min(best.score, linear_score) - _BETTER:
                break
            best = tried
        if best.score < linear_score and best.stable:
            other = best.by("simulation" if self.feedback else "prediction", self.budget)
            self._improved([other], _FIRST_ITERATIONS, 0.3)

    def _grown(self, starts: list[Tried], units: int, iterations: int, share: float) -> Tried | None:
        """New hidden units often end in a local minimum. So several draws race, and each member's best goes on."""
        tries = [[each.grown(units, self.rng) for each in start.estimates] for start in (starts * _DRAWS)[:_DRAWS]]
        cost = _HEAT * sum(each.cost for each in tries[0])
        draws = int(min(_DRAWS, share * self.budget.left / 2 / cost)) if _has_rows_for(tries[0][0]) else 0
        if draws > 1:
            raced = self._fitted([(draw, _HEAT) for draw in tries[:draws]])
            tries = [[min(member, key=lambda each: each.error) for member in zip(*raced, strict=True)]]
        return next(iter(self._improved([starts[0]._replace(estimates=tries[0])], iterations, share)), None)

    def _improved(self, starts: list[Tried], iterations: int, share: float) -> list[Tried]:
        """Without any that has too many weights for the rows, or too little work in this `share` of what is left."""
        fits = []
        for estimates in (start.estimates for start in starts):
            affordable = min(iterations, int(share * self.budget.left / sum(each.cost for each in estimates)))
            if affordable >= _LEAST_ITERATIONS and _has_rows_for(estimates[0]):
                fits.append((estimates, affordable))
        self.budget.left -= _TEST_COST * self.horizon * len(fits)
        return [Tried(estimates, self.judge(Tried(estimates))) for estimates in self._fitted(fits)]

    def _fitted(self, fits: list[tuple[list[Estimate], int]]) -> list[list[Estimate]]:
        """Each of these members' estimates after so many iterations."""
        iterations = {id(each): count for estimates, count in fits for each in estimates}
        every = [each for estimates, _ in fits for each in estimates]
        done = iter(for_each(every, lambda each, own: each.improved(iterations[id(each)], own), self.budget))
        return [[next(done) for _ in estimates] for estimates, _ in fits]


def for_all_members(
    found: Sequence[Estimate], records: Sequence[Records], everything: Records, horizon: int, work: float
) -> list[Estimate]:
    """Each member's last fit, on its own rows. One that has no fit yet, or a poor one, starts from the best."""
    best = min(found, key=lambda each: each.error)

    def last_fit(member: int) -> Estimate:
        start = found[member] if member < len(found) and found[member].error < best.error + _LOCAL_MINIMUM else best
        times = np.clip(work / len(records) / (_FIRST_ITERATIONS * start.cost), *_LAST_ROWS)
        windows = fitting_windows(records[member], horizon, start.fit.system.order, times, member / len(records))
        moved = start.moved_to(windows)
        iterations = int(np.clip(work / len(records) / moved.cost, _LEAST_ITERATIONS, _FIRST_ITERATIONS))
        moved = moved.improved(iterations, Budget(work)) if np.isfinite(moved.cost) else start
        # On other windows a sharply nonlinear system may not find its first states.
        return moved if moved.error < start.error + _LOST else start

    members = side_by_side(last_fit, range(len(records)), _LAST_ROWS[1] * best.jacobian_bytes)
    if best.radius > 1:
        return members
    # Free first states can hide a slow instability. A member that has one gives way to the steadiest.
    long = everything.windows(_LONG_RUN * horizon, _LONG_RUN * horizon)
    drifts = [each.error_from_history(long) for each in members]
    steadiest = members[int(np.argmin(drifts))]
    return [each if drift <= min(drifts) + _LOST else steadiest for each, drift in zip(members, drifts, strict=True)]


def refitted(
    start: System, records: Records, criterion: Criterion, stable: bool, horizon: int, work: float
) -> Estimate:
    """One member's fit to other rows, from its earlier system."""
    # As in `Estimate.grown`, hidden units may not take the place of the linear part's forgetting.
    radius = np.inf if not stable else (1 + min(start.radius, 1.0)) / 2 if start.units else 1.0
    begun = Estimate.begin(start, fitting_windows(records, horizon, start.order, _LAST_ROWS[0]), criterion, radius)
    if not np.isfinite(begun.cost):
        begun = begun.moved_to(fitting_windows(records, horizon, start.order))
    iterations = int(np.clip(work / begun.cost, _LEAST_ITERATIONS, _REFIT_ITERATIONS))
    return begun.improved(iterations, Budget(work)) if np.isfinite(begun.cost) else begun


def _has_rows_for(estimate: Estimate) -> bool:
    return _CELLS_PER_WEIGHT * estimate.weights <= estimate.windows.known.sum()


def _score(tried: Tried) -> float:
    return tried.score


def _stalled(ladder: Sequence[Tried]) -> bool:
    earlier, last = ladder[:-_PATIENCE], ladder[-_PATIENCE:]
    return bool(earlier) and min(map(_score, last)) > min(map(_score, earlier)) - _BETTER
