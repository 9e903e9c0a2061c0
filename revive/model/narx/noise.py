"""Finds a node's saturation, point masses and least std, and the richest form of noise that it may be tried with."""

from torch import Tensor

from revive.dataset import Rows, Slot
from revive.model.head import NoiseStructure, declared_bounds
from revive.model.narx.point_masses import Cause, explain_point_mass
from revive.model.nodes.base import Design, NodeSetup

_LEAST_MASS = 0.01
_OVER_NEIGHBOURS = 5
_LEAST_ROWS = 2000  # with fewer, a mixture learns the sample and not the noise
_COARSEST = 0.01  # of the range: a setpoint with a few levels is not a coarse sensor

Limits = tuple[tuple[float | None, float | None], ...]
"""For each continuous column, its normalised limit below and above, as in `NoiseStructure`."""


def select_noise(setup: NodeSetup, rows: Rows, design: Design, may_saturate: bool) -> NoiseStructure:
    """`rows`, [M, 1, N], are those of the design. `may_saturate` is for a transition that reads its state."""
    settings, slots = setup.settings.model, _continuous_slots(setup)
    columns = [_known_cells(setup, rows, slot) for slot in slots]
    limits: Limits = ()
    if may_saturate:
        causes = [_causes(setup, rows, design, slot) for slot in slots]
        limits = _limits(setup, causes)
        # A state leaves its bound gradually, as a censored normal does. From a point mass it would jump.
        dropped = ("held", "limit") if limits else ("held",)
        masses = [tuple(at for at, cause in found.items() if cause not in dropped) for found in causes]
    else:
        masses = [_point_masses(slot, cells) for slot, cells in zip(slots, columns, strict=True)]
    if setup.node.options.loss_type != "nll":
        return NoiseStructure(limits=limits, rank=setup.joint_noise.rank)
    floors = tuple(_resolution(cells) / 12**0.5 for cells in columns)  # the std of the sensor's rounding
    return NoiseStructure(
        components=settings.mixture if slots and design.usable.sum() >= _LEAST_ROWS else 1,
        rank=setup.joint_noise.rank,
        point_masses=tuple(masses) if settings.point_masses and any(masses) else (),
        floors=floors if any(floors) else (),
        limits=limits,
        calibrates_from_mean=True,
    )


def describe_limits(setup: NodeSetup, limits: Limits) -> list[str]:
    """A sentence for the user on each limit that the task file does not declare."""
    sentences = []
    for slot, (low, high) in zip(_continuous_slots(setup), limits, strict=False):
        for limit, declared, key, beyond, value in (
            (low, slot.column.low, "min", "below", slot.logged_low),
            (high, slot.column.high, "max", "above", slot.logged_high),
        ):
            if limit is not None and not _is_at(slot, limit, declared):
                sentences.append(
                    f"Column {slot.column.name!r} stayed at {value:.7g} while its inputs were driving it further, so "
                    f"the simulator never takes it {beyond} that. If the limit is real, declare `{key}: {value:.7g}` "
                    "in the task file. If it is not, set model.saturation=false."
                )
    return sentences


def _resolution(cells: Tensor) -> float:
    values = cells.unique()
    if not 1 < len(values) < len(cells) / 4:
        return 0.0
    return min(float(values.diff().median()), _COARSEST * float(values[-1] - values[0]))


def _continuous_slots(setup: NodeSetup) -> list[Slot]:
    return [slot for slot in setup.scaling[setup.name].slots if slot.column.kind == "continuous"]


def _known_cells(setup: NodeSetup, rows: Rows, slot: Slot) -> Tensor:
    return rows.values[setup.name][..., slot.start][rows.known[setup.name][..., slot.start]]


def _causes(setup: NodeSetup, rows: Rows, design: Design, slot: Slot) -> dict[float, Cause]:
    """The point masses of one column of a state, each with its cause. A declared bound needs no proof."""
    cells, causes = _known_cells(setup, rows, slot), {}
    state = setup.task.base(setup.name)
    usable = design.usable & (rows.known[state] & rows.known[setup.name])[:, 0, :, slot.start]
    before, after = (rows.values[name][:, 0, :, slot.start][usable] for name in (state, setup.name))
    for at in _point_masses(slot, cells):
        regressors, outward = design.regressors[usable], _outward(slot, at)
        declared = _is_at(slot, at, slot.column.low) or _is_at(slot, at, slot.column.high)
        cause = explain_point_mass(regressors, before, after, at, outward, _resolution(cells))
        causes[at] = "limit" if declared and outward else cause
    return causes


def _limits(setup: NodeSetup, causes: list[dict[float, Cause]]) -> Limits:
    limits = []
    for slot, found in zip(_continuous_slots(setup), causes, strict=True):
        ends = {_outward(slot, at): at for at, cause in found.items() if cause == "limit"}
        limits.append((ends.get(-1), ends.get(1)))
    return tuple(limits) if setup.settings.model.saturation and any(pair != (None, None) for pair in limits) else ()


def _outward(slot: Slot, at: float) -> int:
    """1 at the top of the logged range, -1 at its bottom, and 0 inside it."""
    return 1 if _is_at(slot, at, slot.logged_high) else -1 if _is_at(slot, at, slot.logged_low) else 0


def _is_at(slot: Slot, normalised: float, raw: float | None) -> bool:
    return raw is not None and abs(slot.normalise(raw) - normalised) < 1e-6


def _point_masses(slot: Slot, cells: Tensor) -> tuple[float, ...]:
    """Of zero and the two ends of the logged range, those on which many rows sit exactly."""
    values, counts = cells.unique(return_counts=True)
    low, high = declared_bounds(slot)
    masses = set()
    for raw in (slot.logged_low, 0.0, slot.logged_high) if len(values) > 2 and not slot.column.wraps else ():
        candidate = slot.normalise(raw)
        nearest = (values - candidate).abs().argsort()[:7]
        # A coarse sensor repeats every value, so a mass must also stand out from its neighbours.
        least = max(_LEAST_MASS * len(cells), _OVER_NEIGHBOURS * float(counts[nearest[1:]].median()))
        if abs(values[nearest[0]] - candidate) < 1e-6 and counts[nearest[0]] >= least and low <= candidate <= high:
            masses.add(float(values[nearest[0]]))
    return tuple(sorted(masses))
