"""Which networks multiply their hidden layers in bfloat16.

Only the adversarial phase has products large enough to gain. Its matchers and value networks tolerate the rounding.
So does a node, unless its noise is so small that the rounding would show in its likelihood ratios.
"""

import torch
from torch import nn

from revive.learn.context import Context
from revive.model import Backbone, Simulator

TOLERANCE = 0.05  # of a row's log-likelihood, as a root mean square; PPO clips its ratios at about 0.2
_ROWS = 1024


def has_bfloat16(device: torch.device) -> bool:
    """In its hardware. An emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def set_half_precision(module: nn.Module, half: bool) -> None:
    for backbone in module.modules():
        if isinstance(backbone, Backbone):
            backbone.half_precision = half


def lower_precision(phase: nn.Module, simulator: Simulator, context: Context) -> None:
    """Nodes without a likelihood to test, such as hidden ones, stay in float32."""
    set_half_precision(phase, True)
    set_half_precision(simulator, False)
    for name, error in rounding_errors(simulator, context).items():
        set_half_precision(simulator.networks[name], error < TOLERANCE)


@torch.no_grad()
def rounding_errors(simulator: Simulator, context: Context) -> dict[str, float]:
    """How far bfloat16 moves the log-likelihood of each logged node's own samples, for its worst member."""
    starts = context.training.evenly_spaced(_ROWS, 1, rollout=False)
    rows = simulator.fill(context.training.windows(starts, 1, simulator.past), simulator.hidden)
    generator, errors = torch.Generator(context.device).manual_seed(0), {}
    for name in simulator.likelihood_nodes:
        node = simulator.networks[name]
        sample, exact = node.teacher_forced(rows).distribution.sample_with_logprob(generator)
        set_half_precision(node, True)
        rounded = node.teacher_forced(rows).distribution.log_prob(sample)
        set_half_precision(node, False)
        squares = context.workers.mean((rounded - exact).square(), rows.window.complete(node.inputs))
        errors[name] = float(squares.max().sqrt())
    return errors
