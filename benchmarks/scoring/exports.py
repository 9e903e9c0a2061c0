"""The tasks whose logs are a historian's tables, each as a task file, training logs and test logs."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml
from baselines.logs import Log

from revive.logs.reading import read_logs
from revive.pipelines.prepare import init
from revive.task import read_task

TRAINING_HOURS, TRAINING_DAYS = 23 * 24, 7


class Exports(NamedTuple):
    task: Path
    train: Any
    test: Any

    def log(self, part: str) -> Log:
        logs = read_logs(read_task(self.task), getattr(self, part), {})
        return Log.of(logs.values | {"index": logs.ends})


def arrays(data: Path, scratch: Path) -> Exports:
    return Exports(data / "task.yaml", data / "train.npz", data / "test.npz")


def office(data: Path, scratch: Path) -> Exports:
    table = pd.read_csv(data / "combined_Room3.csv")
    december = table["timestamp"].str.startswith("2021-12")
    return Exports(data / "task.yaml", table[~december], table[december])


def solar(data: Path, scratch: Path) -> Exports:
    """The task is what `revive init` proposes."""
    days = sorted(data.glob("*.csv"))
    init(days[:TRAINING_DAYS], scratch / "task.yaml", {"encoding": "latin-1", "action": ["PWM 1 [ %]"]}, force=True)
    return Exports(scratch / "task.yaml", days[:TRAINING_DAYS], days[TRAINING_DAYS:])


def building(data: Path, scratch: Path) -> Exports:
    """The room's temperature, from the heater's power and the weather."""
    table, columns = pd.read_csv(data / "demo_data.csv"), {"state": "Ti", "action": "Ph", "external": "Ta"}
    listed = [{column: {"dim": name, "type": "continuous"}} for name, column in columns.items()]
    metadata = {"graph": {"next_state": list(columns)}, "columns": listed, "data": {"period": "1h"}}
    (scratch / "task.yaml").write_text(yaml.safe_dump({"metadata": metadata}))
    train, test = (
        {name: part[[column]].to_numpy() for name, column in columns.items()} | {"index": [len(part)]}
        for part in (table[:TRAINING_HOURS], table[TRAINING_HOURS:])
    )
    return Exports(scratch / "task.yaml", train, test)


def exports_of(data: Path, out: Path) -> Exports:
    """`data` is the task's folder, and has its name. Any task file that has to be written goes below `out`."""
    (scratch := out / "tasks" / data.name).mkdir(parents=True, exist_ok=True)
    return {"office": office, "solar": solar, "building": building}.get(data.name, arrays)(data, scratch)
