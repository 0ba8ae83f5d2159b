"""Let the producers of a concatenation write straight into it.

    %a = loop.nest (i < 4) ... store to %out[i]           %empty = graph.empty : f32[10]
    %b = loop.nest (i < 6) ... store to %out[i]     =>    %a = loop.nest (i < 4) ... put at %out[i] from %empty
    %y = loop.nest (i < 10) ...                           %y = loop.nest (i < 6) ... put at %out[i + 4] from %a
      if (i < 4) %a[i] else %b[i - 4]

Some part must be stored only for this, such as a matrix product. Each other part gets a nest of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Operation, OpResult, SSAValue

from toroid.dialects import graph, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import layout_of
from toroid.dialects.index import ZERO, Expr, Ranges
from toroid.passes.loop.builder import Index, NestBuilder
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import erase, insert_before, replace_results
from toroid.passes.steps.store_into.redirect import may_redirect, only_choice, redirected


@dataclass(frozen=True)
class _Part:
    block: Block
    start: Expr
    stop: Expr


@dataclass(frozen=True)
class Concatenation:
    nest: loop.NestOp
    store: loop.StoreOp
    axis: Axis
    dim: int
    parts: Sequence[_Part]
    stored: Mapping[Operation, tuple[_Part, OpResult]]
    """By the nest that makes it, each part that can be written in place."""

    @staticmethod
    def of(nest: loop.NestOp, entry: Entry) -> Concatenation | None:
        if (body := only_choice(nest)) is None or not layout_of(body[1].destination).names.isdisjoint(entry.binders):
            return None
        choice, store = body
        written = list(zip((i.name for i in store.index.data), layout_of(store.destination).shape, strict=True))
        wholes = {axis: _Part(nest.block, ZERO, axis.extent) for axis in nest.axes.data if axis in written}
        axis = next((axis for axis, whole in wholes.items() if _border(choice, axis, whole, entry) is not None), None)
        if axis is None:
            return None
        dim, parts = written.index(axis), list(_parts(choice, axis, wholes[axis], entry))
        stored = {each.op: (part, each) for part in parts if (each := _stored_part(part, store, dim)) is not None}
        return Concatenation(nest, store, axis, dim, parts, stored) if stored else None

    def rewrite(self, entry: Entry) -> SSAValue:
        nest, producers = self.nest, sorted(self.stored, key=entry.block.get_operation_index)
        insert_before(producers[0], empty := graph.EmptyOp.make([], nest.result_types))
        whole: SSAValue = empty.result
        moved = [part for part, _ in self.stored.values()]
        for part, tensor in map(self.stored.__getitem__, producers):
            whole = redirected(tensor, partial(_shifted, self.dim, part.start), whole, entry)
        for part in (part for part in self.parts if part not in moved):
            insert_before(nest, new := _nest_for(part, self.axis, nest, self.store, whole, entry))
            whole = new.results[0]
        replace_results(nest, [whole])
        for producer in producers:
            erase(producer)
        return whole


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
