"""The functions with which a project's own scripts read and write its files."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from revive.compat.config.task_changes import read_project_task
from revive.compat.retired import refuse_shorthand
from revive.control.reward import read_reward
from revive.errors import ReviveError
from revive.files import replace_file
from revive.logs.sources import File

DATADIR = str(Path(__file__).parents[2] / "data")


def load_data(path: File) -> dict[str, np.ndarray]:
    """Every array of an .npz file, or every top-level dataset of an .h5 file."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npz", ".h5"):
        raise ReviveError(f"{path}: a data file must end in .npz or .h5.")
    if suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive)
    with h5py.File(path, "r") as file:
        return {name: data[()] for name, data in file.items() if isinstance(data, h5py.Dataset)}


def save_h5(path: File, data: Mapping[str, ArrayLike]) -> None:
    with h5py.File(content := io.BytesIO(), "w") as file:
        for name, array in data.items():
            file[name] = array
    replace_file(Path(path), content.getvalue())


def get_reward_fn(reward_file_path: File | None, config_file: File) -> Callable[..., Any] | None:
    """The file's `reward`, or else its `get_reward`. `config_file` is the task's YAML."""
    if reward_file_path is None:
        return None
    refuse_shorthand(Path(reward_file_path), ("reward", "get_reward"), read_project_task(Path(config_file)).columns)
    return read_reward(reward_file_path).function
