import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from loguru import logger
from run_plants import TINY, record

from revive.cli import main

QUICK_POLICY = Path(__file__).parents[2] / "configs" / "quick-policy.yaml"


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A user's folder, whose names cp1252 cannot spell. It has logs, a task, and a run with one policy."""
    folder = tmp_path_factory.mktemp("plant")
    logs = record(trajectories=1, rows=600)
    stamps = pd.date_range("2024-01-01", periods=600, freq="min")
    table = pd.DataFrame({"time": stamps, "Δp [bar]": logs["x"][:, 0], "Ω": logs["u"][:, 0]})
    table.loc[300, "Δp [bar]"] = None  # gives `check` a reason to name the column
    table.to_csv(folder / "Δ.csv", index=False)
    columns = [{"Δp [bar]": {"dim": "x", "type": "continuous"}}, {"Ω": {"dim": "u", "type": "continuous"}}]
    task = {"graph": {"u": ["x"], "next_x": ["x", "u"]}, "columns": columns}
    (folder / "Δ.yaml").write_text(yaml.safe_dump({"metadata": task | {"data": {"time": "time", "period": "1min"}}}))
    (folder / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    (folder / "Δ.py").write_text("def get_reward(data):\n    return -data['next_x'] ** 2\n")
    (folder / "own.py").write_text("def control(values):\n    return -0.5 * values['x']\n")
    shutil.copy(QUICK_POLICY, folder / "policy.yaml")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in (
            "train Δ.yaml --data Δ.csv --config tiny.yaml --out Δrun",
            "optimize Δrun --reward Δ.py --config policy.yaml",
        ):
            assert main(line.split()) == 0
    logger.remove()
    return folder


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    """A copy to work in."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "plant"))
    yield Path.cwd()
    logger.remove()
