"""What a fusion would save and cost: bytes moved, bytes held, and parallelism. `Choices` weighs the figures."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Operation, SSAValue

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import count
from toroid.dialects.core.types import layout_of
from toroid.passes.analysis.nests import loads_by_tensor, unit_axes, work
from toroid.passes.choices import FusionCandidate
from toroid.passes.loop.fusion_legality import Match


def bytes_of(tensor: SSAValue, entry: Entry) -> int:
    return entry.estimate(layout_of(tensor).count) * layout_of(tensor).dtype.size


def bytes_read(nest: loop.NestOp, entry: Entry) -> dict[SSAValue, int]:
    """From each input, if no element is fetched twice."""

    def touched(load: loop.LoadOp) -> int:
        names, around = frozenset[str]().union(*(i.names for i in load.index.data)), loop.axes_around(load)
        indirect = not names <= {*entry.sizes, *(axis.name for axis in around)}
        return entry.estimate(count(axis for axis in around if indirect or axis.name in names))

    return {
        tensor: min(bytes_of(tensor, entry), sum(map(touched, loads)) * layout_of(tensor).dtype.size)
        for tensor, loads in loads_by_tensor(nest).items()
    }


def bytes_moved(nest: loop.NestOp, entry: Entry) -> int:
    """The least that a nest must read and write."""
    return sum(bytes_read(nest, entry).values()) + sum(bytes_of(result, entry) for result in nest.results)


def is_read_only_by(tensor: SSAValue, nest: Operation) -> bool:
    return all(nest.is_ancestor(use.operation) for use in tensor.uses)


def fusion_candidate(
    first: loop.NestOp, second: loop.NestOp, found: Match, held: Iterable[SSAValue], entry: Entry, *, on_gpu: bool
) -> FusionCandidate:
    """`held` are the tensors that would live longer, because one nest moves to meet the other."""
    theirs, ours = bytes_read(first, entry), bytes_read(second, entry)
    passed = [result for result in first.results if result in ours]
    vanishing = sum(bytes_of(result, entry) for result in passed if is_read_only_by(result, second))
    reread = sum(ours[x] for x in passed) + sum(min(ours[x], theirs[x]) for x in ours.keys() & theirs.keys())
    sides = ((first, found.first), (second, found.second))
    demoted = [(nest, shared) for nest, shared in sides if len(shared) < len(nest.axes.data)]
    buried = (op for nest, _ in demoted for op in nest.block.walk() if isinstance(op, loop.Loop))
    iterations, reorders = entry.estimate(count(found.axes)), found.reorders(first, second)

    def shares_unit_axis(nest: loop.NestOp, shared: Iterable[str]) -> bool:
        weights = unit_axes(nest, nest.axes.data, entry)
        return 2 * sum(weight for axis, weight in weights.items() if axis.name in shared) > sum(weights.values())

    return FusionCandidate(
        vertical=bool(passed),
        ops=sum(1 for nest, _ in sides for _ in nest.walk()),
        bytes_saved=reread + vanishing,
        bytes_held=max(sum(bytes_of(x, entry) for x in held if x not in passed) - vanishing, 0),
        bytes_per_iteration=reread // iterations,
        iterations=iterations,
        demotes_axes=bool(demoted),
        reorders_axes=reorders,
        crosses_rows=reorders and any(shares_unit_axis(*side) for side in demoted),
        buried_length=max((entry.estimate(count(op.axes.data)) for op in buried), default=0),
        work=entry.estimate(work(first) + work(second)),
        on_gpu=on_gpu,
        demoted_work=sum(entry.estimate(work(nest)) for nest, _ in demoted),
    )
