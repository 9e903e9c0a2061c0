"""Reads a benchmark's data folder, whose `train.npz` and `test.npz` hold state, external, action, next_state, index."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

NODES = ("state", "external", "action", "next_state")

Arrays = dict[str, np.ndarray]
Rollout = Callable[..., Arrays]
"""Called as a loaded simulator's `rollout` is."""


@dataclass(frozen=True)
class Log:
    rows: Arrays  # node -> [row, column]; `external` may have no columns, and only some logs have `done`
    ends: np.ndarray  # the row after each trajectory's last

    @classmethod
    def read(cls, folder: str | Path, part: str = "train") -> "Log":
        with np.load(Path(folder, f"{part}.npz")) as file:
            return cls.of(file)

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "Log":
        empty = np.zeros((len(arrays["state"]), 0), np.float32)
        ended = {"done": arrays["done"].reshape(-1, 1)} if "done" in arrays else {}
        return cls({node: arrays.get(node, empty) for node in NODES} | ended, arrays["index"])

    def records(self) -> list[Arrays]:
        """Each trajectory, node -> [row, column]."""
        spans = zip(np.r_[0, self.ends[:-1]], self.ends, strict=True)
        return [{node: values[begin:end] for node, values in self.rows.items()} for begin, end in spans]

    def starts(self, steps: int) -> np.ndarray:
        """Every row at which a window of `steps` rows stays inside one trajectory."""
        begins = np.r_[0, self.ends[:-1]]
        return np.concatenate([np.arange(a, b - steps + 1) for a, b in zip(begins, self.ends, strict=True)])

    def windows(self, steps: int, count: int, seed: int = 0) -> Arrays:
        """Up to `count` windows, node -> [window, step, column]."""
        starts = np.random.default_rng(seed).permutation(self.starts(steps))[:count]
        at = starts[:, None] + np.arange(steps)
        return {node: values[at] for node, values in self.rows.items()}

    def halves(self) -> tuple["Log", "Log"]:
        """The first and the second half of the trajectories."""
        middle = len(self.ends) // 2
        cut = self.ends[middle - 1]
        first = Log({node: v[:cut] for node, v in self.rows.items()}, self.ends[:middle])
        second = Log({node: v[cut:] for node, v in self.rows.items()}, self.ends[middle:] - cut)
        return first, second
