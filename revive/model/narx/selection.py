"""Structure selection for a network node, by cross-validation: its lags, its products and its noise.

Every candidate is a ridge regression on a subset of one set of terms, so all are solved from one Gram matrix a fold.
"""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from revive.dataset import Scale, Split
from revive.model.head import STD_FLOOR, NoiseStructure
from revive.model.narx.features import Features
from revive.model.narx.least_squares import lagged_features, solve, squared_errors
from revive.model.narx.noise import select_noise
from revive.model.narx.polynomial import PolynomialNARX, Terms
from revive.model.narx.slow_plants import correlation_time, linear_free_run_error
from revive.model.nodes.base import DEEP, NodeSetup, NodeStructure, Residuals, resolve_shape
from revive.task import Memory

SELECTION_ROWS = 24_000  # over all folds
FEW_ROWS = 2000
MOST_FEATURES = 384
MOST_PRODUCTS = 120
LAG_SAVING = 0.02  # lags must take this share off some column's error
LAG_SAVING_PER_INPUT = 0.004  # and more if frames are wide, as the network then has much more to learn
PRODUCT_SAVING = 0.5  # products may run away, so they must save far more

# One layer of ReLUs carries a trend on into conditions that short logs lack. Deep, smooth networks bend there.
SHALLOW = {"depth": 1, "activation": "relu"}
_RIDGES = (1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)
_RANDOM_FEATURES = 192
_FREE_RUNS = 32  # in each fold


class NetworkStructure(NodeStructure):
    input_clipping: bool
    """Whether the network sees its state clipped to the logged range."""
    lags: int
    latent: int
    """The width of a learned recurrent state."""
    degree: int = 1
    product_lags: int = 0
    ridge: float = 1e-8
    """The penalty on the NARX weights, for each row."""
    noise: NoiseStructure = NoiseStructure()


def select_network_structure(
    setup: NodeSetup, folds: Split, generator: Generator
) -> tuple[NetworkStructure, Residuals | None]:
    task, name, node = setup.task, setup.name, setup.node
    few_rows, memory = folds.table.logs.rows < FEW_ROWS, node.options.memory or Memory()
    reads_its_state = name in setup.observed and task.base(name) in node.inputs
    structure = NetworkStructure(
        kind="network",
        shape=resolve_shape(task, name, setup.settings, SHALLOW if few_rows else DEEP),
        input_clipping=setup.settings.model.input_clipping and reads_its_state and not few_rows,
        lags=memory.lags,
        latent=memory.latent,
    )
    if not all(each in setup.observed for each in (name, *node.inputs)):
        return structure, None
    fits = _CrossValidation(setup, folds, generator)
    order = Terms(fits.choose_lags() if len(fits.lags) > 1 else memory.lags)
    if setup.settings.model.linear_start:
        order = fits.choose_products(order)
    ridge = fits.errors(fits.terms(order))[1]
    residuals = fits.residuals(order, ridge)
    noise = select_noise(setup, fits.rows.window, residuals, may_saturate=reads_its_state)
    noise = noise.without_ends(setup.scaling[name].wrapping)
    return structure.model_copy(update=order._asdict() | {"ridge": ridge, "noise": noise}), residuals


def _smooth(raw: np.ndarray, scale: Scale) -> np.ndarray:
    return scale.smooth(torch.from_numpy(scale.encode(raw))).numpy() if scale.wrapping else raw


