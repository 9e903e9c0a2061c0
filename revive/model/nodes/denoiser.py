"""A network node whose noise is a diffusion model of what its mean leaves. It has samples, and no likelihood."""

from dataclasses import dataclass, fields
from typing import Any, cast

import torch
from torch import Generator, Tensor, nn

from revive.dataset import Rows, Split, wrap_last
from revive.model.diffusion import Condition, Diffusion
from revive.model.distributions import Categorical
from revive.model.distributions.logistic import Grid
from revive.model.head import HeadPrediction
from revive.model.narx.candidates import NetworkStructure, declared_structure, propose_networks
from revive.model.nodes.base import Contest, MaskedMean, NodeSetup, NodeStructure
from revive.model.nodes.network import NetworkNode
from revive.model.stored_keys import stores
from revive.task import NetworkShape, Node

_STEPS = 2, 4, 8, 16, 32
_FIRST_STEPS = 8  # until held-out rows have chosen
_JUDGED_ROWS, _DRAWS = 1024, 4
_NOTHING = 0.002  # as a share of the energy score
_MOST_STDS = 20.0


class DenoiserStructure(NetworkStructure):
    diffusion: NetworkShape


@dataclass(frozen=True)
class _Denoised(HeadPrediction):
    diffusion: Diffusion
    features: Tensor
    steps: int

    @property
    def centre(self) -> Tensor:
        """Of the numbers. Unlike `loc`, it lies within their bounds."""
        first, discrete = self.head.first_numeric, self.head.discrete
        return torch.cat([self.loc[..., :discrete].clamp(-1, 1), self.point[..., first + discrete :]], -1)

    def standardised(self, cells: Tensor) -> Tensor:
        first = self.head.first_numeric
        residual = wrap_last(cells[..., first:] - self.centre, self.head.wrapping) / self.scale
        return torch.cat([cells[..., :first], residual.clamp(-_MOST_STDS, _MOST_STDS)], -1)

    def rsample(self, generator: Generator | None) -> Tensor:
        return self.drawn(self.steps, generator)

    def drawn(self, steps: int, generator: Generator | None) -> Tensor:
        head, everything = self.head, torch.ones_like(torch.cat([self.logits, self.loc], -1))
        sample = self.diffusion.sample(Condition(self.features, self.logits, everything), steps, generator)
        *choices, residual = sample.split([*head.categories, head.numeric], -1)
        discrete, continuous = (self.centre + self.scale * residual).split([head.discrete, head.continuous], -1)
        parts = [Categorical(each.clamp(min=1e-20).log()).rsample(generator) for each in choices]
        grid = Grid(head.grid)
        parts += [grid.passing_gradient(grid.index(discrete), discrete), continuous.clamp(head.low, head.high)]
        return wrap_last(torch.cat(parts, -1), head.wrapping)


