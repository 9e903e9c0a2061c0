"""Probes a declared effect, such as "power lowers coil": one step, twice, with only the cause changed."""

import torch
from torch import Tensor

from revive.dataset import Rows
from revive.model.head import declared_bounds
from revive.model.simulator import Simulator, pick_point
from revive.task import Effect, ancestors, same_step_inputs

NUDGE = 0.1  # normalised, so a twentieth of the cause's range
BEYOND = 1.5  # "anywhere" spans this many times the range in force, within declared bounds
_ROUNDING = 1e-6


class Probe:
    def __init__(self, simulator: Simulator, effect: Effect) -> None:
        self.simulator, self.effect = simulator, effect
        self.path = _path(simulator, effect)
        """The nodes through which the cause acts. All others keep their logged values."""
        cause = simulator.scaling[effect.cause].raw_slots[effect.cause_column]
        self.column = simulator.scaling[effect.node].raw_slots[effect.column].start
        self.cause_column, self.levels = cause.start, cause.column.num
        low, high = (-1.0, 1.0) if self.levels else declared_bounds(cause)
        self.low, self.high = max(low, -BEYOND), min(high, BEYOND)
        self.nudge = 2 / (self.levels - 1) if self.levels else NUDGE

    def slopes(self, rows: Rows, anywhere: bool) -> tuple[Tensor, Tensor]:
        """[M, 1, B]: the slope at each window's first row, positive where the effect holds, and which rows count."""
        simulator, effect = self.simulator, self.effect
        first = simulator.fill(rows, simulator.hidden).window.map(lambda tensor: tensor[:, :1])
        fixed = [name for name in simulator.task.nodes if name not in self.path]
        given = {name: first.values[name] for name in (*simulator.task.externals, *fixed, effect.cause)}
        cause = given[effect.cause]
        chosen = torch.arange(cause.shape[-1], device=cause.device) == self.cause_column
        level = self._levels(cause) if anywhere else cause.clamp(max=self.high - self.nudge)
        state = simulator.begin(rows)
        before, after = (
            simulator.step(state, given | {effect.cause: torch.where(chosen, at, cause)}, pick_point)[0][effect.node]
            for at in (level, level + self.nudge)
        )
        inputs = {name for node in self.path for name in simulator.task.nodes[node].inputs}
        change = simulator.scaling[effect.node].difference(after, before)[..., self.column]
        return effect.sign * change / self.nudge, first.complete(sorted(inputs - self.path))

    def _levels(self, cause: Tensor) -> Tensor:
        """[B, 1]. Values of the cause that cover its range evenly, by the golden-ratio sequence."""
        share = (torch.arange(cause.shape[2], device=cause.device)[:, None] * 0.618034) % 1
        if self.levels:
            return (share * (self.levels - 1)).floor() * self.nudge - 1
        return self.low + share * (self.high - self.nudge - self.low)


@torch.no_grad()
def failure_rates(simulator: Simulator, rows: Rows) -> dict[str, dict[str, float]]:
    """For each effect, the share of rows and members with the wrong sign: at the logged cause, and anywhere."""
    rates: dict[str, dict[str, float]] = {}
    for effect in simulator.task.effects:
        probe, rates[effect.text] = Probe(simulator, effect), {}
        for where in ("logged", "anywhere"):
            slope, usable = probe.slopes(rows, anywhere=where == "anywhere")
            wrong = (slope * probe.nudge < -_ROUNDING) & usable
            rates[effect.text][where] = float(wrong.sum() / usable.sum().clamp(min=1))
    return rates


def _path(simulator: Simulator, effect: Effect) -> set[str]:
    """The nodes between cause and effect. A cloned action is left out, unless the cause acts only through it."""
    task = simulator.task
    graph = same_step_inputs({name: node.inputs for name, node in task.nodes.items()}, task.stacks)
    cloned = set(simulator.cloned_actions) - {effect.node}
    direct = {name: inputs for name, inputs in graph.items() if name not in cloned}
    links = direct if effect.cause in ancestors([effect.node], direct) else graph
    upstream = {effect.node} | ancestors([effect.node], links)
    return {name for name in upstream & task.nodes.keys() if effect.cause in ancestors([name], links)}
