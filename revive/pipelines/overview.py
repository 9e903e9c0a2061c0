"""The graph as it was understood, for the user to check before training goes on."""

import math
from collections.abc import Sequence

import numpy as np
from rich.table import Table
from rich.text import Text

from revive.learn.job import Job
from revive.learn.structure.selection import Comparison
from revive.logs.findings import counted, quoted
from revive.logs.logs import Logs
from revive.model import Simulator

_SPARSE = 0.1  # the share of blank cells from which a column is named


def overview(simulator: Simulator, logs: Logs) -> Table:
    task = simulator.task
    trajectories = f"{len(logs.ends):,} trajector{'y' if len(logs.ends) == 1 else 'ies'}"
    title = f"{task.path.name}: {logs.rows:,} rows in {trajectories}, {counted(simulator.members, 'member')}"
    table = Table("variable", "columns", "from", "how", title=Text(title), title_justify="left")
    for name in [*(name for name in task.columns if name not in task.nodes), *task.nodes]:
        inputs = task.nodes[name].inputs if name in task.nodes else ()
        cells = name, _columns(simulator, name), ", ".join(inputs), describe(simulator, name)
        table.add_row(*map(Text, cells))
    return table


def comparison(name: str, compared: Comparison) -> Table:
    """The candidates for one node, from the simplest on."""
    candidates = sorted((each for each in compared.candidates if each.eligible), key=lambda each: each.complexity)
    best = min(compared.finalists, key=lambda each: each.errors.score).errors
    title = Text(f"Models for {name}: held-out runs of up to {counted(compared.horizon, 'step')}")
    caption = "The simplest within one standard error of the best is chosen."
    finalists = {id(each) for each in compared.finalists}
    if len(finalists) < len(candidates):
        caption += " The logs have feedback, so memory is out if a model with none is better in a run's first steps."
    table = Table(
        "model",
        "weights",
        "error / best",
        "",
        title=title,
        title_justify="left",
        caption=caption,
        caption_justify="left",
    )
    for each in candidates:
        ratio = math.exp(each.errors.score - best.score)
        error = f"{ratio:.2f} ± {ratio * each.errors.standard_error(best):.2f}"
        remark = "chosen" if each is compared.winner else "" if id(each) in finalists else "out"
        table.add_row(Text(each.description), f"{each.weights:,}", error, remark)
    return table


def without_contest(job: Job, screened: Sequence[str]) -> str:
    return (
        f"{counted(len(screened), 'node')} took a network without a contest of models: {quoted(screened)}. Where more "
        f"nodes are learned than model.most_contests, which is {job.settings.model.most_contests}, at most that many "
        "have one, and only if their logs hint at a hidden state."
    )


def memory_lost_to_blanks(job: Job, name: str, screened: bool) -> str | None:
    """For a node that has had no candidate with memory."""
    node, settings = job.task.nodes[name], job.settings.model
    wanted = settings.memory == "auto" and settings.most_lags and not node.options.memory
    if not wanted or name in job.task.actions:
        return None
    blanks = {
        column.name: blank
        for each in dict.fromkeys(map(job.task.base, (*node.inputs, name)))
        if each in job.logs.values
        for column, blank in zip(job.task.columns[each], np.isnan(job.logs.values[each]).mean(0), strict=True)
    }
    sparse = sorted((each for each in blanks if blanks[each] > _SPARSE), key=lambda each: -blanks[each])
    if not sparse:
        return None
    advice = "docs/models.md says which nodes can have one" if settings.latent_effort else "model.latent_effort is 0"
    advice = "it had no contest" if screened else advice
    return (
        f"No model with memory could be tried for {name!r}: lags need rows without blanks, and there are many in "
        f"{quoted(sparse)}. A latent state takes blanks, but none was tried: {advice}."
    )


def describe(simulator: Simulator, name: str) -> str:
    task = simulator.task
    if name in task.stacks:
        stack = task.stacks[name]
        newest = f", up to t - {stack.delay}" if stack.cut else ""
        return f"{counted(stack.frames, 'frame')} of {stack.source}{newest}"
    if name in task.counters:
        return "counted: needs no data"
    role = task.roles[name]
    if name not in task.nodes:
        return role if name in task.states else f"{role}: given at every step"
    node = task.nodes[name]
    if node.kind == "network":
        form, *choices = *simulator.networks[name].describe(), *simulator.networks[name].describe_noise()
        own = "denoising loss" if node.options.noise == "denoiser" else "its own loss"
        loss = node.options.loss_type if name in simulator.likelihood_nodes else own
        loss = loss if name in simulator.observed else "hidden: no data"
        how = ", ".join(
            [form, *([] if node.physics else [loss]), *choices, *(["frozen"] if node.options.frozen else [])]
        )
    else:
        how = {"function": f"function {node.function}", "sum": "their sum", "shift": "the stack, moved on"}[node.kind]
    return how if role == "state" or name in simulator.hidden else f"{role}: {how}"


def _columns(simulator: Simulator, name: str) -> str:
    task = simulator.task
    if task.base(name) != name or name in task.stacks:
        return f"as {task.stacks[name].source if name in task.stacks else task.base(name)}"
    columns = task.columns[name]
    labels = [column.name + ("" if column.kind == "continuous" else f" ({column.kind})") for column in columns[:12]]
    return ", ".join(labels) + (f" and {len(columns) - 12} more" if len(columns) > 12 else "")