@stores("diffusion", "chosen_steps")
class DenoisingNode(NetworkNode):
    kind = "denoiser"
    structure_type = DenoiserStructure
    has_likelihood = False
    has_candidates = True

    def __init__(self, setup: NodeSetup, structure: DenoiserStructure, generator: Generator) -> None:
        super().__init__(setup, structure, generator)
        members, width = setup.settings.model.members, setup.scaling[self.name].width
        sizes = self.skip.weight.shape[1], self.head.categories, width
        self.diffusion = Diffusion(structure.diffusion, members, *sizes, generator)
        self.steps = setup.settings.denoiser.steps or _FIRST_STEPS  # on the host, since a step may not wait for it
        self.chosen_steps = nn.Buffer(torch.full((members,), float(self.steps)))
        self.register_load_state_dict_post_hook(DenoisingNode._read_steps)

    @classmethod
    def claims(cls, node: Node) -> bool:
        return node.options.noise == "denoiser"

    @classmethod
    def select_structure(cls, setup: NodeSetup, folds: Split, generator: Generator) -> DenoiserStructure:
        return _with_diffusion(declared_structure(setup), setup)

    @classmethod
    def propose(cls, contest: Contest) -> None:
        """Plain networks compete for the mean."""
        propose_networks(contest, NetworkNode)
        contest.amend(contest.leader, _with_diffusion(contest.leader, contest.setup))

    def loss(self, rows: Rows, usable: Tensor, mean: MaskedMean, fitting: bool) -> Tensor:
        """A normal's likelihood fits the mean and the std, which the diffusion takes as they are."""
        prediction, target = self._denoised(rows), rows.window.values[self.name]
        condition = Condition(prediction.features.detach(), prediction.logits.detach(), usable.float())
        same_noise = None if fitting else torch.Generator(target.device).manual_seed(0)
        cells = self.diffusion.loss(prediction.standardised(target).detach() * usable, condition, same_noise)
        return self._loss_of(prediction, target, usable, mean, fitting) + mean(cells, usable).sum(-1)

    def calibrate(self, rows: Rows, usable: Tensor, mean: MaskedMean, refitted: bool) -> None:
        """Keeps the fewest steps whose energy score is that of the best, within one standard error."""
        super().calibrate(rows, usable, mean, refitted)
        if self.setup.settings.denoiser.steps:
            return
        stride = 1 + rows.steps * rows.batch // _JUDGED_ROWS
        few, usable = rows.map(lambda tensor: tensor[:, :, ::stride]), usable[:, :, ::stride]
        prediction, target, judged = self._denoised(few), few.window.values[self.name], usable.any(-1)
        scores = [_energy_score(prediction, steps, target, usable) for steps in _STEPS]
        best = min(scores, key=lambda each: float(mean(each, judged).mean()))
        count = mean(judged.float(), torch.ones_like(judged)).sum().clamp(min=1e-9) * judged[0].numel()

        def loses(score: Tensor) -> bool:
            loss, error = (
                mean(score - best, judged).mean(),
                (mean((score - best).square(), judged).mean() / count).sqrt(),
            )
            return bool(loss > error.maximum(_NOTHING * mean(best, judged).mean()))

        self.steps = next(steps for steps, score in zip(_STEPS, scores, strict=True) if not loses(score))
        self.chosen_steps.fill_(self.steps)

    def weights_of_mean(self) -> dict[Tensor, Tensor]:
        of_noise = set(self.diffusion.parameters())
        return {weight: mask for weight, mask in super().weights_of_mean().items() if weight not in of_noise}

    def describe_noise(self) -> list[str]:
        return [*super().describe_noise(), "denoiser"]

    def conclusions(self) -> list[str]:
        return [f"The denoiser of {self.name!r} takes {self.steps} steps for a sample."]

    def _denoised(self, rows: Rows) -> _Denoised:
        return cast(_Denoised, self.teacher_forced(rows))

    def _answer(self, prediction: HeadPrediction, inputs: Tensor) -> _Denoised:
        plain = {each.name: getattr(prediction, each.name) for each in fields(prediction)}
        return _Denoised(**plain, diffusion=self.diffusion, features=inputs, steps=self.steps)

    def _read_steps(self, _: Any) -> None:
        self.steps = round(float(self.chosen_steps[0]))


def _with_diffusion(structure: NodeStructure, setup: NodeSetup) -> DenoiserStructure:
    settings = setup.settings.denoiser
    noise = structure.noise.reductions()[0].model_copy(update={"point_masses": ()})
    shape = NetworkShape(width=settings.width, depth=settings.depth, activation="swish")
    changes = {"kind": DenoisingNode.kind, "noise": noise, "diffusion": shape}
    return DenoiserStructure.model_validate(dict(structure) | changes)


def _energy_score(prediction: _Denoised, steps: int, target: Tensor, usable: Tensor) -> Tensor:
    """[M, T, B] (Gneiting and Raftery 2007). Every number of steps starts from the same noise."""
    generator = torch.Generator(target.device).manual_seed(0)
    draws = torch.stack([prediction.standardised(prediction.drawn(steps, generator)) for _ in range(_DRAWS)]) * usable
    miss, spread = draws - prediction.standardised(target) * usable, draws - draws.roll(1, 0)
    return (miss.norm(dim=-1) - spread.norm(dim=-1) / 2).mean(0)
