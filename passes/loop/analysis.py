"""Facts about loop nests that several passes need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xdsl.ir import Block, Operation

from toroid.dialects import elem, loop
from toroid.dialects.entry import Entry
from toroid.dialects.fields import Axis, count
from toroid.dialects.index import ONE, ZERO, Expr, Ranges, simplify
from toroid.dialects.types import layout_of


def nests(entry: Entry) -> list[loop.NestOp]:
    return [op for op in entry.block.ops if isinstance(op, loop.NestOp)]


def accesses(root: Operation) -> Iterator[loop.Access]:
    return (op for op in root.walk() if isinstance(op, loop.Access))


def has_inner_loops(root: Operation | Block) -> bool:
    return any(isinstance(op, loop.Loop) and op is not root for op in root.walk())


def ranges_of(nest: loop.NestOp) -> Ranges:
    """The range of every name that a nest binds. Each is bound once, so one table serves all its scopes."""
    axes: list[Axis] = []
    for op in nest.walk():
        axes += op.axes.data if isinstance(op, loop.Loop) else op.axis.data if isinstance(op, loop.BindIndexOp) else ()
    return Ranges().inside(axes)


def address(access: loop.Access, ranges: Ranges) -> Expr:
    """The offset of the accessed element in its tensor's memory."""
    return simplify(layout_of(access.tensor).offset(access.index.data), ranges)


def typical_step(offset: Expr, axis: str, entry: Entry) -> int:
    """How far an offset moves on the first step along an axis."""
    origin = defaultdict(int, entry.hints)
    return abs(int(offset.evaluate(origin | {axis: 1}) - offset.evaluate(origin)))


def op_cost(op: Operation) -> int:
    """Of one scalar execution, without the ops inside."""
    if isinstance(op, elem.ApplyOp):
        return op.FUNCTION.cost
    return int(not isinstance(op, elem.ConstantOp | loop.YieldOp | loop.LocalOp | loop.NestOp))


def work(op: Operation) -> Expr:
    """The cost of running an op and all that is inside it."""
    inside = sum((work(inner) for region in op.regions for inner in region.block.ops), ZERO)
    return inside * count(op.axes.data) if isinstance(op, loop.Loop) else inside + op_cost(op)


def digits(flat: Expr, axes: Sequence[Axis]) -> dict[str, Expr] | None:
    """The place value of each axis, if `flat` counts through all their points exactly once from zero."""
    strides = {axis: flat.stride(axis.name) for axis in axes}
    places: dict[str, Expr] = {}
    place, total = ONE, ZERO
    while strides:
        axis = next((axis for axis, stride in strides.items() if stride == place), None)
        if axis is None:
            return None
        del strides[axis]
        places[axis.name], total, place = place, total + place * axis.name, place * axis.extent
    return places if total == flat else None


def delinearised(flat: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """The row-major index of element number `flat`."""
    index = []
    for size in reversed(shape[1:]):
        index.append(flat % size)
        flat //= size
    return [flat, *reversed(index)] if shape else []
