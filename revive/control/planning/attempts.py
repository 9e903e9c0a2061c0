"""All that a planner needs before its verdict: a clone, and one attempt for each distance from that."""

import torch

from revive.control.optimisers.imitation import Imitation
from revive.control.optimisers.search import SearchContext
from revive.control.planning.planner import Planner


class PlannerAttempts(Imitation):
    def __init__(self, planner: Planner, context: SearchContext) -> None:
        super().__init__(planner.clone, context)
        self._planner = [planner]  # in a list, so that it is not stored twice

    @torch.no_grad()
    def finish(self) -> list[str]:
        warnings, (planner,) = super().finish(), self._planner
        for place, distance in enumerate(self.context.env.settings.attempts, 1):
            planner.distance.fill_(distance)
            assert self.context.entries is not None
            self.context.entries.enter(place)
        return warnings
