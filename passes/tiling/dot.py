"""A tile of a contraction, as a loop of `kernel.dot`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from toroid.dialects import kernel, loop
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.types import TileType, dtype_of
from toroid.dialects.index import ONE, Expr
from toroid.dialects.index.extents import upper_bounds
from toroid.dialects.kernel import LANES, padded
from toroid.passes.builder import Values
from toroid.passes.tiling.builder import Scope
from toroid.passes.tiling.sweep import sweep_all

if TYPE_CHECKING:
    from toroid.passes.tiling.tiler import Tiler


def along(scope: Scope, axis: Axis, start: Expr, size: int, lane: int) -> Scope:
    """With so many points of an axis across a lane."""
    return _with_terms(scope.with_lane(lane, size), axis, start, size, Expr.of(LANES[lane]))


def _with_terms(scope: Scope, axis: Axis, start: Expr, size: int, within: Expr) -> Scope:
    has_tail = any(bound % size != 0 for bound in upper_bounds(axis.extent))
    ends = [scope.index(axis.extent) - 1 - start - within] if has_tail else []
    return scope.at(axis.name, start + within).masked(ends)


def _stretched(scope: Scope, columns: int, depth: int) -> Scope:
    """Each column takes so many neighbouring lanes."""
    column = {LANES[0]: Expr.of(LANES[0]) // depth}
    axes = {name: position.substitute(column) for name, position in scope.axes.items()}
    masks = tuple(mask.substitute(column) for mask in scope.masks)
    return replace(scope, axes=axes, masks=masks).with_lane(0, columns * depth)


def tile_of_product(op: loop.ContractOp, tiler: Tiler, scope: Scope, depth: int) -> SSAValue:
    """The scope has the rows along `lane1`, and the columns along `lane0`. A dot takes `depth` terms."""
    builder, k, sweeps = tiler.builder, op.axes.data[-1], tiler.sweeps(op)
    (rows, columns), using = padded(scope.tile, 2), "" if op.using is None else op.using.data
    if depth > 1:
        sweeps[-1] = replace(sweeps[-1], axis=Axis(k.name, k.extent.ceildiv(depth)), place=None, peel=tiler.peels_tails)
    has_one_step = depth > 1 and sweeps[-1].most_tiles == 1
    if has_one_step:  # a mask takes the place of the loop
        sweeps[-1] = replace(sweeps[-1], axis=Axis(k.name, ONE))

    def factor(side: int, outer: Scope) -> SSAValue:
        """The left one has its terms along `lane0`, and the right one along `lane1` unless an instruction takes it."""
        outer = replace(outer, masks=tuple(mask for mask in outer.masks if LANES[side] not in mask.names))
        start, shape = outer.axes[k.name] * depth, [depth, columns] if side else [rows, depth]
        if side and using:
            outer, shape = _stretched(outer, columns, depth), [columns * depth]
            inside = _with_terms(outer, k, start, depth, Expr.of(LANES[0]) % depth)
        else:
            inside = along(outer, k, start, depth, side) if depth > 1 else outer.with_lane(side, 1)
        if has_one_step and inside.masks == outer.masks:
            inside = inside.masked([inside.index(k.extent - 1 - k.name)])
        tiler.block(op.regions[side].block, inside)
        value, dtype = tiler.factors(op)[side]
        dtype = dtype_of(value) if using else dtype
        tile = builder.cast(tiler.values[value], dtype)
        tile = builder.where(inside.masks[len(outer.masks) :], inside, tile, builder.constant(0, dtype))
        return builder.broadcast(tile, TileType.of(dtype, shape).shape)

    def multiply(inside: Scope, state: Values) -> Values:
        operands = [factor(0, inside), factor(1, inside), state[0]]
        builder.location = op.location
        return builder.insert(kernel.DotOp.make(operands, [state[0].type], using=using)).results

    return sweep_all(builder, sweeps, scope, [builder.constant(0, dtype_of(op.result), scope.tile)], multiply)[0]
