"""A folder in which results gather, so that work can be split among processes and taken up again."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import revive

Result = dict[str, Any]


def name_of(parts: list[str], overrides: list[str]) -> str:
    """Settings go in as a digest, since there may be more of them than a file name can hold."""
    digest = [hashlib.sha256(" ".join(overrides).encode()).hexdigest()[:8]] if overrides else []
    return "-".join([*parts, *digest])


def gather(folder: Path, name: str, measure: Callable[[], Result]) -> None:
    """Stores what `measure` returns, unless the folder has that result or another process is at work on it."""
    folder.mkdir(parents=True, exist_ok=True)
    path, draft = folder / f"{name}.json", folder / f"{name}.draft"
    lock = FileLock(folder / f".{name}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return
    try:
        if not path.exists():
            draft.write_text(json.dumps(measure()))
            draft.replace(path)
    finally:
        lock.release()


def gathered(folder: Path) -> list[Result]:
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def train(task: Path, data: Any, run: Path, seed: int, overrides: list[str]) -> float:
    """Trains into `run`, and returns the CPU minutes. A run that was cut short starts anew, so that they all count."""
    if (minutes := training_minutes(run)) is None:
        shutil.rmtree(run, ignore_errors=True)
        began = time.process_time()
        revive.train(task, data, run, seed=seed, overrides=overrides, device="cpu")
        minutes = (time.process_time() - began) / 60
        (run / "cpu_minutes.txt").write_text(str(minutes))
    return minutes


def training_minutes(run: Path) -> float | None:
    """None until the run has finished."""
    path = run / "cpu_minutes.txt"
    return float(path.read_text()) if path.exists() else None
