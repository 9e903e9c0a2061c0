"""Which column marks episodes."""

import re
from collections.abc import Collection

import numpy as np

from revive.logs.tables.cells import BLANKS, coded
from revive.logs.tables.quality import flag_key
from revive.logs.tables.readers import RawTable
from revive.logs.tables.times.timeline import usual_step
from revive.task import folded, shorten

_EPISODE = re.compile(r"(episode|batch|run|trial|experiment|trajectory|traj)(_?(id|no|nr|number))?")
_ON_OFF = {0.0, 1.0, "on", "off", "true", "false", "yes", "no", "run", "running", "stop", "stopped"}


def episode_column(names: Collection[str]) -> str | None:
    return next((name for name in names if _EPISODE.fullmatch(shorten(name))), None)


def may_be_status(name: str) -> bool:
    return shorten(name) == "run"


def is_running_status(table: RawTable, name: str, seconds: np.ndarray | None) -> bool:
    """Whether a column called Run says that a machine runs. It then has two values, and time goes on across them."""
    labels = coded(table.columns[name])[1]
    keys = {flag_key(label) for label in labels if folded(label) not in BLANKS}
    if not keys <= _ON_OFF:
        return False
    changes = np.flatnonzero(np.diff(coded(table.columns[name], fill=True)[0]))
    if seconds is None:
        return len(changes) > 1 or not keys <= {0.0, 1.0}
    steps = np.diff(seconds) * (1 if np.nanmedian(np.diff(seconds)) >= 0 else -1)
    goes_on = (steps[changes] > 0) & ((steps[changes] < 1.5 * (usual_step(np.sort(seconds)) or 0)) | (len(changes) > 1))
    return bool(not len(changes) or np.mean(goes_on) > 0.9)
