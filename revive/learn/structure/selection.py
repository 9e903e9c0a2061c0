"""Resolves a simulator's structure from the logs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from revive.dataset import Split
from revive.learn.context import Context
from revive.learn.dry_run import dry_run
from revive.learn.job import Job
from revive.learn.structure.choice import Candidate
from revive.learn.structure.contest import NodeContest
from revive.learn.structure.feedback import has_feedback
from revive.model import KINDS, LearnedNode, ModelStructure, NodeSetup, NodeStructure, Simulator, kind_of
from revive.task import Task

_ENOUGH_CELLS = 2400  # held-out values of each column; once that many are judged, no further member takes part
_LEAST_MEMORY_GAIN = 0.02  # off the log error, for a screened node to have a contest


@dataclass(frozen=True)
class Comparison:
    candidates: list[Candidate]
    finalists: list[Candidate]
    """Those that may win, and whose memory did not lose to none under feedback."""
    winner: Candidate
    horizon: int


@torch.no_grad()
def select_structure(
    job: Job, context: Context, tell: Callable[[str], None], kept: Mapping[str, LearnedNode]
) -> tuple[ModelStructure, dict[str, Comparison], list[str]]:
    """`tell` is given a line on each candidate. Controllers come last, since they are tried on the chosen plant.

    The `kept` nodes of an earlier simulator have no contest. Nor do the screened ones that it returns last.
    """
    table, task, settings = context.training.table, job.task, job.settings
    folds = Split.pair(table, job.folds, _fold_count(job))[1]
    experts = job.code.experts
    setups = {
        name: NodeSetup(task, name, job.scaling, settings, table.observed, experts.get(name)) for name in task.networks
    }
    nodes = {
        name: kept[name].structure_in(each)
        if name in kept
        else kind_of(each.node).select_structure(each, folds, context.seeds.weights)
        for name, each in setups.items()
    }
    observed = tuple(sorted(table.observed))
    entrants = {name: _entrants(task, name) for name in task.networks if name in observed and name not in kept}
    contested = list(filter(entrants.get, entrants))
    settled = _settled_by_screening([setups[name] for name in contested], folds, context, tell)
    nodes |= settled
    structure = ModelStructure(observed=observed, nodes=nodes, feedback=has_feedback(table), fits_measurements=True)
    if len(kept) + len(settled) == len(nodes):
        return structure, {}, list(settled)
    judging = _with_judging_members(job, context, folds)
    host = Simulator(task, job.scaling, structure, judging.settings, experts, context.seeds.weights)
    host.to(context.device).start(judging.training, [name for name in nodes if name not in kept])
    for name, earlier in kept.items():
        host.networks[name].take_over(earlier)
    dry_run(host, judging)  # a mistake in the user's code should show now, and not after the contests
    # A controller is tried on a screened plant's least squares, as the log's own states would favour a copycat.
    numbers = [name for name in settled if all(column.kind == "continuous" for column in task.columns[name])]
    comparisons, fitted = {}, [*kept, *(name for name in numbers if name not in task.actions)]
    for name in sorted((name for name in contested if name not in settled), key=lambda name: name in task.actions):
        contest = NodeContest(name, host, fitted, judging, folds, tell)
        for kind in entrants[name]:
            kind.propose(contest)
        fitted += [name] if contest.seat_winner() else []
        contest.choose_noise()
        comparisons[name] = Comparison(contest.candidates, contest.finalists, contest.winner, contest.horizon)
    winners = {name: comparison.winner.structure for name, comparison in comparisons.items()}
    return structure.model_copy(update={"nodes": nodes | winners}), comparisons, list(settled)


def _settled_by_screening(
    setups: list[NodeSetup], folds: Split, context: Context, tell: Callable[[str], None]
) -> dict[str, NodeStructure]:
    """In a graph with too many nodes, those that do without a contest. The others gain the most from memory."""
    most, screenings = context.settings.model.most_contests, {}
    unclaimed = [each for each in setups if not kind_of(each.node).claims(each.node)]
    for setup in unclaimed if len(unclaimed) > most else ():
        if screening := kind_of(setup.node).screen(setup, folds, context.seeds.weights):
            if any(kind.asks_for_contest(setup, folds.table) for kind in KINDS.values()):
                screening = screening._replace(memory_gain=np.inf)
            screenings[setup.name] = screening
            tell(f"{setup.name}: memory takes {screening.memory_gain:.3f} off the log error of a step")
    needy = [name for name, each in screenings.items() if each.memory_gain > _LEAST_MEMORY_GAIN]
    contested = sorted(needy, key=lambda name: -screenings[name].memory_gain)[:most]
    return {name: each.structure for name, each in screenings.items() if name not in contested}


def _fold_count(job: Job) -> int:
    """Up to the first empty one. A refit may lack some of those that validate no member."""
    return int(np.argmin(np.append(np.bincount(job.folds), 0) > 0))


def _entrants(task: Task, name: str) -> list[type[LearnedNode]]:
    """The kinds that propose candidates for a logged node."""
    if (kind := kind_of(task.nodes[name])).claims(task.nodes[name]):
        return [kind] if kind.has_candidates else []
    return [kind for kind in KINDS.values() if not kind.has_candidates] if name in task.trained else []


def _with_judging_members(job: Job, context: Context, folds: Split) -> Context:
    """On long logs one fold is test enough. On short ones every fold counts, as each may hold the only rare event."""
    logged = [job.logs.values[name] for name in job.task.networks if name in job.logs.values]
    cells = [np.hstack([np.isfinite(each[fold]).sum(0) for each in logged] or [0]) for fold in folds.allowed]
    members = min(folds.members, 1 + int((np.cumsum(cells, 0).min(1) < _ENOUGH_CELLS).sum()))
    if any(job.task.nodes[name].physics for name in job.task.networks):
        members = folds.members  # the winner's constants are an answer in themselves, which should not hang on one fold
    settings = job.settings.with_members(members)
    training, held_out = Split.pair(context.training.table, job.folds, members)
    return replace(context, settings=settings, training=training, held_out=held_out)
