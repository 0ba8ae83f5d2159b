"""Load strided blocks through tensor descriptors (TMA).

    kernel.load %a[96*(64*p + lane1) + 32*t + lane0] if (64*p + lane1 < m) : f16<64, 32>
      =>  kernel.load_block %a at [64*p, 32*t] of [m, 96] strides [96, 1] : f16<64, 32>

The address must split into a row and a column with a fixed pitch, and the masks must be exactly the edges of the
matrix. `Choices.uses_descriptor` says which such loads are worth it; all others keep their pointers. A descriptor
costs the host more than a launch, so a tensor with under `fewest` elements does not count as feeding a dot.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument
from xdsl.passes import ModulePass

from toroid.dialects import kernel
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import Expr, Ranges
from toroid.dialects.kernel import LANES
from toroid.passes.context import choices_of
from toroid.passes.rewriting import replace


@dataclass(frozen=True)
class UseDescriptors(ModulePass):
    """Turn loads of strided blocks into descriptor loads."""

    name = "use-descriptors"

    fewest: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        choices, entry = choices_of(ctx, op), Entry(op)
        for function in kernel.kernels_of(op).values():
            for load, ranges in kernel.ranges_in(function).items():
                if not isinstance(load, kernel.LoadOp) or not isinstance(load.source, BlockArgument):
                    continue
                feeds_dot = any(isinstance(use.operation, kernel.DotOp) for use in load.result.uses)
                feeds_dot &= entry.estimate(layout_of(load.source).count) >= self.fewest
                wanted = len(load.shape) == 2 and not function.writes(load.source.index)
                if wanted and choices.uses_descriptor(feeds_dot) and (block := _as_block(load, ranges, function)):
                    replace(load, block)


def _as_block(load: kernel.LoadOp, ranges: Ranges, function: kernel.FuncOp) -> kernel.BlockLoadOp | None:
    offset, lanes, span = load.offset.data, LANES[1::-1], layout_of(load.source).span
    strides = [(offset.stride(lane) or Expr.of(0)).constant or 0 for lane in lanes]
    indirect = {op.index_name for op in function.walk() if isinstance(op, kernel.BindIndexOp)}
    if min(strides) != 1 or max(strides) == 1 or any(not indirect.isdisjoint(e.names) for e in load.exprs()):
        return None
    pitch = max(strides)
    corner = offset.substitute(dict.fromkeys(lanes, Expr.of(0)))
    row = Expr.from_terms((factors, n // pitch) for factors, n in corner.terms if n % pitch == 0 or not factors)
    at = [row if stride == pitch else corner - row * pitch for stride in strides]
    edges, sizes = list(load.conditions.data), []
    for start, lane, stride in zip(at, lanes, strides, strict=True):
        position = start + lane
        edge = next((c for c in edges if (c + position).names.isdisjoint(ranges.bounds)), None)
        size = (span.ceildiv(pitch) if stride == pitch else Expr.of(pitch)) if edge is None else edge + position + 1
        if edge is not None:
            edges.remove(edge)
        # A descriptor counts in 32 bits, and its rows must not overlap.
        most = Expr.of(pitch) if stride == 1 else Expr.of(2**31 - 1) if size.constant is not None else size
        if (
            not ranges.proves(start)
            or not (edge is not None or ranges.within(position, size))
            or not ranges.proves(most - size)
        ):
            return None
        sizes.append(size)
    if edges or not kernel.suits_descriptor(dtype_of(load.result), load.shape, at, strides):
        return None
    return kernel.BlockLoadOp.make(
        load.operands, load.result_types, at=tuple(at), of=tuple(sizes), strides=tuple(strides)
    )
