"""With hundreds of columns, `check` leads with what matters and loses nothing."""

import json

import numpy as np
import pytest
from data_plants import NUMBER

from revive.cli import main
from revive.logs.audit.digest import digest
from revive.logs.findings import Finding
from revive.pipelines.prepare import check

ROWS, WIDTH = 1500, 260


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """All that is grave lies in the last columns."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("wide")
    x = rng.normal(size=(ROWS, WIDTH)).cumsum(0)
    u = rng.uniform(size=(ROWS // 30, 3)).repeat(30, 0)
    x[:, :40] = 1
    x[:, 40:60] = 2 * x[:, 60:80]
    for column in range(80, 180):
        x[rng.choice(ROWS, column // 4, replace=False), column] = np.nan
    x[400:900, 255] = x[400, 255]
    x[:, 256] = u[:, 0]
    x[:, 257] = np.convolve(np.roll(u[:, 1], 7), 0.8 ** np.arange(60))[:ROWS] + rng.normal(0, 0.01, ROWS)
    u[:, 2] = x[:, 258] - x[:, 259] + rng.normal(0, 0.1, ROWS)
    np.savez(folder / "logs.npz", x=x, u=u, index=[ROWS])
    columns = [
        {f"{name}{at}": {"dim": name} | NUMBER} for name, width in (("x", WIDTH), ("u", 3)) for at in range(width)
    ]
    graph = {"u": ["x"], "next_x": ["x", "u"]}
    (folder / "task.yaml").write_text(json.dumps({"metadata": {"graph": graph, "columns": columns}}))
    return str(folder / "task.yaml"), str(folder / "logs.npz")


def test_the_first_screen_holds_what_is_grave_and_counts_the_rest(files, capsys):
    assert main(["check", files[0], "--data", files[1]]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) < 330
    first = ["'x256': merely copies the action 'u0'", "'u2': the states and externals explain", "Only", "stuck at"]
    assert all(phrase in line for phrase, line in zip(first, lines[3:], strict=False))
    assert "gappiest columns: 'x176', 'x177'" in lines[5]
    assert "'x176'" in lines[7], "the column with the most blanks"
    assert "99 more of this kind (missing), in 99 columns: 'x177'" in lines[8]
    assert any("'u1': apparent delay to x257: 7 steps (up)" in line for line in lines)
    assert "--all" in lines[-1]


def test_all_prints_every_finding_in_full(files, capsys):
    assert main(["check", files[0], "--data", files[1], "--all"]) == 0
    printed = [line[2:] for line in capsys.readouterr().out.splitlines() if line.startswith("- ")]
    assert len(printed) > 160
    assert sorted(printed) == sorted(each.text for each in check(*files).findings)


def test_kinds_are_ranked_by_harm_and_unknown_ones_in_between():
    def many(kind, column=None, count=1):
        return [Finding(kind, "warning", kind, f"{at}.csv", column, count=count) for at in range(3)]

    findings = [
        *many("constant", "a"),
        *many("missing", "valve"),
        *many("quality", "a"),
        *many("never heard of"),
        *many("stuck", "b"),
        *many("quality", "valve", count=300),
        *many("zone"),
    ]
    groups = digest(findings, {"valve"}, 1000)
    assert [(group.shown[0].kind, group.shown[0].column) for group in groups] == [
        ("zone", None),
        ("quality", "valve"),
        ("stuck", "b"),
        ("never heard of", None),
        ("quality", "a"),
        ("missing", "valve"),
        ("constant", "a"),
    ]
    assert groups[3].likewise == "2 more of this kind (never heard of), in 2 files: '1.csv' and '2.csv'."
    assert [group.shown for group in digest(findings[:12], {"valve"}, 1000)] == [[each] for each in findings[:12]]


def test_leaving_out_the_gappiest_columns_makes_half_of_the_rows_whole(files):
    (text,) = (each.text for each in check(*files).findings if each.kind == "whole_rows")
    count, blank = int(text.split("leave out the ")[1].split()[0]), np.isnan(np.load(files[1])["x"])
    worst = np.argsort(-blank.sum(0), kind="stable")
    assert np.mean(~blank[:, worst[count - 1 :]].any(1)) <= 0.5 < np.mean(~blank[:, worst[count:]].any(1))
