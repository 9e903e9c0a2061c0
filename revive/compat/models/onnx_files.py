"""ONNX files with REVIVE's inputs and outputs."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from loguru import logger

from revive.compat.models.stepping import clips_for
from revive.control.policy.network import Policy
from revive.dataset import Table
from revive.errors import ReviveError, UserCodeError
from revive.files import replace_file
from revive.logs.logs import Logs
from revive.model import FunctionNode
from revive.serve.onnx_export import policy_model, simulator_model
from revive.store import RunFolder, RunRecord, read_sample, read_scaling
from revive.task import Task

_TRIED_ROWS = 256


class _LeavesGiven(RunFolder):
    """Its simulator keeps no stack by itself. The caller passes each, as REVIVE's callers do."""

    def read_task(self, record: RunRecord) -> Task:
        task = super().read_task(record)
        kept = {name for stack in task.stacks.values() if stack.carried for name in (stack.name, stack.feed)}
        stacks = {name: stack for name, stack in task.stacks.items() if name in kept}
        return replace(task, stacks=stacks, externals=tuple(sorted(_leaves(task) - set(task.states))))


@torch.no_grad()
def env_model(folder: Path) -> tuple[bytes, float]:
    """The leaves go in and all nodes come out, clipped."""
    run, simulator = RunFolder(folder), _LeavesGiven(folder).load()
    task, scaling = read_scaling(run)
    simulator.clamps = clips_for(simulator)
    simulator.frames.counters.clear()  # they too are the caller's to pass
    simulator.task = replace(simulator.task, states=tuple(name for name in task.states if name in _leaves(task)))
    for node in simulator.nodes.values():
        if isinstance(node, FunctionNode):
            node.expert.wants_torch = True  # many without a hint take tensors too, and only those can be traced
    try:
        return simulator_model(simulator, [], Table(task, read_sample(run.sample)[0], scaling))
    except UserCodeError as error:
        raise ReviveError(f"An expert function can be exported only if it takes torch tensors. {error}") from error


@torch.no_grad()
def policy_file(task: Task, policy: Policy) -> tuple[bytes, float]:
    """A policy's pickle holds no logs, so the file is checked on random rows from each column's range."""
    rng, scales = np.random.default_rng(0), policy.scaling
    plain = [name for name in task.columns if task.base(name) not in task.stacks]
    values = {name: scales[name].decode(rng.uniform(-1, 1, (_TRIED_ROWS, scales[name].width))) for name in plain}
    return policy_model(policy, Table(task, Logs(values, np.array([_TRIED_ROWS]), np.array([False]), ()), scales))


def write_onnx(path: str | PathLike[str], content: bytes, difference: float, verbose: bool) -> None:
    replace_file(Path(path), content)
    if verbose:
        logger.info(f"Wrote {path}. It differs from Python by at most {difference:.1g} of a column's half range.")


def _leaves(task: Task) -> set[str]:
    return {name for node in task.nodes.values() for name in node.inputs} - task.nodes.keys()
