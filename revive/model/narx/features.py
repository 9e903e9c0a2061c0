"""What a node reads: its standardised inputs, now and in earlier rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from revive.dataset import Rows, Values, logged_range, logged_span, standardiser
from revive.model.backbones import Inputs
from revive.model.narx.angles import LARGEST_TURN, Direction, Turns
from revive.model.nodes.base import NodeSetup
from revive.model.stored_keys import stores


class Lagged(NamedTuple):
    frames: Tensor
    """[M, T, B, lags * frame], newest first, and zero beyond `depth`. `Features.joined` makes features of them."""
    depth: Tensor
    """[M, T, B, 1]. How many earlier rows are known without a gap."""
    full: bool = False
    """True if all lags are certainly known, which allows a faster path without reading `depth`."""


@stores("mean", "inverse_std", "turns", "direction")
class Features(nn.Module):
    """The node's inputs now, then one frame for each lag.

    A frame is an earlier row of the inputs. It ends with the node's own output, unless that is hidden or is a state.
    Columns that wrap are read as `Scale.smooth` gives them, and the `turns` of those follow at the end of each frame.
    """

    def __init__(self, members: int, setup: NodeSetup, lags: int) -> None:
        super().__init__()
        task, name, scaling = setup.task, setup.name, setup.scaling
        self.inputs, self.lags = task.signals(name), lags
        self.state = task.base(name) if task.base(name) in self.inputs else None
        """The input from which a transition predicts a change."""
        autoregressive = lags and name in setup.observed and not task.is_plant(name)
        self.framed = (*self.inputs, name) if autoregressive else self.inputs
        self._name, self._scaling = name, scaling
        self._scales = [scaling[name].smoothed for name in self.framed]
        self.now = sum(scaling[name].smoothed.width for name in self.inputs)
        self._standardised = sum(scale.width for scale in self._scales)
        turning = [name for name in self.framed if lags and scaling[name].wrapping]
        self.turns = Turns(members, setup, turning, lags) if turning else None
        self.frame = self._standardised + (self.turns.width if self.turns else 0)
        self.width = self.now + lags * self.frame
        self.mean = nn.Buffer(torch.zeros(members, 1, 1, self._standardised))
        self.inverse_std = nn.Buffer(torch.ones(members, 1, 1, self._standardised))
        angles = 0 if self.state else scaling[name].wrapping
        self.direction = Direction(members, self.now, angles) if angles else None
        self.has_baseline = bool(self.state or angles)

    def fit(self, rows: Rows) -> None:
        """Standardise by these rows. Hidden variables stay as they are."""
        start = 0
        for name, scale in zip(self.framed, self._scales, strict=True):
            if name in rows.values:
                values, known = self._smooth(name, rows.values), self._scaling[name].smooth_known(rows.known[name])
                mean, inverse_std = standardiser(values, known, logged_span(scale))
                self.mean[..., start : start + scale.width] = mean
                self.inverse_std[..., start : start + scale.width] = inverse_std
            start += scale.width
        if self.turns:
            self.turns.fit(rows)
        if self.direction and self._name in rows.values:
            angles = rows.values[self._name][..., -self._scaling[self._name].wrapping :]
            usable = rows.usable(self._name, rows.values.keys() & self.inputs)[..., -angles.shape[-1] :]
            blank = {name: angles.new_zeros(*rows.valid.shape, self._scaling[name].width) for name in self.inputs}
            self.direction.fit(self.current(blank | rows.values), angles, usable)

    def baseline(self, values: Values, columns: int) -> Tensor | float:
        """What the node's last `columns` are predicted as a change from."""
        if self.direction:
            angles = self.direction(self.current(values))
            return pad(angles, (columns - angles.shape[-1], 0))
        if self.state is None:
            return 0.0
        state = values[self.state]
        return state if columns == state.shape[-1] else state[..., state.shape[-1] - columns :]

    def change(self, rows: Rows, columns: int) -> Tensor:
        """What a regression predicts, in float64: the node's last `columns` in the window, less their baseline."""
        scale, window, name = self._scaling[self._name], rows.window, self._name
        logged = window.values[name][..., -columns:].double()
        change = scale.difference(logged, self.baseline(window.values, columns))
        if not (self.direction and rows.past and name in self.framed):
            return change
        # An angle that follows its own past may pass opposite the baseline. It is then measured by way of that past.
        before = slice(rows.past - 1, -1)
        previous = rows.values[name][:, before, :, -columns:].double()
        step = scale.difference(logged, previous)
        by_previous = scale.difference(previous, logged - change) + step
        return torch.where(rows.known[name][:, before, :, -columns:] & (step.abs() < change.abs()), by_previous, change)

    def state_places(self) -> list[int]:
        """The features that hold the state, at any lag."""
        if not self.state:
            return []
        turns = [self._standardised + place for place in self.turns.places(self.state)] if self.turns else []
        return [*self._with_lags(range(*self.span(self.state))), *(self._with_lags(turns) if turns else ())]

    def span(self, name: str) -> tuple[int, int]:
        """Where a variable starts and stops within a frame."""
        place = self.framed.index(name)
        start = sum(scale.width for scale in self._scales[:place])
        return start, start + self._scales[place].width

    def ends(self) -> Tensor:
        """[M, 2, 1, width]. Each feature's lowest and highest value in the training logs."""
        ends = torch.cat([torch.stack(logged_range(scale)) for scale in self._scales], -1).to(self.inverse_std.device)
        frame = (ends[:, None] - self.mean) * self.inverse_std
        if self.turns:
            turns = torch.tensor([-LARGEST_TURN, LARGEST_TURN]).to(frame.device)[:, None, None]
            frame = torch.cat([frame, turns.expand(len(frame), -1, -1, self.turns.width)], -1)
        return torch.cat([frame[..., : self.now], *[frame] * self.lags], -1)

    def frames(self, values: Values) -> Tensor:
        """Rows as they are remembered. In place of its turns a frame holds the angles themselves."""
        frames = (torch.cat([self._smooth(name, values) for name in self.framed], -1) - self.mean) * self.inverse_std
        return torch.cat([frames, self.turns.angles(values)], -1) if self.turns else frames

    def current(self, values: Values) -> Tensor:
        if self.frame == self.now:
            return self.frames(values)
        joined = torch.cat([self._smooth(name, values) for name in self.inputs], -1)
        return (joined - self.mean[..., : self.now]) * self.inverse_std[..., : self.now]

    def joined(self, values: Values, lagged: Lagged | None) -> Tensor:
        """All features, [M, T, B, width]."""
        current = self.current(values)
        if lagged is None:
            return current
        if not self.turns:
            return torch.cat([current, lagged.frames], -1)
        frames = lagged.frames.unflatten(-1, (self.lags, self.frame))
        # The node's own angle is not known yet, so its baseline stands in.
        present = values | {self._name: self.direction(current)} if self.direction else values
        turns = self.turns(present, frames[..., self._standardised :], lagged.depth)
        return torch.cat([current, torch.cat([frames[..., : self._standardised], turns], -1).flatten(-2)], -1)

    def lagged(self, rows: Rows, first: int, last: int) -> Lagged:
        """The earlier rows of each row from `first` up to `last`, which may be one beyond the end of `rows`."""
        frames, known, lacking = self.frames(rows.values), rows.complete(self.framed), max(0, self.lags - first)
        if lacking:
            frames, known = pad(frames, (0, 0, 0, 0, lacking, 0)), pad(known, (0, 0, lacking, 0))
        ages = [slice(first + lacking - age, last + lacking - age) for age in range(1, self.lags + 1)]
        unbroken = torch.stack([known[:, age] for age in ages], -1).cummin(-1).values
        earlier = torch.stack([frames[:, age] for age in ages], -2) * unbroken[..., None]
        return Lagged(earlier.flatten(-2), unbroken.sum(-1, keepdim=True))

    def shifted(self, lagged: Lagged, values: Values, full: bool) -> Lagged:
        """The earlier rows of the following step."""
        frames = torch.cat([self.frames(values), lagged.frames[..., : -self.frame]], -1)
        return Lagged(frames, lagged.depth if lagged.full else (lagged.depth + 1).clamp(max=self.lags), full)

    def tokens(self, extra: int) -> Inputs:
        """The features of each variable and of each column, earlier rows included, and `extra` more as one token."""
        frame = Inputs.of(self._scales, self.frame - self._standardised)
        by_node, by_column = ([self._with_lags(each) for each in part] for part in (frame.by_node, frame.by_column))
        rest = [tuple(range(self.width, self.width + extra))] if extra else []
        return Inputs(self.width + extra, (*by_node, *rest), (*by_column, *rest))

    def _smooth(self, name: str, values: Values) -> Tensor:
        return self._scaling[name].smooth(values[name])

    def _with_lags(self, places: Sequence[int]) -> tuple[int, ...]:
        offsets = ([0] if places[0] < self.now else []) + [self.now + age * self.frame for age in range(self.lags)]
        return tuple(offset + place for offset in offsets for place in places)
