"""The demo's files, and the commands that use them."""

import io
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from revive.demo.greenhouse import record
from revive.errors import ReviveError, writing
from revive.files import replace_files
from revive.task import ControlSettings, Section, Settings, read_settings

FILES = {
    "task.yaml": "the graph and its columns; copy it for your own plant",
    "logs.npz": "30 days of a greenhouse under a sluggish thermostat",
    "test.npz": "8 other days, which training never sees",
    "settings.yaml": "shorter training than the default",
    "reward.py": "what a better controller should achieve",
    "search.yaml": "a shorter search for that controller than the default",
}
_RECORDINGS = {"logs.npz": (30, 0), "test.npz": (8, 1)}  # days and seed


def write_files(folder: Path) -> None:
    with writing(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ReviveError(f"{folder} already exists, and the demo overwrites nothing. Give a new folder.")
        replace_files({folder / name: _content(name) for name in FILES})


def _content(name: str) -> bytes:
    if name not in _RECORDINGS:
        return resources.files("revive.demo").joinpath(name).read_bytes()
    np.savez(file := io.BytesIO(), **record(*_RECORDINGS[name]))  # type: ignore[arg-type]
    return file.getvalue()


def steps(overrides: Sequence[str]) -> dict[str, list[str]]:
    """Each step's purpose and its arguments to `revive`, to be run inside the folder. Refuses bad overrides."""
    search_only = ControlSettings.model_fields.keys() - Settings.model_fields.keys()
    of_search = [each for each in overrides if re.split("[.=]", each)[0] in search_only]
    of_training = [each for each in overrides if each not in of_search]
    training = _options(Settings(), "settings.yaml", of_training)
    search = _options(ControlSettings(), "search.yaml", of_search)
    return {
        "Learn a simulator": ["train", "task.yaml", "--data", "logs.npz", "--out", "run", *training],
        "Check it on days that it never saw": ["evaluate", "run", "--data", "test.npz"],
        "Find a better controller in it": ["optimize", "run", "--reward", "reward.py", *search],
        "Write down how far to trust both": ["report", "run", "--data", "test.npz"],
    }


def _options(defaults: Section, config: str, overrides: Sequence[str]) -> list[str]:
    read_settings(defaults, None, overrides)  # reports a bad setting before any file is written
    return ["--config", config, *(["--set", *overrides] if overrides else [])]
