"""A learned node whose network is the user's own module. The members' copies are held as stacked weights."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.func import functional_call
from torch.nn.functional import pad

from revive.dataset import Split, Values
from revive.errors import ReviveError
from revive.model.head import Head, HeadPrediction
from revive.model.nodes.base import NodeSetup, NodeStructure
from revive.model.nodes.parametric import ParametricNode
from revive.model.stored_keys import stores
from revive.tape import keep_off_tape
from revive.task import Column, NetworkShape, Node, user_error

_FIRST_LOG_STD = -1.0


@dataclass(frozen=True)
class NodeSpec:
    """What the user's class is built from. Widths are normalised ones."""

    name: str
    inputs: dict[str, int]
    """The width of each input, in alphabetical order."""
    width: int
    categories: tuple[int, ...]
    """The sizes of the one-hots with which the output begins."""
    columns: dict[str, tuple[Column, ...]]
    """The declared columns of the inputs and of the node."""
    is_transition: bool
    shape: NetworkShape


@stores("log_std", user_parameters="parameters", user_buffers="buffers")
class CustomNode(ParametricNode):
    kind = "custom"

    def __init__(self, setup: NodeSetup, structure: NodeStructure, generator: Generator) -> None:
        super().__init__(setup, structure, generator)
        assert setup.expert is not None
        task, scaling, members, self._build = setup.task, setup.scaling, setup.settings.model.members, setup.expert
        self.head = Head(members, scaling[self.name], structure.noise)
        self.spec = NodeSpec(
            self.name,
            inputs={name: self.embeddings.get(name, scaling[name]).width for name in self.inputs},
            width=scaling[self.name].width,
            categories=tuple(self.head.categories),
            columns={name: task.columns[name] for name in (*self.inputs, self.name)},
            is_transition=task.is_plant(self.name),
            shape=structure.shape,
        )
        copies = [self._seeded_copy(generator) for _ in range(members)]
        self._template = copies[:1]  # only its code is used, so a list keeps it out of this module's state
        self._names = [name for name, _ in (*copies[0].named_parameters(), *copies[0].named_buffers())]
        self.user_parameters, self.user_buffers = nn.ParameterList(), nn.Module()
        for same in zip(*(copy.parameters() for copy in copies), strict=True):
            self.user_parameters.append(nn.Parameter(torch.stack(same).detach(), same[0].requires_grad))
        for place, kept in enumerate(zip(*(copy.buffers() for copy in copies), strict=True)):
            self.user_buffers.register_buffer(str(place), torch.stack(kept))
        self.log_std = nn.Parameter(torch.full((members, 1, self.head.numeric), _FIRST_LOG_STD))

    @classmethod
    def claims(cls, node: Node) -> bool:
        return node.custom is not None

    @classmethod
    def select_structure(cls, setup: NodeSetup, folds: Split, generator: Generator) -> NodeStructure:
        return super().select_structure(setup, folds, generator).model_copy(update={"noise": setup.joint_noise})

    def forward(self, values: Values, state: None) -> tuple[HeadPrediction, None]:
        leading = values[self.inputs[0]].shape[1:3]
        seen = {name: values[name] for name in self.inputs}
        seen |= {name: embed(values[name]) for name, embed in self.embeddings.items()}
        answers = [self._answer(member, seen) for member in range(len(self.log_std))]
        mean, std = (torch.stack(parts).unflatten(1, leading) for parts in zip(*answers, strict=True))
        first = self.head.first_numeric
        outputs = pad(mean[..., :first], (0, self.head.outputs - first))
        return self.head(outputs, mean[..., first:], std), None

    def weights_of_mean(self) -> dict[Tensor, Tensor]:
        return {weight: mask for weight, mask in super().weights_of_mean().items() if weight is not self.log_std}

    def describe(self) -> list[str]:
        return [str(self.setup.node.custom), "no memory"]

    def _seeded_copy(self, generator: Generator) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
            module = self._build(self.spec)
        if not isinstance(module, nn.Module):
            raise ReviveError(f"{self._build.where} must be a torch.nn.Module, but gave {type(module).__name__}.")
        if not (self.frozen or any(parameter.requires_grad for parameter in module.parameters())):
            raise ReviveError(
                f"{self._build.where} has no weights to train. Create its layers in `__init__`, or give "
                f"{self.name!r} the setting `freeze: true`."
            )
        return module.float().eval()

    def _answer(self, member: int, seen: Values) -> tuple[Tensor, Tensor]:
        """One member's mean, [N, width], and standard deviation, [N, numeric]."""
        stacked = [*self.user_parameters, *self.user_buffers.buffers()]
        tensors = {name: tensor[member] for name, tensor in zip(self._names, stacked, strict=True)}
        data = {name: value[member].flatten(0, 1).clone() for name, value in seen.items()}
        rows = data[self.inputs[0]].shape[0]
        keep_off_tape()
        try:
            answer = functional_call(self._template[0], tensors, (data,))
        except (Exception, SystemExit) as error:
            raise user_error(error, f"{self._build.where} failed", self._build.path) from error
        if not (isinstance(answer, tuple) and len(answer) == 2):
            answer = answer, self.log_std[member].exp().expand(rows, -1)
        mean = self._checked("prediction", answer[0], (rows, self.spec.width))
        return mean, self._checked("standard deviation", answer[1], (rows, self.head.numeric)).clamp(min=0)

    def _checked(self, what: str, result: Any, shape: tuple[int, int]) -> Tensor:
        if isinstance(result, Tensor) and result.shape == shape:
            return result.float()
        found = f"the shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        raise ReviveError(f"{self._build.where} must give its {what} as a tensor of {list(shape)}, but gave {found}.")
