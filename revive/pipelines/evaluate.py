"""`revive.evaluate`."""

from typing import Any

from revive.evaluation.figures import measure
from revive.evaluation.replay import Replay, Training
from revive.logs.reading import read_as_in_training
from revive.logs.sources import Data, File
from revive.memory import out_of_memory_explained
from revive.store import RunFolder, read_sample
from revive.training import choose_device

FEWER_WINDOWS = "Lower --windows or --horizon, or give logs with fewer rows."


@out_of_memory_explained(FEWER_WINDOWS)
def evaluate(
    run: File,
    data: Data,
    horizon: int | str | None = None,
    *,
    windows: int | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> dict[str, Any]:
    """How well the run's simulator predicts these logs, by column, horizon and file. The result can be dumped as JSON.

    `data` is as for `train`. Free runs replay the logged actions for `horizon` steps, or for a duration such as "6h",
    from about `windows` starts. `seed` seeds the sampled runs.
    """
    return measure(open_replay(RunFolder(run), data, device), horizon, windows, seed)


def open_replay(folder: RunFolder, data: Data, device: str) -> Replay:
    record, simulator = folder.read_record(), folder.load(choose_device(device))
    logs = read_as_in_training(simulator.task, data, record.settings)
    sample, folds = read_sample(folder.sample)
    validated = any(file.validation for file in record.data)  # then fold 0 is exactly the validation files
    fingerprints = frozenset(file.fingerprint for file in record.data)
    files = [logs.fingerprint_of(source) in fingerprints for source in logs.sources]
    return Replay(simulator, logs, Training(sample, (folds != 0) | (not validated), files))
