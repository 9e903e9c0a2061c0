"""The distributions that nodes predict. Columns lie along the last axis, and only a `Copula` ties them together."""

from revive.model.distributions.base import Distribution
from revive.model.distributions.categorical import Categorical
from revive.model.distributions.copula import Copula
from revive.model.distributions.joint import Joint
from revive.model.distributions.logistic import DiscreteLogistic
from revive.model.distributions.mixture import Atoms, Mixture
from revive.model.distributions.normal import Bounds, Normal
from revive.model.distributions.wrapped import Wrapped

__all__ = [
    "Atoms",
    "Bounds",
    "Categorical",
    "Copula",
    "DiscreteLogistic",
    "Distribution",
    "Joint",
    "Mixture",
    "Normal",
    "Wrapped",
]
