"""How a model of a generated plant is scored: under new actions, and over a very long run."""

from dataclasses import dataclass

import numpy as np
from baselines.logs import Arrays, Rollout
from generated import signals
from generated.experiment import in_units, record
from generated.plant import Plant, Process
from loguru import logger

HISTORY, RUNS, REPEATS = 400, 100, 64
LONG_STEPS, LONG_RUNS = 10_000, 4


@dataclass(frozen=True)
class Trial:
    """Fresh histories under the logged controller, and what follows under new actions. All are [B, T, column]."""

    readings: np.ndarray  # its last row is the start
    taken: np.ndarray
    actions: np.ndarray
    response: np.ndarray  # the mean over the plant's future noise

    def predict(self, rollout: Rollout) -> np.ndarray:
        history = {"state": self.readings[:, :-1], "action": self.taken}
        return rollout({"state": self.readings[:, -1]}, {"action": self.actions}, history=history)["next_state"]

    def error(self, rollout: Rollout) -> float:
        """The root mean square error, with each output in standard deviations of its response."""
        with np.errstate(all="ignore"):
            error = np.sqrt(np.mean(((self.predict(rollout) - self.response) / self.response.std((0, 1))) ** 2))
        return float(error) if np.isfinite(error) else np.inf


def trial(plant: Plant, logs: Arrays, steps: int | None = None, runs: int = RUNS, repeats: int = REPEATS) -> Trial:
    rng = np.random.default_rng([0, 1])
    readings, taken, process = record(plant, runs, HISTORY, rng)
    actions = new_actions(plant, logs, (steps or plant.horizon, len(plant.inputs), runs), rng)
    response = mean_response(process, actions, repeats, rng)
    outputs, inputs = plant.outputs, plant.inputs
    return Trial(*map(in_units, (readings, taken, actions, response), (outputs, inputs, inputs, outputs)))


def new_actions(plant: Plant, logs: Arrays, shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Held levels with the mean and spread of the logged actions, and inside their range."""
    offset, scale = np.array(list(plant.inputs.values())).T
    logged = ((logs["action"] - offset) / scale)[..., None]
    signal = signals.doublets if plant.stability == "integrating" else signals.levels
    levels = signal(3**0.5, plant.hold)(rng, shape)
    return np.clip(logged.mean(0) + logged.std(0) * levels, logged.min(0), logged.max(0))


def mean_response(process: Process, actions: np.ndarray, repeats: int, rng: np.random.Generator) -> np.ndarray:
    """Each draw of noise is also used with its sign turned, so the mean is exact for a linear plant."""
    process, means = process.repeated(repeats), []
    width, count = process.noise_shape
    for action in actions:
        noise = rng.normal(size=(width, count // 2))
        reading = process.step(np.tile(action, repeats), np.hstack([noise, -noise]))
        means.append(reading.reshape(len(reading), repeats, -1).mean(1))
    return np.array(means)


def blows_up(rollout: Rollout, plant: Plant, logs: Arrays, steps: int = LONG_STEPS) -> bool:
    """Whether a long run meets revive's safety clamp, or leaves the plant's range by more than that range's width."""
    long = trial(plant, logs, steps, LONG_RUNS, repeats=2)
    clamped: list[str] = []
    sink = logger.add(clamped.append, level="WARNING", filter=lambda entry: "safety clamp" in entry["message"])
    try:
        predicted = long.predict(rollout)
    finally:
        logger.remove(sink)
    seen = np.vstack([logs["next_state"], *long.response])
    low, high, width = seen.min(0), seen.max(0), np.ptp(seen, axis=0)
    return bool(clamped) or not ((predicted >= low - width) & (predicted <= high + width)).all()


def score(rollout: Rollout, plant: Plant, logs: Arrays, long_run: bool = True) -> dict[str, float | bool | None]:
    """`error` under new actions, and `blows_up`, which is None unless the plant is stable and `long_run` is set."""
    tried = long_run and plant.stability == "stable"
    return {"error": trial(plant, logs).error(rollout), "blows_up": blows_up(rollout, plant, logs) if tried else None}
