"""The candidates that are built on a NARX model: by least squares alone, and with a shallow or a deep network."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Generator

from revive.dataset import Split
from revive.model.head import NoiseStructure
from revive.model.narx.cross_validation import CrossValidation
from revive.model.narx.logistic import two_valued
from revive.model.narx.noise import select_noise
from revive.model.narx.polynomial import Terms
from revive.model.nodes.base import (
    DEEP,
    SHALLOW,
    Contest,
    LearnedNode,
    NodeSetup,
    NodeStructure,
    Screening,
    resolve_shape,
)
from revive.task import Memory

_SCREENING_ROWS = 4000
_HOPELESS = 0.5  # if lags take this much off the log error of least squares, no network is tried without them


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
    learns_mean: bool = True
    """If false, the mean is the NARX model's, and the network gives only the noise."""
    logistic: bool = False
    """Whether the network's logits of two-valued columns are added to those of a logistic regression."""


def declared_structure(setup: NodeSetup, size: Mapping[str, Any] = DEEP) -> NetworkStructure:
    """What the task file and the settings ask for. `size` fills in the network's shape."""
    memory = setup.node.options.memory or Memory()
    shape = resolve_shape(setup.task, setup.name, setup.settings, size)
    clipping = setup.settings.model.input_clipping and _reads_its_state(setup) and size is DEEP
    return NetworkStructure(
        kind="network", shape=shape, input_clipping=clipping, lags=memory.lags, latent=memory.latent
    )


def propose_networks(contest: Contest, build: Callable[[NodeSetup, NetworkStructure, Generator], LearnedNode]) -> None:
    candidates = _Candidates(contest, build)
    orders = candidates.enter_least_squares()
    if contest.solved:
        return
    deep = [candidates.structure(order, DEEP) for order in orders]
    if contest.setup.settings.model.linear_start and two_valued(contest.setup.scaling[contest.setup.name]):
        deep.append(deep[0].model_copy(update={"logistic": True}))
    if (
        len(deep) == 1
        and not contest.allows_fixed_mean
        and deep[0].shape == candidates.structure(orders[0], SHALLOW).shape
    ):
        contest.accept(deep[0])
        return
    for structure in deep:
        contest.enter_trained(structure)
    best = deep[contest.preferred(deep)]
    small = declared_structure(contest.setup, SHALLOW)
    shallow = best.model_copy(update={"shape": small.shape, "input_clipping": small.input_clipping})
    # With rows to spare, a deep network that ties after a short trial pulls ahead in the full training.
    if shallow.shape != best.shape and contest.outnumbers_logs(best):
        contest.enter_trained(shallow)


def screen_network(setup: NodeSetup, folds: Split, generator: Generator) -> Screening:
    """The deep network, on the terms that one-step cross-validation finds."""
    fits = CrossValidation(setup, folds, generator, _SCREENING_ROWS)
    memory, settings = setup.node.options.memory, setup.settings.model
    lags, gain = (memory.lags, 0.0) if memory else fits.best_lags()
    if setup.name in setup.task.actions and not memory:
        lags = 0  # single steps favour a controller that repeats itself, and only closed-loop runs would show it
    order = fits.best_products(lags) if settings.linear_start else Terms(lags)
    found = {
        "ridge": fits.best_ridge(fits.terms(order)),
        "noise": select_noise(setup, fits.rows.window, fits.design_of(order), _reads_its_state(setup)),
        "logistic": bool(settings.linear_start and two_valued(setup.scaling[setup.name])),
    }
    return Screening(declared_structure(setup).model_copy(update=order._asdict() | found), gain)


class _Candidates:
    def __init__(
        self, contest: Contest, build: Callable[[NodeSetup, NetworkStructure, Generator], LearnedNode]
    ) -> None:
        self.contest, self.setup, self.build = contest, contest.setup, build
        self.fits = CrossValidation(contest.setup, contest.folds, contest.generator)
        memory = self.setup.node.options.memory
        self.lags = [memory.lags] if memory else self.fits.lags
        self.sample = contest.training.statistics_sample()
        self._noises: dict[Terms, NoiseStructure] = {}
        self._scores: dict[Terms, float] = {}
        contest.noise = self._noise(Terms(self.lags[-1]))

    def enter_least_squares(self) -> list[Terms]:
        """Returns the terms to try under a network: without lags, with as few as will do, and with the best number."""
        for lags in self.lags:
            self._enter(Terms(lags))
        tried = [Terms(self.lags[0])]
        if lagged := [Terms(lags) for lags in self.lags[1:]]:
            # Spare lags cost least squares next to nothing, but a network overfits them.
            tried += [self._preferred(lagged), min(lagged, key=self._scores.__getitem__)]
        orders = [self._with_products(order.lags) for order in dict.fromkeys(tried)]
        hopeful = [order for order in orders if self._scores[order] <= self._scores[orders[-1]] + _HOPELESS]
        # Under feedback, what lags gain may be a leak. Only a network without them can show that.
        return list(dict.fromkeys([orders[0], *hopeful])) if self.contest.feedback else hopeful

    def structure(self, order: Terms, size: Mapping[str, Any]) -> NetworkStructure:
        found = order._asdict() | {"ridge": self._ridge(order), "noise": self._noise(order)}
        return declared_structure(self.setup, size).model_copy(update=found)

    def _with_products(self, lags: int) -> Terms:
        order = self.fits.best_products(lags) if self.setup.settings.model.linear_start else Terms(lags)
        if order.degree == 1 or self.contest.solved:
            return Terms(lags)
        self._enter(order)
        return self._preferred([Terms(lags), order])

    def _preferred(self, orders: list[Terms]) -> Terms:
        return orders[self.contest.preferred([self._least_squares(each) for each in orders])]

    def _enter(self, order: Terms) -> None:
        node = self.build(self.setup, self._least_squares(order), self.contest.generator)
        node.to(self.contest.training.table.device).start(self.contest.training, self.sample)
        weights = (len(self.fits.terms(order)) + 1) * self.fits.width
        self._scores[order] = self.contest.enter(node, weights, plain=order.degree == 1)

    def _least_squares(self, order: Terms) -> NetworkStructure:
        # A point mass's probability is the network's to learn, and would move the mean.
        noise = self._noise(order).model_copy(update={"point_masses": ()})
        return self.structure(order, SHALLOW).model_copy(update={"learns_mean": False, "noise": noise})

    def _ridge(self, order: Terms) -> float:
        return self.fits.best_ridge(self.fits.terms(order))

    def _noise(self, order: Terms) -> NoiseStructure:
        if order not in self._noises:
            setup, design = self.setup, self.fits.design_of(order)
            self._noises[order] = select_noise(setup, self.fits.rows.window, design, _reads_its_state(setup))
        return self._noises[order]


def _reads_its_state(setup: NodeSetup) -> bool:
    return setup.name in setup.observed and setup.task.base(setup.name) in setup.node.inputs
