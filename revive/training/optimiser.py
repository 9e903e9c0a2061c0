"""AdamW (Loshchilov and Hutter 2019) for stacked members, each with its own clipping, skips and step count."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from revive.dataset import constant
from revive.model import Linear, stores

EPSILON = 1e-8


class _ParameterGroup(NamedTuple):
    """Flat views of one member's parameters that have the same weight decay, and of their state."""

    member: int
    weight_decay: float
    weights: list[Tensor]
    gradients: list[Tensor]
    first_moments: list[Tensor]
    second_moments: list[Tensor]
    steps: list[Tensor]


@stores("lr", "steps", "skipped", "failing", "first_moment", "second_moment")
class Optimiser(nn.Module):
    """Trains the modules' parameters in place, without owning them and without touching their `.grad`.

    Create it once the modules are on their device. `lr` may be changed in place, which a CUDA graph obeys too.
    `average` receives the gradients, [M, P], and replaces them in place by their mean over workers.
    """

    def __init__(
        self,
        modules: Iterable[nn.Module],
        lr: float,
        clip: float,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        average: Callable[[Tensor], None] | None = None,
    ) -> None:
        super().__init__()
        self.clip, self.betas, self.average = clip, betas, average
        together = nn.ModuleList(modules)
        self._trained = [parameter for parameter in together.parameters() if parameter.requires_grad]
        decayed = {module.weight for module in together.modules() if isinstance(module, Linear)}
        self._decays = [weight_decay if parameter in decayed else 0.0 for parameter in self._trained]
        if len({parameter.shape[:1] for parameter in self._trained}) != 1:
            raise ValueError("An optimiser needs trainable parameters that all have the same leading member axis.")

        like = self._trained[0].detach()
        members = len(like)
        size = sum(parameter.numel() for parameter in self._trained) // members
        self.lr = nn.Buffer(like.new_full((), lr, dtype=torch.float32))
        self.steps = nn.Buffer(like.new_zeros(members, dtype=torch.float32))  # the fused kernel reads floats
        self.skipped = nn.Buffer(like.new_zeros(members, dtype=torch.int64))
        self.failing = nn.Buffer(torch.zeros_like(self.skipped))  # steps skipped in a row
        self.first_moment = nn.Buffer(like.new_zeros(members, size))
        self.second_moment = nn.Buffer(like.new_zeros(members, size))
        self.gradient = constant(like.new_zeros(members, size))
        self._free: Tensor | None = None
        self._groups = self._group_parameters()

    def hold(self, masks: Mapping[Tensor, Tensor]) -> None:
        """Drops the gradient of the parameters' entries that these masks mark. Without weight decay they then stay."""
        held = [masks.get(each, torch.zeros_like(each, dtype=torch.bool))[0].flatten() for each in self._trained]
        self._free = ~torch.cat(held)

    def step(self, loss: Tensor, active: Tensor | None = None) -> Tensor:
        """Takes a step on each member's loss, [M], and returns their gradient norms before clipping.

        A member does not move if `active`, [M], marks it false, or if its loss or gradient is not finite. In the second
        case its norm is not finite either, and `skipped` counts the step.
        """
        gradients = torch.autograd.grad(loss.sum(), self._trained, allow_unused=True, materialize_grads=True)
        with torch.no_grad():
            self._gather(gradients, loss)
            norm = torch.linalg.vector_norm(self.gradient, dim=1)
            finite = norm < torch.inf
            failed = ~finite if active is None else active & ~finite
            self.skipped.add_(failed)
            self.failing.add_(1).mul_(failed)
            self._update(finite if active is None else active & finite, (norm / self.clip).clamp_(min=1))
        return norm

    def _gather(self, gradients: Iterable[Tensor], loss: Tensor) -> None:
        flat = self.gradient
        members = len(flat)
        torch.cat([gradient.reshape(members, -1) for gradient in gradients], 1, out=flat)
        flat[:, 0].add_(loss - loss)  # a loss that is not finite spoils its gradient, so that every worker skips
        if self._free is not None:
            flat.mul_(self._free)
        if self.average is not None:
            self.average(flat)

    def _update(self, moving: Tensor, divisor: Tensor) -> None:
        self.steps.add_(moving)
        held, divisors, lr = (~moving).float().unbind(), divisor.float().unbind(), self.lr
        for group in self._groups:
            # The kernel of `torch.optim.AdamW(fused=True)`. Its hooks for loss scaling do the clipping and skipping.
            torch._fused_adamw_(
                group.weights,
                group.gradients,
                group.first_moments,
                group.second_moments,
                [],
                group.steps,
                lr=lr,
                beta1=self.betas[0],
                beta2=self.betas[1],
                weight_decay=group.weight_decay,
                eps=EPSILON,
                amsgrad=False,
                maximize=False,
                grad_scale=divisors[group.member],
                found_inf=held[group.member],
            )

    def _group_parameters(self) -> list[_ParameterGroup]:
        members = len(self.steps)
        weights = [parameter.detach().view(members, parameter.numel() // members) for parameter in self._trained]
        sizes = [weight.shape[1] for weight in weights]
        state = [flat.split(sizes, 1) for flat in (self.gradient, self.first_moment, self.second_moment)]
        groups = []
        for decay in sorted(set(self._decays)):
            chosen = [index for index, size in enumerate(sizes) if size and self._decays[index] == decay]
            for member in range(members if chosen else 0):
                weight, gradient, first, second = ([each[i][member] for i in chosen] for each in (weights, *state))
                steps = [self.steps[member]] * len(chosen)
                groups.append(_ParameterGroup(member, decay, weight, gradient, first, second, steps))
        return groups

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A deep copy's parameters have new memory, which the copied views would miss."""
        super().__setstate__(state)
        self._groups = self._group_parameters()
