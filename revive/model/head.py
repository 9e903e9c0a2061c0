"""From a network's outputs to the distribution of a node's columns."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import softplus

from revive.dataset import Scale, Slot, constant, wrap_last
from revive.model.correlation import as_loadings, first_loadings
from revive.model.distributions import (
    Atoms,
    Bounds,
    Categorical,
    Copula,
    DiscreteLogistic,
    Distribution,
    Joint,
    Mixture,
    Normal,
    Wrapped,
)
from revive.model.layers import log_softmax
from revive.model.prediction import Prediction
from revive.model.stored_keys import stores
from revive.task import Section

STD_FLOOR = 3e-5  # normalised; some 250 roundings of float32, so that likelihood ratios are not noise
_TO_ONE = 0.5413  # softplus(_TO_ONE) = 1
_LOGISTIC_SCALE = 0.5513  # of a logistic distribution whose standard deviation is 1


class NoiseStructure(Section):
    """Tuples have one entry for each continuous column, in normalised units, or else none."""

    components: int = 1
    """Normal components in each column's mixture."""
    rank: int = 0
    """The factors that the continuous columns' noise shares. With none, each column is drawn on its own."""
    point_masses: tuple[tuple[float, ...], ...] = ()
    """The values that have a probability of their own."""
    floors: tuple[float, ...] = ()
    """The least std."""
    limits: tuple[tuple[float | None, float | None], ...] = ()
    """Where the column was seen to saturate, below and above."""
    calibrates_from_mean: bool = False
    """Runs begun by versions up to 0.2.0 measured a mixture's errors from its mode, and resume in that way."""

    def describe(self) -> list[str]:
        phrases = {
            f"mixture of {self.components}": self.components > 1,
            "joint noise": self.rank,
            "point masses": self.point_masses,
            "saturation": self.limits,
        }
        return [phrase for phrase, applies in phrases.items() if applies]

    def within(self, scale: Scale) -> "NoiseStructure":
        """Without the limits that the logs behind this scale have passed."""
        slots, limits = [slot for slot in scale.slots if slot.column.kind == "continuous"], []
        for slot, (low, high) in zip(slots, self.limits, strict=False):
            below = low is not None and slot.normalise(slot.logged_low) < low - STD_FLOOR
            above = high is not None and slot.normalise(slot.logged_high) > high + STD_FLOOR
            limits.append((None if below else low, None if above else high))
        return self.model_copy(update={"limits": tuple(limits) if any(each != (None, None) for each in limits) else ()})

    def reductions(self) -> list["NoiseStructure"]:
        """Itself, and the simpler forms that a head of this one can also give. The simplest comes first."""
        return [
            self.model_copy(update={"components": components, "rank": rank})
            for components in sorted({1, self.components})
            for rank in sorted({0, self.rank})
        ]


def joint_rank(scale: Scale, most: int) -> int:
    """With one factor fewer than there are continuous columns, they can have any correlations."""
    return max(0, min(most, sum(slot.column.kind == "continuous" for slot in scale.slots) - 1))


