"""A compiler's plainest passes over recorded operations (Aho et al. 2006), none of which changes a result."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Sequence

from revive.tape.recording import Buffer, Operation, Place, mapped

_ALIGNMENT = 64  # torch's own, on which the order of a sum inside BLAS may depend


def without_unused(operations: Sequence[Operation], results: Collection[Buffer]) -> list[Operation]:
    """Dead code elimination. A draw stays, since it moves its generator."""
    needed, kept = set(results), []
    for operation in reversed(operations):
        if operation.draws or any(buffer.storage is not None or buffer in needed for buffer in operation.writes):
            needed.update(place.buffer for place in operation.reads)
            kept.append(operation)
    return kept[::-1]


def without_repeats(operations: Sequence[Operation], results: Collection[Buffer]) -> list[Operation]:
    """Common subexpression elimination, such as of what a rollout derives from its weights at every step."""
    own = {place.buffer for operation in operations for place in operation.changes}.union(results)
    versions: Counter[Buffer] = Counter()
    same: dict[Buffer, Buffer] = {}
    seen: dict[object, Operation] = {}
    kept = []

    def moved(place: Place) -> Place:
        return place._replace(buffer=same[place.buffer]) if place.buffer in same else place

    for operation in operations:
        if any(place.buffer in same for place in operation.reads):
            args, kwargs, reads = mapped(moved, Place, (operation.args, operation.kwargs, operation.reads))
            operation = operation._replace(args=args, kwargs=kwargs, reads=reads)
        versions.update(place.buffer for place in operation.changes)
        if not operation.draws and own.isdisjoint(operation.writes):
            # 1 equals 1.0 and True, so the results' types are a part of the key.
            layout = tuple(place and place[1:] for place in operation.results)
            key = *operation[:3], layout, tuple(versions[place.buffer] for place in operation.reads)
            if (first := seen.setdefault(key, operation)) is not operation:
                same.update(zip(operation.writes, first.writes, strict=True))
                continue
        kept.append(operation)
    return kept


def constant_and_varying(
    operations: Sequence[Operation], inputs: Collection[Buffer] | None
) -> tuple[list[Operation], list[Operation], set[Buffer]]:
    """Constant folding, with the buffers that vary.

    Between calls only the `inputs` change or, if that is None, all that outlives the step.
    """
    varying = {place.buffer for operation in operations for place in operation.changes}
    outside = (place.buffer for each in operations for place in each.reads if place.buffer.storage is not None)
    varying.update(outside if inputs is None else inputs)
    constant, others = [], []
    for operation in operations:
        if operation.draws or not varying.isdisjoint([*operation.writes, *(each.buffer for each in operation.reads)]):
            varying.update(operation.writes)
            others.append(operation)
        else:
            constant.append(operation)
    return constant, others, varying


def blocks_of(operations: Sequence[Operation], kept: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Each temporary buffer's first byte in one arena, and the size of that. A linear scan reuses freed blocks."""
    last = {place.buffer: at for at, each in enumerate(operations) for place in (*each.reads, *each.results) if place}
    starts: dict[Buffer, int] = {}
    sizes: dict[Buffer, int] = {}
    free: list[tuple[int, int, int]] = []  # by size, and then the latest first, as that is still in the cache
    end = 0
    for at, operation in enumerate(operations):
        for buffer in (place.buffer for place in operation.results if place):
            size = -(-buffer.size // _ALIGNMENT) * _ALIGNMENT
            found = bisect_left(free, (size,))
            if found < len(free) and free[found][0] <= 2 * size and buffer not in kept:
                sizes[buffer], _, starts[buffer] = free.pop(found)
            else:
                sizes[buffer], starts[buffer], end = size, end, end + size
        for buffer in dict.fromkeys(place.buffer for place in (*operation.reads, *operation.results) if place):
            if last[buffer] == at and buffer in sizes and buffer not in kept:
                insort(free, (sizes[buffer], -at, starts[buffer]))
    return starts, end
