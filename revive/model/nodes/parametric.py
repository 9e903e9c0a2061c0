"""The loss and the calibration of nodes whose `Head` gives a distribution in closed form."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from revive.dataset import Rows
from revive.model.correlation import fitted_loadings
from revive.model.distributions.normal import TOLERANCE
from revive.model.head import STD_FLOOR, Head, HeadPrediction, NoiseStructure
from revive.model.nodes.base import LearnedNode, MaskedMean
from revive.model.stored_keys import stores

_SHAPE_COLUMNS = 4  # mixtures and copulas are costly, so wider nodes fit them on a part of each batch
_LEAST_JOINT_WINDOWS = 64  # a copula is the costlier, and takes a quarter of any batch that has so many


@stores("head")
class ParametricNode(LearnedNode):
    has_likelihood = True
    head: Head

    def teacher_forced(self, rows: Rows) -> HeadPrediction:
        """For a node without a state."""
        return self(rows.window.values, None)[0]

    def loss(self, rows: Rows, usable: Tensor, mean: MaskedMean, fitting: bool) -> Tensor:
        return self._loss_of(self.teacher_forced(rows), rows.window.values[self.name], usable, mean, fitting)

    def _loss_of(
        self, prediction: HeadPrediction, target: Tensor, usable: Tensor, mean: MaskedMean, fitting: bool
    ) -> Tensor:
        if (loss_type := self.setup.node.options.loss_type) != "nll":
            error = self.setup.scaling[self.name].difference(_differentiable_mode(prediction), target)
            return mean(error.abs() if loss_type == "mae" else error.square(), usable).sum(-1)
        head, known, usable = self.head, usable, self.head.by_column(usable)
        if not fitting:
            loss = mean(-prediction.distribution.column_log_prob(target), usable).sum(-1)
            return loss - mean(prediction.distribution.dependence(target, known), known.any(-1))
        # A mixture's likelihood favours its tallest component and lets the mean drift. So a single normal is fitted
        # for the mean and the std, and the mixture for the shape around them.
        nll = -prediction.without_mixture.column_log_prob(target)
        loss = mean(nll * self._beta_weights(prediction, usable, mean), usable).sum(-1)
        windows = target.shape[2]
        some = math.ceil(windows * max(0.25, _SHAPE_COLUMNS / max(head.continuous, 1)))
        target, usable, known = (each[:, :, :some] for each in (target, usable, known))
        if head.mixed:
            loss = loss - mean(prediction.only("shape", some).column_log_prob(target), usable).sum(-1)
        if head.joint:  # fitted to the columns' distributions as they are (Joe and Xu 1996)
            some = min(some, max(_LEAST_JOINT_WINDOWS, windows // 4))
            target, known = target[:, :, :some], known[:, :, :some]
            loss = loss - mean(prediction.only("raw_loadings", some).dependence(target, known), known.any(-1))
        return loss / 2 if head.mixed else loss

    def calibrate(self, rows: Rows, usable: Tensor, mean: MaskedMean, refitted: bool) -> None:
        """Where no loss has trained the std or the correlations, makes them those of the held-out errors."""
        prediction, head, first = self.teacher_forced(rows), self.head, self.head.first_numeric
        target, usable = rows.window.values[self.name][..., first:], usable[..., first:]
        # These losses ignore the std. Free runs may still have moved it, since near a bound it shifts the mean.
        ignored = self.setup.node.options.loss_type in ("mae", "mse")
        untrained = (mean(prediction.raw_std.abs(), usable) == 0) | (refitted or ignored)
        centre, std = prediction.mode[..., first:], prediction.scale
        if head.calibrates_from_mean and (head.components > 1 or head.atoms):
            # The mode of a mixture may lie far from its mean, and the std has no say in a point mass.
            smooth, discrete = _without_point_masses(prediction).distribution, head.discrete
            centre = torch.cat([centre[..., :discrete], smooth.mean[..., first + discrete :]], -1)
            std = torch.cat([std[..., :discrete], smooth.std[..., first + discrete :]], -1)
            usable = usable & ~_on_point_mass(head, target)
        error = self.setup.scaling[self.name].difference(centre, target)
        self._scale_std(std, usable, mean, mean(error.square(), usable).sqrt(), untrained)
        self.correlate(rows, mean)

    def correlate(self, rows: Rows, mean: MaskedMean) -> None:
        """Gives the members whose loadings no loss has trained the correlations of their errors on these rows."""
        head, window = self.head, rows.window
        if head.loadings is None:
            return
        prediction, target = self.teacher_forced(rows), window.values[self.name]
        nearest = prediction.point + self.setup.scaling[self.name].difference(target, prediction.point)
        low, high = prediction.marginals.normal_scores(nearest[..., -head.continuous :])
        usable = window.usable(self.name, self.inputs)[..., -head.continuous :] & (low == high)
        untrained = mean(prediction.raw_loadings.abs().sum(-1), window.valid) == 0
        fitted = fitted_loadings(low, usable, mean, head.rank)[:, None, None]
        head.loadings.copy_(torch.where(untrained.view(-1, 1, 1, 1, 1), fitted, head.loadings))

    def set_std(self, rows: Rows, usable: Tensor, mean: MaskedMean, std: Tensor) -> None:
        usable, std = usable[..., self.head.first_numeric :], std[..., self.head.first_numeric :]
        self._scale_std(self.teacher_forced(rows).scale, usable, mean, std, std.isfinite())

    def describe_noise(self) -> list[str]:
        return self.structure.noise.describe()

    def use_noise(self, noise: NoiseStructure) -> None:
        self.head.use(noise)

    def _scale_std(self, predicted: Tensor, usable: Tensor, mean: MaskedMean, std: Tensor, chosen: Tensor) -> None:
        """Makes the root mean square of the `predicted` std equal `std`, [M, numeric], in the `chosen` columns."""
        present = mean((predicted - self.head.floor).square(), usable).sqrt()
        factor = torch.where(chosen & (present > 0), std.clamp(min=STD_FLOOR) / present, 1.0)
        self.head.std_factor.mul_(factor[:, None, None])

    def _beta_weights(self, prediction: HeadPrediction, usable: Tensor, mean: MaskedMean) -> Tensor | float:
        """Beta-NLL with beta = 0.5 (Seitzer et al. 2022): each row counts by its detached std, here over the mean std.

        The plain likelihood divides an error by the variance, and so neglects the rows that it finds hard at first.
        """
        continuous = self.head.continuous
        if not (continuous and self.setup.settings.cloning.beta_nll):
            return 1.0
        std = prediction.scale.detach()[..., -continuous:]
        typical = mean(std, usable[..., -continuous:]).clamp(min=STD_FLOOR)
        return pad(std / typical[:, None, None], (usable.shape[-1] - continuous, 0), value=1.0)


def _differentiable_mode(prediction: HeadPrediction) -> Tensor:
    """The mode, but a category's probabilities: the distance between two one-hots has no useful gradient."""
    first = prediction.head.first_numeric
    return torch.cat([prediction.mean[..., :first], prediction.mode[..., first:]], -1) if first else prediction.mode


def _without_point_masses(prediction: HeadPrediction) -> HeadPrediction:
    shape = prediction.shape.unflatten(-1, (prediction.head.continuous, -1)).clone()
    shape[..., : prediction.head.atoms] = -torch.inf  # their logits come first
    return replace(prediction, shape=shape.flatten(-2))


def _on_point_mass(head: Head, target: Tensor) -> Tensor:
    """For each numeric cell, [M, T, B, numeric]."""
    hits = head.atom_active.bool() & ((target[..., head.discrete :, None] - head.atom_values).abs() <= TOLERANCE)
    return pad(hits.any(-1), (head.discrete, 0))
