"""Many findings, ranked by their harm and grouped by kind, so that the first screen holds what matters."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from revive.logs.findings import Finding, counted, quoted

_FEW = 12  # findings, which are shown as they come
_OF_ACTIONS, _OF_OTHERS = 4, 1  # the findings of a kind that are shown in full
_NAMED = 4
_MUCH = 0.05  # of the rows

_UNKNOWN = "*"
_MISPLACED = ("zone", "hidden")
_OF_EFFECTS = ("idle_action", "joint_actions", "action_copy", "determined_action", "delay")
_LEARNED_AS_REAL = (
    "marker",
    "outlier",
    "wraps",
    "stuck",
    "overlap",
    "quoted_lines",
    "no_quality",
    "similar_tag",
    _UNKNOWN,
)
_LEFT_OUT = ("no_state", "duplicate_stamp", "repeated_hour", "jump", "torn_line", "fragment", "long_gap", "gap")
_MASKED = ("absurd", "spike", "unreadable", "quality", "stale", "missing")
_BY_HARM = (
    *_MISPLACED,
    *_OF_EFFECTS,
    "whole_rows",
    *_LEARNED_AS_REAL,
    *_LEFT_OUT,
    *_MASKED,
    "duplicate_column",
    "constant",
)


class Group(NamedTuple):
    """Findings of one kind, the worst first."""

    shown: Sequence[Finding]
    rest: Sequence[Finding] = ()

    @property
    def likewise(self) -> str:
        """A line that stands for the rest."""
        kind = self.rest[0].kind
        columns = list(dict.fromkeys(each.column for each in self.rest if each.column))
        files = list(dict.fromkeys(each.file for each in self.rest if each.file))
        places, noun = (columns, "column") if columns else (files, "file")
        where = f", in {counted(len(places), noun)}: {quoted(places, _NAMED)}" if places else ""
        return f"{len(self.rest):,} more of this kind ({kind}){where}."


def digest(findings: Sequence[Finding], actions: Collection[str], rows: int) -> list[Group]:
    """`findings` are of one level. `actions` are the names of the action columns."""
    if len(findings) <= _FEW:
        return [Group([each]) for each in findings]
    kinds: dict[tuple[str, bool], list[Finding]] = {}
    for each in findings:
        kinds.setdefault((each.kind, each.kind in _OF_EFFECTS or each.column in actions), []).append(each)

    def rank(key: tuple[str, bool]) -> tuple[bool, bool, int, bool, int]:
        (kind, of_action), count = key, sum(each.count for each in kinds[key])
        harm = _BY_HARM.index(kind if kind in _BY_HARM else _UNKNOWN)
        # A few blanks in an action do less harm than a stuck sensor.
        urgent = of_action and (harm <= _BY_HARM.index(_UNKNOWN) or count > _MUCH * rows)
        return kind not in _MISPLACED, not urgent, harm, not of_action, -count

    return [_grouped(kinds[key], _OF_ACTIONS if key[1] else _OF_OTHERS) for key in sorted(kinds, key=rank)]


def _grouped(findings: list[Finding], shown: int) -> Group:
    """The worst column is the one with the most rows concerned, over all files."""
    totals: Counter[str | None] = Counter()
    for each in findings:
        totals[each.column] += each.count
    ordered = sorted(findings, key=lambda each: (-totals[each.column], -each.count))
    shown += len(ordered) == shown + 1  # it takes no more room than a line that counts it
    return Group(ordered[:shown], ordered[shown:])
