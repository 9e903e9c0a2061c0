"""The interface of a learned node. A new kind is one file in this folder with one subclass of `LearnedNode`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from revive.dataset import Rows, Scale, Split, Table, Values
from revive.errors import ReviveError
from revive.model.constants import Constant
from revive.model.counters import build_embedding
from revive.model.head import NoiseStructure, joint_rank
from revive.model.prediction import Prediction
from revive.task import Expert, NetworkShape, Node, Section, Settings, Task

NodeState = Any
"""What a node carries from step to step: None, a tensor, or tuples and dicts of those. Only the node reads it.

Its layout is the same at every step, and each tensor has the batch on its last axis but one. A leaf that is no tensor
may only be a shortcut, since episodes that restart and exported files keep its first value.
"""
MaskedMean = Callable[[Tensor, Tensor], Tensor]
"""From values and a mask, [M, T, B, ...], to the mean over all workers' rows, [M, ...]."""

KINDS: dict[str, type["LearnedNode"]] = {}
DEEP = {"depth": 3, "activation": "swish"}
# One layer of ReLUs carries a trend on into conditions that short logs lack. Deep, smooth networks bend there.
SHALLOW = {"depth": 1, "activation": "relu"}


class NodeStructure(Section):
    """All that shapes a node, resolved once and stored in run.json. A kind with more to store subclasses it."""

    kind: str
    shape: NetworkShape
    noise: NoiseStructure = NoiseStructure()


class Design(NamedTuple):
    """The regressors of a quick fit, by which point masses and limits are told apart."""

    regressors: Tensor  # [M, N, terms]
    usable: Tensor  # [M, N]


class Screening(NamedTuple):
    """What quick fits say of a node, where a graph is too large for every node to have a contest."""

    structure: NodeStructure
    """The one to take without a contest."""
    memory_gain: float
    """What memory takes off the log error. It tells of a hidden state, for which a contest has better models."""


class Refit(NamedTuple):
    """What a node is given to fit itself again."""

    fill: Callable[[Rows], Rows]
    """Adds the hidden nodes' values to logged rows."""
    feedback: bool
    rough: bool
    """Whether the fit is only compared with others. Otherwise it may change what the node's structure has found."""


@dataclass(frozen=True)
class NodeSetup:
    """A node's place in the task."""

    task: Task
    name: str
    scaling: Mapping[str, Scale]
    settings: Settings
    observed: Collection[str]
    """The variables that the logs hold."""
    expert: Expert | None = None
    """The user's code for this node."""

    @property
    def node(self) -> Node:
        return self.task.nodes[self.name]

    @property
    def joint_noise(self) -> NoiseStructure:
        """Normal noise that its columns share, as far as the settings allow and as far as it can learn that."""
        most = self.settings.model.noise_rank * (self.name in self.observed and not self.node.options.frozen)
        return NoiseStructure(rank=joint_rank(self.scaling[self.name], most))


def resolve_shape(task: Task, name: str, settings: Settings, defaults: Mapping[str, Any] = DEEP) -> NetworkShape:
    """The task file overrules the settings, and `defaults` fill in what both leave open."""
    shape = settings.transition if task.is_plant(name) else settings.policy
    return NetworkShape(**{**defaults, **shape.model_dump(exclude_none=True), **task.nodes[name].options.shape})


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The `MaskedMean` of a single process."""
    return torch.where(mask, values, 0.0).sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)


def numpy_generator(generator: Generator) -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))


Finish = Callable[[Any, Split], None]
"""Starts a node of the winning structure, with all its members, from what the contest has fitted."""


class Contest(ABC):
    """Where the kinds of node enter their candidates for one node. Each gets a score: the log of a held-out error."""

    setup: NodeSetup
    """With only the members that take part."""
    training: Split
    folds: Split
    """One member for each fold, which holds that fold's rows."""
    generator: Generator
    horizon: int
    """The steps of a held-out run."""
    feedback: bool
    allows_fixed_mean: bool
    """Whether a candidate may win whose mean no later phase can move."""
    noise: NoiseStructure = NoiseStructure()
    """The form of noise that the first kind has found, for the others to share."""

    @property
    @abstractmethod
    def solved(self) -> bool:
        """Whether some candidate is exact."""

    @property
    @abstractmethod
    def baseline(self) -> float:
        """The score of the first `plain` candidate, which is the simplest. Without one it is infinite."""

    @property
    @abstractmethod
    def leader(self) -> NodeStructure:
        """The candidate that would win now."""

    @abstractmethod
    def enter(self, node: "LearnedNode", weights: int, plain: bool = False, finish: Finish | None = None) -> float:
        """A fitted candidate. Fewer `weights` are simpler, and the winner is never worse than a `plain` one."""

    @abstractmethod
    def enter_trained(self, structure: NodeStructure) -> float:
        """A candidate that first gets a short training."""

    @abstractmethod
    def outnumbers_logs(self, structure: NodeStructure) -> bool:
        """Whether this candidate, which has been entered, has more weights than the logs have values of the node."""

    @abstractmethod
    def accept(self, structure: NodeStructure) -> None:
        """The only candidate, which needs no test."""

    @abstractmethod
    def preferred(self, structures: Sequence[NodeStructure]) -> int:
        """The place of the one that would win among these, which have all been entered."""

    @abstractmethod
    def amend(self, entered: NodeStructure, structure: NodeStructure) -> None:
        """Adds to a candidate's structure what is worth finding only for a winner."""


