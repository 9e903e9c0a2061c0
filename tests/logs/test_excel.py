"""What Excel leaves in a workbook and beside it."""

import openpyxl
import pytest
from data_plants import make_task
from openpyxl.styles import Font

from revive.errors import ReviveError
from revive.logs.reading import read_logs
from revive.logs.sources import named_sources
from revive.logs.tables import workbooks
from revive.logs.tables.workbooks import WorkbookReader
from revive.task import Dialect


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in [("x0", "u0"), *((line, 1.5) for line in range(300))]:
        book.active.append(row)
    return book


def read(book, folder):
    book.save(folder / "logs.xlsx")
    return read_logs(make_task(), folder / "logs.xlsx", {}).values["x"][:, 0].tolist()


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576", "XFD2"])
@pytest.mark.parametrize("same_sheet", [True, False])
def test_a_cell_that_is_only_formatted_does_not_count(book, tmp_path, monkeypatch, same_sheet, cell):
    monkeypatch.setattr(workbooks, "MAX_WORKSHEET_CELLS", 2**20)
    (book.active if same_sheet else book.create_sheet())[cell].font = Font(bold=True)
    assert read(book, tmp_path) == list(range(300))


def test_nor_does_a_far_note_on_another_sheet(book, tmp_path):
    book.create_sheet()["Z1048576"] = "end"
    assert read(book, tmp_path) == list(range(300))


def test_real_cells_count_whatever_size_the_sheet_declares(book, tmp_path, monkeypatch):
    monkeypatch.setattr(book.active, "calculate_dimension", lambda: "A1:A1")
    monkeypatch.setattr(workbooks, "MAX_WORKSHEET_CELLS", 602)
    assert len(read(book, tmp_path)) == 300
    book.active["C301"] = 1
    with pytest.raises(ReviveError, match="limit of 602 cells"):
        read(book, tmp_path)


def test_blank_rows_keep_their_lines_and_errors_are_blank(tmp_path):
    book = openpyxl.Workbook()
    for cell, value in {"A2": "#DIV/0!", "B2": 1e17, "A4": True, "C4": 0.5}.items():
        book.active[cell] = value
    book.save(path := tmp_path / "logs.xlsx")
    rows = dict(WorkbookReader("logs", path).rows(Dialect(sheet="Sheet"), 10))
    assert rows == {1: ["", "", ""], 2: ["", str(10**17), ""], 3: ["", "", ""], 4: ["True", "", "0.5"]}


@pytest.mark.parametrize("companion", ["~$a.xlsx", ".~lock.a.xlsx#", "._a.xlsx"])
def test_the_lock_beside_an_open_workbook_is_passed_over(tmp_path, monkeypatch, companion):
    monkeypatch.chdir(tmp_path)
    for name in ("a.xlsx", companion):
        (tmp_path / name).touch()
    for given in ("*.xlsx", [companion, "a.xlsx"], sorted(tmp_path.iterdir())):
        assert [path.name for _, path in named_sources(given)] == ["a.xlsx"]
    with pytest.raises(ReviveError, match="only accompanies another file"):
        named_sources(companion)
