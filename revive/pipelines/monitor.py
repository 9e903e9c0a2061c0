"""`revive.monitor`."""

from contextlib import AbstractContextManager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from revive.control.extras import with_extras
from revive.control.reward import RewardSource
from revive.errors import ReviveError, writing
from revive.evaluation.monitoring.diagnosis import Monitor
from revive.evaluation.monitoring.page import build_page
from revive.evaluation.monitoring.screening import screen
from revive.evaluation.monitoring.sentences import sentences_of
from revive.evaluation.monitoring.summary import summarise
from revive.files import claimed, replace_files
from revive.logs.sources import Data, File
from revive.memory import out_of_memory_explained
from revive.pipelines.shadow import ShadowPlay
from revive.store import RunFolder, read_sample


@out_of_memory_explained()
def monitor(
    run: File,
    data: Data,
    *,
    policy: int | bool = False,
    guard: File | None = None,
    reward: RewardSource | None = None,
    out: File | None = None,
) -> dict[str, Any]:
    """Whether the plant in these logs still matches the run's simulator. The result can be dumped as JSON.

    Its `status` is "ok", "new_conditions", "changed_plant" or "failed_sensor". A dated page is written into the folder
    `out`, by default `monitor` in the run. `policy` is a policy's number, or True for the latest. It is played in the
    shadow, behind the `guard` file and for the `reward`, both by default its own.
    """
    if policy is False and (guard is not None or reward is not None):
        raise ReviveError("--guard and --reward are for a policy in the shadow. Add --policy.")
    if out is not None and Path(out).suffix.lower() in (".html", ".htm"):
        raise ReviveError(f"{out}: `monitor` names each page by its date, so --out must be a folder.")
    folder, now = RunFolder(run), datetime.now(UTC)
    player = None if policy is False else ShadowPlay(folder, None if policy is True else policy, guard, reward)
    simulator, (sample, folds) = folder.load(), read_sample(folder.sample)
    extended = with_extras(simulator, player.record.resolved.extras) if player else simulator
    half_life = origin.half_life if (origin := folder.read_record().origin) else 0
    diagnosis = Monitor(simulator, sample, folds, half_life).diagnose(screen(extended, data, sample))
    figures = summarise(diagnosis)
    figures |= {"sentences": sentences_of(figures), "written": f"{now:%Y-%m-%d %H:%M:%S} UTC"}
    shadow, figures["shadow"] = player.play(extended, diagnosis, sample) if player else (None, None)
    page = build_page(folder.path.resolve().name, figures, diagnosis, shadow)
    target = folder.path / "monitor" if out is None else Path(out)
    with writing(target), _new_file(target, f"{now:%Y-%m-%dT%H%M%SZ}") as path:
        contents = {path: page.encode(errors="replace")}
        if shadow:
            contents[path.with_suffix(".csv")] = shadow.as_csv()
            figures["shadow"]["advice"] = str(path.with_suffix(".csv"))
        replace_files(contents)
    return figures | {"page": str(path)}


def _new_file(folder: Path, stem: str) -> AbstractContextManager[Path]:
    """Made empty under a free name."""
    names = (f"{stem}_{number}.html" if number > 1 else f"{stem}.html" for number in count(1))
    return claimed(folder, names, lambda path: path.touch(exist_ok=False))
