"""A node with a latent state. Its system is identified once and then stays fixed; a network learns only its noise."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor, nn

from revive.dataset import Rows, Split, Table, Values, constant
from revive.errors import ReviveError
from revive.logs.findings import counted
from revive.model.backbones import Inputs, build_backbone
from revive.model.belief import Belief
from revive.model.head import Head, HeadPrediction
from revive.model.narx.noise import describe_limits
from revive.model.nodes.base import SHALLOW, Contest, NodeSetup, NodeStructure, Refit, numpy_generator, resolve_shape
from revive.model.nodes.filtered import FilteredNode
from revive.model.state_space.dead_time import dead_times, hints_at_dead_time
from revive.model.state_space.identification import Budget, Criterion, Estimate, fitting_windows, for_each
from revive.model.state_space.kalman import KalmanFilter
from revive.model.state_space.node_records import NodeRecords, read_records
from revive.model.state_space.records import Records
from revive.model.state_space.search import WORK, Search, Tried, for_all_members, refitted
from revive.model.state_space.subspace import Subspace
from revive.model.stored_keys import stores
from revive.model.threads import serial_blas

_SEEN_STDS = 4.0  # the noise network sees states and inputs clipped to this
_MOST_BLANKS = 0.1  # the share of rows with a blank from which few have an unbroken history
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
    doubts_inputs: bool = False
    """Whether the filter allows for not knowing the inputs before a history. In older runs it does not."""


@stores("input_mean", "input_inverse_std", "filter", "backbone")
class StateSpaceNode(FilteredNode):
    kind = "state_space"
    structure_type = StateSpaceStructure
    structure: StateSpaceStructure

    def __init__(self, setup: NodeSetup, structure: StateSpaceStructure, generator: Generator) -> None:
        super().__init__(setup, structure, generator)
        members, scale, inputs = setup.settings.model.members, setup.scaling[self.name], len(structure.delays)
        self.head = Head(members, scale, structure.noise)
        self.input_mean = nn.Buffer(torch.zeros(members, 1, 1, max(inputs, 1)))
        self.input_inverse_std = nn.Buffer(torch.zeros(members, 1, 1, max(inputs, 1)))
        self.delays = constant(structure.delays or (0,), torch.long)
        self.filter = KalmanFilter(members, structure.order, structure.units, inputs, scale.width)
        width = structure.order + max(inputs, 1)
        tokens = Inputs(width, (tuple(range(width)),), tuple((place,) for place in range(width)))
        self.backbone = build_backbone(structure.shape, members, tokens, self.head.outputs, generator, zero_output=True)
        self.longest_delay = max(structure.delays, default=0)
        self.past = setup.settings.model.history + self.longest_delay

    @property
    def most_seen(self) -> int:
        return 1 + self.longest_delay * self.structure.doubts_inputs

    @classmethod
    def asks_for_contest(cls, setup: NodeSetup, table: Table) -> bool:
        if not _suits(setup):
            return False
        records = _plain_records(setup, table)
        sparse = np.isnan(records.outputs).any(1).mean() > _MOST_BLANKS
        return bool(sparse or hints_at_dead_time(records, setup.settings.model.most_lags))

    @classmethod
    @serial_blas()
    def lead_in(cls, setup: NodeSetup, table: Table) -> int:
        return max(dead_times(_plain_records(setup, table)), default=0) if _suits(setup) else 0

    @classmethod
    @serial_blas()
    def propose(cls, contest: Contest) -> None:
        setup = contest.setup
        work = WORK * setup.settings.model.latent_effort
        if not (contest.allows_fixed_mean and _suits(setup)) or contest.solved:
            return
        noise = contest.noise.model_copy(update={"point_masses": ()})
        data = read_records(setup, contest.training.table, _limits(Head(1, setup.scaling[setup.name], noise)))
        budget, rng, delays = Budget(work), numpy_generator(contest.generator), dead_times(data.records)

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
                doubts_inputs=True,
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
        Search(records, judge, preferred, contest.baseline, contest.horizon, contest.feedback, budget, rng).run()

    @serial_blas()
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

    @serial_blas()
    def refit(self, training: Split, how: Refit) -> None:
        structure, standard = self.structure, (self.input_mean, self.input_inverse_std)
        inputs = [each[0, 0, 0, : len(structure.delays)].double().cpu().numpy() for each in standard]
        data = read_records(self.setup, training.table, _limits(self.head), inputs)
        work = (not how.rough) * _LAST_FIT * WORK * self.setup.settings.model.latent_effort / training.members
        starts = self.filter.systems(data.output_mean, data.output_std)
        members = data.of_members(training, structure.delays)
        if any(np.isnan(each.outputs).all() for each in members):
            raise ReviveError(
                f"{self.name!r} has a dead time of {counted(self.longest_delay, 'row')}, and too few of its values "
                "come later than that in their trajectory. Add the earlier logs, or train without --from."
            )
        estimates = [
            refitted(start, records, structure.criterion, structure.stable, structure.horizon, work)
            for start, records in zip(starts, members, strict=True)
        ]
        self.load(estimates, data, Budget(work))
        # This fit has not seen the rows that follow unknown inputs, so its filter must not trust them.
        self.structure = structure.model_copy(update={"doubts_inputs": True})

    def load(self, estimates: list[Estimate], data: NodeRecords, budget: Budget) -> None:
        self.filter.load(for_each(estimates, Estimate.identified, budget), data.output_mean, data.output_std)
        if self._driving:
            self.input_mean.copy_(torch.from_numpy(data.input_mean))
            self.input_inverse_std.copy_(torch.from_numpy(data.input_inverse_std))

    def describe(self) -> list[str]:
        structure = self.structure
        phrases = {
            counted(structure.order, "latent state"): True,
            counted(structure.units, "tanh unit") if structure.units else "linear": True,
            f"dead time of {counted(self.longest_delay, 'row')}": self.longest_delay,
            f"fitted by {structure.criterion}": True,
            "unstable": not structure.stable,
        }
        return [phrase for phrase, applies in phrases.items() if applies]

    def assumptions(self) -> list[str]:
        return describe_limits(self.setup, self.structure.noise.limits)

    def _prior(self, batch: int) -> Belief:
        return self.filter.prior(batch)

    def _inputs(self, values: Values) -> Tensor:
        joined = torch.cat([self.setup.scaling[name].smooth(values[name]) for name in self._driving], -1)
        return (joined - self.input_mean) * self.input_inverse_std

    def _predicted(self, belief: Belief, inputs: Tensor, simulated: bool) -> Belief:
        return self.filter.predicted(belief, inputs)

    def _doubted(self, belief: Belief, unknown: Tensor) -> Belief:
        return self.filter.doubted(belief, unknown)

    def _prediction(self, state: Tensor, inputs: Tensor, mean: Tensor, std: Tensor) -> HeadPrediction:
        outputs = self.backbone(torch.cat([state, inputs], -1).clamp(-_SEEN_STDS, _SEEN_STDS), None, None)[0]
        return self.head(outputs, mean, std, shifted=False)


def _suits(setup: NodeSetup) -> bool:
    """A transition that reads its state, or a measurement, of plain numbers and from logged inputs."""
    task, name, inputs = setup.task, setup.name, setup.node.inputs
    placed = task.base(name) in inputs or name in task.measurements
    numbers = all(column.kind == "continuous" and not column.wraps for column in task.columns[name])
    plain = all(each in setup.observed and each not in (*task.stacks, *task.counters) for each in inputs)
    wanted = setup.node.options.memory is None and setup.settings.model.memory == "auto"
    return placed and numbers and plain and wanted and setup.settings.model.latent_effort > 0


def _plain_records(setup: NodeSetup, table: Table) -> Records:
    unbounded = np.array([[-np.inf], [np.inf]]).repeat(setup.scaling[setup.name].width, 1)
    return read_records(setup, table.only([setup.name, *setup.node.inputs]), unbounded).records


def _limits(head: Head) -> np.ndarray:
    return torch.stack([head.low, head.high]).double().cpu().numpy()


@serial_blas()
def _finish(found: list[Estimate], data: NodeRecords, node: StateSpaceNode, training: Split) -> None:
    structure, work = node.structure, _LAST_FIT * WORK * node.setup.settings.model.latent_effort
    everything = data.records.after_dead_times(structure.delays)
    estimates = for_all_members(found, data.of_members(training, structure.delays), everything, structure.horizon, work)
    node.load(estimates, data, Budget(work))