@stores("std_factor", "loadings")
class Head(nn.Module):
    """Normalised columns come as categories, then discrete, then continuous. The last two kinds are `numeric`."""

    loadings: Tensor | None  # [M, 1, 1, continuous, rank + 1], to which the outputs are added

    def __init__(self, members: int, scale: Scale, noise: NoiseStructure) -> None:
        super().__init__()
        kinds = ("category", "discrete", "continuous")
        categories, discrete, continuous = ([s for s in scale.slots if s.column.kind == kind] for kind in kinds)
        self.categories = [slot.stop - slot.start for slot in categories]
        self.discrete, self.continuous, self.wrapping = len(discrete), len(continuous), scale.wrapping
        self.first_numeric, self.numeric = sum(self.categories), len(discrete) + len(continuous)
        self.components, self.atoms = noise.components, max(map(len, noise.point_masses), default=0)
        self.rank, self.calibrates_from_mean = noise.rank, noise.calibrates_from_mean
        shape = (3 * self.components if self.components > 1 else 0) + self.atoms
        self.sizes = [self.first_numeric, self.numeric, self.numeric, self.continuous * shape]
        self.sizes.append(self.continuous * (noise.rank + 1) if noise.rank else 0)
        loadings = first_loadings(self.continuous, noise.rank).repeat(members, 1, 1, 1, 1) if noise.rank else None
        self.register_buffer("loadings", loadings)
        self.use(noise)
        limits = noise.limits or ((None, None),) * self.continuous
        bounds = [_tightened(declared_bounds(slot), *limit) for slot, limit in zip(continuous, limits, strict=True)]
        self.bounded = any(math.isfinite(bound) for pair in bounds for bound in pair)
        grid = [slot.column.num or 2 for slot in discrete]
        self.most = max(grid, default=0)
        # [M, 1, 1, numeric] set by calibration, not by gradients
        self.std_factor = nn.Buffer(torch.ones(members, 1, 1, self.numeric))
        atoms = noise.point_masses or ((),) * self.continuous
        floors = noise.floors or (0.0,) * self.continuous
        self.least_residual_std = constant([0.2 / (num - 1) for num in grid] + [0.0] * self.continuous)
        self.floor = constant([max(floor, STD_FLOOR) for floor in [0.0] * self.discrete + [*floors]])
        self.columns = constant([slot.start for slot in scale.slots])
        self.grid = constant([float(num) for num in grid])
        self.low = constant([low for low, _ in bounds])
        self.high = constant([high for _, high in bounds])
        self.atom_values = constant([[*values, *[0.0] * (self.atoms - len(values))] for values in atoms])
        self.atom_active = constant([[place < len(values) for place in range(self.atoms)] for values in atoms])
        self.offsets = constant(torch.linspace(-0.5, 0.5, self.components))  # components that start equal stay so

    @property
    def outputs(self) -> int:
        return sum(self.sizes)

    @property
    def bounds(self) -> Bounds | None:
        return Bounds(self.low, self.high) if self.bounded else None

    def use(self, noise: NoiseStructure) -> None:
        """From now on it gives this reduction of its form."""
        self.mixed, self.joint = noise.components > 1, noise.rank > 0

    def by_column(self, cells: Tensor) -> Tensor:
        """[..., width] to [..., columns], where the first cell of a one-hot stands for all of it."""
        return cells[..., self.columns] if self.categories else cells

    def forward(self, outputs: Tensor, mean: Tensor, residual_std: Tensor, shifted: bool = True) -> "HeadPrediction":
        """The outputs set the std and, if `shifted`, move `mean`, both in units of `residual_std`."""
        logits, shift, raw_std, shape, raw_loadings = outputs.split(self.sizes, -1)
        if self.discrete:
            residual_std = torch.maximum(residual_std, self.least_residual_std)
        loc = torch.addcmul(mean, shift, residual_std) if shifted else mean
        return HeadPrediction(self, logits, loc, residual_std, raw_std, shape, raw_loadings)


