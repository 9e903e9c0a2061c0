"""What `revive compare` calls."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from revive.errors import writing
from revive.evaluation.comparison.display import plot
from revive.evaluation.comparison.groups import Run, find_keys, group_runs, summarise_groups
from revive.evaluation.comparison.wandb_mirror import WandbMirror
from revive.evaluation.metrics_log import MetricsLog
from revive.files import append_line, folder_made
from revive.shell import expanded
from revive.store import RunFolder
from revive.task import flatten

POLL_SECONDS = 2.0


def compare(
    paths: Sequence[str], keys: Sequence[str], out: Path, follow: bool = False, wandb: str | None = None
) -> Iterator[dict[str, Any]]:
    """Yields one summary, or with `follow` one after each change until all runs finish. Files go into `out`."""
    paths = [path for pattern in paths for path in expanded(pattern) or [pattern]]
    folders = {Path(path).resolve(): RunFolder(path) for path in paths}.values()
    runs = [_read(folder) for folder in folders]
    groups, changed = group_runs(runs), True
    find_keys(runs, keys, strict=not follow)
    with ExitStack() as stack:
        with writing(out):
            stack.enter_context(folder_made(out))
        mirror = stack.enter_context(WandbMirror(wandb, groups, out)) if wandb else None
        while True:
            last = not follow or all(folder.read_record().finished for folder in folders)  # before reading logs
            changed |= any([run.log.refresh() for run in runs])  # noqa: C419 (every log must be read)
            if (chosen := find_keys(runs, keys, strict=last)) and changed:
                summary = summarise_groups(groups, chosen)
                with writing(out):
                    plot(groups, chosen, out / "compare.png")
                    if follow:
                        append_line(out / "compare.jsonl", json.dumps(summary))
                if mirror:
                    mirror.send()
                yield summary
            if last:
                return
            changed = False
            time.sleep(POLL_SECONDS)


def _read(folder: RunFolder) -> Run:
    record = folder.read_record()
    sources = {"task": record.task, "data": [(f.fingerprint, f.validation) for f in record.data], "code": record.code}
    config = {name: hashlib.sha256(json.dumps(part).encode()).hexdigest()[:8] for name, part in sources.items()}
    config |= {name: value for name, value in flatten(record.settings).items() if not name.startswith("run.")}
    return Run(str(folder.path), record.seed, config, MetricsLog(folder.path / "metrics.jsonl"))
