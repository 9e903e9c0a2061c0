"""What can be tested on Linux of the rules of Windows."""

import ast
import errno
import os
import socket
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from data_plants import warnings_logged
from system.commands import WRITING

from revive import files, shell
from revive.cli import main
from revive.cluster import connection, worker
from revive.cluster.trial_log import SearchRecord, TrialLog
from revive.store import FORMAT, RunFolder

PACKAGE = Path(files.__file__).parent


@pytest.fixture
def windows(monkeypatch):
    """Only for our modules, since libraries would believe it too."""
    for module in (shell, connection, worker):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))


@pytest.fixture
def hold(monkeypatch):
    """Makes the file of this name refuse to be replaced, as often as given."""
    replace, refusals = os.replace, {}

    def replace_unless_held(source, target):
        if refusals.get(Path(target).name):
            refusals[Path(target).name] -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_held)
    monkeypatch.setattr(files, "time", SimpleNamespace(sleep=lambda _: None))
    return refusals.__setitem__


def test_training_waits_for_a_virus_scanner(folder, hold):
    for name in ("run.json", "checkpoint.safetensors", "weights.safetensors", "free_run.png"):
        hold(name, 3)
    assert main(WRITING["train"].split()) == 0


def test_a_file_that_excel_holds_is_named_and_nothing_changes(folder, hold, capsys):
    assert main(WRITING["simulate"].split()) == 0
    before = {path: path.read_bytes() for path in folder.glob("new/*/*")}
    hold("what_if.csv", float("inf"))
    assert main([*WRITING["simulate"].split(), "--steps", "9"]) == 1
    assert "such as Excel, has new/Δ/what_if.csv open" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.glob("new/*/*")} == before


def test_a_search_goes_on_while_excel_holds_its_table(folder, hold):
    trial_log = TrialLog(folder / "search")
    trial_log.write(SearchRecord(format=FORMAT, base=RunFolder("Δrun").read_record(), space={}))
    hold("trials.csv", float("inf"))
    with warnings_logged() as warnings:
        trial_log.add(settings={}, status="finished", score=1.0, seconds=1.0)
    assert "Excel" in warnings[0]
    hold("trials.csv", 0)
    trial_log.add(settings={}, status="finished", score=2.0, seconds=1.0)
    assert (folder / "search/trials.csv").read_text().count("finished") == 2


def test_compare_expands_wildcards_itself(folder, capsys):
    assert main(["compare", "*run", "--json"]) == 0
    assert r"\u0394run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argument", "quoted"),
    [
        (r"C:\logs\*.csv", r"C:\logs\*.csv"),
        ("--date-order", "--date-order"),
        ("Δp", "Δp"),
        ("Δp [bar]", '"Δp [bar]"'),
        ("R&D", '"R&D"'),
        ("it's", '"it\'s"'),
        (";", '";"'),
        (",", '","'),
        ("", '""'),
        ("-9999.0", '"-9999.0"'),
        ('6" pipe', '"6"" pipe"'),
        ("D:\\my logs\\", r'"D:\my logs\\"'),
        ("valve [%]", '"valve [%]"'),
        ("%TEMP%x", '"%TEMP"%"x"'),
    ],
)
def test_arguments_are_quoted_for_cmd_and_powershell(windows, argument, quoted):
    assert shell.command_line(["revive", argument]) == f"revive {quoted}"


def test_changing_the_folder_changes_the_drive(windows):
    assert shell.change_folder(Path(r"D:\my demo")) == r'pushd "D:\my demo"'


def test_ray_keeps_a_long_temp_folder_only_on_windows(monkeypatch, request):
    monkeypatch.setattr(tempfile, "tempdir", r"C:\Users\Operator\AppData\Local\Temp")
    assert connection._temp_folder() == "/tmp"
    request.getfixturevalue("windows")
    assert connection._temp_folder() == tempfile.tempdir


def test_gpus_use_gloo_only_on_windows(request):
    assert (worker.backend(True), worker.backend(False)) == ("nccl", "gloo")
    request.getfixturevalue("windows")
    assert worker.backend(True) == "gloo"


def test_the_loopback_adapter_is_found_by_its_address(monkeypatch):
    assert socket.if_nametoindex(connection._loopback_adapter())
    addresses = {"local network": ["10.0.0.5"], "Loopback Pseudo-Interface 1": ["::1", "127.0.0.1"]}
    adapters = {name: [SimpleNamespace(address=each) for each in own] for name, own in addresses.items()}
    monkeypatch.setattr(sys.modules["psutil"], "net_if_addrs", lambda: adapters)
    assert connection._loopback_adapter() == "Loopback Pseudo-Interface 1"


UNIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}
UNIX_CALLS = {"fork", "getuid", "killpg", "sched_getaffinity", "symlink", "symlink_to", "sysconf", "if_nameindex"}
HOMES = {"shlex": "shell.py", "shutil": "files.py", "Console": "terminal.py"}
HOMES |= dict.fromkeys(["os.replace", "os.remove", "rename", "rmdir", "unlink"], "files.py")


def unportable(source, file="a.py"):
    """The names by which the source does what fails on Windows, or goes round the one module that handles it."""
    for node in ast.walk(ast.parse(source)):
        names = set()
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = {each.name for each in node.names} if isinstance(node, ast.Import) else {node.module}
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            last, keywords = called.rpartition(".")[2], {each.arg for each in node.keywords}
            modes = [each.value for each in node.args if isinstance(each, ast.Constant)]
            opens_text = last == "open" and (called == "open" or modes) and not any("b" in mode for mode in modes)
            if (opens_text or last in ("read_text", "write_text")) and "encoding" not in keywords:
                yield f"{called} without an encoding"
            if last == "TemporaryDirectory" and "ignore_cleanup_errors" not in keywords:
                yield f"{called} without ignore_cleanup_errors"
            names = {called, last}
        yield from (name for name in names if name in UNIX_MODULES | UNIX_CALLS or HOMES.get(name, file) != file)


def test_the_package_does_nothing_that_only_unix_allows():
    sources = {str(path.relative_to(PACKAGE)): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    assert [(file, fault) for file, source in sources.items() for fault in unportable(source, file)] == []


@pytest.mark.parametrize(
    "source",
    [
        "import fcntl",
        "from shlex import quote",
        "os.fork()",
        "open(path)",
        "path.open('a')",
        "path.read_text()",
        "path.rename(other)",
        "tempfile.TemporaryDirectory()",
        "Console()",
    ],
)
def test_each_kind_is_found(source):
    assert len(list(unportable(source))) == 1
