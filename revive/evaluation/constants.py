"""The constants of the user's equations as a table, and what the logs leave open about them."""

import math
from collections.abc import Iterator

from revive.evaluation import wording
from revive.evaluation.tables import TextTable
from revive.model import Constant, Simulator
from revive.task import Quantity

_OPEN = 10  # an interval whose ends are this many times apart says little


def declared_and_found(simulator: Simulator) -> list[tuple[Quantity, Constant]]:
    nodes = simulator.task.nodes.values()
    declared = {each.name: each for node in nodes if node.physics for each in node.physics.parameters}
    return [(declared[each.name], each) for node in simulator.networks.values() for each in node.constants]


def constants_table(simulator: Simulator) -> TextTable:
    rows = []
    for declared, found in declared_and_found(simulator):
        value, low, high = (_shown(each, found) for each in (found.value, *found.interval))
        rows.append([found.name, declared.unit, value, "fixed" if declared.fixed else f"{low} to {high}"])
    note = "They are fitted to the equations alone. An interval allows for noise, but not for a wrong equation."
    return TextTable("Constants", note, ["parameter", "unit", "value", "95% interval"], rows, names=2)


def doubts(simulator: Simulator) -> Iterator[str]:
    fitted = [pair for pair in declared_and_found(simulator) if not pair[0].fixed]
    order = [found.name for _, found in fitted]
    groups = [sorted((found.name, *found.confounded_with), key=order.index) for _, found in fitted]
    for group in dict.fromkeys(tuple(group) for group in groups if len(group) > 1):
        yield (
            f"The logs cannot tell {wording.listed(group, len(group))} apart: a change in one is made up for by the "
            "rest. Measure one and set `fixed: true`, or join them into fewer parameters."
        )
    for declared, found in fitted:
        if found.value in (declared.low, declared.high):
            key = "min" if found.value == declared.low else "max"
            yield f"{found.name} sits on its `{key}`, {found.value:g}. Check that bound, and the term that it is in."
        elif _is_open(declared, found) and not found.confounded_with:
            yield f"The logs say little about {found.name}. At the values that were fitted, it hardly matters in them."


def _is_open(declared: Quantity, found: Constant) -> bool:
    low, high = found.interval
    whole_range = (low, high) == (declared.low, declared.high)
    return whole_range or math.isinf(high - low) or 0 < _OPEN * low < high or low < _OPEN * high < 0


def _shown(number: float, found: Constant) -> str:
    """With enough digits to tell the ends of the interval apart."""
    low, high = found.interval
    spans = abs(found.value) / (high - low) if low < high else 1e4
    digits = min(9, 3 + max(0, int(math.log10(max(spans, 1.0)))))
    text = f"{number:.{digits}g}"
    return f"{float(text):.9g}" if abs(number) < 1e6 else text.replace("inf", "∞")
