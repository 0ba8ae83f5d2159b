"""Give the right operand of a product a nest of its own, which lays it out in panels. A narrow one stays narrow.

                                    pack k columns 64      %panels = loop.nest (p < 4, k < 96, j < 64) ...
loop.contract (k < 96) ... by {                              store %w[64*p + j, k] to %out[p, k, j]
  loop.load %w[j, k]                       =>              loop.contract (k < 96) ... by {
}                                                            loop.load %panels[j floordiv 64, k, j mod 64]
"""

from __future__ import annotations

from itertools import pairwise

from xdsl.ir import Block, SSAValue

from toroid.dialects import elem, loop, schedule
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import Op, yielded
from toroid.dialects.core.types import TensorType, TileType, dtype_of
from toroid.dialects.index import ZERO, Expr
from toroid.passes.analysis.contractions import Product, address_of, plain_load
from toroid.passes.analysis.nests import (
    delinearised,
    names_used,
    typical_step,
)
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import erase, insert_before
from toroid.passes.steps.program import Program
from toroid.passes.steps.tree import Refused


def check(nest: loop.NestOp, step: schedule.PackOp, program: Program) -> Product:
    if (product := Product.of(nest)) is None:
        raise Refused("the nest is not a product with rows, columns and one summed axis")
    if product.k.name != step.axis.data:
        raise Refused(f"the product sums over {product.k.name}, not {step.axis.data}")
    check_operand(product)
    return product


def check_operand(product: Product) -> None:
    if any(isinstance(op, loop.Loop) for op in product.op.rhs.walk()):
        raise Refused("the right operand has a loop in it")


def is_packed(product: Product, columns: int) -> bool:
    return product.panel() in (columns, 2 * columns)


def rewrite(nest: loop.NestOp, step: schedule.PackOp, product: Product, program: Program) -> loop.NestOp:
    in_panels(product, step.columns.data, program.entry)
    return nest


def in_panels(product: Product, columns: int, entry: Entry) -> None:
    block, n, k = product.op.rhs.block, product.n, product.k
    load, used = plain_load(block), names_used(product.op.rhs)
    value = yielded(block)[0] if load is None else load.result
    batch = [axis for axis in product.batch if axis.name in used]
    shape = [*(axis.extent for axis in batch), n.extent.ceildiv(columns), k.extent, Expr.of(columns)]
    builder = NestBuilder(entry.sizes, [TensorType.of(dtype_of(value), shape)], shape)
    builder.location = product.op.location
    *outer, panel, step, within = index_of(builder.axes)
    names = {n.name: panel * columns + within, k.name: _in_memory_order(product, step, entry)}
    copier = Copier(builder, {**dict(zip((axis.name for axis in batch), outer, strict=True)), **names})

    def element() -> list[SSAValue]:
        copier.copy_ops(block.ops)
        return [copier[value]]

    (packed,) = builder.branch([n.extent - 1 - names[n.name]], element, lambda: [builder.constant(0, dtype_of(value))])
    builder.store(packed, builder.outputs[0], [*outer, panel, names[k.name], within])
    insert_before(product.owner, panels := builder.finish())
    panels.location = product.owner.location

    column, wide = Expr.of(n.name), dtype_of(yielded(block)[0])
    index = (*index_of(batch), column // columns, Expr.of(k.name), column % columns)
    ops: list[Op] = [loop.LoadOp.make(panels.results, [TileType.of(dtype_of(value))], index=index)]
    if wide is not dtype_of(value):
        ops.append(elem.ApplyOp.of("cast", ops[0].results, wide))
    _refill(block, [*ops, loop.YieldOp.make(ops[-1].results)])


def _refill(block: Block, ops: list[Op]) -> None:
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
