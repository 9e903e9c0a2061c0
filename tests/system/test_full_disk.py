"""A full disk leaves nothing empty or half written, destroys nothing, and does not block the next attempt."""

import errno
import os
import resource
from contextlib import contextmanager

import pytest
from system.commands import WRITING

from revive.cli import main
from revive.files import replace_files

DEMO = "demo --out new/demo"


def state(folder):
    paths = [path for path in folder.rglob("*") if "__pycache__" not in path.parts]
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}


@contextmanager
def no_file_beyond(size):
    """The system then cuts each longer write short, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def room_for(files):
    room = iter(range(files))

    def sync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        yield


@pytest.mark.sweep
@pytest.mark.parametrize("name", WRITING)
def test_with_no_room_at_all_each_command_changes_nothing(folder, capsys, name):
    before = state(folder)
    with no_file_beyond(16):
        status = main(WRITING[name].split())
    assert (status, state(folder)) == (1, before)
    assert "error: Could not write to" in capsys.readouterr().err


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("line", "files"),
    [
        (DEMO, 5),
        (WRITING["init"], 1),
        (WRITING["train"], 2),
        (WRITING["distill"], 3),
        (WRITING["optimize"], 1),
        (WRITING["judge"], 1),
        (WRITING["monitor"], 1),
        (WRITING["simulate"], 1),
    ],
)
def test_nor_does_one_whose_first_files_fit(folder, capsys, line, files):
    before = state(folder)
    with room_for(files):
        assert main(line.split()) == 1
    assert state(folder) == before
    message = capsys.readouterr().err
    assert "No space left" in message
    assert ("--resume" in message) == (line == WRITING["train"])  # for a policy, it would resume the one before


def test_a_first_policy_leaves_no_folder_for_policies(folder, capsys):
    (folder / "Δrun/policies").rename(folder / "elsewhere")
    with no_file_beyond(0):
        assert main(WRITING["optimize"].split()) == 1
    assert not (folder / "Δrun/policies").exists()


def test_a_search_that_has_begun_is_kept_and_resumes(folder, capsys):
    with room_for(4):
        assert main(WRITING["optimize"].split()) == 1
    assert "--resume" in capsys.readouterr().err
    assert main([*WRITING["optimize"].split(), "--resume"]) == 0
    first, second = sorted(folder.glob("Δrun/policies/*/verdict.json"))
    assert first.read_bytes() == second.read_bytes()


def test_files_that_belong_together_all_keep_their_old_content(tmp_path):
    small, large = tmp_path / "small", tmp_path / "large"
    replace_files({small: b"old", large: b"old"})
    with no_file_beyond(16), pytest.raises(OSError, match="too large"):
        replace_files({small: b"new", large: bytes(17)})
    assert state(tmp_path) == {"small": b"old", "large": b"old"}
