"""One node's standardised inputs and outputs as plain arrays, and the windows on which a system is fitted."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import svdvals


class Windows(NamedTuple):
    """Each is [T, B, columns]."""

    inputs: np.ndarray
    outputs: np.ndarray
    """Zero where not known."""
    known: np.ndarray
    limits: np.ndarray
    """[2, outputs]. A sensor reads no lower and no higher than these."""
    weights: np.ndarray | float = 1.0
    """[T, B, 1]. How much each row counts."""

    @property
    def counts(self) -> np.ndarray:
        """[outputs]. The known cells, by their weights."""
        return (self.known * self.weights).sum((0, 1)).clip(1)

    def scaled(self, errors: np.ndarray) -> np.ndarray:
        """So that their squares count by the weights."""
        return errors * np.sqrt(self.weights)

    def beginning(self, steps: int) -> "Windows":
        return Windows(self.inputs[:steps], self.outputs[:steps], self.known[:steps], self.limits)


@dataclass(frozen=True)
class Records:
    """Row t holds the inputs of step t and the outputs that follow from them."""

    inputs: np.ndarray
    """[N, I], without gaps."""
    outputs: np.ndarray
    """[N, O], NaN where blank or held out."""
    ends: np.ndarray
    limits: np.ndarray
    weights: np.ndarray | None = None
    """[N]. How much each row counts, unless all count alike."""
    lead_in: int = 0
    """The first rows of each trajectory, which no window holds."""

    @property
    def begins(self) -> np.ndarray:
        """[N]. The first row of each row's trajectory."""
        lengths = np.diff(self.ends, prepend=0)
        return np.repeat(self.ends - lengths, lengths)

    @property
    def rank(self) -> int:
        """How many directions hold most of the outputs' variance. Fewer states than that could not span them."""
        shares = svdvals(np.nan_to_num(self.outputs[:: 1 + len(self.outputs) // 10_000])) ** 2
        return 1 + int((shares.cumsum() < 0.9 * shares.sum()).sum())

    def only(self, allowed: np.ndarray) -> Self:
        """With the outputs of all other rows blank. Their inputs stay, so that a simulation runs on through them."""
        return replace(self, outputs=np.where(allowed[:, None], self.outputs, np.nan))

    def delayed(self, delays: tuple[int, ...]) -> Self:
        """Before a trajectory's start, each input is taken to have had its first value."""
        rows = np.maximum(np.arange(len(self.inputs))[:, None] - np.array(delays, int), self.begins[:, None])
        return replace(self, inputs=np.take_along_axis(self.inputs, rows, 0))

    def after_dead_times(self, delays: tuple[int, ...]) -> Self:
        """Delayed, and without the first rows, which answer inputs from before the log. A state would learn those."""
        lead_in = max(delays, default=0)
        return replace(self.delayed(delays), lead_in=lead_in).only(np.arange(len(self.inputs)) >= self.begins + lead_in)

    def windows(self, steps: int, rows: int, shift: float = 0.5) -> Windows:
        """About `rows` rows, in evenly spaced pieces of up to `steps`. Another `shift`, 0 to 1, takes other pieces."""
        seen = np.append(0, np.isfinite(self.outputs).any(1).cumsum())
        begins = np.minimum(np.append(0, self.ends[:-1]) + self.lead_in, self.ends)
        cuts = [
            np.linspace(begin, end, -(-(end - begin) // steps) + 1).astype(int)
            for begin, end in zip(begins, self.ends, strict=True)
        ]
        pieces = np.concatenate([np.stack([each[:-1], each[1:]], 1) for each in cuts])
        pieces = pieces[seen[pieces[:, 1]] > seen[pieces[:, 0]]]
        longest = int(np.diff(pieces).max())
        count = min(len(pieces), max(1, round(rows / longest)))
        if self.weights is None:
            first, last = pieces[((np.arange(count) + shift) * len(pieces) / count).astype(int)].T
        else:
            (first, last), factors = _by_weight(pieces, self.weights, count, shift)
        places = first + np.arange(longest)[:, None]
        inside, places = places < last, np.minimum(places, last - 1)
        known = inside[..., None] & np.isfinite(self.outputs[places])
        weights = 1.0 if self.weights is None else (self.weights[places] * factors)[..., None]
        return Windows(self.inputs[places], np.where(known, self.outputs[places], 0.0), known, self.limits, weights)

    def interpolated(self, longest_gap: int) -> np.ndarray:
        """The outputs, with gaps inside a trajectory bridged by straight lines. Only starting guesses use these."""
        filled, rows, begins = self.outputs.copy(), np.arange(len(self.outputs)), self.begins
        for column in filled.T:
            known = np.flatnonzero(np.isfinite(column))
            if len(known) < 2:
                continue
            after = np.searchsorted(known, rows).clip(1, len(known) - 1)
            left, right = known[after - 1], known[after]
            bridged = (left < rows) & (rows < right) & (right - left <= longest_gap) & (begins[right] <= left)
            column[bridged] = np.interp(rows[bridged], known, column[known])
        return filled


def _by_weight(pieces: np.ndarray, weights: np.ndarray, count: int, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the heaviest pieces and of some others, and for how many pieces each stands."""
    heaviest_first = np.argsort(-weights[pieces[:, 1] - 1], kind="stable")
    certain, rest = np.split(heaviest_first, [(count + 1) // 2])
    others = rest[((np.arange(count // 2) + shift) * len(rest) / max(count // 2, 1)).astype(int)]
    factors = np.repeat([1.0, len(rest) / max(len(others), 1)], [len(certain), len(others)])
    return pieces[np.append(certain, others)].T, factors


def lagged(values: np.ndarray, rows: np.ndarray, ages: range) -> np.ndarray:
    """[rows, ages * W]"""
    return values[rows[:, None] - np.array(ages, int)].reshape(len(rows), len(ages) * values.shape[1])


def ridge(regressors: np.ndarray, targets: np.ndarray, penalty: float = 1e-11) -> np.ndarray:
    """Least squares, with `penalty` for each row."""
    gram = regressors.T @ regressors
    return np.linalg.solve(gram + penalty * max(len(regressors), 1) * np.eye(len(gram)), regressors.T @ targets)
