"""A policy, or one step of the simulator, as an ONNX file that has been checked against Python."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from revive.control.policy.network import Policy
from revive.dataset import Rows, Scale, Table
from revive.errors import ReviveError
from revive.model import FunctionNode, LearnedNode, Simulator, pick_agreed
from revive.serve.inputs import Arrays
from revive.serve.policy import PolicyStep
from revive.serve.simulator_step import SimulatorStep

FORMAT = 1
OPSET = 18
_TOLERANCE = 1e-3  # of a column's half range
_CHECKED_STEPS, _CHECKED_BATCH = 24, 16


def policy_model(policy: Policy, table: Table) -> tuple[bytes, float]:
    """The file's content, and its largest difference from Python as a share of a column's half range."""
    step = PolicyStep(policy)
    logged = _logged(table, policy.scaling, step.inputs)
    inputs = {name: np.concatenate([cells, _extreme(cells, policy.scaling[name])], 1) for name, cells in logged.items()}
    leads = np.arange(1, policy.setup.settings.forecast.steps + 1)
    for key, name in step.forecasts.items():
        inputs[key] = inputs[name][(np.arange(_CHECKED_STEPS)[:, None] + leads) % _CHECKED_STEPS].swapaxes(1, 2).copy()
    scaling = {**policy.scaling, **{key: policy.scaling[name] for key, name in step.forecasts.items()}}
    try:
        model = _exported(step, tuple(policy.actions), inputs, scaling, "policy")
    except torch.onnx.OnnxExporterError as error:
        raise ReviveError(f"The policy's network cannot be exported: {_cause(error)}") from error
    memory, expected = None, []
    for row in zip(*inputs.values(), strict=True):
        actions, memory = step([torch.from_numpy(cells) for cells in row], memory)
        expected.append(actions)
    return _checked(model, inputs, expected, policy.scaling)


EXPORTED: dict[type, Callable[[Any, Table], tuple[bytes, float]]] = {Policy: policy_model}
"""The kinds of learned controller that have an ONNX form."""


def simulator_model(simulator: Simulator, imposed: Sequence[str], table: Table) -> tuple[bytes, float]:
    """As `policy_model`. The `imposed` nodes are inputs of the file."""
    for name, node in simulator.nodes.items():
        if isinstance(node, FunctionNode) and name not in imposed and not node.expert.wants_torch:
            raise ReviveError(
                f"The node {name!r} cannot be exported: {node.expert.where} works on NumPy arrays. Write it with "
                "torch, add `-> torch.Tensor` to its `def` line, and train again."
            )
    if not simulator.nodes.keys() - imposed:
        raise ReviveError("Every node would be an input of the file. Export the cloned controller with --closed-loop.")
    first = table.tensor(np.zeros((simulator.members, 1, 1), np.int64))
    step = SimulatorStep(simulator, imposed, table.gather(first, first >= 0))
    inputs = _logged(table, simulator.scaling, step.inputs)
    try:
        model = _exported(step, step.outputs, inputs, simulator.scaling, "simulator")
    except torch.onnx.OnnxExporterError as error:
        raise ReviveError(f"{_culprit(simulator, step.outputs, table)} cannot be exported: {_cause(error)}") from error
    return _checked(model, inputs, _simulated(step, inputs, table), simulator.scaling)


class _Flat(nn.Module):
    """Float32 tensors in and out, with the memory last."""

    def __init__(self, step: PolicyStep | SimulatorStep) -> None:
        super().__init__()
        self.step = step

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        if not self.step.memory_width:
            return [each.float() for each in self.step(tensors)[0]]
        outputs, memory = self.step(tensors[:-1], tensors[-1])
        return [each.float() for each in (*outputs, memory)]


class _Call(nn.Module):
    def __init__(self, node: nn.Module, call: Callable[[list[Tensor]], Tensor]) -> None:
        super().__init__()
        self.node, self.call = node, call

    def forward(self, tensors: list[Tensor]) -> Tensor:
        return self.call(tensors)


def _exported(
    step: PolicyStep | SimulatorStep, outputs: Sequence[str], inputs: Arrays, scaling: Mapping[str, Scale], what: str
) -> onnx.ModelProto:
    memory = "memory"
    while {memory, f"next_{memory}"} & scaling.keys():
        memory += "_"
    remembers = [memory] if step.memory_width else []
    examples = [torch.from_numpy(cells[0]) for cells in inputs.values()]
    examples += [torch.zeros(len(examples[0]), step.memory_width) for _ in remembers]
    output_names = [*outputs, *(f"next_{name}" for name in remembers)]
    model = _traced(_Flat(step), examples, 0, [*inputs, *remembers], output_names)
    described: dict[str, Any] = {
        "revive_format": FORMAT,
        "revive_content": what,
        "inputs": {name: _columns(scaling[name]) for name in inputs},
        "outputs": {name: _columns(scaling[name]) for name in outputs},
        "memory": {"input": memory, "output": f"next_{memory}", "width": step.memory_width} if remembers else None,
    }
    if forecasts := [name for name, cells in inputs.items() if cells[0].ndim == 3]:
        described["forecast"] = {"inputs": forecasts, "steps": inputs[forecasts[0]].shape[2]}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in described.items()})
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the machine that exported
    return model


def _traced(
    module: nn.Module,
    examples: list[Tensor],
    batch_axis: int,
    input_names: list[str] | None = None,
    output_names: list[str] | None = None,
) -> onnx.ModelProto:
    batch = torch.export.Dim("batch")
    with _quietly():
        program = torch.onnx.export(
            module.eval(),
            (examples,),
            input_names=input_names,
            output_names=output_names,
            dynamic_shapes=([{batch_axis: batch} for _ in examples],),
            opset_version=OPSET,
            optimize=False,  # its fusing of clamps can give two tensors one name, and runtimes optimise on loading
            verbose=False,
        )
    assert program is not None
    if any(value.shape is None or value.shape.is_static(batch_axis) for value in program.model.graph.inputs):
        raise torch.onnx.OnnxExporterError("it fixes the batch size, as `len(x)` does. Write `x.shape[0]`.")
    model = program.model_proto
    _name_cast_types(model)
    onnxscript.optimizer.remove_unused_nodes(model)
    return model


def _name_cast_types(model: onnx.ModelProto) -> None:
    """ONNX Runtime warns of each CastLike between two constants, whenever the file is loaded."""
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*inferred.input, *inferred.value_info)}
    for node in model.graph.node:
        if node.op_type == "CastLike" and (kind := types.get(node.input[1])):
            node.op_type = "Cast"
            node.attribute.append(onnx.helper.make_attribute("to", kind))
            del node.input[1]


def _checked(
    model: onnx.ModelProto, inputs: Arrays, expected: list[list[Tensor]], scaling: Mapping[str, Scale]
) -> tuple[bytes, float]:
    """Runs the file over the steps of `inputs`, [T, B, W], for all trajectories at once and for one alone."""
    content, options, worst = model.SerializeToString(), onnxruntime.SessionOptions(), 0.0
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        runs = [_run(session, {name: cells[:, :count] for name, cells in inputs.items()}) for count in (None, 1)]
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        fix = ". Replace that operator in your own code. Equations need it in float64." * (
            "NOT_IMPLEMENTED" in str(error)
        )
        raise ReviveError(f"ONNX Runtime cannot run the exported file, so it was not written: {error}{fix}") from error
    for run in runs:
        for place, output in enumerate(session.get_outputs()[: len(expected[0])]):
            got = np.stack([step[place] for step in run])
            wanted = np.stack([step[place].float().numpy() for step in expected])[:, : got.shape[1]]
            slots = scaling[output.name].raw_slots
            apart = np.stack([slot.column.short_way((got - wanted)[..., slot.position]) for slot in slots], -1)
            halves = [slot.half_range for slot in slots]
            difference = float(((np.abs(apart) - 2 * np.spacing(np.abs(wanted))) / halves).max())
            if not difference <= _TOLERANCE:
                raise ReviveError(
                    f"The node {output.name!r} cannot be exported: in ONNX Runtime it differs from Python by "
                    f"{difference:.2g} of its half range. Nothing was written."
                )
            worst = max(worst, difference)
    return content, worst


def _run(session: onnxruntime.InferenceSession, inputs: Arrays) -> list[list[np.ndarray]]:
    batch, results = next(iter(inputs.values())).shape[1], []
    extra = [each for each in session.get_inputs() if each.name not in inputs]
    memory = {each.name: np.zeros((batch, each.shape[1]), np.float32) for each in extra}
    for row in zip(*inputs.values(), strict=True):
        results.append(session.run(None, dict(zip(inputs, row, strict=True)) | memory))
        memory = dict.fromkeys(memory, results[-1][-1])
    return results


def _simulated(step: SimulatorStep, inputs: Arrays, table: Table) -> list[list[Tensor]]:
    """By the simulator's own steps and its own state, so that the packing of the memory is checked as well."""
    simulator, results = step.simulator, []
    nothing = table.tensor(np.zeros((simulator.members, 1, _CHECKED_BATCH)))
    state = simulator.begin(table.gather(nothing, nothing < 0))
    for row in zip(*inputs.values(), strict=True):
        given = step.encode([torch.from_numpy(cells) for cells in row])
        states = {name: given.pop(name) for name in simulator.task.states}
        values, state = simulator.step(state._replace(values=states), given, pick_agreed)
        results.append(step.decode(values))
    return results


