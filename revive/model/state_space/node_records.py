"""From the table of logs to the records of one node."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from revive.dataset import Split, Table
from revive.model.nodes.base import NodeSetup
from revive.model.nodes.filtered import driving_inputs
from revive.model.state_space.records import Records

_MOST_ROWS, _PIECES = 400_000, 50  # longer logs are read in this many evenly spaced pieces
_LONGEST_HOLD = 10  # rows for which a missing input is taken to have kept its value
_FLAT = 1e-6


class NodeRecords(NamedTuple):
    records: Records
    rows: np.ndarray
    """The table's row behind each of the records'."""
    input_mean: np.ndarray
    input_inverse_std: np.ndarray
    output_mean: np.ndarray
    output_std: np.ndarray

    def of_members(self, training: Split, delays: tuple[int, ...]) -> list[Records]:
        weights = None if training.weights is None else training.weights[self.rows]
        records = replace(self.records.after_dead_times(delays), weights=weights)
        return [records.only(allowed[self.rows]) for allowed in training.allowed]


def read_records(
    setup: NodeSetup, table: Table, limits: np.ndarray, standard: Sequence[np.ndarray] | None = None
) -> NodeRecords:
    """`limits`, [2, outputs], are normalised. `standard` is the inputs' mean and inverse std, if they are settled."""
    total = table.logs.rows
    firsts = np.linspace(0, total - _MOST_ROWS // _PIECES, _PIECES).astype(int)
    rows = np.arange(total) if total <= _MOST_ROWS else (firsts[:, None] + np.arange(_MOST_ROWS // _PIECES)).ravel()
    ends = 1 + np.flatnonzero(np.append(np.diff(rows) > 1, True) | np.isin(rows + 1, table.logs.ends))
    index = table.tensor(rows).view(1, 1, -1)
    logged = table.gather(index, index >= 0)

    def cells(name: str) -> np.ndarray:
        values = torch.where(logged.known[name], logged.values[name], torch.nan)
        return setup.scaling[name].smooth(values)[0, 0].double().cpu().numpy()

    outputs = cells(setup.name)
    inputs = np.hstack([outputs[:, :0], *map(cells, driving_inputs(setup))])
    (input_mean, input_std), (output_mean, output_std) = _moments(inputs), _moments(outputs)
    inverse_std, output_std = (input_std > _FLAT) / input_std.clip(_FLAT), output_std.clip(1e3 * _FLAT)
    input_mean, inverse_std = standard or (input_mean, inverse_std)
    places = np.arange(len(rows))[:, None]
    last_known = np.maximum.accumulate(np.where(np.isnan(inputs), 0, places))
    held = np.nan_to_num((np.take_along_axis(inputs, last_known, 0) - input_mean) * inverse_std)
    outputs[(places - last_known > _LONGEST_HOLD).any(1)] = np.nan
    records = Records(held, (outputs - output_mean) / output_std, ends, (limits - output_mean) / output_std)
    return NodeRecords(records, rows, input_mean, inverse_std, output_mean, output_std)


def _moments(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    masked = np.ma.masked_invalid(cells)
    return masked.mean(0).filled(0.0), masked.std(0).filled(0.0)
