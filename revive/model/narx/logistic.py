"""Logistic regression for a node's two-valued columns, such as a trip or the end of an episode.

These often switch at a threshold, which takes weights far larger than a network reaches by small steps.
"""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor, nn

from revive.dataset import Rows, Scale
from revive.model.narx.features import Features
from revive.model.narx.least_squares import with_hidden_zero
from revive.model.nodes.base import NodeSetup
from revive.model.stored_keys import stores

_PRIOR_SCALE = 2.5


def two_valued(scale: Scale) -> list[int]:
    """The cell of each such column's second value."""
    return [slot.start + 1 for slot in scale.slots if slot.column.kind == "category" and slot.stop - slot.start == 2]


@stores("weights")
class LogisticRegression(nn.Module):
    """From a node's present inputs to the logits of its categories."""

    def __init__(self, members: int, inputs: int, logits: int) -> None:
        super().__init__()
        self.weights = nn.Buffer(torch.zeros(members, 1, inputs + 1, logits))

    def forward(self, current: Tensor) -> Tensor:
        return current @ self.weights[..., :-1, :] + self.weights[..., -1:, :]

    def fit(self, features: Features, setup: NodeSetup, sample: Rows) -> None:
        rows = with_hidden_zero(sample, setup)
        inputs, usable = features.current(rows.values), rows.usable(setup.name, setup.node.inputs)
        for member, weights in enumerate(self.weights):
            for cell in two_valued(setup.scaling[setup.name]):
                known = usable[member, ..., cell]
                chosen = inputs[member][known], rows.values[setup.name][member, ..., cell][known]
                weights[0, :, cell] = torch.from_numpy(fit_logistic(*(each.double().cpu().numpy() for each in chosen)))


def fit_logistic(inputs: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The weights of standardised inputs, then the constant.

    Cauchy priors keep them finite where a threshold explains every row, yet let it be sharp (Gelman et al. 2008).
    """
    design = np.column_stack([inputs, np.ones(len(inputs))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, spread = design @ weights, _PRIOR_SCALE**2 + weights**2
        value = (np.logaddexp(0, logits) - outcomes * logits).sum() + np.log(spread).sum()
        return value, design.T @ (expit(logits) - outcomes) + 2 * weights / spread

    def curvature(weights: np.ndarray) -> np.ndarray:
        """The prior's part is an upper bound, which keeps it positive."""
        chance = expit(design @ weights)
        return design.T * (chance * (1 - chance)) @ design + np.diag(2 / (_PRIOR_SCALE**2 + weights**2))

    return minimize(loss, np.zeros(design.shape[1]), jac=True, hess=curvature, method="trust-exact").x
