"""One-step cross-validation of NARX models. It settles what free runs need not: the ridge, and which products.

Every model is a ridge regression on a subset of one set of terms, so all are solved from one Gram matrix a fold.
"""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from revive.dataset import Split
from revive.model.head import STD_FLOOR
from revive.model.narx.features import Features
from revive.model.narx.least_squares import lagged_features, solve, squared_errors, with_hidden_zero
from revive.model.narx.polynomial import PolynomialNARX, Terms
from revive.model.nodes.base import Design, NodeSetup

SELECTION_ROWS = 24_000  # over all folds
MOST_FEATURES = 384
MOST_PRODUCTS = 120

_RIDGES = (1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)
_RANDOM_FEATURES = 192
_SCREENING_RIDGE = 1e-8
_NEARLY = 0.01  # of the log error


class CrossValidation:
    def __init__(self, setup: NodeSetup, folds: Split, generator: Generator, rows: int = SELECTION_ROWS) -> None:
        folds = folds.only([setup.name, *setup.node.inputs])
        self.setup, self.folds, self.width = setup, folds, setup.scaling[setup.name].width
        self.starts = folds.evenly_spaced(rows // folds.members, 1, rollout=False)
        self.lags = self._possible_lags()
        self.rows = with_hidden_zero(folds.windows(self.starts, 1, self.lags[-1]), setup)
        self.features = features = Features(1, setup, self.lags[-1]).to(self.starts.device)
        features.fit(self.rows.window.map(lambda tensor: tensor.transpose(0, 1)))
        self.most = self._most_terms()
        self.narx = PolynomialNARX(1, features, self.most, 1).to(self.starts.device)
        self.narx.limit_factors(features)
        self.degrees = [1] * features.width + (self.narx.factors < self.narx.factor_count).sum(0).tolist()
        self.design = self._design(generator)
        own = self.design.mT @ self.design
        self.held_out_gram, self.training_gram = own, own.sum(0) - own
        self.constant = self.design.shape[-1] - self.width - 1
        self.random_features = list(range(len(self.degrees), self.constant))
        self.count = int(own[:, self.constant, self.constant].sum())

    def terms(self, order: Terms) -> list[int]:
        """Their columns in the design matrix."""
        return [
            term
            for term, (degree, age) in enumerate(zip(self.degrees, self.narx.term_ages, strict=False))
            if degree <= order.degree and age <= (order.lags if degree == 1 else order.product_lags)
        ]

    def best_ridge(self, terms: list[int]) -> float:
        """The one whose held-out errors fill the least volume.

        Column by column, a ridge that erases the dynamics of a narrow gap between two columns would cost nothing.
        """
        terms, identity = [*terms, self.constant], torch.eye(self.width).to(self.design)
        used = [*terms, *range(self.constant + 1, self.design.shape[-1])]
        tested = self.held_out_gram[:, used][..., used] / max(self.count, 1)

        def log_volume(ridge: float) -> float:
            weights = solve(self.training_gram, terms, self.width, ridge)
            misses = torch.cat([-weights, identity.expand(len(weights), -1, -1)], 1)
            variances = torch.linalg.eigvalsh((misses.mT @ tested @ misses).sum(0))
            return float((variances.clamp(min=0) + STD_FLOOR**2).log().sum())

        return min(_RIDGES, key=log_volume)

    def design_of(self, order: Terms) -> Design:
        terms = [*self.terms(order), *self.random_features, self.constant]
        return Design(self.design[..., terms], self.design[..., self.constant] > 0)

    def best_lags(self) -> tuple[int, float]:
        """The fewest that do nearly as well as any, and what the best take off the log error of a single step.

        With the random features a nonlinearity is not mistaken for memory, and without them nor is their overfitting.
        """

        def error(terms: list[int]) -> float:
            tried = terms, [*terms, *self.random_features]
            return min(
                self._log_error(each, self.training_gram, self.held_out_gram, [_SCREENING_RIDGE]) for each in tried
            )

        errors = [error(self.terms(Terms(lags))) for lags in self.lags]
        fewest = next(lags for lags, error in zip(self.lags, errors, strict=True) if error <= min(errors) + _NEARLY)
        return fewest, errors[0] - min(errors)

    def best_products(self, lags: int) -> Terms:
        """Those with the least error, which may be none. Each weight is charged for, as by Schwarz's criterion.

        A polynomial that only approximates the plant runs away where new actions lead. So products must also help on
        the outer half of the rows when they are fitted to the inner half.
        """
        degrees = range(2, min(max(self.degrees), self.setup.settings.model.most_degree) + 1)
        ages = range(min(lags, self.most.product_lags) + 1)
        charge = math.log(self.count + 1) / (2 * self.count + 1)

        def criterion(order: Terms, fitted: Tensor, tested: Tensor) -> float:
            terms = self.terms(order)
            return self._log_error(terms, fitted, tested) + charge * len(terms)

        halves = self._inner_and_outer_grams(self.terms(Terms(lags, max(degrees, default=1), ages[-1])))
        orders, linear = [Terms(lags, degree, age) for age in ages for degree in degrees], Terms(lags)
        extrapolating = [order for order in orders if criterion(order, *halves) < criterion(linear, *halves)]
        return min([linear, *extrapolating], key=lambda order: criterion(order, self.training_gram, self.held_out_gram))

    def _log_error(self, terms: list[int], fitted: Tensor, tested: Tensor, ridges: Sequence[float] = _RIDGES) -> float:
        """The mean over the columns, under the ridge that makes it least."""
        terms, rows = [*terms, self.constant], tested[:, self.constant, self.constant].sum().clamp(min=1)
        squares = (squared_errors(tested, terms, solve(fitted, terms, self.width, ridge)) for ridge in ridges)
        return min(float(0.5 * (each.sum(0) / rows + STD_FLOOR**2).log().mean()) for each in squares)

    def _inner_and_outer_grams(self, terms: list[int]) -> Tensor:
        """[2, 1, S, S], for these terms alone. Of the rows whose inputs have less and more than the median leverage."""
        size, usable = self.design.shape[-1], self.design[..., self.constant] > 0
        present = self.design[..., [*range(self.features.now), self.constant]][usable]
        leverage = (present @ torch.linalg.pinv(present.T @ present, hermitian=True) * present).sum(1)
        used = torch.tensor([*terms, *range(self.constant, size)], device=usable.device)
        rows, grams = self.design[..., used][usable], self.design.new_zeros(2, 1, size, size)
        for gram, half in zip(grams, rows[leverage.argsort(stable=True)].tensor_split(2), strict=True):
            gram[0, used[:, None], used] = half.T @ half
        return grams

    def _possible_lags(self) -> list[int]:
        """0, 1, 2, 4 and so on, while most rows have that much history."""
        memory, settings = self.setup.node.options.memory, self.setup.settings.model
        features = Features(1, self.setup, 1)
        if memory or settings.memory == "none":
            return [min(memory.lags, MOST_FEATURES // features.frame) if memory else 0]
        most = min(settings.most_lags, MOST_FEATURES // features.frame)
        rows = self.folds.windows(self.starts[:, :: 1 + self.starts.shape[1] // 1024], 1, most)
        unbroken = with_hidden_zero(rows, self.setup).complete(features.framed).flip(1).cummin(1).values.sum((0, 2))
        longest = max(int((2 * unbroken >= unbroken[0].clamp(min=1)).sum()) - 1, 0)
        return sorted({0, longest, *(2**power for power in range(longest.bit_length()))})

    def _most_terms(self) -> Terms:
        features = self.features
        for degree, product_lags in ((3, 2), (3, 1), (3, 0), (2, 0)):
            factors = features.now + product_lags * features.frame
            if product_lags <= features.lags and math.comb(factors + degree, degree) - factors <= MOST_PRODUCTS:
                return Terms(features.lags, degree, product_lags)
        return Terms(features.lags)

    def _design(self, generator: Generator) -> Tensor:
        """[M, N, terms + random features + 1 + W], zero in rows that lack anything.

        Random ReLU features of the present inputs (after Rahimi and Recht 2007) stand in for the network, so that a
        nonlinearity is not mistaken for noise.
        """
        window, features, setup = self.rows.window, self.features, self.setup
        lagged, depth = lagged_features(features, self.rows)
        usable = window.complete([setup.name, *setup.node.inputs]) & (depth == features.lags)
        count = min(_RANDOM_FEATURES, int(usable.sum()) // 50)
        slopes = torch.randn(features.now + 1, count, generator=generator).to(lagged.device)
        random = (lagged[..., : features.now] @ slopes[1:] / features.now**0.5 + slopes[0]).relu()
        target = features.change(self.rows, self.width)
        design = torch.cat([self.narx.terms(lagged), random, torch.ones_like(target[..., :1]), target], -1)
        return (design * usable[..., None])[:, 0]