def _culprit(simulator: Simulator, names: Sequence[str], table: Table) -> str:
    """Exports the nodes one by one, the user's functions first."""
    index = table.tensor(np.zeros((simulator.members, 1, 3), np.int64))
    rows = simulator.fill(table.gather(index, index >= 0), simulator.hidden)
    for name in sorted(names, key=lambda name: not isinstance(simulator.nodes[name], FunctionNode)):
        inputs = simulator.task.nodes[name].inputs
        try:
            _traced(_alone(simulator.nodes[name], inputs), [rows.values[each].clone() for each in inputs], 2)
        except torch.onnx.OnnxExporterError:
            return f"The node {name!r}"
    return "The simulator"


def _alone(node: nn.Module, inputs: Sequence[str]) -> nn.Module:
    def call(tensors: list[Tensor]) -> Tensor:
        values = dict(zip(inputs, tensors, strict=True))
        if not isinstance(node, LearnedNode):
            return node(values)
        known = {name: torch.ones_like(value, dtype=torch.bool) for name, value in values.items()}
        return node.teacher_forced(Rows(values, known, known[inputs[0]][..., 0])).point

    return _Call(node, call)


def _logged(table: Table, scaling: Mapping[str, Scale], names: Sequence[str]) -> Arrays:
    """Stretches of rows, float32 [T, B, W] in plant units. A blank cell keeps the last value, or is at its centre."""
    total = table.logs.rows
    places = np.arange(_CHECKED_STEPS)[:, None] + np.arange(_CHECKED_BATCH) * total // _CHECKED_BATCH
    index = table.tensor(places % total)[None]
    rows = table.gather(index, index >= 0)
    centre = {name: torch.zeros(*index.shape, scaling[name].width) for name in names}
    cells = {name: (rows.held(name) if name in rows.values else centre[name])[0].numpy() for name in names}
    return {name: scaling[name].decode(cells[name]).astype(np.float32) for name in names}


def _extreme(cells: np.ndarray, scale: Scale) -> np.ndarray:
    """With continuous columns far outside the logs, which drives actions to their limits."""
    reach = [slot.half_range * (slot.column.kind == "continuous") for slot in scale.raw_slots]
    return (cells + np.random.default_rng(0).normal(0, 10, cells.shape) * reach).astype(np.float32)


def _columns(scale: Scale) -> list[dict[str, Any]]:
    described = []
    for column in scale.columns:
        keys: dict[str, Any] = {"name": column.name, "type": column.kind, "min": column.low, "max": column.high}
        keys |= {"num": column.num, "values": column.values, "labels": column.labels, "wraps": column.wraps or None}
        described.append({key: value for key, value in keys.items() if value not in (None, ())})
    return described


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on torch's own internals, of which users can change nothing."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
