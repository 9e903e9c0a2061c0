"""`revive.train` and `revive.load`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from loguru import logger
from rich.console import Console
from rich.text import Text

from revive.cluster.packed_job import SimulatorLearnerFactory
from revive.errors import ReviveError
from revive.evaluation.bands import calibrate_bands
from revive.evaluation.constants import constants_table, doubts
from revive.evaluation.summary import summarise
from revive.evaluation.tables import printable
from revive.files import replace_file
from revive.learn.job import Job
from revive.learn.learner import Learner
from revive.logs.audit.audit import audit
from revive.logs.sources import Data, File
from revive.memory import out_of_memory_explained
from revive.model import Simulator, resolve_shape
from revive.pipelines.overview import comparison, describe, memory_lost_to_blanks, overview, without_contest
from revive.pipelines.refit.comparison import compare_with_earlier, show_comparison
from revive.pipelines.refit.earlier_run import EarlierRun, fingerprint_of
from revive.pipelines.refit.failed_readings import without_failed_readings
from revive.pipelines.refit.start import start_refit
from revive.pipelines.running import Workers, disk_errors_explained, ray_workers, run_phases
from revive.serve.simulator import Environment
from revive.shell import command_line
from revive.store import LogFile, RunFolder, RunRecord, load_weights
from revive.task import Config, Settings, Task, UserCode, read_settings, read_task
from revive.terminal import new_console
from revive.training import Seeds, choose_device


@out_of_memory_explained()
def train(
    task: File,
    data: Data,
    out: File,
    val: Data | None = None,
    config: Config = None,
    seed: int = 0,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    losses: File | None = None,
    rules: File | None = None,
    device: str = "auto",
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    quiet: bool = False,
    start_from: File | None = None,
) -> Path:
    """Learns a simulator of the task from the logs, and returns its run folder.

    `data` and `val` are files, glob patterns or mappings of arrays, or lists of them. `config` is a settings file or
    a mapping, and `overrides` beat it. `losses` and `rules` are Python files. With `resume`, a run in `out` goes on
    from its checkpoint. With `workers` or the `address` of a Ray cluster, Ray Train shares out the work.
    `start_from` is an earlier run, whose models and settings are kept and fitted again to `data`, old and new.
    """
    folder, console = RunFolder(out), new_console(quiet=quiet)
    folder.check_free(resume)
    earlier = _earlier_run(start_from, folder)
    base = (
        folder.read_record().settings if folder.record.exists() else earlier.record.settings if earlier else Settings()
    )
    cluster = ray_workers(workers, address, device)
    own_device = torch.device("cpu") if cluster else choose_device(device)
    with LogFile() as log_file:
        graph = read_task(Path(task))
        settings = read_settings(base, config, overrides, graph.period)
        if settings.refit != base.refit and not (earlier or folder.record.exists()):
            logger.warning("The settings under `refit` have no effect without --from.")
        job = read_job(graph, data, val, settings, seed, losses, rules)
        train_job(job, folder, own_device, console, log_file, cluster, earlier)
    return folder.path


def load(run: File, device: str = "cpu") -> Environment:
    """The simulator in a run folder. Loading runs no code, unless it has expert functions, custom nodes or physics."""
    return Environment(RunFolder(run).load(choose_device(device)))


def read_job(
    task: Task, data: Data, val: Data | None, settings: Settings, seed: int, losses: File | None, rules: File | None
) -> Job:
    with Seeds(seed, torch.device("cpu")).borrowing_globals():
        code = UserCode(task, Path(losses) if losses else None, Path(rules) if rules else None)
        return Job.read(task, data, val, settings, seed, code)


def train_job(
    job: Job,
    folder: RunFolder,
    device: torch.device,
    console: Console,
    log_file: LogFile,
    cluster: Workers = None,
    earlier: EarlierRun | None = None,
) -> None:
    """Starts the run, or continues the one that the folder holds. Nothing is written until the job has been tried."""
    begun = folder.read_record() if folder.record.exists() else None
    if begun and (change := begun.first_change(RunRecord.of(job, begun.structure))):
        raise ReviveError(f"{folder.path} cannot be resumed: {change}. Undo that, or train into another folder.")
    if begun and begun.finished:
        console.print(Text(f"{folder.path} has finished already. Nothing was changed."), soft_wrap=True)
        return
    if cluster and cluster.count > 1:
        _check_shareable(job)
    if begun:
        job = folder.as_begun(job, begun)
    elif earlier:
        job = without_failed_readings(earlier, job)
    audit(job.task, job.logs).warn()
    with console.status("Comparing models") as status:

        def tell(line: str) -> None:
            status.update(Text(line))

        if begun:  # a start may take minutes, and the run has stored it
            learner = Learner(job, device, begun.structure)
            load_weights(folder.weights, learner.simulator)
        elif earlier:
            job, learner = start_refit(earlier, job, device, tell)
        else:
            learner = Learner(job, device, tell=tell)
        learner.prepare(started=bool(begun or earlier))
    for name, compared in learner.comparisons.items():
        if sum(each.eligible for each in compared.candidates) > 1:
            console.print(comparison(name, compared))
    if learner.screened:
        logger.log("TRACE" if console.quiet else "INFO", without_contest(job, learner.screened))
    forgetful = [name for name, each in learner.comparisons.items() if not any(it.remembers for it in each.candidates)]
    for name in [*forgetful, *(name for name in learner.screened if not learner.simulator.networks[name].past)]:
        if sentence := memory_lost_to_blanks(job, name, name in learner.screened):
            logger.warning(sentence)
    simulator, record = learner.simulator, RunRecord.of(job, learner.simulator.structure)
    _introduce(job, simulator, console)
    with cluster or nullcontext(), disk_errors_explained(folder), folder.locked():
        if begun is None:
            folder.check_free(resume=False)  # another process may have got there in the meantime
            folder.write_start(job, simulator, record)
        else:
            folder.write_record(begun)  # so that an older release refuses a run that this one has resumed
        log_file.open(folder.log)
        run_phases(learner, simulator, folder, console, cluster, lambda: SimulatorLearnerFactory(job, simulator))
        held_out = learner.context.held_out
        summary = summarise(simulator, held_out, folder.path)
        with console.status("Calibrating the bands"):
            structure = record.structure.model_copy(update={"bands": calibrate_bands(simulator, held_out)})
        figures = compare_with_earlier(simulator, job, held_out.table)
        if figures:
            replace_file(folder.comparison, json.dumps(figures, indent=1).encode())
        folder.write_record(record.model_copy(update={"structure": structure, "finished": True}))
    console.print(summary)
    for sentence in (each for node in simulator.networks.values() for each in node.conclusions()):
        console.print(Text(sentence), soft_wrap=True)
    if (constants := constants_table(simulator)).rows:
        console.print(printable(constants))
    for doubt in doubts(simulator):
        logger.warning(doubt)
    if figures:
        show_comparison(figures, simulator, console)
    console.print(Text(f"The run is saved in the folder {folder.path}"), soft_wrap=True)
    command = command_line(["revive", "evaluate", folder.path, "--data", "FILE"])
    console.print(Text(f"Check it on other logs with: {command}"), soft_wrap=True)


def _earlier_run(path: File | None, folder: RunFolder) -> EarlierRun | None:
    """None also for a run that has begun, since that holds all that it needs."""
    if path is None:
        return None
    source = RunFolder(path)
    if folder.path.resolve().is_relative_to(source.path.resolve()):
        raise ReviveError(f"--from never changes {source.path}. Give --out a new folder outside it.")
    if not folder.record.exists():
        return EarlierRun.read(source)
    origin = folder.read_record().origin
    if not origin or (source.weights.exists() and fingerprint_of(source) != origin.fingerprint):
        raise ReviveError(
            f"{folder.path} cannot be resumed: it did not start from {source.path}. Undo that, or train into another "
            "folder."
        )
    return None


def _introduce(job: Job, simulator: Simulator, console: Console) -> None:
    console.print(overview(simulator, job.logs))
    if simulator.members == 1:
        logger.warning(
            "With one member, the simulator cannot state its uncertainty: its bands hold only the plant's noise. "
            "Set model.members to 2 or more if you need that."
        )
    learned = [job.task.nodes[name] for name in simulator.networks]
    for node in learned:
        logger.trace(f"{node.name}: {describe(simulator, node.name)}")
        for sentence in simulator.networks[node.name].assumptions():
            logger.warning(sentence)
        if node.name in simulator.hidden and any(node.name in other.inputs for other in learned):
            logger.warning(f"The data has no {node.name!r}, so it is a hidden node. If it was logged, add its array.")


def _check_shareable(job: Job) -> None:
    """Each worker's batch norms would learn statistics of their own, and the workers' weights would differ."""
    shapes = {f"The node {name!r}": resolve_shape(job.task, name, job.settings) for name in job.task.networks}
    if (adversarial := job.settings.adversarial).rounds:
        shapes |= {"adversarial.matcher": adversarial.matcher, "adversarial.value": adversarial.value}
    for name, shape in shapes.items():
        if shape.normalization == "bn":
            raise ReviveError(f"{name} has `normalization: bn`, which workers cannot share. Use `ln`, or one worker.")
