"""The true plant behind the demo's logs: a heated greenhouse, stepped every ten minutes."""

from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]
Controller = Callable[[Arrays], np.ndarray]

STEPS_A_DAY = 144
MOST_POWER = 20.0  # kW
_AIR_CAPACITY, _SOIL_CAPACITY = 8.0, 60.0  # the kW that warm each by 1 K in a step
_SOIL_CONDUCTANCE = 0.6  # kW/K
_GLASS_CONDUCTANCE = 0.3  # kW/K in still air
_DRAUGHT = 0.008  # kW/K more, times the square of the wind speed
_SUNLIT_AREA = 12.0  # m²


def record(days: int, seed: int, controller: Controller | None = None) -> Arrays:
    """Logs of separate days, laid end to end. Under one seed, every controller meets the same weather and noise."""
    rng, controller_rng = np.random.default_rng(seed).spawn(2)
    climate = rng.normal([19.0, 18.0], [2.0, 1.5], (days, 2))
    rows = []
    for weather in _weather(days, rng):
        row = {"climate": climate, "weather": weather}
        row["heater"] = controller(row) if controller else _thermostat(climate, controller_rng)
        row["next_climate"] = climate = _step(climate, row["heater"], weather) + rng.normal(0, [0.08, 0.01], (days, 2))
        rows.append(row)
    logs = {name: np.stack([row[name] for row in rows], 1).reshape(days * STEPS_A_DAY, -1) for name in rows[0]}
    return logs | {"index": np.arange(1, days + 1) * STEPS_A_DAY}


def _step(climate: np.ndarray, heater: np.ndarray, weather: np.ndarray) -> np.ndarray:
    (air, soil), (outside, sun, wind) = climate.T, weather.T
    to_soil = _SOIL_CONDUCTANCE * (air - soil)
    to_outside = (_GLASS_CONDUCTANCE + _DRAUGHT * wind**2) * (air - outside)
    to_air = heater[:, 0] + _SUNLIT_AREA * sun / 1000 - to_soil - to_outside
    return climate + np.stack([to_air / _AIR_CAPACITY, to_soil / _SOIL_CAPACITY], 1)


def _thermostat(climate: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sluggish, jittery and blind to the weather, so windy nights are too cold and afternoons too warm."""
    air = climate[:, :1]
    return np.clip(7 + 0.6 * (20 - air) + rng.normal(0, 2.5, air.shape), 0, MOST_POWER)


def _weather(days: int, rng: np.random.Generator) -> np.ndarray:
    """[T, days, 3]: the outside temperature, the sunshine and the wind, from midnight to midnight."""
    daylight = -np.cos(np.linspace(0, 2 * np.pi, STEPS_A_DAY, endpoint=False))[:, None]
    drift = rng.normal(0, 0.12, (STEPS_A_DAY, days)).cumsum(0)
    outside = rng.uniform(-2, 9, days) + 4 * daylight + drift
    sun = daylight.clip(min=0) * rng.uniform(100, 450, days) * rng.uniform(0.8, 1, (STEPS_A_DAY, days))
    turns = np.linspace(0, 2 * np.pi, STEPS_A_DAY)[:, None] * rng.uniform(1, 3, days) + rng.uniform(0, 2 * np.pi, days)
    wind = (1 + np.sin(turns)) * rng.uniform(3, 4.5, days)
    return np.stack([outside, sun, wind], -1)
