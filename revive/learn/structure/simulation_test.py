"""The test of a plant's or a sensor's candidates: free runs under the logged inputs.

All other logged nodes come from the log. An input that reacts to the node is corrected by a linear model of that
reaction, for how far the run is from the log. So only the part that owes nothing to the plant's noise is replayed.
"""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from revive.dataset import Rows, Scale, Split, Values, logged_range
from revive.learn.structure.feedback import find_reaction
from revive.learn.structure.held_out_runs import Errors, HeldOutRuns
from revive.model import Prediction, Simulator, State
from revive.task import Settings, Task


def scored_by(task: Task, name: str) -> str:
    """The variable in which a node's errors add up: the state that it is the change of, or else itself."""
    return next((each for each, node in task.nodes.items() if node.kind == "sum" and name in node.inputs), name)


class SimulationTest:
    def __init__(self, name: str, held_out: Split, scaling: Mapping[str, Scale], settings: Settings) -> None:
        table, task = held_out.table, held_out.table.task
        self.scored = scored_by(task, name)
        self.imposed = [each for each in task.networks if each in table.observed and each != name]
        self._given = [*task.externals, *self.imposed]
        inputs = [each for each in self._given if each in table.widths and each != "done"]
        self._reaction = find_reaction(table, inputs, [name] if name != "done" else [])
        self.runs = HeldOutRuns.long([self.scored], held_out, scaling, settings)

    @torch.no_grad()
    def __call__(self, simulator: Simulator) -> Errors:
        rows = self.runs.rows(max(node.past for name, node in simulator.networks.items() if name not in self.imposed))
        error = simulator.scaling[self.scored].difference(self._run(simulator, rows), rows.window.values[self.scored])
        return self.runs.errors(error, rows.window.known[self.scored], power=2)

    def _run(self, simulator: Simulator, rows: Rows) -> Tensor:
        """[M, T, B, W]. Of a category it gives the probabilities, whose squared error is the Brier score."""
        window, reaction = rows.window, self._reaction
        logged = {name: window.held(name) for name in self._given}
        state, trace, means = simulator.begin(rows), [], {}
        frame = sum(simulator.scaling[name].width for name in reaction.variables)
        earlier = window.valid.new_zeros(simulator.members, 1, rows.batch, reaction.lags * frame).float()
        ends = {
            name: [end.to(earlier.device) for end in logged_range(simulator.scaling[name])] for name in reaction.weights
        }

        def pick(name: str, prediction: Prediction) -> Tensor:
            categories = simulator.scaling[name].slots[0].column.kind != "continuous"
            means.update({name: prediction.mean} if categories else {})
            return prediction.point

        def deviations(values: Values, step: int, before: str | None) -> Tensor:
            names = reaction.variables[: reaction.variables.index(before) if before else None]
            parts = [
                simulator.scaling[name].difference(values[name], window.values[name][:, step, None])
                * window.known[name][:, step, None]
                for name in names
            ]
            joined = torch.cat([earlier[..., :0], *parts], -1)
            return torch.cat([torch.nn.functional.pad(joined, (0, frame - joined.shape[-1])), earlier], -1)

        def react(name: str, step: int, values: Values, _: State) -> Tensor:
            return (logged[name][:, step, None] + deviations(values, step, name) @ reaction.weights[name]).clamp(
                *ends[name]
            )

        for step in range(rows.steps):
            given = {name: cells[:, step, None] for name, cells in logged.items() if name not in reaction.weights}
            values, state = simulator.step(
                state, given, pick, {name: partial(react, name, step) for name in reaction.weights}
            )
            trace.append(means.get(self.scored, values[self.scored]))
            if reaction.weights:
                earlier = deviations(values, step, None)[..., :-frame]
        return torch.cat(trace, 1)
