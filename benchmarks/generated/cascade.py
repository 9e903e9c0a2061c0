"""A graph of any size: mixed vessels in series, each with a node of its own, which all feel one heater."""

from pathlib import Path

import numpy as np
import yaml

ROWS = 10_000
_HELD = 20  # rows for which the heater keeps its value


def write_cascade(folder: Path, nodes: int, sensor_noise: float = 0.0, seed: int = 0) -> None:
    """Writes task.yaml and train.npz. Every other vessel's inflow saturates. Noisy sensors hide the true states."""
    rng = np.random.default_rng(seed)
    heater = rng.uniform(-1, 1, ROWS // _HELD).repeat(_HELD)
    rates, gains = rng.uniform(0.05, 0.3, nodes), rng.uniform(-1, 1, nodes)
    states = np.zeros((ROWS + 1, nodes))
    for row, power in enumerate(heater):
        inflow = np.append(0, states[row, :-1])
        inflow[1::2] = np.tanh(2 * inflow[1::2])
        states[row + 1] = states[row] + rates * (0.7 * inflow + gains * power - states[row])
        states[row + 1] += rng.normal(0, 0.01, nodes)
    states += rng.normal(0, sensor_noise, states.shape)
    names = [f"x{place}" for place in range(nodes)]
    graph = {f"next_{name}": [*names[max(0, place - 1) : place + 1], "u"] for place, name in enumerate(names)}
    columns = [{f"{name}_0": {"dim": name, "type": "continuous"}} for name in (*names, "u")]
    arrays = {"u": heater[:, None], "index": np.array([ROWS])}
    for place, name in enumerate(names):
        arrays |= {name: states[:-1, place, None], f"next_{name}": states[1:, place, None]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.yaml").write_text(yaml.safe_dump({"metadata": {"graph": graph, "columns": columns}}))
    np.savez(folder / "train.npz", **arrays)
