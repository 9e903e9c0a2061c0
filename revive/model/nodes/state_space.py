"""A node with a latent state. Its system is identified once and then stays fixed; a network learns only its noise."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from revive.dataset import Rows, Split, Values, constant
from revive.errors import ReviveError
from revive.logs.findings import counted
from revive.model.backbones import Inputs, build_backbone
from revive.model.head import Head, HeadPrediction, NoiseStructure
from revive.model.narx.noise import describe_limits
from revive.model.nodes.base import SHALLOW, Contest, NodeSetup, NodeStructure, resolve_shape
from revive.model.nodes.parametric import ParametricNode
from revive.model.state_space.dead_time import dead_times
from revive.model.state_space.identification import Budget, Criterion, Estimate, fitting_windows
from revive.model.state_space.kalman import Belief, KalmanFilter
from revive.model.state_space.node_records import NodeRecords, driving_inputs, read_records
from revive.model.state_space.search import WORK, Search, Tried, for_all_members
from revive.model.state_space.subspace import Subspace
from revive.model.stored_keys import stores

_SEEN_STDS = 4.0  # the noise network sees states and inputs clipped to this
_LAST_FIT = 0.25  # the work of the members' last fit, as a share of the search's


class StateSpaceStructure(NodeStructure):
    order: int
    units: int
    delays: tuple[int, ...]
    """The dead time of each input column, in rows."""
    criterion: Criterion
    stable: bool
    horizon: int
    """The least rows in a window of the fit."""
    noise: NoiseStructure


class FilterState(NamedTuple):
    belief: Belief
    line: Tensor
    """[M, longest delay + 1, B, inputs]. The standardised inputs, newest first."""
    seen: Tensor
    """[M, 1, B, inputs]. 1 once an input has been known."""


@stores("input_mean", "input_inverse_std", "filter", "backbone")
class StateSpaceNode(ParametricNode):
    kind = "state_space"
    structure_type = StateSpaceStructure
    structure: StateSpaceStructure
    recurrent = True
    learns_mean = False

    def __init__(self, setup: NodeSetup, structure: StateSpaceStructure, generator: Generator) -> None:
        super().__init__(setup, structure, generator)
        members, scale, inputs = setup.settings.model.members, setup.scaling[self.name], len(structure.delays)
        self._driving, self._reading = driving_inputs(setup), setup.task.base(self.name)
        self.head = Head(members, scale, structure.noise)
        # A node without inputs gets one that is always zero, so that no tensor is empty.
        self.input_mean = nn.Buffer(torch.zeros(members, 1, 1, max(inputs, 1)))
        self.input_inverse_std = nn.Buffer(torch.zeros(members, 1, 1, max(inputs, 1)))
        self.delays = constant(structure.delays or (0,), torch.long)
        self.filter = KalmanFilter(members, structure.order, structure.units, inputs, scale.width)
        width = structure.order + max(inputs, 1)
        tokens = Inputs(width, (tuple(range(width)),), tuple((place,) for place in range(width)))
        self.backbone = build_backbone(structure.shape, members, tokens, self.head.outputs, generator, zero_output=True)
        self._longest = max(structure.delays, default=0)
        self.past = setup.settings.model.history + self._longest

    @classmethod
    def propose(cls, contest: Contest) -> None:
        setup = contest.setup
        work = WORK * setup.settings.model.latent_effort
        if not (work and contest.allows_fixed_mean and _suits(setup)) or contest.solved:
            return
        noise = contest.noise.model_copy(update={"point_masses": ()})
        data = read_records(setup, contest.training.table, _limits(Head(1, setup.scaling[setup.name], noise)))
        budget, rng, delays = Budget(work), _numpy_generator(contest.generator), dead_times(data.records)

        def structure(tried: Tried) -> StateSpaceStructure:
            first = tried.estimates[0]
            return StateSpaceStructure(
                kind=cls.kind,
                shape=resolve_shape(setup.task, setup.name, setup.settings, SHALLOW),
                order=tried.order,
                units=first.fit.system.units,
                delays=delays,
                criterion=first.criterion,
                stable=tried.stable,
                horizon=contest.horizon,
                noise=noise,
            )

        def judge(tried: Tried) -> float:
            node = cls(setup, structure(tried), contest.generator)
            node.load(tried.estimates, data, budget)
            first = tried.estimates[0]
            weights = first.weights + first.fit.system.gain.size * (first.criterion == "simulation")
            return contest.enter(node, weights, finish=partial(_finish, tried.estimates, data))

        def preferred(tried: Sequence[Tried]) -> Tried:
            return tried[contest.preferred([structure(each) for each in tried])]

        records = data.of_members(contest.training, delays)
        Search(records, judge, preferred, contest.horizon, contest.feedback, budget, rng).run()

    def start(self, training: Split, sample: Rows) -> None:
        structure, budget, found = self.structure, Budget(0.0), []
        data = read_records(self.setup, training.table, _limits(self.head))
        records = data.of_members(training, structure.delays)[0]
        if (subspace := Subspace(records)).most_order < structure.order:
            raise ReviveError(f"The rows are too few to fit the {structure.order} latent states of {self.name!r}.")
        windows, radius = (
            fitting_windows(records, structure.horizon, structure.order),
            1.0 if structure.stable else np.inf,
        )
        linear = Estimate.begin(subspace.system(structure.order), windows, structure.criterion, radius).improved(
            15, budget
        )
        for seed in range(3 if structure.units else 0):  # since some starts end in a local minimum
            found.append(linear.grown(structure.units, np.random.default_rng(seed)).improved(60, budget))
        _finish([min(found or [linear], key=lambda each: each.error)], data, self, training)

    def load(self, estimates: list[Estimate], data: NodeRecords, budget: Budget) -> None:
        self.filter.load([each.identified(budget) for each in estimates], data.output_mean, data.output_std)
        if self._driving:
            self.input_mean.copy_(torch.from_numpy(data.input_mean))
            self.input_inverse_std.copy_(torch.from_numpy(data.input_inverse_std))

    def initial_state(self, history: Rows) -> FilterState:
        return self._through(history)[0]

    def expected_state(self, state: FilterState) -> Tensor:
        return self._readable(state.belief)

    def forward(self, values: Values, state: FilterState) -> tuple[HeadPrediction, FilterState]:
        if self._reading != self.name:
            state = self._read(state, values[self._reading], None)
        state, seen = self._advanced(state, self._inputs(values, state), None)
        return self._prediction(seen, *self.filter.outputs(state.belief)), state

    def update_state(self, values: Values, state: FilterState) -> FilterState:
        return self._read(state, values[self.name], None) if self._reading == self.name else state

    def teacher_forced(self, rows: Rows) -> HeadPrediction:
        steps = self._through(rows)[1][rows.past :]
        return self._prediction(*(torch.cat(parts, 1) for parts in zip(*steps, strict=True)))

    def describe(self) -> list[str]:
        structure = self.structure
        phrases = {
            counted(structure.order, "latent state"): True,
            counted(structure.units, "tanh unit") if structure.units else "linear": True,
            f"dead time of {counted(self._longest, 'row')}": self._longest,
            f"fitted by {structure.criterion}": True,
            "unstable": not structure.stable,
        }
        return [phrase for phrase, applies in phrases.items() if applies]

    def describe_noise(self) -> list[str]:
        return self.structure.noise.describe()

    def assumptions(self) -> list[str]:
        return describe_limits(self.setup, self.structure.noise.limits)

    def _through(self, rows: Rows) -> tuple[FilterState, list[tuple[Tensor, Tensor, Tensor]]]:
        """The state after all the rows, and for each what the noise network sees, its mean and its std."""
        line = self.input_mean.new_zeros(len(self.input_mean), self._longest + 1, rows.batch, len(self.delays))
        prior = self.filter.prior(rows.batch)
        steps: list[tuple[Tensor, Tensor, Tensor]] = []
        state = FilterState(prior, line, line[:, :1])
        if not rows.valid.shape[1]:
            return state, steps
        gaps = {name: torch.where(rows.known[name], rows.values[name], torch.nan) for name in self._driving}
        inputs = self._inputs(gaps, state).expand(*rows.valid.shape, -1)
        known, inputs = ~inputs.isnan() & rows.valid[..., None], inputs.nan_to_num(0.0)
        for row in (slice(step, step + 1) for step in range(rows.valid.shape[1])):
            if self._reading != self.name:
                state = self._read(state, rows.values[self._reading][:, row], rows.known[self._reading][:, row])
            state, seen = self._advanced(state, inputs[:, row], known[:, row])
            steps.append((seen, *self.filter.outputs(state.belief)))
            if self._reading == self.name and self.name in rows.values:
                state = self._read(state, rows.values[self.name][:, row], rows.known[self.name][:, row])
            begun = rows.valid[:, row, :, None]
            state = state._replace(
                belief=Belief(*(torch.where(begun, *pair) for pair in zip(state.belief, prior, strict=True)))
            )
        return state, steps

    def _inputs(self, values: Values, state: FilterState) -> Tensor:
        if not self._driving:
            return torch.zeros_like(state.seen)
        joined = torch.cat([self.setup.scaling[name].smooth(values[name]) for name in self._driving], -1)
        return (joined - self.input_mean) * self.input_inverse_std

    def _advanced(self, state: FilterState, inputs: Tensor, known: Tensor | None) -> tuple[FilterState, Tensor]:
        """A missing input keeps its last value, and the first known one stands for all before it."""
        if known is None:
            seen = torch.ones_like(state.seen)
        else:
            inputs, seen = torch.where(known, inputs, state.line[:, :1]), torch.maximum(state.seen, known.float())
        line = acting = inputs
        if self._longest:
            line = torch.where(state.seen > 0.5, torch.cat([inputs, state.line[:, :-1]], 1), inputs)
            acting = line.gather(1, self.delays.expand_as(inputs))
        belief = self.filter.predicted(state.belief, acting if self._driving else acting[..., :0])
        features = torch.cat([belief.mean[..., : self.structure.order].float(), acting], -1)
        return FilterState(belief, line, seen), features

    def _read(self, state: FilterState, reading: Tensor, known: Tensor | None) -> FilterState:
        """The innovation is taken in float32, so that it is exactly zero in a run without noise."""
        return state._replace(belief=self.filter.updated(state.belief, reading - self._readable(state.belief), known))

    def _readable(self, belief: Belief) -> Tensor:
        mean = belief.mean[..., self.structure.order :].float()
        return mean.clamp(self.head.low, self.head.high) if self.head.bounded else mean

    def _prediction(self, seen: Tensor, mean: Tensor, std: Tensor) -> HeadPrediction:
        outputs = self.backbone(seen.clamp(-_SEEN_STDS, _SEEN_STDS), None, None)[0]
        return self.head(outputs, mean, std, shifted=False)


def _suits(setup: NodeSetup) -> bool:
    """A transition that reads its state, or a measurement, of plain numbers and from logged inputs."""
    task, name, inputs = setup.task, setup.name, setup.node.inputs
    placed = task.base(name) in inputs or name in task.measurements
    numbers = all(column.kind == "continuous" and not column.wraps for column in task.columns[name])
    plain = all(each in setup.observed and each not in (*task.stacks, *task.counters) for each in inputs)
    return placed and numbers and plain and setup.node.options.memory is None and setup.settings.model.memory == "auto"


def _limits(head: Head) -> np.ndarray:
    return torch.stack([head.low, head.high]).double().cpu().numpy()


def _numpy_generator(generator: Generator) -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))


def _finish(found: list[Estimate], data: NodeRecords, node: StateSpaceNode, training: Split) -> None:
    structure, work = node.structure, _LAST_FIT * WORK * node.setup.settings.model.latent_effort
    everything = data.records.delayed(structure.delays)
    estimates = for_all_members(found, data.of_members(training, structure.delays), everything, structure.horizon, work)
    node.load(estimates, data, Budget(work))
