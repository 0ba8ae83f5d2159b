"""Cut a long scan with few rows into pieces that programs can take at once.

                                                  %pieces = graph.reshape %x : f32[256, 4096]
    %y = graph.scan %x kind add dim 0     =>      %totals = graph.reduce %pieces kind add dims [1]
      : f32[1048576]                              %before = the scan of %totals, moved along by one
                                                  %y = %before + (graph.scan %pieces kind add dim 1)

The input is read twice, and no program waits for another.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import graph
from toroid.dialects.core.entry import Entry
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, replaced, shape_of
from toroid.dialects.index import product
from toroid.passes.choices import ReductionShape
from toroid.passes.context import choices_of
from toroid.passes.rewriting import replace_results


@dataclass(frozen=True)
class SplitScans(ModulePass):
    """Split scans that have too few rows to occupy a GPU."""

    name = "split-scans"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        for scan in [each for each in entry.block.ops if isinstance(each, graph.ScanOp)]:
            shape, dim = graph.shape_of(scan.results[0]), scan.dim.data
            if scan.kind.data not in ("add", "mul", "max", "min"):
                continue
            rows, is_last = entry.estimate(product(replaced(shape, dim))), product(shape[dim + 1 :]) == 1
            if length := choices_of(ctx, op).scan_piece(ReductionShape(rows, entry.estimate(shape[dim]), is_last)):
                builder = GraphBuilder.before(scan, entry)
                result = _in_pieces(builder, builder.term(scan.operands[0]), scan, length)
                replace_results(scan, [builder.laid_out(result.cast(scan.layout.dtype), scan.layout).value])


def _in_pieces(builder: GraphBuilder, x: Term, scan: graph.ScanOp, length: int) -> Term:
    x, shape, dim, kind = x.cast(x.dtype.widened), shape_of(x), scan.dim.data, scan.kind.data
    count, (identity,) = shape[dim].ceildiv(length), scan.reduction.identities([x.dtype])
    padded = builder.pad(x, [0] * len(shape), replaced(shape, dim, count * length), identity)
    pieces = builder.reshape(padded, replaced(shape, dim, count, length))
    (ends,) = builder.scan(builder.reduce(pieces, kind, [dim + 1], keep=True), kind, dim)
    before = builder.pad(ends, [int(at == dim) for at in range(len(shape) + 1)], shape_of(ends), identity)
    (within,) = builder.scan([pieces], kind, dim + 1)
    (whole,) = scan.reduction.combine([builder.expand(before, shape_of(pieces))], [within])
    return builder.slice(builder.reshape(whole, shape_of(padded)), dim, 0, shape[dim])
