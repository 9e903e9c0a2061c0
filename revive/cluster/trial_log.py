"""A search's folder: its job, its space and the trials that have ended. That is all that resuming needs."""

import csv
import io
import json
from pathlib import Path
from typing import Any, Literal

from loguru import logger
from rich.table import Column, Table
from rich.text import Text

from revive.errors import ReviveError
from revive.files import PARTIAL, replace_file
from revive.store import RunFolder, RunRecord, read_record, upgrade_search, write_record
from revive.task import Section


class Trial(Section):
    number: int
    settings: dict[str, Any]
    status: Literal["finished", "stopped", "failed"]
    score: float | None
    """For a stopped trial, the score after its last phase."""
    seconds: float
    fault: str = ""


class SearchRecord(Section):
    format: int
    base: RunRecord
    """The run that every trial varies."""
    space: dict[str, str]
    trials: tuple[Trial, ...] = ()

    @property
    def ranked(self) -> list[Trial]:
        order = ["finished", "stopped", "failed"]
        return sorted(self.trials, key=lambda trial: (order.index(trial.status), trial.score or 0.0))

    def first_change(self, new: "SearchRecord") -> str | None:
        changed = [name for name in self.space | new.space if self.space.get(name) != new.space.get(name)]
        return f"the space has changed at {changed[0]}" if changed else self.base.first_change(new.base)

    def table(self) -> Table:
        table = Table(*(Column(Text(name), overflow="fold") for name in ("trial", "status", "score", *self.space)))
        for trial in self.ranked:
            cells = (trial.number, trial.status, trial.score, *(trial.settings[name] for name in self.space))
            table.add_row(*(Text(f"{cell:.4g}" if isinstance(cell, float) else _text(cell)) for cell in cells))
        return table


class TrialLog:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)  # for its lock
        self.path = self.folder.path
        self.file, self.best = self.path / "search.json", RunFolder(self.path / "best")

    def check_free(self, resume: bool) -> None:
        if self.file.exists():
            if not resume:
                raise ReviveError(f"{self.path} already holds a search. Give another folder, or go on with --resume.")
        elif self.path.exists():
            left_over = {self.folder.lock.name, self.file.name + PARTIAL}
            if not self.path.is_dir() or {entry.name for entry in self.path.iterdir()} - left_over:
                raise ReviveError(f"{self.path} is not an empty folder. Give a new one for the search.")

    def read(self) -> SearchRecord:
        return read_record(self.file, SearchRecord, upgrade_search)

    def write(self, record: SearchRecord) -> None:
        write_record(self.file, record)
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["trial", "status", "score", "seconds", *record.space, "fault"])
        for trial in record.ranked:
            settings = [_text(trial.settings[name]) for name in record.space]
            fault = trial.fault and f"error: {trial.fault}"  # so that no spreadsheet takes it for a formula
            writer.writerow([trial.number, trial.status, trial.score, trial.seconds, *settings, fault])
        try:
            replace_file(self.path / "trials.csv", text.getvalue().encode())
        except PermissionError as error:  # looking at the table in Excel must not end the search
            logger.warning(f"trials.csv was not updated: {error.strerror}. search.json has every trial.")

    def add(self, **figures: Any) -> Trial:
        record = self.read()
        trial = Trial(number=len(record.trials) + 1, **figures)
        self.write(record.model_copy(update={"trials": (*record.trials, trial)}))
        return trial


def _text(cell: Any) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell)
