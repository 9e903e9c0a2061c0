"""What `revive report` calls."""

from pathlib import Path

from revive.control.judging.views import attempts_table, terms_table
from revive.errors import ReviveError, writing
from revive.evaluation.figures import measure
from revive.evaluation.metrics_log import MetricsLog
from revive.evaluation.report.page import History, PolicyVerdict, build_page
from revive.files import replace_file
from revive.logs.sources import Data, File
from revive.pipelines.evaluate import open_replay
from revive.store import PolicyFolder, RunFolder


def report(
    run: File,
    data: Data,
    horizon: int | str | None = None,
    *,
    windows: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    out: File | None = None,
) -> tuple[Path, list[str]]:
    """Writes the page to `out`, or to `report.html` in the run. Returns its path, and its opening sentences."""
    folder = RunFolder(run)
    record, path = folder.read_record(), folder.path / "report.html" if out is None else Path(out)
    if path.is_dir():
        raise ReviveError(f"{path} is a folder. Give --out a file's name, as in {path / 'report.html'}.")
    metrics, rows = MetricsLog(folder.path / "metrics.jsonl"), sum(file.rows for file in record.data)
    history = History(folder.path.resolve().name, record.finished, rows, metrics, _latest_policy(folder))
    replay = open_replay(folder, data, device)
    page, headline = build_page(replay, measure(replay, horizon, windows, seed), history, seed)
    with writing(path, "Make room, fix the permissions, or give another --out."):
        replace_file(path, page.encode(errors="replace"))
    return path, headline


def _latest_policy(folder: RunFolder) -> PolicyVerdict | None:
    verdicts = [path for path in folder.path.glob("policies/*/verdict.json") if path.parent.name.isdecimal()]
    if not verdicts:
        return None
    path = max(verdicts, key=lambda each: int(each.parent.name))
    verdict, picture = PolicyFolder(path.parent).read_verdict(), path.with_suffix(".png")
    tables = terms_table(verdict), attempts_table(verdict)
    return PolicyVerdict(
        path.parent.name, verdict.sentences, tables, picture.read_bytes() if picture.exists() else None
    )
