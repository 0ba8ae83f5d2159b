"""The CPU schedule for a contraction.

    each program takes a block of the product:
      for each slice of k:
        pack the block's columns of the right operand into panels, one register tile wide
        for each band of rows, one register tile high:
          for each panel: multiply, and add to the partial sums in scratch
          after the last slice, run the rest of the loop's body on the band

An operand is read where it lies if that is as good as packing it: a right operand that is in panels already, and a
left one whose address moves evenly in runs along k, as the windows of a convolution do. Packing and the epilogue go
through the ordinary tiler, so any fused code works in them. While a block is multiplied, the next is prefetched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from toroid.dialects import kernel, loop
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import ZERO, Expr, ExprLike, maximum, minimum
from toroid.dialects.kernel import LANES, LINE_BYTES
from toroid.passes.analysis.contractions import Product, plain_load
from toroid.passes.analysis.nests import op_cost
from toroid.passes.builder import Values
from toroid.passes.choices import MatmulBlocking
from toroid.passes.cpu.plan import Planner, Vector
from toroid.passes.tiling.builder import Scope
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.sweep import Sweep, sweep_all
from toroid.passes.tiling.tiler import Tiler

_LONGEST_PIECE = 32
"""How many steps along k may pass between two prefetches."""
_CACHED_BYTES = 1 << 16
"""A right operand this small is not worth prefetching."""


def _part(axis: Axis, start: Expr, most: int, width: int = 1, lane: int = 0) -> Sweep:
    """The positions of an axis from `start`, which is a multiple of `most`."""
    extent = axis.extent
    length = extent if start == 0 and (extent.constant or most + 1) <= most else minimum(extent - start, most)
    part = Axis(f"${axis.name}.part", Expr.of(most) if extent % most == 0 else length)
    return Sweep(part, width, lane, place=lambda scope, position: scope.at(axis.name, start + position))


class MatmulSchedule:
    def __init__(self, product: Product, blocking: MatmulBlocking, planner: Planner, tiler: Tiler) -> None:
        self.product, self.op, self.planner = product, product.op, planner
        self.tiler, self.builder = tiler, tiler.builder
        self.m, self.n, self.k = product.m, product.n, product.k
        self.dtype = dtype_of(self.op.result)
        self.lanes = planner.choices.target.vector_bytes // self.dtype.size
        if blocking.tile_columns % self.lanes or blocking.depth % self.lanes:
            raise ValueError(f"the tile_columns and depth of {blocking} must be multiples of {self.lanes}")
        self.rows, self.columns = blocking.tile_rows, blocking.tile_columns
        self.height, self.width = self.rows * blocking.row_tiles, self.columns * blocking.column_tiles
        self.top = self.left = ZERO
        run = product.run_of_lhs(planner.entry)
        self.depth, self.piece = self._slices(blocking, run or self.k.extent.constant)
        self.slices = Axis("$slice", maximum(self.k.extent.ceildiv(self.depth), 1))
        self.epilogue = self._epilogue_vector()
        self.holds_block = self.slices.extent != 1 or self.epilogue.rows is not None
        scratch = self.builder.scratch
        self.sums = scratch(self.dtype, (self.height if self.holds_block else self.rows) * self.width)
        self.panels = None if self._reads_rhs_in_place() else scratch(self.dtype, self.depth * self.width)
        self.transposed = run is None and self._lhs_runs_along_m()
        self.pitch = 1 << (self.rows - 1).bit_length()
        self.band_size = self.depth * self.pitch + self.lanes  # staggered, so that bands don't share sets of the cache
        held = blocking.row_tiles if self.transposed else 1
        self.bands = None if run is not None else scratch(self.dtype, held * self.band_size)

    def build(self, grid: Grid) -> None:
        """As the whole of a kernel."""
        for axis in self.product.batch:
            grid.add_axis(axis)
        self.top = grid.add(self.m.extent.ceildiv(self.height)) * self.height
        self.left = grid.add(self.n.extent.ceildiv(self.width)) * self.width
        self._block(grid.scope)

    def build_inside(self, scope: Scope) -> None:
        """As one step of a program."""

        def block(inside: Scope) -> None:
            self.top, self.left = inside.axes["$top"] * self.height, inside.axes["$left"] * self.width
            self._block(inside)

        blocks = Axis("$top", self.m.extent.ceildiv(self.height)), Axis("$left", self.n.extent.ceildiv(self.width))
        self._each([Sweep(axis) for axis in (*self.product.batch, *blocks)], scope, block)

    def _slices(self, blocking: MatmulBlocking, run: int | None) -> tuple[int, int | None]:
        """The depth of a slice, and the length of the pieces that make it up, if it is cut into any."""

        def divisor(most: int) -> int:
            return next((n for n in range(most, 0, -1) if run and run % n == 0), 0)

        # One prefetch for each piece then covers the next block, with no bursts.
        piece = divisor(min(_LONGEST_PIECE, max(blocking.row_tiles, 8))) if self._streamed() else 0
        if run is None or (run == self.k.extent and piece < 4):
            return blocking.depth, None
        piece = piece if piece >= 4 else divisor(blocking.depth)
        pieces = self.k.extent.offset // piece
        return -(-pieces // -(-self.k.extent.offset // blocking.depth)) * piece, piece

    def _streamed(self) -> loop.LoadOp | None:
        """The load of the right operand, if it is worth prefetching."""
        load = plain_load(self.op.rhs.block)
        if load is None or loop.is_internal(load.source) or not isinstance(self.product.owner, loop.NestOp):
            return None
        size = self.planner.entry.estimate(self.n.extent * self.k.extent) * self.dtype.size
        return load if size > _CACHED_BYTES else None

    def _reads_rhs_in_place(self) -> bool:
        load = plain_load(self.op.rhs.block)
        if load is None:
            return False
        offset, few_bands = self.planner.addresses[load], self.height <= 2 * self.rows
        step, panel = offset.stride(self.k.name), self.product.panel()
        if step is None or not (offset.stride(self.n.name) == 1 or (panel and panel % self.columns == 0)):
            return False
        near = self.planner.entry.estimate(step) <= 2 * self.columns
        return few_bands or (near and dtype_of(load.result) is self.dtype)

    def _epilogue_vector(self) -> Vector:
        ops = [op for op in self.product.owner.block.ops if op is not self.op]
        widths = self.planner.choices.vector_widths(self.dtype.size, sum(map(op_cost, ops)))
        fitting = [width for width in widths if width > self.lanes and self.columns % width == 0]
        vectors = [Vector(self.n, width) for width in (*fitting, self.lanes)]
        vectors += [Vector(self.n, self.lanes, self.m)] * (2 <= self.lanes <= min(16, self.height))
        return min(vectors, key=lambda vector: (self.planner.body_time(ops, vector) + 2) / vector.width)

    def _each(self, sweeps: Sequence[Sweep], scope: Scope, body: Callable[[Scope], object]) -> None:
        def step(inside: Scope, _: Values) -> Values:
            body(inside)
            return ()

        sweep_all(self.builder, sweeps, scope, (), step)

    def _only_if(self, conditions: Sequence[Expr], scope: Scope, body: Callable[[Scope], object]) -> None:
        def then() -> Values:
            body(scope.assuming(needed))
            return ()

        if not (needed := [condition for condition in conditions if not scope.ranges.proves(condition)]):
            body(scope)
        elif not any(map(scope.ranges.refutes, needed)):
            self.builder.branch(needed, then, tuple)

    def _front(self, scope: Scope) -> Expr:
        """Where the current slice of k starts."""
        return scope.axes["$slice"] * self.depth

    def _first_row(self, scope: Scope) -> Expr:
        return self.top + scope.axes["$band"] * self.rows

    def _row(self, scope: Scope, within: ExprLike) -> Expr:
        """A row of the current band. Past the last row of the matrix, that row is repeated."""
        row = self._first_row(scope) + within
        return row if self.m.extent % self.rows == 0 else minimum(row, self.m.extent - 1)

    def _block(self, scope: Scope) -> None:
        panels = Sweep(Axis("$panel", _part(self.n, self.left, self.width).axis.extent.ceildiv(self.columns)))
        bands = Sweep(Axis("$band", _part(self.m, self.top, self.height).axis.extent.ceildiv(self.rows)))

        def band(inside: Scope) -> None:
            if self.bands is not None and not self.transposed:
                self._pack_band(self.bands, inside)
            last_slice = inside.axes["$slice"] + 1 - self.slices.extent
            if self.epilogue.rows is None:
                self._only_if([last_slice], inside, self._prefetch_epilogue)
            self._each([panels], inside, self._register_tile_if_used)
            if self.epilogue.rows is None:
                rows = _part(self.m, self._first_row(inside), self.rows)
                self._only_if([last_slice], inside, lambda last: self._finish(rows, last))

        def one_slice(inside: Scope) -> None:
            if (packed := self.panels) is not None:
                self._each([panels], inside, lambda panel: self._pack_panel(packed, panel))
            if self.bands is not None and self.transposed:
                self._pack_all_bands(self.bands, bands, inside)
            self._each([bands], inside, band)

        self._each([Sweep(self.slices)], scope, one_slice)
        if self.epilogue.rows is not None:
            self._finish(_part(self.m, self.top, self.height, self.lanes, lane=1), scope)

    def _finish(self, rows: Sweep, scope: Scope) -> None:
        def total(inside: Scope) -> SSAValue:
            row = inside.axes[self.m.name] - (self.top if self.holds_block else self._first_row(inside))
            return self.builder.load(self.sums, row * self.width + inside.axes[self.n.name] - self.left, inside)

        self.tiler.given[self.op] = total
        columns = _part(self.n, self.left, self.width, self.epilogue.width)
        self._each([rows, columns], scope, lambda inside: self.tiler.block(self.product.owner.block, inside))

    def _pack_panel(self, panels: SSAValue, scope: Scope) -> None:
        builder, block = self.builder, self.op.rhs.block
        first, front = self.left + scope.axes["$panel"] * self.columns, self._front(scope)
        base = scope.axes["$panel"] * self.depth * self.columns

        def clear(inside: Scope) -> None:
            builder.store(builder.constant(0, self.dtype), panels, base + inside.axes["$cell"], inside)

        def copy(inside: Scope) -> None:
            offset = base + (inside.axes[self.k.name] - front) * self.columns + inside.axes[self.n.name] - first
            builder.store(self.tiler.block(block, inside)[0], panels, offset, inside)

        if self.n.extent % self.columns != 0:  # stale columns would go unused, but subnormals among them are slow
            cells = Sweep(Axis("$cell", Expr.of(self.depth * self.columns)), self.lanes)
            overhang = first + self.columns - self.n.extent - 1
            self._only_if([overhang], scope, lambda last: self._each([cells], last, clear))
        columns = _part(self.n, first, self.columns, self.lanes)
        by_row, square = (
            self.planner.body_time(block.ops, Vector(self.n, self.lanes, rows)) for rows in (None, self.k)
        )
        if square < by_row and self.lanes <= 16:
            self._each([columns, _part(self.k, front, self.depth, self.lanes, lane=1)], scope, copy)
        else:
            self._each([_part(self.k, front, self.depth), columns], scope, copy)

    def _lhs_runs_along_m(self) -> bool:
        ops = self.op.lhs.block.ops
        along_k, along_m = (self.planner.body_time(ops, Vector(axis, self.lanes)) for axis in (self.k, self.m))
        return self.rows <= self.lanes and along_m * self.lanes < along_k * self.rows

    def _band_offset(self, scope: Scope, row: ExprLike) -> Expr:
        step = scope.axes[self.k.name] - self._front(scope)
        if self.transposed:
            return scope.axes["$band"] * self.band_size + step * self.pitch + row
        return Expr.of(row) * self.depth + step

    def _pack_band(self, band: SSAValue, scope: Scope) -> None:
        def copy(inside: Scope) -> None:
            value = self.tiler.block(self.op.lhs.block, inside)[0]
            self.builder.store(value, band, self._band_offset(inside, inside.axes["$row"]), inside)

        rows = Sweep(Axis("$row", Expr.of(self.rows)), place=lambda at, row: at.at(self.m.name, self._row(at, row)))
        self._each([rows, _part(self.k, self._front(scope), self.depth, self.lanes)], scope, copy)

    def _pack_all_bands(self, packed: SSAValue, bands: Sweep, scope: Scope) -> None:
        """A transposed operand is read in its own order, which crosses every band at each step along k."""

        def copy(inside: Scope) -> None:
            row = self._first_row(inside) + LANES[0]
            inside = inside.with_lane(0, self.pitch).at(self.m.name, row)
            masks = [Expr.of(self.rows - 1) - LANES[0], self.m.extent - 1 - row]
            value = self.tiler.block(self.op.lhs.block, inside.masked(masks))[0]
            self.builder.store(value, packed, self._band_offset(inside, LANES[0]), inside)

        self._each([_part(self.k, self._front(scope), self.depth), bands], scope, copy)

    def _register_tile_if_used(self, scope: Scope) -> None:
        """A tile that the epilogue's mask rules out, such as one above a causal diagonal, is never computed."""
        first = {self.m.name: self._first_row(scope), self.n.name: self.left + scope.axes["$panel"] * self.columns}
        lengths = {self.m.name: self.rows, self.n.name: self.columns}
        known, conditions = {*self.builder.sizes, *scope.axes, *first}, []
        for condition in self.product.mask():
            steps = {name: (condition.stride(name) or ZERO).constant for name in first if name in condition.names}
            if steps and all(steps.values()) and condition.names <= known:
                corner = {name: first[name] + (lengths[name] - 1) * (step > 0) for name, step in steps.items() if step}
                conditions.append(replace(scope, axes={**scope.axes, **corner}).index(condition))
        self._only_if(conditions, scope, self._register_tile)

    def _register_tile(self, scope: Scope) -> None:
        builder, front, panel = self.builder, self._front(scope), scope.axes["$panel"]
        scope = scope.with_lane(0, self.columns).with_lane(1, self.rows)
        column = self.left + panel * self.columns + LANES[0]
        ends = [] if self.n.extent % self.columns == 0 else [self.n.extent - 1 - column]

        def multiply(inside: Scope, state: Values) -> Values:
            step = inside.axes[self.k.name] - front
            if self.bands is None:
                lhs = self.tiler.block(self.op.lhs.block, inside.at(self.m.name, self._row(inside, LANES[1])))[0]
            else:
                lhs = builder.load(self.bands, self._band_offset(inside, LANES[1]), inside)
            if self.panels is None:
                rhs = self.tiler.block(self.op.rhs.block, inside.at(self.n.name, column).masked(ends))[0]
            else:
                rhs = builder.load(self.panels, (panel * self.depth + step) * self.columns + LANES[0], inside)
            builder.location = self.op.location
            operands = [builder.broadcast(lhs, (self.rows, 1)), builder.broadcast(rhs, (self.columns,)), state[0]]
            return builder.insert(kernel.DotOp.make(operands, [state[0].type])).results

        def multiply_piece(inside: Scope, state: Values) -> Values:
            assert self.piece is not None
            self._prefetch(inside, self.piece)
            return _part(self.k, front + inside.axes["$piece"] * self.piece, self.piece).build(
                builder, inside, state, multiply
            )

        steps, zero = _part(self.k, front, self.depth), [builder.constant(0, self.dtype, scope.tile)]
        if self.piece is None:
            (total,) = steps.build(builder, scope, zero, multiply)
        else:
            (total,) = Sweep(Axis("$piece", steps.axis.extent // self.piece)).build(
                builder, scope, zero, multiply_piece
            )
        self._accumulate(total, scope)

    def _accumulate(self, total: SSAValue, scope: Scope) -> None:
        builder, row = self.builder, scope.axes["$band"] * self.rows * self.holds_block + LANES[1]
        offset = row * self.width + scope.axes["$panel"] * self.columns + LANES[0]

        def with_earlier() -> Values:
            return [builder.apply("add", [builder.load(self.sums, offset, scope), total])]

        values = (
            [total]
            if self.slices.extent == 1
            else builder.branch([scope.axes["$slice"] - 1], with_earlier, lambda: [total])
        )
        builder.store(values[0], self.sums, offset, scope)

    def _prefetch_epilogue(self, scope: Scope) -> None:
        """What a band is about to read and write. Those stretches are too short for the hardware to follow."""
        accesses = (op for op in self.product.owner.block.ops if isinstance(op, loop.Access))
        known = {*self.builder.sizes, *scope.axes, self.m.name, self.n.name}
        for access in accesses if self.planner.entry.estimate(self.n.extent) > self.width else ():
            layout, offset = layout_of(access.tensor), self.planner.addresses[access]
            large = (
                self.planner.entry.estimate(layout.count) * layout.dtype.size
                > self.planner.choices.target.l2_bytes // 4
            )
            if large and offset.names <= known and offset.stride(self.n.name) == 1 and self.m.name in offset.names:
                for row in range(self.rows):
                    at = scope.at(self.m.name, self._first_row(scope) + row).at(self.n.name, self.left).index(offset)
                    self._fetch(access, at, min(self.width, 4 * self.columns))

    def _fetch(self, access: loop.Access, at: Expr, elements: int) -> None:
        line = LINE_BYTES // dtype_of(access.tensor).size
        properties = {"at": at, "lines": -(-elements // line), "step": Expr.of(line)}
        self.builder.insert(kernel.PrefetchOp.make([self.tiler.values[access.tensor]], (), (), **properties))

    def _prefetch(self, scope: Scope, piece: int) -> None:
        """Each piece of the work on a block asks for its share of the block that follows, a panel's width at a time."""
        if (load := self._streamed()) is None:
            return
        offset, pieces, panels = self.planner.addresses[load], self.depth // piece, self.width // self.columns
        following = scope.axes["$slice"] + 1
        front, left = (
            following % self.slices.extent * self.depth,
            self.left + following // self.slices.extent * self.width,
        )
        along_k = offset.stride(self.k.name) == 1
        runs = -(-self.depth // self.columns)
        units = self.width * runs if along_k else panels * self.depth
        share = min(-(-units // (self.height // self.rows * panels * pieces)), 8)
        first = ((scope.axes["$band"] * panels + scope.axes["$panel"]) * pieces + scope.axes["$piece"]) * share

        def fetch(inside: Scope) -> None:
            for unit in (first + at for at in range(share)):
                k, n = (
                    (unit % runs * self.columns, unit // runs)
                    if along_k
                    else (unit % self.depth, unit // self.depth * self.columns)
                )
                self._fetch(
                    load, inside.at(self.k.name, front + k).at(self.n.name, left + n).index(offset), self.columns
                )

        self._only_if([units - 1 - first], scope, fetch)
