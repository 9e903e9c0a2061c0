"""`run.json`: all that a run needs besides its weights."""

import hashlib
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

from pydantic import field_validator, model_validator

from revive.dataset import scaling_to_json
from revive.learn.job import Job
from revive.model import ModelStructure
from revive.store.files import FORMAT
from revive.task import Section, Settings, flatten

# Versions up to 0.2.0 lacked these settings, and their runs go on as they began.
_BEFORE_THEY_EXISTED: dict[str, dict[str, Any]] = {
    "data": {"mask_faults": False},
    "free_run": {"patience": 0},
    "adversarial": {"patience": 0, "lr_decay": False, "plant": "all"},
}


def with_former_settings(stored: Any, former: Any) -> Any:
    """Stored settings, with the `former` value of each that they lack."""
    if not (isinstance(stored, dict) and isinstance(former, dict)):
        return stored
    return former | {name: with_former_settings(value, former.get(name)) for name, value in stored.items()}


class DataFile(Section):
    name: str
    rows: int
    fingerprint: str
    validation: bool


class OriginRecord(Section):
    """The fields of an `Origin` that are no arrays."""

    run: str
    fingerprint: str
    effort: float
    half_life: int
    cut: bool = False


class RunRecord(Section):
    format: int
    task_file: str
    task: dict[str, Any]
    settings: Settings
    seed: int
    data: tuple[DataFile, ...]
    code: dict[str, str]
    """The hash of each of the user's Python files, under its path in the run's `code` folder."""
    scaling: dict[str, Any]
    structure: ModelStructure
    finished: bool
    origin: OriginRecord | None = None

    @field_validator("settings", mode="before")
    @classmethod
    def _as_before_unless_stated(cls, stored: Any) -> Any:
        return with_former_settings(stored, _BEFORE_THEY_EXISTED)

    @model_validator(mode="after")
    def _without_ignored_physics(self) -> Self:
        """Earlier versions ignored a `physics` section, and learned a network in its place."""
        sections = self.task.get("metadata")
        if (
            isinstance(sections, dict)
            and sections.get("physics")
            and not any(node.kind == "physics" for node in self.structure.nodes.values())
        ):
            del sections["physics"]
        return self

    @classmethod
    def of(cls, job: Job, structure: ModelStructure) -> Self:
        first_validation_row = job.logs.rows - job.validation_rows
        data = tuple(
            DataFile(
                name=Path(source.name).name,
                rows=source.end - source.begin,
                fingerprint=job.logs.fingerprint_of(source),
                validation=source.begin >= first_validation_row,
            )
            for source in job.logs.sources
        )
        return cls(
            format=FORMAT,
            task_file=job.task.path.name,
            task=deepcopy(job.task.document),
            settings=job.settings,
            seed=job.seed,
            data=data,
            code={name: hashlib.sha256(content).hexdigest() for name, content in job.files.items()},
            scaling=scaling_to_json(job.scaling),
            structure=structure,
            finished=False,
            origin=OriginRecord.model_validate(job.origin, from_attributes=True) if job.origin else None,
        )

    def first_change(self, new: "RunRecord") -> str | None:
        """What keeps a run with this record from being resumed as `new`."""
        if place := _first_difference(self.task, new.task):
            return f"the task file {new.task_file} has changed at {place}"
        # Before the data, part of which an expert function may have computed.
        for name in self.code | new.code:
            if self.code.get(name) != new.code.get(name):
                fate = "is new" if name not in self.code else "has changed" if name in new.code else "is not given"
                return f"the Python file {name} {fate}"
        for old_file, new_file in zip(self.data, new.data, strict=False):
            if old_file.fingerprint == new_file.fingerprint and old_file.validation != new_file.validation:
                return f"the data has changed: {new_file.name} has moved between --data and --val"
            if old_file.fingerprint != new_file.fingerprint:
                return f"the data has changed: {new_file.name} is not the {old_file.name} that the run began with"
        if len(self.data) != len(new.data):
            began, now = (", ".join(file.name for file in record.data) for record in (self, new))
            return f"the data has changed: it began with {began}, and now has {now}"
        return first_changed_setting(*({"--seed": each.seed} | flatten(each.settings) for each in (self, new)))


def first_changed_setting(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """The settings under `run` may change, as they affect no result. The precision does."""
    fixed = (name for name in old if not name.startswith("run.") or name == "run.bfloat16")
    changed = (name for name in fixed if old[name] != new[name])
    return next((f"{name} was {old[name]!r} and is now {new[name]!r}" for name in changed), None)


def _first_difference(old: Any, new: Any, place: str = "") -> str | None:
    if old == new:
        return None
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return place
    inside = (_first_difference(old.get(key), new.get(key), f"{place}.{key}".lstrip(".")) for key in old | new)
    return next(filter(None, inside), None)
