"""How much accuracy is lost when a historian keeps office as a long change-of-value table.

    python benchmarks/change_of_value.py DATA/office --out FOLDER

The training rows are written again, with a line for each reading that left its tag's deadband. `revive init` proposes
the `data` section for that table; the graph and columns stay as they are. Both runs are scored on the tidy test rows.
"""

import argparse
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path

import numpy as np
import pandas as pd
import results
import yaml
from baselines.logs import Log
from scoring.exports import Exports, office
from scoring.measures import STEPS, WINDOWS

import revive
from revive.logs.reading import read_logs
from revive.pipelines.prepare import init
from revive.task import read_task

TIME = "timestamp"


def on_change(values: np.ndarray, deadband: float) -> np.ndarray:
    """Which readings a historian keeps: the first, and each that is further than the deadband from the last kept."""
    kept, last = np.zeros(len(values), bool), np.inf
    for row, value in enumerate(values):
        if abs(value - last) > deadband:
            kept[row], last = True, value
    return kept


def as_long(table: pd.DataFrame, tags: list[str], share: float) -> pd.DataFrame:
    """The deadband is a share of each tag's range."""
    parts = []
    for tag in tags:
        kept = table[on_change(table[tag].to_numpy(), share * (table[tag].max() - table[tag].min()))]
        parts.append(pd.DataFrame({"Tag": tag, "Timestamp": kept[TIME], "Value": kept[tag]}))
    return pd.concat(parts).sort_values("Timestamp", kind="stable")


def long_exports(tidy: Exports, folder: Path, deadband: float) -> Exports:
    task = read_task(tidy.task)
    roles = {role: [column.name for column in task.columns[role] if not column.clock] for role in task.own}
    folder.mkdir(parents=True, exist_ok=True)
    table, path = folder / "long.csv", folder / "task.yaml"
    as_long(tidy.train, [tag for tags in roles.values() for tag in tags], deadband).to_csv(table, index=False)
    data = init(table, path, roles, force=True)[0].data
    path.write_text(yaml.safe_dump({"metadata": task.document["metadata"] | {"data": data}}), encoding="utf-8")
    return Exports(path, table, tidy.test)


def replay_error(run: Path, tidy: Exports, zone: tzinfo | None) -> float:
    """In standard deviations, over windows without a blank. The clock columns follow the run's own zone."""
    task = read_task(tidy.task)
    logs = read_logs(replace(task, data=replace(task.data, zone=zone)), tidy.test, {})
    rows = Log.of(logs.values | {"index": logs.ends}).windows(STEPS, WINDOWS)
    whole = np.all([np.isfinite(cells).all((1, 2)) for cells in rows.values()], axis=0)
    given = {name: rows[name][whole] for name in ("action", "external")}
    made = revive.load(run).rollout({"state": rows["state"][whole, 0]}, given)["next_state"]
    return float(np.sqrt(np.mean(((made - rows["next_state"][whole]) / np.nanstd(logs.values["state"], 0)) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--deadband", type=float, default=0.005, help="a share of each tag's range")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    options = parser.parse_args()
    tidy, name = office(options.data, options.out), f"long-{options.deadband:g}"
    forms = {"tidy": tidy, name: long_exports(tidy, options.out / name, options.deadband)}
    errors: dict[str, list[float]] = {form: [] for form in forms}
    for seed in options.seeds:
        for form, exports in forms.items():
            results.train(exports.task, exports.train, run := options.out / f"{form}-{seed}", seed, [])
            errors[form].append(replay_error(run, tidy, read_task(exports.task).data.zone))
            print(f"{form}, seed {seed}: replay error {errors[form][-1]:.4f}", flush=True)
    print(f"The long table's mean error is {np.mean(errors[name]) / np.mean(errors['tidy']):.3f} times the tidy one's.")


if __name__ == "__main__":
    main()
