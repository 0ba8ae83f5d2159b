"""The GPU's template for the strips that `one_pass.py` can't schedule, such as attention that rounds its weights.

A program takes a strip of rows along `lane1`, and walks each row's columns a tile at a time along `lane0`. Nothing
that is local is stored: a row's own scalars stay in registers, and a tile of anything wider, such as the scores, is
computed again wherever it is loaded. So each pass over the columns costs one more `kernel.dot`, and no memory.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from toroid.dialects import loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import ZERO
from toroid.passes.analysis.contractions import Product
from toroid.passes.analysis.nests import accesses, has_inner_loops
from toroid.passes.builder import Values
from toroid.passes.choices import GpuTile
from toroid.passes.gpu.one_pass import WIDEST_WHOLE, dot_side
from toroid.passes.gpu.tiler import GpuTiler, across_programs
from toroid.passes.steps.invariants import SMALLEST_GPU_DOT
from toroid.passes.tiling.builder import Scope
from toroid.passes.tiling.dot import along, tile_of_product
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.inner_loop import InnerLoop
from toroid.passes.tiling.sweep import Sweep
from toroid.passes.tiling.template import Site, Template
from toroid.passes.tiling.tiler import Tiler


def steps_of(nest: loop.NestOp) -> list[loop.ForOp]:
    return [op for op in nest.block.ops if isinstance(op, loop.ForOp)]


def strip_rows(nest: loop.NestOp) -> int | None:
    """How many rows a strip has, if the schedule applies."""
    steps = steps_of(nest)
    lengths = {step.axes.data[0].extent.constant if step.axes.data else None for step in steps}
    rows = lengths.pop() if len(lengths) == 1 else None
    if rows is None or rows < SMALLEST_GPU_DOT or rows.bit_count() != 1 or not nest.has_inner_contraction():
        return None
    if any(isinstance(op, loop.ScanOp | loop.SortOp | loop.UpdateOp) for op in nest.walk()):
        return None
    internal = (op for op in accesses(nest) if isinstance(op, loop.LoadOp) and loop.is_internal(op.source))
    locals_ = (op for op in accesses(nest) if isinstance(op.tensor.owner, loop.LocalOp))
    plain = all(isinstance(op.source.owner, loop.LocalOp) for op in internal) and all(map(_is_aligned, locals_))
    return rows if plain and all(map(_is_simple, steps)) else None


def _is_simple(step: loop.ForOp) -> bool:
    """A loop over a strip and its columns, or over a strip with loops over the columns inside."""
    inner = [op for op in step.block.walk() if isinstance(op, loop.ForOp)]
    if step.results or len(step.axes.data) > 2:
        return False
    if (op := step.contraction()) is not None:
        product = Product.of(step)
        ordered = product is not None and (product.m, product.n) == step.axes.data
        return ordered and not inner and dtype_of(op.result) is DType.F32
    flat = all(op.parent is step.block and len(op.axes.data) == 1 and not has_inner_loops(op) for op in inner)
    binds = any(isinstance(op, loop.BindIndexOp) for op in step.block.ops)
    return not inner or (flat and not binds and len(step.axes.data) == 1)


def _is_aligned(access: loop.Access) -> bool:
    """Whether a local is indexed by the row, the column in hand, or both, and is stored under no condition."""
    around = [op for op in loop.enclosing(access) if isinstance(op, loop.Loop) and not isinstance(op, loop.NestOp)]
    if not around or (isinstance(access, loop.StoreOp) and access.parent_op() is not around[0]):
        return False
    row, column = around[-1].axes.data[0], around[0].axes.data[-1]
    named = [Axis(str(i), size) for i, size in zip(access.index.data, layout_of(access.tensor).shape, strict=True)]
    on_the_right = any(isinstance(op, loop.ContractOp) and op.rhs.is_ancestor(access) for op in around)
    own = isinstance(access.tensor.owner.parent_op(), loop.ForOp)
    return not on_the_right and (named == [column] if own else named in ([row], [row, column]))


class Strips(Template[GpuTile]):
    """A tile is the strip's rows, by so many columns."""

    name = "strips"
    on_gpu = True

    def configurations(self, site: Site) -> list[GpuTile]:
        rows = strip_rows(site.nest)
        return [] if rows is None else site.choices.strip_tiles(rows)

    def build(self, site: Site, configuration: GpuTile, tiler: Tiler, grid: Grid) -> None:
        assert isinstance(tiler, GpuTiler)
        rows, width = configuration.shape
        across_programs(site.nest.axes.data, 1, 0, grid)
        scope = grid.scope
        for step in steps_of(site.nest):
            scope = along(scope, step.axes.data[0], ZERO, rows, 1)
        _StripTiler(tiler, width).block(site.nest.block, scope)


class _StripTiler(GpuTiler):
    def __init__(self, plain: GpuTiler, width: int) -> None:
        """`width` is that of a tile of columns."""
        super().__init__(plain.builder, plain.values, plain.nest)
        self.width = width
        self._stores = {op.tensor: op for op in self.addresses if isinstance(op, loop.StoreOp)}
        self._recomputing = False

    def local(self, op: loop.LocalOp, scope: Scope) -> SSAValue:
        return op.result  # nothing will touch it

    def translate(self, op: Operation, scope: Scope) -> Values:
        is_local = isinstance(op, loop.Access) and isinstance(op.tensor.owner, loop.LocalOp)
        if isinstance(op, loop.StoreOp) and (is_local or self._recomputing):
            return ()
        if isinstance(op, loop.LoadOp) and is_local:
            return [self._recomputed(op, scope)]
        return super().translate(op, scope)

    def inner_loop(self, op: loop.ForOp | loop.ContractOp, scope: Scope) -> Values:
        if isinstance(op, loop.ContractOp):
            follows = any(isinstance(x, loop.LoadOp) and loop.is_internal(x.source) for x in op.lhs.walk())
            depth = self.width if follows else dot_side(count(op.axes.data), self.width)
            return [tile_of_product(op, self, scope, depth)]
        if not isinstance(op.parent_op(), loop.NestOp):
            return InnerLoop(op, [Sweep(op.axes.data[0], self.width, peel=False)], self.builder, self.block).build(
                scope
            )
        if len(op.axes.data) == 1:
            return self.block(op.block, scope)
        column = op.axes.data[1]  # the last product's columns are taken whole, since each tile of them costs a pass
        sweep = Sweep(column, dot_side(column.extent, WIDEST_WHOLE) if op.next_op is None else self.width, peel=False)
        return sweep.build(self.builder, scope, (), lambda inside, _: self.block(op.block, inside))

    def _recomputed(self, load: loop.LoadOp, scope: Scope) -> SSAValue:
        store = self._stores[load.source]
        owner, column = store.parent_op(), scope.index(load.index.data[-1])
        assert isinstance(owner, loop.ForOp)
        if len(owner.axes.data) == 1 and isinstance(owner.parent_op(), loop.NestOp):
            return self.values[store.value]

        def compute() -> SSAValue:
            outer, self._recomputing = self._recomputing, True
            self.block(owner.block, scope.at(owner.axes.data[-1].name, column))
            self._recomputing = outer
            return self.values[store.value]

        return self.builder.once((load.source, column, scope.masks, scope.tile), compute)
