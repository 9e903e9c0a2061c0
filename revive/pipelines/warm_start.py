"""Starts a run from the networks of an earlier simulator, whose task may differ."""

from collections.abc import Collection
from dataclasses import replace

import torch
from rich.console import Console

from revive.dataset import scaling_from_json, scaling_to_json
from revive.errors import ReviveError
from revive.learn.job import Job
from revive.learn.learner import Learner
from revive.model import Simulator, stored_tensors
from revive.store import FolderRecorder, RunFolder, RunRecord
from revive.task import Task
from revive.training import Checkpoint


def kept_networks(task: Task, earlier: Task, free: Collection[str]) -> list[str]:
    """The networks that carry over. Only the `free` ones may be new or changed."""
    faults = {name: _difference(name, task, earlier) for name in task.networks}
    for name, fault in faults.items():
        if fault and name not in free:
            raise ReviveError(
                f"{task.path}: the simulator in env.pkl cannot be used, because {fault}. Only the policy's nodes and "
                "the expert functions may differ between the two YAMLs. Undo that, or train the simulator again."
            )
    return [name for name, fault in faults.items() if not fault]


def begin_from(earlier: Simulator, kept: Collection[str], job: Job, folder: RunFolder) -> Job:
    """Leaves a run that has a checkpoint before its first step. Training the job that this returns goes on from it."""
    task, cpu, before = job.task, torch.device("cpu"), scaling_to_json(earlier.scaling)
    shared = {name: before[name] for name in task.columns if _described(task, name) == _described(earlier.task, name)}
    job = replace(job, scaling=scaling_from_json(task, scaling_to_json(job.scaling) | shared))
    selected = Learner(job, cpu).simulator.structure
    nodes = selected.nodes | {name: earlier.structure.nodes[name] for name in kept}
    learner = Learner(job, cpu, selected.model_copy(update={"nodes": nodes}).reshaped(task, job.settings))
    learner.simulator.start(learner.context.training, [name for name in task.networks if name not in kept])
    for name in kept:
        try:
            learner.simulator.networks[name].load_state_dict(earlier.networks[name].state_dict())
        except RuntimeError:
            raise ReviveError(
                f"{task.path}: the network of {name!r} has another shape than in env.pkl. Undo that, or train afresh."
            ) from None
    learner.prepare(started=True)
    with folder.locked():
        folder.write_start(job, learner.simulator)
        with FolderRecorder(folder.path, folder.weights, Console(quiet=True)) as recorder:
            recorder.checkpoint(Checkpoint(next(iter(learner.phases), None), 0, 0.0, stored_tensors(learner.simulator)))
        folder.write_record(RunRecord.of(job, learner.simulator.structure))
    return job


def _difference(name: str, task: Task, earlier: Task) -> str | None:
    if name not in earlier.networks:
        return f"it has not learned {name!r}"
    inputs, before = task.nodes[name].inputs, earlier.nodes[name].inputs
    if inputs != before:
        return f"{name!r} read {list(before)} there, and now reads {list(inputs)}"
    if task.nodes[name].physics != earlier.nodes[name].physics:
        return f"the physics of {name!r} has changed"
    changed = [each for each in (name, *inputs) if _described(task, each) != _described(earlier, each)]
    return f"the columns or frames of {changed[0]!r} have changed" if changed else None


def _described(task: Task, name: str) -> object:
    declared = task.columns.get(name, ())
    columns = [(each.kind, each.low, each.high, each.num, each.values, each.wraps) for each in declared]
    return columns, name in task.stacks and replace(task.stacks[name], carried=False)
