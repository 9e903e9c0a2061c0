import numpy as np
import pandas as pd
import pytest
from data_plants import NUMBER, make_task
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from revive.errors import ReviveError
from revive.logs.reading import read_logs
from revive.logs.tables import csv_files, workbooks

nan = np.nan
CLEAN = "t,x0,u0\n2024-03-14 08:00,1.5,5\n2024-03-14 08:01,-2.5,6\n2024-03-14 08:02,1003.5,7\n"
MINUTES = {"time": "t", "period": "1min"}
SECONDS = {"time": "t", "period": "1s"}


@pytest.fixture
def read(tmp_path):
    def read(*texts, columns=None, graph=None, **data):
        paths = [tmp_path / f"{at}.csv" for at in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_logs(make_task(graph or {"next_x": ["x", "u"]}, columns, data=data), paths, {})

    return read


def stamped(stamps, first=0):
    return "t,x0,u0\n" + "".join(f"{stamp},{at},0\n" for at, stamp in enumerate(stamps, first))


def xs(logs):
    return logs.values["x"][:, 0]


def found(logs):
    return [(finding.kind, finding.row) for finding in logs.findings]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "~"), {"separator": "~"}),
        (CLEAN.replace(",", "|"), {"separator": ";", "skip_rows": 2}),
        ("Boiler house\n" + CLEAN, {"separator": ",", "skip_rows": 0}),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (CLEAN.replace("t,", '\ufeff"t",'), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace("1003.5", '"1,003.5"'), {"thousands": ","}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace("t,x0,u0", " T , X 0,U_0"), {}),
        (CLEAN.replace("\n", "\n\n,,\n \n"), {}),
        ("Boiler house, export\n\n" + CLEAN, {}),
        ("t,x0,u0\nmin,max,mean\n" + CLEAN, {"skip_rows": 2}),
        (CLEAN.replace("\n", ",\n").replace("u0,", "u0"), {}),
        (CLEAN.replace("u0", "u0,"), {}),
        (CLEAN.replace("-2.5", " \u22122.5 "), {}),
        (CLEAN.replace("2024-03-14", "14.03.2024"), {}),
        (CLEAN.replace("2024-03-14 0", "3/14/24 "), {}),
        (CLEAN.replace("2024-03-14", "14-Mar-2024"), {}),
        (CLEAN.replace("2024-03-14", "14/03/24"), {"date_order": "dmy"}),
        (CLEAN.replace("2024-03-14 08:", "20240314 08"), {"time_format": "%Y%m%d %H%M"}),
        (CLEAN.replace("t,", "d,t,").replace("14 ", "14,"), {"time": ["d", "t"]}),
        (CLEAN.replace("00,", "00+00:00,").replace("08:01", "09:01+01:00").replace("02,", "02Z,"), {}),
        ("\n".join(["t,x0,u0", *CLEAN.splitlines()[:0:-1]]), {}),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_logs(read, text, keys):
    logs = read(text, **MINUTES | keys)
    assert_array_equal(np.hstack([logs.values["x"], logs.values["u"]]), [[1.5, 5], [-2.5, 6], [1003.5, 7]])
    assert_array_equal(logs.stamps, 1_710_403_200 + 60 * np.arange(3))
    assert logs.ends.tolist() == [3]
    assert [finding for finding in logs.findings if finding.level == "warning"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), "'x0', lines 2, 3, 4: '1,5' .* decimal ','"),
        (CLEAN.replace("1003.5", '"1,003"'), "line 4: '1,003' .* decimal ',' or decimal '.' and thousands ','"),
        (CLEAN.replace(".", ","), "not the 3 fields"),
        (CLEAN.replace("-2.5", "Bad"), "line 3: 'Bad' is not a number.*`missing`"),
        (CLEAN.replace("-2.5", "inf"), "line 3: 'inf' is not a number"),
        (CLEAN.replace("2024-03-14", "03/04/2024"), "dmy or mdy.*--date-order"),
        (CLEAN.replace("2024-03-14", "Thursday"), "neither a date nor elapsed time"),
        (("°\n" + CLEAN).encode("latin-1"), "does not decode as utf-8.*--encoding"),
        ((CLEAN + 300 * "\n" + "°\n").encode("latin-1"), "does not decode as utf-8"),
        ((CLEAN + 300 * "\n" + "1,2,°\n").encode("latin-1"), "does not decode as utf-8"),
        (CLEAN.encode("utf-16-le"), "does not decode"),
        (CLEAN.replace("u0", "u9x0"), "no column 'u0'. If it is 'u9x0'"),
        (CLEAN.replace("u0", "X0").replace("x0", "x 0"), "columns 2 and 3 are both called 'x0'"),
        (CLEAN.replace("t,", "when,"), "no time column 't'"),
        (stamped(range(0, 400, 40)), "usually 40s apart"),
        ("a,b\n1,2\n", "any of the task's columns"),
        ("t,x0,u0\n", "no whole row"),
        ("", "no header"),
    ],
)
def test_what_cannot_be_read_surely_gets_a_message(read, text, message):
    with pytest.raises(ReviveError, match=rf"0\.csv.*{message}"):
        read(text, **MINUTES)


