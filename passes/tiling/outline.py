"""What the tilers share: turn each nest into a call, and give nests that are alike one kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from toroid.dialects import kernel, loop, schedule
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Name, Names, count
from toroid.dialects.core.types import BufferType, Layout, TensorType, layout_of
from toroid.dialects.index import product
from toroid.passes import rewriting
from toroid.passes.analysis.nests import accesses, all_nests
from toroid.passes.cse import structure
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.fusion_legality import determines
from toroid.passes.steps.scheduler import Scheduler


@dataclass(frozen=True)
class Tiled:
    """The kernels of one nest. They take its inputs, any zeros, its results, the workspaces and any semaphores."""

    kernels: Sequence[kernel.FuncOp]
    """The first is called, and the others are its alternatives."""
    in_place: tuple[int, ...]
    steps: Sequence[schedule.Step]
    typical_steps: Sequence[schedule.Step] | None = None
    workspaces: Sequence[Layout] = ()
    semaphores: Layout | None = None
    """A workspace that starts out as a tensor of zeros."""


Tile = Callable[[loop.NestOp, Sequence[SSAValue]], Tiled]


class Outliner:
    def __init__(self, scheduler: Scheduler, tile: Tile) -> None:
        self.scheduler, self.module, self.entry, self.tile = scheduler, scheduler.module, scheduler.entry, tile
        self._taken = set(kernel.kernels_of(self.module))
        self._numbers = itertools.count()
        self._built: dict[Hashable, Tiled] = {}

    def run(self) -> None:
        self.scheduler.refuse_unknown_names()
        for nest in all_nests(self.entry):
            self._call(nest)
        self.scheduler.finish()

    def kernels_for(self, nest: loop.NestOp) -> tuple[Tiled, Sequence[SSAValue]]:
        """And the inputs of the nest."""
        shape, inputs = structure(nest)
        if (key := (shape, self.scheduler.stated(nest))) not in self._built:
            tiled = self._built[key] = self.tile(nest, inputs)
            stem = tiled.kernels[0].symbol.data
            for function in tiled.kernels:
                function.symbol = Name(next(n for i in self._numbers if (n := f"{stem}{i}") not in self._taken))
                function.location = nest.location
                self.module.body.block.insert_op_before(function, self.entry.func)
            tiled.kernels[0].alternatives = Names(tuple(each.symbol.data for each in tiled.kernels[1:]))
        tiled = self._built[key]
        self.scheduler.tiled(nest, tiled.kernels[0], tiled.steps, tiled.typical_steps)
        return tiled, inputs

    def _call(self, nest: loop.NestOp) -> Sequence[SSAValue]:
        tiled, inputs = self.kernels_for(nest)
        types = [*nest.result_types, *map(TensorType, tiled.workspaces)]
        updates = [at for op in nest.updates() for at in (nest.block.args.index(op.tensor), inputs.index(op.base))]
        if tiled.semaphores is not None:
            rewriting.insert_before(nest, zeros := _zeros(tiled.semaphores, self.entry))
            updates += [len(types), len(inputs)]
            inputs, types = [*inputs, *self._call(zeros)], [*types, TensorType(tiled.semaphores)]
        in_place = (*tiled.in_place, *(updates[-2:] if tiled.semaphores else ()))
        callee = tiled.kernels[0].symbol.data
        call = kernel.CallOp.make(inputs, types, callee=callee, in_place=in_place, updates=tuple(updates))
        rewriting.insert_before(nest, call)
        rewriting.replace_results(nest, call.results[: len(nest.results)])
        return call.results


def _zeros(layout: Layout, entry: Entry) -> loop.NestOp:
    builder = NestBuilder(entry.sizes, [TensorType(layout)], layout.shape)
    builder.store(builder.constant(0, layout.dtype), builder.outputs[0], index_of(builder.axes))
    return builder.finish()


def buffer_types(nest: loop.NestOp, inputs: Sequence[SSAValue]) -> list[BufferType]:
    return [BufferType(layout_of(tensor)) for tensor in (*inputs, *nest.block.args)]


def name_buffers(buffers: Sequence[SSAValue], inputs: int) -> None:
    for number, buffer in enumerate(buffers):
        buffer.name_hint = f"in{number}" if number < inputs else f"out{number - inputs}"


def in_place_pairs(nest: loop.NestOp, inputs: Sequence[SSAValue], *, stores: bool = True) -> tuple[int, ...]:
    """Pairs of a result and an input whose elements are all read before they would be written over.

    An updated result pairs with a base that nothing loads. Without `stores`, only those do.
    """
    pairs: list[int] = []
    order = {access: at for at, access in enumerate(accesses(nest))}
    updates = nest.updates()
    for op in updates:
        if not any(access.tensor is op.base for access in order):
            pairs += [nest.block.args.index(op.tensor), inputs.index(op.base)]
    for result in range(len(nest.results) if stores and not updates else 0):
        store = nest.store_of(result)
        for operand, tensor in enumerate(inputs):
            if store is not None and tensor.type == store.tensor.type:
                loads = (access for access in order if access.tensor is tensor)
                if all(order[load] < order[store] and _is_done_with(load, store, nest) for load in loads):
                    pairs += [result, operand]
    return tuple(pairs)


def _is_done_with(load: loop.Access, store: loop.Access, nest: loop.NestOp) -> bool:
    """Whether a load reads the element being stored, or one of the same iteration's in an earlier loop."""
    if load.index == store.index:
        return True
    layout, first, second = layout_of(store.tensor), *map(nest.block.find_ancestor_op_in_block, (load, store))
    outer, pairs = (
        layout.names.union(nest.defines_inside()),
        enumerate(zip(load.index.data, store.index.data, strict=True)),
    )
    dims = [dim for dim, (a, b) in pairs if a == b and a.names <= outer and not a.names <= layout.names]
    apart = first is not second and isinstance(first, loop.ForOp) and not nest.has_inner_contraction()
    whole = count(nest.axes.data) == product(layout.shape[dim] for dim in dims)
    return apart and whole and determines(store.index.data, layout.shape, dims, nest.axes.data)
