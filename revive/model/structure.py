"""A simulator's resolved structure. With the task, the scaling and the settings, it is enough to rebuild one."""

import pkgutil
from importlib import import_module
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, SerializeAsAny

from revive.model import nodes
from revive.model.bands import Bands
from revive.model.nodes.base import KINDS, LearnedNode, NodeStructure, resolve_shape
from revive.task import Node, Section, Settings, Task

for _module in pkgutil.iter_modules(nodes.__path__):  # each kind registers itself when it is imported
    import_module(f"{nodes.__name__}.{_module.name}")


def kind_of(node: Node) -> type[LearnedNode]:
    return next((kind for kind in KINDS.values() if kind.claims(node)), KINDS["network"])


def _as_its_kind(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    if str(stored.get("kind")) not in KINDS:
        raise ValueError(f"there is no kind of node called {stored.get('kind')!r}")
    return KINDS[stored["kind"]].structure_type.model_validate(stored)


class ModelStructure(Section):
    observed: tuple[str, ...]
    """The variables that the logs hold. All others are hidden."""
    nodes: dict[str, Annotated[SerializeAsAny[NodeStructure], BeforeValidator(_as_its_kind)]]
    feedback: bool
    """Whether the logged inputs react to the plant."""
    fits_measurements: bool
    """Whether free-run fitting trains measurements. The checkpoints of format 1 have no optimiser state for them."""
    bands: Bands = Bands()
    """Calibrated once training has ended."""

    def reshaped(self, task: Task, settings: Settings) -> Self:
        """With the networks that this task and these settings ask for. What they leave open stays as it is."""
        reshaped = {
            name: node.model_copy(update={"shape": resolve_shape(task, name, settings, node.shape.model_dump())})
            for name, node in self.nodes.items()
        }
        return self.model_copy(update={"nodes": reshaped})