def test_no_other_separator_is_tried_if_the_declared_one_finds_every_column(read, monkeypatch):
    tried, rows = [], csv_files.CsvReader.rows

    def recorded(self, dialect, max_lines):
        tried.append(dialect.separator)
        return rows(self, dialect, max_lines)

    monkeypatch.setattr(csv_files.CsvReader, "rows", recorded)
    read(CLEAN.replace(",", ";"), separator=";", **MINUTES)
    assert tried == [";"]


@pytest.mark.parametrize(
    ("limit", "unit"),
    [("csv_files.MAX_TEXT_BYTES", "bytes"), ("readers.MAX_CELLS", "cells"), ("dialects.MAX_COLUMNS", "columns")],
)
def test_a_text_table_has_a_bounded_size(read, monkeypatch, limit, unit):
    monkeypatch.setattr(f"revive.logs.tables.{limit}", 2)
    with pytest.raises(ReviveError, match=f"limit of 2 {unit}"):
        read(CLEAN, **MINUTES)


def test_a_column_may_mix_spellings_of_dates(read):
    logs = read(stamped(["3/14/24 12:00 PM", "3/15/24", "3/15/24 12:00 PM"]), time="t", period="12h")
    assert_array_equal(logs.stamps, 1_710_417_600 + 43_200 * np.arange(3))


def test_a_point_among_decimal_commas_is_refused(read):
    with pytest.raises(ReviveError, match=r"'1\.003' is a number in another spelling"):
        read("x0;u0\n1,5;1\n1.003;2\n", decimal=",")


@pytest.mark.parametrize("form", ["frame", "indexed", "parquet", "xlsx"])
def test_every_format_gives_the_same_logs(read, tmp_path, form):
    expected = read(CLEAN.replace("-2.5", ""), **MINUTES)
    source = frame = pd.read_csv(tmp_path / "0.csv", parse_dates=["t"])
    if form == "indexed":
        source = frame.set_index("t").rename_axis(None)
    elif form == "parquet":
        frame.to_parquet(source := tmp_path / "logs.parquet")
    elif form == "xlsx":
        frame.to_excel(source := tmp_path / "logs.xlsx", startrow=2, startcol=1, index=False)
    logs = read_logs(make_task(data=MINUTES), source, {})
    assert logs.fingerprint() == expected.fingerprint()
    assert_array_equal(logs.stamps, expected.stamps)


def test_a_workbook_needs_one_fitting_sheet_and_a_bounded_size(tmp_path, monkeypatch):
    with pd.ExcelWriter(path := tmp_path / "logs.xlsx") as book:
        for name, first in (("a", 1), ("b", 7)):
            pd.DataFrame({"x0": [first, 2], "u0": [3, 4]}).to_excel(book, sheet_name=name, index=False)
    assert xs(read_logs(make_task(data={"sheet": "b"}), path, {})).tolist() == [7, 2]
    with pytest.raises(ReviveError, match="'a', 'b' all have"):
        read_logs(make_task(), path, {})
    with pytest.raises(ReviveError, match=r"no worksheet 'c'\. It has: a, b"):
        read_logs(make_task(data={"sheet": "c"}), path, {})
    monkeypatch.setattr(workbooks, "MAX_WORKSHEET_CELLS", 5)
    with pytest.raises(ReviveError, match="limit of 5 cells"):
        read_logs(make_task(), path, {})
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(ReviveError, match="limit of 1,000 unpacked bytes"):
        read_logs(make_task(), path, {})


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_a_damaged_file_gets_a_message(tmp_path, suffix):
    (path := tmp_path / f"logs.{suffix}").write_text(CLEAN)
    with pytest.raises(ReviveError, match="cannot be read as a table"):
        read_logs(make_task(), path, {})


