"""What is known of the names at each op of a kernel."""

from __future__ import annotations

from xdsl.ir import Block, Operation

from toroid.dialects.index import Ranges
from toroid.dialects.kernel.func import ForOp, FuncOp, IfOp
from toroid.dialects.kernel.lanes import LANES, Lanewise, padded
from toroid.dialects.kernel.tiles import BindIndexOp


def ranges_in(function: FuncOp) -> dict[Operation, Ranges]:
    """For each op, the ranges of the grid, of the counters and indices in scope, and of its own lanes."""
    found: dict[Operation, Ranges] = {}

    def visit(block: Block, ranges: Ranges) -> None:
        by_shape: dict[tuple[int, ...], Ranges] = {}
        for op in block.ops:
            found[op] = ranges
            if isinstance(op, Lanewise):
                if op.shape not in by_shape:
                    inside = ranges
                    for lane, width in zip(reversed(LANES), padded(op.shape, len(LANES)), strict=True):
                        inside = inside.between(lane, 0, width - 1)
                    by_shape[op.shape] = inside
                found[op] = by_shape[op.shape]
            if isinstance(op, ForOp):
                visit(op.block, ranges.between(op.counter.data, op.start.data, op.stop.data - 1))
            elif isinstance(op, IfOp):
                visit(op.then.block, ranges.assuming(op.conditions.data))
                visit(op.otherwise.block, ranges)
            elif isinstance(op, BindIndexOp):
                ranges, by_shape = ranges.inside(op.axis.data), {}

    visit(function.block, Ranges().inside(function.grid.data))
    return found
