"""From a project's choices to our settings. Each choice is honoured, or named in a warning."""

import math
from collections.abc import Mapping
from typing import Any, Generic, Literal, TypeVar

from loguru import logger

from revive.compat.config.choices import Choice, Choices
from revive.compat.config.keys import OURS, SECTIONS, Key
from revive.errors import ReviveError
from revive.task import ControlSettings, Settings, flatten, read_settings

S = TypeVar("S", Settings, ControlSettings)

_GROUPS = "adversarial.matcher.groups"


class Translation(Generic[S]):
    def __init__(
        self, base: S, choices: Choices, command: Literal["train", "optimize"], rows: int, period: float | None
    ) -> None:
        """`rows` is the length of the logs, for the keys that count passes over them."""
        self._choices, self._command, self._rows = choices, command, rows
        self.settings: S = base
        try:
            self.settings = read_settings(base, choices.own[command], period=period)
        except ReviveError as error:
            raise ReviveError(f"{command}_settings in the {error}") from None
        waiting = {key: choices.chosen[key] for key in self._keys() if key in choices.chosen}
        # Twice, because some values are valid only together, such as both ends of the gate.
        refused = [key for key, choice in waiting.items() if self._apply(key, choice)]
        for key in refused:
            if reason := self._apply(key, waiting[key]):
                waiting[key].place.warn(f"ignored, because {reason}")

    def changes(self, key: Key, value: Any) -> dict[str, Any]:
        if key.batch:
            value = math.ceil(value * self._rows / flatten(self.settings)[key.batch])
        value = self._groups() if key.settings == _GROUPS else key.convert(value)
        changes = {} if value is OURS else dict.fromkeys(key.settings.split(), value)
        return changes | {"optimiser": "ppo"} if key.settings.startswith("ppo.") else changes

    def space(self) -> dict[str, Any]:
        """The ranges that the config declares, in the form of a search's space file."""
        space: dict[str, Any] = {}
        for key, (values, continuous, place) in self._choices.ranges.items():
            if key.reader != self._command:
                continue
            ours = [self.changes(key, value).get(key.settings, OURS) for value in values]
            if OURS in ours or key.settings == _GROUPS or key in SECTIONS["base"].values():
                place.warn("its search_values are ignored, because it is the same in all trials.")
            elif continuous:
                space[key.settings] = {"low": ours[0], "high": ours[1], "log": 0 < 10 * ours[0] <= ours[1]}
            else:
                space[key.settings] = ours
        return space

    def _keys(self) -> list[Key]:
        keys = [key for section in ("base", *self._choices.sections) for key in SECTIONS[section].values()]
        return [key for key in keys if key.reader == self._command]

    def _apply(self, key: Key, choice: Choice) -> str | None:
        """Applies a choice to the settings. If they refuse its value, returns the reason."""
        try:
            self.settings = read_settings(self.settings, self.changes(key, choice.value))
        except ReviveError as error:
            return str(error).removeprefix("config: ")
        return None

    def _groups(self) -> list[dict[str, Any]]:
        sees, trains = (_lists(self._choices.get(name, ["auto"])) for name in ("matching_nodes", "matching_fit_nodes"))
        if len(trains) not in (1, len(sees)):
            raise ReviveError(f"there are {len(sees)} lists of matching_nodes, but {len(trains)} of nodes to fit.")
        return [{"sees": seen, "trains": trains[at % len(trains)]} for at, seen in enumerate(sees)]


def for_training(choices: Choices, rows: int, has_gaps: bool, period: float | None = None) -> Translation[Settings]:
    # Scripts call a node on unrelated rows, and never reset it. So it remembers only if its backbone says so.
    base = read_settings(
        Settings(), {"model.memory": "none", "model.candidates": "network", "data.strict": not has_gaps}
    )
    return Translation(base, choices, "train", rows, period)


def for_control(choices: Choices, rows: int, period: float | None = None) -> Translation[ControlSettings]:
    return Translation(ControlSettings(), choices, "optimize", rows, period)


def warn_of_unused(choices: Choices) -> None:
    for key, (value, place) in choices.chosen.items():
        if key.reader == "nobody":
            place.warn(f"ignored. {key.note}")
        elif key.name.endswith("gpus_per_worker") and value not in (0, 1):
            place.warn(f"{value:g} is read as one whole GPU, if there is one. All members share it already.")
    if names := dict.fromkeys(key.name for key in choices.untouched):
        logger.warning(
            "The config lists these keys at REVIVE's own default, so they take ours. To insist on one, give it as a "
            f"flag: {', '.join(names)}."
        )


def changed(settings: Settings | ControlSettings) -> dict[str, Any]:
    """What a `--config` file must say to give these settings."""
    defaults: Mapping[str, Any] = flatten(type(settings)())
    return {name: value for name, value in flatten(settings).items() if value != defaults[name]}


def _lists(value: list[Any]) -> list[Any]:
    """A list of node names, or a list of such lists, as one entry for each matcher."""
    lists = value if any(isinstance(each, list) for each in value) else [value]
    return ["auto" if each == ["auto"] else each for each in lists]
