"""Find a house's heat loss from two weeks under its thermostat. The walls' temperature was never logged."""

import runpy
import sys
from pathlib import Path

import numpy as np

import revive

HERE = Path(__file__).parent
RATES = runpy.run_path(str(HERE / "house.py"))["rates"]
TRUE = {"heat_loss": 150, "wall_conductance": 600, "air_capacity": 2e6, "wall_capacity": 2e7}
ROWS_A_DAY = 144


def true_house(days=14):
    rng, x, rows = np.random.default_rng(0), {"air": 19.0, "wall": 18.0}, []
    for row in range(days * ROWS_A_DAY):
        day, reading = row / ROWS_A_DAY, x["air"] + 0.03 * rng.normal()
        x["outside"] = 5 - 4 * np.cos(2 * np.pi * day) + 3 * np.sin(day)
        x["power"] = np.clip(3000 * ((21 if 0.25 < day % 1 < 0.9 else 17) - reading), 0, 5000)
        rows.append([reading, x["power"], x["outside"]])
        for _ in range(120):
            x |= {name: x[name] + 5 * rate for name, rate in RATES(x, TRUE).items()}
        x["air"] += 0.02 * rng.normal()  # doors and sunshine, which nobody logs
    return dict(zip(("room", "heater", "weather"), np.transpose(rows), strict=True)) | {"index": [len(rows)]}


def main(out="runs/physics", config=None):
    found = revive.load(revive.train(HERE / "task.yaml", true_house(), out, config=config)).parameters
    for name, true in TRUE.items():
        print("{}: {value:.4g} {unit} ({low:.4g} to {high:.4g}). The truth is {:g}.".format(name, true, **found[name]))
    return max(abs(found[name]["value"] / true - 1) for name, true in TRUE.items())


if __name__ == "__main__":
    main(*sys.argv[1:])
