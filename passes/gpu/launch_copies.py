"""Make each copy on the device a kernel, so that it can be recorded in a CUDA graph beside the others.

host.copy %x, %y          =>          host.launch @copy_0(%x, %y)
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from toroid.dialects import host
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import Layout, TensorType, layout_of
from toroid.passes.context import settings_of
from toroid.passes.gpu.tile_triton import TileForGpu
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.rewriting import replace


@dataclass(frozen=True)
class LaunchCopies(ModulePass):
    """Turn copies between buffers into kernels."""

    name = "launch-copies"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, outliner = Entry(op), TileForGpu().outliner(op, settings_of(ctx))
        for copy in entry.block.ops:
            if isinstance(copy, host.CopyOp) and not (layout := layout_of(copy.source)).device:
                order = _outermost_first(layout, entry)
                builder = NestBuilder(entry.sizes, [TensorType(layout)], (layout.shape[dim] for dim in order))
                builder.location = copy.location
                index = [index_of(builder.axes)[order.index(dim)] for dim in range(len(order))]
                source = Block(arg_types=[TensorType(layout)]).args[0]
                builder.store(builder.load(source, index), builder.outputs[0], index)
                (nest := builder.finish()).location = copy.location
                callee = outliner.kernels_for(nest)[0].kernels[0].symbol.data
                replace(copy, host.LaunchOp.make(copy.operands, callee=callee))


def _outermost_first(layout: Layout, entry: Entry) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda dim: -entry.estimate(layout.strides[dim]))