@pytest.mark.parametrize(
    ("stamps", "keys", "values", "ends", "findings"),
    [
        ([0, 1.1, 1.9, 3.05], {}, [0, 1, 2, 3], [4], []),
        ([0, 1, 2, 3.3, 4.3], {"jitter": 0.2}, [0, 1, 2, 3, 4], [3, 5], [("jump", 5)]),
        ([0, 1, 4, 5], {}, [0, 1, nan, nan, 2, 3], [6], [("gap", 4)]),
        ([0, 1, 4, 5], {"longest_gap": "1s"}, [0, 1, 2, 3], [2, 4], [("long_gap", 4)]),
        ([5, 6, 7, 0, 1], {}, [0, 1, 2, 3, 4], [3, 5], [("jump", 5)]),
        ([0, 1, 2, 2, 3, 4], {}, [0, 1, nan, 4, 5], [5], [("duplicate_stamp", 4), ("gap", 6)]),
        ([0, 1, 900, 3, 4], {}, [0, 1, nan, 3, 4], [5], [("fragment", 4), ("gap", 5)]),
        ([0, 1, 2, 50, 51], {"shortest": 3}, [0, 1, 2], [3], [("fragment", 5)]),
        (["s", 0, 1, 2, "Total"], {}, [1, 2, 3], [3], [("fragment", 2)]),
        ([0, 1000, 2000], {"time_unit": "1ms"}, [0, 1, 2], [3], []),
        (["0:00:59", "0:01:00", "0:01:01"], {}, [0, 1, 2], [3], []),
    ],
)
def test_stamps_decide_the_rows(read, stamps, keys, values, ends, findings):
    logs = read(stamped(stamps), **SECONDS | keys)
    assert_array_equal(xs(logs), values)
    assert (logs.ends.tolist(), found(logs)) == (ends, findings)


@pytest.mark.parametrize(("form", "stamps"), [("unix", [1710374400, 1710396000]), ("spreadsheet", [45365, 45365.25])])
def test_numbers_may_be_dates(read, form, stamps):
    logs = read(stamped(stamps), time="t", period="6h", time_format=form)
    assert (logs.dated, logs.stamps.tolist()) == (True, [1710374400, 1710396000])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from([0, 2, 4, 9, -7]), max_size=8))
def test_every_transition_is_one_period_long_whatever_the_clock_does(faults):
    times = np.cumsum([step for fault in [1, *faults] for step in (fault, 1, 1, 1)])
    logs = read_logs(make_task(data=SECONDS), pd.DataFrame({"t": times, "x0": times, "u0": 0}), {})
    changes = logs.values["next_x"] - logs.values["x"]
    assert set(changes[~np.isnan(changes)]) == {1}
    assert_array_equal(xs(logs)[logs.logged], times[logs.lines[logs.logged] - 1])


@pytest.mark.parametrize("keys", [{}, SECONDS])
@pytest.mark.parametrize("torn", ["2,99,", "2,99,99,99,", "2,99,99,99"])
def test_a_torn_line_is_named_and_masked(read, keys, torn):
    logs = read(f"title\nt,x0,u0\n0,0,0,\n\n1,1,0,\n{torn}\n3,3,0,\n4,4,0,\n", **keys)
    assert_array_equal(xs(logs), [0, 1, nan, 3, 4])
    assert found(logs)[0] == ("torn_line", 6)
    assert logs.lines.tolist() == [3, 5, 0, 7, 8]


def test_an_open_quotation_mark_is_pointed_out(read):
    logs = read('x0,u0,note\n1,1,\n2,2,"oops\n3,3,\n4,4,\n5,5,\n')
    assert "quoted_lines" in dict(found(logs))


def test_episodes_end_trajectories_even_when_they_take_turns(read):
    text = "e,t,x0,u0\nA,0,1,0\nB,0,11,0\nA,1,2,0\nB,1,12,0\n"
    logs = read(text, episode="e", **SECONDS)
    assert (xs(logs).tolist(), logs.ends.tolist()) == ([1, 2, 11, 12], [2, 4])
    assert read("e,x0,u0\n1,1,0\n,2,0\n2,3,0\n2,4,0\n", episode="e").ends.tolist() == [2, 4]


