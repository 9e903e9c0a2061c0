"""The test of a plant's or a sensor's candidates: free runs under the logged inputs.

All other logged nodes come from the log. An input that reacts to the node is corrected by a linear model of that
reaction, for how far the run is from the log. So only the part that owes nothing to the plant's noise is replayed.
"""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from revive.dataset import Rows, Scale, Split, Values, logged_range
from revive.learn.structure.feedback import find_reaction
from revive.learn.structure.held_out_runs import Errors, HeldOutRuns
from revive.model import Prediction, Simulator, State
from revive.tape import scan
from revive.task import Settings, Task

_Carry = tuple[State, Tensor]
"""With how far the earlier rows were from the log."""


def scored_by(task: Task, name: str) -> str:
    """The variable in which a node's errors add up: the state that it is the change of, or else itself."""
    return next((each for each, node in task.nodes.items() if node.kind == "sum" and name in node.inputs), name)


class SimulationTest:
    def __init__(
        self, name: str, held_out: Split, scaling: Mapping[str, Scale], settings: Settings, lead_in: int = 0
    ) -> None:
        table, task = held_out.table, held_out.table.task
        self.scored = scored_by(task, name)
        self.imposed = [each for each in task.networks if each in table.observed and each != name]
        self._given = [*task.externals, *self.imposed]
        inputs = [each for each in self._given if each in table.widths and each != "done"]
        self._reaction = find_reaction(table, inputs, [name] if name != "done" else [])
        self.runs = HeldOutRuns.long([self.scored], held_out, scaling, settings, lead_in)

    @torch.no_grad()
    def __call__(self, simulator: Simulator) -> Errors:
        rows = self.runs.rows(max(node.past for name, node in simulator.networks.items() if name not in self.imposed))
        error = simulator.scaling[self.scored].difference(self._run(simulator, rows), rows.window.values[self.scored])
        return self.runs.errors(error, rows.window.known[self.scored], power=2)

    def _run(self, simulator: Simulator, rows: Rows) -> Tensor:
        """[M, T, B, W]. Of a category it gives the probabilities, whose squared error is the Brier score."""
        window, reaction, scaling = rows.window, self._reaction, simulator.scaling
        logged = {("held", name): window.held(name) for name in self._given}
        for name in reaction.variables:
            logged |= {("logged", name): window.values[name], ("known", name): window.known[name]}
        frame = sum(scaling[name].width for name in reaction.variables)
        ends = {name: [end.to(simulator.device) for end in logged_range(scaling[name])] for name in reaction.weights}

        def turn(carry: _Carry, row: dict[tuple[str, str], Tensor]) -> tuple[Values, _Carry]:
            (state, earlier), means = carry, {}

            def pick(name: str, prediction: Prediction) -> Tensor:
                means.update({name: prediction.mean} if scaling[name].slots[0].column.kind != "continuous" else {})
                return prediction.point

            def deviations(values: Values, before: str | None) -> Tensor:
                names = reaction.variables[: reaction.variables.index(before) if before else None]
                parts = [scaling[k].difference(values[k], row["logged", k]) * row["known", k] for k in names]
                joined = torch.cat([earlier[..., :0], *parts], -1)
                return torch.cat([pad(joined, (0, frame - joined.shape[-1])), earlier], -1)

            def react(name: str, values: Values, _: State) -> Tensor:
                return (row["held", name] + deviations(values, name) @ reaction.weights[name]).clamp(*ends[name])

            given = {name: row["held", name] for name in self._given if name not in reaction.weights}
            acting = {name: partial(react, name) for name in reaction.weights}
            values, state = simulator.step(state, given, pick, acting)
            after = deviations(values, None)[..., :-frame] if reaction.weights else earlier
            return {self.scored: means.get(self.scored, values[self.scored])}, (state, after)

        none = window.valid.new_zeros(simulator.members, 1, rows.batch, reaction.lags * frame).float()
        return scan(turn, (simulator.begin(rows), none), logged, rows.steps)[0][self.scored]
