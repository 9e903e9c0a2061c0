"""The plans that the limits allow. A plan is [..., D, W]: its decisions, and all actions' normalised columns."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from revive.control.controller import ControllerSetup
from revive.control.policy.limits import Limiter, Previous, Range, sort_limits
from revive.control.units import spacing_of
from revive.dataset import Slot, Values, constant, wrap_last

Past = dict[str, Previous]
"""For each action, with tensors of [N, ...]."""
_SMOOTH_PROBE, _COARSE_PROBE = 0.05, 0.5  # of a column's range


class PlanSpace(nn.Module):
    def __init__(self, setup: ControllerSetup) -> None:
        super().__init__()
        assert setup.resolved.plan is not None
        self.scaling = {name: setup.scaling[name] for name in setup.actions}
        self.held, self.widths = setup.settings.action_steps, [scale.width for scale in self.scaling.values()]
        self.decisions = -(-setup.resolved.plan.horizon // self.held)
        self.steps = self.decisions * self.held
        ranges = sort_limits(setup.task, setup.scaling, setup.actions, setup.settings.limits)[0]
        self.limiters = {name: Limiter(scale, ranges[name]) for name, scale in self.scaling.items()}
        self.limiter_modules = nn.ModuleList(self.limiters.values())
        owners = [(name, slot, ranges[name][slot.position]) for name in ranges for slot in self.scaling[name].owners]
        places = [(name, slot.position) for name, slot, _ in owners]
        ends = [_ends(slot, span) for _, slot, span in owners]
        self.low, self.high = (constant(each, torch.float32) for each in zip(*ends, strict=True))
        self.free = constant([place not in setup.kept for place in places])
        self.numeric = constant([slot.column.kind != "category" for _, slot, _ in owners])
        self.stepped = constant([bool(spacing_of(slot)) or span.off is not None for _, slot, span in owners])
        self.together = constant([[place == other for other in places] for place in places])
        """[W, W]. True for two places of one column."""
        changes = [torch.inf if span.change is None else span.change / slot.half_range for _, slot, span in owners]
        self.change = constant(changes, torch.float32)
        share = _SMOOTH_PROBE if setup.resolved.plan.gradients else _COARSE_PROBE
        self.probe = constant([_probe(slot, span, share) for _, slot, span in owners], torch.float32)

    def split(self, plans: Tensor) -> Values:
        """Each action, with its angles in their declared range."""
        parts = zip(self.scaling.items(), plans.split(self.widths, -1), strict=True)
        return {name: scale.wrap(part) for (name, scale), part in parts}

    def joined(self, actions: Mapping[str, Tensor]) -> Tensor:
        """With each angle in the range of its limits, which may run past the column's `max`."""
        middles = zip(self.scaling.items(), ((self.low + self.high) / 2).split(self.widths), strict=True)
        return torch.cat([mid + wrap_last(actions[name] - mid, scale.wrapping) for (name, scale), mid in middles], -1)

    def by_step(self, plans: Tensor, members: int) -> Values:
        """From [N, C, D, W] to each action as a rollout takes it, [M, T, N * C, W]."""
        steps = plans.flatten(0, 1).transpose(0, 1).repeat_interleave(self.held, 0)
        return self.split(steps.expand(members, -1, -1, -1))

    def raw(self, name: str, cells: Tensor) -> Tensor:
        """In plant units. A blend of a category's values becomes the likeliest of them."""
        parts = []
        for slot in self.scaling[name].slots if self.limiters[name].units.has_categories else ():
            part = cells[..., slot.start : slot.stop]
            hot = torch.zeros_like(part).scatter_(-1, part.argmax(-1, keepdim=True), 1.0)
            parts.append(hot if slot.column.kind == "category" else part)
        return self.limiters[name].units.decode((torch.cat(parts, -1) if parts else cells).double())

    def allowed(self, plans: Tensor, past: Past, diffusing: bool = False) -> Tensor:
        """Plans, [N, C, D, W], as the limits would let them be carried out.

        If `diffusing`, what rounding takes from one decision is added to the next, so that half power becomes on for
        half of the time. That is sum-up rounding (Sager et al. 2012).
        """
        allowed, carries = {}, (self.stepped & self.numeric).split(self.widths)
        for (name, cells), stepped in zip(self.split(plans).items(), carries, strict=True):
            limiter, previous = self.limiters[name], past[name].at(slice(None), None)
            if not (limiter.needs_past or (diffusing and stepped.any())):
                raw = self.raw(name, cells)
                allowed[name] = limiter.units.encode(limiter(raw, raw, previous.known[..., None])).float()
                continue
            steps, owed = [], torch.zeros_like(cells[:, :, 0])
            if not diffusing:
                cells = self.raw(name, cells)
            for wanted in cells.unbind(2):
                action = limiter.allowed(self.raw(name, wanted + owed) if diffusing else wanted, previous)
                previous = limiter.after(previous.timers, action, steps=self.held)
                if diffusing:
                    owed = (owed + wanted - limiter.units.encode(action).float()) * stepped
                steps.append(action)
            allowed[name] = limiter.units.encode(torch.stack(steps, 2)).float()
        return self.joined(allowed)


def _ends(slot: Slot, span: Range) -> tuple[float, float]:
    low, high = span.ends
    return (0.0, 1.0) if slot.column.kind == "category" else (slot.normalise(low), slot.normalise(high))


def _probe(slot: Slot, span: Range, share: float) -> float:
    """How far a column is moved to see its effect: to a value that it can take, where it takes only some."""
    low, high = span.ends
    if spacing := spacing_of(slot):
        return max(1, round(share * (high - low) / spacing)) * spacing / slot.half_range
    if span.off is not None:
        share = 1.0 if span.low == span.high else _COARSE_PROBE
    return share * (high - low) / slot.half_range or 1.0
