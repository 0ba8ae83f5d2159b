"""The CPU schedule for a contraction.

    each program takes a block of the product:
      for each slice of k:
        pack the block's columns of the right operand into panels, one register tile wide
        for each register tile: multiply, and add to the block's partial sums in scratch
      run the rest of the nest on the finished sums

The left operand is read where it lies, if it is a plain strided tensor; otherwise a few rows are packed at a
time. Packing and the epilogue go through the ordinary tiler, so any fused code works in them.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from toroid.dialects import kernel, loop
from toroid.dialects.fields import Axis, count
from toroid.dialects.index import Expr, maximum, minimum
from toroid.dialects.kernel import LANES
from toroid.dialects.types import dtype_of
from toroid.passes.builder import Values
from toroid.passes.choices import MatmulBlocking
from toroid.passes.kernel.builder import Scope
from toroid.passes.kernel.grid import Grid
from toroid.passes.kernel.plan import Planner, Vector
from toroid.passes.kernel.sweep import Step, Sweep, sweep_all
from toroid.passes.kernel.tiler import Tiler


def blocking_for(nest: loop.NestOp, planner: Planner) -> MatmulBlocking | None:
    """The block sizes, if this schedule applies to the nest."""
    op = nest.contraction()
    if op is None or not op.rows.data or not op.columns.data:
        return None
    if any(isinstance(inner, loop.ForOp | loop.LocalOp) for inner in nest.walk()):
        return None
    m, n, batch = roles(nest, op)
    batches, rows, columns, depth = map(planner.entry.estimate, (count(batch), m.extent, n.extent, count(op.axes.data)))
    return planner.choices.matmul_blocking(batches, rows, columns, depth, dtype_of(op.result).size)


def roles(nest: loop.NestOp, op: loop.ContractOp) -> tuple[Axis, Axis, list[Axis]]:
    axes = {axis.name: axis for axis in nest.axes.data}
    return axes.pop(op.rows.data[-1]), axes.pop(op.columns.data[-1]), list(axes.values())


class MatmulSchedule:
    def __init__(self, nest: loop.NestOp, blocking: MatmulBlocking, planner: Planner, tiler: Tiler, grid: Grid) -> None:
        op = nest.contraction()
        assert op is not None
        self.nest, self.op, self.planner, self.tiler, self.builder = nest, op, planner, tiler, tiler.builder
        self.m, self.n, batch = roles(nest, op)
        self.k = op.axes.data[0]
        self.dtype = dtype_of(op.result)
        self.lanes = planner.choices.target.vector_bytes // self.dtype.size
        if blocking.tile_columns % self.lanes or blocking.depth % self.lanes:
            raise ValueError(f"the tile_columns and depth of {blocking} must be multiples of {self.lanes}")
        self.rows, self.columns, self.depth = blocking.tile_rows, blocking.tile_columns, blocking.depth
        self.height, self.width = self.rows * blocking.row_tiles, self.columns * blocking.column_tiles
        for axis in batch:
            grid.add_axis(axis)
        self.top = grid.add(self.m.extent.ceildiv(self.height)) * self.height
        self.left = grid.add(self.n.extent.ceildiv(self.width)) * self.width
        self.scope = grid.scope
        self.panels = self.builder.scratch(self.dtype, self.depth * self.width)
        self.sums = self.builder.scratch(self.dtype, self.height * self.width)
        self.packed_rows = (
            None if self._reads_lhs_in_place() else self.builder.scratch(self.dtype, self.rows * self.depth)
        )

    def build(self) -> None:
        slices = Axis("$slice", maximum(self.k.extent.ceildiv(self.depth), 1))
        self._each([Sweep(slices)], self.scope, self._slice)
        self.tiler.given[self.op] = lambda scope: self.builder.load(self.sums, self._sum_offset(scope), scope)
        rows, columns = (
            self._over(self.m, self.top, self.height),
            self._over(self.n, self.left, self.width, self.lanes),
        )
        self._each([rows, columns], self.scope, lambda scope, _: self.tiler.block(self.nest.block, scope))

    def _each(self, sweeps: Sequence[Sweep], scope: Scope, step: Step) -> None:
        sweep_all(self.builder, sweeps, scope, (), step)

    @staticmethod
    def _over(axis: Axis, start: Expr, length: int, width: int = 1, lane: int = 0) -> Sweep:
        """The part of an axis that one block covers."""
        return Sweep(axis, width, lane, window=(start // width, (start + length) // width))

    def _sum_offset(self, scope: Scope) -> Expr:
        return (scope.axes[self.m.name] - self.top) * self.width + scope.axes[self.n.name] - self.left

    def _front(self, scope: Scope) -> Expr:
        """Where the current slice of k starts."""
        return scope.axes["$slice"] * self.depth

    def _reads_lhs_in_place(self) -> bool:
        load, *rest = self.op.lhs.block.ops
        return (
            isinstance(load, loop.LoadOp)
            and len(rest) == 1
            and self.planner.addresses[load].stride(self.k.name) is not None
        )

    def _slice(self, scope: Scope, _: Values) -> Values:
        panels = Sweep(Axis("$panel", minimum(self.n.extent - self.left, self.width).ceildiv(self.columns)))
        bands = Sweep(Axis("$band", minimum(self.m.extent - self.top, self.height).ceildiv(self.rows)))

        def band(inside: Scope, _: Values) -> Values:
            if self.packed_rows is not None:
                self._pack_rows(self.packed_rows, inside)
            self._each([panels], inside, self._register_tile)
            return ()

        self._each([panels], scope, self._pack_panel)
        self._each([bands], scope, band)
        return ()

    def _pack_panel(self, scope: Scope, _: Values) -> Values:
        builder, block = self.builder, self.op.rhs.block
        first, front = self.left + scope.axes["$panel"] * self.columns, self._front(scope)
        base = scope.axes["$panel"] * self.depth * self.columns

        def clear(inside: Scope, _: Values) -> Values:
            builder.store(builder.constant(0, self.dtype), self.panels, base + inside.axes["$cell"], inside)
            return ()

        def copy(inside: Scope, _: Values) -> Values:
            offset = base + (inside.axes[self.k.name] - front) * self.columns + inside.axes[self.n.name] - first
            builder.store(self.tiler.block(block, inside)[0], self.panels, offset, inside)
            return ()

        if self.n.extent % self.columns != 0:  # stale columns would go unused, but subnormals among them are slow
            cells = Sweep(Axis("$cell", Expr.of(self.depth * self.columns)), self.lanes)
            builder.branch(
                [first + self.columns - self.n.extent - 1], lambda: cells.build(builder, scope, (), clear), tuple
            )
        columns = self._over(self.n, first, self.columns, self.lanes)
        by_row, square = (self.planner.body_time(block, Vector(self.n, self.lanes, rows)) for rows in (None, self.k))
        if square < by_row and self.lanes <= 16:
            self._each([columns, self._over(self.k, front, self.depth, self.lanes, lane=1)], scope, copy)
        else:
            self._each([self._over(self.k, front, self.depth), columns], scope, copy)
        return ()

    def _row(self, scope: Scope, within: Expr | str) -> Expr:
        """A row of the current band. Past the last row of the matrix, that row is repeated."""
        row = self.top + scope.axes["$band"] * self.rows + within
        return row if self.m.extent % self.rows == 0 else minimum(row, self.m.extent - 1)

    def _pack_rows(self, packed: SSAValue, scope: Scope) -> None:
        def copy(inside: Scope, _: Values) -> Values:
            row = inside.axes["$row"]
            value = self.tiler.block(self.op.lhs.block, inside.at(self.m.name, self._row(inside, row)))[0]
            self.builder.store(value, packed, row * self.depth + inside.axes[self.k.name] - self._front(inside), inside)
            return ()

        rows = Sweep(Axis("$row", Expr.of(self.rows)))
        self._each([rows, self._over(self.k, self._front(scope), self.depth, self.lanes)], scope, copy)

    def _register_tile(self, scope: Scope, _: Values) -> Values:
        builder, front, panel = self.builder, self._front(scope), scope.axes["$panel"]
        scope = scope.with_lane(0, self.columns).with_lane(1, self.rows)

        def multiply(inside: Scope, state: Values) -> Values:
            step = inside.axes[self.k.name] - front
            if self.packed_rows is None:
                lhs = self.tiler.block(self.op.lhs.block, inside.at(self.m.name, self._row(inside, LANES[1])))[0]
            else:
                lhs = builder.load(self.packed_rows, Expr.of(LANES[1]) * self.depth + step, inside)
            rhs = builder.load(self.panels, (panel * self.depth + step) * self.columns + LANES[0], inside)
            builder.location = self.op.location
            operands = [builder.broadcast(lhs, (self.rows, 1)), rhs, state[0]]
            return builder.insert(kernel.DotOp.make(operands, [state[0].type])).results

        zero = builder.constant(0, self.dtype, scope.tile)
        (total,) = self._over(self.k, front, self.depth).build(builder, scope, [zero], multiply)
        offset = (scope.axes["$band"] * self.rows + LANES[1]) * self.width + panel * self.columns + LANES[0]

        def store(value: SSAValue) -> Values:
            builder.store(value, self.sums, offset, scope)
            return ()

        if front == 0:
            return store(total)
        return builder.branch(
            [-scope.axes["$slice"]],
            lambda: store(total),
            lambda: store(builder.apply("add", [builder.load(self.sums, offset, scope), total])),
        )
