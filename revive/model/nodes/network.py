"""The default node: a polynomial NARX model, plus a network for what that leaves. A transition predicts a change."""

from typing import ClassVar, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from revive.dataset import Rows, Split, Values
from revive.logs.findings import counted
from revive.model.backbones import build_backbone
from revive.model.head import Head, HeadPrediction
from revive.model.layers import Linear
from revive.model.narx.candidates import NetworkStructure, declared_structure, propose_networks, screen_network
from revive.model.narx.correction import correct_narx
from revive.model.narx.features import Features, Lagged
from revive.model.narx.least_squares import fit_narx
from revive.model.narx.logistic import LogisticRegression
from revive.model.narx.noise import describe_limits
from revive.model.narx.polynomial import PolynomialNARX, Terms
from revive.model.nodes.base import Contest, LearnedNode, NodeSetup, Refit, Screening
from revive.model.nodes.parametric import ParametricNode
from revive.model.stored_keys import stores
from revive.task import NetworkShape

_UNBOUNDED = 1e9  # finite, since snapshots average all buffers


class NetworkState(NamedTuple):
    lagged: Lagged | None = None
    latent: Tensor | None = None
    recurrent: Tensor | None = None
    steps: int = 0
    """Steps simulated since the history, up to as many as there are lags. Then all lags are known."""


