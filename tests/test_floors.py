"""`make lowest` tests only the versions that it pins."""

import re
import runpy
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_dependency_has_a_floor_that_can_be_pinned(capsys):
    runpy.run_path(str(ROOT / ".ci" / "floors.py"))
    pinned = set(re.findall(r"^([\w-]+)==[\d.]+$", capsys.readouterr().out, re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [each for name, group in project["optional-dependencies"].items() if name != "dev" for each in group]
    declared = {re.match(r"[\w-]+", each)[0] for each in project["dependencies"] + extras}
    assert declared - pinned == {"torch", "tzdata", "prettytable"}
