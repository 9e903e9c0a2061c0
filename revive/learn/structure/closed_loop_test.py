"""The test of a controller's candidates: sampled runs in which each steers the plant that has been chosen.

Under the logged states a controller that repeats its last action looks best, and it drifts once its own noise is fed
back (de Haan et al. 2019). Actions and states are scored by the CRPS (Gneiting and Raftery 2007), which no candidate
can lower by spreading more or less than the logs do.
"""

from collections.abc import Collection, Mapping

import torch

from revive.dataset import Scale, Split
from revive.learn.structure.held_out_runs import Errors, HeldOutRuns
from revive.model import Simulator, pick_sample
from revive.task import Settings

_DRAWS = 4


class ClosedLoopTest:
    def __init__(
        self, name: str, fitted: Collection[str], held_out: Split, scaling: Mapping[str, Scale], settings: Settings
    ) -> None:
        """The `fitted` nodes run too. All other logged ones come from the log, and so does `done`."""
        task, observed = held_out.table.task, held_out.table.observed
        running = {name, *fitted} - {"done"}
        self.imposed = [each for each in task.networks if each in observed and each not in running]
        outputs = (*task.transitions, *task.measurements)
        self._scored = [name, *(each for each in outputs if each in observed and each not in self.imposed)]
        self.runs = HeldOutRuns.long(self._scored, held_out, scaling, settings)

    @torch.no_grad()
    def __call__(self, simulator: Simulator) -> Errors:
        rows = self.runs.rows(max(node.past for name, node in simulator.networks.items() if name not in self.imposed))
        repeated = rows.map(lambda tensor: torch.cat([tensor] * _DRAWS, 2))
        same_noise = torch.Generator(simulator.device).manual_seed(0)
        run, scores = simulator.free_run(repeated, pick_sample(same_noise), self.imposed), []
        for name in self._scored:
            difference, drawn = simulator.scaling[name].difference, run[name]
            miss, spread = difference(drawn, repeated.window.values[name]), difference(drawn, drawn.roll(rows.batch, 2))
            scores.append((miss.abs() - spread.abs() / 2).unflatten(2, (_DRAWS, -1)).mean(2))
        known = torch.cat([rows.window.known[name] for name in self._scored], -1)
        return self.runs.errors(torch.cat(scores, -1), known, power=1)
