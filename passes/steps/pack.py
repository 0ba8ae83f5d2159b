"""Give the right operand of a product a nest of its own, which lays it out in panels. A narrow one stays narrow.

                                    pack k columns 64      %panels = loop.nest (p < 4, k < 96, j < 64) ...
loop.contract (k < 96) ... by {                              store %w[64*p + j, k] to %out[p, k, j]
  loop.load %w[j, k]                       =>              loop.contract (k < 96) ... by {
}                                                            loop.load %panels[j floordiv 64, k, j mod 64]

Of a quantised operand, the integers and the scales are packed apart, in the fewest bits that hold them. The arithmetic
that joins them stays in the product.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import loop, schedule
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import Op, yielded
from toroid.dialects.core.types import TensorType, delinearised, dtype_of
from toroid.dialects.elem.term import Term
from toroid.dialects.index import ONE, ZERO, Expr
from toroid.passes.analysis.contractions import Product, address_of, before_widening, plain_load
from toroid.passes.analysis.narrow_parts import Part, exprs_in, narrow_parts, needed_ops, run_of_equals
from toroid.passes.analysis.nests import typical_step
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import erase, insert_before
from toroid.passes.steps.program import Program
from toroid.passes.steps.tree import Refused


def check(nest: loop.NestOp, step: schedule.PackOp, program: Program) -> Product:
    if (product := Product.with_columns(nest)) is None:
        raise Refused("the nest is not a product with columns and one summed axis")
    check_summed_axis(product, step.axis.data)
    check_operand(product)
    return product


def check_summed_axis(product: Product, name: str) -> None:
    if product.k.name != name:
        raise Refused(f"the product sums over {product.k.name}, not {name}")


def check_operand(product: Product) -> None:
    if any(isinstance(op, loop.Loop) for op in product.op.rhs.walk()):
        raise Refused("the right operand has a loop in it")


def is_packed(product: Product, columns: int) -> bool:
    return product.panel() in (columns, 2 * columns)


def rewrite(nest: loop.NestOp, step: schedule.PackOp, product: Product, program: Program) -> loop.NestOp:
    in_panels(product, step.columns.data, program.entry, step.depth.data)
    return nest


def in_panels(product: Product, columns: int, entry: Entry, depth: int = 1) -> None:
    block = product.op.rhs.block
    (result,) = yielded(block)
    is_whole = depth > 1 or any(isinstance(op, loop.CheckDivisorOp) for op in block.walk())
    parts = [Part.whole(before_widening(result))] if is_whole else narrow_parts(product)
    reader = NestBuilder(entry.sizes, [], [])
    reader.reserve(
        name for op in product.owner.walk() if isinstance(op, Op) for name in (*op.defines(), *op.defines_inside())
    )
    reader.location, copier = product.op.location, Copier(reader)
    for part in parts:
        panels = _Panels(product, part, columns, depth)
        insert_before(product.owner, nest := panels.written(entry))
        nest.location = product.owner.location
        copier.values[part.value] = panels.read(reader, nest.results[0])
    copier.copy_ops(needed_ops(block, [result], given=copier.values))
    reader.insert(loop.YieldOp.make([copier[result]]))
    _refill(block, [reader.block.detach_op(op) for op in list(reader.block.ops)])


@dataclass(frozen=True)
class _Panels:
    """One part of the operand, as `[batch..., panel, line, column]`. With a depth, each of those has so many terms."""

    product: Product
    part: Part
    columns: int
    depth: int

    @cached_property
    def batch(self) -> dict[Axis, int]:
        """The axes that the operand depends on, and how many neighbours share it, as grouped heads share their keys."""
        exprs = exprs_in(self.product.op.rhs.block.ops)
        return {axis: run for axis in self.product.batch if (run := run_of_equals(exprs, axis))}

    @property
    def terms_in_line(self) -> int:
        """Zero is all of them."""
        return self.part.group * self.part.per_cell * self.depth

    def written(self, entry: Entry) -> loop.NestOp:
        product, part, batch = self.product, self.part, self.batch
        lines = product.k.extent.ceildiv(self.terms_in_line) if self.terms_in_line else ONE
        shape = [axis.extent.ceildiv(run) for axis, run in batch.items()]
        shape += [product.n.extent.ceildiv(self.columns), lines, Expr.of(self.columns)]
        # One axis runs over all the terms, so that a square tile of them can be transposed in registers.
        extents = [*shape[:-2], lines * self.depth, shape[-1]]
        shape += [Expr.of(self.depth)] * (self.depth > 1)
        builder = NestBuilder(entry.sizes, [TensorType.of(part.cell, shape)], extents)
        builder.location, index = product.op.location, index_of(builder.axes)
        outer, (panel, line, within) = index[: len(batch)], index[len(batch) :]
        names = {
            **{axis.name: at * run for (axis, run), at in zip(batch.items(), outer, strict=True)},
            product.n.name: panel * self.columns + within,
        }
        first = line * (self.terms_in_line // self.depth)
        if self.depth > 1:
            index = [*outer, panel, line // self.depth, within, line % self.depth]
        elif self.terms_in_line == 1 and plain_load(product.op.rhs.block) is not None:
            first = index[len(batch) + 1] = _in_memory_order(product, line, entry)
        cell = self._word(builder, names, first) if part.per_cell > 1 else self._element(builder, names, first).value
        builder.store(cell, builder.outputs[0], index)
        return builder.finish()

    def _word(self, builder: NestBuilder, names: Mapping[str, Expr], first: Expr) -> SSAValue:
        part, axes = self.part, builder.new_axes([Expr.of(self.part.per_cell)])
        (at,) = index_of(axes)

        def field() -> list[SSAValue]:
            shift = builder.term(builder.value(at * part.bits)).cast(part.cell)
            return [((self._element(builder, names, first + at) & (1 << part.bits) - 1) << shift).value]

        return builder.loop(axes, ["add"], field)[0]

    def _element(self, builder: NestBuilder, names: Mapping[str, Expr], term: Expr) -> Term:
        """Zero beyond the last column or term."""
        product, part, block = self.product, self.part, self.product.op.rhs.block
        copier = Copier(builder, {**names, product.k.name: term})

        def element() -> list[SSAValue]:
            copier.copy_ops(block.ops if part.group == 1 else needed_ops(block, [part.value]))
            return [builder.cast(copier[part.value], part.cell)]

        inside = [product.n.extent - 1 - names[product.n.name], product.k.extent - 1 - term]
        return builder.term(builder.branch(inside, element, lambda: [builder.constant(0, part.cell)])[0])

    def read(self, builder: NestBuilder, panels: SSAValue) -> SSAValue:
        part, column, term = self.part, Expr.of(self.product.n.name), Expr.of(self.product.k.name)
        line = term // self.terms_in_line if self.terms_in_line else ZERO
        index = [Expr.of(axis.name) // run for axis, run in self.batch.items()]
        index += [column // self.columns, line, column % self.columns]
        cell: Term = builder.term(builder.load(panels, index + [term % self.depth] * (self.depth > 1)))
        if part.per_cell > 1:  # to the top of the cell and down again, which keeps its sign if it has one
            spare = 8 * part.cell.size - part.bits
            above = builder.term(builder.value(-(term % part.per_cell) * part.bits + spare)).cast(part.cell)
            cell = ((cell << above) >> spare).cast(DType.I32)
        return builder.cast(cell.value, dtype_of(part.value))


def _refill(block: Block, ops: list[Operation]) -> None:
    old = list(block.ops)
    for op in ops:
        insert_before(old[0], op)
    for each in reversed(old):
        erase(each)


def digits_of(axis: Axis, offset: Expr) -> list[tuple[int, int]]:
    """The place value and the extent of each digit that an offset takes an axis apart into."""
    calls = [call for call in offset.calls() if call.left.name == axis.name and call.divides]
    places = {1, *(call.right.constant or 0 for call in calls)}
    for call in offset.calls():
        inner = call.left.atom
        if call.kind == "mod" and inner in calls and not isinstance(inner, str) and inner is not None:
            places.add((inner.right * call.right).constant or 0)
    bounds = sorted({*places, axis.extent.constant or 0})
    pairs = list(pairwise(bounds))
    return (
        [(low, high // low) for low, high in pairs] if bounds[0] and not any(high % low for low, high in pairs) else []
    )


def _in_memory_order(product: Product, position: Expr, entry: Entry) -> Expr:
    """The k that is read at a position, so that the operand is read from front to back."""
    load = plain_load(product.op.rhs.block)
    if load is None or len(digits := digits_of(product.k, offset := address_of(load))) < 2:
        return position
    name = product.k.name
    digits.sort(key=lambda digit: -typical_step(offset.substitute({name: Expr.of(name) * digit[0]}), name, entry))
    index = delinearised(position, [Expr.of(extent) for _, extent in digits])
    return sum((i * place for i, (place, _) in zip(index, digits, strict=True)), ZERO)
