"""On Windows, redirected output is written in a code page."""

import io
import os
import subprocess
import sys

import pytest
from system.commands import COMMANDS

import revive
from revive.cli import main

ESCAPED = rb"\u0394"


def redirect(monkeypatch, encoding="cp1252"):
    """Returns a function that gives what has been printed."""
    content = io.BytesIO()
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(content, encoding, write_through=True))
    return content.getvalue


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_prints_what_the_code_page_lacks_as_an_escape(folder, monkeypatch, name):
    printed = redirect(monkeypatch)
    assert main(COMMANDS[name].split()) == 0
    assert ESCAPED in printed()


def test_so_does_an_error(folder, monkeypatch):
    printed = redirect(monkeypatch)
    assert main(["evaluate", "Δgone", "--data", "Δ.csv"]) == 1
    assert ESCAPED + b"gone" in printed()


@pytest.mark.slow
def test_so_do_the_functions_with_their_progress_bars(folder, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # draws the bars and the spinner
    printed = redirect(monkeypatch, "ascii")
    run = revive.train("Δ.yaml", "Δ.csv", "Δnew", config="tiny.yaml")
    assert ESCAPED + b"p [bar]" in printed()
    printed = redirect(monkeypatch, "ascii")
    revive.optimize(run, "Δ.py", config="policy.yaml")
    assert ESCAPED + b"new" in printed()


@pytest.mark.slow
def test_a_real_process_under_cp1252(folder):
    command = [sys.executable, "-m", "revive", *COMMANDS["init"].split()]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, ESCAPED in done.stdout) == (0, True), done.stderr
    assert "Δp [bar]" in (folder / "new/Δ.yaml").read_text(encoding="utf-8")
