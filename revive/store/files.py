"""Writes records and tensors, and checks their format and checksum when it reads them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from revive.errors import ReviveError
from revive.files import patiently, replace_file

Record = TypeVar("Record", bound=BaseModel)

FORMAT = 2


def files_below(folder: Path, parts: Iterable[Path]) -> dict[str, Path]:
    """The files among and below `parts`, keyed by their paths relative to the folder."""
    paths = [path for part in parts for path in (part, *sorted(part.rglob("*"))) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path for path in paths}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        replace_file(folder / name, content)


def write_record(path: Path, record: BaseModel) -> None:
    replace_file(path, record.model_dump_json(indent=1).encode())


def read_record(path: Path, kind: type[Record], from_format_1: Callable[[Any], Any]) -> Record:
    try:
        payload = json.loads(patiently(path, path.read_bytes))
        check_format(path, payload["format"])
        return kind.model_validate(from_format_1(payload) if payload["format"] == 1 else payload)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    notes = {**(notes or {}), "format": FORMAT}
    notes["sha256"] = _checksum(copies, notes)
    replace_file(path, safetensors.torch.save(copies, {"notes": json.dumps(notes)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the notes written with them. Those include the file's `format`."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, notes = file.keys(), {"format": 1} | json.loads(file.metadata()["notes"])
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, str(error)) from None
    check_format(path, notes["format"])
    checksum = notes.pop("sha256", None)
    if (checksum or notes["format"] > 1) and checksum != _checksum(tensors, notes):
        raise damaged(path, "its content does not match its checksum")
    return tensors, notes


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(notes, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.numpy().dtype.name, list(tensor.shape)]).encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def check_format(path: Path, version: object) -> None:
    if version not in range(1, FORMAT + 1):
        raise ReviveError(f"{path} has format {version}, and this revive reads up to format {FORMAT}. Upgrade revive.")


def damaged(path: Path, fault: str) -> ReviveError:
    return ReviveError(f"{path} is missing or damaged ({fault}). Restore it from a copy, or train again.")
