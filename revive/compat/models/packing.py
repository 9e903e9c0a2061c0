"""What the pickles hold: the files of a run folder, whose format every later release reads."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from revive.errors import ReviveError
from revive.store import FORMAT, check_format, write_files

Packed = dict[str, Any]
"""Only built-in types: `format`, `files` (content by path in the run) and `target_policy_name`."""


def pack(files: Mapping[str, Path], target_policy_name: str | None) -> Packed:
    content = {name: path.read_bytes() for name, path in files.items()}
    return {"format": FORMAT, "files": content, "target_policy_name": target_policy_name}


def unpack(packed: Packed, folder: Path) -> None:
    if "files" not in packed:
        raise ReviveError("REVIVE itself wrote this pickle, and its models cannot be converted. Train again.")
    check_format(Path("The pickle"), packed["format"])
    write_files(folder, packed["files"])


@contextmanager
def unpacked(packed: Packed) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="revive-", ignore_cleanup_errors=True) as name:
        unpack(packed, Path(name))
        yield Path(name)
