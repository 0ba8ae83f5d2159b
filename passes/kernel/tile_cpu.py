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

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import kernel, loop
from toroid.dialects.entry import Entry
from toroid.dialects.fields import count
from toroid.dialects.types import BufferType, layout_of
from toroid.passes import rewriting
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of
from toroid.passes.cse import structure
from toroid.passes.kernel.builder import KernelBuilder
from toroid.passes.kernel.grid import Grid
from toroid.passes.kernel.matmul import MatmulSchedule, blocking_for
from toroid.passes.kernel.plan import Planner
from toroid.passes.kernel.sweep import sweep_all
from toroid.passes.kernel.tiler import Tiler
from toroid.passes.loop.analysis import accesses, nests, work


@dataclass(frozen=True)
class TileForCpu(ModulePass):
    """Tile and vectorise nests into kernels for a CPU."""

    name = "tile-cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices, taken = Entry(op), choices_of(ctx), kernel.kernels_of(op)
        names = (name for number in itertools.count() if (name := f"kernel{number}") not in taken)
        built: dict[Hashable, tuple[str, tuple[int, ...]]] = {}
        for nest in nests(entry):
            key, inputs = structure(nest)
            if key not in built:
                function = _kernel(nest, inputs, next(names), entry, choices)
                op.body.block.insert_op_before(function, entry.func)
                built[key] = function.symbol.data, _in_place(nest, inputs)
            callee, in_place = built[key]
            rewriting.replace(nest, kernel.CallOp.make(inputs, nest.result_types, callee=callee, in_place=in_place))


def _kernel(nest: loop.NestOp, inputs: Sequence[SSAValue], name: str, entry: Entry, choices: Choices) -> kernel.FuncOp:
    tensors = [*inputs, *nest.block.args]
    builder = KernelBuilder(entry.sizes, [BufferType(layout_of(tensor)) for tensor in tensors])
    builder.location = nest.location
    for number, buffer in enumerate(builder.body.args):
        buffer.name_hint = f"in{number}" if number < len(inputs) else f"out{number - len(inputs)}"
    planner, grid = Planner(nest, entry, choices), Grid(builder)
    tiler = Tiler(builder, dict(zip(tensors, builder.body.args, strict=True)), planner.addresses, {})
    if count(nest.axes.data) == 0:
        pass
    elif (blocking := blocking_for(nest, planner)) is not None:
        MatmulSchedule(nest, blocking, planner, tiler, grid).build()
    else:
        _vectorise(nest, planner, tiler, grid)
    rewriting.erase_unused(builder.body)
    threads = work(nest) // choices.work_per_thread() + 1
    function = kernel.FuncOp.make([], [], [builder.body], symbol=name, grid=tuple(grid.axes), threads=threads)
    function.location = nest.location
    return function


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


def _in_place(nest: loop.NestOp, inputs: Sequence[SSAValue]) -> tuple[int, ...]:
    """Pairs of a result and an input that is read only at the index being written, and before it is."""
    pairs: list[int] = []
    order = {access: at for at, access in enumerate(accesses(nest))}
    for result in range(len(nest.results)):
        store = nest.store_of(result)
        for operand, tensor in enumerate(inputs):
            if store is not None and tensor.type == store.tensor.type:
                loads = (access for access in order if access.tensor is tensor)
                if all(load.index == store.index and order[load] < order[store] for load in loads):
                    pairs += [result, operand]
    return tuple(pairs)
