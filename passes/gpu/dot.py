"""A tile of a product, as a loop of `kernel.dot`."""

from __future__ import annotations

from dataclasses import replace

from xdsl.ir import Block, SSAValue

from toroid.dialects import elem, kernel, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import Expr
from toroid.dialects.kernel import LANES
from toroid.passes.builder import Values
from toroid.passes.tiling.builder import Scope
from toroid.passes.tiling.sweep import Sweep
from toroid.passes.tiling.tiler import Tiler


def along(scope: Scope, axis: Axis, start: Expr, size: int, lane: int) -> Scope:
    """With so many points of an axis across a lane."""
    scope = scope.with_lane(lane, size).at(axis.name, start + LANES[lane])
    return scope.masked([axis.extent - 1 - start - LANES[lane]] if axis.extent % size != 0 else [])


def tile_of_product(op: loop.ContractOp, tiler: Tiler, scope: Scope, depth: int) -> SSAValue:
    """The scope has the rows along `lane1`, and the columns along `lane0`."""
    builder, (k,) = tiler.builder, op.axes.data

    def factor(block: Block, value: SSAValue, outer: Scope, lane: int) -> SSAValue:
        outer = replace(outer, masks=tuple(mask for mask in outer.masks if LANES[lane] not in mask.names))
        inside = along(outer, k, outer.axes["$slice"] * depth, depth, lane)
        tiler.block(block, inside)
        past_the_end, zero = inside.masks[len(outer.masks) :], builder.constant(0, dtype_of(value))
        return builder.broadcast(builder.where(past_the_end, inside, tiler.values[value], zero), inside.tile)

    def multiply(inside: Scope, state: Values) -> Values:
        lhs, rhs = factors(op)
        operands = [factor(op.lhs.block, lhs, inside, 0), factor(op.rhs.block, rhs, inside, 1)]
        return builder.insert(kernel.DotOp.make([*operands, state[0]], [state[0].type])).results

    slices = Sweep(Axis("$slice", k.extent.ceildiv(depth)), peel=False)
    return slices.build(builder, scope, [builder.constant(0, DType.F32, scope.tile)], multiply)[0]


def factors(op: loop.ContractOp) -> list[SSAValue]:
    """The operands, from before they are widened if both are f16 or both bf16: tensor cores take those as they are."""
    wide = [yielded(region.block)[0] for region in op.regions]
    casts = [value.owner for value in wide]
    narrow = [each.operands[0] for each in casts if isinstance(each, elem.ApplyOp) and each.FUNCTION.name == "cast"]
    return narrow if [dtype_of(value) for value in narrow] in ([DType.F16] * 2, [DType.BF16] * 2) else wide
