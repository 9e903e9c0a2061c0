"""The style that all plots share. Names are drawn as they are written, dollar signs included."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from revive.files import replace_file

LOGGED, SIMULATED, LINEAR, UNCHANGED, WARNING = "#1f2933", "#1668c7", "#d9822b", "#8793a1", "#c0392b"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": UNCHANGED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "lines.linewidth": 1.4,
    "legend.frameon": False,
}


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """Draw and render inside the block, because the style holds only there. Sizes are in inches."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from")
        yield Figure((width, height), layout="constrained")


def rendered(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=110)
    return content.getvalue()


def save_png(figure: Figure, path: Path) -> None:
    replace_file(path, rendered(figure, "png"))


def shortened(name: str, most: int = 40) -> str:
    """A name that fits a title, with both ends kept. Control characters, which SVG cannot hold, become spaces."""
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= most else name[: most // 2] + "…" + name[1 - most // 2 :]