@dataclass(frozen=True)
class HeadPrediction(Prediction):
    """The distribution is built on demand, since a rollout of means rarely needs it."""

    head: Head
    logits: Tensor
    loc: Tensor
    residual_std: Tensor
    raw_std: Tensor
    shape: Tensor
    raw_loadings: Tensor

    @cached_property
    def scale(self) -> Tensor:
        return softplus(self.raw_std + _TO_ONE) * (self.residual_std * self.head.std_factor) + self.head.floor

    @property
    def point(self) -> Tensor:
        head = self.head
        plain = not (head.categories or head.discrete or head.bounded or head.atoms)
        return wrap_last(self.loc, head.wrapping) if plain else self._joint(head.mixed, joint=False).point

    @property
    def mean(self) -> Tensor:
        return self.distribution.mean

    @property
    def mode(self) -> Tensor:
        return self.distribution.mode

    @property
    def agreed(self) -> Tensor:
        point, shared = self.point, self.head.first_numeric + self.head.discrete
        if not shared:
            return point
        agreed = self.distribution.consensus().expand_as(point)
        return torch.cat([agreed[..., :shared], point[..., shared:]], -1) if self.head.continuous else agreed

    def rsample(self, generator: Generator | None) -> Tensor:
        return self.distribution.rsample(generator)

    def tempered(self, temperature: float) -> "HeadPrediction":
        return replace(self, residual_std=self.residual_std * temperature)

    @cached_property
    def distribution(self) -> Distribution:
        return self._joint(self.head.mixed, self.head.joint)

    @property
    def coupled(self) -> Distribution:
        """The same, drawn from normal scores. So one seed gives like samples in every reduction of the noise."""
        return self._joint(self.head.mixed, joint=True)

    @property
    def without_mixture(self) -> Distribution:
        """With a single normal in place of a mixture."""
        return self._joint(mixed=False, joint=False)

    @property
    def marginals(self) -> Normal | Mixture:
        """Of the continuous columns, before any wrapping."""
        return self._continuous(self.head.mixed)

    def only(self, learning: str, windows: int) -> Distribution:
        """The distribution in the first `windows` of the batch, with a gradient to one field alone."""
        tensors = {each.name: getattr(self, each.name)[:, :, :windows] for each in fields(self)[1:]}
        held = {name: tensor if name == learning else tensor.detach() for name, tensor in tensors.items()}
        return HeadPrediction(self.head, **held).distribution

    def _joint(self, mixed: bool, joint: bool) -> Distribution:
        head, discrete = self.head, self.head.discrete
        parts: list[Distribution] = []
        if head.categories:
            parts += [Categorical(logits) for logits in self.logits.split(head.categories, -1)]
        if discrete:
            scale = _LOGISTIC_SCALE * self.scale[..., :discrete]
            parts.append(DiscreteLogistic(self.loc[..., :discrete], scale, head.grid, head.most))
        if head.continuous:
            continuous = self._copula(self._continuous(mixed)) if joint else self._continuous(mixed)
            parts.append(Wrapped(continuous, head.wrapping) if head.wrapping else continuous)
        return parts[0] if len(parts) == 1 else Joint(parts)

    def _copula(self, marginals: Normal | Mixture) -> Distribution:
        if not self.head.joint:
            return Copula(marginals, self.loc.new_zeros(*self.loc.shape[:-1], self.head.continuous, self.head.rank))
        raw = self.raw_loadings.unflatten(-1, (self.head.continuous, -1))
        return Copula(marginals, as_loadings(raw + self.head.get_buffer("loadings")))

    def _continuous(self, mixed: bool) -> Normal | Mixture:
        head = self.head
        loc, scale = (part[..., head.discrete :] if head.discrete else part for part in (self.loc, self.scale))
        if not (mixed or head.atoms):
            return Normal(loc, scale, head.bounds)
        shape = self.shape.unflatten(-1, (head.continuous, -1))
        loc, scale, log_weights = loc[..., None], scale[..., None], torch.zeros_like(loc[..., None])
        if mixed:
            logits, offsets, widths = shape[..., head.atoms :].chunk(3, -1)
            log_weights, offsets = log_softmax(logits), offsets + head.offsets
            loc = loc + scale * (offsets - (log_weights.exp() * offsets).sum(-1, keepdim=True))
            scale = scale * softplus(widths + _TO_ONE) + head.floor[head.discrete :, None]
        if not head.atoms:
            return Mixture(loc, scale, log_weights, head.bounds)
        atoms = Atoms(head.atom_values, head.atom_active)
        return Mixture(loc, scale, log_weights, head.bounds, atoms, shape[..., : head.atoms])


def _tightened(bounds: tuple[float, float], low: float | None, high: float | None) -> tuple[float, float]:
    return bounds[0] if low is None else low, bounds[1] if high is None else high


def declared_bounds(slot: Slot) -> tuple[float, float]:
    """Normalised, and infinite where the task file declares none, or the column wraps."""
    low, high = (None, None) if slot.column.wraps else (slot.column.low, slot.column.high)
    return -torch.inf if low is None else slot.normalise(low), torch.inf if high is None else slot.normalise(high)
