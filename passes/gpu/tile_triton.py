"""Tile each nest for a GPU, as a kernel. Nests that are alike share one.

                                          kernel.func @exp_0(%x, %out) grid (p < 3) warps 4 {
    %y = loop.nest (i < 2500)               %a = kernel.load %x[1024*p + lane0] if (1024*p + lane0 < 2500)
      store exp(%x[i]) ...         =>       ...
                                          }
                                          %y = kernel.call @exp_0(%x)

`schedules.py` has the layouts. With `autotune`, each of the tiles that `Choices` offers becomes an alternative
kernel. With `deterministic`, a scatter takes its updates in order, and not with atomics.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import kernel, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import count
from toroid.dialects.core.types import BufferType, Layout, layout_of
from toroid.passes import rewriting
from toroid.passes.analysis.nests import accesses, address, has_inner_loops, ranges_of
from toroid.passes.choices import GpuTile
from toroid.passes.context import PassContext, settings_of
from toroid.passes.gpu.schedules import Schedule, schedule_for
from toroid.passes.gpu.tiler import GpuBuilder
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.outline import Outliner, Tiled, buffer_types, description, in_place_pairs, name_buffers


@dataclass(frozen=True)
class TileForGpu(ModulePass):
    """Tile nests into kernels for a GPU."""

    name = "tile-triton"

    autotune: bool = False
    deterministic: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.outliner(op, settings_of(ctx)).run()

    def outliner(self, module: ModuleOp, context: PassContext) -> Outliner:
        return Outliner(module, partial(self._tile, Entry(module), context))

    def _tile(self, entry: Entry, context: PassContext, nest: loop.NestOp, inputs: Sequence[SSAValue]) -> Tiled:
        schedule = schedule_for(nest, entry, context, deterministic=self.deterministic)
        if not (tiles := schedule.tiles):
            raise CompileError("tile-triton: Choices.allows refuses every configuration of this nest", nest)
        first, *others = [_kernel(schedule, tile, inputs) for tile in (tiles if self.autotune else tiles[:1])]
        alike = [each for each in others if each.block.arg_types == first.block.arg_types and not first.is_cooperative]
        extra = [layout_of(buffer) for buffer in first.block.args[len(inputs) + len(nest.results) :]]
        # Threads of one program can hold copies of an element, so only a plain map may write over its input.
        in_place = in_place_pairs(nest, inputs, stores=not has_inner_loops(nest))
        if first.is_cooperative:
            return Tiled([first], in_place, extra[1:-1], extra[-1])
        return Tiled([first, *alike], in_place, extra)


def _kernel(schedule: Schedule, tile: GpuTile, inputs: Sequence[SSAValue]) -> kernel.FuncOp:
    nest = schedule.nest
    if any(size.bit_count() != 1 for size in tile.shape):
        raise ValueError(f"the sizes of {tile} must be powers of two")
    builder = GpuBuilder(schedule.entry.sizes, buffer_types(nest, inputs))
    builder.location = nest.location
    buffers, ranges = dict(zip([*inputs, *nest.block.args], builder.body.args, strict=True)), ranges_of(nest)
    addresses = {each: address(each, ranges) for each in accesses(nest)}
    tiler, grid = schedule.tiler_type(builder, buffers, addresses), Grid(builder)
    if (semaphores := schedule.semaphores(tile)) is not None:
        counters = BufferType(Layout.of(DType.I32, [semaphores]))
        builder.body.insert_arg(counters, len(inputs))
        tiler.semaphores = builder.body.insert_arg(counters, len(builder.body.args))
    if count(nest.axes.data) != 0:
        schedule.build(tile, tiler, grid)
    rewriting.erase_unused(builder.body)
    builder.drop_unread_workspaces()
    rewriting.erase_unused(builder.body)
    if (early := tiler.semaphores) is not None:  # they go last, after the workspaces
        early.replace_all_uses_with(builder.body.insert_arg(early.type, len(builder.body.args)))
        builder.body.erase_arg(builder.body.args[builder.body.args.index(early)])
    name_buffers(builder.body.args, len(inputs) + (semaphores is not None))
    properties = {"grid": tuple(grid.axes), "threads": count(grid.axes), "warps": tile.warps, "stages": tile.stages}
    return kernel.FuncOp.make([], [], [builder.body], symbol=f"{description(nest)}_", **properties)
