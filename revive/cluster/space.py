"""The settings that a search varies, and the values that each may take."""

import json
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from revive.errors import ReviveError, suggest
from revive.task import (
    Entry,
    Flag,
    Number,
    Place,
    Settings,
    flatten,
    parse_duration,
    present_name,
    read_settings,
    read_yaml,
)

_FIXED = ("data.", "model.members", "run.")
_EXAMPLE = "a list of choices such as `[64, 128]`, or a range such as `{low: 1e-4, high: 1e-2, log: true}`"


class _Range(Entry, title="a range"):
    low: Number
    high: Number
    log: Flag = False


@dataclass(frozen=True)
class Space:
    distributions: dict[str, BaseDistribution]
    """By setting. Each choice is stored as JSON text, because Optuna does not accept a list as a choice."""

    @classmethod
    def read(cls, path: Path, base: Settings, period: float | None = None) -> "Space":
        place, known = Place(path), flatten(base)
        distributions: dict[str, BaseDistribution] = {}
        document = place.mapping(read_yaml(path), "transition.width: [64, 128]")
        for name, entry in _entries(document, known):
            setting = present_name(name, known)  # `name` stays as typed, since it heads a column of trials.csv
            if setting not in known:
                raise place.error(f"there is no setting {name!r}. {suggest(name, known)}")
            if any(present_name(other, known) == setting for other in distributions):
                raise place.error(f"{name} is given twice. Keep one.")
            if name.startswith(_FIXED):
                raise place.error(f"{name} must be the same in all trials, for a fair score. Give it with --set.")
            entry = _in_steps(entry, name, base, period, place)
            distributions[name] = _distribution(place / name, entry, _is_whole(setting, base))
        if not distributions:
            raise place.error("it names no setting. Add a line such as `transition.width: [64, 128]`.")
        space = cls(dict(sorted(distributions.items())))
        space._check_values(place, base)
        return space

    def values(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """The settings at one of Optuna's points."""
        return {name: json.loads(value) if isinstance(value, str) else value for name, value in point.items()}

    def point(self, values: Mapping[str, Any]) -> dict[str, Any]:
        listed = {name for name, each in self.distributions.items() if isinstance(each, CategoricalDistribution)}
        return {name: json.dumps(value) if name in listed else value for name, value in values.items()}

    def untried(self, points: Iterable[Mapping[str, Any]]) -> float:
        """How many other points the space has. With a range of real numbers, that is infinite."""
        sizes = [_size(each) for each in self.distributions.values()]
        return math.prod(sizes) - len({frozenset(point.items()) for point in points})

    def neighbour(self, point: Mapping[str, Any], rng: random.Random) -> dict[str, Any]:
        """The point with one setting drawn anew. A whole number moves by one."""
        name, distribution = rng.choice(list(self.distributions.items()))
        value: Any
        if isinstance(distribution, CategoricalDistribution):
            value = rng.choice(distribution.choices)
        elif isinstance(distribution, IntDistribution):
            value = min(max(point[name] + rng.choice((-1, 1)), distribution.low), distribution.high)
        else:
            value = rng.uniform(*_corners(distribution))
        return {**point, name: value}

    def _check_values(self, place: Place, base: Settings) -> None:
        """Refuses a choice, or an end of a range, that is invalid both alone and with any other setting's values.

        Some values are valid only together, such as `bidirectional` and a recurrent backbone.
        """
        corners = {name: _corners(each) for name, each in self.distributions.items()}
        for name, values in corners.items():
            for value in values:
                try:
                    read_settings(base, overrides=self.values({name: value}))
                except ReviveError as error:
                    if not self._valid_with_another(base, {name: value}, corners):
                        raise place.error(str(error).removeprefix("overrides: ")) from None

    def _valid_with_another(self, base: Settings, point: dict[str, Any], corners: Mapping[str, list[Any]]) -> bool:
        for other in corners.keys() - point.keys():
            for value in corners[other]:
                with suppress(ReviveError):
                    read_settings(base, overrides=self.values(point | {other: value}))
                    return True
        return False


def _entries(tree: Mapping[str, Any], known: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting's dotted name and its entry. The file may nest names or write them with dots."""
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and any(other.startswith(f"{name}.") for other in known):
            yield from _entries(value, known, f"{name}.")
        else:
            yield name, value


def _in_steps(entry: Any, name: str, base: Settings, period: float | None, place: Place) -> Any:
    """The entry with steps in place of any durations among its choices, or at the ends of its range."""

    def resolved(value: Any) -> Any:
        if not isinstance(value, str) or parse_duration(value) is None:
            return value
        try:
            settings = flatten(read_settings(base, None, {name: value}, period))
        except ReviveError as error:
            raise place.error(str(error).removeprefix("overrides: ")) from None
        return settings[present_name(name, settings)]

    if isinstance(entry, dict):
        return {key: resolved(value) for key, value in entry.items()}
    return [resolved(choice) for choice in entry] if isinstance(entry, list) else entry


def _is_whole(setting: str, base: Settings) -> bool:
    value = flatten(base)[setting]
    if value is None:  # it has no type, so see what becomes of a number
        with suppress(ReviveError):
            value = flatten(read_settings(base, overrides={setting: 2}))[setting]
    return type(value) is int


def _distribution(place: Place, entry: Any, whole: bool) -> BaseDistribution:
    if isinstance(entry, list) and entry:
        return CategoricalDistribution(list(dict.fromkeys(json.dumps(choice) for choice in entry)))
    if not isinstance(entry, dict):
        raise place.expected(_EXAMPLE, entry)
    limits = place.check(_Range, entry)
    low, high, log = limits.low, limits.high, limits.log
    if low >= high or (log and low <= 0):
        raise place.error("`low` must be below `high`, and above zero with `log: true`.")
    if whole and not (low.is_integer() and high.is_integer()):
        raise place.error("this setting is a whole number, so `low` and `high` must be too.")
    return IntDistribution(int(low), int(high), log=log) if whole else FloatDistribution(low, high, log=log)


def _size(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    return distribution.high - distribution.low + 1 if isinstance(distribution, IntDistribution) else math.inf


def _corners(distribution: Any) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    return [distribution.low, distribution.high]
