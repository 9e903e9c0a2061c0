"""Writes what a building's owner would have: building.csv, prices.csv, and tomorrow's weather.csv.

python make_files.py [FOLDER]

The building is made up. A heater warms a slab that is not measured, and the slab warms the room.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

DAYS, AHEAD = 112, 25  # of logs; hours of prices and weather after them


def main(folder: Path) -> None:
    rng, rows = np.random.default_rng(0), 24 * DAYS
    times = pd.date_range("2024-10-28", periods=rows + AHEAD, freq="1h")
    hour, elapsed = times.hour.to_numpy(), np.arange(len(times))

    def wandering(every: int, low: float, high: float) -> np.ndarray:
        return np.interp(elapsed, elapsed[::every], rng.uniform(low, high, len(elapsed[::every])))

    outside = wandering(30, -5, 8) + 3 * np.sin(2 * np.pi * (hour - 9) / 24)
    price = wandering(5, 0.02, 0.2) + 0.25 * (np.isin(hour, (7, 8, 17, 18, 19)))
    dial = rng.uniform(18.5, 23, rows).repeat(rng.integers(3, 16, rows))  # the occupants keep turning it
    room, slab, logged = 20.0, 23.0, []
    for t in range(rows):
        heater = float(np.clip(0.18 * (20 - outside[t]) + 2 * (dial[t] - room) + rng.normal(0, 0.5), 0, 10))
        logged.append((room + rng.normal(0, 0.02), heater))
        flow = slab - room
        room += (flow - 0.18 * (room - outside[t]) + rng.normal(0, 0.05)) / 3
        slab += (heater - flow) / 6
    stamps, (rooms, heaters) = times.strftime("%Y-%m-%d %H:%M"), np.array(logged).T
    folder.mkdir(parents=True, exist_ok=True)
    tables = {
        "building": {"time": stamps[:rows], "room": rooms, "outside": outside[:rows], "heater": heaters},
        "prices": {"time": stamps, "price": price},
        "weather": {"time": stamps[rows:], "outside": outside[rows:]},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).round(3).to_csv(folder / f"{name}.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "."))
