"""The run's log file. It also gets what was said before the run folder existed."""

from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from loguru import logger


class LogFile:
    def __init__(self) -> None:
        self._waiting: list[str] = []
        self._path: Path | None = None

    def __enter__(self) -> Self:
        form = "{time:YYYY-MM-DD HH:mm:ss} {level: <7} {message}"
        self._sink = logger.add(self._write, level="TRACE", format=form, filter="revive")
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if kind is not None:
            logger.trace(f"Stopped by {kind.__name__}: {error}")
        logger.remove(self._sink)

    def open(self, path: Path) -> None:
        self._path = path
        self._write("")

    def _write(self, message: str) -> None:
        self._waiting.append(str(message))
        if self._path is not None:
            # A full disk is reported by the next metric or checkpoint, which matter more.
            with suppress(OSError), self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._waiting)
                self._waiting.clear()
