"""A room imports only the rooms before it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "revive"
ROOMS = [
    "errors",
    "files",
    "memory",
    "shell",
    "terminal",
    "tape",
    "task",
    "logs",
    "dataset",
    "model",
    "training",
    "learn",
    "evaluation",
    "control",
    "serve",
    "store",
    "cluster",
    "pipelines",
    "compat",
]
LISTED = ["tape", "task", "dataset", "model", "training", "store"]  # their `__init__` lists what other rooms may import
COMPOSERS = ["cli", "demo", "__init__", "__main__"]


def imports(source, package):
    """Every name that the source imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def faults(path, source):
    room = Path(path).with_suffix("").parts[0]
    for name in imports(source, ".".join(("revive", *Path(path).parent.parts))):
        top, other = [*name.split("."), ""][:2]
        if top == "ray" and room != "cluster":
            yield f"{path} imports {name}, but only cluster may import Ray"
        if top != "revive" or other in (room, "__version__"):
            continue
        if other in LISTED and name.count(".") > 2:
            yield f"{path} imports {name}, and should take it from revive.{other}"
        if room == "compat":  # it stands in for the public functions, so it may call them
            continue
        if room in ROOMS and other not in ROOMS[: ROOMS.index(room)]:
            yield f"{path} imports {name}, which does not come before {room}"
        elif other == "compat" and (room, name) != ("__init__", "revive.compat.aliases"):
            yield f"{path} imports {name}, but compat is reached only through its aliases"


def test_the_package_keeps_its_order():
    sources = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}
    assert [fault for path, source in sources.items() for fault in faults(path, source)] == []
    assert [path for path in sources if path.with_suffix("").parts[0] not in ROOMS + COMPOSERS] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("logs/a.py", "from revive.model import Simulator"),
        ("learn/a.py", "from revive.model.nodes.network import NetworkNode"),
        ("logs/a.py", "def late():\n    from .. import learn"),
        ("control/a.py", "import revive"),
        ("store/a.py", "from revive.pipelines.train import load"),
        ("pipelines/a.py", "from ray import tune"),
        ("cli/a.py", "from revive.compat import flags"),
        ("__init__.py", "import revive.compat.server"),
    ],
)
def test_a_breach_is_found(path, source):
    assert len(list(faults(path, source))) == 1
