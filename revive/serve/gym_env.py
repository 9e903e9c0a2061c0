"""The simulator as Gymnasium environments, in plant units."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from revive.control.units import spacing_of
from revive.dataset import Slot
from revive.errors import ReviveError
from revive.serve.episodes import Episodes


class _Spaces:
    """Continuous columns form a `Box`. Each other column is the place of its value, in a `Discrete` or a
    `MultiDiscrete`. An action with both kinds is a `Dict` of `numbers` and `choices`."""

    def __init__(self, episodes: Episodes) -> None:
        scaling = episodes.simulator.scaling
        self.widths = {name: len(scaling[name].columns) for name in episodes.actions}
        self.slots = [slot for name in episodes.actions for slot in scaling[name].raw_slots]
        self.numeric = np.array([slot.column.kind == "continuous" for slot in self.slots])
        self.numbers = [slot for slot in self.slots if slot.column.kind == "continuous"]
        self.choices = [slot for slot in self.slots if slot.column.kind != "continuous"]
        self.sizes = [slot.column.num or len(slot.column.values) for slot in self.choices]
        self.low, self.high = np.array([(slot.low, slot.high) for slot in self.numbers]).reshape(-1, 2).T
        self.observation_names = tuple(column.name for name in episodes.observed for column in scaling[name].columns)
        if forecast := episodes.forecast:
            leads = [(name, lead) for name in forecast.variables for lead in range(1, forecast.steps + 1)]
            self.observation_names += tuple(
                f"{each.name}+{lead}" for name, lead in leads for each in scaling[name].columns
            )
        self.action_names = tuple(slot.column.name for slot in (*self.numbers, *self.choices))
        self.observation = spaces.Box(-np.inf, np.inf, (len(self.observation_names),), np.float32)

    def action(self) -> spaces.Space[Any]:
        parts: dict[str, spaces.Space[Any]] = {}
        if self.numbers:
            parts["numbers"] = spaces.Box(self.low.astype(np.float32), self.high.astype(np.float32))
        if self.choices:
            parts["choices"] = spaces.MultiDiscrete(self.sizes) if self.sizes[1:] else spaces.Discrete(self.sizes[0])
        return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))

    def in_plant_units(self, action: Any, count: int) -> dict[str, np.ndarray]:
        """Each action's array. Numbers beyond their range are held to it, or come round if they wrap."""
        cells, mixed = np.empty((count, len(self.slots))), bool(self.numbers and self.choices)
        try:
            for key, columns in (("numbers", self.numeric), ("choices", ~self.numeric)):
                if columns.any():
                    cells[:, columns] = np.reshape(action[key] if mixed else action, (count, columns.sum()))
        except (KeyError, IndexError, TypeError, ValueError):
            cells[:] = np.nan
        places = cells[:, ~self.numeric]
        if not np.isfinite(cells).all() or (places != places.round().clip(0, np.array(self.sizes) - 1)).any():
            raise ReviveError(f"The action {action!r:.200} is not in the action space, {self.action()}.")
        for column, slot in zip(np.flatnonzero(self.numeric), self.numbers, strict=True):
            if period := slot.column.period:
                cells[:, column] = slot.low + (cells[:, column] - slot.low) % period
        cells[:, self.numeric] = cells[:, self.numeric].clip(self.low, self.high)
        for column, slot in zip(np.flatnonzero(~self.numeric), self.choices, strict=True):
            cells[:, column] = _value_at(cells[:, column].astype(int), slot)
        return dict(zip(self.widths, np.split(cells, np.cumsum(list(self.widths.values()))[:-1], 1), strict=True))


class SimulatorEnv(gymnasium.Env[np.ndarray, Any]):
    def __init__(self, episodes: Episodes) -> None:
        self._episodes, self._spaces, self._begun = episodes, _Spaces(episodes), False
        self.observation_space, self.action_space = self._spaces.observation, self._spaces.action()
        self.observation_names, self.action_names = self._spaces.observation_names, self._spaces.action_names

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        _refuse_options(options)
        super().reset(seed=seed)
        self._episodes.begin(np.ones(1, bool), self.np_random)
        self._begun = True
        return self._episodes.observe()[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._begun:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        reward, terminated, truncated = self._episodes.advance(self._spaces.in_plant_units(action, 1), self.np_random)
        return self._episodes.observe()[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}


class SimulatorVectorEnv(VectorEnv[np.ndarray, Any, np.ndarray]):
    """All episodes take a step as one batch. One that has ended is reset by the following step."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, episodes: Episodes) -> None:
        self._episodes, self._spaces, self.num_envs = episodes, _Spaces(episodes), episodes.count
        self._over: np.ndarray | None = None
        self.single_observation_space, self.single_action_space = self._spaces.observation, self._spaces.action()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_names, self.action_names = self._spaces.observation_names, self._spaces.action_names

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        _refuse_options(options)
        super().reset(seed=seed)
        self._episodes.begin(np.ones(self.num_envs, bool), self.np_random)
        self._over = np.zeros(self.num_envs, bool)
        return self._episodes.observe(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        if self._over is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        results = self._episodes.advance(self._spaces.in_plant_units(actions, self.num_envs), self.np_random)
        reward, terminated, truncated = (each * ~self._over for each in results)
        if self._over.any():
            self._episodes.begin(self._over, self.np_random)
        self._over = terminated | truncated
        return self._episodes.observe(), reward, terminated, truncated, {}


def _refuse_options(options: dict[str, Any] | None) -> None:
    if options:
        raise ReviveError(
            f"reset() takes no options, but got {', '.join(map(str, options))}. It starts every episode from a logged "
            "row: choose the logs with make_env's `data`."
        )


def _value_at(places: np.ndarray, slot: Slot) -> np.ndarray:
    return np.array(slot.column.values)[places] if slot.column.values else slot.low + places * spacing_of(slot)
