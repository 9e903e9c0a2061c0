"""The checks that compare columns. However wide the table, every action is compared with every column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from revive.logs.audit import relations
from revive.logs.audit.joint_actions import joint_actions
from revive.logs.blanks import forward_filled
from revive.logs.cell_checks import ColumnPlace
from revive.logs.clock import steps_text
from revive.logs.findings import Finding, counted
from revive.logs.logs import Logs
from revive.logs.wrapping import period_of, short_way
from revive.task import Task

_MOST_PAIRED = 2000  # columns in the search for duplicates
_MAX_LAG = 500
_LEAST_MAX_LAG = 128
_LAGS_IN_ALL = 4000  # over all actions
_AT_ONCE = 64  # states in one search for delays
_MOST_SEARCHES, _LEAST_SEARCHED = 200, 12  # for delays: in all, and the actions that always get theirs
_FEW_MOVES = 5
_ALL_NAMED, _CLEAREST = 8, 4  # states in a note on delays


class Comparisons:
    def __init__(self, task: Task, logs: Logs, places: list[ColumnPlace]) -> None:
        actions, states, leaves = set(task.actions), set(task.states), {*task.states, *task.externals}
        self.logs, self.places = logs, sorted(places, key=lambda place: place.variable not in actions)
        self.actions = [at for at, place in enumerate(self.places) if place.variable in actions]
        self.states = [at for at, place in enumerate(self.places) if place.variable in states]
        self.leaves = [at for at, place in enumerate(self.places) if place.variable in leaves - actions]
        follows = logs.follows
        self.periods = {at: period_of(self.places[at].column, self.places[at].cells, follows) for at in self.states}
        self.rows = relations.sample_rows(logs.rows, len(self.places))
        self.trajectory = np.searchsorted(logs.ends, self.rows, "right")
        self.now, self.before, self.after = (self._table(offset) for offset in (0, -1, 1))
        for at in self.states:
            place = self.places[at]
            if f"next_{place.variable}" in logs.values:
                self.after[:, at] = logs.values[f"next_{place.variable}"][self.rows, place.position]

    def findings(self) -> Iterator[Finding]:
        if (unpaired := len(self.places) - _MOST_PAIRED) > 0:
            text = f"Only {_MOST_PAIRED:,} columns were searched for duplicates, and {unpaired:,} were not."
            yield Finding("unchecked", "note", text)
        yield from self._duplicates()
        joint: set[int] = set()
        for finding, group in joint_actions(self.places[: len(self.actions)], self.now[:, self.actions]):
            joint.update(group)
            yield finding
        searched = max(_LEAST_SEARCHED, _MOST_SEARCHES // (len(self.states) // _AT_ONCE + 1))
        for action in self.actions:
            name, copies = self.places[action].column.name, self._copies_of(action)
            for at, when in copies.items():
                yield self.places[at].finding(
                    "action_copy",
                    "warning",
                    f"merely copies the action {name!r}{when}. The simulator may credit the action's effect to the "
                    "copy, so leave the column out, unless it is the controller that follows the column.",
                )
            leaves = [at for at in self.leaves if at not in copies]
            explanation = relations.explain(self.now[:, action], self.now[:, leaves])
            yield from self._feedback(action, leaves, explanation)
            if action < searched:
                yield from self._delays(action, leaves, [leaves[at] for at in explanation.causes], action in joint)
        if len(self.actions) > searched:
            yield Finding("unchecked", "note", f"Delays were sought for the first {searched} action columns only.")

    def _table(self, offset: int) -> np.ndarray:
        """The columns `offset` rows after the sampled ones. NaN across a trajectory's border."""
        rows = self.rows + offset
        inside = (rows >= 0) & (np.searchsorted(self.logs.ends, rows, "right") == self.trajectory)
        table, rows = np.empty((len(rows), len(self.places)), order="F"), rows.clip(0, self.logs.rows - 1)
        for at, place in enumerate(self.places):
            table[:, at] = np.where(inside, place.cells[rows], np.nan)
        return table

    def _copies_of(self, action: int) -> dict[int, str]:
        found: dict[int, str] = {}
        for when, cells in ((" of the row before", self.before[:, action]), ("", self.now[:, action])):
            likely = relations.may_copy(cells, self.now[:, self.leaves])
            found |= {
                at: when for at in np.compress(likely, self.leaves).tolist() if relations.copies(cells, self.now[:, at])
            }
        return found

    def _duplicates(self) -> Iterator[Finding]:
        """Two actions, or an action and its copy, have findings of their own."""
        alike = np.abs(relations.correlations(self.now[:, :_MOST_PAIRED])) > relations.DUPLICATE_CORRELATION
        for at in np.flatnonzero(np.tril(alike, -1).any(1)):
            first = int(alike[at].argmax())
            if first not in self.actions or at not in (*self.leaves, *self.actions):
                text = f"duplicates {self.places[first].column.name!r}, up to scale and offset. Keep one of the two."
                yield self.places[at].finding("duplicate_column", "warning", text)

    def _feedback(self, action: int, leaves: list[int], found: relations.Explanation) -> Iterator[Finding]:
        if found.share <= relations.DETERMINED_R2:
            return
        text = (
            f"the states and externals explain {found.share:.1%} of its variance. The logs hardly show another action "
            "in the same situation, so its effect cannot be told from theirs. Log some deliberate changes."
        )
        if found.alone > relations.DETERMINED_R2:
            closest = self.places[leaves[found.closest]]
            text += f" {closest.column.name!r} alone explains {found.alone:.1%}."
            if leaves[found.closest] in self.states and found.alone > relations.COPY_R2:
                text += " If that only reports what the action did, as a valve's position does, leave it out first."
        yield self.places[action].finding("determined_action", "warning", text)

    def _delays(self, action: int, leaves: list[int], causes: list[int], is_joint: bool) -> Iterator[Finding]:
        """A wide table is taken in batches, each given only its own states and what best explains the action."""
        states = [at for at in sorted({*self.states} & {*leaves}) if self.places[at].column.kind != "category"]
        if not states or not relations.standardise(self.now[:, [action]]).any():
            return
        found: dict[int, relations.Delay | None] = dict.fromkeys(states)
        moving = [at for at in states if np.fmax.reduce(self.now[:, at]) > np.fmin.reduce(self.now[:, at])]
        for batch in (moving[at : at + _AT_ONCE] for at in range(0, len(moving), _AT_ONCE)):
            given = leaves if len(leaves) <= _AT_ONCE else sorted({*batch, *causes})
            found |= zip(batch, self._search(action, batch, given), strict=True)
        doubt = self._doubt(action, is_joint) if any(found.values()) else ""
        note = self.places[action].finding("delay", "note", f"apparent delay {self._listed(found)}.{doubt}")
        if len(states) > _ALL_NAMED:
            note = replace(note, brief=self.places[action].finding("delay", "note", self._clearest(found) + doubt).text)
        yield note

    def _doubt(self, action: int, is_joint: bool) -> str:
        cells = self.places[action].cells
        if np.count_nonzero(np.diff(cells[~np.isnan(cells)])) < _FEW_MOVES:
            return " It seldom moves, so these may be chance."
        return " It moves with another action, so these may be that one's." if is_joint else ""

    def _search(self, action: int, states: list[int], given: list[int]) -> list[relations.Delay | None]:
        lengths = (self.logs.ends - self.logs.begins)[self.trajectory]
        affordable = np.clip(_LAGS_IN_ALL // len(self.actions), _LEAST_MAX_LAG, _MAX_LAG)
        max_lag = int(min(affordable, np.median(lengths) // 3))
        others = [at for at in self.actions if at != action]
        baseline = np.concatenate([self.now[:, given + others], self._changes(self.before, self.now, states)], 1)
        changes = self._changes(self.now, self.after, states)
        usable = (self.rows - self.logs.begins[self.trajectory] >= max_lag) & ~np.isnan(self.now[:, action])
        complete = usable & ~np.isnan(baseline[:, np.isnan(baseline).mean(0) < 0.1]).any(1)
        kept = complete if 2 * complete.sum() > usable.sum() else usable  # many gappy columns leave no row whole
        # One blank would spoil hundreds of rows of lags.
        cells = forward_filled(self.places[action].cells)
        return relations.delays(changes[kept], baseline[kept], cells, self.rows[kept], max_lag)

    def _changes(self, first: np.ndarray, second: np.ndarray, states: list[int]) -> np.ndarray:
        return np.stack([short_way(second[:, at] - first[:, at], self.periods[at]) for at in states], 1)

    def _clearest(self, found: dict[int, relations.Delay | None]) -> str:
        clear = sorted(((at, each) for at, each in found.items() if each), key=lambda pair: -abs(pair[1].correlation))
        if not clear:
            return f"no clear effect on any of the {len(found):,} states."
        rest = [f"{counted(len(clear) - _CLEAREST, 'weaker effect')}"] * (len(clear) > _CLEAREST)
        rest += [f"no clear effect on {counted(len(found) - len(clear), 'other state')}"] * (len(clear) < len(found))
        return f"apparent delay {'; '.join([self._listed(dict(clear[:_CLEAREST])), *rest])}."

    def _listed(self, found: dict[int, relations.Delay | None]) -> str:
        def text(delay: relations.Delay | None) -> str:
            if delay is None:
                return "no clear effect"
            return f"{steps_text(delay.lag + 1, self.logs.period)} ({'up' if delay.correlation > 0 else 'down'})"

        return "; ".join(f"to {self.places[at].column.short}: {text(delay)}" for at, delay in found.items())