class _CrossValidation:
    def __init__(self, setup: NodeSetup, folds: Split, generator: Generator) -> None:
        self.setup, self.folds, self.width = setup, folds, setup.scaling[setup.name].width
        self.starts = folds.evenly_spaced(SELECTION_ROWS // folds.members, 1, rollout=False)
        self.lags = self._possible_lags()
        self.rows = folds.windows(self.starts, 1, self.lags[-1])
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

    def errors(self, terms: list[int]) -> tuple[Tensor, float]:
        """The log of each column's held-out error under the best ridge, and that ridge."""
        terms, errors = [*terms, self.constant], {}
        for ridge in _RIDGES:
            squares = squared_errors(self.held_out_gram, terms, solve(self.training_gram, terms, self.width, ridge))
            errors[ridge] = 0.5 * (squares.sum(0) / max(self.count, 1) + STD_FLOOR**2).log()
        best = min(errors, key=lambda ridge: float(errors[ridge].mean()))
        return errors[best], best

    def residuals(self, order: Terms, ridge: float) -> Residuals:
        terms = [*self.terms(order), *self.random_features, self.constant]
        regressors, weights = self.design[..., terms], solve(self.training_gram, terms, self.width, max(ridge, 1e-8))
        errors = self.design[..., -self.width :] - regressors @ weights
        return Residuals(self.starts, regressors, self.design[..., self.constant] > 0, errors)

    def choose_lags(self) -> int:
        """The fewest lags that come close to the best in every column."""
        nonlinear, errors = {*self.terms(Terms(degree=3)), *self.random_features}, {}
        for lags in self.lags:
            # Where folds differ widely, nonlinear terms do not carry over, and their error would hide what lags save.
            linear = self.terms(Terms(lags))
            errors[lags] = torch.minimum(self.errors(linear)[0], self.errors(sorted({*linear, *nonlinear}))[0])
        best = min(errors.values(), key=lambda error: float(error.mean()))
        margin = max(LAG_SAVING, LAG_SAVING_PER_INPUT * self.features.frame, 1 / max(self.count, 1) ** 0.5)
        fewest = next(lags for lags, error in errors.items() if (error - best).max() <= margin)
        if not (fewest and self.setup.task.is_plant(self.setup.name)):
            return fewest
        # Free runs benefit from more lags than a single step shows, and the more so the slower the plant.
        logs, state = self.folds.table.logs, self.features.state
        slowness = correlation_time(_smooth(logs.values[state], self.setup.scaling[state])) if state else 1
        lags = max(fewest, *(each for each in self.lags if each <= max(8, slowness / 2)))
        independent_rows = logs.rows / slowness
        # Only short logs get the free-run test, because under feedback it can favour a confounded model.
        # It also needs features that are linear in the state, which those of an angle are not.
        if state and not self.features.turns and independent_rows < lags * self.features.frame:
            return lags if self._free_run_saving(lags, state) > independent_rows**-0.5 else 0
        return lags

    def choose_products(self, linear: Terms) -> Terms:
        best, least = linear, self.errors(self.terms(linear))[0].mean() + math.log(1 - PRODUCT_SAVING)
        for product_lags in range(min(linear.lags, self.most.product_lags) + 1):
            for degree in range(2, min(max(self.degrees), self.setup.settings.model.most_degree) + 1):
                candidate = Terms(linear.lags, degree, product_lags)
                if (error := self.errors(self.terms(candidate))[0].mean()) < least:
                    best, least = candidate, error - LAG_SAVING
        return best

    def _possible_lags(self) -> list[int]:
        """0, 1, 2, 4 and so on, while most rows have that much history."""
        memory, settings = self.setup.node.options.memory, self.setup.settings.model
        features = Features(1, self.setup, 1)
        if memory or settings.memory == "none":
            return [min(memory.lags, MOST_FEATURES // features.frame) if memory else 0]
        most = min(settings.most_lags, MOST_FEATURES // features.frame)
        rows = self.folds.windows(self.starts[:, :: 1 + self.starts.shape[1] // 1024], 1, most)
        unbroken = rows.complete(features.framed).flip(1).cummin(1).values.sum((0, 2))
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

        Random ReLU features of the present inputs (after Rahimi and Recht 2007) stand in for the network, so that lags
        are not chosen for what a nonlinearity explains as well.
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

    def _free_run_saving(self, lags: int, state: str) -> float:
        """The most that lags take off a column's log error in held-out free runs of the linear model."""
        horizon, errors = self.setup.settings.selection.horizon, []
        starts = self.folds.evenly_spaced(_FREE_RUNS, horizon, rollout=False)
        rows = self.folds.windows(starts, horizon, self.features.lags, any_history=True)
        for terms in (self.terms(Terms()), self.terms(Terms(lags))):
            weights = solve(self.training_gram, [*terms, self.constant], self.width, self.errors(terms)[1])
            errors.append(linear_free_run_error(self.features, rows, self.setup.name, state, weights))
        return float((errors[0] - errors[1]).max())
