"""Make one product of several that share their left operand.

                                        %w = graph.concat %u, %v dim 1
    %a = graph.matmul %x, %u     =>     %both = graph.matmul %x, %w
    %b = graph.matmul %x, %v            %a = graph.slice %both start [0, 0] ...
                                        %b = graph.slice %both start [0, 64] ...

That saves launches and fills register tiles, but the epilogues no longer fuse, and the joined weights cost a copy
unless they are frozen. `Choices.merges_products` weighs it. Only weights that are there from the start are joined.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import dtype_of
from toroid.dialects.graph.builder import GraphBuilder
from toroid.dialects.index import ZERO
from toroid.passes.choices import MatmulShape
from toroid.passes.context import choices_of, remark
from toroid.passes.dce import erase_unused_tensors
from toroid.passes.rewriting import replace_results


@dataclass(frozen=True)
class MergeProducts(ModulePass):
    """Merge matrix products that share their left operand."""

    name = "merge-products"

    gpu: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        frozen = set(entry.frozen)
        groups: dict[tuple[SSAValue, DType], list[graph.MatmulOp]] = defaultdict(list)
        for each in entry.block.ops:
            plain = isinstance(each, graph.MatmulOp) and len(each.layout.shape) == 2
            if plain and isinstance(each, graph.MatmulOp) and _is_given(_weight(each)):
                groups[each.lhs, each.layout.dtype] += [each] * graph.layout_is_free(each.result)
        for group in (group for group in groups.values() if len(group) > 1):
            (m, k), size = map(entry.estimate, graph.shape_of(group[0].lhs)), dtype_of(group[0].lhs).size
            shapes = [MatmulShape(1, m, entry.estimate(each.layout.shape[1]), k, size) for each in group]
            fixed = entry.is_frozen and all(
                x in frozen or not isinstance(x, BlockArgument) for x in map(_weight, group)
            )
            if choices_of(ctx, op).merges_products(shapes, fixed, self.gpu):
                remark(ctx, group[0], f"merged with {len(group) - 1} more products of the same operand")
                _merge(group, entry)
        erase_unused_tensors(entry.block)


def _weight(op: graph.MatmulOp) -> SSAValue:
    return op.rhs.owner.input if isinstance(op.rhs.owner, graph.TransposeOp) else op.rhs


def _is_given(value: SSAValue) -> bool:
    return isinstance(value, BlockArgument) or isinstance(value.owner, graph.LiteralOp)


def _merge(group: Sequence[graph.MatmulOp], entry: Entry) -> None:
    builder, columns = GraphBuilder.before(group[0], entry), []
    for each in group:
        if isinstance(literal := _weight(each).owner, graph.LiteralOp):
            entry.block.insert_op_before(entry.block.detach_op(literal), entry.block.first_op or entry.returns)
        weight, view = builder.term(_weight(each)), each.rhs.owner
        rhs = builder.transpose(weight, view.dims.data) if isinstance(view, graph.TransposeOp) else weight
        columns.append(builder.swap(rhs, 0, 1))
    widths = [each.layout.shape[1] for each in group]
    joined = builder.stored(builder.concat(columns, 0, (sum(widths, ZERO), graph.shape_of(group[0].lhs)[1])))
    whole = builder.matmul(builder.term(group[0].lhs), builder.swap(joined, 0, 1)).cast(group[0].layout.dtype)
    parts = [builder.slice(whole, 1, sum(widths[:at], ZERO), width) for at, width in enumerate(widths)]
    for each, part in zip(group, parts, strict=True):
        replace_results(each, [part.value])
