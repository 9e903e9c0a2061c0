"""Writes tomorrow's schedule.csv, from the run and the three tables in a folder.

python schedule.py [FOLDER]
"""

import sys
from pathlib import Path

import pandas as pd

import revive

HOURS = 25  # the last logged hour, and tomorrow
HISTORY = 24  # rows from which the planner estimates the heat in the slab


def main(folder: Path) -> pd.DataFrame:
    logs, prices, weather = (
        pd.read_csv(folder / f"{name}.csv", index_col="time") for name in ("building", "prices", "weather")
    )
    rows = pd.concat([logs.tail(HISTORY), weather]).join(prices)
    policy, applied = revive.load_policy(folder / "run"), None
    for now in range(HISTORY):
        values = {name: [rows[name].iloc[now]] for name in policy.inputs}
        forecast = {name: rows[[name]].iloc[now + 1 :] for name in policy.forecasts}
        policy.infer(values, forecast, applied)
        applied = {"heater": [rows["heater"].iloc[now]]}
    if not policy.plan:
        sys.exit("There is no plan: the clone of the old controller acts. See the verdict in run/policies.")
    plan = {name: cells[:HOURS, 0] for name, cells in policy.plan.items()}
    schedule = pd.DataFrame(plan, rows.index[HISTORY - 1 :][:HOURS])
    schedule = schedule[["price", "outside", "heater", "next_room"]].round(2)
    schedule.to_csv(folder / "schedule.csv")
    return schedule


if __name__ == "__main__":
    print(main(Path(sys.argv[1] if sys.argv[1:] else ".")))
