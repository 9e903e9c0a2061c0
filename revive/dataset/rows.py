"""Windows of rows, as the learner sees them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from revive.dataset.scaling import Scale

Values = dict[str, Tensor]


@dataclass(frozen=True)
class Rows:
    """Normalised values, [M, T, B, W]: members, steps, windows, columns."""

    values: Values
    """Zero where not known."""
    known: Values
    """True for each cell that was logged."""
    valid: Tensor
    """[M, T, B]. False outside the trajectory."""
    past: int = 0
    """The first rows are history. The window starts at this one."""

    @classmethod
    def from_gaps(cls, values: Values, valid: Tensor, past: int = 0) -> "Rows":
        """From values that are NaN where they are missing."""
        known = {name: ~value.isnan() for name, value in values.items()}
        return cls({name: value.nan_to_num(0.0) for name, value in values.items()}, known, valid, past)

    @property
    def steps(self) -> int:
        return self.valid.shape[1] - self.past

    @property
    def batch(self) -> int:
        return self.valid.shape[2]

    @property
    def history(self) -> "Rows":
        return self.map(lambda tensor: tensor[:, : self.past])

    @property
    def window(self) -> "Rows":
        return replace(self.map(lambda tensor: tensor[:, self.past :]), past=0) if self.past else self

    def map(self, change: Callable[[Tensor], Tensor]) -> "Rows":
        values = {name: change(value) for name, value in self.values.items()}
        known = {name: change(mask) for name, mask in self.known.items()}
        return Rows(values, known, change(self.valid), self.past)

    def complete(self, names: Iterable[str]) -> Tensor:
        """[M, T, B]. True where every cell of these variables is known."""
        complete = self.valid
        for name in names:
            complete = complete & self.known[name].all(-1)
        return complete

    def usable(self, name: str, inputs: Iterable[str]) -> Tensor:
        """[M, T, B, W]. The known cells of a variable, in the rows where all these inputs are known."""
        return self.known[name] & self.complete(inputs)[..., None]

    def errors(self, simulated: Values, names: Sequence[str], scaling: Mapping[str, Scale]) -> tuple[Tensor, Tensor]:
        """Simulated less logged values of these variables side by side, and where they are known."""
        error = torch.cat([scaling[name].difference(simulated[name], self.values[name]) for name in names], -1)
        return error, torch.cat([self.known[name] for name in names], -1)

    def held(self, name: str) -> Tensor:
        """A variable's values, each gap filled with the last known value of its window."""
        known = self.known[name]
        step = torch.arange(known.shape[1], device=known.device).view(1, -1, 1, 1)
        return self.values[name].gather(1, (step * known).cummax(1).values)

    def continued(self, values: Values, valid: Tensor) -> "Rows":
        """This history, followed by simulated values in place of the logged window."""
        history = self.history
        joined, known = {}, {}
        for name in self.values:
            joined[name] = torch.cat([history.values[name], values[name]], 1)
            known[name] = torch.cat([history.known[name], valid[..., None].expand_as(values[name])], 1)
        return Rows(joined, known, torch.cat([history.valid, valid], 1), self.past)
