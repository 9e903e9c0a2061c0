"""Computes the report's content and fills in its template."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from revive.evaluation import tables, wording
from revive.evaluation.constants import constants_table, doubts
from revive.evaluation.figures import Figures
from revive.evaluation.metrics_log import MetricsLog
from revive.evaluation.pages import fill
from revive.evaluation.replay import Replay
from revive.evaluation.report.assessment import assess_actions, assess_prediction, headline_of
from revive.evaluation.report.conditions import unlogged_conditions
from revive.evaluation.report.diagram import lay_out
from revive.evaluation.report.focus import Focus
from revive.evaluation.report.plots import Plots, training_curves
from revive.evaluation.report.responses import step_responses
from revive.evaluation.targets import MOST_ACTIONS, action_columns
from revive.logs.audit.audit import audit
from revive.logs.findings import counted

_FEW_STRETCHES = 5  # logs shorter than this many horizons get a caution


@dataclass(frozen=True)
class PolicyVerdict:
    name: str
    sentences: Sequence[str]
    tables: Sequence[tables.TextTable]
    png: bytes | None


@dataclass(frozen=True)
class History:
    """What the run folder records about the training."""

    name: str
    finished: bool
    rows: int
    metrics: MetricsLog
    policy: PolicyVerdict | None


@torch.no_grad()
def build_page(replay: Replay, figures: Figures, history: History, seed: int) -> tuple[str, list[str]]:
    """The page, and the sentences that it opens with."""
    simulator, run, period = replay.simulator, figures["free_run"], figures["period"]
    span = wording.span(run["horizon"], period)
    conditions, responses = unlogged_conditions(replay), step_responses(replay, run["horizon"])
    predictions = [assess_prediction(name, column, period) for name, column in run["columns"].items()]
    what_ifs = list(assess_actions(replay, figures, conditions, predictions, responses))
    focus, cautions = Focus(replay, figures, predictions, responses), list(tables.cautions(figures))
    headline = [*focus.tally(span), *headline_of(focus.predictions, what_ifs, period, focus.is_wide)]
    if (rows := sum(file["rows"] for file in figures["files"].values())) < _FEW_STRETCHES * run["horizon"]:
        cautions.append(f"The test is thin: {counted(rows, 'row')} for free runs of {span}. Give more logs if you can.")
    if not history.finished:
        cautions.append("Training has not finished. This is the result of its last complete phase.")
    page = fill(
        "report/page.html",
        history=history,
        figures=figures,
        span=span,
        headline=headline,
        cautions=cautions,
        focus=focus,
        what_ifs=what_ifs,
        conditions=conditions,
        sample_rows=replay.training.sample.rows,
        labels=wording.file_labels(list(figures["files"])),
        diagram=lay_out(simulator),
        learned=simulator.networks,
        constants=constants_table(simulator),
        doubts=list(doubts(simulator)),
        plots=Plots(replay, figures, seed, focus),
        responses=responses,
        curves=list(training_curves(history.metrics)),
        audit=audit(simulator.task, replay.logs),
        unexamined=[target.name for target in action_columns(simulator)[MOST_ACTIONS:]],
    )
    simulator.raise_faults()
    return page, [*headline, *cautions]
