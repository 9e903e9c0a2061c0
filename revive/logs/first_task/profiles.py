"""What one column seems to be, and whether it is worth keeping."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from revive.errors import ReviveError
from revive.logs.faults.codes import codes_in, codes_shared
from revive.logs.first_task.exports import Export
from revive.logs.first_task.pace import Pace, pace_of
from revive.logs.tables.cells import Cells, number_advice
from revive.logs.tables.dialects import CLOCK, DATE, mostly
from revive.logs.wrapping import Turn, guess_turn
from revive.task import Marker, folded

_MAX_STATES = 20
_MAX_MARKER_WORDS = 10
_LEAST_NONE = 0.1  # of the rows
_SWITCHES = ({"on", "off"}, {"true", "false"}, {"yes", "no"}, {"open", "closed"})
_FAILURE = re.compile(
    "bad|unavailable|offline|timeout|fail|err|nodata|notconnect|invalid|unknown|shutdown|scanoff|configure|created|#"
)
_COUNTER_RISES = 20
_FRACTIONAL_COUNTER_RISES = 500


@dataclass(eq=False)
class Profile:
    name: str
    values: np.ndarray
    seconds: np.ndarray
    labels: tuple[str, ...] = ()
    markers: list[Marker] = field(default_factory=list)
    useless: str | None = None
    """Why the column cannot be used at all."""
    doubtful: str | None = None
    """Why it is left out unless a flag names it."""
    turn: Turn | None = None
    """The range round which it seems to come."""
    pace: Pace | None = None

    @property
    def is_switch(self) -> bool:
        present = self.values[~np.isnan(self.values)]
        return not self.labels and bool(((present == 0) | (present == 1)).all())


def profile(export: Export, name: str, given: list[Marker], known: Collection[Marker] = ()) -> Profile:
    """`given` are markers for certain. `known` were found in other columns, and are looked for in this one."""
    cells, order = export.cells(name)
    values, unknown = cells.resolve(given)
    tables = export.holders(name)
    result = Profile(name, values[order], np.concatenate([each.seconds for each in tables]))
    if len(rows := order[unknown[order]]):
        _read_words(result, export, cells, rows, known)
        result.labels += _none_as_state(cells, result.labels, given)
        result.values = cells.resolve([*given, *result.markers], result.labels)[0][order]
    if result.useless is None:
        follows = np.concatenate([np.diff(each.episodes, prepend=-1) == 0 for each in tables])
        _read_numbers(result, follows, [each for each in known if not isinstance(each, str)])
        if export.dialect.time:
            files = np.repeat(np.arange(len(tables)), [len(each.order) for each in tables])
            runs = np.zeros(len(follows)) if export.dated and not export.layout.episode else np.cumsum(~follows)
            read = ~np.isnan(result.values)
            result.pace = pace_of(result.seconds[read], result.values[read], files[read], runs[read], export.end)
    return result


def _none_as_state(cells: Cells, labels: tuple[str, ...], given: list[Marker]) -> tuple[str, ...]:
    """`None` is what Python writes for no reading. But it is also the state of an alarm that is not raised."""
    codes = [code for code, word in enumerate(cells.words) if folded(word) == "none"]
    if not labels or not codes or "none" in map(folded, given) or set(map(folded, labels)) in _SWITCHES:
        return ()
    is_state = len(labels) == 1 or np.isin(cells.codes, codes).mean() >= _LEAST_NONE
    return (cells.words[codes[0]],) if is_state else ()


def _read_words(result: Profile, export: Export, cells: Cells, rows: np.ndarray, known: Collection[Marker]) -> None:
    codes, firsts = np.unique(cells.codes[rows], return_index=True)
    words = [cells.words[code] for code in codes]
    numbers = np.unique(cells.numbers[~np.isnan(cells.numbers)])
    is_numeric = len(numbers) > _MAX_STATES or 2 * len(rows) < np.isfinite(result.values).sum()
    if not is_numeric and (mostly(DATE, words[:100]) or mostly(CLOCK, words[:100])):
        result.useless = "it is a clock or a date"
        return
    for word, first in zip(words[:_MAX_STATES], firsts, strict=False):
        place = f"{export.locate(result.name, rows[first])}, column {result.name!r}: {word[:60]!r}"
        if advice := number_advice(word, export.dialect):
            flags = re.sub("(?:and )?(decimal|thousands) '(.)'", r'--\1 "\2"', advice.replace('"\'"', "'''"))
            raise ReviveError(f"{place} is a number in another spelling. Give {flags}, or correct the cell.")
        spoils_numbers = is_numeric and (len(words) > _MAX_MARKER_WORDS or re.search(r"\d", word))
        if spoils_numbers or (_has_unit(word) and len(words) > _MAX_STATES):
            raise ReviveError(
                f"{place} is not a number. Correct the column so that it holds bare numbers, name words that mean "
                "no reading with --missing, or leave it out with --ignore."
            )
    states = sorted({folded(word): word for word in words}.values(), key=folded)
    if not is_numeric:
        # A word such as OFF may stand in for a number in one column, and be a state in another.
        failures = {folded(each) for each in known if isinstance(each, str) and _FAILURE.search(folded(each))}
        result.markers += [word for word in states if folded(word) in failures]
        states = [word for word in states if folded(word) not in failures]
    if is_numeric:
        result.markers += states
    elif len(states) > _MAX_STATES:
        result.useless = f"it is text, with {len(states):,} different values"
    else:
        result.labels = (*(f"{number:.15g}" for number in numbers), *states)
        if any(folded(word) in ("true", "false") for word in cells.words):
            result.labels += ("False", "True")


def _has_unit(word: str) -> bool:
    return bool(re.fullmatch(r"\W{0,2}\d[\d.,]*\D{0,8}", word))


def _read_numbers(result: Profile, follows: np.ndarray, known: Collection[float]) -> None:
    values = result.values
    levels = np.unique(values[~np.isnan(values)])
    if not result.labels:
        codes = codes_in(levels)
        codes += codes_shared(np.setdiff1d(levels, codes), known) if known else []
        result.markers += codes
        values[np.isin(values, codes)], levels = np.nan, np.setdiff1d(levels, codes)
    if not len(levels):
        shown = " or ".join(f"{each:.15g}" if isinstance(each, float) else repr(each) for each in result.markers)
        reason = f"it is always {shown}, which looks like the marker of an absent sensor"
        result.useless = reason if shown else "it is empty"
    elif len(levels) == 1:
        level = result.labels[int(levels[0])] if result.labels else f"{levels[0]:.15g}"
        result.doubtful = f"it is constant at {level}"
    elif not result.labels:
        result.turn = guess_turn(values, follows)
        # A shaft that only turns one way is no counter.
        result.doubtful = None if result.turn else _why_counter(np.diff(values)[follows[1:]], levels)


def _why_counter(steps: np.ndarray, levels: np.ndarray) -> str | None:
    whole, rises, falls = bool((levels == levels.round()).all()), steps[steps > 0], (steps < 0).sum()
    if whole and all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?", f"{each:.0f}") for each in levels[:100]):
        return "it is a clock or a date"
    evenly = len(rises) >= 4 and len(rises) > 0.9 * len(steps) and np.ptp(rises) <= 1e-6 * rises[0]
    # A temperature that warms up never falls either, so a column of fractions must rise for much longer.
    min_rises, rises_per_fall = (_COUNTER_RISES, 100) if whole else (_FRACTIONAL_COUNTER_RISES, 1000)
    if evenly or (len(rises) >= min_rises and falls <= len(rises) // rises_per_fall):
        return "it only counts up, like a counter or a clock"
    return None
