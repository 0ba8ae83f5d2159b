"""Make the left operand of a product of signed bytes unsigned, for a processor whose widest dot instruction wants that.

    %left = elem.cast %a : i32[...]              %left = elem.cast (%a + 128 as u8) : i32[...]
    %y = graph.matmul %left, %right      =>      %y = elem.sub (graph.matmul %left, %right), (128 * the column sums)

Integers wrap, so it is exact. Under `freeze` the column sums are computed once.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.target import target_of
from toroid.dialects.core.types import dtype_of
from toroid.dialects.graph.builder import GraphBuilder
from toroid.passes.analysis.contractions import before_widening
from toroid.passes.choices import MatmulShape
from toroid.passes.context import choices_of
from toroid.passes.dce import erase_unused_tensors
from toroid.passes.rewriting import replace_results


@dataclass(frozen=True)
class OffsetBytes(ModulePass):
    """Offset signed bytes, so that an instruction for unsigned ones can multiply them."""

    name = "offset-bytes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        products = [each for each in entry.block.ops if isinstance(each, graph.MatmulOp) and _is_of_bytes(each)]
        for each in products:
            (m, k), n = map(entry.estimate, graph.shape_of(each.lhs)[-2:]), entry.estimate(each.layout.shape[-1])
            offered = [x for x in target_of(op).usable_instructions if x.rhs.holds(DType.I8) and x.sum is DType.I32]
            best = choices_of(ctx, op).dot_instruction(offered, MatmulShape(1, m, n, k, 4), entry.is_frozen and m > 1)
            if best is not None and best.lhs is DType.U8:
                replace_results(each, [_offset(each, GraphBuilder.before(each, entry))])
        if products:
            erase_unused_tensors(entry.block)


def _is_of_bytes(op: graph.MatmulOp) -> bool:
    are_bytes = all(dtype_of(before_widening(x)) is DType.I8 for x in op.operands)
    return are_bytes and op.layout.dtype is DType.I32


def _offset(op: graph.MatmulOp, builder: GraphBuilder) -> SSAValue:
    unsigned, rhs = builder.term(before_widening(op.lhs)).bitcast(DType.U8) ^ 128, builder.term(op.rhs)
    (sums,) = builder.reduce(rhs, "add", [len(op.layout.shape) - 2], keep=True)
    result: SSAValue = builder.laid_out(builder.matmul(unsigned.cast(DType.I32), rhs) - sums * 128, op.layout).value
    return result