class LearnedNode(nn.Module, ABC):
    """Every parameter and persistent buffer has a leading member axis, and a key declared with `@stores`."""

    kind: ClassVar[str]
    """Its name in run.json. Setting it registers the class."""
    structure_type: ClassVar[type[NodeStructure]] = NodeStructure
    has_likelihood: ClassVar[bool] = False
    """Whether its predictions have a `distribution`."""
    has_candidates: ClassVar[bool] = False
    """Whether it holds a contest of its own for a node that it claims."""
    learns_mean = True
    """False if `start` fixes its mean, so that the phases train only its noise."""
    past = 0
    """The rows of history that it reads."""
    recurrent = False
    """Whether it learns from runs of consecutive rows, as against single ones."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __init__(self, setup: NodeSetup, structure: NodeStructure, generator: Generator) -> None:
        """First weights are drawn from `generator`."""
        super().__init__()
        self.setup, self.structure = setup, structure
        self.name, self.inputs, self.frozen = setup.name, setup.node.inputs, setup.node.options.frozen
        counters = [name for name in self.inputs if name in setup.task.counters]
        self.embeddings = {name: build_embedding(name, setup.scaling[name], setup.settings.model) for name in counters}
        self.embedding_modules = nn.ModuleList(self.embeddings.values())

    @classmethod
    def claims(cls, node: Node) -> bool:
        """Whether the task file asks for this kind. A node that no kind claims is a network."""
        return False

    @classmethod
    def select_structure(cls, setup: NodeSetup, folds: Split, generator: Generator) -> NodeStructure:
        """For a node that it claims. `folds` has one member for each fold, which holds that fold's rows."""
        return NodeStructure(kind=cls.kind, shape=resolve_shape(setup.task, setup.name, setup.settings))

    @classmethod
    def screen(cls, setup: NodeSetup, folds: Split, generator: Generator) -> Screening | None:
        """For a logged node that no kind claims. None if it must have its contest."""
        return None

    @classmethod
    def asks_for_contest(cls, setup: NodeSetup, table: Table) -> bool:
        """Whether the logs of a screened node show something that lags cannot learn, and this kind can."""
        return False

    @classmethod
    def lead_in(cls, setup: NodeSetup, table: Table) -> int:
        """The first rows of each trajectory that no candidate can know, as they answer inputs from before it."""
        return 0

    @classmethod
    def propose(cls, contest: Contest) -> None:
        """Enters candidates for a logged node that no kind claims, or with `has_candidates` for one of its own."""

    def start(self, training: Split, sample: Rows) -> None:
        """Sets statistics and first weights from the data, before any gradient step. `sample` is part of `training`."""

    def structure_in(self, setup: NodeSetup) -> NodeStructure:
        """Its structure for a later run, whose logs may reach further."""
        return self.structure.model_copy(update={"noise": self.structure.noise.within(setup.scaling[self.name])})

    def take_over(self, earlier: "LearnedNode") -> None:
        """In place of `start`, takes an earlier run's tensors. If that has fewer members, they are used in turn."""
        members = torch.arange(self.setup.settings.model.members) % earlier.setup.settings.model.members
        try:
            self.load_state_dict({key: tensor[members] for key, tensor in earlier.state_dict().items()})
        except RuntimeError:
            raise ReviveError(
                f"The network of {self.name!r} has another shape than in the earlier run. Undo that, or train afresh."
            ) from None

    def refit(self, training: Split, how: Refit) -> None:
        """Fits again what no phase trains, from its present weights and to rows that may be weighted."""
        if not self.learns_mean:
            self.start(training, training.statistics_sample())

    def initial_state(self, history: Rows) -> NodeState:
        """The state after these rows. There may be none, and any may be unknown."""
        return None

    def expected_state(self, state: NodeState) -> Tensor | None:
        """A transition's own estimate of its state variable, for the cells that a rollout's first row lacks."""
        return None

    @abstractmethod
    def forward(self, values: Values, state: NodeState) -> tuple[Prediction, NodeState]:
        """One step, from values of [M, 1, B, W]."""

    def update_state(self, values: Values, state: NodeState) -> NodeState:
        """Ends the step. `values` now holds the node's own output, as it was chosen and clamped."""
        return state

    @abstractmethod
    def teacher_forced(self, rows: Rows) -> Prediction:
        """For each row of the window, given its inputs and the true rows before it."""

    @abstractmethod
    def loss(self, rows: Rows, usable: Tensor, mean: MaskedMean, fitting: bool) -> Tensor:
        """[M]. The one-step loss on the `usable` cells of the window. Unless `fitting`, it is a held-out score."""

    def calibrate(self, rows: Rows, usable: Tensor, mean: MaskedMean, refitted: bool) -> None:
        """Sets the noise from held-out rows at the end of a phase. If `refitted`, that phase moved only the mean."""

    def set_std(self, rows: Rows, usable: Tensor, mean: MaskedMean, std: Tensor) -> None:
        """Scales the noise on these rows to `std`, [M, W], wherever that is finite."""

    def weights_of_mean(self) -> dict[Tensor, Tensor]:
        """For each parameter on which the mean of its numbers depends, a mask of the entries that it depends on."""
        return {each: torch.ones_like(each, dtype=torch.bool) for each in self.parameters() if self.learns_mean}

    def use_noise(self, noise: NoiseStructure) -> None:
        """For a test: from now on it draws from this reduction of its structure's noise."""

    def raise_faults(self) -> None:
        """Reports what has gone wrong in its steps since the last call, as a step may not wait for the host."""

    @property
    def constants(self) -> tuple[Constant, ...]:
        """What it has found for parameters that the user has named."""
        return ()

    def describe(self) -> list[str]:
        """Phrases for the overview that `train` prints."""
        return [self.kind]

    def describe_noise(self) -> list[str]:
        return []

    def assumptions(self) -> list[str]:
        """Sentences on what was inferred from the logs and may be wrong, which `train` prints."""
        return []

    def conclusions(self) -> list[str]:
        """Sentences on what its training has settled, which `train` prints at the end."""
        return []
