"""Let the producers of a concatenation write straight into it.

    %a = loop.nest (i < 4) ... store to %out[i]           %empty = graph.empty : f32[10]
    %b = loop.nest (i < 6) ... store to %out[i]     =>    %a = loop.nest (i < 4) ... put at %out[i] from %empty
    %y = loop.nest (i < 10) ...                           %y = loop.nest (i < 6) ... put at %out[i + 4] from %a
      if (i < 4) %a[i] else %b[i - 4]

It applies where some part is stored only for this, such as a matrix product. Each other part gets a nest of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, OpResult, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import layout_of
from toroid.dialects.index import ZERO, Expr, Ranges
from toroid.passes.analysis.nests import nests
from toroid.passes.context import remark
from toroid.passes.loop.builder import Index, NestBuilder
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.redirect import may_redirect, redirected
from toroid.passes.rewriting import erase, insert_before, replace_results


@dataclass(frozen=True)
class _Part:
    block: Block
    start: Expr
    stop: Expr


@dataclass(frozen=True)
class ConcatInPlace(ModulePass):
    """Write the parts of a concatenation where they belong."""

    name = "concat-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        for nest in nests(entry):
            match list(nest.block.ops):
                case [loop.IfOp() as choice, loop.StoreOp() as store] if tuple(choice.results) == (store.value,):
                    if layout_of(store.destination).names.isdisjoint(entry.binders):
                        _concatenate(ctx, nest, choice, store, entry)


def _concatenate(ctx: Context, nest: loop.NestOp, choice: loop.IfOp, store: loop.StoreOp, entry: Entry) -> None:
    written = list(zip((i.name for i in store.index.data), layout_of(store.destination).shape, strict=True))
    wholes = {axis: _Part(nest.block, ZERO, axis.extent) for axis in nest.axes.data if axis in written}
    axis = next((axis for axis, whole in wholes.items() if _border(choice, axis, whole, entry) is not None), None)
    if axis is None:
        return
    dim, parts = written.index(axis), list(_parts(choice, axis, wholes[axis], entry))
    stored = {each.op: (part, each) for part in parts if (each := _stored_part(part, store, dim)) is not None}
    if not stored:
        return
    producers = sorted(stored, key=entry.block.get_operation_index)
    insert_before(producers[0], empty := graph.EmptyOp.make([], nest.result_types))
    whole: SSAValue = empty.result
    moved = [part for part, _ in stored.values()]
    for part, tensor in map(stored.__getitem__, producers):
        remark(ctx, tensor.op, "written straight into the concatenation at {other}", nest)
        whole = redirected(tensor, partial(_shifted, dim, part.start), whole, entry)
    for part in (part for part in parts if part not in moved):
        insert_before(nest, new := _nest_for(part, axis, nest, store, whole, entry))
        whole = new.results[0]
    replace_results(nest, [whole])
    for producer in producers:
        erase(producer)


def _shifted(dim: int, by: Expr, index: Index) -> Index:
    return [i + by if d == dim else i for d, i in enumerate(index)]


def _border(choice: loop.IfOp, axis: Axis, within: _Part, entry: Entry) -> Expr | None:
    """Where the first branch gives way to the second, if that is all that the op decides."""
    border = (
        choice.conditions.data[0] + axis.name + 1 if len(choice.conditions.data) == len(choice.results) == 1 else None
    )
    if border is None or not border.names <= set(entry.argument_sizes):
        return None
    return border if Ranges().proves(border - within.start) and Ranges().proves(within.stop - border) else None


def _parts(choice: loop.IfOp, axis: Axis, within: _Part, entry: Entry) -> Iterator[_Part]:
    border = _border(choice, axis, within, entry)
    assert border is not None
    for part in (_Part(choice.then.block, within.start, border), _Part(choice.otherwise.block, border, within.stop)):
        match list(part.block.ops):
            case [loop.IfOp() as inner, last] if (
                last.operands[0].owner is inner and _border(inner, axis, part, entry) is not None
            ):
                yield from _parts(inner, axis, part, entry)
            case _:
                yield part


def _stored_part(part: _Part, store: loop.StoreOp, dim: int) -> OpResult | None:
    """The tensor that a part copies whole, if a nest stores it for nothing else."""
    load = part.block.first_op
    if (
        not isinstance(load, loop.LoadOp)
        or load.next_op is not part.block.last_op
        or yielded(part.block)[0] is not load.result
    ):
        return None
    tensor, index = load.source, _shifted(dim, -part.start, store.index.data)
    shape = [part.stop - part.start if d == dim else size for d, size in enumerate(layout_of(store.destination).shape)]
    if not (isinstance(tensor, OpResult) and tensor.has_one_use() and may_redirect(tensor)):
        return None
    return tensor if list(load.index.data) == index and list(layout_of(tensor).shape) == shape else None


def _nest_for(
    part: _Part, axis: Axis, nest: loop.NestOp, store: loop.StoreOp, base: SSAValue, entry: Entry
) -> loop.NestOp:
    extents = (part.stop - part.start if each == axis else each.extent for each in nest.axes.data)
    copier = Copier(builder := NestBuilder(entry.sizes, nest.result_types, extents))
    copier.rename(nest.axes.data, builder.axes)
    copier.names[axis.name] += part.start
    builder.update(copier.copy_block(part.block)[0], base, builder.outputs[0], copier.mapped(store.index.data), "put")
    return builder.finish()
