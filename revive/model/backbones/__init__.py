"""The six kinds of network behind nodes, matchers and value functions."""

import torch

from revive.model.backbones.attention import Transformer
from revive.model.backbones.base import Backbone, Inputs
from revive.model.backbones.dense import MLP, Residual
from revive.model.backbones.recurrent import GRU, LSTM, Recurrent
from revive.task.shapes import NetworkShape

__all__ = ["Backbone", "Inputs", "build_backbone"]


def build_backbone(
    shape: NetworkShape,
    members: int,
    inputs: Inputs,
    outputs: int,
    generator: torch.Generator,
    zero_output: bool = False,
    bidirectional: bool = False,
) -> Backbone:
    """With `zero_output` the network starts out answering zero. `bidirectional` concerns recurrent shapes only."""
    match shape.backbone:
        case "mlp":
            return MLP(shape, members, inputs.width, outputs, generator, zero_output)
        case "res":
            return Residual(shape, members, inputs.width, outputs, generator, zero_output)
        case "transformer" | "ft_transformer":
            tokens = inputs.by_node if shape.backbone == "transformer" else inputs.by_column
            return Transformer(shape, members, inputs.width, tokens, outputs, generator, zero_output)
        case "gru" | "lstm":
            layer = GRU if shape.backbone == "gru" else LSTM
            return Recurrent(layer, shape, members, inputs.width, outputs, generator, zero_output, bidirectional)
