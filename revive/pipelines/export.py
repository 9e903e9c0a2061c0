"""What `revive export` calls."""

from collections.abc import Sequence
from pathlib import Path

import torch
from loguru import logger

from revive.control.actions import choose_actions, outside_inputs
from revive.control.verdict import Verdict
from revive.dataset import Table
from revive.errors import ReviveError, writing
from revive.files import replace_file
from revive.logs.sources import File
from revive.serve.guard.rules import read_rules
from revive.serve.onnx_export import EXPORTED, simulator_model
from revive.store import PolicyFolder, RunFolder, finished_policy, read_sample, read_scaling


@torch.no_grad()
def export(
    run: File,
    out: File,
    what: str = "policy",
    *,
    number: int | None = None,
    nodes: Sequence[str] = (),
    closed_loop: bool = False,
    guard: File | None = None,
) -> float:
    """Writes an ONNX file, and returns its largest difference from Python as a share of a column's half range.

    `number` picks a policy other than the latest. A simulator takes its action as an input, or else the `nodes`.
    With `closed_loop` it computes every node. `guard` is a file, whose rules are built into a policy.
    """
    folder, path = RunFolder(run), Path(out).expanduser()
    if what not in ("policy", "simulator"):
        raise ReviveError(f"There is nothing called {what!r} to export. Choose from: policy, simulator.")
    if ((number is not None or guard is not None) and what != "policy") or (
        (closed_loop or nodes) and what != "simulator"
    ):
        raise ReviveError(
            "--policy and --guard are for `--what policy`. --node and --closed-loop are for `--what simulator`."
        )
    if closed_loop and nodes:
        raise ReviveError("--closed-loop computes every node, so it cannot go with --node.")
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise ReviveError(f"{path}: give a file whose name ends in .onnx.")
    task, scaling = read_scaling(folder)
    table = Table(task, read_sample(folder.sample)[0], scaling)
    if what == "simulator":
        actions = choose_actions(task, nodes) if nodes else [] if closed_loop else task.default_actions
        content, difference = simulator_model(folder.load(), [name for name in actions if name in task.nodes], table)
    else:
        stored = finished_policy(folder, number)
        policy = stored.load(task, scaling)
        if policy.setup.settings.plans:
            raise ReviveError(
                f"{stored.path} holds a planner, which needs Python: use `revive.load_policy(run)`. For one ONNX file, "
                "optimise again with `--set optimiser=gradient`, or with `ppo` if an action is a choice."
            )
        if type(policy) not in EXPORTED:
            raise ReviveError(
                f"{stored.path} holds parameters for your own controller, so there is no network to export. "
                "They are in its verdict, and in `revive.load_policy(run).parameters`."
            )
        actions = list(policy.setup.actions)
        rules = (
            None if guard is None else read_rules(guard, policy.setup, outside_inputs(policy.setup.actions), actions)
        )
        content, difference = EXPORTED[type(policy)](policy, table, rules, _warned_of(stored))
    with writing(path):
        replace_file(path, content)
    return difference


def _warned_of(policy: PolicyFolder) -> Verdict | None:
    """Its verdict, whose warnings are repeated."""
    try:
        verdict = policy.read_verdict()
    except ReviveError:
        logger.warning(f"{policy.path} has no verdict that can be read, so nothing says that its policy is better.")
        return None
    # A verdict of an earlier version lists no warnings.
    doubted = verdict.sentences[:1] if not (verdict.conclusive and verdict.gain.is_gain) else ()
    for warning in verdict.warnings or doubted:
        logger.warning(warning)
    return verdict
