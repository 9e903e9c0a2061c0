"""The contest between one node's candidates: it fits and tests each that is entered."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import inf, log

import numpy as np
import torch

from revive.dataset import Split
from revive.learn.cloning import Cloning
from revive.learn.context import Context
from revive.learn.free_run import FreeRunFitting, fitted_groups, under_feedback
from revive.learn.groups import Group, find_groups
from revive.learn.structure.choice import (
    Candidate,
    first_that_loses_nothing,
    simplest_within_one_standard_error,
    without_needless_memory,
)
from revive.learn.structure.closed_loop_test import ClosedLoopTest
from revive.learn.structure.held_out_runs import Errors
from revive.learn.structure.noise_test import NoiseTest
from revive.learn.structure.simulation_test import SimulationTest, scored_by
from revive.model import KINDS, STD_FLOOR, Contest, Finish, LearnedNode, NodeStructure, Simulator
from revive.training import Phase, fast_products

_TRIAL_SHARE = 6  # a network's trial takes this part of the steps of cloning and of free-run fitting


class NodeContest(Contest):
    def __init__(
        self,
        name: str,
        host: Simulator,
        fitted: Collection[str],
        context: Context,
        folds: Split,
        tell: Callable[[str], None],
    ) -> None:
        """`host` has as many members as take part, and `context` their rows. Its `fitted` nodes are earlier winners."""
        self._host, self._context, self._tell = host, context, tell
        where = context.held_out, host.scaling, context.settings
        self.setup, self.training, self.folds = host.networks[name].setup, context.training, folds
        lead_in = max(kind.lead_in(self.setup, folds.table) for kind in KINDS.values())
        steers = name in host.task.actions
        self.test = ClosedLoopTest(name, fitted, *where) if steers else SimulationTest(name, *where, lead_in)
        self.generator, self.horizon = context.seeds.weights, self.test.runs.horizon
        self.feedback = under_feedback(host, context)
        groups = [group for group in find_groups(host.task, host.observed) if name in group.logged]
        self._group = groups[0] if groups else Group((name,), (), ())
        trained = name in host.task.trained
        self.allows_fixed_mean = not trained or (_may_have_fixed_mean(name, host, context) and not self._group.hidden)
        self.candidates: list[Candidate] = []
        self._entered: dict[int, Sequence[LearnedNode]] = {}

    @property
    def solved(self) -> bool:
        return any(each.eligible and each.errors.score < log(1.5 * STD_FLOOR) for each in self.candidates)

    @property
    def baseline(self) -> float:
        return next((each.errors.score for each in self.candidates if each.plain), inf)

    @property
    def finalists(self) -> list[Candidate]:
        return self._without_leaks([each for each in self.candidates if each.eligible])

    @property
    def winner(self) -> Candidate:
        return simplest_within_one_standard_error(self.finalists)

    @property
    def leader(self) -> NodeStructure:
        return self.winner.structure

    def enter(self, node: LearnedNode, weights: int, plain: bool = False, finish: Finish | None = None) -> float:
        return self._test(node.to(self._context.device), (), weights, plain, finish)

    def enter_trained(self, structure: NodeStructure) -> float:
        group = self._trained(structure)
        node = next(each for each in group if each.name == self.setup.name)
        return self._test(node, group, sum(each[0].numel() for each in node.parameters()), False, None)

    def outnumbers_logs(self, structure: NodeStructure) -> bool:
        known = self.training.statistics_sample().window.known[self.setup.name]
        values = self.training.table.logs.rows * float(known.float().mean()) * known.shape[-1]
        return any(each.weights > values for each in self.candidates if each.structure == structure)

    def accept(self, structure: NodeStructure) -> None:
        self.candidates.append(Candidate(structure, "", 0, Errors(np.zeros((0, 0, 0)), np.zeros((0, 0, 0)))))
        self._entered[id(self.candidates[-1])] = ()

    def preferred(self, structures: Sequence[NodeStructure]) -> int:
        entered = [each for each in self.candidates if each.structure in structures]
        return structures.index(simplest_within_one_standard_error(self._without_leaks(entered)).structure)

    def amend(self, entered: NodeStructure, structure: NodeStructure) -> None:
        for place, each in enumerate(self.candidates):
            if each.structure == entered:
                self.candidates[place] = amended = replace(each, structure=structure)
                self._entered[id(amended)] = self._entered.pop(id(each))

    def seat_winner(self) -> bool:
        """Leaves it in the host, for later contests. False if it was accepted without a fit."""
        nodes = self._entered[id(self.winner)]
        for node in nodes:
            self._host.replace_node(node)
        return bool(nodes)

    def choose_noise(self) -> None:
        """Reduces the seated winner's noise to the simplest form that held-out runs allow. One trial fits all forms."""
        name, structure, host = self.setup.name, self.winner.structure, self._host
        forms = structure.noise.reductions()
        if len(forms) == 1 or name not in host.task.trained:
            return
        chosen = forms[0]
        if not self.solved:
            test, tested = NoiseTest(name, self._context.held_out, host.scaling, self._context.settings), []
            node = self._winner_with_its_noise()
            for form in forms:
                node.use_noise(form)
                tested.append(test(host))
                self._tell(f"{name}: {', '.join(form.describe()) or 'normal noise'}: {tested[-1].score:.4f}")
            chosen = forms[first_that_loses_nothing(tested)]
        host.networks[name].use_noise(chosen)
        self.amend(structure, structure.model_copy(update={"noise": chosen}))

    def _winner_with_its_noise(self) -> LearnedNode:
        """In the host. Only a candidate that has had a trial has learned its noise."""
        host, entered = self._host, self._entered[id(self.winner)]
        if not entered:
            for node in self._trained(self.winner.structure):
                host.replace_node(node)
        elif not entered[-1].learns_mean:
            _run(Cloning(host, self._trial_context(), [self._group]))
        return host.networks[self.setup.name]

    def _trained(self, structure: NodeStructure) -> list[LearnedNode]:
        """A node of this structure and the rest of its group, after a short training."""
        host, context, name = self._host, self._trial_context(), self.setup.name
        whole = host.structure.model_copy(update={"nodes": host.structure.nodes | {name: structure}})
        simulator = Simulator(host.task, host.scaling, whole, context.settings, context.code.experts, self.generator)
        simulator.to(context.device).start(context.training, self._group.networks)
        _run(Cloning(simulator, context, [self._group]))
        if self._group in fitted_groups(simulator, context):
            _run(FreeRunFitting(simulator, context, only=(self._group, scored_by(host.task, name))))
        return [simulator.networks[each] for each in self._group.networks]

    def _without_leaks(self, candidates: list[Candidate]) -> list[Candidate]:
        replays_feedback = self.feedback and isinstance(self.test, SimulationTest)
        return without_needless_memory(candidates) if replays_feedback else candidates

    def _test(
        self, node: LearnedNode, group: Sequence[LearnedNode], weights: int, plain: bool, finish: Finish | None
    ) -> float:
        """`group` has the nodes that were trained together with it."""
        description, eligible = ", ".join(node.describe()), node.learns_mean or self.allows_fixed_mean
        for each in (*group, node):
            self._host.replace_node(each)
        errors = self.test(self._host)
        candidate = Candidate(node.structure, description, weights, errors, eligible, plain, node.past > 0, finish)
        self.candidates.append(candidate)
        self._entered[id(candidate)] = (*group, node)
        self._tell(f"{node.name}: {description}: {errors.score:.3f}")
        return errors.score

    def _trial_context(self) -> Context:
        context, settings = self._context, self._context.settings
        shorter = {
            name: section.model_copy(update={"steps": section.steps // _TRIAL_SHARE})
            for name, section in (("cloning", settings.cloning), ("free_run", settings.free_run))
        }
        return replace(context, settings=settings.model_copy(update=shorter))


def _may_have_fixed_mean(name: str, simulator: Simulator, context: Context) -> bool:
    """Not if the user has said how the node should learn, since that acts through its network."""
    task, settings = simulator.task, context.settings
    options, affected = task.nodes[name].options, [effect.node for effect in task.effects]
    shaped = options.shape or options.loss_type != "nll" or (options.memory and options.memory.latent)
    steered = context.code.rule or name in {*affected, *task.upstream(affected)}
    backbone = simulator.structure.nodes[name].shape.backbone
    asked = settings.model.candidates == "network" or not settings.model.linear_start or backbone != "mlp"
    numbers = all(column.kind == "continuous" for column in task.columns[name])
    return numbers and (task.is_plant(name) or name in task.measurements) and not (shaped or steered or asked)


@torch.enable_grad()
def _run(phase: Phase) -> None:
    """As the loop does, but with no record and no checkpoint."""
    if not phase.steps:
        return
    with fast_products(phase.product_size):
        phase.validate(0, last=False)
        for step in range(1, phase.steps + 1):
            phase.advance(step)
            if step == phase.steps or phase.validates(step):
                phase.validate(step, step == phase.steps)
                if phase.converged(step):
                    break
    phase.finish()