def test_daily_files_join_in_any_order_and_keep_their_own_fingerprints(read):
    early = stamped(["2024-03-14 23:58", "2024-03-14 23:59"])
    late = stamped(["2024-03-15 00:00", "2024-03-15 00:01"], first=2)
    logs, alone = read(late, early, **MINUTES), read(early, **MINUTES)
    assert_array_equal(logs.values["next_x"][:, 0], [1, 2, 3, nan])
    assert [(source.name[-5:], source.begin, source.end) for source in logs.sources] == [
        ("1.csv", 0, 2),
        ("0.csv", 2, 4),
    ]
    first, second = map(logs.fingerprint_of, logs.sources)
    assert first == alone.fingerprint_of(alone.sources[0]) != second
    assert logs.of(logs.sources[0]).ends.tolist() == [2]
    twins = read(early, early.replace(",0\n", ",1\n"), late, **MINUTES)
    assert (twins.ends.tolist(), found(twins)) == ([2, 4, 6], [("overlap", None)])


def test_files_without_stamps_never_join(read):
    assert read(CLEAN, CLEAN).ends.tolist() == [3, 6]


@pytest.mark.parametrize("time", ["when", "t"])
def test_a_second_table_gives_its_latest_reading_and_never_a_later_one(read, time):
    plant = "t,x0\n" + "".join(f"{second},1\n" for second in range(12))
    weather = f"{time};u0\n1;0,5\n3;1,5\n5;2,5\n11;3,5\n"
    logs = read(weather, plant, joined=[{"time": time, "decimal": ","}], **SECONDS)
    assert_array_equal(logs.values["u"][:, 0], [nan, 0.5, 0.5, 1.5, 1.5, 2.5, 2.5, nan, nan, nan, nan, 3.5])


def test_the_time_of_day_is_computed(read):
    columns = {"x": [NUMBER], "u": [NUMBER | {"clock": clock} for clock in ("sine", "cosine", "hour")]}
    logs = read("t,x0\n2024-03-14 06:00,1\n2024-03-14 12:00,2\n", columns=columns, time="t", period="6h")
    assert_allclose(logs.values["u"], [[1, 0, 6], [0, -1, 12]], atol=1e-6)


def test_markers_and_text_states(read):
    columns = {"x": [NUMBER], "u": [{"type": "category", "values": ["OFF", "ON"]}]}
    text = "x0,u0\n888.8,on\n1,Off \nI/O Timeout,N/A\n2,ON\n"
    logs = read(text, columns=columns, missing={"x0": [888.8, "i/o timeout"]})
    assert_array_equal(np.hstack([logs.values["x"], logs.values["u"]]), [[nan, 1], [1, 0], [nan, nan], [2, 1]])
    with pytest.raises(ReviveError, match="line 2: '1' is not among"):
        read("x0,u0\n1,1\n2,ON\n", columns=columns)
    frame = pd.DataFrame({"x0": np.float32([888.8, 1]), "u0": [True, False]})
    logs = read_logs(make_task(data={"missing": [888.8]}), frame, {})
    assert_array_equal(np.hstack([logs.values["x"], logs.values["u"]]), [[nan, 1], [1, 0]])


def test_a_node_without_a_column_is_hidden_and_said_to_be(read):
    logs = read("x0,u_00\n1,2\n3,4\n", graph={"u": ["x"], "next_x": ["x", "u"]})
    assert "u" not in logs.values
    assert "If it is 'u_00'" in logs.findings[0].text


def test_a_tunable_may_have_one_row_for_each_trajectory():
    task = make_task(columns={"x": [NUMBER], "u": [NUMBER | {"min": 0, "max": 9}]}, tunable=["u"])
    arrays = {"x": np.arange(5), "u": [7, 8], "index": [3, 5]}
    assert read_logs(task, arrays, {}).values["u"][:, 0].tolist() == [7, 7, 7, 8, 8]
    with pytest.raises(ReviveError, match="one for each of the 2 trajectories"):
        read_logs(task, arrays | {"u": [7, 8, 9]}, {})
