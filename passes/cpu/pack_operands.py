"""Lay the right operand of a product out in panels beforehand, where each program would otherwise pack it again.

                                                   %panels = loop.nest (p < 4, k < 96, j < 64) ...
    loop.contract (k < 96) ... by {                  store %w[64*p + j, k] to %out[p, k, j]
      loop.load %w[j, k]                  =>       loop.contract (k < 96) ... by {
    }                                                loop.load %panels[j floordiv 64, k, j mod 64]

A frozen operand is always packed, since `hoist-frozen` then does that only once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import elem, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.op import Op, yielded
from toroid.dialects.core.types import TensorType, TileType, dtype_of
from toroid.dialects.index import ZERO, Expr
from toroid.passes.analysis.contractions import Product, address_of, plain_load
from toroid.passes.analysis.nests import delinearised, names_used, nests, typical_step
from toroid.passes.context import choices_of, supports
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.hoist_frozen import frozen_tensors
from toroid.passes.rewriting import erase, insert_before


@dataclass(frozen=True)
class PackOperands(ModulePass):
    """Pack the right operands that are frozen, or that many programs read."""

    name = "pack-operands"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices = Entry(op), choices_of(ctx, op)
        frozen = frozen_tensors(entry)
        for product in filter(None, map(Product.of, nests(entry) if supports(op, "templates") else ())):
            if (blocking := choices.matmul_blocking(product.shape(entry))) is None:
                continue
            loads = [each for each in product.op.rhs.walk() if isinstance(each, loop.LoadOp)]
            used = names_used(product.op.rhs)
            blocks = product.m.extent.ceildiv(blocking.tile_rows * blocking.row_tiles)
            repeats = entry.estimate(blocks * count(axis for axis in product.batch if axis.name not in used))
            once = bool(loads) and all(load.source in frozen for load in loads) and used.isdisjoint(entry.sizes)
            if once or choices.packs_ahead(repeats, _is_scrambled(product)):
                pack(product, blocking.tile_columns, entry)


def _is_scrambled(product: Product) -> bool:
    """Whether k is several dimensions, in another order than they have in memory."""
    load = plain_load(product.op.rhs.block)
    return (
        load is not None
        and len(_digits(product.k, address_of(load))) > 1
        and address_of(load).stride(product.n.name) != 1
    )


def _digits(axis: Axis, offset: Expr) -> list[tuple[int, int]]:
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
    if load is None or len(digits := _digits(product.k, offset := address_of(load))) < 2:
        return position
    name = product.k.name
    digits.sort(key=lambda digit: -typical_step(offset.substitute({name: Expr.of(name) * digit[0]}), name, entry))
    index = delinearised(position, [Expr.of(extent) for _, extent in digits])
    return sum((i * place for i, (place, _) in zip(index, digits, strict=True)), ZERO)


def pack(
    product: Product, columns: int, entry: Entry, insert: Callable[[Operation, Operation], None] = insert_before
) -> None:
    """Give a product that is a whole nest its right operand in panels. One of a narrow type stays narrow."""
    block, n, k = product.op.rhs.block, product.n, product.k
    if product.panel() in (columns, 2 * columns) or any(isinstance(op, loop.Loop) for op in block.walk()):
        return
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
    insert(product.owner, panels := builder.finish())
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
