"""The normal distribution, censored as in the Tobit model (Tobin 1958): mass beyond a bound sits on the bound."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from revive.model.distributions.base import Distribution, TensorMap, entropy_term, safe_sqrt

TOLERANCE = 1e-6
"""A value this near to a bound or an atom counts as on it."""

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
ROOT_TWO = math.sqrt(2)

FAR = 1e6
"""Stands in for the distance to an infinite bound, whose gradient would be zero times infinity."""

REACH = 8.0
"""Standard deviations beyond which moments see no mass."""


MOST_SCORE = 6.0
"""Normal scores are cut off here, so that one outlier cannot decide a correlation."""


class Bounds(NamedTuple):
    """Each column's limits, [W], infinite where none is declared."""

    low: Tensor
    high: Tensor

    def snap(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`x` with values near or beyond a bound moved onto it, and the masks of those on the low and the high one."""
        on_low, on_high = x <= self.low + TOLERANCE, x >= self.high - TOLERANCE
        return torch.where(on_low, self.low, torch.where(on_high, self.high, x)), on_low, on_high


def standard_log_density(z: Tensor) -> Tensor:
    return -0.5 * z.square() - LOG_ROOT_TWO_PI


def standard_cdf(z: Tensor) -> Tensor:
    """Unlike `torch.special.ndtr`, this keeps its digits in the lower tail."""
    return 0.5 * torch.erfc(z / -ROOT_TWO)


def standard_log_cdf(z: Tensor) -> Tensor:
    """Beyond REACH it follows the asymptote -z²/2 - log(-z), to within 0.015.

    `torch.special.log_ndtr` is several times slower, and its gradient overflows in the far tail.
    """
    near = z.clamp(min=-REACH)
    beyond = near - z
    return standard_cdf(near).log() - beyond * (0.5 * beyond + REACH) - torch.log1p(beyond / REACH)


class Normal(Distribution):
    """`loc` and `scale`, [..., W], describe the variable before it is clamped to the bounds."""

    def __init__(self, loc: Tensor, scale: Tensor, bounds: Bounds | None = None) -> None:
        if loc.shape != scale.shape:
            loc, scale = torch.broadcast_tensors(loc, scale)
        self.loc, self.scale = loc, scale
        self.bounds = bounds

    @property
    def width(self) -> int:
        return self.loc.shape[-1]

    @property
    def mode(self) -> Tensor:
        return self._censor(self.loc)

    @property
    def mean(self) -> Tensor:
        if self.bounds is None:
            return self.loc
        # Each bound shifts the mode by scale * E[(Z - distance)+], which has no cancellation however far it is.
        unit = self.scale * ROOT_TWO
        gaps = torch.stack((self.loc - self.bounds.low, self.loc - self.bounds.high))
        u = (gaps.abs().clamp(max=FAR) / unit).clamp(max=REACH / ROOT_TWO)
        up, down = torch.addcmul((-u * u).exp(), u, u.erfc(), value=-math.sqrt(math.pi)).unbind()
        return torch.addcmul(self.mode, unit, up - down, value=0.5 / math.sqrt(math.pi))

    @property
    def std(self) -> Tensor:
        if self.bounds is None:
            return self.scale
        low, high = (z.double() for z in self.standard_bounds())  # the moments nearly cancel
        below, above = standard_cdf(low), standard_cdf(-high)
        at_low, at_high = standard_log_density(low).exp(), standard_log_density(high).exp()
        first = low * below + high * above + at_low - at_high
        second = 1 + (low.square() - 1) * below + (high.square() - 1) * above + low * at_low - high * at_high
        return self.scale * safe_sqrt(second - first.square()).to(self.scale.dtype)

    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        loc = self.loc
        noise = torch.randn(loc.shape, generator=generator, dtype=loc.dtype, device=loc.device)
        return self.quantile(noise)

    @property
    def has_masses(self) -> bool:
        return self.bounds is not None

    def quantile(self, scores: Tensor) -> Tensor:
        """The values at which the cumulative probability is that of these standard normal scores."""
        return self._censor(torch.addcmul(self.loc, self.scale, scores))

    def normal_scores(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest score whose `quantile` is `x`. They differ only where `x` has a mass."""
        x, on_low, on_high = (x, None, None) if self.bounds is None else self.bounds.snap(x)
        z = ((x - self.loc) / self.scale).clamp(-MOST_SCORE, MOST_SCORE)
        if on_low is None or on_high is None:
            return z, z
        return z.masked_fill(on_low, -REACH), z.masked_fill(on_high, REACH)

    def column_log_prob(self, x: Tensor) -> Tensor:
        """The log of a density between the bounds, and of a mass on them."""
        if self.bounds is None:
            return self._log_density((x - self.loc) / self.scale)
        x, on_low, on_high = self.bounds.snap(x)
        z = (x - self.loc) / self.scale
        return torch.where(on_low | on_high, standard_log_cdf(torch.where(on_low, z, -z)), self._log_density(z))

    def entropy(self) -> Tensor:
        whole = self.scale.log() + (LOG_ROOT_TWO_PI + 0.5)
        if self.bounds is None:
            return whole.sum(-1)
        low, high = self.standard_bounds()
        below, above = standard_cdf(low), standard_cdf(-high)
        cut = low * standard_log_density(low).exp() - high * standard_log_density(high).exp()
        return (entropy_term(below) + entropy_term(above) + (1 - below - above) * whole + 0.5 * cut).sum(-1)

    def map(self, fn: TensorMap) -> "Normal":
        return Normal(fn(self.loc), fn(self.scale), self.bounds)

    def standard_bounds(self) -> tuple[Tensor, Tensor]:
        """The bounds in standard deviations from `loc`, cut off at +-REACH."""
        if self.bounds is None:
            return torch.full_like(self.loc, -REACH), torch.full_like(self.loc, REACH)
        low, high = (((bound - self.loc).clamp(-FAR, FAR) / self.scale).clamp(-REACH, REACH) for bound in self.bounds)
        return low, high

    def _log_density(self, z: Tensor) -> Tensor:
        return torch.addcmul(-LOG_ROOT_TWO_PI - self.scale.log(), z, z, value=-0.5)

    def _censor(self, x: Tensor) -> Tensor:
        return x if self.bounds is None else x.clamp(self.bounds.low, self.bounds.high)
