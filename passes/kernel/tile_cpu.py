"""Tile and vectorise each nest for a CPU, as a kernel. Nests that are alike share one.

                                      kernel.func @kernel0(%x, %out) grid (p < 64) {
%y = loop.nest (i < 64, j < 40)         kernel.for t = 0 to 2 {
  store exp(%x[i, j]) ...        =>       ... kernel.load %x[40*p + 16*t + lane0] : f32<16> ...
                                        }
                                        ... kernel.load %x[40*p + lane0 + 32] if (lane0 < 8) ...
                                      }
                                      %y = kernel.call @kernel0(%x)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import kernel, loop
from toroid.dialects.entry import Entry
from toroid.dialects.fields import count
from toroid.passes import rewriting
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of
from toroid.passes.kernel.builder import KernelBuilder
from toroid.passes.kernel.grid import Grid
from toroid.passes.kernel.matmul import schedule_for
from toroid.passes.kernel.outline import Outliner, Tiled, buffer_types, in_place_pairs, name_buffers
from toroid.passes.kernel.plan import Planner
from toroid.passes.kernel.sweep import sweep_all
from toroid.passes.kernel.tiler import Tiler
from toroid.passes.kernel.versions import specialised, tiny_sizes, with_version
from toroid.passes.loop.analysis import work


@dataclass(frozen=True)
class TileForCpu(ModulePass):
    """Tile and vectorise nests into kernels for a CPU."""

    name = "tile-cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices = Entry(op), choices_of(ctx)

        def tile(nest: loop.NestOp, inputs: Sequence[SSAValue]) -> Tiled:
            function = _kernel(nest, inputs, entry, choices)
            if sizes := tiny_sizes(nest, entry, choices):
                function = with_version(
                    function, _kernel(*specialised(nest, inputs, sizes), entry, choices), sizes, entry
                )
            return Tiled([function], in_place_pairs(nest, inputs))

        Outliner(op, tile).run()


def _kernel(nest: loop.NestOp, inputs: Sequence[SSAValue], entry: Entry, choices: Choices) -> kernel.FuncOp:
    tensors = [*inputs, *nest.block.args]
    builder = KernelBuilder(entry.sizes, buffer_types(nest, inputs))
    builder.location = nest.location
    name_buffers(builder.body.args, len(inputs))
    planner, grid = Planner(nest, entry, choices), Grid(builder)
    tiler = Tiler(builder, dict(zip(tensors, builder.body.args, strict=True)), planner.addresses, {})
    if count(nest.axes.data) == 0:
        pass
    elif (schedule := schedule_for(nest, planner, tiler)) is not None:
        schedule.build(grid)
    else:
        for inner in (op for op in nest.block.ops if isinstance(op, loop.ForOp)):
            if (schedule := schedule_for(inner, planner, tiler)) is not None:
                tiler.scheduled[inner] = schedule.build_inside
        _vectorise(nest, planner, tiler, grid)
    rewriting.erase_unused(builder.body)
    threads = work(nest) // choices.work_per_thread() + 1
    return kernel.FuncOp.make([], [], [builder.body], symbol="kernel", grid=tuple(grid.axes), threads=threads)


def _vectorise(nest: loop.NestOp, planner: Planner, tiler: Tiler, grid: Grid) -> None:
    """The axes before the first tiled one are the grid. That one is cut up too, if the grid is small."""
    time, tiler.plan = planner.plan(nest)
    sweeps = tiler.sweeps(nest, tiler.plan.get(nest))
    while sweeps and sweeps[0].width == 1:
        grid.add_axis(sweeps.pop(0).axis)
    programs = count(grid.axes)
    if sweeps and (programs.constant or 0) < 16 * planner.choices.target.cores:
        tiles = sweeps[0].tiles
        length = max(int(planner.choices.work_per_program() * planner.entry.estimate(programs * tiles) / time), 1)
        if tiles.constant is None or tiles.constant > length:
            first = grid.add(tiles.ceildiv(length)) * length
            sweeps[0] = replace(sweeps[0], window=(first, first + length))
    sweep_all(tiler.builder, sweeps, grid.scope, (), lambda scope, _: tiler.block(nest.block, scope))
