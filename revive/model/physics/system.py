"""All that is fitted about a node's equations.

    x⁻ = Φ(x, u, constants) + V [tanh(W [x, u, 1]), 1] + w      y = the columns of x⁻, + e

Φ integrates the rates over one row. The state x is scaled to about ±1: the columns, then the hidden states, then any
disturbances. A disturbance adds to one state's rate, and decays from row to row.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from revive.model.physics.integrators import Integrator


@dataclass(frozen=True)
class System:
    """NumPy arrays in the fit. In a node they are tensors, with the axes [M, 1, ...] in front."""

    integrator: Integrator
    constants: Any
    """[parameters], in plant units."""
    centre: Any
    """[states]. A state in plant units is `centre + spread * x`."""
    spread: Any
    decay: Any
    """[states], or empty without disturbances."""
    process: Any
    """[states + disturbances]. The variances of w."""
    sensor: Any
    """[columns]. The variances of e."""
    hidden: Any
    """[features, units]. W, which has no columns if there is no residual network."""
    output: Any
    """[units + 1, states]. V."""

    @property
    def states(self) -> int:
        return self.centre.shape[-1]

    @property
    def order(self) -> int:
        """With the disturbances."""
        return self.process.shape[-1]

    @property
    def units(self) -> int:
        return self.hidden.shape[-1]

    @property
    def disturbance_variances(self) -> Any:
        """In the long run."""
        return self.process[..., self.states :] / (1 - self.decay**2)

    def map(self, change: Callable[[Any], Any]) -> "System":
        return replace(self, **{name: change(getattr(self, name)) for name in ARRAYS})


ARRAYS = tuple(field.name for field in fields(System) if field.name != "integrator")
