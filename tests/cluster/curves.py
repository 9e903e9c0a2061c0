"""User's code that opens files of its own."""

from run_plants import Plant

_OPENING = """
from pathlib import Path

def read_curves():
    assert Path("curve.csv").read_text() == "in the directory"
    assert Path(__file__).with_name("curve.csv").read_text() == "beside the code"

def {name}(argument, plain={name}):
    read_curves()
    return plain(argument)

read_curves()
"""


def open_curves(path, function, directory):
    """Makes the file read two others as it loads and in each call. Commands must then run in `directory`."""
    (directory / "curve.csv").write_text("in the directory")
    path.with_name("curve.csv").write_text("beside the code")
    path.write_text(path.read_text() + _OPENING.format(name=function))


def plant_with_curves(directory, file="losses.py", function="fit"):
    plant = Plant(directory / "plant", user_code=True)
    open_curves(plant.folder / file, function, directory)
    return plant
