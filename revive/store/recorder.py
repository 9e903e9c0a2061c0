"""Writes a run's output into a folder as it comes, and shows its progress."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from loguru import logger
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from torch import Tensor

from revive.files import append_line, discard, patiently
from revive.store.events import EventFile
from revive.store.files import damaged, read_tensors, write_tensors
from revive.training import Checkpoint, Recorder

CHECKPOINT = "checkpoint.safetensors"

# What each phase's held-out figure is called. In a policy search it is a cost.
_MEASURES = {"cloning": "loss", "imitation": "loss", "free_run": "error", "adversarial": "score"}


class FolderRecorder(ExitStack, Recorder):
    """On entry it goes back to the folder's checkpoint, which is then `resumed`."""

    def __init__(self, folder: Path, weights: Path, console: Console) -> None:
        super().__init__()
        self._weights, self._console = weights, console
        self._checkpoint, self._metrics = folder / CHECKPOINT, folder / "metrics.jsonl"
        self._events_folder = folder / "tensorboard"
        self._open_events = self.enter_context(ExitStack())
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
        checkpoint, size = self._read_checkpoint() if self._checkpoint.exists() else (None, 0)
        self._open_events.close()  # Windows deletes no open file
        discard(self._events_folder)
        self._events = EventFile(self._events_folder)
        self._open_events.callback(self._events.close)
        with patiently(self._metrics, lambda: self._metrics.open("a+b")) as file:
            file.seek(0)
            kept = 0
            while kept < size and (line := _parsed(file.readline())):
                self._events.add(line)
                kept = file.tell()
            file.truncate(kept)
        if kept < size:
            self.warn(f"{self._metrics} has lost some of its lines. Training goes on without them.")
        return checkpoint

    def progress(self, phase: str, step: int, steps: int) -> None:
        if phase not in self._bars:
            self._bars[phase] = self._progress.add_task(phase, total=steps, completed=step, held_out="")
        self._progress.update(self._bars[phase], completed=step, held_out=self._held_out)

    def log(self, line: dict[str, Any]) -> None:
        append_line(self._metrics, json.dumps(line))
        self._events.add(line)
        if line.get("held_out") is not None:
            self._held_out = f"held-out {_MEASURES.get(line['phase'], 'cost')} {line['held_out']:.4g}"
            logger.trace(f"{line['phase']} step {line['step']}: {self._held_out}")

    def tell(self, message: str) -> None:
        logger.log("TRACE" if self._console.quiet else "INFO", message)

    def warn(self, message: str) -> None:
        logger.warning(message)

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        with patiently(self._metrics, lambda: self._metrics.open("ab")) as file:
            os.fsync(file.fileno())
            size = file.tell()
        place = {"phase": checkpoint.phase, "step": checkpoint.step, "seconds": checkpoint.seconds}
        tensors = {f"model/{name}": tensor for name, tensor in checkpoint.model.items()}
        tensors |= {f"state/{name}": tensor for name, tensor in checkpoint.state.items()}
        write_tensors(self._checkpoint, tensors, {"metrics": size} | place)

    def publish(self, weights: Mapping[str, Tensor]) -> None:
        write_tensors(self._weights, weights)

    def _read_checkpoint(self) -> tuple[Checkpoint, int]:
        """The checkpoint, and the size that the metrics had then."""
        tensors, notes = read_tensors(self._checkpoint)
        model, state = (
            {name.removeprefix(part): tensor for name, tensor in tensors.items() if name.startswith(part)}
            for part in ("model/", "state/")
        )
        try:
            return Checkpoint(notes["phase"], notes["step"], notes["seconds"], model, state), notes["metrics"]
        except KeyError as error:
            raise damaged(self._checkpoint, f"it lacks {error}") from None


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        return json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None
