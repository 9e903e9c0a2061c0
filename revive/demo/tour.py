"""The demo's files, and the commands that use them."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from revive.demo.greenhouse import record
from revive.errors import ReviveError
from revive.task.settings import Settings
from revive.task.settings_file import read_settings

FILES = {
    "task.yaml": "the graph and its columns; copy it for your own plant",
    "logs.npz": "30 days of a greenhouse under a sluggish thermostat",
    "test.npz": "8 other days, which training never sees",
    "settings.yaml": "shorter training than the default",
    "reward.py": "what a better controller should achieve",
}
_RECORDINGS = {"logs.npz": (30, 0), "test.npz": (8, 1)}  # days and seed


def write_files(folder: Path) -> None:
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ReviveError(f"{folder} already exists, and the demo overwrites nothing. Give a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            with (folder / name).open("xb") as file:
                if name in _RECORDINGS:
                    np.savez(file, **record(*_RECORDINGS[name]))  # type: ignore[arg-type]
                else:
                    file.write(resources.files("revive.demo").joinpath(name).read_bytes())
    except OSError as error:
        raise ReviveError(f"Could not write to {folder}: {error.strerror or error}. Give another folder.") from None


def steps(overrides: Sequence[str]) -> dict[str, list[str]]:
    """Each step's purpose and its arguments to `revive`, to be run inside the folder. Refuses bad overrides."""
    read_settings(Settings(), None, overrides)
    training = ["--config", "settings.yaml", *(["--set", *overrides] if overrides else [])]
    return {
        "Learn a simulator": ["train", "task.yaml", "--data", "logs.npz", "--out", "run", *training],
        "Check it on days that it never saw": ["evaluate", "run", "--data", "test.npz"],
    }
