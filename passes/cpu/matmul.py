"""The CPU's schedule for a product.

    each program takes a block of the product:
      for each slice of k:
        pack the block's columns of the right operand into panels, one register tile wide
        for each band of rows, one register tile high:
          for each panel: multiply, and add to the partial sums
          after the last slice, run the rest of the loop's body on the band

An operand is read where it lies if that is as good as packing it: a right operand that is in panels already, and a
left one whose address moves evenly in runs along k, as the windows of a convolution do. While a block is multiplied,
the next is prefetched, or the next band if the left operand is much the larger.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from toroid.dialects import loop
from toroid.dialects.core.instructions import Instruction
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import Expr
from toroid.dialects.kernel import LINE_BYTES
from toroid.passes.analysis.bit_fields import bit_fields
from toroid.passes.analysis.contractions import Product, plain_load, run_length, runs_along
from toroid.passes.analysis.narrow_parts import is_dequantised
from toroid.passes.analysis.nests import address, op_cost, ranges_of
from toroid.passes.choices import Choices, MatmulBlocking
from toroid.passes.choices.gpu import power_of_two_above
from toroid.passes.cpu.planner import Planner, Vector
from toroid.passes.cpu.unpacking import split_fields
from toroid.passes.loop.fusion_cost import bytes_of
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.program import Program

_LONGEST_PIECE = 32
"""How many steps along k may pass between two prefetches."""
_LEAST_SLICE = 32
_LONG_WINDOW = 8
"""So many neighbouring terms are quicker to copy than to gather across rows."""
_CACHED_BYTES = 1 << 16
"""A right operand this small is not worth prefetching."""
_NAMES = "top rows left columns slice terms band row panel column piece term dots depth sums rhs lhs"


def blockable(owner: loop.Loop) -> Product | None:
    is_simple = not any(isinstance(inner, loop.ForOp | loop.LocalOp) for inner in owner.block.walk())
    return Product.of(owner) if is_simple else None


def dequantises_slices(product: Product) -> bool:
    """Whether a right operand stays narrow for a dot instruction of floats, and is widened to it a slice at a time."""
    terms = product.k.extent
    is_even = terms.constant and terms % _LEAST_SLICE == 0 and product.adjacent_terms() in (1, terms)
    return bool(is_even) and product.dtypes[-1].is_float and is_dequantised(product)


def part_images(draft: Draft, choices: Choices) -> None:
    """Make each image a product of its own, if a result runs along the rows only within one. Then squares store it."""
    if not draft.is_untouched or (product := blockable(draft.op)) is None:
        return
    (name, rows), ranges, entry = product.m, ranges_of(draft.op), draft.program.entry
    for offset in (address(op, ranges) for op in draft.op.block.ops if isinstance(op, loop.StoreOp)):
        length = run_length(offset, product.m) if offset.stride(name) is None else None
        if length and offset.stride(product.n.name) != 1 and choices.parts_images(product.shape(entry), length):
            image, pixel = draft.fresh("image", "pixel")
            with draft.attempt():
                draft.factor(name, **{image: rows // length, pixel: Expr.of(length)})
            return


class ProductShape:
    """What the schedule depends on, besides the blocking."""

    def __init__(self, product: Product, blocking: MatmulBlocking, planner: Planner, program: Program) -> None:
        self.product, self.blocking, self.planner, self.entry = product, blocking, planner, planner.entry
        self.dtype = dtype_of(product.op.result)
        self.lanes = planner.choices.target.vector_bytes // self.dtype.size
        if blocking.tile_columns % self.lanes or blocking.depth % self.lanes:
            raise ValueError(f"the tile_columns and depth of {blocking} must be multiples of {self.lanes}")
        self.height, self.width = blocking.tile_rows * blocking.row_tiles, blocking.tile_columns * blocking.column_tiles
        self.run = product.run_of_lhs(self.entry)
        self.fixes_order = program.fixes_order and self.dtype.is_float
        self.fields, self.dequantises = bit_fields(product), dequantises_slices(product)
        self.instruction = None if self.fixes_order else self._instruction(program.instructions)
        self.step = 1 if self.instruction is None else self.instruction.depth
        if self.fixes_order:
            self.depth, self.piece = product.k.extent.constant or blocking.depth, None
        else:
            self.depth, self.piece = self._slices(self.run or product.k.extent.constant)
        self.window = 0 if self.run is not None or self.fixes_order else self._window()
        if self.window:
            whole = math.lcm(self.window, self.step)
            self.depth = max(self.depth // whole, 1) * whole
            self.piece = self.window if self.instruction is not None and whole == self.window else None
        if self.instruction is not None and self.dequantises:
            self.depth, self.piece = self._even_depth(), None
        elif self.fields is not None and self.piece is None and not self.window and self.fields.period < self.depth:
            self.depth += -self.depth % self.fields.period

    def _even_depth(self) -> int:
        """One that leaves no short slice, and cuts no run of fields if it can."""
        terms, period = self.product.k.extent.offset, 1 if self.fields is None else self.fields.period
        depths = (n for n in range(_LEAST_SLICE, max(self.depth, _LEAST_SLICE) + 1, _LEAST_SLICE) if terms % n == 0)
        return max(depths, key=lambda n: (n % period == 0, n))

    def _window(self) -> int:
        """A length in which a narrow left operand's terms lie side by side, if they do so only within a window."""
        run = self.product.adjacent_terms()
        step = math.gcd(run, self.step)
        if run in (1, self.product.k.extent) or (self.instruction is None and run % self.lanes == 0):
            return 0
        return next((n for n in range(min(run, self.depth), 0, -1) if run % n == 0 and n % step == 0), 0)

    def _instruction(self, usable: Sequence[Instruction]) -> Instruction | None:
        """One that the right operand has been packed for, or that it can be dequantised for."""
        product = self.product
        offered = [each for each in usable if each.takes(*product.dtypes)]
        if not self.dequantises:
            width, depth = product.panels() or (0, 1)
            offered = [each for each in offered if each.depth == depth and width % self.blocking.tile_columns == 0]
        return self.planner.choices.dot_instruction(offered, product.shape(self.entry), True) if offered else None

    def _slices(self, run: int | None) -> tuple[int, int | None]:
        """The depth of a slice, and the length of the pieces that make it up, if it is cut into any.

        The blocking counts a dot instruction's terms as one, since they take as much of the cache as one wide term.
        """
        blocking, k, step = self.blocking, self.product.k.extent, self.step
        depth, prefetches = blocking.depth * step, self.streamed or self.streamed_lhs

        def divisor(steps: int) -> int:
            return next((n for n in range(steps * step, 0, -step) if run and run % n == 0), 0)

        # One prefetch for each piece then covers the next block, with no bursts.
        piece = divisor(min(_LONGEST_PIECE, max(blocking.row_tiles, 8) if self.streamed else 8)) if prefetches else 0
        if not run and prefetches and k % depth == 0:  # a symbolic length, in whole slices
            return depth, math.gcd(blocking.depth, 8) * step
        if not run or run % step or (run == k and piece < 4 * step):
            return depth, None
        piece = piece if piece >= 4 * step else divisor(blocking.depth)
        return -(-(k.offset // piece) // -(-k.offset // depth)) * piece, piece

    @cached_property
    def streamed_lhs(self) -> loop.LoadOp | None:
        """The load of the left operand, if that is much the larger one and comes from memory in rows."""
        product, load = self.product, plain_load(self.product.op.lhs.block)
        if load is None or not self._is_outside(load) or not runs_along(product.op.lhs.block, product.k):
            return None
        is_tall = self.entry.estimate(product.m.extent) >= 4 * self.entry.estimate(product.n.extent)
        return load if is_tall and self.planner.choices.prefetches(bytes_of(load.source, self.entry)) else None

    @cached_property
    def streamed(self) -> loop.LoadOp | None:
        """The load of the right operand, or of its largest packed part, if it is worth prefetching."""
        product, load = self.product, plain_load(self.product.op.rhs.block)
        if load is None and product.panel():
            load = max(product.rhs_loads(), key=lambda op: bytes_of(op.source, self.entry))
        if load is None or not self._is_outside(load) or self.streamed_lhs is not None:
            return None
        return (
            load if self.entry.estimate(product.n.extent * product.k.extent) * self.dtype.size > _CACHED_BYTES else None
        )

    def _is_outside(self, load: loop.LoadOp) -> bool:
        return not loop.is_internal(load.source) and isinstance(self.product.owner, loop.NestOp)

    def reads_rhs_in_place(self) -> bool:
        product, columns = self.product, self.blocking.tile_columns
        if self.instruction is not None:
            return not self.dequantises
        if (load := plain_load(product.op.rhs.block)) is None:
            return False
        offset, panel = self.planner.addresses[load], product.panel()
        step = offset.stride(product.k.name)
        if step is None or not step.names <= set(self.entry.sizes):
            return False
        if offset.stride(product.n.name) != 1 and not (panel and panel % columns == 0):
            return False
        is_near = self.entry.estimate(step) <= 2 * columns
        return self.blocking.row_tiles <= 2 or (is_near and dtype_of(load.result) is self.dtype)

    def transposes_rhs(self) -> bool:
        """Return True if the right operand is best packed in square tiles."""
        product, ops = self.product, self.product.op.rhs.block.ops
        by_row, square = (
            self.planner.body_time(ops, Vector(product.n, self.lanes, rows)) for rows in (None, product.k)
        )
        return square < by_row and self.lanes <= 16

    def lhs_suits(self, instruction: Instruction) -> bool:
        """Whether the instruction can take the left operand from where it lies."""
        load = plain_load(self.product.op.lhs.block)
        if load is None or dtype_of(load.result) is not instruction.lhs:
            return False
        return self.product.adjacent_terms() % instruction.depth == 0

    def lhs_runs_along_rows(self) -> bool:
        product, rows = self.product, self.blocking.tile_rows
        vectors = (Vector(axis, self.lanes) for axis in (product.k, product.m))
        along_k, along_m = (self.planner.body_time(product.op.lhs.block.ops, vector) for vector in vectors)
        return self.window < _LONG_WINDOW and rows <= self.lanes and along_m * self.lanes < along_k * rows

    def epilogue(self) -> Vector:
        product, lanes = self.product, self.lanes
        ops = [op for op in product.owner.block.ops if op is not product.op]
        widths = self.planner.choices.vector_widths(self.dtype.size, sum(map(op_cost, ops)))
        fitting = [width for width in widths if width > lanes and self.blocking.tile_columns % width == 0]
        vectors = [Vector(product.n, width) for width in (*fitting, lanes)]
        if 2 <= lanes <= min(16, self.height):
            vectors.append(Vector(product.n, lanes, product.m))
        return min(vectors, key=lambda vector: (self.planner.body_time(ops, vector) + 2) / vector.width)

    def far_accesses(self) -> list[loop.Access]:
        """Those of the epilogue whose stretches in a band are too short for the hardware to follow."""
        product, found = self.product, list[loop.Access]()
        for op in product.owner.block.ops if self.entry.estimate(product.n.extent) > self.width else ():
            if isinstance(op, loop.Access) and not isinstance(op.tensor.owner, loop.LocalOp):
                layout, offset = layout_of(op.tensor), self.planner.addresses[op]
                is_large = (
                    self.entry.estimate(layout.count) * layout.dtype.size > self.planner.choices.target.l2_bytes // 4
                )
                if is_large and offset.stride(product.n.name) == 1 and product.m.name in offset.names:
                    found.append(op)
        return found


def schedule_product(draft: Draft, shape: ProductShape) -> None:
    """The product is one of the draft's estimate. If it is the whole nest, its blocks are the grid."""
    product, blocking, lanes, epilogue = shape.product, shape.blocking, shape.lanes, shape.epilogue()
    names = draft.fresh(*_NAMES.split())
    top, rows, left, columns, slice_, terms, band, row, panel, column, piece, term, dots, depth, sums, rhs, lhs = names
    batch, has_one_slice = [axis.name for axis in product.batch], product.k.extent.ceildiv(shape.depth) == 1

    draft.split(product.m.name, shape.height, top, rows)
    draft.split(product.n.name, shape.width, left, columns)
    draft.split(product.k.name, shape.depth, slice_, terms)
    draft.reorder(*batch, top, left, rows, columns)
    if isinstance(product.owner, loop.NestOp):
        with draft.attempt():
            draft.parallel(*batch, top, left)

    # The sums of a whole block are kept if there are several slices, or if the epilogue takes square tiles of them.
    if epilogue.rows is not None:
        draft.accumulate(slice_, outside=rows, name=sums)
        # Far lines of the result may share a set of the cache, so only a few are written at a time.
        draft.reorder(f"{sums}_{columns}", f"{sums}_{rows}")
        draft.vectorize(f"{sums}_{rows}", lanes, dim=1)
    draft.split(rows, blocking.tile_rows, band, row)
    if epilogue.rows is None:
        draft.accumulate(
            slice_, outside=row if has_one_slice else band, finish="" if has_one_slice else band, name=sums
        )
    draft.vectorize(f"{sums}_{columns}", epilogue.width)
    draft.split(columns, blocking.tile_columns, panel, column)
    draft.reorder(panel, row, column)
    each_slice = left if has_one_slice else slice_

    if shape.instruction is None and not shape.reads_rhs_in_place():
        draft.stage("rhs", of=terms, at=each_slice, layout=[panel, terms, column], name=rhs)
        _fill_panels(draft, shape, rhs, f"{rhs}_{terms}", f"{rhs}_{column}")
    instruction, summed = shape.instruction, terms
    is_staged = shape.run is None if instruction is None else not shape.lhs_suits(instruction)
    dtype, step = "" if instruction is None else instruction.lhs, shape.step
    if is_staged and shape.lhs_runs_along_rows():
        # It is read in its own order. Spare terms keep the bands from sharing sets of the cache.
        pitch, layout = power_of_two_above(blocking.tile_rows), [band, terms, row]
        if step > 1:
            draft.split(terms, step, dots, summed := depth)
            layout = [band, dots, row, depth]
        spare = [0, -(-lanes // pitch), 0, 0][: len(layout)]
        draft.stage("lhs", of=summed, at=each_slice, layout=layout, spare=spare, name=lhs, dtype=dtype)
        draft.reorder(f"{lhs}_{layout[1]}", f"{lhs}_{band}")
        with draft.attempt():
            draft.pad(f"{lhs}_{row}", to=pitch, filling="zero")
        if step > 1:
            draft.vectorize(f"{lhs}_{depth}", dim=1)
        draft.vectorize(f"{lhs}_{row}", pitch)
    elif is_staged:
        draft.stage("lhs", of=terms, at=band, layout=[row, terms], name=lhs, dtype=dtype)
        _pad(draft, f"{lhs}_{row}", "repeat")
        if shape.window:
            draft.split(f"{lhs}_{terms}", shape.window, f"{lhs}_{piece}", f"{lhs}_{term}")
        draft.vectorize(f"{lhs}_{term if shape.window else terms}", lanes * step)
    if instruction is not None and summed == terms and (shape.piece is not None or not shape.reads_rhs_in_place()):
        draft.split(terms, step, dots, summed := depth)
    if instruction is not None and not shape.reads_rhs_in_place():
        layout = [panel, dots, column, depth]
        draft.stage("rhs", of=depth, at=each_slice, layout=layout, name=rhs, dtype=instruction.rhs)
        draft.reorder(f"{rhs}_{depth}", f"{rhs}_{column}")
        draft.merge(f"{rhs}_{dots}", f"{rhs}_{depth}", into=f"{rhs}_{terms}")
        _fill_panels(draft, shape, rhs, f"{rhs}_{terms}", f"{rhs}_{column}")

    with draft.attempt():
        draft.skip(panel)
    _pad(draft, row, "repeat")
    _pad(draft, column, "zero")
    draft.vectorize(row, dim=1)
    draft.vectorize(column)
    if not shape.fixes_order:
        draft.use("dot" if instruction is None else instruction.name, summed)

    if shape.piece is not None:
        draft.split(dots if summed == depth else terms, shape.piece // step, piece, term)
        if shape.streamed is not None:
            with draft.attempt():
                draft.prefetch(draft.name_of(shape.streamed), piece, blocking.tile_columns * step, ahead=each_slice)
        if (load := shape.streamed_lhs) is not None:
            with draft.attempt():
                draft.prefetch(draft.name_of(load), piece, LINE_BYTES // dtype_of(load.result).size, ahead=band)
    for tensor in dict.fromkeys(map(draft.name_of, shape.far_accesses() if epilogue.rows is None else ())):
        with draft.attempt():
            draft.prefetch(tensor, band, min(shape.width, 4 * blocking.tile_columns))


def _fill_panels(draft: Draft, shape: ProductShape, local: str, terms: str, column: str) -> None:
    """Vectorise the loop that stages the right operand."""
    lanes = shape.lanes
    if shape.fields is not None and shape.depth % shape.fields.period == 0:
        draft.split(column, lanes, part := f"{local}_part", column)
        draft.reorder(part, terms)
        axes = split_fields(draft, terms, shape.fields, lanes)
        draft.unroll(axes.field)
        draft.vectorize(axes.cell, dim=1)
    elif shape.transposes_rhs():
        draft.reorder(column, terms)
        draft.vectorize(terms, lanes, dim=1)
    elif shape.instruction is not None:
        draft.vectorize(terms, 4 * shape.instruction.depth, dim=1)
    draft.vectorize(column, lanes)


def _pad(draft: Draft, name: str, filling: str) -> None:
    """Where it is refused, the short tile is masked instead."""
    if (axis := draft.axis_of(name)).extent != axis.factor:
        with draft.attempt():
            draft.pad(name, filling=filling)
