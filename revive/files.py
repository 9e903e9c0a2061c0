"""Changes files and folders so that neither a full disk nor another program's hold leaves anything half done."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

PARTIAL = ".partial"
_PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5, 1, 1, 2)  # seconds


def patiently(path: Path, action: Callable[[], Result]) -> Result:
    """Windows refuses to touch a file that another program has open. A virus scanner soon lets go; Excel does not."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    try:
        return action()
    except PermissionError as error:
        reason = f"{error.strerror}. If another program, such as Excel, has {path} open, close it there"
        raise PermissionError(error.errno, reason) from None


def replace_file(path: Path, content: bytes) -> None:
    """A reader, or a crash, finds either the old content or the new."""
    replace_files({path: content})


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """For files that belong together. None is replaced until all are on the disk, and then they go in order."""
    partials = {path: path.with_name(path.name + PARTIAL) for path in contents}
    with ExitStack() as stack:
        for path, partial in partials.items():
            stack.enter_context(folder_made(path.parent))
            stack.callback(discard, partial)
            with partial.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            move(partial, path)


def append_line(path: Path, line: str) -> None:
    """A full disk leaves the file as it was, not with half a line."""
    if not path.exists():
        replace_file(path, f"{line}\n".encode())
        return
    size, file = path.stat().st_size, patiently(path, lambda: path.open("ab"))
    try:
        with file:
            file.write(f"{line}\n".encode())
    except OSError:
        os.truncate(path, size)
        raise


def move(source: Path, target: Path) -> None:
    """A file may take another's place. A folder needs a free name, since Windows replaces not even an empty one."""
    patiently(target if target.exists() else source, lambda: os.replace(source, target))


def remove(path: Path) -> None:
    """A file or a whole folder, if it is there."""
    patiently(path, lambda: shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True))


def discard(path: Path) -> None:
    """Tidies up, and raises nothing that would hide an earlier error."""
    with suppress(OSError):
        remove(path)


@contextmanager
def folder_made(path: Path) -> Iterator[None]:
    """Makes the folder and its parents. If the block fails, the new ones that are still empty go again."""
    missing = [each for each in (path, *path.parents) if not each.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in missing:
            with suppress(OSError):
                each.rmdir()
        raise


@contextmanager
def claimed(folder: Path, names: Iterable[str], make: Callable[[Path], object]) -> Iterator[Path]:
    """The first free name in the folder, which no other process can then take. If the block fails, it is removed.

    `make` creates the file or folder, and raises FileExistsError if it is there. `names` must not run out.
    """
    with folder_made(folder):
        for name in names:
            with suppress(FileExistsError):
                make(path := folder / name)
                break
        try:
            yield path
        except BaseException:
            discard(path)
            raise


@contextmanager
def undone_on_failure(folder: Path) -> Iterator[None]:
    """If the block fails, all that is new in the folder is removed. So no other process may be writing there."""
    with folder_made(folder):
        before = set(folder.iterdir())
        try:
            yield
        except BaseException:
            for entry in set(folder.iterdir()) - before:
                discard(entry)
            raise
