"""A tile of a contraction, as a loop of `kernel.dot`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from toroid.dialects import kernel, loop
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.types import TileType, dtype_of
from toroid.dialects.index import ONE, ZERO, Expr, maximum
from toroid.dialects.kernel import LANES, padded
from toroid.passes.builder import Values
from toroid.passes.tiling.builder import Scope
from toroid.passes.tiling.sweep import Sweep, may_have_tail, sweep_all

if TYPE_CHECKING:
    from toroid.passes.tiling.tiler import Tiler


def along(scope: Scope, axis: Axis, start: Expr, size: int, lane: int) -> Scope:
    """With so many points of an axis across a lane."""
    return _with_terms(scope.with_lane(lane, size), axis, start, Expr.of(LANES[lane]), may_have_tail(axis, size))


def _with_terms(scope: Scope, axis: Axis, start: Expr, within: Expr, masked: bool) -> Scope:
    return scope.at(axis.name, start + within).masked([scope.index(axis.extent) - 1 - start - within] if masked else [])


def _stretched(scope: Scope, columns: int, depth: int) -> Scope:
    """Each column takes so many neighbouring lanes."""
    column = {LANES[0]: Expr.of(LANES[0]) // depth}
    axes = {name: position.substitute(column) for name, position in scope.axes.items()}
    masks = tuple(mask.substitute(column) for mask in scope.masks)
    return replace(scope, axes=axes, masks=masks).with_lane(0, columns * depth)


def tile_of_product(op: loop.ContractOp, tiler: Tiler, scope: Scope, depth: int) -> SSAValue:
    """The scope has the rows along `lane1`, and the columns along `lane0`. A dot takes `depth` terms."""
    builder, k, (*outer_sweeps, sweep) = tiler.builder, op.axes.data[-1], tiler.sweeps(op)
    (rows, columns), using = padded(scope.tile, 2), "" if op.using is None else op.using.data
    if depth > 1:
        sweep = replace(sweep, axis=Axis(k.name, k.extent.ceildiv(depth)), place=None, peel=tiler.peels_tails)
    has_tail = may_have_tail(k, depth)
    peels = tiler.peels_tails and has_tail
    has_one_step = depth > 1 and sweep.most_tiles == 1 and not peels
    if has_one_step:  # a mask takes the place of the loop
        sweep = replace(sweep, axis=Axis(k.name, ONE))

    def factor(side: int, outer: Scope, first: Expr, masked: bool) -> SSAValue:
        """The left one has its terms along `lane0`, and the right one along `lane1` unless an instruction takes it."""
        outer = replace(outer, masks=tuple(mask for mask in outer.masks if LANES[side] not in mask.names))
        start, shape = (outer.axes[k.name] + first) * depth, [depth, columns] if side else [rows, depth]
        if side and using:
            outer, shape = _stretched(outer, columns, depth), [columns * depth]
            inside = _with_terms(outer, k, start, Expr.of(LANES[0]) % depth, masked)
        elif depth > 1:
            inside = _with_terms(outer.with_lane(side, depth), k, start, Expr.of(LANES[side]), masked)
        else:
            inside = outer.with_lane(side, 1)
        if has_one_step and inside.masks == outer.masks:
            inside = inside.masked([inside.index(k.extent - 1 - k.name)])
        tiler.block(op.regions[side].block, inside)
        value, dtype = tiler.factors(op)[side]
        dtype = dtype_of(value) if using else dtype
        tile = builder.cast(tiler.values[value], dtype)
        tile = builder.where(inside.masks[len(outer.masks) :], inside, tile, builder.constant(0, dtype))
        return builder.broadcast(tile, TileType.of(dtype, shape).shape)

    def steps(around: Scope, sums: Values, sweep: Sweep, first: Expr, masked: bool) -> Values:
        def multiply(inside: Scope, state: Values) -> Values:
            operands = [*(factor(side, inside, around.index(first), masked) for side in (0, 1)), state[0]]
            builder.location = op.location
            return builder.insert(kernel.DotOp.make(operands, [state[0].type], using=using)).results

        return sweep.build(builder, around, sums, multiply)

    def all_steps(around: Scope, sums: Values) -> Values:
        if not peels:
            return steps(around, sums, sweep, ZERO, has_tail)
        whole = maximum(k.extent, 0) // depth
        sums = steps(around, sums, Sweep(Axis(k.name, whole)), ZERO, masked=False)
        return steps(around, sums, Sweep(Axis(k.name, sweep.axis.extent - whole)), whole, masked=True)

    return sweep_all(builder, outer_sweeps, scope, [builder.constant(0, dtype_of(op.result), scope.tile)], all_steps)[0]
