"""The `graph` that users' losses and rules are given: one member of the simulator, in REVIVE's vocabulary."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from revive.dataset import Rows, Scale, TensorScale, Values
from revive.errors import suggest
from revive.model import Distribution, Simulator
from revive.task import Column


class Data(dict[str, Tensor]):
    """Rules deep-copy their data before editing it. Torch refuses that for tensors which carry a gradient."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Data":
        return Data({name: value.clone() for name, value in self.items()})


class Processor:
    """`process` goes from raw to normalised units, and `deprocess` back. Keys that are not variables pass through."""

    def __init__(self, scaling: Mapping[str, Scale], device: torch.device) -> None:
        self._arrays = scaling
        self._tensors = {name: TensorScale(scale).to(device) for name, scale in scaling.items()}

    def process_single(self, value: np.ndarray, name: str) -> np.ndarray:
        return self._arrays[name].encode(value) if name in self._arrays else value

    def deprocess_single(self, value: np.ndarray, name: str) -> np.ndarray:
        return self._arrays[name].decode(value) if name in self._arrays else value

    def process_single_torch(self, value: Tensor, name: str) -> Tensor:
        return self._tensors[name].encode(value) if name in self._tensors else value

    def deprocess_single_torch(self, value: Tensor, name: str) -> Tensor:
        return self._tensors[name].decode(value) if name in self._tensors else value

    def process(self, data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: self.process_single(value, name) for name, value in data.items()}

    def deprocess(self, data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: self.deprocess_single(value, name) for name, value in data.items()}

    def process_torch(self, data: Mapping[str, Tensor]) -> Data:
        return Data({name: self.process_single_torch(value, name) for name, value in data.items()})

    def deprocess_torch(self, data: Mapping[str, Tensor]) -> Data:
        return Data({name: self.deprocess_single_torch(value, name) for name, value in data.items()})


class UserNode:
    def __init__(self, simulator: Simulator, member: int, name: str, processor: Processor) -> None:
        self._simulator, self._member = simulator, member
        self.name, self.processor = name, processor
        self.input_names = list(simulator.task.nodes[name].inputs)
        self.node_type = "network" if name in simulator.networks else "function"

    def __call__(self, data: Mapping[str, Tensor]) -> Distribution | Tensor:
        """Normalised inputs to a distribution, or to a tensor if there is none. [T, B, W] is read as a sequence."""
        simulator, leading = self._simulator, data[self.input_names[0]].shape[:-1]
        names = [name for name in (*self.input_names, self.name) if name in self.input_names or name in data]
        values = {name: self._for_all_members(data[name]) for name in names}
        if self.node_type == "function":
            return simulator.nodes[self.name](values)[self._member].reshape(*leading, -1)
        node = simulator.networks[self.name]
        prediction = node.teacher_forced(self._as_rows(values))
        if not node.has_likelihood:
            return prediction.point[self._member].reshape(*leading, -1)
        return prediction.distribution.map(lambda part: part[self._member].reshape(*leading, *part.shape[3:]))

    def _for_all_members(self, value: Tensor) -> Tensor:
        sequence = value if value.ndim == 3 else value.reshape(1, -1, value.shape[-1])
        return sequence.expand(self._simulator.members, -1, -1, -1)

    def _as_rows(self, values: Values) -> Rows:
        first = values[self.input_names[0]]
        unknown = first.new_full((*first.shape[:-1], self._simulator.scaling[self.name].width), torch.nan)
        return Rows.from_gaps({self.name: unknown} | values, torch.ones_like(first[..., 0], dtype=torch.bool))


class UserGraph(Mapping[str, list[str]]):
    """Maps each node, in run order, to the names of its inputs."""

    def __init__(self, simulator: Simulator, member: int) -> None:
        task = simulator.task
        self._states = task.states
        self.processor = Processor(simulator.scaling, simulator.device)
        self.nodes = {name: UserNode(simulator, member, name, self.processor) for name in task.nodes}
        self.descriptions = {name: list(map(describe_column, columns)) for name, columns in task.columns.items()}

    def __getitem__(self, name: str) -> list[str]:
        return self.get_node(name).input_names

    def __iter__(self) -> Iterator[str]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def get_node(self, name: str) -> UserNode:
        if name not in self.nodes:
            raise KeyError(f"The graph has no node {name!r}. {suggest(name, self.nodes)}")
        return self.nodes[name]

    def compute_node(self, name: str, data: Mapping[str, Tensor]) -> Distribution | Tensor:
        return self.get_node(name)(data)

    def state_transition(self, values: Mapping[str, Tensor]) -> Data:
        """A new mapping, with each `next_x` of `values` as `x`."""
        return Data({name: values[f"next_{name}"] for name in self._states if f"next_{name}" in values})


def member_graphs(simulator: Simulator) -> list[UserGraph]:
    return [UserGraph(simulator, member) for member in range(simulator.members)]


def describe_column(column: Column) -> dict[str, dict[str, Any]]:
    entry = {"min": column.low, "max": column.high, "num": column.num, "values": list(column.values) or None}
    given = {key: value for key, value in (entry | {"wraps": column.wraps or None}).items() if value is not None}
    return {column.name: {"type": column.kind, "fit": column.fit} | given}
