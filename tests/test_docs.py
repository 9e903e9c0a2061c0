import re
import runpy
import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from revive.cli import main
from revive.task.settings.sources import flatten, read_settings

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        lacks_anchor = target.is_file() and target.suffix == ".md" and parts.fragment not in {"", *anchors(target)}
        if not parts.scheme and (not target.exists() or lacks_anchor):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_counts_as_broken(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top`\n[a](#the-top) [b](page.md#end) ![c](gone.png) [d](https://example.org) `[e](f)`")
    assert broken_links(page) == ["page.md#end", "gone.png"]


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(DOCS / "generate.py"))


def test_the_settings_page_is_fresh(generator):
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "Run `make docs`."


def test_every_setting_is_described_and_its_default_can_be_typed_back(generator):
    parts = generator["page"]().split("\n## ")[1:]
    for part, defaults in zip(parts, generator["COMMANDS"].values(), strict=True):
        rows = dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \| .+ \| \S.* \|$", part, re.MULTILINE))
        assert rows.keys() == flatten(defaults).keys()
        assert read_settings(defaults, None, [f"{name}={shown}" for name, shown in rows.items()]) == defaults


@pytest.mark.slow
def test_the_first_task_runs_as_written_and_agrees_with_the_true_tank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in FENCE.findall((DOCS / "first-task.md").read_text(encoding="utf-8")):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path("task.yaml").write_text(code)
        else:
            _, *arguments = shlex.split(code)
            quick = ["--config", str(ROOT / "configs" / "quick.yaml")] if arguments[0] == "train" else []
            assert main(arguments + quick) == 0
    assert names["held"]["next_tank"][0, -1, 0] == pytest.approx(1.56, abs=0.08)
    assert names["closed"]["next_tank"][0, -1, 0] == pytest.approx(1.23, abs=0.08)


def test_the_functions_that_the_contributors_page_names_exist():
    table = prose(DOCS / "contributing.md").partition("## From formula to function")[2].partition("\n## ")[0]
    pairs = re.findall(r"`([\w/]+\.py)` `(\w+)`", table)
    assert len(pairs) > 20
    for file, name in pairs:
        sources = [path.read_text(encoding="utf-8") for path in (ROOT / "revive").rglob(file)]
        assert any(re.search(rf"(def|class) {name}\b", source) for source in sources), (file, name)
