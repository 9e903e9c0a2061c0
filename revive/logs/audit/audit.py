"""What the logs can and cannot teach, found before any training."""

from dataclasses import dataclass

import numpy as np
from loguru import logger

from revive.logs.audit.columns import audit_column
from revive.logs.audit.comparisons import Comparisons
from revive.logs.audit.digest import Group, digest
from revive.logs.audit.whole_rows import whole_rows
from revive.logs.cell_checks import ColumnPlace, column_places
from revive.logs.clock import steps_text
from revive.logs.findings import Finding, Level, counted
from revive.logs.logs import Logs
from revive.task import Task, resampling_rules


@dataclass(frozen=True)
class Audit:
    findings: tuple[Finding, ...]
    """Warnings first."""
    summary: str = ""
    """One sentence on the amount of data."""
    actions: frozenset[str] = frozenset()
    """The names of the action columns."""
    rows: int = 0

    def groups(self, level: Level) -> list[Group]:
        return digest([finding for finding in self.findings if finding.level == level], self.actions, self.rows)

    def warn(self) -> None:
        """Logs the worst warnings of each kind."""
        groups = self.groups("warning")
        for group in groups:
            for finding in group.shown:
                logger.warning(finding.text)
            if group.rest:
                logger.warning(group.likewise)
        if more := sum(len(group.rest) for group in groups):
            logger.warning(f"`revive check --all` shows the {counted(more, 'other warning')} in full.")


def audit(task: Task, logs: Logs) -> Audit:
    places = [place for name in task.own if name in logs.values for place in column_places(task, logs, name)]
    actions = [place for place in places if place.variable in task.actions]
    commands = actions or [place for place in places if place.variable in task.externals and not place.column.clock]
    findings = [*logs.findings]
    for place in places:
        others = [each for each in commands if each is not place]
        findings += audit_column(place, np.ascontiguousarray(place.cells), place.variable in task.actions, others)
    if logs.resampled:  # a lab value is meant to be blank between its samples
        sampled = {name for name, how in resampling_rules(task).items() if how.rule == "blank"}
        findings = [each for each in findings if not (each.kind == "missing" and each.column in sampled)]
    findings += whole_rows([place for place in places if place.variable in (*task.states, *task.externals)])
    findings += Comparisons(task, logs, [place for place in places if _is_measured(task, place)]).findings()
    ordered = tuple(sorted(findings, key=lambda finding: finding.level != "warning"))
    return Audit(ordered, _summary(logs), frozenset(place.column.name for place in actions), logs.rows)


def _is_measured(task: Task, place: ColumnPlace) -> bool:
    """False for a function's output, which depends on other columns by design and so is not compared with them."""
    node = task.nodes.get(place.variable)
    return node is None or node.kind == "network" or place.variable in task.actions


def _summary(logs: Logs) -> str:
    good = int(logs.logged.sum())
    masked = f", and {counted(logs.rows - good, 'masked row')} in gaps" if good < logs.rows else ""
    period = f" One step is {steps_text(1, logs.period)}." if logs.period else ""
    trajectories = counted(len(logs.ends), "trajectory", "trajectories")
    return f"{counted(good, 'good row')} in {trajectories} from {counted(len(logs.sources), 'source')}{masked}.{period}"
