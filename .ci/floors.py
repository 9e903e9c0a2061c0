"""Prints pip constraints that pin each requirement in pyproject.toml to the lowest version that it admits."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["all"]:
    name, _, floor = requirement.partition(">=")
    if floor and name != "torch":  # constraints.txt pins that
        print(f"{name.partition('[')[0]}=={floor.partition(',')[0]}")
