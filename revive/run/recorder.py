"""Writes a run's output into a folder as it comes, and shows its progress."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from loguru import logger
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from torch import Tensor

from revive.run.events import EventFile
from revive.run.files import damaged, read_tensors, write_tensors
from revive.run.loop import Checkpoint
from revive.run.record import FORMAT


class FolderRecorder(ExitStack):
    """On entry it goes back to the folder's checkpoint, which is then `resumed`."""

    def __init__(self, folder: Path, weights: Path, console: Console) -> None:
        super().__init__()
        self._weights, self._console = weights, console
        self._checkpoint, self._metrics = folder / "checkpoint.safetensors", folder / "metrics.jsonl"
        self._events_folder = folder / "tensorboard"
        self._bars: dict[str, TaskID] = {}
        self._held_out = ""

    def __enter__(self) -> Self:
        self.resumed = self.rewind()
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[held_out]}")
        remaining = TimeRemainingColumn(elapsed_when_finished=True)
        self._progress = self.enter_context(Progress("{task.description}", *columns, remaining, console=self._console))
        return self

    def rewind(self) -> Checkpoint | None:
        """Cuts the metrics back to the latest checkpoint, and returns that."""
        checkpoint, size = None, 0
        if self._checkpoint.exists():
            tensors, notes = read_tensors(self._checkpoint)
            if notes.get("format") != FORMAT:
                raise damaged(self._checkpoint, f"its format is {notes.get('format')}, not {FORMAT}")
            checkpoint, size = Checkpoint(notes["phase"], notes["step"], notes["seconds"], tensors), notes["metrics"]
        with self._metrics.open("ab") as file:
            file.truncate(min(size, file.tell()))
        shutil.rmtree(self._events_folder, ignore_errors=True)
        self._events = EventFile(self._events_folder)
        self.callback(self._events.close)
        with self._metrics.open() as lines:
            for line in lines:
                self._events.add(json.loads(line))
        return checkpoint

    def progress(self, phase: str, step: int, steps: int) -> None:
        if phase not in self._bars:
            self._bars[phase] = self._progress.add_task(phase, total=steps, completed=step, held_out="")
        self._progress.update(self._bars[phase], completed=step, held_out=self._held_out)

    def log(self, line: dict[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")
        self._events.add(line)
        if line.get("held_out") is not None:
            self._held_out = f"held-out {line['held_out']:.4g}"
            logger.trace(f"{line['phase']} step {line['step']}: {self._held_out}")

    def warn(self, message: str) -> None:
        logger.warning(message)

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        with self._metrics.open("ab") as file:
            os.fsync(file.fileno())
            size = file.tell()
        place = {"phase": checkpoint.phase, "step": checkpoint.step, "seconds": checkpoint.seconds}
        write_tensors(self._checkpoint, checkpoint.tensors, {"format": FORMAT, "metrics": size} | place)

    def publish(self, weights: Mapping[str, Tensor]) -> None:
        write_tensors(self._weights, weights)
