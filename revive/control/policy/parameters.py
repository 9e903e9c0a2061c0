"""The tunable parameters of a controller that the user keeps as an expert function."""

import numpy as np
import torch
from torch import Generator, nn

from revive.control.controller import ControllerSetup, LearnedController
from revive.dataset import Rows
from revive.model import Acting, stores
from revive.task import Task


def tuned_actions(task: Task) -> tuple[str, ...]:
    """The expert functions that read a tunable variable and do not carry a state. Failing those, the tunables."""
    functions = [node for node in task.nodes.values() if node.kind == "function" and not task.is_plant(node.name)]
    return tuple(node.name for node in functions if set(node.inputs) & set(task.tunable)) or task.tunable


def only_parameters(task: Task) -> tuple[str, ...]:
    """The tunables that no network reads. A value of theirs that was never logged is no extrapolation."""
    learned_from = {name for node in task.networks for name in task.nodes[node].inputs}
    return tuple(name for name in task.tunable if name not in {*learned_from, *tuned_actions(task)})


@stores("cells")
class Parameters(LearnedController):
    """A value for each column of the tunable variables."""

    name, first_name = "the tuned controller", "the logged tuning"

    def __init__(self, setup: ControllerSetup, generator: Generator) -> None:
        super().__init__(setup, generator)
        self.scales = {name: setup.scaling[name] for name in setup.task.tunable}
        self.slots = [slot for scale in self.scales.values() for slot in scale.raw_slots]
        # [1, columns], float64 in plant units
        self.cells = nn.Buffer(torch.zeros(1, len(self.slots), dtype=torch.float64))

    @property
    def values(self) -> dict[str, np.ndarray]:
        parts = self.cells[0].cpu().clone().split([len(scale.columns) for scale in self.scales.values()])
        return {name: part.numpy() for name, part in zip(self.scales, parts, strict=True)}

    def fit(self, logged: Rows) -> None:
        """Starts from the parameters that were logged most often."""
        logged = logged.window
        complete = logged.complete(self.scales)
        raw = [scale.decode(logged.values[name][complete].cpu().numpy()) for name, scale in self.scales.items()]
        rows, counts = np.unique(np.concatenate(raw, -1), axis=0, return_counts=True)
        low, high = np.array([(slot.low, slot.high) for slot in self.slots]).T
        self.cells.copy_(torch.from_numpy(rows[counts.argmax()].clip(low, high)))

    def acting(self, rows: Rows) -> Acting:
        shape = (len(rows.valid), 1, rows.batch, -1)
        encoded = {name: torch.from_numpy(self.scales[name].encode(raw)) for name, raw in self.values.items()}
        given = {name: cells.to(rows.valid.device).expand(shape) for name, cells in encoded.items()}
        return {name: lambda *_, cells=cells: cells for name, cells in given.items()}

    def describe(self) -> list[str]:
        cells = zip(self.slots, self.cells[0].tolist(), strict=True)
        return [f"The tuned parameters are {', '.join(f'{slot.column.name} = {cell:.5g}' for slot, cell in cells)}."]