@stores("input_bounds", "features", "narx", "logistic", "latent_cell", "backbone", "skip")
class NetworkNode(ParametricNode):
    kind = "network"
    structure_type: ClassVar[type[NetworkStructure]] = NetworkStructure
    structure: NetworkStructure
    input_bounds: Tensor | None  # [M, 2, 1, inputs] the network's inputs are clipped to these

    def __init__(self, setup: NodeSetup, structure: NetworkStructure, generator: Generator) -> None:
        super().__init__(setup, structure, generator)
        members, lags = setup.settings.model.members, structure.lags
        self.features = Features(members, setup, lags)
        self.head = Head(members, setup.scaling[self.name], structure.noise)
        terms = Terms(lags, structure.degree, structure.product_lags)
        self.narx = PolynomialNARX(members, self.features, terms, self.head.numeric)
        sizes = members, self.features.now, self.head.first_numeric
        self.logistic = LogisticRegression(*sizes) if structure.logistic else None
        self.latent_cell = None
        if structure.latent:
            cell = NetworkShape(backbone="gru", width=structure.latent, depth=1)
            self.latent_cell = build_backbone(cell, members, self.features.tokens(0), structure.latent, generator)
        embedded = sum(embedding.width for embedding in self.embeddings.values())
        tokens = self.features.tokens(extra=embedded + (2 if lags else 0) + structure.latent)
        self.backbone = build_backbone(structure.shape, members, tokens, self.head.outputs, generator, zero_output=True)
        self.skip = Linear(members, tokens.width, self.head.outputs, generator, zero=True, bias=False)
        unbounded = torch.tensor([-_UNBOUNDED, _UNBOUNDED])[:, None, None].repeat(members, 1, 1, tokens.width)
        self.register_buffer("input_bounds", unbounded if structure.input_clipping else None)
        self.learns_mean = structure.learns_mean
        self.recurrent = self.latent_cell is not None or self.backbone.recurrent
        self.past = max(lags, setup.settings.model.history if self.recurrent else 0)

    @classmethod
    def select_structure(cls, setup: NodeSetup, folds: Split, generator: Generator) -> NetworkStructure:
        return declared_structure(setup)

    @classmethod
    def screen(cls, setup: NodeSetup, folds: Split, generator: Generator) -> Screening:
        return screen_network(setup, folds, generator)

    @classmethod
    def propose(cls, contest: Contest) -> None:
        propose_networks(contest, cls)

    def start(self, training: Split, sample: Rows) -> None:
        self.features.fit(sample)
        self._follow_logged_ranges()
        if self.name in self.setup.observed and self.head.numeric:
            fit_narx(self.narx, self.features, self.setup, self.structure.ridge, training, sample)
        if self.logistic is not None:
            self.logistic.fit(self.features, self.setup, sample)

    def take_over(self, earlier: LearnedNode) -> None:
        super().take_over(earlier)
        self._follow_logged_ranges()

    def refit(self, training: Split, how: Refit) -> None:
        def errors(rows: Rows) -> Tensor:
            logged, predicted = rows.window.values[self.name], self.teacher_forced(how.fill(rows)).mean
            return self.setup.scaling[self.name].difference(logged, predicted)[..., self.head.first_numeric :]

        if self.name in self.setup.observed and self.head.numeric:
            correct_narx(self.narx, self.features, self.setup, training, errors, self.past)
        if self.logistic is not None and not how.rough:
            self.logistic.fit(self.features, self.setup, training.statistics_sample())

    def initial_state(self, history: Rows) -> NetworkState:
        total = history.valid.shape[1]
        return self._recurrent_state(history)._replace(lagged=self._lagged(history, total, total + 1))

    def forward(self, values: Values, state: NetworkState) -> tuple[HeadPrediction, NetworkState]:
        return self._predict(values, state, None)

    def update_state(self, values: Values, state: NetworkState) -> NetworkState:
        if state.lagged is None:
            return state
        lagged = self.features.shifted(state.lagged, values, full=state.steps + 1 >= self.features.lags)
        return state._replace(lagged=lagged, steps=min(state.steps + 1, self.features.lags))

    def teacher_forced(self, rows: Rows) -> HeadPrediction:
        lagged, window = self._lagged(rows, rows.past, rows.valid.shape[1]), rows.window
        if not self.recurrent:
            return self._predict(window.values, NetworkState(lagged), window.valid)[0]
        state = self._recurrent_state(rows.history)._replace(lagged=lagged)
        return self._predict(window.values, state, window.complete(self.inputs))[0]

    def weights_of_mean(self) -> dict[Tensor, Tensor]:
        masks, first = super().weights_of_mean(), self.head.first_numeric
        for weight in (*self.backbone.head.parameters(), self.skip.weight) if masks else ():
            masks[weight][..., :first] = masks[weight][..., first + self.head.numeric :] = False
        return masks

    def describe(self) -> list[str]:
        structure, shape = self.structure, self.structure.shape
        phrases = {
            f"{shape.backbone} {shape.depth}x{shape.width}" if self.learns_mean else "least squares": True,
            counted(structure.lags, "lag"): structure.lags,
            f"latent state of {structure.latent}": structure.latent,
            "no memory": not (structure.lags or self.recurrent),
            f"products up to degree {structure.degree}": structure.degree > 1,
            "logistic regression": structure.logistic,
        }
        return [phrase for phrase, applies in phrases.items() if applies]

    def assumptions(self) -> list[str]:
        return describe_limits(self.setup, self.structure.noise.limits)

    def _follow_logged_ranges(self) -> None:
        self.narx.limit_factors(self.features)
        if self.input_bounds is not None:
            # Beyond the logged states a deep network feeds on its own error. So only the linear parts extrapolate.
            places = self.features.state_places()
            self.input_bounds[..., places] = self.features.ends()[..., places]

    def _lagged(self, rows: Rows, first: int, last: int) -> Lagged | None:
        return self.features.lagged(rows, first, last) if self.features.lags else None

    def _recurrent_state(self, history: Rows) -> NetworkState:
        latent = None if self.latent_cell is None else self.latent_cell.blank_state(history.batch)
        blank, total = NetworkState(None, latent, self.backbone.blank_state(history.batch)), history.valid.shape[1]
        if not (self.recurrent and total):
            return blank
        state = blank._replace(lagged=self._lagged(history, 0, total))
        return self._predict(history.values, state, history.complete(self.inputs))[1]

    def _predict(
        self, values: Values, state: NetworkState, known: Tensor | None
    ) -> tuple[HeadPrediction, NetworkState]:
        lagged, latent = state.lagged, state.latent
        features = self.features.joined(values, lagged)
        extra = [embed(values[name]) for name, embed in self.embeddings.items()]
        if lagged is not None:
            extra += [1 - lagged.depth / self.features.lags, lagged.depth == 0]
        if self.latent_cell is not None:
            filtered, latent = self.latent_cell(features, latent, known)
            extra.append(filtered)
        inputs = torch.cat([features, *extra], -1) if extra else features
        clipped = inputs if self.input_bounds is None else inputs.clamp(*self.input_bounds.split(1, 1))
        outputs, recurrent = self.backbone(clipped, state.recurrent, known)
        mean, residual_std = self.narx(features, lagged)
        if self.features.has_baseline:
            mean = mean + self.features.baseline(values, self.head.numeric)
        outputs = outputs + self.skip(inputs)
        if self.logistic is not None:
            logits = self.logistic(features[..., : self.features.now])
            outputs = outputs + pad(logits, (0, self.head.outputs - self.head.first_numeric))
        prediction = self._answer(self.head(outputs, mean, residual_std, self.learns_mean), clipped)
        return prediction, NetworkState(lagged, latent, recurrent, state.steps)

    def _answer(self, prediction: HeadPrediction, inputs: Tensor) -> HeadPrediction:
        """For a kind that draws its noise in another way, from the network's `inputs`."""
        return prediction
